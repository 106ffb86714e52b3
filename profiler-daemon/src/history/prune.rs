//! How an aggregate is pruned: what it gives up when it is too large, least valuable first.
//!
//! Each step moves samples to a coarser stack or label set and drops none, so totals stay exact.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use super::aggregate::Aggregate;
use super::places::FrameTable;
use super::sums::{NO_LEAF, SumKey};
use super::tree::{ROOT, Renumbering, TreeCopier};
use crate::profile::{Frame, Labels};
use crate::query::{Keys, OTHER, StackDetail, Weight, heaviest_values};

/// A rare stack keeps the callers that have this many times the samples that make a stack rare.
const CALLER_FACTOR: u64 = 256;

/// What becomes of a stack.
enum Pruning {
    Whole,
    /// It keeps its leaf, and its callers up to this node.
    Folded(u32),
    Other,
}

impl Aggregate {
    /// Gives up positions, and then process ids, until that leaves room to go on, if it does.
    pub fn drop_positions_and_ids(&mut self) -> bool {
        let has_room = |this: &Self| this.sums.bytes() <= this.budget / 4 * 3;
        if self.detail.stacks == StackDetail::Full {
            self.detail.stacks = StackDetail::Functions;
            self.omissions.positions = true;
            self.renew_places();
            if has_room(self) {
                return true;
            }
        }
        let has_stacks = self.detail.stacks != StackDetail::None;
        if has_stacks && self.detail.labels == Keys::All && !self.omissions.drops_ids() {
            self.omissions.drop_ids();
            let omissions = self.omissions.clone();
            self.rebuild(
                |labels| omissions.without_dropped_keys(labels.clone()),
                |_, _| Pruning::Whole,
            );
            return has_room(self);
        }
        false
    }

    /// Folds what is rare, until the rows take `row_bytes`, the names half of the budget and the
    /// labels an eighth.
    pub fn prune_rare(&mut self, row_bytes: usize) {
        while self.sums.label_bytes > self.budget / 8 && self.fold_label_values() {}
        let counts = self.sums.weights.values().map(|weight| weight.count);
        let total = counts.fold(0, u64::saturating_add);
        // The limits that sufficed before are tried first, or they would only ever grow.
        let mut callers_below = self.omissions.callers_below.max(2);
        let mut stacks_below = self.omissions.stacks_below.max(2);
        while self.detail.stacks != StackDetail::None && stacks_below / 2 < total {
            let has_many_names = self.sums.places.bytes() > self.budget / 2;
            if self.sums.row_bytes() <= row_bytes && !has_many_names {
                break;
            }
            // Rather than fold a stack that a ranking could show, give up the rarest leaves.
            let harmless = (total / 4096).max(16).max(stacks_below);
            if self.sums.row_bytes() > row_bytes && callers_below <= harmless {
                self.fold_callers(callers_below);
                callers_below = callers_below.saturating_mul(2);
            } else {
                self.fold_stacks(stacks_below);
                let Some(next) = stacks_below.checked_mul(2) else {
                    break;
                };
                stacks_below = next;
            }
        }
    }

    /// How many samples of average value a sum is worth: one long wait is not rare.
    fn worth(&self) -> impl Fn(Weight) -> u64 + use<> {
        let total = match self.header.event.is_timed() {
            true => Weight::default(),
            false => self.sums.weights.values().copied().sum(),
        };
        move |weight| match u128::from(total.value) {
            0 => weight.count,
            all => (u128::from(weight.value) * u128::from(total.count)).div_ceil(all) as u64,
        }
    }

    /// The key with the most values keeps the heaviest quarter of them.
    fn fold_label_values(&mut self) -> bool {
        let mut weights = vec![Weight::default(); self.sums.labels.len()];
        for (key, &weight) in &self.sums.weights {
            weights[key.set as usize] += weight;
        }
        let mut keys: BTreeMap<&str, HashMap<&str, Weight>> = BTreeMap::new();
        for (labels, weight) in self.sums.labels.iter().zip(weights) {
            for (key, value) in labels.iter().filter(|(_, value)| &**value != OTHER) {
                *keys.entry(key).or_default().entry(value).or_default() += weight;
            }
        }
        let most = keys.into_iter().max_by_key(|(_, values)| values.len());
        let Some((key, values)) = most.filter(|(_, values)| values.len() > 1) else {
            return false;
        };
        let (key, quarter) = (key.to_owned(), values.len() / 4);
        let kept = HashSet::<String>::from_iter(heaviest_values(values, quarter));
        let other = Arc::<str>::from(OTHER);
        let fold = |(k, value): &(Arc<str>, Arc<str>)| match **k == *key && !kept.contains(&**value)
        {
            true => (k.clone(), other.clone()),
            false => (k.clone(), value.clone()),
        };
        self.rebuild(
            |labels| labels.iter().map(fold).collect(),
            |_, _| Pruning::Whole,
        );
        self.omissions.keys.insert(key);
        true
    }

