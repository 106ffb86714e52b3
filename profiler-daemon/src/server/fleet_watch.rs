//! Calls about a fleet's time to come. Its windows arrive one by one, some seconds after they end,
//! so these wait until a stretch of time has settled, and then ask about it as about any other.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::answer;
use super::caller::Caller;
use super::daemon::Daemon;
use super::refusal::Refusal;
use super::stream::Sender;
use super::wire::{self, WatchResponse};
use crate::fleet::push::LONGEST_ARRIVAL as ARRIVAL;
use crate::query::{Detail, Limit, Query, Sort};

/// Sends the hot functions of each stretch of a window's length, as it settles.
pub async fn forward(
    caller: &Caller,
    sender: &Sender<WatchResponse>,
    query: Query,
    sort: Sort,
    limit: Limit,
) -> Result<(), Refusal> {
    let daemon = &caller.daemon;
    let window = daemon.identity.window;
    let step = window.as_secs() as i64;
    // The range is a second early, since windows start about on the multiples of their length.
    let time = |number: i64| Timestamp::from_second(number * step - 1).unwrap_or_default();
    let unsettled = || (Timestamp::now() - ARRIVAL).as_second() / step;
    let (mut number, mut skipped) = (unsettled(), 0);
    loop {
        tokio::select! {
            () = sender.caller_gone() => return Ok(()),
            () = daemon.sampling_ended() => return Ok(()),
            () = sleep_until(time(number + 1) + Duration::from_secs(1) + ARRIVAL) => {}
        }
        let query = Query {
            range: time(number)..time(number + 1),
            ends_where_reported: false,
            ..query.clone()
        };
        let watched = caller.query(move |profiles| {
            let found = answer::select(profiles, &query, Detail::functions_and(&[]))?;
            Ok(wire::watched(found, sort, limit, skipped))
        });
        sender.send(watched.await?).await?;
        let next = (number + 1).max(unsettled() - 1);
        (skipped, number) = ((next - number - 1) as u64, next);
    }
}

/// Waits for the windows that start in the next `length` of time, or in a window's length at least.
/// pprof gives up after half as long again and five seconds, so a short range lies earlier.
pub async fn next(daemon: &Daemon, length: Duration) -> Result<Range<Timestamp>, Refusal> {
    let window = daemon.identity.window;
    let (length, timeout) = (length.max(window), length.mul_f64(1.5));
    let answered = Timestamp::now() + timeout.min(length + window + ARRIVAL);
    tokio::select! {
        () = daemon.sampling_ended() => return Err(Refusal::Stopping),
        () = sleep_until(answered) => {}
    }
    let end = answered - window - ARRIVAL;
    Ok(end - length..end)
}

async fn sleep_until(time: Timestamp) {
    let left = time.duration_since(Timestamp::now());
    sleep(left.try_into().unwrap_or_default()).await;
}
