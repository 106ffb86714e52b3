//! Finds the one way in which a stretch without jumps moves from a level to another: by a climb,
//! or by a step that is too small to stand out from its neighbours alone.

use std::ops::Range;

use super::edges::{locate, running_sums};
use super::regression::{Regression, critical_score};
use super::{Batch, FEWEST_POINTS, FITTED, Series, Shape, Thresholds};

/// Against a random walk no climb would stand out, so noise is taken to fade within this part of
/// the stretch.
const LONGEST_MEMORY: f64 = 0.25;

/// How much higher a stretch ends than it begins.
pub fn net_rise(series: &Series, stretch: &[usize]) -> f64 {
    let end = (stretch.len() / 16).max(2).min(stretch.len());
    let [first, last] = [&stretch[..end], &stretch[stretch.len() - end..]];
    series.mean(last.iter().copied()) - series.mean(first.iter().copied())
}

/// `net` is the [`net_rise`] of all stretches together, and `chance` that of a false alarm.
pub fn find(
    series: &Series,
    (stretch, net): (&[usize], f64),
    chance: f64,
    thresholds: &Thresholds,
) -> Option<(Shape, Range<usize>)> {
    (stretch.len() >= FEWEST_POINTS).then_some(())?;
    let scale = stretch.len().div_ceil(FITTED);
    let batches = Vec::from_iter(stretch.chunks(scale).map(|points| series.batch(points)));
    let count = batches.len();
    let ramp = best_ramp(&batches);
    let term = Vec::from_iter((0..count).map(|at| height(&ramp, at)));
    let rate = |batches: &[Batch]| {
        batches.iter().map(|it| it.root * it.root).sum::<f64>() / batches.len() as f64
    };
    let [from, to] = [&batches[..ramp.start], &batches[ramp.end..]].map(rate);
    thresholds.step.separates(from, to).then_some(())?;

    // One swing of a cycle is a ramp too, but a whole cycle ends where it began.
    (net / (to - from) > 0.5).then_some(())?;

    let most = 1.0 - 1.0 / (LONGEST_MEMORY * count as f64);
    let correlations = [0.0, 0.3, 0.6, 0.85, 1.0].map(|part| part * most);
    let regression = Regression::new(&batches, vec![vec![1.0; count], term], &correlations);
    let critical = critical_score(chance / count as f64);
    (regression.scores(&[0, 1], 1)).find(|&(score, _)| score > critical)?;
    let [start, end] = [ramp.start, ramp.end].map(|batch| batch * scale);
    if ramp.len() >= (count / 8).max(3) {
        return Some((Shape::Climb, stretch[start]..stretch[end]));
    }
    let reach = start.saturating_sub(4 * scale)..stretch.len().min(end + 4 * scale);
    let splits = start + 1 - scale - reach.start..end + scale - reach.start;
    let at = locate(series, &stretch[reach], splits, to > from);
    (!series.is_seam(at, scale)).then_some((Shape::Step, at..at))
}

/// From 0 before the ramp to 1 after it.
fn height(ramp: &Range<usize>, at: usize) -> f64 {
    ((at as f64 + 1.0 - ramp.start as f64) / (ramp.len() + 1) as f64).clamp(0.0, 1.0)
}

/// The batches between the two levels. A step is preferred unless a slope fits clearly better.
fn best_ramp(batches: &[Batch]) -> Range<usize> {
    let count = batches.len();
    let mean = batches.iter().map(|batch| batch.root).sum::<f64>() / count as f64;
    let deviations = || batches.iter().map(|batch| batch.root - mean);
    let sums = running_sums(deviations());
    let moments = running_sums((0..).zip(deviations()).map(|(at, it)| f64::from(at) * it));
    let explained = |ramp: &Range<usize>| {
        let (Range { start, end }, length) = (ramp.clone(), ramp.len() as f64);
        let (inside, after) = (sums[end] - sums[start], (count - end) as f64);
        let sloped = moments[end] - moments[start] + (1.0 - start as f64) * inside;
        let product = sloped / (length + 1.0) - sums[end];
        let squares = after + length * (2.0 * length + 1.0) / (6.0 * (length + 1.0));
        product * product / (squares - (after + length / 2.0).powi(2) / count as f64)
    };
    let best = |ramps: &mut dyn Iterator<Item = Range<usize>>| {
        let scored = ramps.map(|ramp| (explained(&ramp), ramp));
        scored
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or((0.0, 1..1))
    };
    let step = best(&mut (3..count - 2).map(|at| at..at));
    let slope =
        best(&mut (1..count).flat_map(|start| (start + 1..count).map(move |end| start..end)));
    let noise = (deviations().map(|it| it * it).sum::<f64>() - slope.0) / count as f64;
    if slope.0 - step.0 > 6.0 * noise {
        slope.1
    } else {
        step.1
    }
}
