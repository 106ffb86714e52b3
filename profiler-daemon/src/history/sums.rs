//! The weight of each stack and label set, in tables of numbers.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::places::FrameTable;
use super::tree::{ROOT, Renumbering, Tree};
use crate::profile::{FrameId, Header, Labels, LabelsId, Profile, StackId};
use crate::query::Weight;

/// The leaf of the empty stack.
pub const NO_LEAF: u32 = u32::MAX;

/// Leaves vary far more than callers, so they stay out of the tree.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SumKey {
    pub callers: u32,
    pub leaf: u32,
    pub set: u32,
}

impl SumKey {
    pub fn without_stack(set: u32) -> Self {
        Self {
            callers: ROOT,
            leaf: NO_LEAF,
            set,
        }
    }
}

#[derive(Default)]
pub struct Sums {
    pub places: FrameTable,
    pub tree: Tree,
    pub labels: IndexSet<Labels>,
    pub weights: FxHashMap<SumKey, Weight>,
    pub label_bytes: usize,
}

impl Sums {
    pub fn add_labels(&mut self, labels: Labels) -> u32 {
        // A set usually brings two short texts of its own: its pid and tid.
        let bytes = 120 + 32 * labels.iter().count();
        let (number, is_new) = self.labels.insert_full(labels);
        self.label_bytes += if is_new { bytes } else { 0 };
        number as u32
    }

    #[inline]
    pub fn add(&mut self, key: SumKey, weight: Weight) {
        *self.weights.entry(key).or_default() += weight;
    }

    /// Drops all but the `most` heaviest sums, and returns what the others added up to.
    pub fn keep_heaviest(&mut self, most: usize) -> Weight {
        let mut rest = Weight::default();
        if self.weights.len() > most {
            let mut all = Vec::from_iter(std::mem::take(&mut self.weights));
            all.select_nth_unstable_by_key(most, |&(key, weight)| (Reverse(weight.value), key));
            all.drain(most..).for_each(|(_, weight)| rest += weight);
            self.weights.extend(all);
        }
        rest
    }

    /// An estimate of the memory held.
    pub fn bytes(&self) -> usize {
        self.row_bytes() + self.places.bytes() + self.label_bytes
    }

    /// The part of it that grows with the number of stacks.
    pub fn row_bytes(&self) -> usize {
        self.weights.len() * 50 + self.tree.node_count() * 30
    }

    /// An estimate of the memory of the stacks, once a profile spells each of them out.
    pub fn stack_bytes(&self) -> usize {
        let mut depths = vec![0u32; self.tree.node_count()];
        for node in 1..depths.len() {
            depths[node] = depths[self.tree.node(node as u32).0 as usize] + 1;
        }
        (self.weights.keys())
            .map(|key| 36 + 4 * depths[key.callers as usize] as usize)
            .sum()
    }

    /// It has only the frames and label sets that its samples use.
    pub fn into_profile(mut self, header: Header) -> Profile {
        self.tree.freeze();
        let mut weights: Vec<_> = self.weights.into_iter().collect();
        weights.sort_unstable_by_key(|&(key, _)| key);

        let mut profile = Profile {
            header,
            ..Profile::default()
        };
        profile.samples.reserve_exact(weights.len());
        let mut sets = Renumbering::default();
        for set in BTreeSet::from_iter(weights.iter().map(|(key, _)| key.set)) {
            sets.set(set, profile.labels.len() as u32);
            profile.labels.push(self.labels[set as usize].clone());
        }
        let (mut used, mut frames) = (Vec::new(), Renumbering::default());
        let mut frame = |place| {
            FrameId(frames.get_or(place, || {
                used.push(place);
                used.len() as u32 - 1
            }))
        };
        let mut callers = Vec::new();
        for family in weights.chunk_by(|a, b| a.0.callers == b.0.callers) {
            callers.clear();
            let mut node = family[0].0.callers;
            while node != ROOT {
                let (parent, place) = self.tree.node(node);
                callers.push(frame(place));
                node = parent;
            }
            for group in family.chunk_by(|a, b| a.0.leaf == b.0.leaf) {
                let stack = StackId(profile.stacks.len() as u32);
                let leaf = Some(group[0].0.leaf).filter(|&leaf| leaf != NO_LEAF);
                let root_first = callers.iter().rev().copied().chain(leaf.map(&mut frame));
                profile.stacks.push(root_first.collect());
                for (key, weight) in group {
                    let labels = LabelsId(sets.get(key.set).unwrap_or_default());
                    profile.samples.push(weight.sample(stack, labels));
                }
            }
        }
        profile.frames = self.places.frames(&used);
        profile
    }
}
