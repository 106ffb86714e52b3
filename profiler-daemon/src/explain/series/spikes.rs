//! Pairs each rise with the fall that undoes it, and takes what lies between them out of the
//! series, so that it hides nothing slower.

use std::ops::Range;

use super::edges::Edge;
use super::{MinDifference, Series};

/// An excursion is brief if it takes at most this part of the series.
const BRIEF: usize = 16;

/// Leaves the edges that last. A brief dip is taken out too, but is no finding: restarts and
/// contention make those all the time.
pub fn take_out(
    series: &mut Series,
    edges: &mut Vec<Edge>,
    spikes: &mut Vec<Range<usize>>,
    size: MinDifference,
) {
    let (count, brief) = (series.points.len(), (series.points.len() / BRIEF).max(2));
    // A jump within a point gives an edge on each side of it. That of the higher side stays.
    edges.dedup_by(|later, earlier| {
        let is_same = later.is_rise == earlier.is_rise && later.at - earlier.at == 1;
        earlier.at += usize::from(is_same && later.is_rise);
        is_same
    });
    loop {
        let jumps = Vec::from_iter((0..edges.len()).map(|at| levels(series, edges, at)));
        let pair = |at: usize, is_rise: bool| {
            let (first, second) = (edges[at], edges[at + 1]);
            let [there, back] = [at, at + 1].map(|at| (jumps[at][1] - jumps[at][0]).abs());
            let (length, returns) = (
                second.at - first.at,
                there.min(back) > there.max(back) / 2.0,
            );
            let fits = match is_rise {
                true => length <= brief || (returns && length <= count * 3 / 5),
                false => length <= brief,
            };
            let is_pair = first.is_rise == is_rise && second.is_rise != is_rise && fits;
            is_pair.then_some((length, at, returns))
        };
        let shortest = |is_rise| {
            (1..edges.len())
                .filter_map(|at| pair(at - 1, is_rise))
                .min()
        };
        let Some((_, at, returns)) = shortest(true).or_else(|| shortest(false)) else {
            break;
        };
        let (first, second) = (edges[at], edges[at + 1]);
        let (from, to) = (jumps[at][0], jumps[at + 1][1]);
        let rest = (!returns && size.separates(from, to)).then_some(Edge {
            is_rise: to > from,
            ..first
        });
        edges.splice(at..at + 2, rest);
        remove(series, first.at..second.at, first.is_rise, spikes);
    }
    // The end of the series may have cut a spike or a dip in two.
    let cut = |length, is_high| length <= if is_high { 2 * brief } else { 2 };
    if let Some(first) = edges.first().copied().filter(|it| cut(it.at, !it.is_rise)) {
        edges.remove(0);
        remove(series, 0..first.at, !first.is_rise, spikes);
    }
    if let Some(last) = edges.pop_if(|it| cut(count - it.at, it.is_rise)) {
        remove(series, last.at..count, last.is_rise, spikes);
    }
}

/// The rates just before and just after an edge.
fn levels(series: &Series, edges: &[Edge], at: usize) -> [f64; 2] {
    let near = &edges[at.saturating_sub(1)..edges.len().min(at + 2)];
    let limits = Vec::from_iter(near.iter().map(|edge| edge.at..edge.at));
    let flanks = series.flanks(&(edges[at].at..edges[at].at), &limits, 8 * edges[at].scale);
    flanks.map(|points| series.mean(points.iter().copied()))
}

/// A spike takes in those that are a good part of it, such as its own top.
fn remove(
    series: &mut Series,
    mut range: Range<usize>,
    is_spike: bool,
    spikes: &mut Vec<Range<usize>>,
) {
    // The points beside it have a part of it.
    (series.kept).retain(|&at| at + 1 < range.start || at > range.end);
    if is_spike {
        let length = range.len();
        let is_part = |it: &mut Range<usize>| {
            it.start <= range.end + 1 && it.end + 1 >= range.start && it.len() * 8 >= length
        };
        for part in Vec::from_iter(spikes.extract_if(.., is_part)) {
            range = range.start.min(part.start)..range.end.max(part.end);
        }
        spikes.push(range);
    }
}
