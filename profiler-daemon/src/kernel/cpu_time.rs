//! User and system time, to the nanosecond and without `/proc`. What has ended has none.

use std::time::Duration;

/// A clock's id is the complement of a task's id, above three bits that say which time is meant.
fn read(id: u32, kind: i32) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    let has_read = unsafe { libc::clock_gettime(!(id as i32) << 3 | kind, &raw mut time) == 0 };
    has_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub fn of_process(pid: u32) -> Option<Duration> {
    read(pid, 0b010)
}

/// For one of our own.
pub fn of_thread(tid: u32) -> Option<Duration> {
    read(tid, 0b110)
}

/// Of all children that have been waited for.
pub fn of_reaped() -> Duration {
    // SAFETY: zeros make a valid value, and the pointer is valid for the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, 1000 * it.tv_usec as u32);
    time(usage.ru_utime) + time(usage.ru_stime)
}
