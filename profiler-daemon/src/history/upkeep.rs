//! What the writer does once the windows are stored: it sets damaged files aside, makes roll-ups
//! and applies retention. Each step works from the catalog alone, so a crash may interrupt any.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::catalog::Partition;
use super::database::{Database, is_damage};
use super::folder::{FileKind, Name};
use super::format::Encoder;
use super::retention::{DeletionReason, HistoryLimits};
use super::rollup::{roll_up_partition, roll_up_segments};
use super::state::SharedState;

/// Making a roll-up is too costly to try with every window while it keeps failing.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The file that windows are being added to.
pub struct OpenPartition {
    pub partition: u64,
    pub file: Database,
    /// The number of the first window of the segment that is being written.
    pub segment: i64,
    pub slot: i64,
    pub encoder: Encoder,
}

pub struct Upkeep {
    shared: Arc<SharedState>,
    pub limits: HistoryLimits,
    /// Nothing is deleted before the first window, so a daemon that fails to start deletes nothing.
    pub has_seen_window: bool,
    /// Partitions whose windows may still be in WAL mode.
    pub logged: BTreeSet<u64>,
    /// The partition and segment before which every segment has its roll-up.
    rolled_up: (u64, i64),
    failed: Option<Instant>,
}

impl Upkeep {
    pub fn new(shared: Arc<SharedState>, limits: HistoryLimits) -> Self {
        // A crash leaves the newest partitions in WAL mode.
        let state = shared.lock();
        let newest = state.catalog.partitions.keys().rev().take(2);
        let logged = newest.copied().collect();
        drop(state);
        Self {
            shared,
            limits,
            has_seen_window: false,
            logged,
            rolled_up: (0, 0),
            failed: None,
        }
    }

    pub fn run(&mut self, open: &mut Option<OpenPartition>) {
        open.take_if(|open| !self.shared.has(Name::windows(open.partition)));
        let set_aside = self.set_aside();
        self.load_again();
        let may_roll_up = self.failed.is_none_or(|at| at.elapsed() >= RETRY_AFTER);
        let rolled_up = may_roll_up.then(|| self.roll_up(open.as_ref()));
        if let Some(result) = &rolled_up {
            self.failed = result.is_err().then(Instant::now);
        }
        self.end_logs(open.as_ref().map(|open| open.partition));
        let result = set_aside.and(self.delete_excess());
        match rolled_up.unwrap_or(Ok(())).and(result) {
            Err(error) => {
                (self.shared).update(|state| state.upkeep_error = Some(format!("{error:#}")))
            }
            Ok(()) if may_roll_up => self.shared.lock().upkeep_error = None,
            Ok(()) => {}
        }
    }

    /// The disk works again.
    pub fn retry(&mut self) {
        self.failed = None;
    }

    fn set_aside(&self) -> Result<()> {
        let damaged = self.shared.lock().catalog.damaged.clone();
        for (name, fault) in damaged {
            let moved = self.shared.folder.set_aside(name);
            moved.with_context(|| format!("cannot set {name} aside"))?;
            self.shared.lock().catalog.damaged.remove(&name);
            tracing::warn!("history file {name} is damaged and was set aside: {fault}");
        }
        Ok(())
    }

    /// Looks again at files that could not be read: they may be back, or gone for good.
    fn load_again(&self) {
        let unreadable = self.shared.lock().catalog.unreadable.clone();
        for name in unreadable.into_keys() {
            let folder = &self.shared.folder;
            if matches!(folder.path(name).try_exists(), Ok(false)) {
                self.shared.lock().catalog.forget(name);
            } else if self.shared.has(name) {
                let file = Database::read(&folder.path(name));
                if file.and_then(|file| file.rollups()).is_ok() {
                    self.shared.lock().catalog.unreadable.remove(&name);
                }
            } else {
                let loaded = folder.inspect(name, None);
                self.shared.lock().catalog.enter(name, loaded);
            }
        }
    }

