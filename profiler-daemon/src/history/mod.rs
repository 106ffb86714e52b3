//! Keeps sealed windows on disk, and answers queries over them. `docs/internals/storage.md` has the
//! format.
//!
//! ```text
//! append -> catalog's queue -> writer -> format::encode -> database <- upkeep: rollup, retention
//!                                                             |
//! answer <- aggregate, prune <- segment <- format::decode <- scan
//! ```
//!
//! A window that a query has seen is committed, unless its status says that the disk has failed.

mod age;
mod aggregate;
mod answer;
mod catalog;
mod coverage;
mod database;
mod extent;
mod folder;
pub(crate) mod format;
mod omissions;
mod places;
mod prune;
mod pushed;
mod queue;
mod replay;
mod retention;
mod rollup;
mod scan;
mod segment;
mod state;
mod status;
mod sums;
mod symbols;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod unnamed;
mod upkeep;
mod writer;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use jiff::Timestamp;

pub use answer::select_from;
pub use pushed::PushedHistory;
pub use replay::{Next, Replay, WindowPosition};
pub use retention::HistoryLimits;
pub use symbols::{Provenance, SymbolTables};

use crate::budget::MemoryLimit;
use crate::profile::{Event, Profile, Symbol};
use crate::query::{BuildOffset, LateNames, Query, Storage, StorageReader, StorageStatus};
use answer::HistoryReader;
use state::SharedState;
use unnamed::UnnamedBuilds;
use writer::HistoryWriter;

/// Queries block, may run side by side, and never hold up an append.
pub struct History {
    shared: Arc<SharedState>,
    symbols: Arc<SymbolTables>,
    unnamed: UnnamedBuilds,
}

impl History {
    /// The caller has locked `data_dir`. A full disk or a damaged file is no error here, but a
    /// problem in [`Self::status`].
    pub fn open(data_dir: &Path, limits: HistoryLimits) -> Result<Self> {
        let symbols = Arc::new(SymbolTables::new(data_dir)?);
        let shared = Arc::new(SharedState::open(data_dir, limits.memory)?);
        shared.lock().has_work = true;
        let writer = HistoryWriter::new(shared.clone(), limits);
        let thread = thread::Builder::new().name("history".to_owned());
        (thread.spawn(|| writer.run())).context("cannot start the thread that stores history")?;
        Ok(Self {
            shared,
            symbols,
            unnamed: UnnamedBuilds::new(),
        })
    }

    /// Takes one event of a window. Never blocks or fails. It can be queried moments later: see [`Self::flush`].
    pub fn append(&self, window: Arc<Profile>) {
        window.frames.iter().for_each(|it| self.unnamed.note(it));
        self.shared.update(|state| {
            state.queue.push(window, self.shared.memory);
            state.has_work = true;
            if state.writer_ended {
                state.queue.visible = state.queue.appended;
            }
        });
    }

    /// Blocks until what is queued is stored. Queries still work afterwards.
    pub fn close(&self) {
        self.shared.update(|state| state.closing = true);
        drop(self.shared.wait_until(|state| state.writer_ended));
    }

    /// The build ids of unnamed frames in the windows that were appended, and after
    /// [`Self::note_stored_builds`] also in those from before history was opened.
    pub fn unnamed_builds(&self) -> Vec<Arc<str>> {
        self.unnamed.all()
    }

    pub fn note_stored_builds(&self) {
        self.unnamed.note_stored(&self.shared);
    }

    pub fn symbols(&self) -> &SymbolTables {
        &self.symbols
    }

    pub fn memory_limit(&self) -> MemoryLimit {
        self.shared.memory
    }
}

impl Storage for History {
    fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>> {
        let reader = HistoryReader::new(&self.shared, &self.symbols, query.clone());
        Ok(Box::new(reader))
    }

    fn events(&self, range: &Range<Timestamp>) -> Result<BTreeSet<Event>> {
        Ok(HistoryReader::new(&self.shared, &self.symbols, Query::all(range.clone())).events())
    }

    fn status(&self) -> StorageStatus {
        status::of(&self.shared)
    }

    fn add_symbols(
        &self,
        build_id: &str,
        symbols: &mut dyn Iterator<Item = Result<Symbol>>,
    ) -> Result<()> {
        self.symbols.store(Provenance::Added, build_id, symbols)
    }

    fn late_names(&self, wanted: &BTreeSet<BuildOffset>) -> LateNames {
        self.symbols.late_names(wanted)
    }

    fn flush(&self) {
        let ticket = self.shared.lock().queue.appended;
        drop((self.shared).wait_until(|state| state.queue.visible >= ticket));
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.close();
    }
}
