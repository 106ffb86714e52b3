//! Answers questions for gRPC and HTTP alike. Everything here blocks.
//!
//! Each question asks for the least detail it can do with, which is what makes a long range quick.

use std::ops::Range;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::view::{Profiles, View};
use super::{confine, hints, waits, window};
use crate::profile::{Header, Profile, WAITS};
use crate::query::{
    self, Answer, BadQuery, Detail, HotStack, Keys, LabelValue, Limit, Query, Ranking, Span,
    UnnamedFile, Weight, Whole,
};
use crate::runtimes::classify;

/// The most labels that samples are grouped by at once.
const MAX_COMBINED: usize = 8;
/// The most notes in a summary.
const MAX_NOTES: usize = 16;

/// What an answer covers.
#[derive(Clone, Debug)]
pub struct Summary {
    pub range: Range<Timestamp>,
    pub header: Header,
    pub whole: Whole,
    pub kept: Option<Span>,
    pub notes: Vec<String>,
}

impl Summary {
    pub fn of(profile: &Profile, range: Range<Timestamp>) -> Self {
        Self {
            range,
            header: profile.header.clone(),
            whole: Whole::of(profile),
            kept: None,
            notes: Vec::new(),
        }
    }
}

pub struct Selected {
    pub profile: Profile,
    pub summary: Summary,
}

pub fn select(profiles: &Profiles, query: &Query, detail: Detail) -> Result<Selected> {
    read(&profiles.view(query)?, detail)
}

pub fn read(view: &View, detail: Detail) -> Result<Selected> {
    let mut found = finish(view, view.reader.answer(detail)?, !view.query.is_filtered())?;
    query::separate_builds(&mut [&mut found.profile]);
    Ok(found)
}

/// The profiles of these counters, read at the samples that `found` has.
fn counters(view: &View, found: &Selected, names: &[&str]) -> Result<Vec<Profile>> {
    let counter = |&name: &&str| {
        let query = Query {
            event: view.query.event.counter(name),
            ..view.asked.clone()
        };
        let reader = view.profiles.view(&query)?.reader;
        let mut profile = reader.answer(Detail::functions_and(&[]))?.profile;
        let is_missing =
            profile.header.duration.is_zero() && !found.summary.header.duration.is_zero();
        if is_missing && !(name == WAITS && view.query.event.counts_waits()) {
            bail!(hints::no_counter(view, name)?);
        }
        view.profiles.name_frames(&mut profile);
        query.frames.apply(&mut profile, classify);
        Ok(profile)
    };
    names.iter().map(counter).collect()
}

/// Function names, and the profiles of these counters on the same windows. An event of waits has
/// their numbers too, if the whole range has those.
pub fn with_counters(
    profiles: &Profiles,
    query: &Query,
    names: &[String],
) -> Result<(Selected, Vec<Profile>)> {
    query::check_counters(names)?;
    let mut names = Vec::from_iter(names.iter().map(String::as_str));
    let adds_waits = query.event.counts_waits() && !names.contains(&WAITS);
    names.extend(adds_waits.then_some(WAITS));
    let read = || -> Result<_> {
        if !names.is_empty() {
            // The events of a window are stored one by one.
            profiles.storage.flush();
        }
        let view = profiles.view(query)?;
        let answer =
            (view.reader).answer(Detail::functions_and(waits::labels_for(&query.event)))?;
        let mut found = finish(&view, answer, !view.query.is_filtered())?;
        let mut counters = counters(&view, &found, &names)?;
        let mut all = Vec::from_iter(counters.iter_mut().chain([&mut found.profile]));
        query::separate_builds(&mut all);
        Ok((found, counters))
    };
    let agrees =
        |found: &Selected, it: &Profile| it.header.duration == found.summary.header.duration;
    let (mut found, mut counters) = read()?;
    if !counters.iter().all(|it| agrees(&found, it)) {
        // A window may have been sealed between two readings.
        (found, counters) = read()?;
    }
    counters.pop_if(|waits| adds_waits && !agrees(&found, waits));
    if !counters.iter().all(|it| agrees(&found, it)) {
        let note = "The counters were read for only a part of this range.";
        found.summary.notes.push(note.to_owned());
    }
    Ok((found, counters))
}

