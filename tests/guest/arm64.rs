//! What only arm64 has: a link register, signed return addresses, and pages that are not 4 KiB.

use std::fs;

use profiler_tests::{Folded, Program, Stack, guest, record, tool};

/// Runs modes of a build of frames.c under one recording, as starting one takes long here. A guest
/// loses ticks while it waits for a real CPU, so modes with too few samples are run again.
fn run(build: &str, modes: &[&str]) -> Folded {
    // Fewer would let two stray samples break a share of 97%.
    const ENOUGH: u64 = 67;
    guest::require();
    let program = Program::build(build);
    let script = r#"for mode; do ln -sf "$0" "${0%/*}/$mode" && "${0%/*}/$mode" "$mode" 0.4 300 || exit; done"#;
    let (mut all, mut lacking) = (Folded::parse(""), modes.to_vec());
    for _ in 0..5 {
        let recording = record(
            &["-F", "199"],
            tool("sh")
                .args(["-c", script])
                .arg(program.path())
                .args(&lacking),
        );
        assert!(recording.status.success());
        all.stacks.extend(recording.stacks.stacks);
        lacking.retain(|mode| {
            let own = of_mode(&all, mode);
            own.total() < ENOUGH || own.count(is_work) < ENOUGH * 3 / 4
        });
        if lacking.is_empty() {
            break;
        }
    }
    all
}

/// The kernel keeps 15 bytes of a process's name.
fn of_mode(all: &Folded, mode: &str) -> Folded {
    all.only(|stack| stack.comm == mode[..mode.len().min(15)] && !stack.is_kernel_only())
}

fn is_work(stack: &Stack) -> bool {
    stack.has("run") || stack.has("burn")
}

/// Starting a process takes long under emulation, so only cuts are judged over all of it.
#[track_caller]
fn assert_whole(all: &Folded, mode: &str, chain: &[&str]) -> Folded {
    let stacks = of_mode(all, mode);
    stacks.assert_share(0.97, |stack| !stack.is_cut());
    let working = stacks.only(is_work);
    assert!(working.total() >= 40, "{mode}: {stacks:?}");
    working.assert_share(0.9, |stack| stack.calls(chain));
    working
}

fn assert_hard_frames_survive(build: &str) -> Folded {
    const MODES: [&str; 9] = [
        "vdso",
        "stubs",
        "leaves",
        "system_calls",
        "callbacks",
        "realigned",
        "large",
        "recursion",
        "signals",
    ];
    // `spawns` runs for half as long as the others.
    let all = run(
        build,
        &[&MODES[..], &["thread", "spawns", "spawns"]].concat(),
    );
    for mode in MODES {
        let stacks = assert_whole(&all, mode, &["main", "run", mode]);
        match mode {
            "leaves" => stacks.assert_share(0.7, |stack| stack.calls(&[mode, "leaf"])),
            "system_calls" => {
                stacks.assert_share(0.2, |s| s.calls(&[mode, "getppid"]) && s.in_kernel())
            }
            "signals" => stacks.assert_share(0.8, |s| {
                s.has("outer_handler") && s.calls(&["inner_handler", "burn"])
            }),
            _ => {}
        }
    }
    // The main thread takes a varying time to start the other.
    let started = all.only(|stack| !stack.calls(&["main", "run", "thread"]));
    let chain = ["thread_start", "burn"];
    assert_whole(&started, "thread", &chain).assert_share(0.97, |stack| stack.calls(&chain));
    let spawns = of_mode(&all, "spawns");
    // This CPU does not mark pages as used by itself, so a fork cannot read its stack at first.
    let forked = |stack: &Stack| stack.has("vfork") && stack.is_cut();
    spawns
        .only(|stack| !forked(stack))
        .assert_share(0.8, |stack| !stack.is_cut());
    assert!(spawns.count(|stack| stack.calls(&["main", "run", "spawns"])) > 0);
    all
}

#[test]
fn the_guest_signs_pointers_and_has_large_pages() {
    guest::require();
    assert!(
        fs::read_to_string("/proc/cpuinfo")
            .unwrap()
            .contains(" paca ")
    );
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(
        rustix::param::page_size(),
        if release.contains("16k") {
            16 << 10
        } else {
            4 << 10
        }
    );
}

#[test]
fn callers_survive_with_signed_return_addresses() {
    let stacks = assert_hard_frames_survive("signed");
    assert!(
        stacks.count(|stack| stack.calls(&["stubs", "labs@plt"])) > 0,
        "{stacks:?}"
    );
}

#[test]
fn callers_survive_with_musl_which_has_no_unwind_data() {
    assert_hard_frames_survive("musl");
}

#[test]
fn callers_survive_without_frame_pointers_and_without_unwind_tables() {
    const MODES: [&str; 4] = ["leaves", "callbacks", "realigned", "large"];
    for build in ["frames", "bare"] {
        let all = run(build, &MODES);
        MODES
            .iter()
            .for_each(|mode| drop(assert_whole(&all, mode, &["main", "run", mode])));
    }
}

#[test]
fn generated_code_and_coroutines_are_walked_or_marked() {
    let all = run("signed", &["jit", "coroutine", "jit_without_pointer"]);
    assert_whole(
        &all,
        "jit",
        &[
            "main",
            "run",
            "jit",
            "run_generated",
            "[anonymous]",
            "plain",
            "burn",
        ],
    );
    assert_whole(&all, "coroutine", &["plain", "burn"]);
    let lost = of_mode(&all, "jit_without_pointer").only(|stack| stack.has("burn"));
    lost.assert_share(1.0, |stack| {
        stack.calls(&["[truncated]", "[anonymous]", "plain"])
    });
}

#[test]
fn debians_perl_is_whole() {
    guest::require();
    let script = r#"while ((times)[0] < 1.5) { %h = map { $_ => "x" x $_ } 1 .. 500; @k = sort { $a cmp $b } keys %h }"#;
    let stacks = record(&["-F", "199"], tool("perl").args(["-e", script])).stacks;
    let stacks = stacks.only(|stack| stack.comm == "perl" && !stack.is_kernel_only());
    assert!(
        stacks.count(|stack| stack.calls(&["main", "perl_run"])) >= 100,
        "{stacks:?}"
    );
    stacks.assert_share(0.99, |stack| !stack.is_cut());
}
