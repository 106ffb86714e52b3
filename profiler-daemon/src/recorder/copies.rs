//! Finishes the walks that missed in the kernel, on their copied stacks, with the same walker.

use std::sync::Arc;

use anyhow::Result;
use profiler_common::arch::Rule;
use profiler_common::counts::ProcessKey;
use profiler_common::tables::Mapping;
use profiler_common::walk::{Counting, Stop, Target, Walk};
use profiler_common::{FileId, Place, WalkEnd};
use rustc_hash::FxHashMap;

use super::rules::Rules;
use super::stacks::Stack;
use super::window::RawSample;
use crate::budget::MemoryLimit;
use crate::kernel::{StackCopy, Tables};
use crate::process::Processes;
use crate::runtimes::{ManagedWalk, Walked};

/// The most that walks waiting for rules may hold. Beyond it, one that would wait is cut.
const MAX_WAITING_BYTES: usize = 32 << 20;
const LEAST_WAITING_BYTES: usize = 4 << 20;
/// Rules are put off no longer once this many walks wait for one page, or walks wait for this many.
const HOT_PAGE: usize = 3;
const MANY_PAGES: usize = 32;
/// How often runtimes may give a walk back as it was: once for each thing that is learnt of a process.
const MAX_UNMOVED: u8 = 8;

/// A sample whose user stack is not complete yet.
pub struct Unfinished {
    pub window: u64,
    pub sample: RawSample,
    pub walk: Walk,
    pub is_32_bit: bool,
    /// Leaf first.
    pub frames: Vec<u64>,
    /// Those of the sample's moment.
    pub mappings: Vec<Mapping>,
    pub copy: Arc<StackCopy>,
    pub has_waited: bool,
    pub unmoved: u8,
}

impl Unfinished {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.copy.bytes() + size_of_val(&*self.mappings)
    }

    /// Words of the stack that point into code. Most are return addresses of this very walk.
    fn likely_callers(&self) -> impl Iterator<Item = Place> {
        let words = self.copy.words_from(self.walk.cursor.sp());
        words
            .filter_map(|word| {
                Mapping::find(&self.mappings, self.walk.cursor.strip_signature(word))
            })
            .filter(|place| place.file().is_real())
    }

    /// Calls `go` with the walk and what it walks. Also returns the last place that was looked up.
    fn with_target<T>(
        &mut self,
        tables: &Tables,
        go: impl FnOnce(&mut Walk, &mut CopiedTarget) -> T,
    ) -> (T, Place) {
        let mut target = CopiedTarget {
            frames: &mut self.frames,
            mappings: &self.mappings,
            copy: &self.copy,
            is_32_bit: self.is_32_bit,
            tables,
            last: Place::UNKNOWN,
        };
        (go(&mut self.walk, &mut target), target.last)
    }

    pub fn end(mut self, walk_end: WalkEnd) -> (u64, RawSample) {
        self.sample.user = Stack::from_frames(&self.frames);
        self.sample.walk_end = self.sample.walk_end.then(walk_end);
        (self.window, self.sample)
    }

    /// Ends a walk that has stopped, with whatever frames the interpreter has left.
    fn finish(mut self, walk_end: WalkEnd, tables: &Tables) -> (u64, RawSample) {
        let (woven, _) = self.with_target(tables, |walk, target| {
            let woven = walk.end_native(target);
            while walk.weave_rest(target) {}
            woven
        });
        if woven.is_cut() {
            self.sample.walk_end = woven;
        }
        self.end(walk_end)
    }

    /// Ends a sample that came with the kernel's own walk in place of a copy.
    pub fn follow_addresses(mut self) -> (u64, RawSample) {
        let addresses = self.copy.words_from(0).zip(0_u64..);
        let calls = addresses.map(|(address, depth)| address.wrapping_sub(depth.min(1)));
        let places = calls.map_while(|address| Mapping::find(&self.mappings, address));
        self.frames = places.map(|place| place.unmanaged().as_frame().0).collect();
        self.end(WalkEnd::FramePointers)
    }

    fn give_up(mut self, tables: &Tables) -> (u64, RawSample) {
        self.with_target(tables, |walk, target| walk.abandon(target));
        self.finish(WalkEnd::RulesLate, tables)
    }
}

pub struct Copies {
    pub rules: Rules,
    /// By the page that each waits for.
    waiting: FxHashMap<Place, Vec<Unfinished>>,
    /// Those that runtimes have, by ticket, and the ones that the caller is yet to hand to them.
    lent: FxHashMap<u64, Unfinished>,
    pub for_runtimes: Vec<ManagedWalk>,
    last_ticket: u64,
    bytes: usize,
    memory: MemoryLimit,
    /// With their windows, for the caller to take.
    pub finished: Vec<(u64, RawSample)>,
}

impl Copies {
    pub fn new(rules: Rules, memory: MemoryLimit) -> Self {
        Self {
            rules,
            waiting: FxHashMap::default(),
            lent: FxHashMap::default(),
            for_runtimes: Vec::new(),
            last_ticket: 0,
            bytes: 0,
            memory,
            finished: Vec::new(),
        }
    }

    /// Walks as far as the loaded rules go.
    pub fn walk(&mut self, mut copy: Unfinished, tables: &mut Tables) {
        let (stop, place) = copy.with_target(tables, |walk, target| walk.run(target));
        let walk_end = match stop {
            Stop::Miss if place.is_managed() => return self.lend(copy, tables),
            Stop::Miss => return self.wait(copy, place.page(), tables),
            Stop::Ended(WalkEnd::UnmappedCode) if copy.walk.is_guessed() => {
                tables.distrust_guesses(copy.sample.task.process);
                WalkEnd::NoUnwindData
            }
            Stop::Ended(WalkEnd::UnreadableStack) => WalkEnd::BeyondCopy,
            Stop::Ended(walk_end) => walk_end,
        };
        self.finished.push(copy.finish(walk_end, tables));
    }

