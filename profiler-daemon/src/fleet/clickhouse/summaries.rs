//! The thread of `serve` that gives each minute its [sums](super::sums), and its
//! [tiers](super::backfill) where those are missing. This is also how earlier tables migrate.
//!
//! It keeps no state, and all that it writes replaces what the same work wrote before. So it may be
//! killed at any point, and any number of `serve`s may run it at once.

use std::sync::Weak;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::binary::Encode;
use super::connection::{INSERT_TIME, SqlConnection};
use super::minutes::{self, MINUTE, PendingMinute};
use super::monitor::{FleetMonitor, LOOK_EVERY};
use super::schema::{ARRIVALS, VERSION};
use super::{backfill, sql, sums};

/// A server may count an arrival before the window can be read, but not for longer than an insert
/// takes.
const QUIET_TIME: Duration = INSERT_TIME;
/// `windows` is sorted by stretches of so many minutes, so they cost no more to read than one does.
const MINUTES_AT_ONCE: u32 = 15;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

/// Ends once the store is dropped.
pub fn run(monitor: &Weak<FleetMonitor>) {
    while let Some(monitor) = monitor.upgrade() {
        let error = catch_up(&monitor).err().map(|error| format!("{error:#}"));
        let before = std::mem::replace(&mut monitor.status.lock().summary_error, error.clone());
        if let (None, Some(error)) = (before, &error) {
            warn!("cannot summarize windows: {error}");
        }
        drop(monitor);
        thread::sleep(error.map_or(LOOK_EVERY, |_| PAUSE_AFTER_FAILURE));
    }
}

/// The newest minutes come first, also those that fall due meanwhile. One that fails does not hold
/// up the others.
fn catch_up(monitor: &FleetMonitor) -> Result<()> {
    let connection = monitor.connection.clone().without_time_limit();
    let are_counted = are_arrivals_counted(&monitor.connection)?;
    monitor.status.lock().are_arrivals_counted = are_counted;
    if !are_counted {
        count_arrivals(&connection)?;
        monitor.status.lock().are_arrivals_counted = true;
    }
    let (mut failed, mut result) = (Vec::new(), Ok(()));
    loop {
        let kept = sql::nanoseconds(monitor.oldest())..sql::nanoseconds(Timestamp::now());
        let mut due = minutes::pending(&monitor.connection, &kept)?;
        due.retain(|minute| minute.quiet >= QUIET_TIME);
        monitor.status.lock().backlog = due.len();
        let stretch = |minute: &PendingMinute| minute.number / MINUTES_AT_ONCE;
        let mut stretches = due.chunk_by(|a, b| stretch(a) == stretch(b));
        let Some(newest) = stretches.rfind(|it| !failed.contains(&stretch(&it[0]))) else {
            return result;
        };
        // The sums go last, since their stamps say that all is done.
        let done = backfill::add_tiers(&connection, newest);
        if let Err(error) = done.and_then(|()| sums::make(&connection, newest)) {
            failed.push(stretch(&newest[0]));
            result = Err(error);
        }
    }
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
        connection.each(&sql, None, |(minute, arrivals, digest): (u32, u64, u64)| {
            [day, 0].iter().for_each(|it| it.encode(&mut rows));
            [minute, 0].iter().for_each(|it| it.encode(&mut rows));
            [arrivals, digest]
                .iter()
                .for_each(|it| it.encode(&mut rows));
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
