//! Finds when a selection changed, and who and what changed.
//!
//! `levels` looks at each service's cores, and `shares` at how it divides them among its functions.
//! Both hand their series to `series`. For each change that is found, `cause` finds the call path
//! and `labels` the labels. `memory` looks at resident memory on its own.
//! `docs/internals/explain.md` has the method. Everything here blocks.

mod callers;
mod cause;
mod labels;
mod levels;
mod memory;
mod reading;
mod series;
mod shares;
#[cfg(any(test, feature = "internals"))]
pub mod simulation;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::query::{Query, Storage};
use levels::Levels;
use reading::SelectionReader;
use series::overlaps;

pub use cause::Cause;
pub use labels::Distinction;
pub use memory::{MemoryGrowth, growing_memory};
pub use series::Shape;

/// The chance that noise alone gives a change, in all services together. `levels` and `shares` each
/// have this much.
const FALSE_ALARMS: f64 = 0.01;
/// Load comes and goes. Where all of a service changed alike, by less than this part of it, that is
/// its own variation.
const USUAL_SWING: f64 = 0.3;
/// The most that are explained of what recurs.
const MAX_RECURRING: usize = 5;

#[derive(Debug, Default)]
pub struct Explanation {
    /// Largest first.
    pub changes: Vec<Change>,
    pub omitted: usize,
    /// What is usual for its service, and so no change.
    pub recurring: Vec<Change>,
    /// The time that one point of a series stood for. Zero if the range was too short to search.
    pub step: Duration,
    pub notes: Vec<String>,
}

/// Rates are values for each second.
#[derive(Clone, Debug)]
pub struct Change {
    pub shape: Shape,
    pub service: String,
    /// The spike or the climb, or the time within which the step lies.
    pub during: Range<Timestamp>,
    /// What to compare, to see it.
    pub before: Range<Timestamp>,
    pub after: Range<Timestamp>,
    /// The whole service's rates in those two.
    pub from: f64,
    pub to: f64,
    /// Where it was found in one function's share, and not in the service's rate.
    pub share: Option<ShareChange>,
    pub recurrence: Option<Recurrence>,
    pub cause: Cause,
    pub labels: Vec<Distinction>,
}

#[derive(Clone, Debug)]
pub struct ShareChange {
    pub function: String,
    /// Parts of 1.
    pub from: f64,
    pub to: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Recurrence {
    /// How often it was seen in the range.
    pub count: usize,
    pub period: Option<Duration>,
}

impl Change {
    /// How much the rate changed: that of the service, or what one function's new share is worth.
    pub fn growth(&self) -> f64 {
        match &self.share {
            Some(share) => (share.to - share.from) * self.to,
            None => self.to - self.from,
        }
    }

    /// Whether the two may be one event. A spike is too brief to be one with a climb.
    fn coincides_with(&self, other: &Self) -> bool {
        let shapes = [self.shape, other.shape];
        self.service == other.service
            && overlaps(&self.during, &other.during)
            && !(shapes.contains(&Shape::Spike) && shapes.contains(&Shape::Climb))
    }
}

/// `window` is how long the windows are likely to be.
pub fn explain(
    storage: &dyn Storage,
    query: &Query,
    window: Duration,
    most: usize,
) -> Result<Explanation> {
    let reading = SelectionReader { storage, query };
    let levels = Levels::search(&reading, window)?;
    let shares = shares::search(&reading, &levels)?;
    // A change in cores is told in place of one in shares that comes with it.
    let mut found = [&levels.changes[..], &shares].concat();
    found.sort_by(|a, b| (a.share.is_some().cmp(&b.share.is_some())).then(by_size(a, b)));

    let (mut changes, mut recurring, mut omitted) = (Vec::<Change>::new(), Vec::new(), 0);
    for mut change in found {
        let is_told = |it: &Change| change.share.is_some() && it.coincides_with(&change);
        if changes.iter().chain(&recurring).any(is_told) {
            continue;
        }
        let has_room = |list: &[Change], most| {
            list.iter()
                .filter(|it| by_size(it, &change).is_le())
                .count()
                < most
        };
        let (is_large, is_large_if_usual) = (
            has_room(&changes, most),
            has_room(&recurring, MAX_RECURRING),
        );
        if is_large && change.recurrence.is_none() && change.share.is_none() {
            change.recurrence = levels::recurrence_before(&reading, &change)?;
        }
        match change.recurrence {
            None if !is_large => omitted += 1,
            None => changes.extend(describe(&reading, &levels, &shares, change)?),
            Some(_) if is_large_if_usual => {
                recurring.extend(describe(&reading, &levels, &shares, change)?)
            }
            Some(_) => {}
        }
    }
    changes.sort_by(by_size);
    omitted += changes.drain(most.min(changes.len())..).count();
    Ok(Explanation {
        changes,
        omitted,
        recurring,
        step: if levels.is_searched() {
            levels.step
        } else {
            Duration::ZERO
        },
        notes: levels.notes,
    })
}

/// Adds its cause and its labels, unless those show that it is nothing to tell.
fn describe(
    reading: &SelectionReader,
    levels: &Levels,
    shares: &[Change],
    mut change: Change,
) -> Result<Option<Change>> {
    // Shares are free of the load's noise, so where they account for a change, they place it best.
    let accounts =
        |it: &&Change| it.coincides_with(&change) && it.growth() / change.growth() > 1.0 / 3.0;
    let in_shares = shares
        .iter()
        .find(accounts)
        .filter(|_| change.shape != Shape::Spike);
    let anchored = in_shares
        .filter(|_| change.share.is_none())
        .map(|it| cause::find(reading, it));
    let cause = match anchored.transpose()?.flatten() {
        None => cause::find(reading, &change)?,
        found => found,
    };
    let Some(cause) = cause else {
        return Ok(None);
    };
    change.cause = cause;
    change.labels = labels::find(reading, levels, &change)?;
    shares::narrow(reading, levels, &mut change)?;
    let is_load = change.cause.is_even && change.labels.is_empty();
    let is_slight = change.growth().abs() < USUAL_SWING * change.from.max(change.to);
    Ok((!is_load || !is_slight).then_some(change))
}

fn by_size(a: &Change, b: &Change) -> Ordering {
    b.growth().abs().total_cmp(&a.growth().abs())
}

fn length(range: &Range<Timestamp>) -> Duration {
    range.end.duration_since(range.start).unsigned_abs()
}