    fn wait(&mut self, mut copy: Unfinished, page: Place, tables: &Tables) {
        let will_come = self.rules.want(page, tables);
        if !std::mem::replace(&mut copy.has_waited, true) {
            self.rules.expect(copy.likely_callers(), tables);
        }
        if !will_come || !self.has_room_for(&copy, 1) {
            self.finished.push(copy.give_up(tables));
        } else {
            self.bytes += copy.bytes();
            let is_filling = !self.has_room_for(&copy, 16);
            let waiting = self.waiting.entry(page).or_default();
            waiting.push(copy);
            if is_filling || waiting.len() >= HOT_PAGE || self.waiting.len() >= MANY_PAGES {
                self.rules.flush();
            }
        }
    }

    /// Runtimes get only half of the room, since a process can hold its reader up.
    fn has_room_for(&self, copy: &Unfinished, parts: usize) -> bool {
        let most = self.memory.share(MAX_WAITING_BYTES);
        self.bytes + copy.bytes() <= most.max(LEAST_WAITING_BYTES) / parts
    }

    fn lend(&mut self, copy: Unfinished, tables: &Tables) {
        if copy.unmoved > MAX_UNMOVED || !self.has_room_for(&copy, 2) {
            return self.finished.push(copy.give_up(tables));
        }
        self.last_ticket += 1;
        self.for_runtimes.push(ManagedWalk {
            ticket: self.last_ticket,
            process: copy.sample.task.process,
            time: copy.sample.count.last_time,
            walk: copy.walk,
            copy: Arc::clone(&copy.copy),
            mappings: copy.mappings.clone(),
        });
        self.bytes += copy.bytes();
        self.lent.insert(self.last_ticket, copy);
    }

    /// Goes on with a walk that a runtime had, unless its window has given it up. `prepare` readies
    /// the mappings of a process's sample.
    pub fn take_back(
        &mut self,
        (ticket, walked): (u64, Walked),
        prepare: impl FnOnce((ProcessKey, u64), &mut Vec<Mapping>),
        tables: &mut Tables,
    ) {
        let Some(mut copy) = self.lent.remove(&ticket) else {
            return;
        };
        self.bytes -= copy.bytes();
        match walked {
            Walked::Moved { walk, frames, end } => {
                copy.walk = *walk;
                copy.frames.extend(frames.iter().map(|place| place.0));
                if let Some(walk_end) = end {
                    return self.finished.push(copy.finish(walk_end, tables));
                }
            }
            Walked::Unmoved => {
                let sampled = (copy.sample.task.process, copy.sample.count.last_time);
                prepare(sampled, &mut copy.mappings);
                copy.unmoved += 1;
            }
        }
        self.walk(copy, tables);
    }

    /// Loads the pages that have come, and goes on with the walks that waited for each while it is
    /// sure not to have been evicted.
    pub fn resume(&mut self, tables: &mut Tables, processes: &mut Processes) -> Result<()> {
        while let Some(pages) = self.rules.next(processes) {
            for (page, rows) in pages {
                tables.load_page(page, &rows)?;
                self.rules.has_come(page);
                for copy in self.waiting.remove(&page).unwrap_or_default() {
                    self.bytes -= copy.bytes();
                    self.walk(copy, tables);
                }
            }
        }
        Ok(())
    }

    /// A wait that began in an earlier window may reach into this one.
    pub fn has_waiting(&self, window: u64) -> bool {
        let mut all = self.waiting.values().flatten().chain(self.lent.values());
        all.any(|copy| copy.window <= window)
    }

    /// Cuts the walks that a window can wait for no longer.
    pub fn give_up(&mut self, window: u64, tables: &Tables) {
        self.waiting.retain(|_, copies| {
            for copy in copies.extract_if(.., |copy| copy.window == window) {
                self.bytes -= copy.bytes();
                self.finished.push(copy.give_up(tables));
            }
            !copies.is_empty()
        });
        for (_, copy) in self.lent.extract_if(|_, copy| copy.window == window) {
            self.bytes -= copy.bytes();
            self.finished.push(copy.give_up(tables));
        }
    }
}

struct CopiedTarget<'a> {
    frames: &'a mut Vec<u64>,
    mappings: &'a [Mapping],
    copy: &'a StackCopy,
    is_32_bit: bool,
    tables: &'a Tables,
    last: Place,
}

impl Target for CopiedTarget<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        self.copy.word(address)
    }

    fn locate(&mut self, address: u64) -> Result<Place, Stop> {
        self.last =
            Mapping::find(self.mappings, address).ok_or(Stop::Ended(WalkEnd::UnmappedCode))?;
        Ok(self.last)
    }

    fn rule(&mut self, place: Place) -> Result<Rule, Stop> {
        if self.is_32_bit {
            Err(Stop::Ended(WalkEnd::Process32Bit))
        } else if place.file() == FileId::UNKNOWN {
            Err(Stop::Ended(WalkEnd::UnreadableFile))
        } else {
            self.last = place;
            self.tables.rule(place)
        }
    }

    fn interpreted(&self, index: u32) -> Option<u64> {
        self.copy.interpreted.get(index as usize).copied()
    }

    fn counting(&self) -> Option<&Counting> {
        self.copy.counting.as_ref()
    }

    fn push(&mut self, _depth: u32, place: Place) {
        self.frames.push(place.0);
    }
}
