//! The memory that holds the kernel's tables. It is filled one segment after another, round and round.
//! It gets another segment only when the tables that are loaded fill half of it, and it never shrinks.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use aya::maps::Map;
use profiler_common::tables::{SEGMENT_WORDS, Span};

use super::maps::map_data;
use super::memory::Shared;
use super::syscalls;

/// With fewer, entering one would evict too much.
const LEAST_SEGMENTS: u32 = 4;

pub struct Arena {
    /// The kernel's array of the segments.
    directory: Map,
    segments: Vec<Shared>,
    most_segments: u32,
    /// The words that may be used in each.
    room: u32,
    /// The segment that is being filled, and the words used in it.
    current: u32,
    used: u32,
}

impl Arena {
    pub fn new(directory: Map, words: u32) -> Result<Self> {
        let most_segments = (words / SEGMENT_WORDS).max(LEAST_SEGMENTS);
        let mut arena = Self {
            directory,
            segments: Vec::new(),
            most_segments,
            room: SEGMENT_WORDS.min(words / most_segments),
            current: 0,
            used: 0,
        };
        arena.grow().map(|()| arena)
    }

    /// It waits as a [barrier](super::Barrier) does.
    fn grow(&mut self) -> Result<()> {
        let directory = map_data(&self.directory)?.fd().as_fd();
        let add = || {
            let segment = syscalls::create_mappable_array(size_of::<u64>() as u32, SEGMENT_WORDS)?;
            syscalls::store(directory, self.segments.len() as u32, segment.as_fd())?;
            Shared::new(segment.as_fd(), SEGMENT_WORDS as usize)
        };
        (self.segments).push(add().context("cannot make room for unwind rules")?);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.segments.len() as u64 * 8 * u64::from(SEGMENT_WORDS)
    }

    pub fn word(&self, index: u32) -> u64 {
        let segment = self.segments[(index / SEGMENT_WORDS) as usize].words();
        segment[(index % SEGMENT_WORDS) as usize].load(Relaxed)
    }

    /// Whether the current segment can take a table of so many words. Fails if none could.
    pub fn has_room(&self, length: usize) -> Result<bool> {
        ensure!(
            length < self.room as usize,
            "a table of {length} words does not fit in the arena"
        );
        Ok(self.used as usize + length < self.room as usize)
    }

    /// Returns where the table starts. There must be [room](Self::has_room).
    pub fn write(&mut self, words: impl Iterator<Item = u64>) -> u32 {
        let start = self.current * SEGMENT_WORDS + self.used;
        let free = &self.segments[self.current as usize].words()[self.used as usize..];
        for (slot, word) in free.iter().zip(words) {
            slot.store(word, Relaxed);
            self.used += 1;
        }
        start
    }

    /// `live` counts the words of the loaded tables. Returns whether the segment has been used before. If
    /// so, the kernel must stop reading what [it holds](Self::is_current) before anything is written.
    pub fn enter_next_segment(&mut self, live: usize) -> bool {
        let count = self.segments.len() as u32;
        let is_crowded = count == 1 || live > (count * self.room / 2) as usize;
        let may_grow = is_crowded && count < self.most_segments && self.current + 1 == count;
        // Where the kernel has no memory for another, evicting does too.
        let has_grown = may_grow && self.grow().is_ok();
        (self.current, self.used) = ((self.current + 1) % self.segments.len() as u32, 0);
        !has_grown
    }

    pub fn is_current(&self) -> impl Fn(Span) -> bool + use<> {
        let current = self.current;
        move |span| span.start / SEGMENT_WORDS == current
    }
}
