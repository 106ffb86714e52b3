//! Stacks are whole and named.

use profiler_tests::{Daemon, Program, Stack, record};

fn is_whole_chain(stack: &Stack) -> bool {
    stack.user_frames().next() == Some("_start")
        && stack.calls(&["main", "outer", "middle", "inner"])
}

#[test]
fn record_walks_a_c_program_without_frame_pointers() {
    let chain = Program::build("chain");
    let recording = record(&["-F", "499"], &chain.command(&["1"]));
    assert!(recording.status.success());
    recording.stacks.assert_share(0.97, is_whole_chain);
    let of_nominal = recording.stacks.total() as f64 / (499.0 * recording.cpu_time.as_secs_f64());
    assert!(
        (0.9..1.1).contains(&of_nominal),
        "{of_nominal} of the nominal samples"
    );
}

#[test]
fn the_daemon_walks_a_c_program_without_frame_pointers() {
    let chain = Program::build("chain");
    let daemon = Daemon::start(&["-F", "499"]);
    let _running = daemon.spawn(&chain.command(&["1000"]));
    (daemon.export_settled("comm=chain", 499, is_whole_chain)).assert_share(0.97, is_whole_chain);
    daemon.ledger().assert_balances();
}
