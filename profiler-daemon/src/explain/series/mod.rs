//! Finds the spikes, steps and climbs in one series of rates. It knows nothing of profiles.
//!
//! A shift must stand out against three things: the noise of sampling, which is known; the series'
//! own variation, which is estimated around the shift; and the number of places that were tried.
//! `docs/internals/explain.md` has the method.

mod edges;
mod ramp;
mod recurrence;
mod regression;
mod spikes;

use std::ops::Range;

use edges::Edge;
use recurrence::Recurrence;

/// Fewer points say too little about their own variation.
pub const FEWEST_POINTS: usize = 8;
/// The points, or means of several, that one fit looks at.
const FITTED: usize = 48;
/// Each scale has batches this many times as long as the one before.
const SCALE_FACTOR: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// In seconds. Points are in order, and may have gaps between them.
    pub time: f64,
    pub rate: f64,
    /// What one sample adds to the rate.
    pub quantum: f64,
}

/// What is worth telling.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// The chance of a false alarm in this series.
    pub chance: f64,
    pub step: MinDifference,
    pub climb: MinDifference,
    pub spike: MinDifference,
    /// The least that a spike's height times its seconds must come to.
    pub spike_area: f64,
}

/// The least difference between two rates.
#[derive(Clone, Copy, Debug)]
pub struct MinDifference {
    pub absolute: f64,
    /// As a part of the higher one.
    pub relative: f64,
}

impl MinDifference {
    pub fn separates(self, a: f64, b: f64) -> bool {
        (a - b).abs() >= self.absolute.max(self.relative * a.max(b))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It rose and came back.
    Spike,
    /// It rose or fell at once, and stayed.
    Step,
    /// It rose or fell over a good part of the series.
    Climb,
}

/// Ranges are of points.
#[derive(Clone, Debug)]
pub struct Shift {
    pub shape: Shape,
    /// When it happened. That of a step may be empty, since it lies between two points.
    pub during: Range<usize>,
    /// What to compare, to see it. For a spike, `after` is the spike itself.
    pub before: Range<usize>,
    pub after: Range<usize>,
    /// The rates in those two.
    pub from: f64,
    pub to: f64,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub shifts: Vec<Shift>,
    pub recurrences: Vec<Recurrence>,
    /// All spikes, also those that recur or are too small to tell.
    pub spikes: Vec<Range<usize>>,
}

pub fn search(points: &[Point], thresholds: &Thresholds) -> Findings {
    let mut series = Series::new(points);
    let scales = std::iter::successors(Some(1), |&scale| {
        (scale * FITTED < points.len())
            .then(|| (scale * SCALE_FACTOR).min(points.len().div_ceil(FITTED)))
    });
    let scales = Vec::from_iter(scales);
    // Half of the chance is for the edges, and half for the ramps.
    let chance = thresholds.chance / 2.0;
    let (mut edges, mut spikes) = (Vec::new(), Vec::new());
    for &scale in &scales {
        let chance = chance / scales.len() as f64;
        edges::add(&series, (scale, chance), thresholds.step, &mut edges);
        spikes::take_out(&mut series, &mut edges, &mut spikes, thresholds.step);
    }
    let bounds = Vec::from_iter(edges.iter().map(|edge| edge.at));
    // A step may take a few points, as a rolling deploy does.
    let is_one = |a: &Edge, b: &Edge| {
        a.is_rise == b.is_rise
            && b.at - a.at <= (2 * a.scale.max(b.scale)).max(points.len() / FITTED)
    };
    let steps = edges
        .chunk_by(is_one)
        .map(|it| (Shape::Step, it[0].at..it[it.len() - 1].at));
    let mut lasting = Vec::from_iter(steps);
    let net = (series.between(&bounds)).map(|stretch| ramp::net_rise(&series, stretch));
    let net = net.sum();
    for stretch in series.between(&bounds) {
        let chance = chance * stretch.len() as f64 / points.len() as f64;
        lasting.extend(ramp::find(&series, (stretch, net), chance, thresholds));
    }
    lasting.sort_by_key(|(_, during)| during.start);

    let mut findings = Findings {
        spikes: spikes.clone(),
        ..Findings::default()
    };
    let limits = Vec::from_iter(lasting.iter().map(|(_, during)| during.clone()));
    for (shape, during) in lasting {
        let shift = series.lasting_shift(shape, during, &limits);
        let size = if shape == Shape::Step {
            thresholds.step
        } else {
            thresholds.climb
        };
        let has_sides = !shift.before.is_empty() && !shift.after.is_empty();
        let is_told = has_sides && size.separates(shift.from, shift.to);
        findings.shifts.extend(is_told.then_some(shift));
    }
    let mut spikes = Vec::from_iter(
        spikes
            .into_iter()
            .filter_map(|it| series.spike(it, &limits)),
    );
    spikes.retain(|spike| {
        let area = (spike.to - spike.from) * spike.during.len() as f64 * series.step;
        area >= thresholds.spike_area && thresholds.spike.separates(spike.from, spike.to)
    });
    findings.recurrences = recurrence::take_out(&series, &mut spikes);
    findings.shifts.extend(
        spikes
            .into_iter()
            .map(|spike| series.open_ended_as_step(spike)),
    );
    findings
}

/// Points, of which those in spikes and dips are taken out one by one.
struct Series<'a> {
    points: &'a [Point],
    /// The square roots of the rates, on which sampling has the same noise at every level.
    roots: Vec<f64>,
    /// The points that are left, in order.
    kept: Vec<usize>,
    /// The usual time from one point to the next.
    step: f64,
}

