//! Profiles as formats with one column of numbers need them: with counts in proportion to values.

use std::borrow::Cow;
use std::sync::Arc;

use super::rounding::Rounding;
use crate::profile::{Builder, Event, Frame, FrameId, Header, Profile};
use crate::query::Weight;

/// What the one column holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Samples,
    Microseconds,
    Bytes,
    MeanBytes,
}

impl Column {
    pub fn of(event: &Event) -> Self {
        match event.includes_waiting() {
            true => Self::Microseconds,
            false if event.measures_memory() => Self::Bytes,
            false if event.is_resident() => Self::MeanBytes,
            false => Self::Samples,
        }
    }

    /// In a picture, CPU time beside waiting time must be to the same scale, or it would vanish.
    pub fn drawn(event: &Event, sources: &[&Profile]) -> Self {
        let waits = |source: &&Profile| source.header.event.includes_waiting();
        match event.measures_time() && sources.iter().any(waits) {
            true => Self::Microseconds,
            false => Self::of(event),
        }
    }

    /// The profile with this column as its counts.
    pub fn fill(self, profile: &Profile) -> Cow<'_, Profile> {
        match self {
            Self::Microseconds => Cow::Owned(in_units_of(1000.0, profile)),
            Self::Bytes => Cow::Owned(in_units_of(1.0, profile)),
            Self::MeanBytes => {
                let seconds = profile.header.duration.as_secs_f64().max(1.0);
                Cow::Owned(in_units_of(seconds / 1024.0, profile))
            }
            Self::Samples if profile.has_mixed_rates() => Cow::Owned(evened(profile)),
            Self::Samples => Cow::Borrowed(profile),
        }
    }
}

/// No stack gets less than 1, so that lost samples show even where their value is not known.
fn in_units_of(unit: f64, profile: &Profile) -> Profile {
    let (mut profile, mut rounding) = (profile.clone(), Rounding::default());
    for sample in &mut profile.samples {
        sample.count = rounding.next(sample.value as f64 / unit).max(1);
    }
    profile
}

/// With as many samples in all, but each standing for the same value. Those without a value, as
/// lost ones may be, stay as they are.
fn evened(profile: &Profile) -> Profile {
    let mut profile = profile.clone();
    let mut valued: Vec<_> = profile.samples.iter_mut().filter(|s| s.value > 0).collect();
    let total: Weight = valued.iter().map(|sample| Weight::from(&**sample)).sum();
    let (mut value, mut counted) = (0, 0);
    for sample in &mut valued {
        value += u128::from(sample.value);
        let due = value * u128::from(total.count) / u128::from(total.value.max(1));
        (sample.count, counted) = ((due - counted) as u64, due);
    }
    profile.samples.retain(|sample| sample.count > 0);
    profile
}

/// Several sources as one profile, each under the frame `[EVENT]`. Their units may differ, so its
/// values are its counts.
pub fn joined(sources: &[&Profile], column: impl Fn(&Event) -> Column) -> Profile {
    joined_as(sources, |source| {
        let mut counted = column(&source.header.event).fill(source).into_owned();
        for sample in &mut counted.samples {
            sample.value = sample.count;
        }
        counted
    })
}

/// As [`joined`], with the counts and values that `convert` gives each source.
pub fn joined_as(sources: &[&Profile], convert: impl Fn(&Profile) -> Profile) -> Profile {
    let (mut builder, mut header) = (Builder::default(), Header::default());
    for source in sources {
        let (event, mut marked) = (&source.header.event, convert(source));
        let marker = FrameId(marked.frames.len() as u32);
        (marked.frames).push(Arc::new(Frame::marker(&format!("[{event}]"))));
        for stack in &mut marked.stacks {
            *stack = [marker].into_iter().chain(stack.iter().copied()).collect();
        }
        builder.merge(&marked, |labels| Some(labels.clone()));
        (header.start, header.duration) = (source.header.start, source.header.duration);
        header.ledger.add(&source.header.ledger);
    }
    let names: Vec<_> = sources.iter().map(|s| s.header.event.name()).collect();
    (header.event, header.period) = (Event::named(&names.join(", ")), 1);
    header.ledger.lost_surplus = 0;
    builder.finish(header)
}
