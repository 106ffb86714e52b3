//! Answers a query with SQL. The server filters and sums, and sends only bounded results.
//!
//! A small selection is read from `windows`. A large one takes its totals from `sums` and its stacks
//! from `tiers`. One answer takes several statements, which all see the windows received before one
//! moment.

mod estimate;
mod filter;
mod labels;
mod names;
mod samples;
mod statement;
mod tier;
mod timeline;
mod windows;

use std::cell::OnceCell;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::connection::NO_ANSWER;
use super::lookup::LookupCache;
use super::minutes::{self, MINUTE, Minutes};
use super::monitor::FleetMonitor;
use super::sql;
use crate::profile::Header;
use crate::query::{
    Answer, Detail, Grid, Keys, Query, Span, StackDetail, StorageReader, Timeline, Weight,
};

pub use statement::FleetReader;
pub use tier::Margin;

/// About how many samples the server should hold at a time in one thread.
const BLOCK_SAMPLES: u64 = 65_536;
/// How long a query waits for the server's second to end.
const TICK_TIME: Duration = Duration::from_millis(1200);
/// For each statement of a query that is to read all, however long that takes.
const EXACT_TIME: Duration = Duration::from_hours(24);
/// A range with more windows than this, or with a hundred times as many samples, is totalled from
/// `sums`. So is one in which more windows than [`FEW_NODES`] start in one second.
const FEW_WINDOWS: u64 = 20_000;
const FEW_NODES: u64 = 50;

impl StorageReader for FleetReader {
    fn answer(&self, detail: Detail) -> Result<Answer> {
        let needs_rows = detail.stacks != StackDetail::None || !self.patterns.is_empty();
        match needs_rows.then(|| self.usual_tier()).transpose()?.flatten() {
            Some(tier) => self.estimate(tier, &detail),
            None if needs_rows => self.narrowed()?.read_answer(&detail),
            None => self.read_answer(&detail),
        }
    }

    fn heaviest(&self, keys: &[&str], rows: usize) -> Result<(Answer, Weight)> {
        match self.usual_tier()? {
            Some(tier) => Ok((
                self.estimate(tier, &Detail::functions_and(keys))?,
                Weight::default(),
            )),
            None => self.narrowed()?.read_heaviest(&owned(keys), rows),
        }
    }

    fn excerpt(&self, keys: &[&str], samples: u64) -> Result<Answer> {
        match self.tier(samples)? {
            Some(tier) => self.read_excerpt(&tier, &owned(keys)),
            None => self.narrowed()?.read_answer(&Detail::functions_and(keys)),
        }
    }

    fn timeline(&self, grid: Grid) -> Result<Timeline> {
        self.read_timeline(grid)
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.read_keys()
    }

    /// A fleet has too many combinations of values, so each key is summed up on its own.
    fn batches(&self, keys: Keys) -> Result<Vec<Keys>> {
        let keys = match keys {
            Keys::All => self.read_keys()?,
            Keys::Only(keys) => keys,
        };
        Ok(keys.iter().map(|key| Keys::only(&[key])).collect())
    }

    fn has_windows(&self) -> Result<bool> {
        Ok(!self.starts.is_empty())
    }

    fn end(&self) -> jiff::Timestamp {
        sql::timestamp(self.range.end)
    }

    fn sampled_by_node(&self) -> Result<Vec<Duration>> {
        self.read_sampled_by_node()
    }
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|&key| key.to_owned()).collect()
}

impl FleetReader {
    pub fn new(
        monitor: &FleetMonitor,
        cache: Arc<LookupCache>,
        margin: Margin,
        query: &Query,
    ) -> Result<Self> {
        let range = sql::nanoseconds(query.range.start)..sql::nanoseconds(query.range.end);
        let (event, connection) = (sql::text(query.event.name()), monitor.connection.clone());
        let mut reader = Self {
            connection: match query.exact {
                true => connection.with_time_limit(EXACT_TIME),
                false => connection,
            },
            cache,
            on_windows: vec![format!("event = {event} AND {}", sql::starting(&range))],
            range,
            starts: 0..0,
            until: 0,
            block_rows: BLOCK_SAMPLES,
            received_by: u32::MAX,
            unsummed: None,
            are_arrivals_counted: monitor.status.lock().are_arrivals_counted,
            on_sets: Vec::new(),
            patterns: Vec::new(),
            margin,
            is_exact: query.exact,
            needs_files: query.needs_files,
            tier: OnceCell::new(),
            total: OnceCell::new(),
            header: Header {
                event: query.event.clone(),
                ..Header::default()
            },
        };
        // Nodes come first, since choosing them makes all else quick. The sums do not tell them apart.
        if query.matchers.iter().any(|matcher| matcher.key == "node") {
            reader.filter_nodes(query)?;
        } else if reader.are_arrivals_counted && !query.exact {
            reader.unsummed = reader.find_unsummed(&event)?;
        }
        reader.pin()?;
        if !reader.starts.is_empty() {
            reader.filter(query)?;
            reader.header = reader.read_header()?;
        }
        Ok(reader)
    }

    /// Of the windows that the selected nodes have in the range.
    pub fn span(&self) -> Option<Span> {
        (!self.starts.is_empty()).then(|| Span {
            since: sql::timestamp(self.starts.start),
            until: sql::timestamp(self.until),
        })
    }

    /// If the range is worth reading from `sums`, the minutes for which those do not serve.
    fn find_unsummed(&self, event: &str) -> Result<Option<Minutes>> {
        let (start, end) = (self.range.start, self.range.end);
        let (windows, nodes, samples, cut_through): (u64, u64, u64, Vec<u32>) =
            self.one(&format!(
                "SELECT sum(windows), max(windows), sum(recorded), groupUniqArrayIf({MINUTE}, \
             start < {start} AND last_start >= {start} OR start < {end} AND last_start >= {end}) \
             FROM profiler.sums WHERE event = {event} AND {}",
                sql::starting(&(start.saturating_sub(sql::SECOND)..end))
            ))?;
        if windows.max(samples / 100) <= FEW_WINDOWS && nodes <= FEW_NODES {
            return Ok(None);
        }
        let pending = self.pending_minutes()?;
        Ok(Some(pending.chain(cut_through).collect()))
    }

    fn pending_minutes(&self) -> Result<impl Iterator<Item = u32> + use<>> {
        let pending = minutes::pending(&self.connection, &self.range).context(NO_ANSWER)?;
        Ok(pending.into_iter().map(|minute| minute.number))
    }

    /// Fixes which windows count: all that are there now, and none that come later.
    fn pin(&mut self) -> Result<()> {
        let (windows, first, last, until, samples, latest): (u64, u64, u64, u64, u64, u32) =
            self.one(&format!(
                "SELECT sum(windows), min(start), max(last_start), max(start + duration), \
                 sum(recorded), max(arrived) {}",
                self.headers("")
            ))?;
        // The server's clock has whole seconds, so the one of the latest arrival must pass. In a
        // large fleet it always has one, and a few windows more or less do not show.
        let asked = Instant::now();
        while self.unsummed.is_none()
            && self.one::<u32>("SELECT toUInt32(now())")? == latest
            && asked.elapsed() < TICK_TIME
        {
            thread::sleep(Duration::from_millis(50));
        }
        self.received_by = if self.unsummed.is_some() {
            u32::MAX
        } else {
            latest
        };
        if let Some(per_window) = samples.checked_div(windows) {
            (self.starts, self.until) = (first..last.saturating_add(1), until);
            self.block_rows = (BLOCK_SAMPLES / per_window.max(1)).max(128);
        }
        Ok(())
    }
}
