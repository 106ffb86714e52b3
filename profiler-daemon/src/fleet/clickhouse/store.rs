//! ClickHouse as `serve` sees it: tables that it keeps in order and writes to, and what they hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::connection::{NO_ANSWER, SqlConnection};
use super::lookup::LookupCache;
use super::monitor::{FleetMonitor, TablesStatus};
use super::read::{FleetReader, Margin};
use super::rows::{Origin, Writer};
use super::setup::TableLayout;
use super::upkeep::TableUpkeep;
use super::writer::WindowWriter;
use super::{nodes, sql, summaries, symbols};
use crate::fleet::push::Outcome;
use crate::fleet::reported::{self, LatestWindow};
use crate::fleet::store::{ClickHouseServer, FleetStatus, FleetStore, Losses, Node, Push};
use crate::http_client::Remote;
use crate::mutex::Mutex;
use crate::profile::{Event, Symbol};
use crate::query::{BuildOffset, LateNames, Query, Storage, StorageReader, StorageStatus};

const MAX_EVENTS: usize = 1000;
/// A batch is an insert into each of four tables.
const BATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct StoreSettings {
    pub cluster: Option<String>,
    /// Without it, the one that is stored with the tables stays.
    pub retention: Option<Duration>,
    pub margin: Margin,
}

pub struct Store {
    margin: Margin,
    monitor: Arc<FleetMonitor>,
    writer: Mutex<WindowWriter>,
    cache: Arc<LookupCache>,
}

impl Store {
    /// Makes or extends the tables. Another shard being down is no error here, but one in status.
    pub fn open(remote: &Remote, settings: &StoreSettings) -> Result<Arc<Self>> {
        let connection = SqlConnection::new(remote)?;
        let address = connection.address();
        let set_up = || {
            let layout = TableLayout::find(&connection, settings.cluster.as_deref())?;
            let schema_version = layout.migrate()?;
            anyhow::Ok((schema_version, layout.is_shared()?, layout))
        };
        let (schema_version, is_shared, mut layout) =
            set_up().with_context(|| format!("cannot set up ClickHouse at {address}"))?;
        layout.connection.waits_for_replicas = is_shared;
        let connection = layout.connection.clone();
        let writer = Mutex::new(WindowWriter::new(connection.clone(), Writer::Serve));
        let status = Mutex::new(TablesStatus {
            server: ClickHouseServer {
                address,
                cluster: layout.cluster.clone(),
                version: layout.server_version.clone(),
                schema_version,
            },
            are_arrivals_counted: summaries::are_arrivals_counted(&connection)?,
            ..TablesStatus::default()
        });
        let monitor = Arc::new(FleetMonitor { connection, status });
        let mut upkeep = TableUpkeep::new(layout, settings.retention);
        upkeep.look(&monitor);
        let [for_upkeep, for_summaries] = [&monitor; 2].map(Arc::downgrade);
        let thread = |name: &str| thread::Builder::new().name(name.to_owned());
        (thread("clickhouse").spawn(move || upkeep.run(&for_upkeep)))
            .and_then(|_| thread("summaries").spawn(move || summaries::run(&for_summaries)))
            .context("cannot start the threads that keep the tables in order")?;
        Ok(Arc::new(Self {
            margin: settings.margin,
            monitor,
            writer,
            cache: Arc::default(),
        }))
    }

    /// Windows that have expired already would only make partitions to be deleted.
    fn write(&self, pushes: &[Push]) -> Outcome {
        let oldest = self.monitor.oldest();
        let windows = pushes.iter().flat_map(|push| {
            let (node, version) = (&*push.node, &*push.version);
            (push.windows.iter()).map(move |window| (Origin { node, version }, window))
        });
        (self.writer.lock()).write(windows.filter(|(_, it)| it.profile.header.start >= oldest))
    }
}

impl FleetStore for Store {
    /// A batch that is rejected is halved, until only the push that is at fault fails.
    fn store(&self, pushes: &[Push]) -> Vec<Outcome> {
        match self.write(pushes) {
            Outcome::Rejected(_) if pushes.len() > 1 => {
                let halves = pushes.chunks(pushes.len().div_ceil(2));
                halves.flat_map(|half| self.store(half)).collect()
            }
            outcome => vec![outcome; pushes.len()],
        }
    }

    fn batch_interval(&self) -> Option<Duration> {
        Some(BATCH_INTERVAL)
    }

    fn fleet_status(&self) -> FleetStatus {
        self.monitor.fleet_status()
    }

    fn nodes(&self) -> Result<Vec<(Node, Losses)>> {
        nodes::with_losses(&self.monitor.connection).context(NO_ANSWER)
    }

    fn latest_windows(&self, event: &Event) -> Result<Vec<(String, LatestWindow)>> {
        nodes::latest_windows(&self.monitor.connection, event).context(NO_ANSWER)
    }
}

impl Storage for Store {
    fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>> {
        let mut query = query.clone();
        query.range.start = query.range.start.max(self.monitor.oldest());
        query.range.end = reported::end(self, &query)?;
        let reader = FleetReader::new(&self.monitor, self.cache.clone(), self.margin, &query)?;
        match reader.span() {
            Some(span) => self.monitor.extend_kept(span),
            None if self.monitor.kept().is_none() => self.monitor.report(self.monitor.measure()),
            None => {}
        }
        Ok(Box::new(reader))
    }

    /// The first [`MAX_EVENTS`] by name of those with a window in the range.
    fn events(&self, range: &Range<Timestamp>) -> Result<BTreeSet<Event>> {
        let range = sql::nanoseconds(range.start)..sql::nanoseconds(range.end);
        let (starting, unsummed) = (sql::starting(&range), self.monitor.unsummed(&range)?);
        let mut events = BTreeSet::new();
        for (table, condition) in [("sums", "event != ''"), ("windows", &unsummed.condition())] {
            let names: Vec<String> = self.monitor.connection.all(&format!(
                "SELECT event FROM profiler.{table} WHERE {starting} AND {condition} \
                 GROUP BY event ORDER BY event LIMIT {MAX_EVENTS}"
            ))?;
            events.extend(names.iter().map(|name| Event::named(name)));
        }
        Ok(events.into_iter().take(MAX_EVENTS).collect())
    }

    fn add_symbols(
        &self,
        build_id: &str,
        symbols: &mut dyn Iterator<Item = Result<Symbol>>,
    ) -> Result<()> {
        symbols::insert(&self.monitor.connection, build_id, symbols)
            .context("cannot store the symbols in ClickHouse")
    }

    fn late_names(&self, wanted: &BTreeSet<BuildOffset>) -> LateNames {
        symbols::late_names(&self.monitor.connection, wanted)
    }

    fn status(&self) -> StorageStatus {
        let kept = self.monitor.kept();
        StorageStatus {
            kept,
            fine: kept,
            problems: self.monitor.problems(),
            ..StorageStatus::default()
        }
    }
}
