//! Sums up windows and roll-ups in bounded memory.
//!
//! An aggregate that outgrows its budget gives up detail (see `prune`), but never a sample.

use super::coverage::Coverage;
use super::omissions::Omissions;
use super::sums::{NO_LEAF, SumKey, Sums};
use super::symbols::NameLookup;
use super::tree::Renumbering;
use crate::budget::MemoryLimit;
use crate::profile::{Frame, Header, Labels, Profile};
use crate::query::{Detail, Matches, Query, StackDetail};

/// The budget of a query, in bytes.
pub const QUERY_BUDGET: usize = 40 << 20;
/// An aggregate looks at the daemon's memory each time that it has grown by this much, which is
/// also the least that it is left with.
const STEP_BYTES: usize = 1 << 20;
/// An answer takes about this many times its budget, as tables double and it is spelled out.
const PEAK_MEMORY_FACTOR: usize = 3;

fn answer_budget(memory: MemoryLimit) -> usize {
    memory.share(QUERY_BUDGET).max(STEP_BYTES)
}

pub struct Aggregate {
    pub header: Header,
    /// Where several nodes are summed up: the one at hand, and if it is wanted, the time of all.
    pub node: usize,
    pub coverage: Option<Coverage>,
    /// What is still kept of new samples, which may be less than was asked for.
    pub detail: Detail,
    pub omissions: Omissions,
    pub budget: usize,
    /// The limit that it gives way to, and its size when it last looked at that.
    memory: MemoryLimit,
    measured: usize,
    /// Changes whenever the numbers of texts, places, nodes and label sets do.
    pub generation: u64,
    pub sums: Sums,
    /// How many stored samples have passed the conditions on labels.
    pub admitted: u64,
    /// For the patterns of a query.
    pub late_names: Option<NameLookup>,
}

impl Aggregate {
    pub fn new(query: &Query, detail: Detail, budget: usize) -> Self {
        Self {
            header: Header {
                event: query.event.clone(),
                ..Header::default()
            },
            node: 0,
            coverage: None,
            detail,
            omissions: Omissions::default(),
            budget,
            memory: MemoryLimit::default(),
            measured: 0,
            generation: 0,
            sums: Sums::default(),
            admitted: 0,
            late_names: None,
        }
    }

    /// One that also gives up detail when the daemon is short of memory. What is stored or pushed
    /// must not depend on the moment, so it is only for answers.
    pub fn for_answer(query: &Query, detail: Detail, memory: MemoryLimit) -> Self {
        Self {
            memory,
            ..Self::new(query, detail, answer_budget(memory))
        }
    }

    pub fn add_header(&mut self, header: &Header) {
        self.header.add(header);
        if let Some(coverage) = &mut self.coverage {
            coverage.add(self.node, header);
        }
    }

    /// The number under which samples with these labels are summed, unless the query rejects them.
    pub fn admit(&mut self, labels: &Labels, query: &Query) -> Option<u32> {
        let kept = query
            .accepts(labels)
            .then(|| self.detail.labels.keep(labels))?;
        let kept = self.omissions.without_dropped_keys(kept);
        Some(self.sums.add_labels(kept))
    }

    pub fn matches(&mut self, query: &Query, frame: &Frame) -> Matches {
        match &mut self.late_names {
            Some(lookup) => lookup.matches(query, frame),
            None => query.matches(frame),
        }
    }

    /// Adds a window that is in memory, if it is in the query's range.
    pub fn add_window(&mut self, window: &Profile, query: &Query) -> bool {
        if window.header.event != query.event || !query.range.contains(&window.header.start) {
            return false;
        }
        self.add_header(&window.header);
        let matches: Vec<_> = window
            .frames
            .iter()
            .map(|it| self.matches(query, it))
            .collect();
        let mut labels = vec![None; window.labels.len()];
        let mut places = Renumbering::default();
        for sample in &window.samples {
            let stack = &window.stacks[sample.stack.0 as usize];
            if !query.keeps((stack.iter()).fold(0, |all, frame| all | matches[frame.0 as usize])) {
                continue;
            }
            let admit = || self.admit(window.labels(sample.labels), query);
            let Some(labels) = *labels[sample.labels.0 as usize].get_or_insert_with(admit) else {
                continue;
            };
            let (sums, mut key) = (&mut self.sums, SumKey::without_stack(labels));
            for &frame in stack
                .iter()
                .filter(|_| self.detail.stacks != StackDetail::None)
            {
                if key.leaf != NO_LEAF {
                    key.callers = sums.tree.child(key.callers, key.leaf);
                }
                key.leaf = places.get_or(frame.0, || {
                    let place = sums.places.locate(window.frame(frame));
                    sums.places.add(match self.detail.stacks {
                        StackDetail::Full => place,
                        _ => place.without_position(),
                    })
                });
            }
            sums.add(key, sample.into());
        }
        self.fit();
        true
    }

    /// Call between blocks. It prunes well below the budget, so that it need not do so again soon.
    pub fn fit(&mut self) {
        self.yield_to_others(self.sums.bytes());
        if self.sums.bytes() > self.budget && !self.drop_positions_and_ids() {
            self.prune_rare(self.budget / 4);
        }
    }

    /// Sets the budget to what the daemon can spare, if `bytes` is worth asking about.
    fn yield_to_others(&mut self, bytes: usize) {
        if bytes > self.measured + STEP_BYTES
            && let Some(room) = self.memory.room()
        {
            let spare = self.sums.bytes() + room as usize / PEAK_MEMORY_FACTOR;
            self.budget = spare.clamp(STEP_BYTES, answer_budget(self.memory));
            self.measured = bytes;
        }
    }

    /// For a caller that takes the weights out after each block, and so must never prune.
    pub fn forget_unused(&mut self) {
        if self.sums.weights.is_empty() && self.sums.bytes() > self.budget / 8 {
            self.sums = Sums::default();
            self.generation += 1;
        }
    }

    pub fn finish(mut self) -> (Profile, Omissions) {
        let mut rows = self.sums.row_bytes();
        self.measured = 0;
        self.yield_to_others(self.sums.stack_bytes());
        while self.sums.stack_bytes() > self.budget && rows > 0 {
            if !self.drop_positions_and_ids() {
                rows /= 2;
                self.prune_rare(rows);
            }
        }
        (self.sums.into_profile(self.header), self.omissions)
    }
}
