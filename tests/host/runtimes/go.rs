//! Stripped Go programs, from Debian's toolchain and a current one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_tests::{Folded, Go, Pprof, Stack, nest, pprof, profiler, record, run, tool};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/gopher");
const MAIN: [&str; 3] = ["runtime.goexit", "runtime.main", "main.main"];

/// A build of tests/programs/gopher.
pub struct Gopher(TempDir);

impl Gopher {
    /// With cgo, the linker is the system's. Without, the program can write Go's own profile.
    pub fn build(go: Go, has_cgo: bool, link: &str) -> Self {
        let gopher = Self(TempDir::new().unwrap());
        run(go
            .build(&gopher.0, has_cgo)
            .arg("-gcflags=")
            .args((!has_cgo).then_some("-tags=shares"))
            .arg(format!("-ldflags={link}"))
            .arg("-o")
            .arg(gopher.path("gopher"))
            .current_dir(SOURCES))
        .success();
        gopher
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, milliseconds: &str, modes: &[&str]) -> Command {
        let mut command = Command::new(self.path("gopher"));
        command.arg(milliseconds).args(modes).current_dir(&self.0);
        command
    }

    /// The samples that have a user stack, nearly all of which must be whole.
    #[track_caller]
    fn record(&self, milliseconds: &str, modes: &[&str]) -> Folded {
        let recording = record(&["-F", "997"], &self.command(milliseconds, modes));
        assert!(recording.status.success());
        let stacks = (recording.stacks).only(|it| it.comm == "gopher" && !it.is_kernel_only());
        stacks.assert_share(0.99, |stack| !stack.is_cut());
        stacks
    }
}

/// `profiler top` must find in Go's own profile what pprof finds there.
fn assert_read_as_by_pprof(file: &Path) {
    let ours = run(profiler().args(["top", "--json", "--sort=total"]).arg(file)).json();
    let theirs = pprof(&["-top", "-unit=ms", file.to_str().unwrap()]);
    for name in ["main.half", "main.spin"] {
        let mut rows = ours["functions"].as_array().unwrap().iter();
        let row = rows.find(|row| row["name"] == name).unwrap();
        let mut rows = theirs
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()));
        let expected = rows.find(|row| row.get(5) == Some(&name)).unwrap()[3];
        assert_eq!(
            format!("{}ms", row["total"]["value"].as_u64().unwrap() / 1_000_000),
            expected
        );
    }
}

/// Asserts that the stacks in `function` start with [`MAIN`] and the mode, and returns them.
#[track_caller]
fn assert_reach_main(all: &Folded, function: &str, mode: &str) -> Folded {
    let stacks = all.only(|stack| stack.has(function));
    assert!(stacks.total() >= 20, "too little of {function} in {all:?}");
    let chain = [&MAIN[..], &[mode]].concat();
    stacks.assert_share(0.97, |stack| stack.frames.iter().take(4).eq(&chain));
    stacks
}

fn assert_stacks_are_whole(gopher: &Gopher) {
    // The first mode's first samples are finished on copies.
    let modes = [
        "callers", "leaves", "large", "clock", "signals", "grows", "collects", "yields",
    ];
    let all = gopher.record("150", &modes);
    let callers = assert_reach_main(&all, "runtime.callers.func1", "main.callers");
    let switch = [
        "runtime.callers",
        "runtime.systemstack",
        "runtime.callers.func1",
    ];
    callers.assert_share(0.99, |stack| stack.calls(&switch));
    assert_reach_main(&all, "main.large", "main.large");
    let leaves = assert_reach_main(&all, "main.leaves", "main.leaves");
    assert!(leaves.count(|stack| stack.calls(&["main.leaves", "runtime.memmove"])) > 0);
    let framed = all.only(|stack| stack.has("main.framed") || stack.has("main.leaf"));
    framed.assert_share(0.99, |stack| {
        (["main.leaves", "main.large"].iter()).any(|it| stack.calls(&[it, "main.framed"]))
    });
    assert_reach_main(&all, "time.now", "main.clock");
    let signals = assert_reach_main(&all, "syscall.Tgkill", "main.signals");
    let handled = all.only(|stack| stack.has("runtime.sigtramp"));
    assert!(
        signals.count(|stack| stack.has("runtime.sigtramp")) > 0,
        "{handled:?}"
    );

    let roots = ["goexit", "mcall", "morestack", "mstart"].map(|it| format!("runtime.{it}"));
    let runtimes = ["schedule", "copystack", "gcBgMarkWorker"].map(|it| format!("runtime.{it}"));
    for (function, root) in runtimes.iter().zip([1, 2, 0]) {
        let found = all.count(|stack| stack.has(function) && stack.frames[0] == roots[root]);
        assert!(found > 0, "no {function} in {all:?}");
    }
    // The rest is the program's start, and the few instructions that enter a goroutine.
    all.assert_share(0.95, |stack| roots.contains(&stack.frames[0]));
}

