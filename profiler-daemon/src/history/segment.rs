//! Adds the stored blocks of one segment to an aggregate, decoding no more than the query needs.

use super::aggregate::Aggregate;
use super::format::{Damage, LabelSets, Row, StackTable, StoredBlock};
use super::sums::{SumKey, Sums};
use super::tree::{Renumbering, TreeCopier};
use crate::profile::Header;
use crate::query::{Matches, Query, StackDetail};

/// Takes a segment's blocks in order, from its first.
pub struct SegmentReader<'a> {
    query: &'a Query,
    labels: LabelSets,
    stacks: StackTable,
    /// Additions to `stacks` that stay packed until a sample is wanted, which may be never.
    deferred: Vec<Vec<u8>>,
    patterns: PatternMatches,
    numbers: AggregateIds,
}

impl<'a> SegmentReader<'a> {
    pub fn new(query: &'a Query, detail: StackDetail) -> Self {
        Self {
            query,
            labels: LabelSets::default(),
            stacks: StackTable::new(detail == StackDetail::Full),
            deferred: Vec::new(),
            patterns: PatternMatches::default(),
            numbers: AggregateIds::default(),
        }
    }

    /// Takes only the dictionaries of a block.
    pub fn skip(&mut self, block: StoredBlock) -> Result<(), Damage> {
        self.deferred.push(block.stacks);
        self.labels.extend(&block.labels, 0).map(drop)
    }

    pub fn add(
        &mut self,
        header: &Header,
        block: StoredBlock,
        aggregate: &mut Aggregate,
    ) -> Result<(), Damage> {
        aggregate.add_header(header);
        self.deferred.push(block.stacks);
        let groups = self.labels.extend(&block.labels, header.period)?;
        if self.numbers.generation != aggregate.generation {
            self.numbers = AggregateIds {
                generation: aggregate.generation,
                ..AggregateIds::default()
            };
        }
        self.numbers.sets.resize(self.labels.sets.len(), None);
        let mut admit = |set: u32| {
            let admit = || aggregate.admit(&self.labels.sets[set as usize], self.query);
            *self.numbers.sets[set as usize].get_or_insert_with(admit)
        };
        let groups: Vec<_> = groups.into_iter().map(|g| (g, admit(g.set))).collect();
        for (group, _) in groups.iter().filter(|(_, set)| set.is_some()) {
            aggregate.admitted = aggregate.admitted.saturating_add(group.weight.count);
        }

        if !needs_stacks(self.query, aggregate) {
            for (group, set) in groups {
                set.inspect(|&set| aggregate.sums.add(SumKey::without_stack(set), group.weight));
            }
        } else if groups.iter().any(|(_, set)| set.is_some()) {
            for blob in self.deferred.drain(..) {
                self.stacks.extend(&blob)?;
            }
            let (stacks, detail) = (&self.stacks, aggregate.detail.stacks);
            let mut rows = stacks.rows(&block.samples, header.period, &groups)?;
            if self.query.has_patterns() {
                let mut matches = |function| aggregate.matches(self.query, &stacks.frame(function));
                rows.retain(|&row| {
                    self.query
                        .keeps(self.patterns.of(stacks, row, &mut matches))
                });
            }
            // Short loops of their own let the CPU wait for several cache misses at once.
            let key = |&row| self.numbers.key(stacks, row, detail, &mut aggregate.sums);
            let keys: Vec<_> = rows.iter().map(key).collect();
            for (key, row) in keys.into_iter().zip(rows) {
                aggregate.sums.add(key, row.weight);
            }
        }
        aggregate.fit();
        Ok(())
    }
}

pub fn needs_stacks(query: &Query, aggregate: &Aggregate) -> bool {
    aggregate.detail.stacks != StackDetail::None || query.has_patterns()
}

/// Which of the query's patterns each function matches, and each chain of callers.
#[derive(Default)]
struct PatternMatches {
    functions: Renumbering,
    callers: Vec<Matches>,
}

impl PatternMatches {
    #[inline]
    fn of(
        &mut self,
        stacks: &StackTable,
        row: Row,
        matches: &mut impl FnMut(u32) -> Matches,
    ) -> Matches {
        let mut of_function = |function| self.functions.get_or(function, || matches(function));
        if self.callers.is_empty() {
            self.callers.push(0);
        }
        for &(parent, place) in &stacks.callers[self.callers.len() - 1..] {
            let chain = self.callers[parent as usize] | of_function(stacks.function_of(place));
            self.callers.push(chain);
        }
        self.callers[row.callers as usize] | row.leaf.map_or(0, |leaf| of_function(leaf.function))
    }
}

/// What the segment's numbers are in one generation of the aggregate.
#[derive(Default)]
struct AggregateIds {
    generation: u64,
    /// `Some(None)` for a set that the query rejects.
    sets: Vec<Option<Option<u32>>>,
    texts: Renumbering,
    places: Renumbering,
    callers: TreeCopier,
}

impl AggregateIds {
    #[inline]
    fn key(
        &mut self,
        stacks: &StackTable,
        row: Row,
        detail: StackDetail,
        sums: &mut Sums,
    ) -> SumKey {
        let Some(leaf) = row.leaf.filter(|_| detail != StackDetail::None) else {
            return SumKey::without_stack(row.set);
        };
        let mut place = |place| {
            self.places.get_or(place, || {
                // Positions may have been pruned since the segment began.
                let place = match detail {
                    StackDetail::Full => stacks.place(place),
                    _ => stacks.place(place).without_position(),
                };
                sums.places
                    .adopt(place, &mut self.texts, |at| &stacks.texts[at as usize])
            })
        };
        let callers = self
            .callers
            .copy(&stacks.callers, row.callers, &mut sums.tree, &mut place);
        SumKey {
            callers,
            leaf: place(stacks.place_of(leaf)),
            set: row.set,
        }
    }
}