/// A selection and its base. Both have their losses or neither has, so that none shows as a change.
///
/// Sides of a fleet that differ in their labels may have different nodes. Each then has the time of
/// its nodes added up, so that its rates are those of one node.
pub fn select_pair(sides: [(&Profiles, &Query); 2], detail: Detail) -> Result<[Selected; 2]> {
    let pair = sides.map(|(_, query)| query);
    let losses = !sides[0].0.is_own() && !pair.iter().any(|query| query.is_filtered());
    let side = |profiles: &Profiles, query: &Query| -> Result<_> {
        let view = profiles.view(query)?;
        let (mut answer, mut nodes) = (view.reader.answer(detail.clone())?, 0);
        if pair[0].matchers != pair[1].matchers
            && let times = view.reader.sampled_by_node()?
            && !times.is_empty()
        {
            (answer.profile.header.duration, nodes) = (times.iter().sum(), times.len());
        }
        Ok((finish(&view, answer, losses)?, nodes))
    };
    let (mut own, nodes) = side(sides[0].0, pair[0])?;
    let (mut base, base_nodes) = side(sides[1].0, &window::base_of(pair, &own.summary.range))?;
    query::separate_builds(&mut [&mut own.profile, &mut base.profile]);
    (own.summary.notes).extend(query::notes_on_builds([&own.profile, &base.profile]));
    if nodes.max(base_nodes) > 1 {
        own.summary.notes.push(format!(
            "Rates are per node: the times of each side's nodes are added up. The selection has \
             {nodes} of them, and the base has {base_nodes}."
        ));
    }
    Ok([own, base])
}

pub fn hot_stacks(view: &View, limit: Limit) -> Result<(Summary, Ranking<HotStack>)> {
    // Stacks that are light may be one heavy stack once frames are dropped.
    let (answer, unlisted) = match view.query.frames.is_active() {
        true => (
            view.reader.answer(Detail::functions_and(&["comm"]))?,
            Weight::default(),
        ),
        false => view.reader.heaviest(&["comm"], limit.rows)?,
    };
    let mut found = finish(view, answer, !view.query.is_filtered())?;
    found.summary.whole.total += unlisted;
    query::separate_builds(&mut [&mut found.profile]);
    let stacks = query::hot_stacks_of(&found.profile, found.summary.whole, limit);
    Ok((found.summary, stacks))
}

pub fn unnamed_files(view: &View, limit: Limit) -> Result<(Summary, Ranking<UnnamedFile>)> {
    let Selected { profile, summary } = read(view, Detail::functions_and(&[]))?;
    Ok((summary, query::unnamed_files(profile, limit)))
}

/// Each key with its values.
pub type ByLabel = Vec<(String, Ranking<LabelValue>)>;

pub fn labels(view: &View, keys: Keys, limit: Limit) -> Result<(Summary, ByLabel)> {
    let (mut summary, labels) = rank_labels(view, keys, limit)?;
    let whole = labels.iter().filter(|(_, values)| values.omitted == 0);
    let grouped = whole.map(|(key, values)| (&**key, values.rows.iter().map(|row| &row.value)));
    summary.notes.extend(hints::absent_labels(view, grouped)?);
    summary.notes.truncate(MAX_NOTES);
    Ok((summary, labels))
}

