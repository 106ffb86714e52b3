//! Tracepoints and uprobes: N hits are N samples, or else counted losses.

use std::collections::BTreeMap;
use std::time::Instant;

use profiler_tests::{Daemon, Folded, Namespace, Program, Trace, profiler, run};

use super::{GETPPID, is_in_burst, shell};

/// How many hits each event has below `function`.
fn counts<'a>(trace: &'a Trace, function: &str) -> BTreeMap<&'a str, u64> {
    let mut counts = BTreeMap::new();
    for hit in &trace.hits {
        if hit.stack.iter().any(|frame| frame == function) {
            *counts.entry(hit.event.as_str()).or_default() += 1;
        }
    }
    counts
}

#[test]
fn a_burst_of_10_000_is_kept_with_kernel_and_user_frames() {
    let calls = Program::build("calls");
    let file = calls.path().with_extension("folded");
    let flags = format!("-e {GETPPID} -o {}", file.display());
    let trace = Trace::of(&flags, &calls.command(&["burst", "10000"]));
    let folded = Folded::parse(&std::fs::read_to_string(file).unwrap());
    assert_eq!(trace.hits.len(), 10_000);
    for stacks in [trace.stacks(GETPPID), folded] {
        assert_eq!(stacks.total(), 10_000);
        stacks.assert_share(1.0, |stack| {
            is_in_burst(stack) && stack.calls(&["probed", "getppid"]) && stack.in_kernel()
        });
    }
}

#[test]
fn a_pattern_names_the_very_tracepoint_of_each_hit() {
    let mixed = Program::build("calls");
    let mixed = mixed.command(&["mixed", "300"]);
    let names = |sides: &[&str]| {
        let calls = [("getppid", 300), ("getuid", 600), ("getgid", 900)];
        let of = |side| calls.map(|(call, count)| (format!("syscalls:sys_{side}_{call}"), count));
        BTreeMap::from_iter(sides.iter().flat_map(of))
    };
    for (pattern, expected) in [
        ("syscalls:sys_enter_get*id", names(&["enter"])),
        ("syscalls:sys_enter_*", names(&["enter"])),
        ("syscalls:*", names(&["enter", "exit"])),
        (
            "raw_syscalls:sys_enter",
            [("raw_syscalls:sys_enter".into(), 1800)].into(),
        ),
    ] {
        let trace = Trace::of(&format!("-e {pattern}"), &mixed);
        let expected = expected.iter().map(|(name, &count)| (name.as_str(), count));
        assert_eq!(counts(&trace, "mixed"), expected.collect(), "{pattern}");
        let has_others = trace.hits.len() as u64 > counts(&trace, "mixed").values().sum();
        assert_eq!(has_others, !pattern.contains("get"), "{pattern}");
    }
}

#[test]
fn a_subsystem_is_all_of_its_tracepoints() {
    let calls = Program::build("calls");
    let trace = Trace::of("-e sched:*", &calls.command(&["forks", "50"]));
    assert!(trace.hits.iter().all(|hit| hit.event.starts_with("sched:")));
    let counts = counts(&trace, "forks");
    for event in ["fork", "exit", "wait"].map(|end| format!("sched:sched_process_{end}")) {
        let own = trace.event(&event).filter(|hit| hit.comm == "calls");
        // The parent ends too.
        let expected = 50 + usize::from(event.ends_with("exit"));
        assert_eq!(own.count(), expected, "{event}: {counts:?}");
    }
    assert_eq!(counts["sched:sched_process_fork"], 50);
}

#[test]
fn a_uprobe_fires_at_each_call_in_the_target_alone() {
    let (calls, namespace) = (Program::build("calls"), Namespace::create());
    let event = format!("uprobe:{}:probed", calls.path().display());
    let _outsider = namespace.spawn(&calls.command(&["burst", "100000000000"]));
    let flags = format!("-e {event} --regs di");
    let trace = Trace::within(&namespace, &flags, &calls.command(&["burst", "10000"]));
    let arguments = (trace.hits.iter()).map(|hit| hit.regs.as_ref().unwrap()["di"]);
    assert!(arguments.eq(0..10_000), "{} hits", trace.hits.len());
    trace.stacks(&event).assert_share(1.0, |stack| {
        is_in_burst(stack) && stack.user_leaf() == Some("probed")
    });
}

#[test]
fn a_period_keeps_every_nth_hit() {
    let calls = Program::build("calls");
    let uprobe = format!("uprobe:{}:probed", calls.path().display());
    let flags = format!("-e {GETPPID} -e {uprobe} -c 25");
    let trace = Trace::of(&flags, &calls.command(&["burst", "5000"]));
    for event in [GETPPID, &uprobe] {
        assert_eq!(
            Vec::from_iter(trace.event(event).map(|hit| hit.value)),
            [25; 200]
        );
    }
}

#[test]
fn a_lasting_flood_is_limited_and_the_excess_counted() {
    const HITS: u64 = 600_000;
    let (calls, start) = (Program::build("calls"), Instant::now());
    let mut recorder = profiler();
    recorder.args(["record", "-e", GETPPID, "-o", "-", "--"]);
    let outcome = run(recorder
        .arg(calls.path())
        .args(["burst", &HITS.to_string()]));
    let seconds = start.elapsed().as_secs_f64();
    assert!(outcome.stderr.contains("flood"), "{outcome:?}");

    let stacks = Folded::parse(&outcome.success());
    assert_eq!(stacks.total(), HITS, "{stacks:?}");
    // The program stays on one CPU. What passes the limit may find the ring full on a slow machine.
    let passed = stacks.count(|stack| stack.comm != "[lost: flood]") as f64;
    assert!(
        (50_000.0..50_000.0 + 10_000.0 * seconds).contains(&passed),
        "{stacks:?}"
    );
    assert!(stacks.count(is_in_burst) >= 10_000, "{stacks:?}");
}

#[test]
fn tracefs_is_mounted_where_nobody_sees_it() {
    let namespace = Namespace::create();
    // The namespace's mounts are its own. Shared ones would show any that the profiler let through.
    let prepare = "umount -at tracefs,debugfs; mount --make-rshared /";
    namespace.run(&shell(prepare)).success();
    let mounts = || namespace.run(&shell("cat /proc/mounts")).success();
    let before = mounts();
    assert!(!before.contains("tracefs"), "{before}");
    let trace = Trace::within(
        &namespace,
        "-e sched:sched_process_fork",
        &shell("cat /proc/mounts; true"),
    );
    assert_eq!(trace.hits.len(), 1);
    assert!(trace.stdout.starts_with(&before) && !trace.stdout.contains("tracefs"));
    assert_eq!(mounts(), before);
}

#[test]
fn run_adds_a_trigger_to_history_beside_the_timer() {
    let (calls, chain) = (Program::build("calls"), Program::build("chain"));
    let daemon = Daemon::start(&["-F", "499", "-e", GETPPID]);
    daemon
        .spawn(&calls.command(&["burst", "3000"]))
        .wait()
        .success();
    daemon.profile(&chain.command(&["0.3"]));
    let hits = daemon.export(&["--event", GETPPID, "--where=comm=~calls|chain"]);
    assert_eq!(hits.total(), 3000, "{hits:?}");
    hits.assert_share(1.0, |stack| stack.comm == "calls");
    let ticks = daemon.export(&["--where=comm=~calls|chain"]);
    assert!((100..1000).contains(&ticks.total()), "{ticks:?}");
    daemon.ledger().assert_balances();
}
