//! One program's executable mappings over time. At any moment they do not overlap.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::tables::Mapping;
use profiler_common::{FileId, Place};

/// The most mappings that are kept of one process, and the most that it has replaced.
pub const MAX_MAPPINGS: usize = 8192;

/// How long a mapping that took another's addresses is kept from the kernel, in nanoseconds.
///
/// The kernel's copy is always a little late, so each replacement casts doubt on a few samples. A
/// program that swaps libraries all the time has its stacks copied instead, which is exact.
const SETTLING: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
struct TimedMapping {
    mapping: Mapping,
    since: u64,
    is_replacement: bool,
}

impl TimedMapping {
    fn is_settled(&self, time: u64) -> bool {
        !self.is_replacement || self.since + SETTLING <= time
    }

    fn within(&self, range: Range<u64>) -> Option<Self> {
        let (start, end) = (
            range.start.max(self.mapping.start),
            range.end.min(self.mapping.end),
        );
        let place = self.mapping.locate(start).filter(|_| start < end)?;
        let mapping = Mapping { start, end, place };
        Some(Self { mapping, ..*self })
    }
}

#[derive(Debug, Default)]
pub struct AddressSpace {
    /// Sorted. Shared with forks until one of them maps something.
    current: Arc<Vec<TimedMapping>>,
    /// With the time of their replacement, in that order.
    replaced: Vec<(TimedMapping, u64)>,
}

impl AddressSpace {
    pub fn fork(&self) -> Self {
        Self {
            current: Arc::clone(&self.current),
            replaced: Vec::new(),
        }
    }

    /// Its share of the mappings in memory.
    pub fn weight(&self) -> usize {
        self.current.capacity() / Arc::strong_count(&self.current) + self.replaced.capacity()
    }

    pub fn count(&self) -> usize {
        self.current.len()
    }

    pub fn is_full(&self) -> bool {
        self.current.len() >= MAX_MAPPINGS
    }

    /// Returns whether anything changed: `mprotect` reports mappings again.
    pub fn map(&mut self, time: u64, new: Mapping) -> bool {
        let first = self
            .current
            .partition_point(|old| old.mapping.end <= new.start);
        let last = self
            .current
            .partition_point(|old| old.mapping.start < new.end);
        if new.start >= new.end {
            return false;
        }
        // Whatever already maps the same places stays as it is, and the new mapping fills the rest.
        let (mut parts, mut kept, mut is_replacement) = (Vec::new(), Vec::new(), false);
        for old in &self.current[first..last] {
            let Some(shared) = old.within(new.start..new.end) else {
                continue;
            };
            if new.locate(shared.mapping.start) == Some(shared.mapping.place) {
                kept.push(*old);
            } else {
                parts.extend(
                    old.within(0..new.start)
                        .into_iter()
                        .chain(old.within(new.end..u64::MAX)),
                );
                self.replaced.push((shared, time));
                is_replacement = true;
            }
        }
        let new = TimedMapping {
            mapping: new,
            since: time,
            is_replacement,
        };
        let gap_starts = [0]
            .into_iter()
            .chain(kept.iter().map(|old| old.mapping.end));
        let gap_ends = kept.iter().map(|old| old.mapping.start).chain([u64::MAX]);
        parts.extend(
            gap_starts
                .zip(gap_ends)
                .filter_map(|(start, end)| new.within(start..end)),
        );
        if parts.is_empty() {
            return false;
        }
        parts.extend(kept);
        let around = first.saturating_sub(1)..self.current.len().min(last + 1);
        parts.extend(&self.current[around.start..first]);
        parts.extend(&self.current[last..around.end]);
        parts.sort_by_key(|part| part.mapping.start);
        parts.dedup_by(join_anonymous);
        Arc::make_mut(&mut self.current).splice(around, parts);
        self.shed_history();
        true
    }

    /// Forgetting a mapping that the kernel never had can leave an old copy unnamed, never misnamed.
    fn shed_history(&mut self) {
        if self.replaced.len() >= MAX_MAPPINGS {
            let recent = self.replaced[MAX_MAPPINGS / 2].1;
            self.replaced
                .retain(|(old, until)| *until > recent || old.is_settled(*until));
            self.replaced
                .drain(..self.replaced.len().saturating_sub(MAX_MAPPINGS * 3 / 4));
        }
    }

    /// What maps an address now.
    pub fn covering(&self, address: u64) -> Option<Mapping> {
        let at = (self.current).partition_point(|dated| dated.mapping.end <= address);
        Some(self.current.get(at)?.mapping).filter(|mapping| mapping.start <= address)
    }

    /// Whether a file is mapped at an address, or was until lately.
    pub fn has_had_file_at(&self, address: u64) -> bool {
        let replaced = self.replaced.iter().map(|(old, _)| old.mapping);
        let mappings = self.covering(address).into_iter().chain(replaced);
        (mappings.filter_map(|mapping| mapping.locate(address))).any(|place| place.file().is_real())
    }