/// The mean of some points' roots, and its variance from sampling alone.
#[derive(Clone, Copy)]
struct Batch {
    root: f64,
    variance: f64,
}

impl<'a> Series<'a> {
    fn new(points: &'a [Point]) -> Self {
        // Anscombe's offset keeps that noise even where there are few samples.
        let offset = 0.375 * median(points.iter().map(|point| point.quantum));
        Self {
            points,
            roots: points.iter().map(|it| (it.rate + offset).sqrt()).collect(),
            kept: (0..points.len()).collect(),
            step: median(points.windows(2).map(|pair| pair[1].time - pair[0].time)),
        }
    }

    fn batch(&self, points: &[usize]) -> Batch {
        let count = points.len() as f64;
        let quanta = points.iter().map(|&at| self.points[at].quantum);
        Batch {
            root: points.iter().map(|&at| self.roots[at]).sum::<f64>() / count,
            variance: quanta.sum::<f64>() / 4.0 / (count * count),
        }
    }

    fn kept_in(&self, range: Range<usize>) -> &[usize] {
        let [start, end] = [range.start, range.end].map(|at| self.rank(at));
        &self.kept[start..end.max(start)]
    }

    /// Where a point is among those that are kept.
    fn rank(&self, at: usize) -> usize {
        self.kept.partition_point(|&it| it < at)
    }

    /// Whether a long spike was taken out near a point. What drifted under it looks like a jump.
    fn is_seam(&self, at: usize, scale: usize) -> bool {
        let rank = self.rank(at);
        let near =
            &self.kept[rank.saturating_sub(2 * scale)..self.kept.len().min(rank + 2 * scale)];
        near.windows(2).any(|pair| pair[1] - pair[0] > 4 * scale)
    }

    /// The kept points from each bound to the next.
    fn between(&self, bounds: &[usize]) -> impl Iterator<Item = &[usize]> {
        let all = [&[0], bounds, &[self.points.len()]].concat();
        (1..all.len()).map(move |at| self.kept_in(all[at - 1]..all[at]))
    }

    fn mean(&self, points: impl Iterator<Item = usize> + Clone) -> f64 {
        let count = points.clone().count().max(1);
        points.map(|at| self.points[at].rate).sum::<f64>() / count as f64
    }

    /// Up to `most` kept points on each side of `during`, which reach into no other of `limits`.
    fn flanks(&self, during: &Range<usize>, limits: &[Range<usize>], most: usize) -> [&[usize]; 2] {
        let others = || limits.iter().filter(|it| *it != during);
        let start = others()
            .map(|it| it.end)
            .filter(|&end| end < during.start)
            .max();
        let end = others()
            .map(|it| it.start)
            .filter(|&start| start > during.end)
            .min();
        let before = self.kept_in(start.unwrap_or(0)..during.start);
        let after = self.kept_in(during.end..end.unwrap_or(usize::MAX));
        [
            &before[before.len().saturating_sub(most)..],
            &after[..after.len().min(most)],
        ]
    }

    fn lasting_shift(&self, shape: Shape, during: Range<usize>, limits: &[Range<usize>]) -> Shift {
        // Near enough that a daily cycle adds little.
        let most = (self.points.len() / 24).max(FITTED / 4);
        // A climb may have no flat ends.
        let end = if shape == Shape::Climb {
            (during.len() / 8).max(1)
        } else {
            0
        };
        let inner = during.start + end..during.end - end;
        let others = Vec::from_iter(limits.iter().filter(|it| **it != during).cloned());
        let [before, after] = self.flanks(&inner, &others, most);
        self.shift(shape, during, before, after)
    }

    /// Against what came before it or, at the start of the series, after it.
    fn spike(&self, during: Range<usize>, limits: &[Range<usize>]) -> Option<Shift> {
        let [before, after] = self.flanks(&during, limits, (2 * during.len()).max(FITTED / 4));
        let base = if before.len() >= after.len().min(3) {
            before
        } else {
            after
        };
        let inside = Vec::from_iter(during.clone());
        let spike = (!base.is_empty()).then(|| self.shift(Shape::Spike, during, base, &inside));
        spike.filter(|spike| spike.to > spike.from)
    }

    fn shift(
        &self,
        shape: Shape,
        during: Range<usize>,
        before: &[usize],
        after: &[usize],
    ) -> Shift {
        // A range must have no spike in it. Of the runs between them, the longest is taken.
        let span = |points: &[usize]| {
            let run = points
                .chunk_by(|a, b| a + 1 == *b)
                .max_by_key(|run| run.len());
            run.map_or(during.start..during.start, |run| run[0]..run[0] + run.len())
        };
        Shift {
            shape,
            before: span(before),
            after: span(after),
            from: self.mean(before.iter().copied()),
            to: self.mean(after.iter().copied()),
            during,
        }
    }

    /// What is high for some time at one end of the series has not been seen to come and go.
    fn open_ended_as_step(&self, spike: Shift) -> Shift {
        let Range { start, end } = spike.during;
        let shape = Shape::Step;
        match spike.during.len() {
            ..3 => spike,
            _ if end == self.points.len() => Shift {
                shape,
                during: start..start,
                ..spike
            },
            _ if start == 0 => Shift {
                shape,
                during: end..end,
                before: spike.after,
                after: spike.before,
                from: spike.to,
                to: spike.from,
            },
            _ => spike,
        }
    }
}

/// 0 of nothing.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    match values.len() {
        0 => 0.0,
        count => *values.select_nth_unstable_by(count / 2, f64::total_cmp).1,
    }
}

pub fn overlaps<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}
