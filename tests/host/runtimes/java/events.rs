//! Events other than the timer have frames of Java too.

use profiler_tests::{Jdk, Process, Stack, Trace};

use super::{is_whole, shop};
use crate::runtimes::recordings::waits_of;

fn assert_waits(release: u32) {
    let classes = shop();
    let jvm = Process::spawn(&mut Jdk::of(release).java(&classes, "shop.Shop waits 0"));
    for stacks in waits_of(&jvm) {
        stacks.assert_share(0.99, is_whole);
        let waiters = stacks.only(|stack| stack.has("shop.Shop$$Lambda.run"));
        for wait in ["inSleep", "inLatch", "inMonitor", "inNaps"] {
            waiters.assert_share(0.15, |it| {
                it.has(&format!("shop.Shop.{wait}")) && it.in_kernel()
            });
        }
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_capture_shows_where_it_waits() {
    assert_waits(17);
}

#[test]
fn so_does_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_waits);
}

#[test]
fn tracepoints_and_counters_have_java_frames_too() {
    let (classes, write) = (shop(), "syscalls:sys_enter_write");
    let java = Jdk::of(17).java(&classes, "shop.Shop shares 0.1");
    let trace = Trace::of(&format!("-e {write},page-faults -c 1"), &java);
    let is_printing = |stack: &Stack| {
        is_whole(stack) && stack.calls(&["shop.Shop.shares", "java.io.PrintStream.println"])
    };
    assert!(trace.stacks(write).count(is_printing) > 0);
    assert!(
        trace
            .stacks("page-faults")
            .count(|it| it.has("shop.Shop.<clinit>"))
            > 0
    );
}
