//! Finds the services whose resident memory keeps growing, and in each the process to capture.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::reading::{SERVICE, SelectionReader};
use crate::profile::Event;
use crate::query::{Detail, Grid, Keys, Query, Storage, StorageReader, Timeline, ratio};

const STEPS: u64 = 60;
/// The largest are searched.
const MAX_SERVICES: usize = 100;
const MAX_REPORTED: usize = 3;
/// The least growth that counts: in KiB, and as a part of the size.
const LEAST_GROWTH: f64 = 16.0 * 1024.0;
const LEAST_PART: f64 = 0.05;

#[derive(Debug)]
pub struct MemoryGrowth {
    pub service: String,
    pub rise: Rise,
    /// The one that grew most, if any did.
    pub process: Option<Process>,
}

/// Its node and its id.
type Process = (String, u32);
type Sizes = BTreeMap<Process, f64>;

/// Sizes are in KiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub since: Timestamp,
    pub from: f64,
    pub to: f64,
}

impl Rise {
    fn growth(&self) -> f64 {
        self.to - self.from
    }
}

/// Takes the range and the labels of `query`, whatever its event. `None` if that has too few readings.
pub fn growing_memory(storage: &dyn Storage, query: &Query) -> Result<Option<Vec<MemoryGrowth>>> {
    let Some(kept) = storage.status().kept else {
        return Ok(None);
    };
    let (event, range) = (Event::resident(), &query.range);
    let length = (range.end.min(kept.until)).duration_since(range.start.max(kept.since));
    let step = Duration::from_secs((length.as_secs().max(1) as u64).div_ceil(STEPS));
    let query = Query {
        matchers: query.matchers.clone(),
        ..Query::of_event(&event, range.clone())
    };
    let timeline = by_service(&*storage.reader(&query)?, step)?;
    if timeline.buckets.len() < 3 {
        return Ok(None);
    }
    let reading = SelectionReader {
        storage,
        query: &query,
    };
    let last = timeline.buckets.last().map_or(range.end, |it| it.start);
    let locate = |(service, rise): (String, Rise)| {
        // A fleet has sums only by service, so processes are read for these two steps alone.
        let ends = [rise.since, last]
            .map(|start| start.max(range.start)..range.end.min(start + timeline.step));
        let [before, after] = ends.map(|range| process_sizes(&reading, &range, &service));
        Ok(MemoryGrowth {
            process: most_grown(&before?, after?, rise.growth()),
            service,
            rise,
        })
    };
    let rises = largest_rises(&timeline).into_iter();
    Result::from_iter(rises.take(MAX_REPORTED).map(locate)).map(Some)
}

/// In steps no shorter than a reading. A shorter one could hold only the first reading of a node that
/// has just started, and so make the whole fleet seem to have shrunk.
fn by_service(reader: &dyn StorageReader, step: Duration) -> Result<Timeline> {
    let read = |step| {
        reader.timeline(Grid {
            series: MAX_SERVICES,
            ..Grid::new(step, Some(SERVICE))
        })
    };
    let timeline = read(step)?;
    let lengths = timeline
        .buckets
        .iter()
        .map(|it| it.duration.as_secs_f64().round() as u64);
    match lengths.max().map(Duration::from_secs) {
        Some(longest) if longest > step && step < Duration::from_mins(1) => read(longest),
        _ => Ok(timeline),
    }
}

fn process_sizes(
    reading: &SelectionReader,
    range: &Range<Timestamp>,
    service: &str,
) -> Result<Sizes> {
    let reader = reading.reader(&reading.part(range, Some(service))?)?;
    let profile = reader
        .answer(Detail::labels(Keys::only(&["node", "pid"])))?
        .profile;
    let sizes = profile.samples.iter().filter_map(|sample| {
        let labels = profile.labels(sample.labels);
        let process = (
            labels.get("node").to_owned(),
            labels.get("pid").parse().ok()?,
        );
        Some((
            process,
            ratio(sample.value as f64, profile.header.duration.as_secs_f64()),
        ))
    });
    Ok(sizes.collect())
}

/// One that `before` lacks was too small to keep its id, or is new. It counts if it has most of the
/// service's `growth`, which one of several new workers has not.
fn most_grown(before: &Sizes, after: Sizes, growth: f64) -> Option<Process> {
    let grown = after.into_iter().filter_map(|(process, to)| {
        let (from, least) =
            (before.get(&process)).map_or((0.0, growth / 2.0), |&from| (from, LEAST_PART * from));
        (to - from > least).then_some((to - from, process))
    });
    grown.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
}

