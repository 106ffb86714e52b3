//! A window before it is named: its samples as places and addresses, and its ledger.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use profiler_common::counts::{Count, Task, Ticks};
use profiler_common::{Ending, FileId, Place};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::stacks::Stack;
use crate::budget::memory::share;
use crate::profile::Ledger;

/// A window that grows beyond this is ended early.
const MAX_BYTES: usize = 32 << 20;

/// Ticks that were alike.
#[derive(Clone, Debug)]
pub struct Sample {
    pub task: Task,
    pub exe: Option<FileId>,
    pub user: Stack,
    pub kernel: Stack,
    pub ending: Ending,
    pub count: Count,
}

/// A [`Stack`], with its callers as an index into [`Draft::callers`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Indexed {
    pub leaf: u64,
    pub callers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// An index into [`Draft::tasks`].
    pub task: usize,
    pub user: Indexed,
    pub kernel: Indexed,
    pub ending: Ending,
}

/// Something that a window needs a name for.
pub enum Need {
    Frame(Place),
    Program(FileId),
}

pub struct Draft {
    /// Windows are numbered from 0.
    pub number: u64,
    pub start: Timestamp,
    pub period: u64,
    /// By the clock of samples.
    pub began: u64,
    pub ended: Option<u64>,
    /// Whether the last of its counts has been drained.
    pub is_drained: bool,
    /// The ticket that covers all of its names, once no walk of it is left.
    pub ticket: Option<u64>,
    pub ledger: Ledger,
    pub tasks: IndexSet<(Task, Option<FileId>), FxBuildHasher>,
    pub callers: IndexSet<Arc<[u64]>, FxBuildHasher>,
    /// With the count and the summed period.
    pub samples: IndexMap<Key, (u64, u64), FxBuildHasher>,
    pub places: FxHashSet<Place>,
    bytes: usize,
}

impl Draft {
    pub fn new(number: u64, began: u64, period: u64) -> Self {
        Self {
            number,
            start: Timestamp::now(),
            period,
            began,
            ended: None,
            is_drained: false,
            ticket: None,
            ledger: Ledger::default(),
            tasks: IndexSet::default(),
            callers: IndexSet::default(),
            samples: IndexMap::default(),
            places: FxHashSet::default(),
            bytes: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes + self.samples.len() * 100 + self.tasks.len() * 100 > share(MAX_BYTES)
    }

    pub fn add_ticks(&mut self, ticks: &Ticks) {
        self.ledger.fired += ticks.fired;
        self.ledger.idle += ticks.idle;
        self.ledger.out_of_scope += ticks.out_of_scope;
        self.ledger.missed_ticks += ticks.missed;
        self.ledger.lose("counts_full", ticks.counts_full);
        self.ledger.lose("ring_full", ticks.ring_full);
    }

    /// Calls `need` for whatever is new to this window.
    pub fn add(&mut self, sample: Sample, mut need: impl FnMut(Need)) {
        let Count {
            samples, period, ..
        } = sample.count;
        if samples == 0 {
            return;
        }
        self.ledger.recorded += samples;
        match sample.ending {
            Ending::Whole => self.ledger.walks.whole += samples,
            Ending::KernelOnly => self.ledger.walks.kernel_only += samples,
            cut => self.ledger.walks.cut(cut.name(), samples),
        }

        let (task, is_new) = self.tasks.insert_full((sample.task, sample.exe));
        if let Some(exe) = sample.exe.filter(|_| is_new) {
            need(Need::Program(exe));
        }
        let (user, is_new) = self.index(&sample.user);
        let unseen = if is_new { usize::MAX } else { 1 };
        for place in sample.user.frames().take(unseen).map(Place) {
            if self.places.insert(place) {
                need(Need::Frame(place));
            }
        }
        let key = Key {
            task,
            user,
            kernel: self.index(&sample.kernel).0,
            ending: sample.ending,
        };
        let sums = self.samples.entry(key).or_default();
        *sums = (sums.0 + samples, sums.1 + period);
    }

    /// Also returns whether the callers are new.
    fn index(&mut self, stack: &Stack) -> (Indexed, bool) {
        let (callers, is_new) = self.callers.insert_full(Arc::clone(&stack.callers));
        if is_new {
            self.bytes += 48 + size_of_val(&*stack.callers);
        }
        let leaf = stack.leaf;
        (Indexed { leaf, callers }, is_new)
    }
}
