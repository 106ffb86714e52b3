//! Chooses waits in proportion to their length, and weights them so that every sum is unbiased.
//!
//! A thread's waits are laid end to end, and that time is cut into strata. Each stratum has one
//! random point, and the wait on which it falls stands for the whole stratum. A thread's total is
//! therefore right to within a stratum, and no rhythm of waits can keep in step with the points.

use bytemuck::{Pod, Zeroable};

/// The events whose waits can be chosen, as indices.
pub const OFF_CPU: usize = 0;
pub const RUN_QUEUE: usize = 1;
/// In place of the source of such an event, if its waits are not chosen.
pub const NO_SOURCE: u32 = u32::MAX;

/// A wait of so many nanoseconds is always kept.
pub const LONG_WAIT: u64 = 1_000_000_000;
/// A scan takes a wait that goes on, once it is as old as this.
pub const SCANNED_AGE: u64 = LONG_WAIT / 2;
/// Services whose hashes are the same modulo this share a [`Rate`]. The host's follows theirs.
pub const SERVICES: u32 = 4096;
const MAX_PERIOD: u64 = 64 * LONG_WAIT;

/// A wait that has ended. Its times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Chosen {
    /// The time that it stands for; 0 if it was not chosen.
    pub weight: u64,
    pub length: u64,
}

/// Where a thread is in its current stratum. A zeroed one has not begun.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Stratum {
    period: u64,
    to_end: u64,
    /// It wraps once the point is passed.
    to_point: u64,
}

impl Stratum {
    #[inline(always)]
    fn begin(&mut self, period: u64, random: u64) {
        (self.period, self.to_end) = (period, period);
        self.to_point = random.checked_rem(period).unwrap_or(0);
    }

    #[inline(always)]
    fn pass(&mut self, length: u64) -> u64 {
        let is_hit = self.to_point < length;
        self.to_point = self.to_point.wrapping_sub(length);
        self.to_end = self.to_end.saturating_sub(length);
        if is_hit { self.period } else { 0 }
    }

    /// The weight of a wait. `next_period` gives the length of a new stratum.
    ///
    /// There is no bias as long as nothing that is decided here depends on where the point is.
    #[inline(always)]
    pub fn weigh(&mut self, length: u64, random: u64, next_period: impl Fn() -> u64) -> u64 {
        if self.period == 0 {
            self.begin(next_period(), random.rotate_left(32));
        }
        if length >= self.period.min(LONG_WAIT) {
            // Otherwise a thread with only such waits would keep its period for good.
            if random >> 61 == 0 {
                self.period = 0;
            }
            return length;
        }
        let beyond = length.checked_sub(self.to_end);
        let weight = self.pass(length);
        let Some(beyond) = beyond else {
            return weight;
        };
        let next = next_period();
        self.begin(if beyond < next { next } else { self.period }, random);
        weight + self.pass(beyond)
    }
}

/// How many samples a service or the host has had lately. CPUs share it without a lock, since an
/// error in it changes only the precision of sums.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rate {
    time: u64,
    per_second: u64,
}

impl Rate {
    /// It fades over 2 to this power nanoseconds: 4 seconds.
    const MEMORY_BITS: u32 = 32;
    const FRACTION_BITS: u32 = 10;

    #[inline(always)]
    fn at(self, time: u64) -> u64 {
        let passed = time.saturating_sub(self.time).min(1 << Self::MEMORY_BITS);
        self.per_second - ((self.per_second * passed) >> Self::MEMORY_BITS)
    }

    #[inline(always)]
    pub fn count(&mut self, time: u64) {
        const ONE: u64 = (1_000_000_000 << Rate::FRACTION_BITS) >> Rate::MEMORY_BITS;
        (self.per_second, self.time) = (self.at(time) + ONE, time);
    }

