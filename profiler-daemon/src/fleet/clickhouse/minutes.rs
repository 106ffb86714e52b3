//! Which minutes have summaries that can be trusted.
//!
//! A minute's summaries are stamped with the number of windows that had arrived for it before they
//! were made. They hold for as long as that number stays. So a window that comes late or twice only
//! has its minute read from `windows` again, until the summaries are made anew.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::connection::SqlConnection;
use super::sql;

/// The most runs that one condition spells out.
const MAX_RUNS: usize = 32;
const LAST_MINUTE: u32 = sql::LAST_SECOND / 60;
/// The number of a row's minute, since the Unix epoch.
pub const MINUTE: &str = "toUInt32(intDiv(toUInt32(time), 60))";

/// A minute with windows that its summaries lack.
#[derive(Clone, Copy)]
pub struct PendingMinute {
    pub number: u32,
    pub arrivals: u64,
    /// That of the summaries which it has, or 0.
    pub stamp: u64,
    /// Since a window last arrived for it, to within 5 s.
    pub quiet: Duration,
}

/// Those of a range in nanoseconds, in order.
pub fn pending(connection: &SqlConnection, range: &Range<u64>) -> Result<Vec<PendingMinute>> {
    let [first, last] = [range.start, range.end].map(|time| sql::second(time) / 60);
    let days = sql::days(range);
    // The row without an event is there even for a minute that has no others.
    let stamps = HashMap::<u32, u64>::from_iter(connection.all(&format!(
        "SELECT {MINUTE} AS minute, max(stamp) FROM profiler.sums WHERE event = '' AND {days} \
         AND minute >= {first} AND minute <= {last} GROUP BY minute"
    ))?);
    let minutes: Vec<(u32, u64, u32, u32)> = connection.all(&format!(
        "SELECT minute, sum(arrivals), max(arrived), toUInt32(now()) FROM profiler.arrivals \
         WHERE {days} AND minute >= {first} AND minute <= {last} GROUP BY minute ORDER BY minute"
    ))?;
    let minutes = (minutes.into_iter()).map(|(number, arrivals, arrived, now)| PendingMinute {
        number,
        arrivals,
        stamp: stamps.get(&number).copied().unwrap_or(0),
        quiet: Duration::from_secs(now.saturating_sub(arrived).into()),
    });
    Ok(minutes
        .filter(|minute| minute.stamp != minute.arrivals)
        .collect())
}

/// Some minutes, and perhaps some of those between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Minutes(Vec<Range<u32>>);

impl Minutes {
    pub fn all() -> Self {
        Self::default().others()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A `NOT` would not do: old servers then skip the whole quarter of an hour around a minute.
    #[must_use]
    pub fn others(&self) -> Self {
        let starts = [0].into_iter().chain(self.0.iter().map(|run| run.end));
        let ends = self.0.iter().map(|run| run.start).chain([LAST_MINUTE]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end);
        Self(gaps.filter(|gap| !gap.is_empty()).collect())
    }

    /// That a row's `time` is in one of them.
    pub fn condition(&self) -> String {
        let run = |run: &Range<u32>| {
            let [start, end] = [run.start, run.end].map(|minute| u64::from(minute) * 60);
            format!("time >= toDateTime({start}) AND time < toDateTime({end})")
        };
        match Vec::from_iter(self.0.iter().map(run)).join(" OR ") {
            none if none.is_empty() => "time < toDateTime(0)".to_owned(),
            runs => format!("({runs})"),
        }
    }
}

/// The shortest gaps are filled, until few enough runs are left.
impl FromIterator<u32> for Minutes {
    fn from_iter<I: IntoIterator<Item = u32>>(minutes: I) -> Self {
        let mut minutes = Vec::from_iter(minutes);
        minutes.sort_unstable();
        let mut steps = Vec::from_iter(minutes.windows(2).map(|pair| pair[1] - pair[0]));
        steps.sort_unstable_by(|a, b| b.cmp(a));
        let joined = steps.get(MAX_RUNS - 1).copied().unwrap_or(0).max(1);
        let runs = minutes.chunk_by(|a, b| b - a <= joined);
        Self(runs.map(|run| run[0]..run[run.len() - 1] + 1).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_minutes_become_a_few_runs_that_have_them_all() {
        assert_eq!(Minutes::from_iter([7, 3, 4, 4]).0, [3..5, 7..8]);
        assert_eq!(
            Minutes::from_iter([0, 7]).others().0,
            [1..7, 8..LAST_MINUTE]
        );
        let squares = (0..1000).map(|number| number * number);
        let runs = Minutes::from_iter(squares.clone()).0;
        assert_eq!(runs.len(), MAX_RUNS);
        assert!(
            squares
                .into_iter()
                .all(|it| runs.iter().any(|run| run.contains(&it)))
        );
    }
}
