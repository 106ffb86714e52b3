//! The builds that history has unnamed frames of, whose debug files are therefore worth looking for.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use lru::LruCache;

use super::database::Database;
use super::folder::Name;
use super::format::StackTable;
use super::state::SharedState;
use crate::mutex::Mutex;
use crate::profile::{Event, Frame};
use crate::query::BuildOffset;

/// Past this many, those that were met longest ago are forgotten.
const MAX_BUILDS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

pub struct UnnamedBuilds(Mutex<LruCache<Arc<str>, ()>>);

impl UnnamedBuilds {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_BUILDS)))
    }

    pub fn note(&self, frame: &Frame) {
        if let Some(at) = BuildOffset::of(frame) {
            self.0.lock().put(at.build_id, ());
        }
    }

    pub fn all(&self) -> Vec<Arc<str>> {
        self.0.lock().iter().map(|(id, ())| id.clone()).collect()
    }

    /// Notes what is on disk. It reads the functions of each partition, and none of the samples.
    pub fn note_stored(&self, shared: &SharedState) {
        let partitions = shared.lock().catalog.partitions.clone();
        for (number, partition) in partitions {
            let path = |name| shared.folder.path(name);
            // A file that cannot be read is reported by the query that meets it.
            let _ = match partition.rollup {
                Some(_) => self.note_rollups(&path(Name::rollup(number))),
                None => self.note_windows(&path(Name::windows(number)), partition.extent.last),
            };
        }
    }

    fn note_rollups(&self, path: &Path) -> Result<()> {
        let file = Database::read(path)?;
        for rollup in file.rollups()? {
            let (_, block) =
                file.rollup(rollup.extent.first, &Event::named(&rollup.event), true)?;
            let mut stacks = StackTable::new(false);
            stacks.extend(&block.stacks)?;
            stacks.frames().for_each(|frame| self.note(&frame));
        }
        Ok(())
    }

    fn note_windows(&self, path: &Path, last: i64) -> Result<()> {
        let file = Database::read(path)?;
        let windows = file.windows(1, last)?;
        for segment in windows.chunk_by(|a, b| a.segment == b.segment) {
            let mut stacks = StackTable::new(false);
            for window in segment {
                let (_, block) = file.window(window.extent.first, &Event::default(), true)?;
                stacks.extend(&block.stacks)?;
            }
            stacks.frames().for_each(|frame| self.note(&frame));
        }
        Ok(())
    }
}
