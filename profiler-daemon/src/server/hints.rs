//! Says why nothing was selected, or nothing has a label, and what could have been asked.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::view::{Profiles, View};
use crate::profile::{Event, Header};
use crate::query::{self, BadQuery, Detail, Keys, Limit, Query, Span};

/// How much of history is searched for labels to suggest.
const SEARCHED: Duration = Duration::from_mins(15);
const VALUES_NAMED: usize = 10;

/// `sampled` sums up the windows of the query's range. An event that was never recorded is a
/// [`BadQuery`].
pub fn why_empty(
    profiles: &Profiles,
    query: &Query,
    sampled: &Header,
    kept: Option<Span>,
) -> Result<Vec<String>> {
    let Some(kept) = kept else {
        return Ok(vec![
            "No window has been sealed yet; try again in a moment.".to_owned(),
        ]);
    };
    if sampled.duration.is_zero() && query.event.is_resident() {
        let why = "This range has no reading of resident memory. The daemon takes one a minute.";
        return Ok(vec![why.to_owned()]);
    }
    if sampled.duration.is_zero() && !query.event.is_cpu_clock() {
        require_event(profiles, &query.event)?;
    }
    let picks_nodes = query.matchers.iter().any(|matcher| matcher.key == "node");
    let has_samples = sampled.ledger.recorded > 0;
    // A file may not say for how long it was sampled.
    let has_windows = has_samples || !sampled.duration.is_zero();
    let why = match (has_windows, has_samples) {
        (false, _) if picks_nodes => "No window of such a node starts in this range.",
        (false, _) => "No window starts in this range.",
        _ if profiles.is_own() => {
            "No sample of yours in this range passes the filters. Those of other users, and of \
             set-uid or undumpable processes, need sudo or a grant."
        }
        (_, false) if query.event.is_cpu_clock() => {
            "No process was running on a CPU in this range."
        }
        (_, false) => "The event had no sample in this range.",
        (_, true) => "The range has samples, but none passes the filters.",
    };
    let range = match has_windows && (has_samples || profiles.is_own()) {
        true => query.range.clone(),
        false => kept.since..kept.until,
    };
    let recent = range.end.min(kept.until).checked_sub(SEARCHED);
    let recent = recent.unwrap_or(range.start);
    let mut found = suggest(profiles, query, recent.max(range.start)..range.end)?;
    if found.is_empty() && recent > range.start {
        found = suggest(profiles, query, range)?;
    }
    Ok([why.to_owned()].into_iter().chain(found).collect())
}

/// A [`BadQuery`] if there is history, and none of it is of this event.
pub fn require_event(profiles: &Profiles, event: &Event) -> Result<()> {
    profiles.storage.flush();
    let Some(kept) = profiles.kept() else {
        return Ok(());
    };
    let events = profiles.storage.events(&(kept.since..kept.until))?;
    if !events.contains(event) {
        let (name, known) = (event.name(), listed(shown_events(profiles, &events)));
        bail!(BadQuery(format!(
            "event: {name:?} is not recorded (see `profiler run -e`); history has {known}"
        )));
    }
    Ok(())
}

/// The name of a uprobe holds a path, which a user without a grant is not told.
pub fn shown_events<'a>(
    profiles: &Profiles,
    events: impl IntoIterator<Item = &'a Event>,
) -> impl Iterator<Item = &'a str> {
    let is_own = profiles.is_own();
    (events.into_iter().map(Event::name)).filter(move |name| !is_own || !name.contains("uprobe:"))
}

/// For keys that samples were grouped by, each with the values that were found.
pub fn absent_labels<'a, Values: Iterator<Item = &'a String>>(
    view: &View,
    grouped: impl IntoIterator<Item = (&'a str, Values)>,
) -> Result<Option<String>> {
    let absent = grouped
        .into_iter()
        .filter_map(|(key, values)| values.map(String::as_str).eq([""]).then_some(key));
    let absent = Vec::from_iter(absent);
    if absent.is_empty() {
        return Ok(None);
    }
    let known = view.reader.keys()?;
    let known = match &known[..] {
        [] => " no labels at all".to_owned(),
        keys => format!(": {}", listed(keys.iter().map(String::as_str))),
    };
    let absent = absent.join(" or ");
    Ok(Some(format!(
        "No selected sample has the label {absent}. They have{known}."
    )))
}

/// For a counter that has no window in the view's range.
pub fn no_counter(view: &View, name: &str) -> Result<BadQuery> {
    let events = view.profiles.storage.events(&view.query.range)?;
    let event = &view.query.event;
    let counters = events.iter().filter_map(Event::as_counter);
    let known = counters.filter(|&(counter, source)| source == event.name() && counter != name);
    Ok(BadQuery(format!(
        "counters: {name:?} was not read at the samples of {event} in this range (see \
         `profiler run --counters`); history has {}",
        listed(known.map(|(counter, _)| counter))
    )))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    match Vec::from_iter(names).join(", ") {
        all if all.is_empty() => "none".to_owned(),
        all => query::shorten(&all),
    }
}

/// Nothing, if the range has no samples at all.
fn suggest(profiles: &Profiles, query: &Query, range: Range<Timestamp>) -> Result<Vec<String>> {
    let view = profiles.view(&Query::of_event(&query.event, range))?;
    let known = view.reader.keys()?;
    let mut keys: Vec<&str> = query.matchers.iter().map(|matcher| &*matcher.key).collect();
    if keys.is_empty() {
        keys.push("comm");
    }
    keys.sort_unstable();
    keys.dedup();
    keys.retain(|_| !known.is_empty());
    let describe = |key: &str| {
        if !known.iter().any(|known| known == key) {
            let known = known.join(", ");
            return Ok(format!("There is no label {key}. There are: {known}."));
        }
        let found = view.reader.answer(Detail::labels(Keys::only(&[key])))?;
        let values = query::by_label(&found.profile, key, Limit::rows(VALUES_NAMED));
        let mut named = Vec::from_iter(values.rows.iter().map(|row| format!("{:?}", row.value)));
        if values.omitted > 0 {
            named.push(format!("and {} more", values.omitted));
        }
        let named = named.join(", ");
        Ok(format!("Values of {key} that have samples: {named}."))
    };
    keys.into_iter().map(describe).collect()
}

#[test]
fn a_user_without_a_grant_is_not_told_the_path_of_a_uprobe() {
    use crate::query::synthetic::{profile, valued};

    let window = |event| valued(profile(&[("app;main", 1)]), event, &[]);
    let windows = ["cpu-clock", "uprobe:/secret:f"].map(window).to_vec();
    let storage = std::sync::Arc::new(crate::query::InMemory(windows));
    let told = [None, Some(7)].map(|only_uid| {
        let profiles = Profiles {
            storage: storage.clone(),
            only_uid,
        };
        let refusal = require_event(&profiles, &Event::named("wall"))
            .unwrap_err()
            .to_string();
        ["cpu-clock", "/secret"].map(|it| refusal.contains(it))
    });
    assert_eq!(told, [[true, true], [true, false]]);
}
