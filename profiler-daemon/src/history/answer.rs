//! The questions that history answers, for one node or for several together. A file that cannot be
//! read is left out and reported, and never hides the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;
use jiff::Timestamp;

use super::aggregate::{Aggregate, QUERY_BUDGET};
use super::coverage::{Coverage, Stretches};
use super::database::Database;
use super::extent::{WindowExtent, timestamp};
use super::folder::Name;
use super::scan::{BlockVisitor, Scan, Snapshot, UnreadableFile};
use super::state::SharedState;
use super::status;
use super::symbols::{NameLookup, SymbolTables};
use crate::budget::MemoryLimit;
use crate::profile::{Event, Profile};
use crate::query::notes::UNLISTED;
use crate::query::{
    Answer, Buckets, Detail, Grid, Keys, Query, Span, StorageReader, Timeline, Weight,
};

/// The sums that a short ranking of a long range is made from. It is many more than are listed,
/// since one row of the ranking may be several: the same names in other builds, say.
const CANDIDATES: usize = 5000;

/// What history would answer if it held just these windows.
pub fn select_from(windows: &[Arc<Profile>], query: &Query, detail: &Detail) -> Profile {
    let mut aggregate = Aggregate::new(query, detail.clone(), QUERY_BUDGET);
    for window in windows {
        aggregate.add_window(window, query);
    }
    aggregate.finish().0
}

pub struct HistoryReader {
    /// One for each node.
    snapshots: Vec<Snapshot>,
    is_fleet: bool,
    symbols: Arc<SymbolTables>,
    query: Query,
}

impl StorageReader for HistoryReader {
    fn answer(&self, detail: Detail) -> Result<Answer> {
        Ok(self.sum_with_notes(&detail, usize::MAX).0)
    }

    fn heaviest(&self, keys: &[&str], rows: usize) -> Result<(Answer, Weight)> {
        Ok(self.sum_with_notes(&Detail::functions_and(keys), rows))
    }

    fn excerpt(&self, keys: &[&str], samples: u64) -> Result<Answer> {
        let excerpt = |snapshots: &[Snapshot]| {
            let aggregate = self.aggregate(&self.query, Detail::functions_and(keys));
            let mut scan = Scan::new(&self.query, aggregate);
            // Stopping early would leave out all nodes but the first.
            scan.enough = Some(if snapshots.len() > 1 {
                u64::MAX
            } else {
                samples
            });
            scan.run(snapshots)?;
            Ok(scan.aggregate.finish().0)
        };
        let (profile, notes) = (self.read(excerpt).0, Vec::new());
        Ok(Answer { profile, notes })
    }

    fn timeline(&self, grid: Grid) -> Result<Timeline> {
        Ok(self.read(|snapshots| self.timeline_of(snapshots, grid)).0)
    }

    fn has_windows(&self) -> Result<bool> {
        let unfiltered = Query::of_event(&self.query.event, self.query.range.clone());
        let (totals, _) = self.read(|snapshots| self.totals(snapshots, &unfiltered));
        Ok(!totals.header.duration.is_zero())
    }

    fn end(&self) -> Timestamp {
        self.query.range.end
    }

    fn sampled_by_node(&self) -> Result<Vec<Duration>> {
        let query = Query {
            matchers: self.query.matchers.clone(),
            ..Query::of_event(&self.query.event, self.query.range.clone())
        };
        let times = |snapshots: &[Snapshot]| {
            let mut times = Vec::new();
            for (node, snapshot) in snapshots.iter().enumerate().filter(|_| self.is_fleet) {
                let totals = self.totals(std::slice::from_ref(snapshot), &query);
                let totals = totals.map_err(|file| UnreadableFile { node, ..file })?;
                let passes = query.matchers.is_empty() || !totals.samples.is_empty();
                times.extend(Some(totals.header.duration).filter(|it| passes && !it.is_zero()));
            }
            Ok(times)
        };
        Ok(self.read(times).0)
    }
}

