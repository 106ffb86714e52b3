//! Answers one question about rules or names: from the cache where it can, and else from the child.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use profiler_common::page::Row;

use super::answer::{self, CheckedBlock};
use super::attach::Attacher;
use super::cache::{Cache, Entry, EntryKind};
use super::connection::{Connection, failure_in};
use super::protocol::{Content, Depth, MAX_BATCH, Reply, Request};
use super::session::Opened;
use crate::handle::MappedFile;
use crate::profile::Line;

/// How often inspectors have parsed files.
#[derive(Default)]
pub struct Reads {
    pub symbol_tables: AtomicU64,
    pub dwarf: AtomicU64,
}

pub struct Lookup<'a> {
    /// Absent while only the cache is tried.
    pub connection: Option<&'a mut Connection>,
    pub file: &'a MappedFile,
    pub opened: &'a Opened,
    pub cache: Option<(&'a Cache, Content)>,
    pub reads: &'a Reads,
}

#[derive(Debug, thiserror::Error)]
#[error("the cache has no answer")]
pub struct NotCached;

impl Lookup<'_> {
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        (self.connection.as_mut().ok_or(NotCached)?).ask(request, None)
    }

    pub fn rules(&mut self, pages: &[u32]) -> Result<Vec<Vec<Row>>> {
        let cached = |page| {
            let words = bytemuck::pod_collect_to_vec(&self.get(EntryKind::Rules, page)?.bytes);
            answer::pages(Reply::Rows(words), 1).ok()?.pop()
        };
        let mut rows = Vec::from_iter(pages.iter().copied().map(cached));
        self.fill(pages, &mut rows, |this, pages| {
            let request = Request::Rules {
                id: this.file.id,
                pages: pages.to_vec(),
            };
            let rows = answer::pages(this.ask(&request)?, pages.len())?;
            let entries = pages.iter().zip(&rows).map(|(&page, rows)| Entry {
                first: page,
                last: page,
                bytes: rows.iter().flat_map(|row| row.0.to_ne_bytes()).collect(),
            });
            this.put(EntryKind::Rules, entries)?;
            Ok(rows)
        })?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// The lines of each of the ascending offsets, and whether all of them are from DWARF.
    pub fn lines(&mut self, offsets: &[u32], depth: Depth) -> Result<(Vec<Box<[Line]>>, bool)> {
        let mut lines = vec![None; offsets.len()];
        if self.opened.has_dwarf {
            self.add_cached(offsets, &mut lines, Depth::Dwarf);
        }
        // Without DWARF, the child gives the same at either depth.
        let depth = if self.opened.has_dwarf {
            depth
        } else {
            Depth::Symbols
        };
        let is_deep = depth == Depth::Dwarf || lines.iter().all(Option::is_some);
        if depth == Depth::Symbols {
            self.add_cached(offsets, &mut lines, depth);
        }
        let skeletons = self.opened.skeletons.clone();
        let skeletons = skeletons.filter(|_| depth == Depth::Dwarf && lines.contains(&None));
        let filled = self.fill(offsets, &mut lines, |this, offsets| {
            let count = match &skeletons {
                Some(holder) => this.attach_split_dwarf(holder, offsets)?,
                None => offsets.len(),
            };
            this.ask_lines(&offsets[..count], depth)
        });
        if let Some(holder) = skeletons.filter(|_| failure_in(&filled).is_none()) {
            // The child has descriptors for the split files of one program only.
            self.attach_split_dwarf(&holder, &[])?;
        }
        filled.map(|()| (lines.into_iter().flatten().collect(), is_deep))
    }

    fn add_cached(&self, offsets: &[u32], lines: &mut [Option<Box<[Line]>>], depth: Depth) {
        let cached = |offset| {
            let entry = self.get(EntryKind::Names(depth), offset)?;
            Some(
                answer::block(&entry.bytes, self.opened.module.base_name())
                    .ok()?
                    .0,
            )
        };
        let mut block = None::<CheckedBlock>;
        for (&offset, lines) in offsets.iter().zip(lines).filter(|(_, it)| it.is_none()) {
            block = (block.filter(|it| it.at(offset).is_some())).or_else(|| cached(offset));
            *lines = block.as_ref().and_then(|it| it.at(offset)).map(Box::from);
        }
    }

    /// Returns for how many of the first offsets it has done so.
    fn attach_split_dwarf(&mut self, holder: &Path, offsets: &[u32]) -> Result<usize> {
        let connection = self.connection.as_mut().ok_or(NotCached)?;
        let mut attacher = Attacher::new(connection, self.file, &self.opened.metadata);
        let (count, is_split) = attacher.split(holder, offsets)?;
        // The answer then depends on files that the content does not cover.
        self.cache.take_if(|_| is_split);
        Ok(count)
    }

    fn ask_lines(&mut self, offsets: &[u32], depth: Depth) -> Result<Vec<Box<[Line]>>> {
        let request = Request::Names {
            id: self.file.id,
            offsets: offsets.to_vec(),
            depth,
            wants_blocks: self.cache.is_some(),
        };
        let blocks = answer::blocks(self.ask(&request)?)?;
        (self.reads.symbol_tables).fetch_add(blocks.read_symbols.into(), Relaxed);
        (self.reads.dwarf).fetch_add(blocks.read_dwarf.into(), Relaxed);
        let (lines, entries) =
            answer::lines(&blocks.bytes, offsets, self.opened.module.base_name())?;
        self.put(EntryKind::Names(depth), entries)?;
        Ok(lines)
    }

    /// Asks until every item has its answer. `ask` answers the first few, and at least one.
    fn fill<T>(
        &mut self,
        items: &[u32],
        answers: &mut [Option<T>],
        mut ask: impl FnMut(&mut Self, &[u32]) -> Result<Vec<T>>,
    ) -> Result<()> {
        let missing = items.iter().zip(answers).filter(|(_, it)| it.is_none());
        let (items, answers): (Vec<u32>, Vec<_>) = missing.unzip();
        let mut answers = answers.into_iter();
        while answers.len() > 0 {
            let rest = &items[items.len() - answers.len()..];
            let found = ask(self, &rest[..rest.len().min(MAX_BATCH)])?;
            (found.into_iter().zip(&mut answers)).for_each(|(it, answer)| *answer = Some(it));
        }
        Ok(())
    }

    fn get(&self, kind: EntryKind, number: u32) -> Option<Entry> {
        let (cache, content) = self.cache.as_ref()?;
        cache.get(content, kind, number)
    }

    /// Keeps nothing if a file has been touched since it was hashed.
    fn put(&mut self, kind: EntryKind, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let request = Request::Identify { id: self.file.id };
        if let Some((cache, content)) = self.cache
            && answer::content(self.ask(&request)?)? == Some(content)
        {
            cache.put(&content, kind, &Vec::from_iter(entries));
        }
        Ok(())
    }
}
