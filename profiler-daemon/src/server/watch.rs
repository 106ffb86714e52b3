//! Calls that wait for windows to come. Each gets the last partial window when the daemon stops.

use std::ops::Range;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until};

use super::answer::{Selected, Summary};
use super::caller::Caller;
use super::daemon::{Daemon, Sealed};
use super::refusal::Refusal;
use super::stream::{Items, Sender, channel};
use super::view::Profiles;
use super::wire::{self, WatchResponse};
use super::{confine, fleet_watch, hints};
use crate::history::select_from;
use crate::profile::{Event, Profile, WAITS};
use crate::query::{self, Detail, Limit, Query, Selection, Sort};
use crate::runtimes::classify;

/// Checks a selection that is about the future. Its range is yet to be filled in.
pub async fn resolve(caller: &Caller, selection: Selection) -> Result<Query, Refusal> {
    if selection.has_range() {
        let why = "since and until select the past, and this request waits for what comes next";
        return Err(Refusal::Invalid(why.to_owned()));
    }
    let resolve = move || Ok(selection.resolve(&ZonedDateTime::now())?);
    let query: Query = caller.limits().quick.run(resolve).await?;
    if query.event.is_cpu_clock() {
        return Ok(query);
    }
    if query.event.is_resident() {
        let why = "event: rss has no windows to wait for; ask about a range of the past";
        return Err(Refusal::Invalid(why.to_owned()));
    }
    if let Some(options) = caller.daemon.capture_options() {
        let mut events = options.plan.events();
        for source in events.clone() {
            events.extend(options.plan.group.iter().map(|it| source.counter(it.name)));
            events.extend(source.counts_waits().then(|| source.counter(WAITS)));
        }
        if !events.contains(&query.event) {
            return Err(not_sampled(&caller.profiles(), &query, &events));
        }
    } else if caller.daemon.fleet.is_some() {
        let event = query.event.clone();
        let recorded = caller.query(move |profiles| Ok(hints::require_event(profiles, &event)?));
        recorded.await?;
    }
    Ok(query)
}

fn not_sampled<'a>(
    profiles: &Profiles,
    query: &Query,
    sampled: impl IntoIterator<Item = &'a Event>,
) -> Refusal {
    let sampled = Vec::from_iter(hints::shown_events(profiles, sampled)).join(", ");
    Refusal::Invalid(format!(
        "event: {:?} is not recorded (see `profiler run -e`); the daemon records {sampled}",
        query.event.name()
    ))
}

/// The hot functions of each window from now on.
pub async fn hot_functions(
    caller: Caller,
    selection: Selection,
    sort: Sort,
    limit: Limit,
) -> Result<Items<WatchResponse>, Refusal> {
    let slot = caller.limits().streams.take().await?;
    let windows = match caller.daemon.fleet {
        Some(_) => None,
        None => Some(caller.daemon.subscribe()?),
    };
    let query = resolve(&caller, selection).await?;
    let (sender, items) = channel();
    tokio::spawn(async move {
        let _slot = slot;
        let forwarding = async {
            match windows {
                Some(windows) => forward(&caller, windows, &sender, query, sort, limit).await,
                None => fleet_watch::forward(&caller, &sender, query, sort, limit).await,
            }
        };
        let outcome = caller.unless_revoked(forwarding).await;
        sender.finish(outcome);
    });
    Ok(items)
}

