//! The detail that an answer or a roll-up lacks, because it was pruned.

use std::collections::BTreeSet;

use crate::profile::Labels;
use crate::query::OTHER;
use crate::query::notes;

/// The labels that make every process and thread a set of its own.
const ID_KEYS: [&str; 2] = ["pid", "tid"];

/// What was given up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Omissions {
    /// Offsets and line numbers.
    pub positions: bool,
    /// Labels that some samples lack, or have as [`OTHER`].
    pub keys: BTreeSet<String>,
    /// Stacks with fewer samples than this may have [`OTHER`] for their inner callers.
    pub callers_below: u64,
    /// Stacks with fewer samples than this may be [`OTHER`] and nothing else.
    pub stacks_below: u64,
    drops_ids: bool,
}

impl Omissions {
    pub fn drop_ids(&mut self) {
        self.drops_ids = true;
        self.keys.extend(ID_KEYS.map(str::to_owned));
    }

    pub fn drops_ids(&self) -> bool {
        self.drops_ids
    }

    pub fn drops(&self, key: &str) -> bool {
        self.drops_ids && ID_KEYS.contains(&key)
    }

    pub fn without_dropped_keys(&self, labels: Labels) -> Labels {
        if !self.drops_ids {
            return labels;
        }
        let kept = labels.iter().filter(|(key, _)| !self.drops(key));
        kept.cloned().collect()
    }

    pub fn has_folded_stacks(&self) -> bool {
        self.callers_below > 0 || self.stacks_below > 0
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = [
            self.positions.then(|| notes::NO_POSITIONS.to_owned()),
            notes::partial_labels(&self.keys),
            (self.callers_below > 0)
                .then(|| format!("Rare stacks have {OTHER} for their inner callers.")),
            (self.stacks_below > 0).then(notes::rare_functions),
        ];
        notes.into_iter().flatten().collect()
    }
}
