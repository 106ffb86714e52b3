//! One source's ledger in one window, and how the kernel's counters and waits enter it.

use std::ops::Range;

use profiler_common::WalkEnd;
use profiler_common::allocations::DEFAULT_PERIOD;
use profiler_common::counts::{Count, Ticks, mix};

use crate::kernel::plan::Kind;
use crate::profile::Ledger;

#[derive(Clone, Default)]
pub struct Account {
    pub ledger: Ledger,
    /// What the recorded samples stood for, and the lost ones.
    value: u64,
    lost_value: u64,
}

impl Account {
    pub fn add_ticks(&mut self, ticks: &Ticks) {
        let ledger = &mut self.ledger;
        ledger.fired += ticks.fired;
        ledger.idle += ticks.idle;
        ledger.out_of_scope += ticks.out_of_scope;
        ledger.missed_ticks += ticks.missed;
        ledger.multiplexed += ticks.scaled;
        ledger.lose("counts_full", ticks.counts_full);
        ledger.lose("ring_full", ticks.ring_full);
        ledger.lose("flood", ticks.flood);
        ledger.lose("nested", ticks.nested);
        ledger.lose("threads_full", ticks.threads_full);
        self.lost_value += ticks.lost_value;
    }

    /// Takes the waits that the kernel could not send. `period` is the timer's, for `wall`.
    pub fn add_lost_waits(&mut self, ticks: &Ticks, period: Option<u64>) {
        let waits = ticks.flood + ticks.ring_full;
        let samples = period.map_or(waits, |period| (ticks.lost_value + period / 2) / period);
        // The kernel sums the time of both reasons together, so each gets its share of the waits.
        let ring_full = (samples * ticks.ring_full).checked_div(waits).unwrap_or(0);
        self.ledger.fired += samples + ticks.threads_full + ticks.unended;
        self.ledger.lose("ring_full", ring_full + ticks.unended);
        self.ledger.lose("flood", samples - ring_full);
        self.ledger.lose("threads_full", ticks.threads_full);
        self.lost_value += ticks.lost_value;
    }

    pub fn lose(&mut self, reason: &str, count: Count) {
        self.ledger.lose(reason, count.samples);
        self.lost_value += count.period;
    }

    pub fn record(&mut self, walk_end: WalkEnd, count: Count) {
        self.ledger.recorded += count.samples;
        self.value += count.period;
        let walks = &mut self.ledger.walks;
        match walk_end {
            WalkEnd::Whole => walks.whole += count.samples,
            WalkEnd::KernelOnly => walks.kernel_only += count.samples,
            cut => walks.cut(cut.name(), count.samples),
        }
    }

    /// Takes back samples that were recorded, and have turned out to be beyond the event's limit.
    pub fn leave_out(&mut self, walk_end: WalkEnd, samples: u64, value: u64) {
        self.ledger.recorded -= samples;
        self.ledger.out_of_scope += samples;
        self.value -= value;
        let walks = &mut self.ledger.walks;
        match walk_end {
            WalkEnd::Whole => walks.whole -= samples,
            WalkEnd::KernelOnly => walks.kernel_only -= samples,
            cut => walks.cut.retain(|reason, count| {
                *count -= if reason == cut.name() { samples } else { 0 };
                *count > 0
            }),
        }
    }

    /// The nominal period of the source, and its ledger. `period` is the one that was asked for.
    pub fn close(&self, kind: &Kind, timer_period: u64, period: Option<u64>) -> (u64, Ledger) {
        let mut ledger = self.ledger.clone();
        ledger.multiplexed = ledger.multiplexed.min(ledger.recorded);
        let period = match kind {
            Kind::Timer | Kind::Wall => return (timer_period, ledger),
            Kind::Counter(_) => period.or(self.value.checked_div(ledger.recorded)),
            Kind::Heap | Kind::Alloc => period.or(Some(DEFAULT_PERIOD)),
            _ => period,
        };
        let period = period.unwrap_or(1);
        let at_period = ledger.total_lost().wrapping_mul(period);
        ledger.lost_surplus = self.lost_value.wrapping_sub(at_period) as i64;
        (period, ledger)
    }
}

/// When `wall` looks at the waiting threads in the period with this number. The moment is scattered
/// over the period, so that periodic waits do not keep step with it.
pub fn wall_tick(number: u64, period: u64) -> u64 {
    number * period + mix(period, number) % period
}

/// How many waits or blocks of this size a sample stands for. It is rounded at random, so that sums
/// have no bias.
pub fn items_of(weight: u64, size: u64, time: u64) -> u64 {
    let rounding = mix(size, time).checked_rem(size);
    rounding.map_or(0, |rounding| (weight + rounding) / size)
}

/// What a stretch of a wait is to a source. For `wall` it is the [ticks](wall_tick) in it.
pub fn count_of_wait(kind: &Kind, is_blocked: bool, time: &Range<u64>, period: u64) -> Count {
    let (samples, each, last_time) = match kind {
        Kind::Wall => {
            let before =
                |time: u64| time / period + u64::from(wall_tick(time / period, period) < time);
            let (first, end) = (before(time.start), before(time.end));
            (
                end - first,
                period,
                wall_tick(end.saturating_sub(1), period),
            )
        }
        Kind::OffCpu => (is_blocked.into(), time.end - time.start, time.end),
        _ => (0, 0, 0),
    };
    Count {
        samples,
        period: samples * each,
        first_time: time.start,
        last_time,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_wait_keeps_its_reason() {
        let ticks = Ticks {
            flood: 1,
            ring_full: 3,
            lost_value: 8000,
            ..Ticks::default()
        };
        for (period, expected) in [(None, [4, 1, 3]), (Some(100), [80, 20, 60])] {
            let mut account = Account::default();
            account.add_lost_waits(&ticks, period);
            let Ledger { fired, lost, .. } = account.ledger;
            assert_eq!([fired, lost["flood"], lost["ring_full"]], expected);
        }
    }

    #[test]
    fn waits_that_repeat_with_the_period_of_wall_get_their_shares() {
        const PERIOD: u64 = 1_000_000;
        let mut quarters = [0; 4];
        for quarter in 0..16_000 {
            let time = quarter * PERIOD / 4..(quarter + 1) * PERIOD / 4;
            let count = count_of_wait(&Kind::Wall, true, &time, PERIOD);
            assert!(count.samples == 0 || time.contains(&count.last_time));
            quarters[quarter as usize % 4] += count.samples;
        }
        assert_eq!(quarters.iter().sum::<u64>(), 4000);
        let is_even = quarters.iter().all(|count| (900..1100).contains(count));
        assert!(is_even, "{quarters:?}");
    }
}