    fn fold_callers(&mut self, below: u64) {
        self.omissions.callers_below = below;
        let (tree, worth) = (&self.sums.tree, self.worth());
        let mut totals = vec![0u64; tree.node_count()];
        for (key, weight) in &self.sums.weights {
            let total = &mut totals[key.callers as usize];
            *total = total.saturating_add(worth(*weight));
        }
        for node in (1..totals.len()).rev() {
            let parent = tree.node(node as u32).0 as usize;
            totals[parent] = totals[parent].saturating_add(totals[node]);
        }
        // For each chain of callers, the longest first part of it that is heavy.
        let mut heavy = vec![ROOT; totals.len()];
        for node in 1..heavy.len() {
            heavy[node] = match totals[node] >= below.saturating_mul(CALLER_FACTOR) {
                true => node as u32,
                false => heavy[tree.node(node as u32).0 as usize],
            };
        }
        drop(totals);
        self.rebuild(Labels::clone, |key, count| {
            match heavy[key.callers as usize] {
                kept if count < below && kept != key.callers => Pruning::Folded(kept),
                _ => Pruning::Whole,
            }
        });
    }

    fn fold_stacks(&mut self, below: u64) {
        self.omissions.stacks_below = below;
        self.rebuild(Labels::clone, |key, count| {
            match count < below && key.leaf != NO_LEAF {
                true => Pruning::Other,
                false => Pruning::Whole,
            }
        });
        self.renew_places();
    }

    /// Moves every sum into a new tree and new labels, which leaves behind what is no longer used.
    fn rebuild(
        &mut self,
        relabel: impl Fn(&Labels) -> Labels,
        outcome: impl Fn(SumKey, u64) -> Pruning,
    ) {
        let worth = self.worth();
        let mut old = take(&mut self.sums);
        old.tree.freeze();
        self.generation += 1;
        let sums = &mut self.sums;
        sums.places = old.places;
        let other = sums.places.locate(&Frame::marker(OTHER));
        let other = sums.places.add(other);
        let (mut graft, mut sets) = (TreeCopier::default(), Renumbering::default());
        for (key, weight) in old.weights {
            let set = sets.get_or(key.set, || {
                sums.add_labels(relabel(&old.labels[key.set as usize]))
            });
            let mut copy = |node| graft.copy(&old.tree.nodes, node, &mut sums.tree, |place| place);
            let (callers, leaf) = match outcome(key, worth(weight)) {
                Pruning::Whole => (copy(key.callers), key.leaf),
                Pruning::Folded(kept) => {
                    let kept = copy(kept);
                    (sums.tree.child(kept, other), key.leaf)
                }
                Pruning::Other => (ROOT, other),
            };
            sums.add(SumKey { callers, leaf, set }, weight);
        }
    }

    /// Keeps only the places that are still used, without their positions.
    fn renew_places(&mut self) {
        let sums = &mut self.sums;
        let (old_places, mut old_tree) = (take(&mut sums.places), take(&mut sums.tree));
        old_tree.freeze();
        self.generation += 1;
        let mut places = FrameTable::default();
        let (mut texts, mut known) = (Renumbering::default(), Renumbering::default());
        let mut renew = |place| {
            known.get_or(place, || {
                let place = old_places.get(place).clone().without_position();
                places.adopt(place, &mut texts, |text| old_places.text(text))
            })
        };
        let mut graft = TreeCopier::default();
        for (mut key, weight) in take(&mut sums.weights) {
            key.callers = graft.copy(&old_tree.nodes, key.callers, &mut sums.tree, &mut renew);
            if key.leaf != NO_LEAF {
                key.leaf = renew(key.leaf);
            }
            sums.add(key, weight);
        }
        sums.places = places;
    }
}
