//! The kernel's monotonic clock, as the BPF programs read it.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// The time in nanoseconds, by the clock of samples and side-band records.
pub fn now() -> u64 {
    /// Those are not shifted by a time namespace, as our own clock may be.
    static SHIFT: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let line = offsets
            .lines()
            .find_map(|line| line.strip_prefix("monotonic"));
        let numbers = line
            .unwrap_or_default()
            .split_whitespace()
            .flat_map(str::parse::<i64>);
        numbers
            .zip([1_000_000_000, 1])
            .map(|(number, unit)| number * unit)
            .sum()
    });
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *SHIFT) as u64
}
