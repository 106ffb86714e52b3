//! Each runtime, against its real builds.

mod dotnet;
mod go;
mod java;
mod jit;
mod node;
mod processes;
mod python;
mod recordings;
mod scripts;
mod together;

use std::process::Command;

use profiler_tests::{Daemon, Namespace, Signal, Stack};

/// Whether these are on the stack in this order, with any frames between.
fn passes(stack: &Stack, chain: &[&str]) -> bool {
    let mut frames = stack.frames.iter();
    chain.iter().all(|name| frames.any(|frame| frame == name))
}

/// The script calls `known` until it gets SIGUSR1, then runs 300 pieces of new code and prints `done`.
/// The daemon is stopped meanwhile, so their names fill the ring.
fn assert_new_code_is_cut(script: &Command, matcher: &str) {
    let sizes = [("PROFILER_TEST_SIZES", "ring=262144")];
    let daemon = Daemon::start_with(&Namespace::create(), &["-F", "997"], &sizes);
    let process = daemon.spawn(script);
    let is_known = |it: &Stack| (it.has("known") || it.has("Object#known")) && !it.is_cut();
    daemon.export_settled(matcher, 1, is_known);
    let cuts = |reason| daemon.ledger().walks.cut.get(reason).copied().unwrap_or(0);
    let before = cuts("interpreter");
    daemon.process().signal(Signal::STOP);
    process.signal(Signal::USR1);
    process.wait_for_output("done");
    daemon.process().signal(Signal::CONT);
    daemon.wait_for_windows(2);
    let (full, nonsense) = (cuts("ring_full"), cuts("interpreter") - before);
    assert!(full > 10 * (nonsense + 1), "{:?}", daemon.ledger());
}
