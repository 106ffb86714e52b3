//! Reads the windows of a range into an aggregate, each exactly once, from the coarsest form that has
//! what the query needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::aggregate::Aggregate;
use super::catalog::Partition;
use super::database::{Database, Rollup, WindowRow};
use super::extent::WindowExtent;
use super::folder::Name;
use super::format::Damage;
use super::segment::{SegmentReader, needs_stacks};
use super::state::SharedState;
use super::sums::SumKey;
use crate::profile::Profile;
use crate::query::{Keys, Query, StackDetail};

/// Past this many samples a range is long: it takes roll-ups even if they have folded stacks.
const LONG: f64 = 5e5;
/// The same for a query with matchers, which may pick just what was rare in the whole.
const LONG_WITH_MATCHERS: f64 = 5e6;
/// The windows of a day are quick to read one by one, if they have few samples.
const FEW_PARTITIONS: usize = 26;

/// The windows that one node had when a query began.
pub struct Snapshot {
    pub shared: Arc<SharedState>,
    pub partitions: BTreeMap<u64, Partition>,
    pub unstored: Vec<Arc<Profile>>,
}

impl Snapshot {
    pub fn take(shared: &Arc<SharedState>, avoided: impl IntoIterator<Item = Name>) -> Self {
        let state = shared.lock();
        let mut partitions = state.catalog.partitions.clone();
        for name in avoided {
            partitions
                .entry(name.partition)
                .and_modify(|p| *p.file(name.kind) = None);
        }
        partitions.retain(|_, partition| partition.windows.or(partition.rollup).is_some());
        Self {
            shared: shared.clone(),
            partitions,
            unstored: state.queue.unstored().cloned().collect(),
        }
    }
}

/// A file that a scan could not read.
pub struct UnreadableFile {
    /// The place of its snapshot among those that were scanned.
    pub node: usize,
    pub name: Name,
    pub error: anyhow::Error,
}

pub struct Scan<'a> {
    pub query: &'a Query,
    pub aggregate: Aggregate,
    /// For a caller that tells windows apart.
    pub blocks: Option<BlockVisitor<'a>>,
    /// Whether speed counts for more than the callers of rare stacks.
    pub takes_folded: bool,
    /// Whether the partition at hand is read window by window, although it has roll-ups.
    prefers_windows: bool,
    /// For an excerpt: the samples after which nothing more is read.
    pub enough: Option<u64>,
}

/// A caller that takes the sums of each window or roll-up on their own.
pub struct BlockVisitor<'a> {
    /// Whether a roll-up may stand for these windows.
    pub may_merge: &'a dyn Fn(&WindowExtent) -> bool,
    /// Whether it would rather have single windows, where those are quick to read.
    pub wants_windows: bool,
    pub take: &'a mut dyn FnMut(&mut Aggregate),
}

impl<'a> Scan<'a> {
    pub fn new(query: &'a Query, aggregate: Aggregate) -> Self {
        Self {
            query,
            aggregate,
            blocks: None,
            takes_folded: false,
            prefers_windows: false,
            enough: None,
        }
    }

    fn has_enough(&self) -> bool {
        (self.enough).is_some_and(|samples| self.aggregate.admitted >= samples)
    }

    fn end_block(&mut self) {
        if let Some(blocks) = &mut self.blocks {
            (blocks.take)(&mut self.aggregate);
        }
    }

    /// Returns the partitions that the range cuts through and that have only their roll-up left.
    pub fn run(&mut self, snapshots: &[Snapshot]) -> Result<Vec<WindowExtent>, UnreadableFile> {
        let partitions = snapshots.iter().flat_map(|it| it.partitions.values());
        let count: f64 = (partitions.map(|it| it.extent.count_in(&self.query.range))).sum();
        self.takes_folded = match self.query.matchers.is_empty() {
            _ if self.enough.is_some() => true,
            true => count > LONG,
            false => count > LONG_WITH_MATCHERS,
        };
        let detail = &self.aggregate.detail;
        if self.takes_folded && (detail.stacks, &detail.labels) == (StackDetail::None, &Keys::All) {
            // A list of all labels does not justify reading every window for its process ids.
            self.aggregate.omissions.drop_ids();
        }
        let mut cut = Vec::new();
        for (node, snapshot) in snapshots.iter().enumerate() {
            self.aggregate.node = node;
            cut.extend(self.node(snapshot, count)?);
        }
        Ok(cut)
    }

