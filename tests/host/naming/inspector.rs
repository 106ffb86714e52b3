//! The children that read profiled files have no privileges, and their death costs a restart.

use std::fs;

use profiler_tests::{Daemon, Signal, Stack, children};
use rustix::process::{Pid, kill_process};

use super::workshop::Workshop;

/// Runs a program of library.c until it is named from DWARF, which takes both children.
fn await_full_names(workshop: &Workshop, daemon: &Daemon, name: &str) {
    let _busy = daemon.spawn(&workshop.script(&format!("exec ./{name} 600")));
    let is_named = |stack: &Stack| stack.calls(&["main", "enter", "hidden", "step"]);
    let own = daemon.export_settled(&format!("comm={name}"), 500, is_named);
    own.assert_share(0.95, is_named);
    own.assert_share(0.99, |stack| !stack.is_cut());
}

#[test]
fn the_inspectors_are_unprivileged_and_limited() {
    let workshop = Workshop::with("program busy");
    let daemon = Daemon::start(&["-F", "499"]);
    await_full_names(&workshop, &daemon, "busy");
    let children = children(daemon.process().outer_pid());
    assert_eq!(children.len(), 2);
    for child in children {
        let read = |name| fs::read_to_string(format!("/proc/{child}/{name}")).unwrap();
        let facts = read("status") + &read("limits");
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let facts: Vec<_> = facts.lines().map(words).collect();
        for fact in [
            "Name: profiler-child",
            "Uid: 65534 65534 65534 65534",
            "Gid: 65534 65534 65534 65534",
            "Groups:",
            "CapInh: 0000000000000000",
            "CapPrm: 0000000000000000",
            "CapEff: 0000000000000000",
            "CapAmb: 0000000000000000",
            "NoNewPrivs: 1",
            "Seccomp: 2",
            "Threads: 1",
            "Max data size 100663296 100663296 bytes",
            "Max file size 134217728 134217728 bytes",
            "Max core file size 0 0 bytes",
            "Max open files 1024 1024 files",
        ] {
            assert!(
                facts.iter().any(|found| found == fact),
                "{fact} in {facts:#?}"
            );
        }
        assert_eq!(read("environ"), "");
        for descriptor in fs::read_dir(format!("/proc/{child}/fd")).unwrap().flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            // BPF maps and perf events are such, and history is in the data folder.
            assert!(
                !target.to_string_lossy().starts_with("anon_inode:"),
                "{target:?}"
            );
            assert!(!target.starts_with(daemon.data_dir()), "{target:?}");
        }
    }
}

#[test]
fn a_killed_inspector_costs_a_restart_and_nothing_else() {
    let workshop = Workshop::with("program before; program after");
    let daemon = Daemon::start(&["-F", "499"]);
    await_full_names(&workshop, &daemon, "before");
    let restarts = || daemon.status()["inspector_restarts"].as_u64().unwrap();
    assert_eq!(restarts(), 0);

    for child in children(daemon.process().outer_pid()) {
        kill_process(Pid::from_raw(child as i32).unwrap(), Signal::KILL).unwrap();
    }
    await_full_names(&workshop, &daemon, "after");
    assert_eq!(restarts(), 2);
    assert_eq!(children(daemon.process().outer_pid()).len(), 2);
    let ledger = daemon.ledger();
    ledger.assert_balances();
    assert_eq!(ledger.total_lost(), 0, "{ledger:?}");
    assert!(!daemon.process().stderr().contains("WARN"));
}