async fn forward(
    caller: &Caller,
    mut windows: Receiver<Sealed>,
    sender: &Sender<WatchResponse>,
    query: Query,
    sort: Sort,
    limit: Limit,
) -> Result<(), Refusal> {
    let mut missed = 0;
    loop {
        let window = tokio::select! {
            () = sender.caller_gone() => return Ok(()),
            received = windows.recv() => match received {
                Ok(window) => window,
                Err(RecvError::Closed) => return Ok(()),
                Err(RecvError::Lagged(count)) => {
                    missed += count;
                    continue;
                }
            },
        };
        let profiles = caller.profiles();
        let events = window.iter().map(|profile| &profile.header.event);
        let at = events.clone().position(|event| *event == query.event);
        let window = window[at.ok_or_else(|| not_sampled(&profiles, &query, events))?].clone();
        let (query, skipped) = (query.clone(), std::mem::take(&mut missed));
        let rank = move || {
            let mut query = profiles.confine(&query)?;
            query.range = window.header.start..Timestamp::MAX;
            let range = window.header.span();
            let mut window = Profile::clone(&window);
            let mut notes = profiles.name_frames(&mut window);
            let mut profile = select_from(&[window.into()], &query, &Detail::functions_and(&[]));
            if !query.is_filtered() {
                query::add_losses(&mut profile);
            }
            let kept = profiles.kept();
            let note = profiles
                .is_own()
                .then(|| confine::confine_ledger(&mut profile));
            notes.extend(note.flatten());
            query.frames.apply(&mut profile, classify);
            query::separate_builds(&mut [&mut profile]);
            let mut summary = Summary::of(&profile, range);
            (summary.kept, summary.notes) = (kept, notes);
            let found = Selected { profile, summary };
            Ok(wire::watched(found, sort, limit, skipped))
        };
        let watched = caller.limits().quick.run(rank).await?;
        caller.confirm()?;
        sender.send(watched).await?;
    }
}

/// Waits for the windows that cover the next `length` of time, and returns the range in which
/// they start. Windows are ended at both of its ends, so that they cover no more.
pub async fn next(caller: &Caller, length: Duration) -> Result<Range<Timestamp>, Refusal> {
    let _slot = caller.limits().streams.take().await?;
    let cuts_windows = caller.daemon.fleet.is_none();
    if caller.is_ordinary() && cuts_windows && !caller.daemon.admits_window_cut() {
        let why =
            "users have asked for the next seconds too often; try again shortly, or use since";
        return Err(Refusal::Busy(why.to_owned()));
    }
    (caller.unless_revoked(wait_for_next(&caller.daemon, length))).await
}

async fn wait_for_next(daemon: &Daemon, length: Duration) -> Result<Range<Timestamp>, Refusal> {
    if daemon.fleet.is_some() {
        return fleet_watch::next(daemon, length).await;
    }
    let mut windows = daemon.subscribe()?;
    let asked = Timestamp::now();
    let end_from = |start: Timestamp| start.checked_add(length).unwrap_or(start);
    let mut wanted_end = end_from(asked);
    daemon.end_window();
    let mut end = Some(Instant::now() + length);
    // pprof gives up after half as long again and five seconds. A little less is better than none.
    let deadline = Instant::now() + length.mul_f64(1.5) + Duration::from_secs(3);
    let mut starts: Option<Range<Timestamp>> = None;
    loop {
        let window = tokio::select! {
            () = sleep_until(deadline), if starts.is_some() => break,
            () = sleep_until(end.unwrap_or(deadline)), if end.is_some() => {
                daemon.end_window();
                end = None;
                continue;
            }
            received = windows.recv() => match received {
                Ok(window) => window[0].header.span(),
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => break,
            },
        };
        // The one that was ended above, which is mostly of the past.
        if window.end.duration_since(asked) <= asked.duration_since(window.start) {
            // On a busy host it ends late, and the length counts from there.
            wanted_end = end_from(window.end.max(asked));
            let left = Duration::try_from(wanted_end.duration_since(Timestamp::now()));
            end = Some(Instant::now() + left.unwrap_or_default());
            continue;
        }
        let just_after = window.start.checked_add(Duration::from_nanos(1));
        let first = starts.map_or(window.start, |starts| starts.start);
        starts = Some(first..just_after.unwrap_or(window.end));
        if window.end >= wanted_end {
            break;
        }
    }
    starts.ok_or(Refusal::Stopping)
}