    /// `count` is about how many samples all nodes have in the range.
    fn node(
        &mut self,
        snapshot: &Snapshot,
        count: f64,
    ) -> Result<Vec<WindowExtent>, UnreadableFile> {
        let (range, node, mut cut) = (&self.query.range, self.aggregate.node, Vec::new());
        let partitions = (snapshot.partitions.iter()).filter(|(_, it)| it.extent.meets(range));
        let is_short = count <= LONG && partitions.clone().count() <= FEW_PARTITIONS;
        let wants_windows = self.blocks.as_ref().is_some_and(|it| it.wants_windows);
        let has_stacks = needs_stacks(self.query, &self.aggregate);
        for (&number, partition) in partitions {
            if self.has_enough() {
                break;
            }
            let extent = &partition.extent;
            let read = |name| Database::read(&snapshot.shared.folder.path(name));
            let is_only_form = partition.windows.is_none();
            if is_only_form && !extent.is_within(range) {
                cut.push(*extent);
            }
            let is_open = partition.rollup.is_none();
            self.prefers_windows = wants_windows && (is_short || (is_open && !has_stacks));
            let takes_timeline = self.blocks.is_some() && !has_stacks;
            let takes_whole = is_only_form || extent.is_within(range);
            if !is_open && (takes_timeline || takes_whole) {
                let name = Name::rollup(number);
                let done = read(name).and_then(|file| {
                    Ok((takes_timeline && self.timeline(&file, partition)?)
                        || (takes_whole && self.whole(&file, is_only_form)?))
                });
                if done.map_err(|error| UnreadableFile { node, name, error })? {
                    continue;
                }
            }
            let name = Name::windows(number);
            let done = read(name).and_then(|file| self.windows(&file, 1, extent.last));
            done.map_err(|error| UnreadableFile { node, name, error })?;
        }
        for window in &snapshot.unstored {
            if self.aggregate.add_window(window, self.query) {
                self.end_block();
            }
        }
        Ok(cut)
    }

    /// Reads a partition's timeline, if that has the labels that the query uses, and says whether so.
    fn timeline(&mut self, file: &Database, partition: &Partition) -> Result<bool> {
        let found = file.timeline(&self.query.event)?;
        let found = found.filter(|(partial, _)| self.missed_keys(partial).next().is_none());
        let Some((_, timeline)) = found else {
            return Ok(false);
        };
        let (mut sets, mut generation) = (Vec::new(), None);
        timeline.read(&self.query.event, |mut header, labels, weights| {
            // Other answers have only the roll-up, and must agree with the timeline.
            if partition.windows.is_none() {
                header.start = partition.extent.span().since;
            }
            if !self.query.range.contains(&header.start) {
                return;
            }
            let aggregate = &mut self.aggregate;
            if generation.replace(aggregate.generation) != Some(aggregate.generation) {
                sets = Vec::from_iter(labels.iter().map(|it| aggregate.admit(it, self.query)));
            }
            aggregate.add_header(&header);
            for &(set, weight) in weights {
                if let Some(set) = sets[set as usize] {
                    aggregate.sums.add(SumKey::without_stack(set), weight);
                }
            }
            self.end_block();
        })?;
        Ok(true)
    }

    /// Reads a partition's roll-up, and says whether that settles the partition.
    fn whole(&mut self, file: &Database, is_only_form: bool) -> Result<bool> {
        let rollups = file.rollups()?;
        let Some(rollup) = rollups.iter().find(|r| r.event == self.query.event.name()) else {
            return Ok(is_only_form);
        };
        // Once its windows are gone, a roll-up is like one long window.
        let is_taken = match is_only_form {
            true => self.query.range.contains(&rollup.extent.span().since),
            false => self.serves(rollup),
        };
        if is_taken {
            self.rollup(file, rollup)?;
        }
        Ok(is_taken || is_only_form)
    }