/// One label, whose values are those of all the keys together.
pub fn combinations(view: &View, keys: &[String], limit: Limit) -> Result<(Summary, ByLabel)> {
    if !(1..=MAX_COMBINED).contains(&keys.len()) {
        bail!(BadQuery(format!(
            "keys: give 1 to {MAX_COMBINED} to group by together"
        )));
    }
    let Selected {
        profile,
        mut summary,
    } = read(view, Detail::labels(Keys::Only(keys.to_vec())))?;
    let values = |key: &String| {
        let values = query::by_label(&profile, key, Limit::rows(2)).rows;
        Vec::from_iter(values.into_iter().map(|row| row.value))
    };
    let values = Vec::from_iter(keys.iter().map(values));
    let grouped = keys
        .iter()
        .zip(&values)
        .map(|(key, all)| (&**key, all.iter()));
    summary.notes.extend(hints::absent_labels(view, grouped)?);
    let ranking = query::by_combination(&profile, keys, limit);
    Ok((summary, vec![(keys.join(","), ranking)]))
}

fn rank_labels(view: &View, keys: Keys, mut limit: Limit) -> Result<(Summary, ByLabel)> {
    let batches = view.reader.batches(keys)?;
    limit.bytes /= batches.len().max(1);
    let (mut summary, mut labels) = (None::<Summary>, Vec::new());
    for keys in batches {
        let found = read(view, Detail::labels(keys.clone()))?;
        let keys = match keys {
            Keys::All => query::label_keys(&found.profile),
            Keys::Only(keys) => keys,
        };
        labels.extend(query::by_labels(&found.profile, keys, limit));
        let notes = &mut summary.get_or_insert_with(|| found.summary.clone()).notes;
        let new = found.summary.notes.iter().filter(|it| !notes.contains(it));
        notes.extend(Vec::from_iter(new.cloned()));
    }
    let totals = || Ok(read(view, Detail::totals())?.summary);
    Ok((summary.map_or_else(totals, anyhow::Ok)?, labels))
}

fn finish(view: &View, answer: Answer, losses: bool) -> Result<Selected> {
    let (mut profile, mut notes, query) = (answer.profile, answer.notes, &view.asked);
    profile.header.event = query.event.clone();
    for note in view.profiles.name_frames(&mut profile) {
        notes.extend((!notes.contains(&note)).then_some(note));
    }
    if losses {
        query::add_losses(&mut profile);
    }
    if view.profiles.is_own() {
        notes.extend(confine::confine_ledger(&mut profile));
    }
    query.frames.apply(&mut profile, classify);
    let mut summary = Summary::of(&profile, query.range.clone());
    (summary.kept, summary.notes) = (view.profiles.kept(), notes);
    let end = view.reader.end();
    if end > query.range.start {
        summary.range.end = end;
    } else if end < query.range.end {
        let note = "The nodes have yet to report this range; ask for a longer one, or wait.";
        summary.notes.push(note.to_owned());
    }
    if profile.header.thinning > 0 {
        summary.notes.insert(0, estimate_note(&summary, query));
    }
    if profile.samples.is_empty() {
        let hints = hints::why_empty(view.profiles, query, &profile.header, summary.kept)?;
        summary.notes.extend(hints);
    } else if query.event.is_cpu_clock() && profile.has_mixed_rates() {
        let note =
            "Samples were taken at different rates, so compare times, not numbers of samples.";
        summary.notes.push(note.to_owned());
    }
    summary.notes.truncate(MAX_NOTES);
    Ok(Selected { profile, summary })
}

fn estimate_note(summary: &Summary, query: &Query) -> String {
    let total = summary.whole.total.value;
    // Rounded up, so that it claims no more than is so.
    let margin = (100.0 * summary.header.margin(total)).ceil() / 100.0;
    let accuracy = match query.has_patterns() {
        true if total == 0 => "no sample that was read passes the filters".to_owned(),
        true => format!(
            "19 times in 20, a share is within {margin:.2} points and the total within {:.2}%",
            2.0 * margin
        ),
        false => {
            format!("totals are exact and, 19 times in 20, a share is within {margin:.2} points")
        }
    };
    format!("This is an estimate from a part of the samples: {accuracy}. --exact reads them all.")
}
