//! What is known of the fleet's tables. It comes from a look that is taken every few seconds, so
//! asking for it costs no query.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::connection::SqlConnection;
use super::minutes::{self, Minutes};
use super::{nodes, retention, sql};
use crate::fleet::reported::LONGEST_WINDOW;
use crate::fleet::store::{ClickHouseServer, FleetStatus, Node};
use crate::mutex::Mutex;
use crate::query::Span;

pub const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Fewer minutes without their summaries than this are not worth a warning.
const NOTABLE_BACKLOG: usize = 10;

#[derive(Default)]
pub struct TablesStatus {
    pub server: ClickHouseServer,
    pub kept: Option<Span>,
    pub nodes: Vec<Node>,
    /// `None` until one has been given or found.
    pub retention: Option<Duration>,
    /// Whether `arrivals` also has the windows from before that table was made.
    pub are_arrivals_counted: bool,
    /// The minutes that wait for their summaries.
    pub backlog: usize,
    /// When a look last succeeded.
    pub answered: Option<Instant>,
    /// Why the latest look failed.
    pub error: Option<String>,
    pub retention_error: Option<String>,
    pub summary_error: Option<String>,
}

pub struct FleetMonitor {
    pub connection: SqlConnection,
    pub status: Mutex<TablesStatus>,
}

impl FleetMonitor {
    pub fn fleet_status(&self) -> FleetStatus {
        let status = self.status.lock();
        let backlog = (status.backlog >= NOTABLE_BACKLOG).then(|| {
            format!(
                "{} minutes of windows are being summarized, and are slow to query until then.",
                status.backlog
            )
        });
        let overdue = POLL_INTERVAL + Duration::from_secs(3);
        FleetStatus {
            clickhouse: Some(status.server.clone()),
            nodes: status.nodes.clone(),
            is_unreachable: (status.answered).is_none_or(|at| at.elapsed() > overdue),
            warnings: backlog.into_iter().collect(),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let status = self.status.lock();
        let summary_error = status
            .summary_error
            .as_ref()
            .filter(|_| status.error.is_none());
        let all = [
            ("read from ClickHouse", status.error.as_ref()),
            ("apply retention", status.retention_error.as_ref()),
            (
                "summarize windows, so large queries are slow",
                summary_error,
            ),
        ];
        let problem = |(what, why): (_, Option<_>)| Some(format!("Cannot {what}: {}", why?));
        all.into_iter().filter_map(problem).collect()
    }

    pub fn kept(&self) -> Option<Span> {
        let oldest = self.oldest();
        let kept = self.status.lock().kept.filter(|kept| kept.until > oldest);
        kept.map(|kept| Span {
            since: kept.since.max(oldest),
            ..kept
        })
    }

    pub fn oldest(&self) -> Timestamp {
        retention::oldest(self.status.lock().retention)
    }

    /// Of the nodes that are not silent, up to about a minute.
    pub fn longest_window(&self) -> Duration {
        let status = self.status.lock();
        let heard = status.nodes.iter().filter(|node| !node.is_silent());
        (heard.map(|node| node.window).max().unwrap_or_default()).min(LONGEST_WINDOW)
    }

    /// The minutes of a range, in nanoseconds, that must be read from `windows`.
    pub fn unsummed(&self, range: &Range<u64>) -> Result<Minutes> {
        if !self.status.lock().are_arrivals_counted {
            return Ok(Minutes::all());
        }
        let pending = minutes::pending(&self.connection, range)?;
        Ok(pending.iter().map(|minute| minute.number).collect())
    }

    pub fn extend_kept(&self, span: Span) {
        let kept = &mut self.status.lock().kept;
        *kept = Some(kept.map_or(span, |kept| kept.join(span)));
    }

    /// Takes note of how the latest look went.
    pub fn report(&self, look: Result<()>) {
        let error = look.err().map(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut self.status.lock().error, error.clone());
        match (before, error) {
            (None, Some(error)) => warn!("cannot read from ClickHouse: {error}"),
            (Some(_), None) => info!("ClickHouse can be read again"),
            _ => {}
        }
    }

    pub fn measure(&self) -> Result<()> {
        let (oldest, now) = (self.oldest(), Timestamp::now());
        if self.status.lock().kept.is_none() {
            let days = sql::days(&(sql::nanoseconds(oldest)..sql::nanoseconds(now)));
            let (first, last): (u16, u16) = (self.connection).one(&format!(
                "SELECT min(day), max(day) FROM profiler.windows WHERE {days}"
            ))?;
            self.find_span(&format!("(day = toDate({first}) OR day = toDate({last}))"))?;
        }
        let recent = [now - Duration::from_mins(5), now].map(sql::nanoseconds);
        self.find_span(&sql::starting(&(recent[0]..recent[1])))?;
        let nodes = nodes::list(&self.connection)?;
        let mut status = self.status.lock();
        (status.nodes, status.answered) = (nodes, Some(Instant::now()));
        Ok(())
    }

    /// Takes note of the span of some windows.
    fn find_span(&self, condition: &str) -> Result<()> {
        let (windows, since, until): (u64, _, _) = self.connection.one(&format!(
            "SELECT count(), min(start), max(start + duration) FROM profiler.windows WHERE {condition}"
        ))?;
        if windows > 0 {
            let [since, until] = [since, until].map(sql::timestamp);
            self.extend_kept(Span { since, until });
        }
        Ok(())
    }
}