    /// Reads a file's windows from `first`, which begins a segment, to `last`.
    pub fn windows(&mut self, file: &Database, first: i64, last: i64) -> Result<()> {
        let (windows, rollups) = (file.windows(first, last)?, file.rollups()?);
        let is_complete = windows.last().is_some_and(|it| it.extent.last == last);
        ensure!(is_complete, Damage("its last windows are missing"));
        for segment in windows.chunk_by(|a, b| a.segment == b.segment) {
            if self.has_enough() {
                break;
            }
            let (head, tail) = (&segment[0], &segment[segment.len() - 1]);
            let (first, last) = (head.extent.first, tail.extent.last);
            ensure!(first == head.segment, Damage("a segment has no beginning"));
            let covers = |r: &&Rollup| {
                (r.extent.first, r.extent.last, &*r.event) == (first, last, self.query.event.name())
            };
            match rollups.iter().find(covers).filter(|r| self.serves(r)) {
                Some(rollup) => self.rollup(file, rollup)?,
                None => self.segment(file, segment)?,
            }
        }
        Ok(())
    }

    fn segment(&mut self, file: &Database, windows: &[WindowRow]) -> Result<()> {
        let query = self.query;
        let is_wanted =
            |w: &WindowRow| w.event == query.event.name() && w.extent.meets(&query.range);
        let needed = windows.iter().rposition(is_wanted).map_or(0, |at| at + 1);
        let with_stacks = needs_stacks(query, &self.aggregate);
        let mut segment = SegmentReader::new(query, self.aggregate.detail.stacks);
        for window in &windows[..needed] {
            if self.has_enough() {
                break;
            }
            let (header, block) = file.window(window.extent.first, &query.event, with_stacks)?;
            if is_wanted(window) {
                segment.add(&header, block, &mut self.aggregate)?;
                self.end_block();
            } else {
                segment.skip(block)?;
            }
        }
        Ok(())
    }

    fn rollup(&mut self, file: &Database, rollup: &Rollup) -> Result<()> {
        let with_stacks = needs_stacks(self.query, &self.aggregate);
        let missed: Vec<_> = self.missed_keys(&rollup.omissions.keys).cloned().collect();
        let omissions = &mut self.aggregate.omissions;
        omissions.keys.extend(missed);
        if with_stacks {
            omissions.positions |= self.aggregate.detail.stacks == StackDetail::Full;
            omissions.callers_below = omissions.callers_below.max(rollup.omissions.callers_below);
            omissions.stacks_below = omissions.stacks_below.max(rollup.omissions.stacks_below);
        }
        let (header, block) = file.rollup(rollup.extent.first, &self.query.event, with_stacks)?;
        let mut segment = SegmentReader::new(self.query, self.aggregate.detail.stacks);
        segment.add(&header, block, &mut self.aggregate)?;
        self.end_block();
        Ok(())
    }

    /// Whether a roll-up can stand for its windows.
    fn serves(&self, rollup: &Rollup) -> bool {
        let is_whole = !rollup.omissions.has_folded_stacks();
        let has_stacks = match self.aggregate.detail.stacks {
            StackDetail::Full => false,
            _ if self.query.has_patterns() => is_whole,
            StackDetail::Functions => is_whole || self.takes_folded,
            StackDetail::None => true,
        };
        has_stacks
            && !self.prefers_windows
            && self.missed_keys(&rollup.omissions.keys).next().is_none()
            && rollup.extent.is_within(&self.query.range)
            && (self.blocks.as_ref()).is_none_or(|it| (it.may_merge)(&rollup.extent))
    }

    /// The labels that the query uses, of those that are not stored in full.
    fn missed_keys<'b>(
        &'b self,
        partial: &'b BTreeSet<String>,
    ) -> impl Iterator<Item = &'b String> {
        partial.iter().filter(|&key| {
            let is_kept = match &self.aggregate.detail.labels {
                Keys::All => !self.aggregate.omissions.drops(key),
                Keys::Only(keys) => keys.contains(key),
            };
            is_kept || self.query.matchers.iter().any(|it| it.key == *key)
        })
    }
}
