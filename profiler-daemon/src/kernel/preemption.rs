//! Keeps other threads from taking the CPU in the middle of a map system call.
//!
//! During such a call the kernel runs no timer's or tracepoint's program on that CPU, of any
//! recording. If the caller is preempted, that goes on for the whole of another thread's turn.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// It takes `CAP_SYS_NICE`, and a cgroup that may have real-time threads.
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

fn set_policy(policy: i32, sched_priority: i32) -> bool {
    // SAFETY: the parameter is valid for the call.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
}

/// Runs a short call at the lowest real-time priority, if that can be had.
pub fn without<T>(call: impl FnOnce() -> T) -> T {
    if IS_REFUSED.load(Relaxed) {
        return call();
    }
    // SAFETY: the call has no preconditions.
    let policy = unsafe { libc::sched_getscheduler(0) };
    let is_fair = matches!(
        policy,
        libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE
    );
    if !is_fair || !set_policy(libc::SCHED_FIFO, 1) {
        IS_REFUSED.store(true, Relaxed);
        return call();
    }
    let result = call();
    set_policy(policy, 0);
    result
}
