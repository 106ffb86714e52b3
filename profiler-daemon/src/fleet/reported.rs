//! Up to when the nodes of a fleet have reported.
//!
//! The windows of one stretch of time arrive over several seconds. A range that took them as they
//! came would count some nodes' samples against the time of all, and so read low.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::push::{LONGEST_ARRIVAL, LONGEST_BACKOFF};
use super::store::FleetStore;
use super::time::{nanoseconds, timestamp};
use crate::profile::Header;
use crate::query::Query;

/// A node with longer windows is not waited for, since that would hide all the others meanwhile.
pub const LONGEST_WINDOW: Duration = Duration::from_secs(65);
/// A node whose next window is later than this has stopped or is cut off. It allows for one retry.
pub const OVERDUE: Duration = LONGEST_ARRIVAL.saturating_add(LONGEST_BACKOFF);

/// How long ago a window may have started whose successor is still awaited.
pub const LOOK_BACK: Duration = LONGEST_WINDOW.saturating_mul(2).saturating_add(OVERDUE);

/// A node's latest window, in nanoseconds.
#[derive(Clone, Copy)]
pub struct LatestWindow {
    pub start: u64,
    pub end: u64,
    /// The longest of its recent windows, since the latest may have been cut short.
    pub longest: u64,
}

impl LatestWindow {
    pub fn of(header: &Header) -> Self {
        let span = header.span();
        let [start, end] = [span.start, span.end].map(nanoseconds);
        let longest = end - start;
        Self {
            start,
            end,
            longest,
        }
    }

    #[must_use]
    pub fn followed_by(self, next: Self) -> Self {
        let is_usual = Duration::from_nanos(self.longest) <= LONGEST_WINDOW;
        match next.start >= self.start {
            true if is_usual => Self {
                longest: self.longest.max(next.longest),
                ..next
            },
            true => next,
            false => self,
        }
    }
}

/// Where a query's range is to end. Only one with a window that is still awaited ends early.
pub fn end(store: &dyn FleetStore, query: &Query) -> Result<Timestamp> {
    let now = Timestamp::now();
    if !query.ends_where_reported || is_settled(query.range.end, now) {
        return Ok(query.range.end);
    }
    let latest = store.latest_windows(&query.event)?.into_iter();
    let selected = latest.filter(|(node, _)| query.accepts_value("node", node));
    let nodes = selected.map(|(_, window)| window).collect();
    let [until, now] = [query.range.end, now].map(nanoseconds);
    Ok(cut(nodes, until, now).map_or(query.range.end, timestamp))
}

/// A time before which the query's nodes have reported every window, whatever its range.
pub fn until(store: &dyn FleetStore, query: &Query) -> Result<Option<Timestamp>> {
    let mut latest = query.clone();
    latest.range.end = Timestamp::now();
    let end = end(store, &latest)?;
    let kept = || store.status().kept.map(|kept| kept.until);
    Ok((end < latest.range.end).then_some(end).or_else(kept))
}

/// Whether every window that starts before `until` has arrived or been given up.
fn is_settled(until: Timestamp, now: Timestamp) -> bool {
    until < now - LONGEST_WINDOW - OVERDUE
}

/// Just before the first window that is still awaited, if that belongs to a range up to `until`.
fn cut(mut nodes: Vec<LatestWindow>, until: u64, now: u64) -> Option<u64> {
    nodes.retain(|node| {
        let waited = Duration::from_nanos(now.saturating_sub(node.end));
        let window = Duration::from_nanos(node.longest);
        window <= LONGEST_WINDOW && waited < window + OVERDUE
    });
    // The windows of different nodes start at about the same moments, but not exactly.
    let margin = nodes.iter().map(|node| node.longest / 2).min()?;
    let margin = margin.min(1_000_000_000);
    let awaited = nodes.iter().filter(|node| node.end < until);
    awaited
        .map(|node| node.end.saturating_sub(margin).max(node.start + 1))
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node's last window and longest duration, the range's end and the time, in milliseconds.
    fn cut_of(nodes: &[(u64, u64, u64)], until: u64, now: u64) -> Option<u64> {
        let node = |&(start, end, longest): &(u64, u64, u64)| {
            let [start, end, longest] = [start, end, longest].map(|time| time * 1_000_000);
            LatestWindow {
                start,
                end,
                longest,
            }
        };
        let nodes = nodes.iter().map(node).collect();
        cut(nodes, until * 1_000_000, now * 1_000_000).map(|time| time.div_ceil(1_000_000))
    }

    #[test]
    fn a_range_is_not_settled_while_one_of_its_windows_is_awaited() {
        let time = |milliseconds| timestamp(milliseconds * 1_000_000);
        for window in [1000, 10_000, 60_000] {
            let until = window + 1;
            let is_awaited = |&now: &u64| cut_of(&[(0, window, window)], until, now).is_some();
            let last = (until..200_000)
                .step_by(500)
                .filter(is_awaited)
                .max()
                .unwrap();
            assert!(!is_settled(time(until), time(last)), "{window}");
        }
        assert!(is_settled(time(0), time(200_000)));
    }

    #[test]
    fn a_range_ends_before_the_first_window_that_is_awaited() {
        let (early, late) = ((10_001, 20_001, 10_000), (3, 10_003, 10_000));
        assert_eq!(cut_of(&[early, late], 22_000, 22_000), Some(9_003));
        assert_eq!(cut_of(&[early, late], 10_000, 15_000), None);
        // A node that has stopped is given up, and one with long windows is never awaited.
        assert_eq!(cut_of(&[early, late], 37_000, 37_000), Some(19_001));
        assert_eq!(cut_of(&[(0, 100_000, 100_000)], 150_000, 150_000), None);
        // Shorter windows stay, and so does the part of one with which a node stopped.
        assert_eq!(
            cut_of(&[late, (12_000, 13_000, 1000)], 14_000, 14_000),
            Some(9_503)
        );
        assert_eq!(
            cut_of(&[(10_000, 10_100, 10_000)], 11_000, 11_000),
            Some(10_001)
        );
    }
}
