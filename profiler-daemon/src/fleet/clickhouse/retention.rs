//! How long the fleet's windows are kept. The setting is stored with the tables, so it stays until
//! a `serve` is given another, and every `serve` follows it.
//!
//! Each day is deleted once all of it is older than that: by TTL where the server has it, and
//! otherwise by dropping partitions. Queries leave out what is older, deleted or not.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::connection::SqlConnection;
use super::schema::{TABLES, TableSchema, WINDOWS};
use super::setup::TableLayout;
use super::sql::DAY_SECONDS;

const DEFAULT: Duration = Duration::from_hours(24 * 30);
/// A longer TTL would overflow the server's `DateTime`, and so lie in the past.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 30);
const TTL: &str = "TTL toDateTime(day, 'UTC') + toIntervalSecond(";
/// Holds the setting on a server without TTL. Unlike a row, a view can be made `ON CLUSTER`.
const VIEW: &str = "retention";

/// The start of the oldest window that is kept. While the retention is not known, all are.
pub fn oldest(retention: Option<Duration>) -> Timestamp {
    let oldest = Timestamp::now().checked_sub(retention.unwrap_or(LONGEST));
    oldest.unwrap_or_default()
}

pub struct Retention {
    pub length: Option<Duration>,
    /// Whether `length` was given to this `serve`, and is yet to be stored.
    is_new: bool,
    started: (Timestamp, Instant),
}

impl Retention {
    pub fn new(given: Option<Duration>) -> Self {
        Self {
            length: given.map(|length| length.min(LONGEST)),
            is_new: given.is_some(),
            started: (Timestamp::now(), Instant::now()),
        }
    }

    /// Takes over the stored setting, which another `serve` may have changed.
    pub fn follow(&mut self, layout: &TableLayout) -> Result<()> {
        if !self.is_new {
            let stored = match by_ttl(&engine(layout, &WINDOWS)?) {
                None => by_view(&layout.connection)?,
                found => found,
            };
            self.length = stored.or(self.length);
        }
        Ok(())
    }

    /// Stores the setting where it is not stored yet, and deletes what is older.
    pub fn apply(&mut self, layout: &TableLayout) -> Result<()> {
        self.follow(layout)?;
        if self.length.is_none() {
            ensure_default_fits(layout)?;
        }
        let length = *self.length.get_or_insert(DEFAULT);
        if layout.is_modern {
            set_ttl(layout, length)?;
        } else {
            set_view(layout, length)?;
            let first = self.now(&layout.connection)?.checked_sub(length)?;
            for table in daily_tables() {
                let alter = format!("ALTER TABLE profiler.{}", layout.local(table));
                for day in days_before(layout, table, first)? {
                    layout.everywhere(&alter, &format!("DROP PARTITION ID '{day}'"))?;
                }
            }
        }
        self.is_new = false;
        Ok(())
    }

    /// The earliest of three clocks, so that one which has stepped forward deletes nothing.
    fn now(&self, connection: &SqlConnection) -> Result<Timestamp> {
        let servers: u32 = connection.one("SELECT toUInt32(now())")?;
        let unstepped = self.started.0.checked_add(self.started.1.elapsed())?;
        Ok((Timestamp::from_second(servers.into())?)
            .min(unstepped)
            .min(Timestamp::now()))
    }
}

/// Those that point to others come first.
fn daily_tables() -> impl Iterator<Item = &'static TableSchema> {
    TABLES.into_iter().rev().filter(|table| table.is_daily())
}

/// Tables without a stored setting may have been kept for longer than the default.
fn ensure_default_fits(layout: &TableLayout) -> Result<()> {
    let long_expired = oldest(Some(DEFAULT + Duration::from_secs(DAY_SECONDS)));
    ensure!(
        !engine(layout, &WINDOWS)?.contains(" TTL ")
            && days_before(layout, &WINDOWS, long_expired)?.is_empty(),
        "the tables have no stored retention, and do not follow the default of 30 days, so \
         nothing is deleted; start `profiler serve` once with --retention"
    );
    Ok(())
}

fn engine(layout: &TableLayout, table: &TableSchema) -> Result<String> {
    layout.connection.one(&format!(
        "SELECT engine_full FROM system.tables WHERE database = 'profiler' AND name = '{}'",
        layout.local(table)
    ))
}

fn days_before(layout: &TableLayout, table: &TableSchema, time: Timestamp) -> Result<Vec<u32>> {
    layout.connection.all(&format!(
        "SELECT DISTINCT toUInt32(partition_id) FROM system.parts WHERE active \
         AND database = 'profiler' AND table = '{}' AND partition_id < '{}'",
        layout.local(table),
        time.strftime("%Y%m%d")
    ))
}

/// A TTL counts from the start of a day, and so is a day longer than the retention.
fn by_ttl(engine: &str) -> Option<Duration> {
    let seconds: u64 = engine.split_once(TTL)?.1.split_once(')')?.0.parse().ok()?;
    Some(Duration::from_secs(seconds.checked_sub(DAY_SECONDS)?))
}

fn set_ttl(layout: &TableLayout, length: Duration) -> Result<()> {
    let ttl = format!("{TTL}{})", length.as_secs() + DAY_SECONDS);
    for table in daily_tables() {
        if !engine(layout, table)?.contains(&ttl) {
            let alter = format!("ALTER TABLE profiler.{}", layout.local(table));
            layout.everywhere(&alter, &format!("MODIFY {ttl}"))?;
        }
    }
    Ok(())
}

fn by_view(connection: &SqlConnection) -> Result<Option<Duration>> {
    let views: u64 = connection.one(&format!(
        "SELECT count() FROM system.tables WHERE database = 'profiler' AND name = '{VIEW}'"
    ))?;
    let seconds = || connection.one(&format!("SELECT seconds FROM profiler.{VIEW}"));
    let seconds = (views > 0).then(seconds).transpose()?;
    Ok(seconds.map(Duration::from_secs))
}

fn set_view(layout: &TableLayout, length: Duration) -> Result<()> {
    let seconds = length.as_secs();
    if by_view(&layout.connection)? != Some(Duration::from_secs(seconds)) {
        layout.everywhere(&format!("DROP TABLE IF EXISTS profiler.{VIEW}"), "")?;
        let create = format!("CREATE VIEW IF NOT EXISTS profiler.{VIEW}");
        let select = format!("AS SELECT toUInt64({seconds}) AS seconds FROM system.one");
        layout.everywhere(&create, &select)?;
    }
    Ok(())
}