/// Go takes at most 100 samples a second, and fewer on a noisy machine. So runs are added up until
/// the shares agree, which a fault would keep them from doing.
fn assert_agrees_with_gos_own_profile(gopher: &Gopher) {
    let (mut ours, mut files, mut shares) = (Folded::parse(""), Vec::new(), Vec::new());
    for round in 0..5 {
        let stacks = record(&["-F", "997"], &gopher.command("1", &["shares"])).stacks;
        // Go does not sample its monitor's thread.
        let stacks = stacks.only(|it| it.comm == "gopher" && !it.has("runtime.sysmon"));
        ours.stacks.extend(stacks.stacks);
        files.push(gopher.path(&format!("{round}.pprof")));
        fs::rename(gopher.path("cpu.pprof"), &files[round]).unwrap();
        assert_read_as_by_pprof(&files[round]);
        let files = files.iter().map(|file| file.to_str().unwrap());
        let theirs = pprof(&Vec::from_iter(["-top"].into_iter().chain(files)));
        shares = Vec::from(
            ["main.half", "main.third", "main.sixth", "main.spin"].map(|name| {
                // flat, flat%, sum%, cum, cum%, name
                let mut rows = theirs
                    .lines()
                    .map(|it| Vec::from_iter(it.split_whitespace()));
                let row = rows.find(|row| row.get(5) == Some(&name));
                let row = row.unwrap_or_else(|| panic!("no {name} in {theirs}"));
                let expected: f64 = row[4].trim_end_matches('%').parse().unwrap();
                (name, 100.0 * ours.share(|stack| stack.has(name)), expected)
            }),
        );
        eprintln!("{shares:.1?}");
        if shares
            .iter()
            .all(|(_, found, expected)| (found - expected).abs() <= 3.0)
        {
            return;
        }
    }
    panic!("our shares and Go's differ: {shares:.1?}\n{ours:?}");
}

fn assert_has_lines(gopher: &Gopher) {
    let (mut recorder, output) = (profiler(), gopher.path("lines.pb.gz"));
    recorder
        .args(["record", "-F", "997", "-o"])
        .arg(&output)
        .arg("--");
    run(&mut nest(recorder, &gopher.command("100", &["inlines"]))).success();
    let source = fs::read_to_string(format!("{SOURCES}/main.go")).unwrap();
    let expected = ["inner", "outer", "inlines"].map(|name| {
        let is_marked = |line: &str| line.ends_with(&format!("// line of {name}"));
        let line = source.lines().position(is_marked).unwrap() + 1;
        (format!("main.{name}"), format!("{SOURCES}/main.go:{line}"))
    });
    let mut inner = Pprof::read(output).locations;
    inner.retain(|location| location.lines[0].0 == "main.inner");
    assert!(!inner.is_empty());
    for location in inner {
        assert_eq!(location.lines, expected);
    }
}

fn assert_crosses_cgo(gopher: &Gopher, is_stripped: bool) {
    let all = gopher.record("150", &["andBack", "toC", "fromThread"]);
    // How often a stack has a chain whose second and third functions are C's.
    let crossings = |stack: &Stack, chain: &[&str]| {
        let is_right = |(n, (frame, name)): (usize, (&String, &&str))| {
            frame == name || (is_stripped && matches!(n, 1 | 2) && frame.starts_with("gopher+0x"))
        };
        let is_chain = |frames: &&[String]| frames.iter().zip(chain).enumerate().all(is_right);
        stack.frames.windows(chain.len()).filter(is_chain).count()
    };
    let in_c = assert_reach_main(&all, "main._Cfunc_c_spin", "main.toC");
    in_c.assert_share(0.9, |stack| {
        crossings(stack, &["runtime.asmcgocall", "c_spin", "hidden"]) == 1
    });

    let back = [
        "runtime.asmcgocall",
        "c_calls_back",
        "calledBack",
        "crosscall2",
        "runtime.cgocallback",
    ];
    let called = all.only(|stack| stack.has("main.inlines") || stack.has("main.callers"));
    let is_from_thread =
        |stack: &Stack| !stack.is_cut() && !stack.has("runtime.goexit") && stack.has("crosscall2");
    let is_nested =
        |stack: &Stack| stack.calls(&["main.main", "main.andBack"]) && crossings(stack, &back) == 2;
    called.assert_share(0.99, |stack| is_nested(stack) || is_from_thread(stack));
    called.assert_share(0.3, is_nested);
    called.assert_share(0.3, is_from_thread);
}

fn assert_is_understood(go: Go, link: &str) {
    let gopher = Gopher::build(go, false, link);
    assert_stacks_are_whole(&gopher);
    assert_agrees_with_gos_own_profile(&gopher);
    assert_has_lines(&gopher);
}

#[test]
fn a_further_go_from_debian_stripped() {
    assert_is_understood(Go::Debian, "-s -w");
}

#[test]
fn a_current_go_stripped_and_position_independent() {
    assert_is_understood(Go::Current, "-s -w -buildmode=pie");
}

#[test]
fn stripped_c_has_no_go_name_and_stacks_cross_it() {
    assert_crosses_cgo(&Gopher::build(Go::Current, true, "-s -w"), true);
}

#[test]
fn a_further_go_from_debian_crosses_stripped_c() {
    let gopher = Gopher::build(Go::Debian, true, "-s -w -buildmode=pie");
    assert_crosses_cgo(&gopher, true);
}

#[test]
fn c_keeps_its_symbols_and_a_spoiled_name_costs_that_name() {
    let gopher = Gopher::build(Go::Debian, true, "");
    assert_crosses_cgo(&gopher, false);

    run(tool("strip").arg(gopher.path("gopher"))).success();
    let mut bytes = fs::read(gopher.path("gopher")).unwrap();
    let name = b"\0main.framed\0";
    let at = bytes.windows(name.len()).position(|it| it == name).unwrap();
    bytes[at + 6] = 0xff;
    // A file that this process wrote could still be open in another thread's fork.
    fs::write(gopher.path("spoiled"), bytes).unwrap();
    run(tool("cp")
        .args(["spoiled", "gopher"])
        .current_dir(&gopher.0))
    .success();
    let all = gopher.record("150", &["large"]);
    let called = assert_reach_main(&all, "main.large", "main.large");
    let callees = called.only(|stack| stack.frames.len() > 4 && !stack.in_kernel());
    callees.assert_share(0.9, |stack| stack.frames[4].starts_with("gopher+0x"));
}
