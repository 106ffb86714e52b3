//! The account of every tick.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What became of the ticks: `fired = recorded + idle + out_of_scope + lost`, exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub fired: u64,
    pub recorded: u64,
    pub idle: u64,
    pub out_of_scope: u64,
    /// By reason. A reason with no losses is absent.
    pub lost: BTreeMap<String, u64>,
    /// Where windows with several periods are summed: how much more the lost samples stood for
    /// than they would at the period of the sum.
    #[serde(default)]
    pub lost_surplus: i64,
    /// An estimate of ticks for which the kernel never ran the program. Outside the sum.
    pub missed_ticks: u64,
    /// Ticks that did not fire because the frequency was lowered. Outside the sum.
    #[serde(default)]
    pub throttled_ticks: u64,
    /// Samples whose value was scaled up by enabled over running time, because the kernel had
    /// fewer counters than were wanted. Outside the sum.
    #[serde(default)]
    pub multiplexed: u64,
    pub walks: Walks,
}

/// How far the recorded samples were walked: `recorded = whole + kernel_only + cut`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Walks {
    /// The walk reached the outermost frame of the thread or of the loader.
    pub whole: u64,
    /// There was no user stack: a kernel thread, or the middle of exec or exit.
    pub kernel_only: u64,
    /// The walk stopped early, by reason. A reason with no cuts is absent.
    pub cut: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn total_lost(&self) -> u64 {
        self.lost.values().sum()
    }

    /// The counts that are not split by reason. The order is that of ClickHouse's columns, and so a stored format.
    pub fn counts(&self) -> [u64; 9] {
        [
            self.fired,
            self.recorded,
            self.idle,
            self.out_of_scope,
            self.missed_ticks,
            self.throttled_ticks,
            self.walks.whole,
            self.walks.kernel_only,
            self.multiplexed,
        ]
    }

    pub fn lose(&mut self, reason: &str, count: u64) {
        tally(&mut self.lost, reason, count);
    }

    pub fn add(&mut self, other: &Self) {
        self.fired += other.fired;
        self.recorded += other.recorded;
        self.idle += other.idle;
        self.out_of_scope += other.out_of_scope;
        self.missed_ticks += other.missed_ticks;
        self.lost_surplus = self.lost_surplus.wrapping_add(other.lost_surplus);
        self.throttled_ticks += other.throttled_ticks;
        self.multiplexed += other.multiplexed;
        self.walks.whole += other.walks.whole;
        self.walks.kernel_only += other.walks.kernel_only;
        for (reason, &count) in &other.lost {
            self.lose(reason, count);
        }
        for (reason, &count) in &other.walks.cut {
            self.walks.cut(reason, count);
        }
    }
}

impl Walks {
    pub fn cut(&mut self, reason: &str, count: u64) {
        tally(&mut self.cut, reason, count);
    }
}

fn tally(reasons: &mut BTreeMap<String, u64>, reason: &str, count: u64) {
    if count > 0 {
        *reasons.entry(reason.to_owned()).or_default() += count;
    }
}
