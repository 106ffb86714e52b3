//! The walker passes this kernel's verifier, and works.

use profiler_tests::{Daemon, Folded, Program, Stack, guest, record};

pub fn is_whole_chain(stack: &Stack) -> bool {
    stack.user_frames().next() == Some("_start")
        && stack.calls(&["main", "outer", "middle", "inner"])
}

fn assert_whole(stacks: &Folded) {
    // Starting a process takes long under emulation, so its work is judged apart.
    let working = stacks.only(|stack| stack.has("inner"));
    assert!(working.total() >= 50, "{stacks:?}");
    working.assert_share(0.99, is_whole_chain);
    stacks.assert_share(0.97, |stack| !stack.is_cut() && !stack.is_lost());
}

#[test]
fn record_gives_whole_stacks_without_frame_pointers() {
    guest::require();
    let chain = Program::build("chain");
    let recording = record(&[], &chain.command(&["3"]));
    assert!(recording.status.success());
    assert_whole(&recording.stacks);
}

#[test]
fn a_daemon_in_a_pid_namespace_gives_whole_stacks() {
    guest::require();
    let chain = Program::build("chain");
    // Names wait for rules, and the arm64 build, which is hardly optimized, needs many for itself.
    let frequency = if cfg!(target_arch = "aarch64") {
        "19"
    } else {
        "99"
    };
    let daemon = Daemon::start(&["-F", frequency]);
    let _running = daemon.spawn(&chain.command(&["1000"]));
    assert_whole(&daemon.export_settled("comm=chain", 200, is_whole_chain));
    daemon.ledger().assert_balances();
}
