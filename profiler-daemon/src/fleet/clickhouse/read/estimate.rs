//! A large selection as a profile, from the rows of one tier.
//!
//! The rows tell how each group of labels divides among stacks. They are then scaled to the group's
//! exact weight, so the total has no error, unless patterns choose the stacks.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::labels::{Groups, REST, group_of};
use super::names::{FrameRows, GAPS, other};
use super::samples::LAST_KEYS;
use super::statement::FleetReader;
use super::tier::Tier;
use crate::profile::{Builder, Labels, Sample, StackId};
use crate::query::notes::partial_labels;
use crate::query::{Answer, Detail, Keys, StackDetail, Weight};

/// Groups with fewer rows than this are scaled together. On its own, a group can make up neither
/// for having drawn none nor for a lucky one, so the stacks of light groups would come out too small.
const FEW_ROWS: u64 = 30;

/// The rows of a tier. Their frames are numbers into `ids`.
#[derive(Default)]
struct DrawnRows {
    ids: Vec<u64>,
    frames: Vec<u32>,
    rows: Vec<DrawnRow>,
}

struct DrawnRow {
    group: u64,
    depth: usize,
    weight: Weight,
}

impl FleetReader {
    pub(super) fn estimate(&self, tier: &Tier, detail: &Detail) -> Result<Answer> {
        let (keys, mut notes) = match &detail.labels {
            Keys::Only(keys) => (keys.clone(), Vec::new()),
            Keys::All => {
                let keys = self.read_keys()?.into_iter();
                let (kept, dropped): (_, Vec<_>) =
                    keys.partition(|key| LAST_KEYS.contains(&&**key));
                (kept, Vec::from_iter(partial_labels(dropped.iter())))
            }
        };
        let (tiered, mut builder) = (self.tiered(tier), Builder::default());
        let groups = tiered.groups(&keys, self.by_patterns(tier))?;
        notes.extend(partial_labels(keys.iter().filter(|_| groups.is_cut)));
        let mut by_group = match detail.stacks {
            StackDetail::None => HashMap::new(),
            stacks => {
                let drawn = tiered.read_drawn(tier, &keys, "drawn_count")?;
                self.name(drawn, stacks, &groups, &mut builder, &mut notes)?
            }
        };
        let (mut pool, mut of_pool) = (Vec::new(), Weight::default());
        for (id, (labels, weight)) in groups.groups {
            let labels = builder.labels(labels);
            let rows = by_group.remove(&id).unwrap_or_default().into_iter();
            let rows = Vec::from_iter(rows.map(|(stack, weight)| weight.sample(stack, labels)));
            if detail.stacks == StackDetail::None {
                let empty = builder.stack(&[]);
                builder.add(weight.sample(empty, labels));
            } else if rows.is_empty() || weight.value / tier.thinning < FEW_ROWS {
                pool.extend(rows);
                of_pool += weight;
            } else {
                scaled(&rows, weight).for_each(|sample| builder.add(sample));
            }
        }
        if pool.is_empty() && of_pool.count > 0 {
            let (frame, labels) = (
                builder.frame(Arc::new(other())),
                builder.labels(Labels::default()),
            );
            pool.push(of_pool.sample(builder.stack(&[frame]), labels));
        }
        scaled(&pool, of_pool).for_each(|sample| builder.add(sample));
        self.with_untiered(tier, detail.stacks, keys, builder, notes)
    }

    /// A row that stands for others counts as one sample, so counts tell how sure a share is.
    pub(super) fn read_excerpt(&self, tier: &Tier, keys: &[String]) -> Result<Answer> {
        let (tiered, mut builder) = (self.tiered(tier), Builder::default());
        let count = "least(samples, intDiv(drawn_value, stands_for))";
        let (groups, drawn) = (
            tiered.groups(keys, self.by_patterns(tier))?,
            tiered.read_drawn(tier, keys, count)?,
        );
        let (stacks, mut notes) = (StackDetail::Functions, Vec::new());
        for (id, rows) in self.name(drawn, stacks, &groups, &mut builder, &mut notes)? {
            let labels = builder.labels(groups.groups[&id].0.clone());
            (rows.into_iter()).for_each(|(stack, it)| builder.add(it.sample(stack, labels)));
        }
        self.with_untiered(tier, stacks, keys.to_vec(), builder, notes)
    }

