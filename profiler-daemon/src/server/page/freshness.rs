//! How far history has come, and whether it is still moving.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::fleet::reported;
use crate::fleet::store::FleetStore;
use crate::profile::Event;
use crate::server::daemon::DaemonStatus;
use crate::server::download::Contents;

/// A window's end and the start of the next are read from different clocks, so they may overlap.
const OVERLAP: Duration = Duration::from_millis(500);
/// How late a window may be before the page calls its data stale.
const GRACE: Duration = Duration::from_secs(5);

/// Ends each range that runs past the sealed windows within the latest of them, so that asking for
/// it again finds no further window. Blocks.
pub fn end_at_sealed(
    contents: &mut Contents,
    fleet: Option<&dyn FleetStore>,
    status: &DaemonStatus,
) -> Result<()> {
    let base = contents.base.as_mut().map(|(base, _)| base);
    let sides = Vec::from_iter([&mut contents.query].into_iter().chain(base));
    let mut ends = Vec::new();
    for side in &sides {
        ends.extend(match fleet {
            Some(store) => reported::until(store, side)?,
            None if side.event.is_resident() => read_until(status),
            None => sealed_until(status),
        });
    }
    // One for both sides, which may be meant to cover the same time.
    let sealed = ends.into_iter().min();
    for side in sides {
        // As it will when it is asked for again, with its end named.
        side.widens_to_window = true;
        if let Some(sealed) = sealed.filter(|&sealed| sealed > side.range.start) {
            side.range.end = side.range.end.min(sealed);
        }
    }
    Ok(())
}

/// A time after the start of every sealed window, and before that of any other.
fn sealed_until(status: &DaemonStatus) -> Option<Timestamp> {
    let Some(last) = &status.progress.last_window else {
        return status.history.kept.map(|kept| kept.until);
    };
    let length = last.end.duration_since(last.start).unsigned_abs();
    last.end.checked_sub(OVERLAP.min(length / 2)).ok()
}

/// The same for readings of memory, of which the one in progress began on the last multiple of its length.
fn read_until(status: &DaemonStatus) -> Option<Timestamp> {
    let length = Event::resident().window(status.identity.window).as_millis() as i64;
    let sealed = sealed_until(status)?.as_millisecond();
    let began = Timestamp::from_millisecond(sealed - sealed % length).ok()?;
    began.checked_sub(OVERLAP).ok()
}

/// Why no new samples are arriving, if none are.
pub fn why_stale(status: &DaemonStatus) -> Option<&'static str> {
    if let Some(fleet) = &status.fleet {
        return fleet
            .is_unreachable
            .then_some("ClickHouse does not answer.");
    }
    let last = status.progress.last_window.as_ref();
    let since = last.map_or(status.identity.started, |window| window.end);
    let age = Duration::try_from(Timestamp::now().duration_since(since)).ok()?;
    (age > status.identity.window + GRACE).then_some("The daemon's next window is overdue.")
}
