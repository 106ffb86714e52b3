//! Finds the changes in how much each service uses.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::reading::{SERVICE, SelectionReader};
use super::series::{self, FEWEST_POINTS, MinDifference, Point, Shape, Shift, Thresholds, median};
use super::{Change, FALSE_ALARMS, Recurrence, length, overlaps};
use crate::query::{Bucket, Detail, Grid, Keys, Matcher, OTHER, Query, Timeline, Weight, ratio};

/// A day of windows of 10 s.
const MAX_POINTS: usize = 10_000;
const MAX_SERVICES: usize = 50;
const NODE: &str = "node";
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

pub struct Levels {
    pub step: Duration,
    /// Where the first point starts, and the last ends.
    pub span: Range<Timestamp>,
    /// Not yet explained.
    pub changes: Vec<Change>,
    /// Each service that was searched, with all its spikes.
    pub spikes: HashMap<String, Vec<Range<Timestamp>>>,
    pub notes: Vec<String>,
    timeline: Timeline,
}

impl Levels {
    pub fn search(reading: &SelectionReader, window: Duration) -> Result<Self> {
        let (mut timeline, end) = read(reading, window)?;
        let usual = median(timeline.buckets.iter().map(|it| it.duration.as_secs_f64()));
        // What was cut short, or lost, would pass for a dip.
        let lossy = lossy_steps(reading, &timeline)?;
        timeline.buckets.retain(|bucket| {
            bucket.duration.as_secs_f64() > usual / 3.0 && !lossy.contains(&bucket.start)
        });
        let (first, last) = (timeline.buckets.first(), timeline.buckets.last());
        let start = first.map_or(end, |it| it.start.max(reading.query.range.start));
        let mut levels = Self {
            step: timeline.step,
            span: start..last.map_or(end, |it| end.min(it.start + timeline.step)),
            changes: Vec::new(),
            spikes: HashMap::new(),
            notes: Vec::new(),
            timeline,
        };
        let count = levels.timeline.buckets.len();
        if !levels.is_searched() {
            let note = format!(
                "It takes {FEWEST_POINTS} windows to tell a change, and the range has {count}."
            );
            levels.notes.extend((count > 0).then_some(note));
            return Ok(levels);
        }
        if levels.timeline.buckets.iter().any(|it| it.other.count > 0) {
            levels.notes.push(format!(
                "Only the {MAX_SERVICES} largest services were searched; name another with --where."
            ));
        }
        let thresholds = levels.thresholds(reading.query.event.measures_time());
        for at in 0..levels.timeline.series.len() {
            levels.search_service(at, &thresholds);
        }
        Ok(levels)
    }

    pub fn is_searched(&self) -> bool {
        self.timeline.buckets.len() >= FEWEST_POINTS
    }

    fn thresholds(&self, is_time: bool) -> Thresholds {
        // An event that counts has no cores, so its thresholds are fractions of the selection's rate.
        let core = if is_time {
            1e9
        } else {
            self.per_second(&self.span, |it| total(it).value)
        };
        let size = |cores: f64, relative| MinDifference {
            absolute: cores * core,
            relative,
        };
        Thresholds {
            chance: FALSE_ALARMS / self.timeline.series.len() as f64,
            step: size(0.02, 0.1),
            climb: size(0.02, 0.2),
            spike: size(0.05, 0.2),
            spike_area: core,
        }
    }

    fn search_service(&mut self, at: usize, thresholds: &Thresholds) {
        let (service, buckets) = (&self.timeline.series[at], &self.timeline.buckets);
        let all: Weight = buckets.iter().map(|bucket| bucket.weights[at]).sum();
        let sample = ratio(all.value as f64, all.count as f64);
        let points = Vec::from_iter(buckets.iter().map(|bucket| {
            let seconds = bucket.duration.as_secs_f64();
            Point {
                time: bucket.start.as_second() as f64,
                rate: bucket.weights[at].value as f64 / seconds,
                quantum: sample / seconds,
            }
        }));
        let findings = series::search(&points, thresholds);
        let change = |shift: Shift, recurrence| Change {
            shape: shift.shape,
            service: service.clone(),
            during: match shift.shape {
                // It may lie in the point before, or in the point after.
                Shape::Step => self.times(shift.during.start - 1..shift.during.end + 1),
                _ => self.times(shift.during),
            },
            before: self.times(shift.before),
            after: self.times(shift.after),
            from: shift.from,
            to: shift.to,
            share: None,
            recurrence,
            cause: Default::default(),
            labels: Vec::new(),
        };
        let recurring = findings.recurrences.into_iter().map(|it| {
            let steps = |period: f64| (period / self.step.as_secs_f64()).round() as u32;
            let (count, period) = (it.count, it.period.map(|it| self.step * steps(it)));
            change(it.example, Some(Recurrence { count, period }))
        });
        let news = findings.shifts.into_iter().map(|shift| change(shift, None));
        let changes = Vec::from_iter(news.chain(recurring));
        let with_edges = |it: &Range<usize>| it.start.max(1) - 1..points.len().min(it.end + 1);
        let spikes = findings.spikes.iter().map(|it| self.times(with_edges(it)));
        let spikes = (service.clone(), spikes.collect());
        self.spikes.extend([spikes]);
        self.changes.extend(changes);
    }

