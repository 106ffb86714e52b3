//! The ledger as `status --json` gives it, declared apart from the daemon's so that a change shows.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Ledger {
    pub fired: u64,
    pub recorded: u64,
    pub idle: u64,
    pub out_of_scope: u64,
    pub lost: BTreeMap<String, u64>,
    pub missed_ticks: u64,
    pub throttled_ticks: u64,
    pub walks: Walks,
}

#[derive(Debug, Deserialize)]
pub struct Walks {
    pub whole: u64,
    pub kernel_only: u64,
    pub cut: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn total_lost(&self) -> u64 {
        self.lost.values().sum()
    }

    /// Fails unless ticks fired, and each of them and each walk is accounted for exactly.
    #[track_caller]
    pub fn assert_balances(&self) {
        assert!(self.fired > 0, "nothing fired: {self:?}");
        let accounted = self.recorded + self.idle + self.out_of_scope + self.total_lost();
        assert_eq!(self.fired, accounted, "ticks do not add up: {self:?}");
        let Walks {
            whole,
            kernel_only,
            cut,
        } = &self.walks;
        let walked = whole + kernel_only + cut.values().sum::<u64>();
        assert_eq!(self.recorded, walked, "walks do not add up: {self:?}");
    }
}