    /// Multiplies a period by the square of how far the rate is above `allowed`. The rate then
    /// grows with the cube root of the number of waiting threads.
    #[inline(always)]
    pub fn lengthen(self, period: u64, allowed: u32, time: u64) -> u64 {
        let excess = self.at(time).checked_div(allowed.into()).unwrap_or(0);
        let excess = excess.clamp(1 << Self::FRACTION_BITS, 256 << Self::FRACTION_BITS);
        let times = |period: u64| (period * excess) >> Self::FRACTION_BITS;
        times(times(period)).min(MAX_PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counts::mix;

    const PERIOD: u64 = 50_000_000;

    /// What threads that each repeat these waits get for each of them, over what it really took.
    fn shares<const N: usize>(
        lengths: [u64; N],
        (threads, rounds): (u64, u64),
        period: impl Fn(u64) -> u64,
    ) -> [f64; N] {
        let mut sums = [0; N];
        for thread in 0..threads {
            let mut stratum = Stratum::default();
            for wait in 0..rounds * N as u64 {
                let (at, random) = (wait as usize % N, mix(mix(1, thread), wait));
                sums[at] += stratum.weigh(lengths[at], random, || period(mix(2, random)));
            }
        }
        core::array::from_fn(|at| sums[at] as f64 / (lengths[at] * threads * rounds) as f64)
    }

    #[track_caller]
    fn assert_near_one(shares: &[f64], margin: f64) {
        let is_near = shares.iter().all(|share| (share - 1.0).abs() < margin);
        assert!(is_near, "{shares:?}");
    }

    #[test]
    fn the_total_of_one_thread_is_right_to_within_a_stratum() {
        assert_near_one(&shares([PERIOD / 77], (1, 7700), |_| PERIOD), 0.011);
    }

    #[test]
    fn waits_that_repeat_with_the_period_get_their_shares() {
        let lengths = [PERIOD / 10, 3 * PERIOD / 10, 6 * PERIOD / 10];
        assert_near_one(&shares(lengths, (1, 100_000), |_| PERIOD), 0.03);
    }

    #[test]
    fn threads_that_live_for_less_than_a_stratum_get_their_shares() {
        let lengths = [PERIOD / 10, PERIOD / 5];
        assert_near_one(&shares(lengths, (100_000, 1), |_| PERIOD), 0.03);
    }

    #[test]
    fn a_period_that_keeps_changing_biases_no_length() {
        let lengths = [PERIOD / 8, PERIOD, 3 * PERIOD, PERIOD / 2, 9 * PERIOD];
        let period = |random: u64| PERIOD / 2 + random % (8 * PERIOD);
        assert_near_one(&shares(lengths, (100, 10_000), period), 0.02);
    }

    #[test]
    fn a_long_wait_is_kept_whatever_the_period() {
        assert_eq!(shares([LONG_WAIT], (1, 100), |_| MAX_PERIOD), [1.0]);
    }

    /// The samples a second of threads that do nothing but wait for a tenth of a second, once that
    /// has settled.
    fn settled_rate(threads: usize) -> u64 {
        const WAIT: u64 = LONG_WAIT / 10;
        let (mut rate, mut samples) = (Rate::default(), 0);
        let mut strata = [Stratum::default(); 1000];
        for round in 0..1200 {
            for (thread, stratum) in (0..).zip(&mut strata[..threads]) {
                let time = round * WAIT + thread * WAIT / threads as u64;
                let period = || rate.lengthen(PERIOD, 31, time);
                if stratum.weigh(WAIT, mix(3, time), period) > 0 {
                    rate.count(time);
                    samples += u64::from(round >= 600);
                }
            }
        }
        samples / 60
    }

    #[test]
    fn a_hundred_times_the_threads_get_under_six_times_the_samples() {
        assert_eq!(settled_rate(1), 10);
        let (few, many) = (settled_rate(10), settled_rate(1000));
        assert!(few > 31 && many < 6 * few, "{few} and {many}");
    }
}