    /// Takes at least one point.
    fn times(&self, points: Range<usize>) -> Range<Timestamp> {
        let [first, last] = [points.start, points.end - 1].map(|at| &self.timeline.buckets[at]);
        first.start.max(self.span.start)..(last.start + self.step).min(self.span.end)
    }

    /// A service's value for each second.
    pub fn rate(&self, service: &str, range: &Range<Timestamp>) -> f64 {
        let at = self.timeline.series.iter().position(|it| it == service);
        self.per_second(range, |bucket| at.map_or(0, |at| bucket.weights[at].value))
    }

    /// About how long it takes all services to have so many samples.
    pub fn time_for(&self, samples: f64) -> Duration {
        let steps =
            samples / self.per_second(&self.span, |it| total(it).count) / self.step.as_secs_f64();
        self.step * steps.clamp(1.0, MAX_POINTS as f64) as u32
    }

    fn per_second(&self, range: &Range<Timestamp>, of: impl Fn(&Bucket) -> u64) -> f64 {
        let buckets = self.timeline.buckets.iter();
        let buckets = buckets.filter(|it| overlaps(&(it.start..it.start + self.step), range));
        let seconds = buckets.clone().map(|it| it.duration.as_secs_f64()).sum();
        ratio(buckets.map(|it| of(it) as f64).sum(), seconds)
    }
}

fn total(bucket: &Bucket) -> Weight {
    bucket.weights.iter().copied().chain([bucket.other]).sum()
}

/// With a point for each window, as far as the range allows. Returns where the range ends.
fn read(reading: &SelectionReader, window: Duration) -> Result<(Timeline, Timestamp)> {
    let reader = reading.reader(reading.query)?;
    let grid = |step| Grid {
        buckets: MAX_POINTS,
        series: MAX_SERVICES,
        ..Grid::new(step, Some(SERVICE))
    };
    // In a short range it matters if the windows are shorter than was thought.
    let is_short = length(&reading.query.range) <= HOUR;
    let mut timeline = reader.timeline(grid(if is_short { Duration::ZERO } else { window }))?;
    if let Some(window) = timeline.longer_windows() {
        timeline = reader.timeline(grid(window))?;
    }
    Ok((timeline, reader.end()))
}

/// The starts of the steps that lost more than a tenth of their samples. Losses are those of whole
/// hosts, so they are weighed against all that the selection's hosts recorded, and not against the selection.
fn lossy_steps(reading: &SelectionReader, selected: &Timeline) -> Result<HashSet<Timestamp>> {
    let lossy = |timeline: &Timeline| {
        let steps = (timeline.buckets.iter()).filter(|it| it.lost * 10 > total(it).count);
        HashSet::from_iter(steps.map(|it| it.start))
    };
    let suspects = lossy(selected);
    if suspects.is_empty() || !reading.query.is_filtered() {
        return Ok(suspects);
    }
    let mut of_hosts = Query {
        focus: Vec::new(),
        ignore: Vec::new(),
        ..reading.query.clone()
    };
    of_hosts.matchers.retain(|it| it.key == NODE);
    let by_node = Detail::labels(Keys::only(&[NODE]));
    let by_node = reading.reader(reading.query)?.answer(by_node)?.profile;
    let nodes = Vec::from_iter(Weight::by_label(&by_node, NODE).into_keys());
    // One that runs on too many nodes to name them is weighed against the fleet.
    if !nodes.contains(&"") && !nodes.contains(&OTHER) {
        of_hosts.matchers.extend(Matcher::any_of(NODE, &nodes).ok());
    }
    Ok(lossy(&reading.reader(&of_hosts)?.timeline(Grid {
        buckets: MAX_POINTS,
        ..Grid::new(selected.step, None)
    })?))
}

/// Whether a change came an hour or a day earlier too, although the range is too short to show it.
pub fn recurrence_before(reading: &SelectionReader, change: &Change) -> Result<Option<Recurrence>> {
    let Some(kept) = reading.storage.status().kept else {
        return Ok(None);
    };
    let (start, end) = (
        change.before.start.min(change.after.start),
        change.before.end.max(change.after.end),
    );
    let came = |ago: Duration| {
        let rate = |range: &Range<Timestamp>| {
            reading.rate(&(range.start - ago..range.end - ago), &change.service)
        };
        let is_near = |rate: Option<f64>, own: f64| {
            rate.is_some_and(|rate| (rate - own).abs() < change.growth().abs() / 2.0)
        };
        anyhow::Ok(
            start.duration_since(kept.since).as_secs_f64() >= ago.as_secs_f64()
                && is_near(rate(&change.after)?, change.to)
                && is_near(rate(&change.before)?, change.from),
        )
    };
    for period in [HOUR, DAY]
        .into_iter()
        .filter(|&period| length(&(start..end)) < period)
    {
        // Once is enough only for the day's own rise and fall, which every service has.
        let needs_two = period == HOUR || change.shape == Shape::Spike;
        if came(period)? && (!needs_two || came(2 * period)?) {
            let period = Some(period);
            return Ok(Some(Recurrence { count: 1, period }));
        }
    }
    Ok(None)
}
