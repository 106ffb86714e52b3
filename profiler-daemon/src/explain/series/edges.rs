//! Finds the places at which a series jumps, at one scale of time.
//!
//! The series is cut into overlapping pieces. Each is fitted by a line with a few jumps, and a jump
//! stays if the fit is much worse without it. So variation is judged near the jump, and at its scale.

use std::ops::Range;

use super::regression::{Regression, critical_score};
use super::{Batch, FEWEST_POINTS, FITTED, MinDifference, Series, median};

/// Up to a random walk, against which only a sudden jump stands out.
const CORRELATIONS: [f64; 5] = [0.0, 0.3, 0.6, 0.85, 0.99];
/// The terms of the line, which come before those of the jumps.
const LINE: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// The first point after it.
    pub at: usize,
    pub is_rise: bool,
    /// How many points made one batch when it was found.
    pub scale: usize,
}

/// Adds those that are new to `edges`, which stay in order.
pub fn add(
    series: &Series,
    (scale, chance): (usize, f64),
    size: MinDifference,
    edges: &mut Vec<Edge>,
) {
    let groups = Vec::from_iter(series.kept.chunks(scale));
    let batches = Vec::from_iter(groups.iter().map(|points| series.batch(points)));
    let count = batches.len();
    if count < FEWEST_POINTS {
        return;
    }
    let critical = critical_score(chance / (2 * count) as f64);
    // Each piece answers for its middle, where it has both sides of a jump.
    for own in (0..count).step_by(FITTED / 2) {
        let start = own
            .saturating_sub(FITTED / 4)
            .min(count.saturating_sub(FITTED));
        let piece = &batches[start..count.min(start + FITTED)];
        // A long series has coarser scales, at which a jump that is faint here is sudden.
        if count > 4 * FITTED && !has_sudden_jump(piece) {
            continue;
        }
        let jumps = fit(piece, critical, size);
        let bounds = [&[0], &jumps[..], &[piece.len()]].concat();
        for near in bounds.windows(3) {
            let [before, jump, after] = [0, 1, 2].map(|at| start + near[at]);
            if !(own..own + FITTED / 2).contains(&jump) {
                continue;
            }
            let reach = before.max(jump.saturating_sub(4))..after.min(jump + 4);
            let is_rise = mean(&batches[jump..reach.end]) > mean(&batches[reach.start..jump]);
            let points = groups[reach.clone()].concat();
            let first = (jump - reach.start) * scale;
            let at = locate(series, &points, first + 1 - scale..first + scale, is_rise);
            let is_known = |edge: &Edge| {
                edge.scale < scale
                    && edge.is_rise == is_rise
                    && series.rank(edge.at).abs_diff(series.rank(at)) < 2 * scale
            };
            if !edges.iter().any(is_known) && !series.is_seam(at, scale) {
                edges.push(Edge { at, is_rise, scale });
            }
        }
    }
    edges.sort_by_key(|edge| edge.at);
}

/// A quick look, which spares most pieces their fit.
fn has_sudden_jump(piece: &[Batch]) -> bool {
    let moves = |by: usize| {
        piece
            .windows(by + 1)
            .map(move |it| (it[by].root - it[0].root).abs())
    };
    // The median size of a normal variable is 0.67 of its standard deviation.
    let noise = (median(moves(1)) / 0.67).max((2.0 * piece[0].variance).sqrt());
    moves(1).chain(moves(2)).any(|size| size > 3.7 * noise)
}

fn mean(batches: &[Batch]) -> f64 {
    batches.iter().map(|batch| batch.root).sum::<f64>() / batches.len() as f64
}

/// The first point after the split, among `splits`, that parts `points` best.
pub fn locate(series: &Series, points: &[usize], splits: Range<usize>, is_rise: bool) -> usize {
    let sums = running_sums(points.iter().map(|&at| series.roots[at]));
    let (count, total) = (points.len() as f64, sums[points.len()]);
    let contrast = |&split: &usize| {
        let before = split as f64;
        let rise = (total * before / count - sums[split]) / (before * (count - before)).sqrt();
        if is_rise { rise } else { -rise }
    };
    let splits = splits.start.max(1)..splits.end.min(points.len());
    points[splits
        .max_by(|a, b| contrast(a).total_cmp(&contrast(b)))
        .unwrap_or(0)]
}

pub fn running_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let sums = values.scan(0.0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}

/// The batches before which the piece jumps, in order.
fn fit(piece: &[Batch], critical: f64, size: MinDifference) -> Vec<usize> {
    let rates = || piece.iter().map(|batch| batch.root * batch.root);
    if !size.separates(
        rates().fold(f64::MAX, f64::min),
        rates().fold(0.0, f64::max),
    ) {
        return Vec::new();
    }
    let jumps = propose(piece, critical);
    if jumps.is_empty() {
        return jumps;
    }
    let term = |value: &dyn Fn(usize) -> f64| Vec::from_iter((0..piece.len()).map(value));
    let line = [term(&|_| 1.0), term(&|at| at as f64 / piece.len() as f64)];
    let steps = jumps.iter().map(|&jump| term(&|at| f64::from(at >= jump)));
    let regression = Regression::new(
        piece,
        line.into_iter().chain(steps).collect(),
        &CORRELATIONS,
    );
    // The weakest goes first, so the last are judged against all that is left unexplained.
    let mut terms = Vec::from_iter(0..LINE + jumps.len());
    while let Some((score, weakest)) =
        (regression.scores(&terms, LINE)).min_by(|a, b| a.0.total_cmp(&b.0))
        && score < critical
    {
        terms.retain(|&term| term != weakest);
    }
    terms[LINE..]
        .iter()
        .map(|term| jumps[term - LINE])
        .collect()
}

/// The ends of the stretches that differ most from what is around them, if they would pass even
/// against the noise that they leave.
fn propose(piece: &[Batch], critical: f64) -> Vec<usize> {
    let sums = running_sums(piece.iter().map(|batch| batch.root));
    let whole = mean(piece);
    let mut unexplained: f64 = piece.iter().map(|it| (it.root - whole).powi(2)).sum();
    let (mut bounds, mut largest) = (vec![0, piece.len()], 0.0_f64);
    for _ in 0..(piece.len() / 8).max(1) {
        let mut best = (0.0, [0, 0]);
        for part in bounds.windows(2) {
            let (count, total) = ((part[1] - part[0]) as f64, sums[part[1]] - sums[part[0]]);
            for start in part[0]..part[1] {
                for end in start + 1..=part[1] - usize::from(start == part[0]) {
                    let inside = (end - start) as f64;
                    let excess = sums[end] - sums[start] - total * inside / count;
                    let gain = excess * excess * count / (inside * (count - inside));
                    if gain > best.0 {
                        best = (gain, [start, end]);
                    }
                }
            }
        }
        (unexplained, largest) = (unexplained - best.0, largest.max(best.0));
        bounds.extend(best.1);
        bounds.sort_unstable();
        bounds.dedup();
    }
    let noise = unexplained.max(piece.iter().map(|batch| batch.variance).sum());
    match largest > critical * critical * noise / piece.len() as f64 {
        true => bounds[1..bounds.len() - 1].to_vec(),
        false => Vec::new(),
    }
}
