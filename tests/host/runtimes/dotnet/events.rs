//! Events other than the timer have managed frames too.

use std::process::Command;

use profiler_tests::{Process, Stack, Trace};

use super::{FURTHER, is_whole, shop};
use crate::runtimes::recordings::waits_of;

pub fn assert_waits(command: &mut Command) {
    let program = Process::spawn(command);
    for stacks in waits_of(&program) {
        stacks.assert_share(0.99, is_whole);
        for wait in ["InSleep", "InLock", "Waits"] {
            stacks.assert_share(0.05, |it| {
                it.has(&format!("Store.Shop.{wait}")) && it.in_kernel()
            });
        }
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_capture_shows_where_it_waits() {
    assert_waits(&mut shop(10, "waits 0").1);
}

#[test]
fn so_does_it_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_waits(&mut shop(it, "waits 0").1));
}

#[test]
fn tracepoints_and_counters_have_managed_frames_too() {
    let (_folder, command) = shop(10, "names 0.5");
    let call = "syscalls:sys_enter_clock_gettime";
    let trace = Trace::of(&format!("-e {call},page-faults -c 1"), &command);
    let is_timing =
        |it: &Stack| is_whole(it) && it.has("Store.Shop.Main") && it.has("Store.Native.CpuTime");
    assert!(trace.stacks(call).count(is_timing) > 0);
    assert!(
        trace
            .stacks("page-faults")
            .count(|it| it.has("Store.Shop.Names"))
            > 0
    );
}
