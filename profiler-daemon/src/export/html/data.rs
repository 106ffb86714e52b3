//! A profile, and perhaps its base, as the page reads them. `page/src/profile.js` has the types.
//!
//! The size is bounded whatever the profile's. Detail may go, with a note; no sample does.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::call_tree::{Call, CallTree, TreeLimits};
use crate::profile::{Event, Labels, Ledger, Profile, Sample};
use crate::query::Weight;

const ROOM: TreeLimits = TreeLimits {
    nodes: 200_000,
    text: 8 << 20,
};
/// Past either of these, samples keep no labels.
const MAX_LABELLED_SAMPLES: usize = 400_000;
const MAX_LABEL_BYTES: usize = 8 << 20;

#[derive(Serialize)]
pub struct PageData<'a> {
    event: &'a str,
    unit: &'static str,
    /// Of the events that it joins, those that [fire in the kernel](Event::fires_in_kernel).
    kernel_events: Vec<&'a str>,
    tree: CallTree,
    labels: Vec<BTreeMap<&'a str, &'a str>>,
    /// The selection, then the base.
    sides: Vec<Side<'a>>,
    pub(super) notes: Vec<String>,
    /// Whether a comparison opens in cores.
    pub(super) absolute: bool,
}

#[derive(Serialize)]
struct Side<'a> {
    start: Timestamp,
    seconds: f64,
    period: u64,
    thinning: u64,
    ledger: &'a Ledger,
    /// A node, a set of labels, a number of samples, their value, and the waits that they stand for.
    rows: Vec<(u32, u32, u64, u64, u64)>,
}

impl<'a> PageData<'a> {
    pub fn new(
        profile: &'a Profile,
        base: Option<&'a Profile>,
        waits: Option<&'a Profile>,
    ) -> Self {
        Self::within(ROOM, [profile].into_iter().chain(base).collect(), waits)
    }

    pub(super) fn within(
        room: TreeLimits,
        profiles: Vec<&'a Profile>,
        waits: Option<&'a Profile>,
    ) -> Self {
        let labelled = has_room_for_labels(&profiles);
        let mut tree = CallTree::new(room);
        let mut labels = IndexSet::<&Labels>::new();
        let mut readers: Vec<_> = profiles.iter().map(|p| SideReader::new(p)).collect();
        let mut place = |reader: &mut SideReader<'a>, sample: &Sample, weight| {
            let stack = reader.stack(sample, &mut tree);
            let own = labelled.then(|| reader.profile.labels(sample.labels));
            let set = *reader.sets[sample.labels.0 as usize]
                .get_or_insert_with(|| own.map_or(0, |own| labels.insert_full(own).0 as u32));
            (tree.add(&stack, weight), set)
        };
        for (side, sample) in in_drawn_order(&profiles) {
            let key = place(&mut readers[side], sample, sample.into());
            readers[side].rows.entry(key).or_default().0 += sample.into();
        }
        if let Some(waits) = waits {
            let mut reader = SideReader::new(waits);
            for sample in &waits.samples {
                let key = place(&mut reader, sample, Weight::default());
                readers[0].rows.entry(key).or_default().1 += sample.value;
            }
        }
        let mut notes = Vec::new();
        if tree.shortened > 0 {
            notes.push(format!(
                "There are more frames than the page holds, so the stacks of {} samples have a \
                 part replaced by […]. Select less to see them whole.",
                tree.shortened
            ));
        }
        if !labelled {
            notes.push("There are too many distinct samples to keep their labels.".to_owned());
        }
        let pairs = |set: &'a Labels| set.iter().map(|(key, value)| (&**key, &**value)).collect();
        let event = &profiles[0].header.event;
        // Only events of one unit are joined.
        let joined = || event.name().split(", ");
        Self {
            event: event.name(),
            unit: Event::named(joined().next().unwrap_or_default()).unit(),
            kernel_events: joined()
                .filter(|one| Event::named(one).fires_in_kernel())
                .collect(),
            tree,
            labels: labels.into_iter().map(pairs).collect(),
            sides: readers.into_iter().map(SideReader::finish).collect(),
            notes,
            absolute: false,
        }
    }
}

fn has_room_for_labels(profiles: &[&Profile]) -> bool {
    let samples: usize = profiles.iter().map(|p| p.samples.len()).sum();
    let pairs = (profiles.iter().flat_map(|p| &p.labels)).flat_map(Labels::iter);
    let bytes: usize = pairs.map(|(key, value)| key.len() + value.len()).sum();
    samples <= MAX_LABELLED_SAMPLES && bytes <= MAX_LABEL_BYTES
}

/// The order in which stacks would first come up if samples were drawn at random, from each side
/// alike. A wide frame then gets its node early even if every stack through it is rare, which
/// "heaviest first" would not ensure. The draw is the same each time.
fn in_drawn_order<'a>(profiles: &[&'a Profile]) -> impl Iterator<Item = (usize, &'a Sample)> {
    let mut all = Vec::new();
    for (side, profile) in profiles.iter().enumerate() {
        let total = Weight::of(profile).count as f64;
        for sample in &profile.samples {
            let mut hasher = DefaultHasher::new();
            all.len().hash(&mut hasher);
            let uniform = hasher.finish() as f64 / u64::MAX as f64;
            all.push((-uniform.ln() * total / sample.count as f64, side, sample));
        }
    }
    all.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    all.into_iter().map(|(_, side, sample)| (side, sample))
}

/// Reads one side into the tree.
struct SideReader<'a> {
    profile: &'a Profile,
    /// By frame, once a stack has needed it.
    calls: Vec<Option<Box<[Call]>>>,
    /// By set of labels, likewise: its process, and its number in the page.
    processes: Vec<Option<Call>>,
    sets: Vec<Option<u32>>,
    /// Each with its number of waits.
    rows: IndexMap<(u32, u32), (Weight, u64), FxBuildHasher>,
}

impl<'a> SideReader<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            calls: vec![None; profile.frames.len()],
            processes: vec![None; profile.labels.len()],
            sets: vec![None; profile.labels.len()],
            rows: IndexMap::default(),
        }
    }

    /// Led by the process's name, as a folded stack is.
    fn stack(&mut self, sample: &Sample, tree: &mut CallTree) -> Vec<Call> {
        let comm = self.profile.labels(sample.labels).get("comm");
        let process = &mut self.processes[sample.labels.0 as usize];
        let frames = &self.profile.stacks[sample.stack.0 as usize];
        let mut stack = Vec::with_capacity(2 * frames.len());
        stack
            .extend((!comm.is_empty()).then(|| *process.get_or_insert_with(|| tree.process(comm))));
        for &id in frames {
            let calls = &mut self.calls[id.0 as usize];
            stack.extend(&**calls.get_or_insert_with(|| tree.calls(self.profile.frame(id))));
        }
        stack.extend(frames.is_empty().then(|| tree.unknown()));
        stack
    }

    fn finish(self) -> Side<'a> {
        let header = &self.profile.header;
        let row = |((node, set), (sum, waits)): (_, (Weight, _))| {
            (node, set, sum.count, sum.value, waits)
        };
        Side {
            start: header.start,
            seconds: header.duration.as_secs_f64(),
            period: header.period,
            thinning: header.thinning,
            ledger: &header.ledger,
            rows: self.rows.into_iter().map(row).collect(),
        }
    }
}
