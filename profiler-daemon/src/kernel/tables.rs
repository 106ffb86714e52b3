//! What the daemon loads for walks in the kernel: pages of rules, and processes' mappings.
//!
//! Both live in the arena. Entering a segment of it evicts what that held; whatever is still hot misses
//! once and is loaded again. A segment is written only after a barrier, so no walk ever reads a table
//! that is being replaced.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use profiler_common::arch::Rule;
use profiler_common::counts::ProcessKey;
use profiler_common::page::Row;
use profiler_common::tables::{Mapping, PageEntry, ProcessEntry, Span};
use profiler_common::walk::Stop;
use profiler_common::{FileId, Place, WalkEnd};
use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::maps::HashMap;
use super::memory::Shared;
use super::programs::Programs;
use super::{Barrier, Sizes};

pub struct Tables {
    arena: Arena,
    pages: FxHashMap<Place, Span>,
    kernel_pages: HashMap<Place, PageEntry>,
    processes: FxHashMap<u32, Published>,
    kernel_processes: HashMap<ProcessKey, ProcessEntry>,
    seen: Shared,
    barrier: Barrier,
    sizes: Sizes,
}

struct Published {
    key: ProcessKey,
    entry: ProcessEntry,
    last_sample: u64,
}

impl Tables {
    pub(super) fn new(programs: &mut Programs, sizes: &Sizes) -> Result<Self> {
        Ok(Self {
            arena: Arena::new(programs.take("ARENA")?, sizes.arena_words)?,
            pages: FxHashMap::default(),
            kernel_pages: programs.take("PAGES")?.try_into()?,
            processes: FxHashMap::default(),
            kernel_processes: programs.take("PROCESSES")?.try_into()?,
            seen: Shared::array(&programs.take("SEEN")?, sizes.seen)?,
            barrier: Barrier::new()?,
            sizes: *sizes,
        })
    }

    pub fn barrier(&self) -> &Barrier {
        &self.barrier
    }

    /// Makes the kernel send every stack again the next time that it is sampled.
    pub fn unmark_stacks(&self) {
        self.seen.words().iter().for_each(|id| id.store(0, Relaxed));
    }

    /// The same for one id. Another that has taken its slot is merely sent again.
    pub fn unmark(&self, id: u64) {
        let slots = self.seen.words();
        slots[(id >> 32) as usize % slots.len()].store(0, Relaxed);
    }

    pub fn arena_bytes(&self) -> u64 {
        self.arena.bytes()
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// The file of each page that is loaded.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.pages.keys().map(|page| page.file())
    }

    pub fn has_page(&self, page: Place) -> bool {
        self.pages.contains_key(&page)
    }

    pub fn rule(&self, place: Place) -> Result<Rule, Stop> {
        let rows = self.pages.get(&place.page()).ok_or(Stop::Miss)?;
        let word = |index| self.arena.word(index);
        let rule = (rows.entries > 0).then(|| rows.row(place, word).rule());
        rule.ok_or(Stop::Ended(WalkEnd::UnreadableFile))
    }

    /// No rows mean that the page's file cannot be read.
    pub fn load_page(&mut self, page: Place, rows: &[Row]) -> Result<()> {
        while self.pages.len() >= self.sizes.pages as usize {
            self.enter_next_segment()?;
        }
        let rows = self.write(rows.len(), rows.len(), rows.iter().map(|row| row.0))?;
        (self.kernel_pages.insert(page, PageEntry { page, rows }))
            .context("cannot load a page of unwind rules")?;
        self.pages.insert(page, rows);
        Ok(())
    }

    /// Gives files that could not be read another chance.
    pub fn unload_unreadable_pages(&mut self) {
        self.unload_pages(|_, rows| rows.entries == 0);
    }

    /// Unloads the pages of files that are not needed.
    pub fn keep_pages_of(&mut self, is_needed: impl Fn(FileId) -> bool) {
        self.unload_pages(|page, _| !is_needed(page.file()));
    }

    fn unload_pages(&mut self, evicted: impl Fn(Place, Span) -> bool) {
        for (page, _) in self.pages.extract_if(|page, rows| evicted(*page, *rows)) {
            self.kernel_pages.remove(page);
        }
    }

    /// Gives the kernel a process's mappings as of `time`, unless it has them. The caller
    /// [withdraws](Self::withdraw) them when they change, so only their number needs comparing.
    pub fn publish(&mut self, key: ProcessKey, time: u64, mappings: &[Mapping]) -> Result<()> {
        let published = self.processes.get(&key.pid);
        if published
            .is_some_and(|p| p.key == key && p.entry.mappings.entries as usize == mappings.len())
        {
            return Ok(());
        }
        self.withdraw(key.pid);
        if self.processes.len() >= self.sizes.processes as usize {
            let coldest = self.processes.values().map(|p| p.last_sample).min();
            self.withdraw_where(|published| Some(published.last_sample) == coldest);
        }
        let entry = ProcessEntry {
            pid: key.pid,
            guesses_wrongly: 0,
            mappings: self.write(mappings.len(), 3 * mappings.len(), Mapping::table(mappings))?,
            time,
        };
        (self.kernel_processes.insert(key, entry)).context("cannot load a process's mappings")?;
        let published = Published {
            key,
            entry,
            last_sample: time,
        };
        self.processes.insert(key.pid, published);
        Ok(())
    }

    /// See [`ProcessEntry::guesses_wrongly`].
    pub fn distrust_guesses(&mut self, key: ProcessKey) {
        let published = self.processes.get_mut(&key.pid);
        if let Some(Published { entry, .. }) = published.filter(|p| p.key == key) {
            entry.guesses_wrongly = 1;
            // A failure only costs copies.
            let _ = self.kernel_processes.insert(key, *entry);
        }
    }

    pub fn note_sample(&mut self, pid: u32, time: u64) {
        if let Some(published) = self.processes.get_mut(&pid) {
            published.last_sample = published.last_sample.max(time);
        }
    }

    /// The process's next sample will be copied.
    pub fn withdraw(&mut self, pid: u32) {
        if let Some(published) = self.processes.remove(&pid) {
            self.kernel_processes.remove(published.key);
        }
    }

    /// Withdraws the processes that have had no sample since `time`.
    pub fn withdraw_idle(&mut self, time: u64) {
        self.withdraw_where(|published| published.last_sample < time);
    }

    fn withdraw_where(&mut self, evicted: impl Fn(&Published) -> bool) {
        for (_, published) in self.processes.extract_if(|_, published| evicted(published)) {
            self.kernel_processes.remove(published.key);
        }
    }

    fn write(
        &mut self,
        entries: usize,
        length: usize,
        words: impl Iterator<Item = u64>,
    ) -> Result<Span> {
        crate::failpoint::check("write a table")?;
        if !self.arena.has_room(length)? {
            self.enter_next_segment()?;
        }
        Ok(Span {
            start: self.arena.write(words),
            entries: entries as u32,
        })
    }

    fn enter_next_segment(&mut self) -> Result<()> {
        let mappings = self
            .processes
            .values()
            .map(|it| 3 * it.entry.mappings.entries);
        let live = mappings.chain(self.pages.values().map(|rows| rows.entries));
        if !self.arena.enter_next_segment(live.sum::<u32>() as usize) {
            return Ok(());
        }
        let inside = self.arena.is_current();
        self.unload_pages(|_, rows| inside(rows));
        self.withdraw_where(|published| inside(published.entry.mappings));
        self.barrier.wait()
    }
}