    /// The tier, if the weights of the groups depend on their stacks and so cannot be exact.
    fn by_patterns<'a>(&self, tier: &'a Tier) -> Option<&'a Tier> {
        (!self.patterns.is_empty()).then_some(tier)
    }

    fn with_untiered(
        &self,
        tier: &Tier,
        stacks: StackDetail,
        keys: Vec<String>,
        mut builder: Builder,
        mut notes: Vec<String>,
    ) -> Result<Answer> {
        if let Some(rest) = self.untiered_part(tier) {
            let labels = Keys::Only(keys);
            let rest = rest.read_answer(&Detail { stacks, labels })?;
            builder.merge(&rest.profile, |labels| Some(labels.clone()));
            notes.extend(Vec::from_iter(
                rest.notes.into_iter().filter(|it| !notes.contains(it)),
            ));
        }
        let mut profile = builder.finish(self.header.clone());
        profile.header.thinning = tier.thinning;
        Ok(Answer { profile, notes })
    }

    fn read_drawn(&self, tier: &Tier, keys: &[String], count: &str) -> Result<DrawnRows> {
        let ((with, from), group) = (self.drawn(tier, keys, ""), group_of(keys));
        let sql = format!("{with} SELECT id, {group}, frames, {count}, drawn_value {from}");
        let (mut drawn, mut numbers) = (DrawnRows::default(), FxHashMap::default());
        // Copies of a row have one id.
        let mut seen = FxHashSet::default();
        self.each_of(
            &sql,
            Some(8192),
            |(id, group, frames, weight): (u64, u64, Vec<u64>, Weight)| {
                if !seen.insert(id) {
                    return;
                }
                let depth = frames.len();
                drawn.frames.extend(frames.into_iter().map(|id| {
                    *numbers.entry(id).or_insert_with(|| {
                        drawn.ids.push(id);
                        drawn.ids.len() as u32 - 1
                    })
                }));
                drawn.rows.push(DrawnRow {
                    group,
                    depth,
                    weight,
                });
            },
        )?;
        Ok(drawn)
    }

    /// Adds the rows' stacks to `builder`, and returns them by their groups.
    fn name(
        &self,
        drawn: DrawnRows,
        stacks: StackDetail,
        groups: &Groups,
        builder: &mut Builder,
        notes: &mut Vec<String>,
    ) -> Result<HashMap<u64, Vec<(StackId, Weight)>>> {
        let mut found: FrameRows = self.frame_rows(&drawn.ids, stacks == StackDetail::Full)?;
        let frames = Vec::from_iter(drawn.ids.iter().map(|&id| found.add(id, true, builder)));
        notes.extend(found.has_gaps.then(|| GAPS.to_owned()));
        let (mut numbers, mut stack) = (drawn.frames.iter(), Vec::new());
        let mut by_group = HashMap::<_, Vec<_>>::new();
        for row in drawn.rows {
            stack.clear();
            stack.extend((numbers.by_ref().take(row.depth)).map(|&at| frames[at as usize]));
            // Without its group, a row is of a window that does not count yet.
            let mut ids = [row.group, REST].into_iter();
            if let Some(group) = ids.find(|id| groups.groups.contains_key(id)) {
                by_group
                    .entry(group)
                    .or_default()
                    .push((builder.stack(&stack), row.weight));
            }
        }
        Ok(by_group)
    }
}

/// The weights in proportion, so that they add up to `total` exactly. Each keeps at least one
/// sample, where there are that many.
fn scaled(rows: &[Sample], total: Weight) -> impl Iterator<Item = Sample> {
    let rows = &rows[..rows.len().min(total.count as usize)];
    let (sum, each) = (
        rows.iter().map(Weight::from).sum::<Weight>(),
        rows.len() as u64,
    );
    let mut counts = Apportioning::new(sum.count.saturating_sub(each), total.count - each);
    let mut values = Apportioning::new(sum.value, total.value);
    (1..).zip(rows).map(move |(number, &row)| Sample {
        count: 1 + counts.next(row.count.saturating_sub(1), number == each),
        value: values.next(row.value, number == each),
        ..row
    })
}

/// Divides a whole number in proportion to parts, and rounds so that nothing is left over.
struct Apportioning {
    parts: u128,
    whole: u64,
    parts_so_far: u128,
    given: u64,
}

impl Apportioning {
    fn new(parts: u64, whole: u64) -> Self {
        Self {
            parts: parts.max(1).into(),
            whole,
            parts_so_far: 0,
            given: 0,
        }
    }

    fn next(&mut self, part: u64, is_last: bool) -> u64 {
        self.parts_so_far = (self.parts_so_far + u128::from(part)).min(self.parts);
        let due = match is_last {
            true => self.whole,
            false => (u128::from(self.whole) * self.parts_so_far / self.parts) as u64,
        };
        due - std::mem::replace(&mut self.given, due)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn scaled_weights_add_up_to_the_total(
            rows in vec((1..100_u64, 1..u64::MAX >> 8), 1..20),
            (count, value) in (1..5000_u64, any::<u64>()),
        ) {
            let row = |(count, value)| Weight { count, value }.sample(StackId(0), crate::profile::LabelsId(0));
            let (rows, total) = (Vec::from_iter(rows.into_iter().map(row)), Weight { count, value });
            prop_assert_eq!(scaled(&rows, total).map(|it| Weight::from(&it)).sum::<Weight>(), total);
            prop_assert!(scaled(&rows, total).all(|it| it.count > 0));
        }
    }
}