/// When a step began, and the mean size in it.
type Point = (Timestamp, f64);

fn largest_rises(timeline: &Timeline) -> Vec<(String, Rise)> {
    let named = (timeline.series.iter().enumerate()).filter(|(_, name)| !name.is_empty());
    let mut rises = Vec::from_iter(named.filter_map(|(at, name)| {
        let points = timeline.buckets.iter().map(|bucket| {
            let size = ratio(
                bucket.weights[at].value as f64,
                bucket.duration.as_secs_f64(),
            );
            (bucket.start, size)
        });
        Some((name.clone(), steady_rise(&Vec::from_iter(points))?))
    }));
    rises.sort_by(|a, b| b.1.growth().total_cmp(&a.1.growth()));
    rises
}

/// The points since it last appeared or lost half of its size, as at a restart. The step in which
/// that happened is a mean of two lives, and is left out.
fn latest_life(points: &[Point]) -> &[Point] {
    let begins = |pair: &[Point]| pair[0].1 == 0.0 || pair[1].1 < pair[0].1 / 2.0;
    &points[points.windows(2).rposition(begins).map_or(0, |at| at + 2)..]
}

/// A collected heap swings, and a cache fills and then stays. So what must rise is the lowest size,
/// from each third of the time to the next, and by a fair part of the whole rise each time.
fn steady_rise(points: &[Point]) -> Option<Rise> {
    let life = latest_life(points);
    let lowest = |third: usize| {
        let part = &life[third * life.len() / 3..(third + 1) * life.len() / 3];
        part.iter().map(|&(_, size)| size).reduce(f64::min)
    };
    let [first, second, third] = [lowest(0)?, lowest(1)?, lowest(2)?];
    let is_steady = (second - first).min(third - second) >= (third - first) / 5.0;
    let is_large = third - first >= LEAST_GROWTH.max(LEAST_PART * first);
    let (&(since, from), &(_, to)) = life.first().zip(life.last())?;
    (is_steady && is_large && to > from).then_some(Rise { since, from, to })
}

#[test]
fn only_a_size_that_keeps_rising_is_growth() {
    let of = |size: fn(usize) -> usize| {
        let point = |at: usize| (Timestamp::UNIX_EPOCH, (size(at) << 10) as f64);
        let rise = steady_rise(&Vec::from_iter((0..60).map(point)))?;
        Some([rise.from, rise.to].map(|size| size as usize >> 10))
    };
    assert_eq!(of(|at| 100 + 2 * at), Some([100, 218]));
    // A leak under a collector's swings, one after a restart, and one in a new service.
    assert_eq!(of(|at| 500 + 3 * at + 40 * (at % 5)), Some([500, 837]));
    assert_eq!(of(|at| 100 + 10 * (at % 40)), Some([110, 290]));
    assert_eq!(of(|at| 9 * at.saturating_sub(40)), Some([18, 171]));
    assert_eq!(of(|at| 500 + 40 * (at % 5)), None);
    // A cache that has filled, one step up, a service that is new, and one that has ended.
    assert_eq!(of(|at| 100 + 30 * at.min(15)), None);
    assert_eq!(of(|at| 100 + 300 * usize::from(at > 30)), None);
    assert_eq!(of(|at| 300 * usize::from(at > 30)), None);
    assert_eq!(of(|at| (100 + 9 * at) * usize::from(at < 55)), None);
    // Too little to matter: in bytes, and beside its size.
    assert_eq!(of(|at| 10 + at / 4), None);
    assert_eq!(of(|at| 10_000 + 2 * at), None);
}

#[test]
fn the_process_to_capture_is_one_that_grew_and_not_one_of_several_new_ones() {
    let of = |before: &[(u32, f64)], after: &[(u32, f64)]| {
        let sizes = |all: &[(u32, f64)]| {
            all.iter()
                .map(|&(pid, it)| ((String::new(), pid), it))
                .collect()
        };
        most_grown(&sizes(before), sizes(after), 300.0).map(|(_, pid)| pid)
    };
    assert_eq!(
        of(&[(1, 900.0), (2, 10.0)], &[(1, 910.0), (2, 300.0)]),
        Some(2)
    );
    assert_eq!(of(&[(1, 900.0)], &[(1, 900.0), (2, 303.0)]), Some(2));
    assert_eq!(
        of(&[(1, 100.0)], &[1, 2, 3, 4].map(|pid| (pid, 100.0))),
        None
    );
}
