//! Tells a function that has grown from one that only calls what others called before.
//!
//! After a reload, a server forks its workers from another place, and a deploy may rename a handler.
//! The new caller then has a large share, although the work below it is the same.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::Change;
use super::cause::{MOST, owner};
use super::reading::SelectionReader;
use crate::profile::{CodeOwner, Profile};
use crate::query::{NameId, NamedStacks, OutermostCalls, Weight, name_both, ratio};

/// Of each side.
const SAMPLES: u64 = 10_000;
/// Below this share, the noise in a function's callees would decide.
const SMALLEST: f64 = 0.1;
const NEARLY_ALL: f64 = 0.9;

/// For the changes of one service, which often have the same sides.
pub struct Callers<'a> {
    reading: &'a SelectionReader<'a>,
    excerpts: HashMap<Range<Timestamp>, Profile>,
}

impl<'a> Callers<'a> {
    pub fn new(reading: &'a SelectionReader) -> Self {
        let excerpts = HashMap::new();
        Self { reading, excerpts }
    }

    pub fn is_only_another_caller(&mut self, change: &Change) -> Result<bool> {
        let share = change.share.as_ref();
        let Some(share) = share.filter(|it| (it.to - it.from).abs() >= SMALLEST) else {
            return Ok(false);
        };
        let mut ranges = [&change.after, &change.before];
        if share.to < share.from {
            ranges.reverse();
        }
        for range in ranges {
            if !self.excerpts.contains_key(range) {
                let query = self.reading.part(range, Some(&change.service))?;
                (self.excerpts).insert(range.clone(), self.reading.excerpt(&query, SAMPLES)?);
            }
        }
        let sides = ranges.map(|range| &self.excerpts[range]);
        let (mut names, stacks) = name_both(sides);
        let caller = names.id(&share.function);
        let [more, less] = stacks.map(|it| shares(&it, caller, names.iter().len()));
        let whole = more[caller as usize].total;
        let growth = whole - less[caller as usize].total;
        Ok(names
            .iter()
            .zip(more)
            .zip(less)
            .any(|((name, more), less)| {
                let part = ratio(more.below_caller, whole);
                // New work would raise the callee's share by this much.
                let expected = growth * (part - less.total);
                let stayed = expected >= SMALLEST && more.total - less.total < expected / 2.0;
                // Any new work passes through the interpreter's calls, or the kernel's entry.
                let is_trunk = || {
                    less.total >= NEARLY_ALL
                        && !name.ends_with("_[k]")
                        && owner(sides[0], name) != Some(CodeOwner::Runtime)
                };
                part >= MOST && (stayed || is_trunk())
            }))
    }
}

#[derive(Clone, Copy, Default)]
struct Share {
    total: f64,
    /// Of the stacks in which its outermost call lies below the caller.
    below_caller: f64,
}

fn shares(stacks: &NamedStacks, caller: NameId, names: usize) -> Vec<Share> {
    let (mut shares, mut outermost) = (vec![Share::default(); names], OutermostCalls::new(names));
    let total = Weight::of(stacks.profile).value as f64;
    for (stack, weight) in Weight::by_stack(stacks.profile) {
        let (share, mut is_below) = (ratio(weight.value as f64, total), false);
        for name in outermost.of(stacks.get(stack)) {
            shares[name as usize].total += share;
            shares[name as usize].below_caller += if is_below { share } else { 0.0 };
            is_below |= name == caller;
        }
    }
    shares
}
