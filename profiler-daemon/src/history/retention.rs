//! Decides which files go, by age and by size. The newest partition always stays.

use std::time::Duration;

use super::catalog::Catalog;
use super::extent::{nanoseconds, uptime};
use super::folder::Name;
use crate::budget::MemoryLimit;

/// How much is kept, and how much memory that may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryLimits {
    pub retention: Duration,
    /// In bytes.
    pub max_disk: u64,
    pub memory: MemoryLimit,
}

/// Why a file goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeletionReason {
    Age,
    Size,
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(7 * 24 * 3600),
            max_disk: 1 << 30,
            memory: MemoryLimit::default(),
        }
    }
}

impl HistoryLimits {
    /// The stretch of the clock that one partition covers, in nanoseconds. Partitions go whole,
    /// so each is a small part of either limit.
    pub(super) fn partition_span(&self) -> i64 {
        (self.retention.as_secs() / 8).clamp(1, 3600) as i64 * 1_000_000_000
    }

    /// The size at which a partition takes no more windows.
    pub(super) fn partition_bytes(&self) -> u64 {
        (self.max_disk / 8).clamp(128 << 10, 256 << 20)
    }

    pub(super) fn log_bytes(&self) -> u64 {
        (self.partition_bytes() / 8).min(1 << 20)
    }

    /// The next file to delete. `foreign` is the size of those that may not be deleted: they count
    /// against the limit, but cannot take more than half of it from new windows.
    pub(super) fn excess(&self, catalog: &Catalog, foreign: u64) -> Option<(Name, DeletionReason)> {
        let oldest = uptime().saturating_sub(nanoseconds(self.retention.as_nanos() as i128));
        let limit = self.max_disk.saturating_sub(foreign).max(self.max_disk / 2);
        let count = catalog.partitions.len();
        let older = || catalog.partitions.iter().take(count.saturating_sub(1));
        let windows = older().map(|(&n, p)| (Name::windows(n), p.windows, p.stored_at));
        let rollups = older().map(|(&n, p)| (Name::rollup(n), p.rollup, p.stored_at));
        let mut files = windows
            .chain(rollups)
            .filter(|(_, bytes, _)| bytes.is_some());
        match files.clone().find(|&(_, _, stored_at)| stored_at <= oldest) {
            Some((name, ..)) => Some((name, DeletionReason::Age)),
            None if catalog.bytes() > limit => Some((files.next()?.0, DeletionReason::Size)),
            None => None,
        }
    }
}
