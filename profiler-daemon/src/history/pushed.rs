//! A node's history as `serve` keeps it. It has no thread and no queue: a window is on disk when
//! the call that stores it returns, and is stored once however often it comes.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::answer::HistoryReader;
use super::database::Database;
use super::extent::WindowExtent;
use super::folder::{Name, if_present};
use super::retention::HistoryLimits;
use super::state::SharedState;
use super::status;
use super::symbols::SymbolTables;
use super::writer::HistoryWriter;
use crate::mutex::Mutex;
use crate::profile::Profile;
use crate::query::{Query, StorageStatus};

pub struct PushedHistory {
    shared: Arc<SharedState>,
    writer: Mutex<HistoryWriter>,
    retention: Duration,
}

impl PushedHistory {
    pub fn open(folder: &Path, limits: HistoryLimits) -> Result<Self> {
        let shared = Arc::new(SharedState::open(folder, limits.memory)?);
        Ok(Self {
            writer: Mutex::new(HistoryWriter::durable(shared.clone(), limits)),
            shared,
            retention: limits.retention,
        })
    }

    /// Reads these histories as those of a fleet's nodes.
    pub fn reader<'a>(
        histories: impl IntoIterator<Item = &'a Self>,
        symbols: &Arc<SymbolTables>,
        query: Query,
    ) -> HistoryReader {
        let shared = histories.into_iter().map(|history| &history.shared);
        HistoryReader::of_fleet(shared, symbols, query)
    }

    /// `is_resent` says whether the node is known to have sent it before.
    pub fn store(&self, window: &Profile, is_resent: bool) -> Result<()> {
        // So that a backlog of roll-ups gives way.
        self.shared.lock().has_work = true;
        let mut writer = self.writer.lock();
        match self.has(window, is_resent)? {
            true => Ok(()),
            false => writer.store_now(window),
        }
    }

    /// Only the partitions that reach its start are read.
    fn has(&self, window: &Profile, is_resent: bool) -> Result<bool> {
        let start = WindowExtent::of(0, window).start;
        let partitions = self.shared.lock().catalog.partitions.clone();
        for (number, partition) in partitions {
            let (name, extent) = (Name::windows(number), partition.extent);
            let is_there = match partition.windows {
                _ if !(extent.start..=extent.last_start).contains(&start) => false,
                // A roll-up does not tell which windows it has.
                None => is_resent,
                Some(_) => Database::read(&self.shared.folder.path(name))
                    .and_then(|file| file.has_window(&window.header, extent.last))
                    .inspect_err(|error| _ = self.shared.reject(name, error))?,
            };
            if is_there {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes roll-ups and applies retention.
    pub fn tidy(&self, max_disk: u64) {
        self.writer.lock().tidy(max_disk);
    }

    /// Until the next window, it then holds no descriptor and no dictionary.
    pub fn close_file(&self) {
        self.writer.lock().end_partition();
    }

    /// Whether all that is left is older than the retention. Tidying leaves the newest partition.
    pub fn has_expired(&self) -> bool {
        let catalog = &self.shared.lock().catalog;
        let ages = (catalog.partitions.values()).map(|it| it.age_of(it.extent.until));
        ages.min().unwrap_or(i64::MAX) as u128 > self.retention.as_nanos()
            && catalog.newer.is_empty()
            && catalog.unreadable.is_empty()
    }

    pub fn remove(&self) -> io::Result<()> {
        self.close_file();
        if_present(fs::remove_dir_all(self.shared.folder.root()))
    }

    pub fn bytes(&self) -> u64 {
        self.shared.lock().catalog.bytes()
    }

    /// An estimate, of all events together.
    pub fn samples_in(&self, range: &Range<Timestamp>) -> f64 {
        let partitions = &self.shared.lock().catalog.partitions;
        partitions
            .values()
            .map(|it| it.extent.count_in(range))
            .sum()
    }

    pub fn status(&self) -> StorageStatus {
        status::of(&self.shared)
    }
}