impl HistoryReader {
    pub(super) fn new(
        shared: &Arc<SharedState>,
        symbols: &Arc<SymbolTables>,
        query: Query,
    ) -> Self {
        Self {
            is_fleet: false,
            ..Self::of_fleet([shared].into_iter(), symbols, query)
        }
    }

    pub(super) fn of_fleet<'a>(
        nodes: impl Iterator<Item = &'a Arc<SharedState>>,
        symbols: &Arc<SymbolTables>,
        query: Query,
    ) -> Self {
        Self {
            snapshots: nodes.map(|node| Snapshot::take(node, [])).collect(),
            is_fleet: true,
            symbols: symbols.clone(),
            query,
        }
    }

    /// The events of the partitions that the range meets.
    pub fn events(&self) -> BTreeSet<Event> {
        let events = |snapshots: &[Snapshot]| {
            let mut events = BTreeSet::new();
            for (node, snapshot) in snapshots.iter().enumerate() {
                events.extend(snapshot.unstored.iter().map(|w| w.header.event.clone()));
                for (&number, partition) in &snapshot.partitions {
                    let name = match partition.rollup {
                        Some(_) => Name::rollup(number),
                        None => Name::windows(number),
                    };
                    if partition.extent.meets(&self.query.range) {
                        let file = Database::read(&snapshot.shared.folder.path(name));
                        let found = file.and_then(|file| file.events());
                        events.extend(found.map_err(|error| UnreadableFile {
                            node,
                            name,
                            error,
                        })?);
                    }
                }
            }
            Ok(events)
        };
        self.read(events).0
    }

    fn aggregate(&self, query: &Query, detail: Detail) -> Aggregate {
        let memory = (self.snapshots.first()).map_or(MemoryLimit::default(), |it| it.shared.memory);
        let mut aggregate = Aggregate::for_answer(query, detail, memory);
        aggregate.late_names =
            (query.has_patterns()).then(|| NameLookup::new(self.symbols.clone()));
        aggregate
    }

    fn timeline_of(&self, snapshots: &[Snapshot], grid: Grid) -> Result<Timeline, UnreadableFile> {
        let (query, detail) = (&self.query, Detail::labels(Keys::only(grid.by.as_slice())));
        let span = seconds_spanned(snapshots, query);
        let (totals, _) = self.sum(snapshots, query, detail.clone(), usize::MAX)?;
        let mut buckets = Buckets::new(&totals.profile, grid, span);
        let bucket = |start: Timestamp| start.as_second().div_euclid(grid.seconds(span));
        let (mut steps, mut stretches) = (BTreeMap::<i64, Coverage>::new(), Stretches::default());
        let blocks = BlockVisitor {
            wants_windows: grid.wants_peaks,
            may_merge: &|it| bucket(timestamp(it.start)) == bucket(timestamp(it.last_start)),
            take: &mut |aggregate| {
                let header = std::mem::take(&mut aggregate.header);
                if snapshots.len() > 1 {
                    let step = steps.entry(bucket(header.start)).or_default();
                    step.add(aggregate.node, &header);
                    stretches.add(&header, aggregate.sums.weights.values().copied().sum());
                }
                let labels = &aggregate.sums.labels;
                let weights = aggregate.sums.weights.drain();
                let weights = weights.map(|(key, weight)| (&labels[key.set as usize], weight));
                buckets.add(&header, weights);
                aggregate.forget_unused();
            },
        };
        let mut scan = Scan::new(query, self.aggregate(query, detail));
        scan.blocks = Some(blocks);
        scan.run(snapshots)?;
        stretches.offer_peaks(&mut buckets);
        let mut timeline = buckets.finish();
        for step in &mut timeline.buckets {
            if let Some(coverage) = steps.get(&bucket(step.start)) {
                step.duration = coverage.of_step(timeline.step);
            }
        }
        Ok(timeline)
    }

    fn sum_with_notes(&self, detail: &Detail, rows: usize) -> (Answer, Weight) {
        let sum = |snapshots: &[Snapshot]| self.sum(snapshots, &self.query, detail.clone(), rows);
        let ((mut answer, unlisted), left_out) = self.read(sum);
        let note = |name| format!("History file {name} cannot be read; see `profiler status`.");
        answer.notes.extend(left_out.into_iter().map(note));
        if (self.snapshots.iter()).any(|it| !status::problems(&it.shared).is_empty()) {
            let note = "History has problems, so samples may be missing; see `profiler status`.";
            answer.notes.push(note.to_owned());
        }
        (answer, unlisted)
    }

    fn totals(&self, snapshots: &[Snapshot], query: &Query) -> Result<Profile, UnreadableFile> {
        let (answer, _) = self.sum(snapshots, query, Detail::totals(), usize::MAX)?;
        Ok(answer.profile)
    }

    fn sum(
        &self,
        snapshots: &[Snapshot],
        query: &Query,
        detail: Detail,
        rows: usize,
    ) -> Result<(Answer, Weight), UnreadableFile> {
        let mut scan = Scan::new(query, self.aggregate(query, detail));
        scan.aggregate.coverage = (snapshots.len() > 1).then(Coverage::default);
        let cut = scan.run(snapshots)?;
        if let Some(coverage) = &scan.aggregate.coverage {
            let length = query.range.end.duration_since(query.range.start);
            scan.aggregate.header.duration = coverage.of_range(length.unsigned_abs());
        }
        let mut unlisted = Weight::default();
        if scan.takes_folded && scan.aggregate.omissions.has_folded_stacks() {
            // The rare stacks of the range's two ends would only slow the caller down.
            if rows <= CANDIDATES / 10 {
                unlisted = scan.aggregate.sums.keep_heaviest(CANDIDATES);
            } else {
                scan.aggregate.prune_rare(QUERY_BUDGET / 8);
            }
        }
        let unread = scan.aggregate.late_names.as_ref().map(NameLookup::notes);
        let (profile, omissions) = scan.aggregate.finish();
        let mut notes = [omissions.notes(), unread.unwrap_or_default()].concat();
        notes.extend((unlisted.count > 0).then(|| UNLISTED.to_owned()));
        notes.extend(IndexSet::<String>::from_iter(cut.iter().map(|extent| {
            let Span { since, until } = extent.span();
            let outcome = match query.range.contains(&since) {
                true => "counted whole",
                false => "left out",
            };
            format!("From {since:.0} to {until:.0} only a roll-up is kept, which is {outcome}.")
        })));
        Ok((Answer { profile, notes }, unlisted))
    }

    /// Starts over without each file that fails, since a part of it may already have been counted.
    fn read<T>(
        &self,
        attempt: impl Fn(&[Snapshot]) -> Result<T, UnreadableFile>,
    ) -> (T, BTreeSet<Name>) {
        let (mut avoided, mut left_out) = (Vec::new(), BTreeSet::new());
        let mut outcome = attempt(&self.snapshots);
        loop {
            let UnreadableFile { node, name, error } = match outcome {
                Ok(answer) => return (answer, left_out),
                Err(unreadable) => unreadable,
            };
            avoided.push((node, name));
            if self.snapshots[node].shared.reject(name, &error) {
                left_out.insert(name);
            }
            let again = self.snapshots.iter().enumerate().map(|(node, snapshot)| {
                let own = avoided.iter().filter(|(of, _)| *of == node);
                Snapshot::take(&snapshot.shared, own.map(|&(_, name)| name))
            });
            outcome = attempt(&Vec::from_iter(again));
        }
    }
}

/// How far apart the starts of the windows of the range can be.
fn seconds_spanned(snapshots: &[Snapshot], query: &Query) -> i64 {
    let unstored = snapshots.iter().flat_map(|it| &it.unstored);
    let unstored = unstored.map(|window| WindowExtent::of(0, window));
    let stored = snapshots.iter().flat_map(|it| it.partitions.values());
    let extents = stored.map(|it| it.extent).chain(unstored);
    let all = (extents.filter(|it| it.meets(&query.range))).reduce(WindowExtent::join);
    all.map_or(0, |all| {
        let last = timestamp(all.last_start).min(query.range.end);
        last.as_second() - timestamp(all.start).max(query.range.start).as_second()
    })
}
