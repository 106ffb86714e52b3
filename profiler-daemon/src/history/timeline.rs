//! Makes the timeline of a partition: each window's weight by label, beside the roll-up.
//!
//! With it, a chart of a week reads one blob an hour, and still sees a burst of one window.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use jiff::Timestamp;

use super::aggregate::Aggregate;
use super::database::Database;
use super::extent::WindowExtent;
use super::format::TimelineEncoder;
use super::scan::{BlockVisitor, Scan};
use crate::profile::{Labels, Profile};
use crate::query::{Detail, Keys, Query, label_keys};

/// The most label sets in a timeline. Reading one takes time in proportion to them.
const MAX_SETS: usize = 512;

/// Takes the partition's roll-up of one event, with the labels that it does not have in full.
pub fn store(
    from: &Database,
    extent: WindowExtent,
    (rollup, mut partial): (&Profile, BTreeSet<String>),
    to: &Database,
) -> Result<()> {
    let event = &rollup.header.event;
    let query = Query::of_event(event, Timestamp::MIN..Timestamp::MAX);
    let detail = Detail::labels(choose_keys(rollup, &mut partial));
    let mut encoder = TimelineEncoder::default();
    let mut take = |aggregate: &mut Aggregate| {
        let weights = aggregate.sums.weights.drain();
        let mut weights = Vec::from_iter(weights.map(|(key, weight)| (key.set, weight)));
        weights.sort_unstable_by_key(|&(set, _)| set);
        encoder.add(&std::mem::take(&mut aggregate.header), &weights);
    };
    // The keys bound its size, and pruning would renumber the sets.
    let mut scan = Scan::new(&query, Aggregate::new(&query, detail, usize::MAX));
    scan.blocks = Some(BlockVisitor {
        may_merge: &|_| false,
        wants_windows: true,
        take: &mut take,
    });
    scan.windows(from, extent.first, extent.last)?;
    let labels = scan.aggregate.sums.labels.into_iter().collect();
    to.add_timeline(event, &partial, &encoder.finish(labels)?)
}

/// Adds the keys with the most values to `partial`, until few sets are left. `service` goes last.
fn choose_keys(rollup: &Profile, partial: &mut BTreeSet<String>) -> Keys {
    let distinct = |keys: &Keys| {
        HashSet::<Labels>::from_iter(rollup.labels.iter().map(|labels| keys.keep(labels))).len()
    };
    let all = rollup.labels.iter().flat_map(Labels::iter);
    let mut keys = label_keys(rollup);
    partial.extend(
        all.map(|(key, _)| key.to_string())
            .filter(|it| !keys.contains(it)),
    );
    keys.retain(|key| !partial.contains(key));
    keys.sort_by_cached_key(|key| (key != "service", distinct(&Keys::only(&[key]))));
    while distinct(&Keys::Only(keys.clone())) > MAX_SETS {
        partial.extend(keys.pop());
    }
    Keys::Only(keys)
}
