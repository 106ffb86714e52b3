//! The numbers of waits that stand beside the times of `off-cpu` and `run-queue`.

use std::collections::HashMap;

use anyhow::Result;

use super::answer::{self, ByLabel, Summary};
use super::view::Profiles;
use crate::profile::{Event, Profile, THROTTLED, WAITS};
use crate::query::{Detail, Limit, Query, Weight, ratio};
use crate::server::wire;

fn of_waits(query: &Query) -> Query {
    Query {
        event: query.event.counter(WAITS),
        ..query.clone()
    }
}

/// Whether any window in the range has numbers of waits. A file never has.
pub fn are_stored(profiles: &Profiles, query: &Query) -> Result<bool> {
    if !query.event.counts_waits() {
        return Ok(false);
    }
    // The events of a window are stored one by one.
    profiles.storage.flush();
    profiles.view(&of_waits(query))?.reader.has_windows()
}

/// Answers by label with `rank`, and adds the number of waits of each value if the whole range has those.
pub fn by_label(
    query: &Query,
    limit: Limit,
    rank: impl Fn(&Query, Limit) -> Result<(Summary, ByLabel)>,
) -> Result<(Summary, Vec<wire::Label>)> {
    let of_waits = of_waits(query);
    let all = Limit {
        rows: usize::MAX,
        bytes: usize::MAX,
    };
    let read = || anyhow::Ok([rank(query, limit)?, rank(&of_waits, all)?]);
    let agree = |both: &[(Summary, _); 2]| both[0].0.header.duration == both[1].0.header.duration;
    // A window may have been sealed between two readings.
    let both = Some(read()?).filter(agree).map_or_else(read, Ok)?;
    let has_waits = agree(&both);
    let [(summary, labels), (_, waits)] = both;
    let mut labels = Vec::from_iter(labels.into_iter().map(wire::Label::from));
    for (label, (_, waits)) in labels.iter_mut().zip(waits).filter(|_| has_waits) {
        let waits = waits.rows.into_iter().map(|it| (it.value, it.amount.value));
        let waits: HashMap<_, _> = waits.collect();
        for row in &mut label.values {
            row.waits = Some(waits.get(&row.value).copied().unwrap_or(0));
        }
    }
    Ok((summary, labels))
}

/// The numbers of waits in the windows that `summary` covers, if all of those have them. An estimate has
/// none, since it would draw other stacks for the waits than for their time.
pub fn beside(
    summary: &Summary,
    (profiles, query): (&Profiles, &Query),
    detail: Detail,
) -> Result<Option<Profile>> {
    if summary.header.thinning > 0 || !are_stored(profiles, query)? {
        return Ok(None);
    }
    // A window may have been sealed meanwhile.
    let end = summary
        .kept
        .map_or(summary.range.end, |kept| kept.until.min(summary.range.end));
    let of_range = Query {
        range: summary.range.start..end.max(summary.range.start),
        ..of_waits(query)
    };
    let waits = answer::select(profiles, &of_range, detail)?.profile;
    let is_alike = (waits.header.duration, waits.header.thinning) == (summary.header.duration, 0);
    Ok(is_alike.then_some(waits))
}

/// The labels that [`throttling_note`] needs.
pub fn labels_for(event: &Event) -> &'static [&'static str] {
    match event.is_run_queue() {
        true => &[THROTTLED],
        false => &[],
    }
}

pub fn throttling_note(profile: &Profile) -> Option<String> {
    if !profile.header.event.is_run_queue() {
        return None;
    }
    let throttled = Weight::by_label(profile, THROTTLED).get("true")?.value;
    let percent = 100.0 * ratio(throttled as f64, Weight::of(profile).value as f64);
    Some(format!(
        "For {percent:.1}% of this time, a cgroup's CPU limit held the thread back. \
         `top --by service,{THROTTLED}` shows whose."
    ))
}
