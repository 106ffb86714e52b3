//! The thread of `serve` that gives each minute its [sums](super::sums), and its
//! [tiers](super::backfill) where those are missing. This is also how earlier tables migrate.
//!
//! It keeps no state, and all that it writes replaces what the same work wrote before. So it may be
//! killed at any point, and any number of `serve`s may run it at once.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::binary::Encode;
use super::connection::{INSERT_TIME, SqlConnection};
use super::minutes::{self, MINUTE, PendingMinute};
use super::monitor::{FleetMonitor, POLL_INTERVAL};
use super::schema::{ARRIVALS, VERSION};
use super::{backfill, sql, sums};

/// A server may count an arrival before the window can be read, but not for longer than an insert
/// takes.
const QUIET_TIME: Duration = INSERT_TIME;
/// `windows` is sorted by stretches of so many minutes, so they cost no more to read than one does.
const MINUTES_AT_ONCE: u32 = 15;
const STATEMENT_TIME: Duration = Duration::from_mins(30);
/// A minute that has failed may well fail again, and is costly to try.
const RETRY_AFTER: Duration = Duration::from_mins(2);

/// Ends once the store is dropped.
pub fn run(monitor: &Weak<FleetMonitor>) {
    let mut failures = Failures::new();
    while let Some(monitor) = monitor.upgrade() {
        failures.retain(|_, (failed, _)| failed.elapsed() < RETRY_AFTER);
        let error = catch_up(&monitor, &mut failures)
            .err()
            .map(|error| format!("{error:#}"));
        let error = error.or_else(|| failures.values().next().map(|(_, why)| why.clone()));
        let before = std::mem::replace(&mut monitor.status.lock().summary_error, error.clone());
        if let (None, Some(error)) = (before, error) {
            warn!("cannot summarize windows: {error}");
        }
        drop(monitor);
        thread::sleep(POLL_INTERVAL);
    }
}

/// For the number of each minute that has failed lately, when and why.
type Failures = HashMap<u32, (Instant, String)>;

/// The newest minutes come first, also those that fall due meanwhile. One that fails does not hold
/// up the others.
fn catch_up(monitor: &FleetMonitor, failures: &mut Failures) -> Result<()> {
    let connection = monitor.connection.clone().with_time_limit(STATEMENT_TIME);
    let are_counted = are_arrivals_counted(&monitor.connection)?;
    monitor.status.lock().are_arrivals_counted = are_counted;
    if !are_counted {
        count_arrivals(&connection)?;
        monitor.status.lock().are_arrivals_counted = true;
    }
    let mut tried = HashSet::new();
    loop {
        let kept = sql::nanoseconds(monitor.oldest())..sql::nanoseconds(Timestamp::now());
        let mut due = minutes::pending(&monitor.connection, &kept)?;
        due.retain(|minute| minute.quiet >= QUIET_TIME);
        monitor.status.lock().backlog = due.len();
        due.retain(|it| !failures.contains_key(&it.number) && !tried.contains(&it.number));
        let stretch = |minute: &PendingMinute| minute.number / MINUTES_AT_ONCE;
        let Some(newest) = due.chunk_by(|a, b| stretch(a) == stretch(b)).next_back() else {
            return Ok(());
        };
        tried.extend(newest.iter().map(|minute| minute.number));
        if summarize(&connection, newest).is_ok() {
            continue;
        }
        // It may have failed for its size. If the server is down, that is no minute's fault.
        for minute in newest {
            minutes::pending(&monitor.connection, &kept)?;
            if let Err(error) = summarize(&connection, slice::from_ref(minute)) {
                failures.insert(minute.number, (Instant::now(), format!("{error:#}")));
            }
        }
    }
}

fn summarize(connection: &SqlConnection, minutes: &[PendingMinute]) -> Result<()> {
    // Arrivals have been lost, with a shard say. New sums would never replace those with a higher stamp.
    let mut missing_arrivals = Vec::new();
    for minute in minutes.iter().filter(|it| it.stamp > it.arrivals) {
        let missing = minute.stamp - minute.arrivals + 1;
        write_arrivals(minute.number, missing, minute.stamp, &mut missing_arrivals);
    }
    if !missing_arrivals.is_empty() {
        return connection.insert(&ARRIVALS, &missing_arrivals);
    }
    backfill::add_tiers(connection, minutes)?;
    // The sums go last, since their stamps say that all is done.
    sums::make(connection, minutes)
}

/// A row of [`ARRIVALS`], as if they had come long ago.
fn write_arrivals(minute: u32, arrivals: u64, digest: u64, out: &mut Vec<u8>) {
    [sql::day(sql::start_of(minute)), 0]
        .iter()
        .for_each(|it| it.encode(out));
    [minute, 0].iter().for_each(|it| it.encode(out));
    [arrivals, digest].iter().for_each(|it| it.encode(out));
}

/// The version of the tables is recorded only once they are.
pub fn are_arrivals_counted(connection: &SqlConnection) -> Result<bool> {
    let sql = format!("SELECT count() FROM profiler.versions WHERE version = {VERSION}");
    Ok(connection.one::<u64>(&sql)? > 0)
}

/// For the windows that were stored before `arrivals` was there. Counting one twice does no harm.
fn count_arrivals(connection: &SqlConnection) -> Result<()> {
    // It fails until every shard counts its own arrivals.
    connection.one::<u64>("SELECT count() FROM profiler.sums")?;
    let days: Vec<u16> = connection.all("SELECT DISTINCT day FROM profiler.windows")?;
    for &day in &days {
        let mut rows = Vec::new();
        let sql = format!(
            "SELECT {MINUTE} AS minute, count(), sum(id) FROM profiler.windows \
             WHERE day = toDate({day}) GROUP BY minute"
        );
        connection.each(&sql, None, |(minute, arrivals, digest)| {
            write_arrivals(minute, arrivals, digest, &mut rows);
        })?;
        connection.insert(&ARRIVALS, &rows)?;
    }
    if !days.is_empty() {
        info!(
            "the tables have windows of {} days, which get summaries",
            days.len()
        );
    }
    connection.execute(&format!("INSERT INTO profiler.versions VALUES ({VERSION})"))
}
