//! Finds the changes in how a service divides its time among its functions.
//!
//! A service's load varies far more than its functions' shares do. So a function that grows by 1% of
//! the service shows here, and never in the service's cores.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::callers::Callers;
use super::levels::Levels;
use super::reading::{SERVICE, SelectionReader};
use super::series::{self, FEWEST_POINTS, MinDifference, Point, Shape, Shift, Thresholds};
use super::{Change, FALSE_ALARMS, ShareChange, length, overlaps};
use crate::profile::Profile;
use crate::query::{
    Detail, Grid, Matcher, NameId, NameTable, OTHER, OutermostCalls, Weight, ratio,
};

const MAX_SLICES: u64 = 48;
/// Of all services, in one slice. It bounds the time that a search takes.
const SLICE_SAMPLES: u64 = 30_000;
/// A slice in which a service has fewer samples says nothing of its shares.
const FEWEST_SAMPLES: u64 = 5;
/// A share below this counts as none, which bounds the memory.
const SMALLEST_SHARE: f64 = 0.0005;
const SMALLEST_CHANGE: MinDifference = MinDifference {
    absolute: 0.005,
    relative: 0.02,
};
/// Shares have many small spikes that mean nothing, such as each run of a garbage collector.
const SMALLEST_SPIKE: MinDifference = MinDifference {
    absolute: 0.1,
    relative: 0.2,
};

/// One service in one slice of the range.
struct Slice {
    range: Range<Timestamp>,
    samples: u64,
    /// Of total time.
    shares: FxHashMap<NameId, f32>,
}

impl Slice {
    fn share(&self, function: NameId) -> f64 {
        self.shares
            .get(&function)
            .map_or(0.0, |&share| share.into())
    }
}

pub fn search(reading: &SelectionReader, levels: &Levels) -> Result<Vec<Change>> {
    let (mut names, mut services) = (NameTable::default(), HashMap::<String, Vec<Slice>>::new());
    let folded = names.id(OTHER);
    for range in slices(levels)
        .into_iter()
        .filter(|_| !levels.spikes.is_empty())
    {
        let profile = reading.excerpt(&reading.part(&range, None)?, SLICE_SAMPLES)?;
        for (service, slice) in by_service(&profile, &range, &mut names) {
            if levels.spikes.contains_key(service) && slice.samples >= FEWEST_SAMPLES {
                services.entry(service.to_owned()).or_default().push(slice);
            }
        }
    }
    let (chance, mut changes) = (FALSE_ALARMS / services.len() as f64, Vec::new());
    for (service, mut slices) in services {
        leave_out_spikes(&mut slices, levels, &service);
        let search = ServiceSearch {
            service: &service,
            slices: &slices,
            levels,
            names: &names,
            folded,
        };
        changes.extend(search.changes(chance, Callers::new(reading))?);
    }
    Ok(changes)
}

/// They end where history's roll-ups do, if they are long enough to be read from those.
fn slices(levels: &Levels) -> Vec<Range<Timestamp>> {
    let least = length(&levels.span).as_secs().div_ceil(MAX_SLICES - 1);
    let unit = match least {
        ..=120 => levels.step.as_secs(),
        121..=1200 => 240,
        _ => 3600,
    };
    let seconds = least
        .max(levels.step.as_secs())
        .next_multiple_of(unit.max(1))
        .max(1) as i64;
    let Range { start, end } = levels.span;
    let time = |number: i64| {
        Timestamp::from_second(number * seconds).map_or(end, |it| it.clamp(start, end))
    };
    let numbers = start.as_second().div_euclid(seconds)..=end.as_second().div_euclid(seconds);
    let all = numbers.map(|number| time(number)..time(number + 1));
    all.filter(|range| length(range).as_secs() * 3 >= seconds as u64)
        .collect()
}

