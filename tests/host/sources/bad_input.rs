//! A wrong source is named with what comes nearest, before anything is attached or started.

use std::fs;

use profiler_tests::{Program, Trace, nest, profiler, run};

use super::shell;

/// Flags, in the folder of `calls`, and what their error must say.
const CASES: &[(&str, &[&str])] = &[
    ("-e cycels", &["cycels", "cycles"]),
    ("-e wall -e page-fault", &["page-fault", "page-faults"]),
    (
        "-e sched:sched_swich",
        &["sched_swich", "sched:sched_switch"],
    ),
    ("-e shed:*", &["shed", "sched"]),
    ("-e syscalls:sys_enter_wirte", &["wirte", "sys_enter_write"]),
    ("-e syscalls:nothing_*", &["nothing_*"]),
    ("-e uprobe:./calls:probd", &["probd", "probed"]),
    ("-e uprobe:./absent:main", &["absent"]),
    ("-e uprobe:/etc/passwd:main", &["/etc/passwd", "ELF"]),
    ("-e uprobe:./calls", &["uprobe:PATH:FUNCTION"]),
    ("--regs di,dxx", &["dxx", "dx"]),
    ("--regs x0", &["x0"]),
    (
        "--counters page-faults,instrucions",
        &["instrucions", "instructions"],
    ),
    ("-e page-faults -c 0", &["0"]),
    // These hold with or without a PMU.
    ("-e cycles -c 1000000", &["cycles", "1,000,000"]),
    (
        "-e page-faults -e instructions -c 1000",
        &["instructions", "1,000,000"],
    ),
];

#[test]
fn it_is_named_with_the_nearest_matches_and_nothing_starts() {
    let calls = Program::build("calls");
    let folder = calls.path().parent().unwrap();
    for (flags, words) in CASES {
        let mut recorder = profiler();
        recorder
            .arg("record")
            .args(flags.split(' '))
            .current_dir(folder);
        let outcome = run(recorder.args(["--", "touch", "started"]));
        outcome.assert_fails(2, words);
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1, "{flags}");
    }
}

#[test]
fn nothing_is_attached_before_the_refusal() {
    let calls = Program::build("calls");
    // One profiler counts the others' calls. The last of them is the proof that it would see some.
    let script = r#"set -f
        for flags; do "$0" record -e wall $flags -o /dev/null --format=folded -- true 2>/dev/null; done
        cp "$0" accepted; ./accepted record -e wall -- true >/dev/null"#;
    let mut command = nest(shell(script), &profiler());
    command.args(CASES.iter().map(|(flags, _)| flags));
    command.current_dir(calls.path().parent().unwrap());
    let trace = Trace::of(
        "-e syscalls:sys_enter_bpf -e syscalls:sys_enter_perf_event_open",
        &command,
    );
    assert!(trace.hits.len() > 10);
    let refused = trace.hits.iter().find(|hit| hit.comm != "accepted");
    assert!(refused.is_none(), "{refused:?}");
}
