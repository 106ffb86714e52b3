//! Tells a spike that is news from one of many: a periodic job, or a series that comes in bursts.

use std::ops::Range;

use super::edges::running_sums;
use super::{Series, Shift, overlaps};

/// The largest spikes, for which a period is sought.
const MAX_SEEDS: usize = 32;
/// The nearest peers, whose distances are tried as the period.
const MAX_TRIES: usize = 8;
/// With so many peers, a spike is usual. A peer has at least this part of its size.
const USUAL: usize = 3;
const PEER_SIZE: f64 = 0.35;

#[derive(Clone, Debug)]
pub struct Recurrence {
    /// The largest of its spikes.
    pub example: Shift,
    pub count: usize,
    /// In seconds, if they keep one.
    pub period: Option<f64>,
}

/// Leaves the spikes that are news.
pub fn take_out(series: &Series, spikes: &mut Vec<Shift>) -> Vec<Recurrence> {
    spikes.sort_by(|a, b| area(b).total_cmp(&area(a)));
    let sums = running_sums(series.points.iter().map(|point| point.rate));
    let (mut found, mut explained) = (Vec::new(), Vec::<Range<usize>>::new());
    let peers = |spike: &Shift, explained: &[Range<usize>]| {
        let mut peers = peers(&sums, spike);
        peers.retain(|peer| !explained.iter().any(|it| overlaps(it, peer)));
        peers
    };
    let mut at = 0;
    while let Some(seed) = spikes.get(at).filter(|_| at < MAX_SEEDS).cloned() {
        let Some((period, slots)) = periodic(series, &seed, &peers(&seed, &explained)) else {
            at += 1;
            continue;
        };
        // Larger spikes have been tried, so they are no part of it. Nor is one that is much higher.
        let others = spikes.split_off(at).into_iter();
        spikes.extend(others.filter(|it| {
            let is_higher = it.to - it.from > 1.4 * (seed.to - seed.from) && it.during.len() >= 3;
            is_higher || !slots.iter().any(|(slot, _)| overlaps(slot, &it.during))
        }));
        found.push(Recurrence {
            example: seed,
            count: slots.iter().filter(|(_, is_met)| *is_met).count(),
            period: Some(period),
        });
        explained.extend(slots.into_iter().map(|(slot, _)| slot));
    }
    for (at, spike) in spikes.iter().enumerate() {
        let count = peers(spike, &explained).len();
        if count >= USUAL || at == MAX_SEEDS {
            found.push(Recurrence {
                example: spike.clone(),
                count: (count + 1).max(spikes.len() - at),
                period: None,
            });
            spikes.truncate(at);
            break;
        }
        explained.push(spike.during.clone());
    }
    found
}

fn area(spike: &Shift) -> f64 {
    (spike.to - spike.from) * spike.during.len() as f64
}

/// The other stretches as long as the spike that rise comparably over what is on both sides of
/// them, whether or not they were found themselves.
fn peers(sums: &[f64], spike: &Shift) -> Vec<Range<usize>> {
    // One that begins within a point spills into another.
    let (count, length) = (sums.len() - 1, spike.during.len() + 1);
    let mean = |range: Range<usize>| {
        (!range.is_empty()).then(|| (sums[range.end] - sums[range.start]) / range.len() as f64)
    };
    let excess = |start: usize| {
        let (end, flank) = (start + length, length.max(4));
        let flanks = [
            start.saturating_sub(flank)..start,
            end..count.min(end + flank),
        ];
        let around = flanks.into_iter().filter_map(mean).reduce(f64::max)?;
        let excess = (mean(start..end)? - around) * length as f64;
        (excess >= area(spike) * PEER_SIZE).then_some((excess, start..end))
    };
    let mut high = Vec::from_iter((0..(count + 1).saturating_sub(length)).filter_map(excess));
    high.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut is_taken = vec![false; count];
    is_taken[spike.during.clone()].fill(true);
    let free = high.into_iter().map(|(_, range)| range).filter(|range| {
        let is_free = !is_taken[range.clone()].contains(&true);
        is_free && {
            is_taken[range.clone()].fill(true);
            true
        }
    });
    free.collect()
}

type Slots = Vec<(Range<usize>, bool)>;

/// The period that the seed keeps with its peers, if chance would seldom line them up so well.
/// With it come the stretches in which the job was due, each with whether it was seen there.
fn periodic(series: &Series, seed: &Shift, peers: &[Range<usize>]) -> Option<(f64, Slots)> {
    let points = series.points;
    let middle =
        |range: &Range<usize>| (points[range.start].time + points[range.end - 1].time) / 2.0;
    let (origin, length) = (middle(&seed.during), seed.during.len() as f64 * series.step);
    let mut times = Vec::from_iter(peers.iter().map(middle));
    times.sort_by(|a, b| (a - origin).abs().total_cmp(&(b - origin).abs()));
    let span = points.len() as f64 * series.step;
    (1..)
        .zip(times.iter().take(MAX_TRIES))
        .find_map(|(tries, time)| {
            let period = (time - origin).abs();
            let slack = (1.5 * series.step).max(0.02 * period).max(length / 4.0);
            (period > length + slack).then_some(())?;
            let slot = |time: f64| {
                let [start, end] = [-1.0, 1.0].map(|side| time + side * (length / 2.0 + slack));
                points.partition_point(|it| it.time < start)
                    ..points.partition_point(|it| it.time <= end)
            };
            let (mut slots, mut ends) = (vec![(slot(origin), true)], [origin; 2]);
            for (end, direction) in ends.iter_mut().zip([-1.0, 1.0]) {
                let (mut due, mut misses) = (origin, 0);
                while misses < 2
                    && (due - origin).abs() < points[points.len() - 1].time - points[0].time
                {
                    due += direction * period;
                    let met = times.iter().find(|&&time| (time - due).abs() <= slack);
                    match met {
                        Some(&time) => (due, *end, misses) = (time, time, 0),
                        None => misses += usize::from(!slot(due).is_empty()),
                    }
                    slots.push((slot(due), met.is_some()));
                }
            }
            let met = slots.iter().filter(|(_, is_met)| *is_met).count();
            let due = slots.iter().filter(|(slot, _)| !slot.is_empty()).count();
            let by_chance = (times.len() - 1) as f64 * 2.0 * slack / span;
            // Each slot that was missed was one more try.
            let chance = by_chance.powi(met as i32 - 2) * (tries * (1 + due - met).pow(2)) as f64;
            let periods = ((ends[1] - ends[0]) / period).round();
            let is_kept = met >= 3 && met * 3 >= periods as usize * 2 && chance < 0.05;
            is_kept.then(|| ((ends[1] - ends[0]) / periods, slots))
        })
}