fn by_service<'a>(
    profile: &'a Profile,
    range: &Range<Timestamp>,
    names: &mut NameTable,
) -> impl Iterator<Item = (&'a str, Slice)> {
    let stacks = names.read(profile);
    let mut sums = HashMap::<&str, (Weight, FxHashMap<NameId, u64>)>::new();
    let mut outermost = OutermostCalls::new(names.iter().len());
    for sample in &profile.samples {
        let (total, functions) = sums
            .entry(profile.labels(sample.labels).get(SERVICE))
            .or_default();
        *total += sample.into();
        for name in outermost.of(stacks.get(sample.stack)) {
            *functions.entry(name).or_default() += sample.value;
        }
    }
    let range = range.clone();
    sums.into_iter().map(move |(service, (total, functions))| {
        let shares = functions
            .into_iter()
            .map(|(name, value)| (name, ratio(value as f64, total.value as f64)));
        let shares = shares.filter(|&(_, share)| share >= SMALLEST_SHARE);
        let slice = Slice {
            range: range.clone(),
            samples: total.count,
            shares: shares.map(|(name, share)| (name, share as f32)).collect(),
        };
        (service, slice)
    })
}

/// What recurs stays in if most slices have it.
fn leave_out_spikes(slices: &mut Vec<Slice>, levels: &Levels, service: &str) {
    let is_clear = |slice: &Slice| {
        !levels.spikes[service]
            .iter()
            .any(|it| overlaps(it, &slice.range))
    };
    if 2 * slices.iter().filter(|slice| is_clear(slice)).count() >= slices.len() {
        slices.retain(is_clear);
    }
}

struct ServiceSearch<'a> {
    service: &'a str,
    slices: &'a [Slice],
    levels: &'a Levels,
    names: &'a NameTable,
    /// Stands for the callers that a large answer has given up.
    folded: NameId,
}

impl ServiceSearch<'_> {
    /// When one function grows, its callers grow and all others shrink. So of the changes at one
    /// time, only the most telling is kept.
    fn changes(&self, chance: f64, mut callers: Callers) -> Result<Vec<Change>> {
        let functions = self.candidates();
        let thresholds = Thresholds {
            chance: chance / functions.len() as f64,
            step: SMALLEST_CHANGE,
            climb: SMALLEST_CHANGE,
            spike: SMALLEST_SPIKE,
            spike_area: 0.0,
        };
        let mut found = Vec::new();
        for function in functions {
            let points = Vec::from_iter(self.slices.iter().map(|slice| Point {
                time: slice.range.start.as_second() as f64,
                rate: slice.share(function),
                quantum: 1.0 / slice.samples as f64,
            }));
            let shifts = series::search(&points, &thresholds).shifts.into_iter();
            found.extend(shifts.filter_map(|shift| self.change(function, &shift)));
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut kept = Vec::<Change>::new();
        for (_, change) in found {
            if !kept.iter().any(|it| it.coincides_with(&change))
                && !callers.is_only_another_caller(&change)?
            {
                kept.push(change);
            }
        }
        Ok(kept)
    }

    /// The functions whose shares differ enough between any two slices.
    fn candidates(&self) -> Vec<NameId> {
        let slices = self
            .slices
            .iter()
            .filter(|_| self.slices.len() >= FEWEST_POINTS);
        let mut functions = Vec::from_iter(slices.flat_map(|it| it.shares.keys().copied()));
        functions.sort_unstable();
        functions.dedup();
        functions.retain(|&function| {
            let shares = || self.slices.iter().map(|slice| slice.share(function));
            let (least, most) = (shares().fold(1.0, f64::min), shares().fold(0.0, f64::max));
            function != self.folded && SMALLEST_CHANGE.separates(least, most)
        });
        functions
    }

    /// With how telling it is.
    fn change(&self, function: NameId, shift: &Shift) -> Option<(f64, Change)> {
        let times = |at: &Range<usize>| {
            self.slices[at.start].range.start..self.slices[at.end - 1].range.end
        };
        let during = match shift.shape {
            Shape::Step => shift.during.start - 1..shift.during.end + 1,
            _ => shift.during.clone(),
        };
        // Either slice beside a step may have some of both sides.
        let (mut before, mut after) = (shift.before.clone(), shift.after.clone());
        if shift.shape == Shape::Step {
            before.end -= usize::from(before.len() > 1);
            after.start += usize::from(after.len() > 1);
        }
        let means = |name| {
            [&before, &after].map(|at| {
                self.slices[at.clone()]
                    .iter()
                    .map(|it| it.share(name))
                    .sum::<f64>()
                    / at.len() as f64
            })
        };
        let ([from, to], folded) = (means(function), means(self.folded));
        let [load_before, load_after] =
            [&before, &after].map(|at| self.levels.rate(self.service, &times(at)));
        let mut unexplained = (to - from).abs() - (folded[1] - folded[0]).abs();
        if shift.shape != Shape::Step {
            // What costs the same at any load has a larger share of a smaller load.
            let if_constant = ratio(from * load_before, load_after) - from;
            unexplained -= (if_constant * (to - from).signum()).max(0.0);
        }
        (unexplained >= (to - from).abs() / 2.0 && SMALLEST_CHANGE.separates(from, to))
            .then_some(())?;
        let mean = (from + to) / 2.0;
        // Where two functions trade time, it is the one that grew that people want to hear of.
        let favour = if to > from { 1.2 } else { 1.0 };
        let change = Change {
            shape: shift.shape,
            service: self.service.to_owned(),
            during: times(&during),
            before: times(&before),
            after: times(&after),
            from: load_before,
            to: load_after,
            share: Some(ShareChange {
                function: self.names.get(function).to_owned(),
                from,
                to,
            }),
            recurrence: None,
            cause: Default::default(),
            labels: Vec::new(),
        };
        Some((
            favour * (to - from).abs() / (mean * (1.0 - mean)).sqrt(),
            change,
        ))
    }
}

