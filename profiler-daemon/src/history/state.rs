//! What the writer and the queries share: the windows on disk, and those on their way to it.
//!
//! One lock guards both, and is never held across I/O. A window leaves the queue and enters its
//! partition in one step, so a query sees it exactly once.

use std::path::Path;
use std::sync::{Condvar, MutexGuard, PoisonError};

use anyhow::Result;

use super::age;
use super::catalog::{Catalog, Partition};
use super::folder::{Folder, Name};
use super::queue::WindowQueue;
use crate::budget::MemoryLimit;
use crate::mutex::Mutex;

#[derive(Default)]
pub struct HistoryState {
    pub catalog: Catalog,
    pub queue: WindowQueue,
    /// Why the latest window could not be stored.
    pub write_error: Option<String>,
    /// Why the latest roll-up or deletion failed.
    pub upkeep_error: Option<String>,
    /// Windows that the limit on size deleted, although they could not be rolled up.
    pub lost_without_rollup: u64,
    /// Whether there is something for the writer to do.
    pub has_work: bool,
    pub closing: bool,
    pub writer_ended: bool,
}

pub struct SharedState {
    pub folder: Folder,
    pub memory: MemoryLimit,
    state: Mutex<HistoryState>,
    changed: Condvar,
}

impl SharedState {
    pub fn open(data_dir: &Path, memory: MemoryLimit) -> Result<Self> {
        let folder = Folder::new(data_dir)?;
        let mut catalog = Catalog::load(&folder)?;
        age::restore(&folder, &mut catalog);
        let state = Mutex::new(HistoryState {
            catalog,
            ..HistoryState::default()
        });
        Ok(Self {
            folder,
            memory,
            state,
            changed: Condvar::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, HistoryState> {
        self.state.lock()
    }

    pub fn has(&self, name: Name) -> bool {
        self.lock().catalog.has(name)
    }

    pub fn partition(&self, number: u64) -> Option<Partition> {
        self.lock().catalog.partitions.get(&number).copied()
    }

    /// Tells the writer of a file that a reader failed on. Returns whether the catalog had it, which
    /// it has not once retention has deleted it.
    pub fn reject(&self, name: Name, error: &anyhow::Error) -> bool {
        self.update(|state| {
            let was_there = state.catalog.has(name);
            if was_there {
                state.catalog.reject(name, error);
                state.has_work = true;
            }
            was_there
        })
    }

    /// The size of the files that retention may not delete.
    pub fn foreign_bytes(&self) -> u64 {
        let newer = self.lock().catalog.newer.clone();
        let newer = newer.into_iter().map(|name| self.folder.bytes(name));
        let others = [self.folder.damaged().1, self.folder.symbol_cache()].concat();
        newer.chain(others.iter().map(|(_, bytes)| *bytes)).sum()
    }

    /// Changes the state, and wakes those who wait on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut HistoryState) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    pub fn wait_until(
        &self,
        holds: impl Fn(&HistoryState) -> bool,
    ) -> MutexGuard<'_, HistoryState> {
        let waited = self.changed.wait_while(self.lock(), |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}
