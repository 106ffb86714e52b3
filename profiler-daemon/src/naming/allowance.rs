//! The time that the daemon gives to DWARF. When the hot programs have more of it than the
//! inspector may keep, each new frame has some parsed again, and nothing else would bound that.

use std::time::Duration;

/// The part of the time that passes, and the seconds that can be saved up, which are all there at
/// the start. Under a limit on CPU time, each is at most a third of a minute's.
const SHARE: f64 = 0.005;
const BURST: f64 = 10.0;

pub struct DwarfBudget {
    share: f64,
    burst: f64,
    /// When all that was spent will have been earned back.
    full_at: u64,
}

impl DwarfBudget {
    pub fn new(max_cores: Option<f64>) -> Self {
        let third = max_cores.unwrap_or(f64::INFINITY) / 3.0;
        Self {
            share: SHARE.min(third),
            burst: BURST.min(60.0 * third),
            full_at: 0,
        }
    }

    /// Work that seems to take more than the largest burst was mostly a wait.
    pub fn spend(&mut self, work: Duration, now: u64) {
        self.full_at = self.full_at.max(now) + self.time_to_earn(BURST.min(work.as_secs_f64()));
    }

    pub fn is_spent(&self, now: u64) -> bool {
        self.full_at > now + self.time_to_earn(self.burst)
    }

    fn time_to_earn(&self, seconds: f64) -> u64 {
        (seconds * 1e9 / self.share).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_work_gets_the_burst_and_then_its_share() {
        let (mut allowance, work) = (DwarfBudget::new(None), Duration::from_millis(100));
        let mut done_in = |seconds: std::ops::Range<u64>| {
            let mut done = Duration::ZERO;
            for now in seconds.map(|second| second * 1_000_000_000) {
                while !allowance.is_spent(now) {
                    allowance.spend(work, now);
                    done += work;
                }
            }
            done.as_secs()
        };
        assert_eq!(done_in(0..1), 10);
        assert_eq!(done_in(1..4001), 20);
        // A long rest saves up no more than the burst.
        assert_eq!(done_in(100_000..100_001), 10);
    }
}