/// A step in a share is known only to within two slices. This finds when its new label first had
/// samples or, without one, looks at shorter slices.
pub fn narrow(reading: &SelectionReader, levels: &Levels, change: &mut Change) -> Result<()> {
    const PARTS: u32 = 8;
    let Some(share) = change
        .share
        .as_ref()
        .filter(|_| change.shape == Shape::Step)
    else {
        return Ok(());
    };
    let mut query = reading.part(&change.during, Some(&change.service))?;
    if let Some(label) = change.labels.iter().find(|label| label.is_new) {
        query
            .matchers
            .push(Matcher::exactly(&label.key, &label.value)?);
        let timeline = reading
            .reader(&query)?
            .timeline(Grid::new(levels.step, None))?;
        let first =
            (timeline.buckets.iter()).position(|it| it.weights.iter().any(|it| it.count > 0));
        if let Some(first) = first.filter(|&first| first > 0) {
            let start = timeline.buckets[first].start;
            change.during = start..start + timeline.step;
            return Ok(());
        }
        query.matchers.pop();
    }
    let part = (length(&change.during) / PARTS).as_secs();
    let samples = Weight::of(&reading.reader(&query)?.answer(Detail::totals())?.profile).count;
    let samples = (samples / u64::from(PARTS)).min(SLICE_SAMPLES) as f64;
    let noise = (share.from.max(share.to) / samples).sqrt();
    if part < levels.step.as_secs() || (share.to - share.from).abs() < 5.0 * noise {
        return Ok(());
    }
    let (mut names, start) = (NameTable::default(), change.during.start);
    let (function, time) = (names.id(&share.function), |at: u32| {
        start + Duration::from_secs(part) * at
    });
    // How much better each start of a part fits as the step than the first does.
    let (mut gain, mut best) = (0.0, (0.0, 0));
    for at in 0..PARTS {
        query.range = time(at)..time(at + 1);
        let profile = reading.excerpt(&query, SLICE_SAMPLES)?;
        for (_, slice) in by_service(&profile, &query.range, &mut names) {
            let found = slice.share(function);
            gain += (found - share.to).powi(2) - (found - share.from).powi(2);
        }
        best = if gain > best.0 { (gain, at + 1) } else { best };
    }
    change.during = time(best.1.max(1) - 1)..time(best.1 + 1).min(change.during.end);
    Ok(())
}