    /// One that fails does not keep the others from being made.
    fn roll_up(&mut self, open: Option<&OpenPartition>) -> Result<()> {
        let mut result = Ok(());
        if let Some(open) = open.filter(|open| (open.partition, open.segment) != self.rolled_up) {
            let made = roll_up_segments(&open.file, open.segment, self.limits.memory);
            let made = self.check(open.partition, made);
            result = made.map(|_| self.rolled_up = (open.partition, open.segment));
        }
        let state = self.shared.lock();
        let closed = state.catalog.partitions.range(..state.catalog.last_number);
        let numbers = closed.map(|(&number, _)| number);
        let lacking = Vec::from_iter(numbers.filter(|&number| state.catalog.lacks_rollup(number)));
        drop(state);
        for number in lacking {
            result = result.and(self.roll_up_partition(number));
            // New windows must not wait behind a long backlog.
            if self.shared.lock().has_work {
                break;
            }
        }
        result
    }

    fn roll_up_partition(&self, number: u64) -> Result<()> {
        let Some(Partition { extent, .. }) = self.shared.partition(number) else {
            return Ok(());
        };
        let made = roll_up_partition(&self.shared.folder, number, extent, self.limits.memory);
        if self.check(number, made)? {
            self.measure(Name::rollup(number));
            self.measure(Name::windows(number));
        }
        Ok(())
    }

    /// Whether a roll-up was made. Damage is not its failure, but the windows' own.
    fn check(&self, partition: u64, result: Result<()>) -> Result<bool> {
        let name = Name::windows(partition);
        match result {
            Err(error) if is_damage(&error) => {
                self.shared.update(|state| {
                    state.catalog.reject(name, &error);
                    state.has_work = true;
                });
                Ok(false)
            }
            Err(error) => Err(error.context(format!("cannot roll up {name}"))),
            Ok(()) => Ok(true),
        }
    }

    fn measure(&self, name: Name) {
        let bytes = self.shared.folder.bytes(name);
        let catalog = &mut self.shared.lock().catalog;
        if !catalog.damaged.contains_key(&name)
            && let Some(partition) = catalog.partitions.get_mut(&name.partition)
        {
            *partition.file(name.kind) = Some(bytes);
        }
    }

    /// A file that a query has open keeps its log until the next time.
    pub fn end_logs(&mut self, open: Option<u64>) {
        for partition in self.logged.clone().into_iter().filter(|&p| Some(p) != open) {
            let name = Name::windows(partition);
            if self.shared.has(name) {
                let file = Database::write(&self.shared.folder.path(name));
                if file.and_then(|file| file.end_log()).is_err() {
                    continue;
                }
                self.measure(name);
            }
            self.logged.remove(&partition);
        }
    }

    fn delete_excess(&self) -> Result<()> {
        if !self.has_seen_window {
            return Ok(());
        }
        let foreign = self.shared.foreign_bytes();
        let next = || self.limits.excess(&self.shared.lock().catalog, foreign);
        while let Some((name, cause)) = next() {
            if (name.kind, cause) == (FileKind::Windows, DeletionReason::Size) {
                self.roll_up_or_count_as_lost(name.partition);
                // They may have been found damaged, and are then to be set aside.
                if !self.shared.has(name) {
                    continue;
                }
            }
            // Queries stop using the file first, so that they never miss what they were promised.
            self.shared.lock().catalog.forget(name);
            if let Err(error) = self.shared.folder.remove(name) {
                let unreadable = &mut self.shared.lock().catalog.unreadable;
                unreadable.insert(name, error.to_string());
                return Err(error).with_context(|| format!("cannot delete {name}"));
            }
        }
        Ok(())
    }

    /// For windows that are about to be deleted to make room. Their roll-up is meant to outlive them.
    fn roll_up_or_count_as_lost(&self, number: u64) {
        if !self.shared.lock().catalog.lacks_rollup(number) {
            return;
        }
        if let Err(error) = self.roll_up_partition(number) {
            let lost = self.shared.partition(number).map_or(0, |it| it.extent.last);
            self.shared.lock().lost_without_rollup += lost as u64;
            tracing::warn!("{lost} windows are deleted to make room, and are lost: {error:#}");
        }
    }
}
