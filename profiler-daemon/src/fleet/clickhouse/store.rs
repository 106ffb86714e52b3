//! ClickHouse as `serve` sees it: tables that it keeps in order, and what they hold.
//!
//! Status comes from a look that is taken every few seconds, so asking for it costs no query.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracing::{info, warn};

use super::connection::Connection;
use super::read::Scope;
use super::setup::Layout;
use super::{retention, sql};
use crate::fleet::http::Remote;
use crate::history::Span;
use crate::profile::Event;
use crate::query::Query;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_hours(1);
/// A node counts as present for this long after a window of its has started.
const RECENT: Duration = Duration::from_mins(5);
const MAX_EVENTS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub address: String,
    pub cluster: Option<String>,
    pub server_version: String,
    pub schema_version: u32,
    pub kept: Option<Span>,
    /// Those with a window from the last five minutes.
    pub nodes: u64,
    /// Why the latest look failed.
    pub error: Option<String>,
    pub retention_error: Option<String>,
}

pub struct Store {
    connection: Connection,
    layout: Layout,
    retention: Duration,
    status: Mutex<Status>,
}

impl Store {
    /// Makes or extends the tables. Another shard being down is no error here, but one in status.
    pub fn open(remote: &Remote, cluster: Option<&str>, retention: Duration) -> Result<Arc<Self>> {
        let connection = Connection::new(remote)?;
        let address = connection.address();
        let set_up = || {
            let layout = Layout::find(&connection, cluster)?;
            anyhow::Ok((layout.migrate(&connection)?, layout))
        };
        let (schema_version, layout) =
            set_up().with_context(|| format!("cannot set up ClickHouse at {address}"))?;
        let status = Mutex::new(Status {
            address,
            cluster: layout.cluster.clone(),
            server_version: layout.server_version.clone(),
            schema_version,
            ..Status::default()
        });
        let store = Arc::new(Self {
            connection,
            layout,
            retention,
            status,
        });
        store.tidy();
        store.look();
        let (weak, mut tidied) = (Arc::downgrade(&store), Instant::now());
        let keep = move || {
            loop {
                thread::sleep(LOOK_EVERY);
                let Some(store) = weak.upgrade() else { return };
                if tidied.elapsed() >= TIDY_EVERY {
                    store.tidy();
                    tidied = Instant::now();
                }
                store.look();
            }
        };
        let thread = thread::Builder::new().name("clickhouse".to_owned());
        (thread.spawn(keep)).context("cannot start the thread that applies retention")?;
        Ok(store)
    }

    /// The windows and samples that a query selects at this moment.
    pub fn scope(&self, query: &Query) -> Result<Scope> {
        let mut query = query.clone();
        query.range.start = query.range.start.max(retention::oldest(self.retention));
        let scope = Scope::new(self.connection.clone(), &query)?;
        match scope.span() {
            Some(span) => self.has(span),
            None if self.lock().kept.is_none() => self.look(),
            None => {}
        }
        Ok(scope)
    }

    /// The first [`MAX_EVENTS`] by name of those with a window in the range.
    pub fn events(&self, range: Range<Timestamp>) -> Result<BTreeSet<Event>> {
        let starting = sql::starting(&(sql::nanoseconds(range.start)..sql::nanoseconds(range.end)));
        let names: Vec<String> = self.connection.all(&format!(
            "SELECT event FROM profiler.windows WHERE {starting} \
             GROUP BY event ORDER BY event LIMIT {MAX_EVENTS}"
        ))?;
        Ok(names.iter().map(|name| Event::named(name)).collect())
    }

    pub fn status(&self) -> Status {
        let (mut status, oldest) = (self.lock().clone(), retention::oldest(self.retention));
        status.kept = (status.kept.filter(|kept| kept.until > oldest)).map(|kept| Span {
            since: kept.since.max(oldest),
            ..kept
        });
        status
    }

    fn lock(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has(&self, span: Span) {
        let kept = &mut self.lock().kept;
        *kept = Some(kept.map_or(span, |kept| kept.join(span)));
    }

    fn tidy(&self) {
        let error = retention::apply(&self.connection, &self.layout, self.retention).err();
        let error = error.map(|error| format!("{error:#}"));
        (error.iter()).for_each(|error| warn!("cannot apply retention: {error}"));
        self.lock().retention_error = error;
    }

    fn look(&self) {
        let error = self.measure().err().map(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut self.lock().error, error.clone());
        match (before, error) {
            (None, Some(error)) => warn!("cannot read from ClickHouse: {error}"),
            (Some(_), None) => info!("ClickHouse can be read again"),
            _ => {}
        }
    }

    fn measure(&self) -> Result<()> {
        let now = sql::nanoseconds(Timestamp::now());
        if self.lock().kept.is_none() {
            let oldest = sql::nanoseconds(retention::oldest(self.retention));
            let days = sql::days(&(oldest..now));
            let (first, last): (u16, u16) = (self.connection).one(&format!(
                "SELECT min(day), max(day) FROM profiler.windows WHERE {days}"
            ))?;
            self.nodes(&format!("(day = toDate({first}) OR day = toDate({last}))"))?;
        }
        let recent = now.saturating_sub(RECENT.as_nanos() as u64)..now;
        let nodes = self.nodes(&sql::starting(&recent))?;
        self.lock().nodes = nodes;
        Ok(())
    }

    /// Counts the nodes of some windows, and takes note of their span.
    fn nodes(&self, condition: &str) -> Result<u64> {
        let (nodes, since, until) = self.connection.one(&format!(
            "SELECT uniqExact(node), min(start), max(start + duration) FROM profiler.windows \
             WHERE {condition}"
        ))?;
        if nodes > 0 {
            let [since, until] = [since, until].map(sql::timestamp);
            self.has(Span { since, until });
        }
        Ok(nodes)
    }
}
