//! CPUs come and go, and whichever are online are sampled.

use std::fs;

use profiler_tests::{Daemon, Program, guest, tool};

use crate::walk::is_whole_chain;

fn switch(cpu: u32, is_online: bool) {
    let file = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    fs::write(file, if is_online { "1" } else { "0" }).unwrap();
}

#[test]
fn sampling_resumes_within_a_window_on_a_cpu_that_comes_online() {
    let _undo = guest::change(
        "echo 0 >/sys/devices/system/cpu/cpu1/online",
        "cd /sys/devices/system/cpu; echo 1 >cpu1/online; echo 0 >cpu2/online",
    );
    let (chain, daemon) = (
        Program::build("chain"),
        Daemon::start(&["-F", "99", "--window", "2s"]),
    );
    let events = || daemon.status()["live"]["perf_events"].as_u64().unwrap();
    assert_eq!(events(), 2);
    let arrivals = || {
        daemon
            .process()
            .stderr()
            .matches("CPU 2 has come online")
            .count()
    };

    // First from a start without it, which leaves a gap in the numbers; then off and on at once.
    for (round, name) in [(1, "first"), (2, "second")] {
        switch(2, false);
        switch(2, true);
        // The next window to be sealed may have ended already, and the one after cannot have.
        daemon.wait_for_windows(2);
        assert_eq!((arrivals(), events()), (round, 4));

        let program = Program::copy(chain.path(), name);
        let _pinned = daemon.spawn(tool("taskset").arg("4").arg(program.path()).arg("1000"));
        let stacks = daemon.export_settled(&format!("comm={name}"), 100, is_whole_chain);
        stacks.assert_share(0.9, is_whole_chain);
    }

    switch(2, false);
    daemon.wait_for_windows(2);
    assert_eq!(events(), 2);
    let ledger = daemon.ledger();
    ledger.assert_balances();
    // Each arrival is taken to have missed half of the second between two checks.
    assert!(
        ledger.missed_ticks >= 2 * 49 && ledger.total_lost() == 0,
        "{ledger:?}"
    );
}