    /// The mappings at a moment, sorted.
    pub fn at(&self, time: u64) -> Vec<Mapping> {
        let past = self
            .replaced
            .iter()
            .filter(|(_, until)| time < *until)
            .map(|(old, _)| old);
        let live = self
            .current
            .iter()
            .chain(past)
            .filter(|dated| dated.since <= time);
        let mut mappings: Vec<_> = live.map(|dated| dated.mapping).collect();
        mappings.sort_by_key(|mapping| mapping.start);
        mappings
    }

    /// The mappings that the kernel should have now, sorted.
    pub fn settled(&self, now: u64) -> Vec<Mapping> {
        let settled = self.current.iter().filter(|dated| dated.is_settled(now));
        settled.map(|dated| dated.mapping).collect()
    }

    /// The places that were mapped at `published` and replaced by `time`, each with the moment.
    pub fn replaced(&self, published: u64, time: u64) -> impl Iterator<Item = (Range<Place>, u64)> {
        let stale = move |(old, until): &&(TimedMapping, u64)| {
            old.since <= published
                && old.is_settled(published)
                && (published..=time).contains(until)
        };
        self.replaced.iter().filter(stale).map(|(old, until)| {
            let Mapping { start, end, place } = old.mapping;
            (place..Place(place.plus(end - start - 1).0 + 1), *until)
        })
    }

    /// Every file that is mapped, or was when a sample that is not yet sealed was taken.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        let all = self
            .current
            .iter()
            .chain(self.replaced.iter().map(|(old, _)| old));
        all.map(|dated| dated.mapping.place.file())
    }

    pub fn renew(&mut self, old: FileId, new: FileId) {
        if self.files().any(|file| file == old) {
            for TimedMapping { mapping, .. } in Arc::make_mut(&mut self.current) {
                if mapping.place.file() == old {
                    mapping.place = Place::new(new, mapping.place.offset());
                }
            }
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.replaced.retain(|(_, until)| *until >= time);
    }
}

/// A JIT maps its code a few pages at a time.
fn join_anonymous(later: &mut TimedMapping, earlier: &mut TimedMapping) -> bool {
    let is_plain = |dated: &TimedMapping| {
        dated.mapping.place.file() == FileId::ANONYMOUS && !dated.is_replacement
    };
    let joins = is_plain(earlier) && is_plain(later) && earlier.mapping.end == later.mapping.start;
    if joins {
        earlier.mapping.end = later.mapping.end;
        earlier.since = earlier.since.min(later.since);
    }
    joins
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::Config;

    use super::*;

    fn mapping(range: Range<u64>, file: u32, offset: u32) -> Mapping {
        Mapping {
            start: range.start,
            end: range.end,
            place: Place::new(FileId(file), offset),
        }
    }

    #[test]
    fn a_replacement_is_kept_from_the_kernel_until_it_settles() {
        let mut space = AddressSpace::default();
        space.map(10, mapping(0..100, 2, 0));
        assert!(
            !space.map(15, mapping(20..30, 2, 20)),
            "mprotect changes nothing"
        );
        space.map(20, mapping(40..100, 3, 0));
        assert_eq!(space.settled(21), [mapping(0..40, 2, 0)]);
        assert_eq!(space.settled(20 + SETTLING).len(), 2);

        let stale = Place::new(FileId(2), 40)..Place::new(FileId(2), 100);
        assert_eq!(space.replaced(12, 25).collect::<Vec<_>>(), [(stale, 20)]);
        assert_eq!(
            space.replaced(12, 19).count() + space.replaced(21, 25).count(),
            0
        );
    }

    #[test]
    fn endless_swapping_keeps_what_the_kernel_was_given() {
        let mut space = AddressSpace::default();
        for time in 1..3 * MAX_MAPPINGS as u64 {
            space.map(time, mapping(0..10, 2 + time as u32 % 2, 0));
        }
        assert!(space.replaced.len() < MAX_MAPPINGS);
        assert_eq!(space.replaced(1, u64::MAX).count(), 1);
    }

    proptest! {
        #![proptest_config(Config { failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_address_maps_what_was_last_mapped_there(
            maps in prop::collection::vec((0..40u64, 1..20u64, 1..4u32, any::<bool>()), 1..20),
        ) {
            let maps: Vec<_> = maps.into_iter().map(|(start, length, file, aligned)| {
                mapping(start..start + length, file, if aligned && file > 1 { start as u32 } else { 0 })
            }).collect();
            let mut space = AddressSpace::default();
            for (time, map) in maps.iter().enumerate() {
                space.map(time as u64, *map);
            }
            for time in 0..maps.len() {
                let then = space.at(time as u64);
                for address in 0..60 {
                    let found: Vec<_> = then.iter().filter_map(|m| m.locate(address)).collect();
                    if let Some(place) = maps[..=time].iter().rev().find_map(|m| m.locate(address)) {
                        prop_assert_eq!(found, [place]);
                    }
                }
            }
        }
    }
}
