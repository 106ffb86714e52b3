//! A selection as callers write it, in flags, URLs and gRPC alike, and how it becomes a query.
//!
//! What is wrong is named, and what is costly is refused.

use std::ops::Range;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};

use super::bad_query::BadQuery;
use super::frames::FrameFilter;
use super::pattern::{Pattern, compile};
use super::ranking::shorten_to;
use super::selection::{MAX_PATTERNS, Matcher, Query};
use super::time::{SpelledTime, before};
use crate::profile::Event;

const DEFAULT_RANGE: Duration = Duration::from_mins(15);
/// The longest range past midnight that two times of day can stand for, as in 23:00 to 01:00.
const LONGEST_NIGHT: Duration = Duration::from_hours(18);
const MAX_TEXT: usize = 1024;
const MAX_MATCHERS: usize = 32;

/// Empty text stands for the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub since: String,
    pub until: String,
    pub event: String,
    pub matchers: Vec<String>,
    pub focus: Vec<String>,
    pub ignore: Vec<String>,
    pub frames: String,
    pub show: Vec<String>,
    pub hide: Vec<String>,
    pub exact: bool,
}

/// The parts of a selection that are different in the base of a comparison.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Base {
    pub since: String,
    pub until: String,
    pub matchers: Vec<String>,
}

impl Selection {
    pub fn has_range(&self) -> bool {
        !self.since.is_empty() || !self.until.is_empty()
    }

    pub fn resolve(&self, now: &ZonedDateTime) -> Result<Query, BadQuery> {
        let frames = FrameFilter {
            only_application: only_application(&self.frames)?,
            show: patterns("show", &self.show)?,
            hide: patterns("hide", &self.hide)?,
        };
        Ok(Query {
            needs_files: frames.is_active(),
            frames,
            range: range(&self.since, &self.until, now)?,
            widens_to_window: !self.until.is_empty(),
            ends_where_reported: true,
            exact: self.exact,
            event: event(&self.event)?,
            matchers: matchers(&self.matchers)?,
            focus: patterns("focus", &self.focus)?,
            ignore: patterns("ignore", &self.ignore)?,
        })
    }

    /// Checks it, and spells its dates and times so that a server in another zone reads them as
    /// they were meant. Durations stay, to be counted back by the clock that stamped the windows.
    pub fn pin(&mut self, now: &ZonedDateTime) -> Result<(), BadQuery> {
        let range = self.resolve(now)?.range;
        pin([&mut self.since, &mut self.until], range, now);
        Ok(())
    }
}

impl Base {
    pub fn resolve(&self, selection: &Selection, now: &ZonedDateTime) -> Result<Query, BadQuery> {
        let mut query = selection.resolve(now)?;
        let in_base = |BadQuery(why)| BadQuery(format!("in the base: {why}"));
        let replacements = matchers(&self.matchers).map_err(in_base)?;
        (query.matchers).retain(|old| replacements.iter().all(|new| new.key != old.key));
        query.matchers.extend(replacements);
        query.range = self.range(selection, query.range, now).map_err(in_base)?;
        query.widens_to_window |= !self.until.is_empty();
        Ok(query)
    }

    /// As [`Selection::pin`].
    pub fn pin(&mut self, selection: &Selection, now: &ZonedDateTime) -> Result<(), BadQuery> {
        let range = self.resolve(selection, now)?.range;
        pin([&mut self.since, &mut self.until], range, now);
        Ok(())
    }

    fn range(
        &self,
        selection: &Selection,
        selected: Range<Timestamp>,
        now: &ZonedDateTime,
    ) -> Result<Range<Timestamp>, BadQuery> {
        let length = selected.end.duration_since(selected.start).unsigned_abs();
        if *self == Self::default() {
            return Ok(before(selected.start, length)..selected.start);
        }
        if self.since.is_empty()
            && let Some(until) = moment("until", &self.until, now)?
            && let until = until.timestamp(now)
            && until <= selected.start
        {
            return Ok(before(until, length)..until);
        }
        let [since, until] = [
            (&self.since, &selection.since),
            (&self.until, &selection.until),
        ]
        .map(|(own, inherited)| if own.is_empty() { inherited } else { own });
        range(since, until, now)
    }
}

fn pin(texts: [&mut String; 2], range: Range<Timestamp>, now: &ZonedDateTime) {
    for (text, time) in texts.into_iter().zip([range.start, range.end]) {
        if let Some(SpelledTime::At(_) | SpelledTime::Daily(_)) = SpelledTime::parse(text, now) {
            *text = time.to_string();
        }
    }
}

fn range(since: &str, until: &str, now: &ZonedDateTime) -> Result<Range<Timestamp>, BadQuery> {
    let (since, until) = (moment("since", since, now)?, moment("until", until, now)?);
    let start = since.as_ref().map(|since| since.timestamp(now));
    let end = match (until, start) {
        (None, _) => now.timestamp(),
        (Some(SpelledTime::Daily(last)), Some(start)) => {
            let is_daily = matches!(since, Some(SpelledTime::Daily(_)));
            daily_end(start, is_daily, last)
        }
        (Some(until), _) => until.timestamp(now),
    };
    let start = start.unwrap_or_else(|| before(end, DEFAULT_RANGE));
    if start >= end {
        return Err(BadQuery(format!(
            "since ({start:.0}) is not before until ({end:.0}); a duration counts back from now, \
             and a range into another day may need its dates"
        )));
    }
    Ok(start..end)
}

/// The end of a range, given as a time of day that `last` came. At 03:15, "from 03:10 to 03:20"
/// does not end yesterday. But "from 03:10 to 03:05" is a slip, not a wish for nearly a whole day,
/// so it gets an end that is refused.
fn daily_end(start: Timestamp, start_is_daily: bool, last: ZonedDateTime) -> Timestamp {
    let is_to_come = start > last.timestamp();
    let end = match is_to_come {
        true => last.tomorrow().unwrap_or(last),
        false => last,
    };
    let passes_midnight = start.to_zoned_datetime(end.time_zone().clone()).date() < end.date();
    let is_long = before(end.timestamp(), LONGEST_NIGHT) > start;
    // After a date or a duration, an end that has come is meant as it stands.
    match passes_midnight && is_long && (start_is_daily || is_to_come) {
        true => end.yesterday().unwrap_or(end).timestamp(),
        false => end.timestamp(),
    }
}

fn moment(what: &str, text: &str, now: &ZonedDateTime) -> Result<Option<SpelledTime>, BadQuery> {
    if bounded(what, text)?.is_empty() {
        return Ok(None);
    }
    SpelledTime::parse(text, now).map(Some).ok_or_else(|| {
        BadQuery(format!(
            "{what}: {text:?} is not a time; write a duration ago (15m, 2h30m), a local time \
             (03:10, yesterday 14:00, 2026-03-01 14:05), RFC 3339 or Unix seconds"
        ))
    })
}

fn event(name: &str) -> Result<Event, BadQuery> {
    Ok(match bounded("event", name)? {
        "" => Event::default(),
        name => Event::named(name),
    })
}

fn only_application(frames: &str) -> Result<bool, BadQuery> {
    match bounded("frames", frames)? {
        "" | "all" => Ok(false),
        "app" => Ok(true),
        other => Err(BadQuery(format!(
            "frames: {other:?} is neither app nor all"
        ))),
    }
}

fn matchers(texts: &[String]) -> Result<Vec<Matcher>, BadQuery> {
    if texts.len() > MAX_MATCHERS {
        let count = texts.len();
        return Err(BadQuery(format!(
            "where: {count} matchers are over the limit of {MAX_MATCHERS}"
        )));
    }
    texts.iter().map(|text| Matcher::parse(text)).collect()
}

impl Matcher {
    pub fn parse(text: &str) -> Result<Self, BadQuery> {
        let what = format!("where {:?}", bounded("where", text)?);
        let (key, rest) = text.split_at(text.find(['=', '!']).unwrap_or(text.len()));
        let split = |operator| Some((operator, rest.strip_prefix(operator)?.trim()));
        let Some((operator, value)) = ["=~", "!~", "!=", "="].into_iter().find_map(split) else {
            return Err(BadQuery(format!(
                "{what}: write KEY=VALUE, KEY!=VALUE, KEY=~PATTERN or KEY!~PATTERN"
            )));
        };
        check_key(key.trim()).map_err(|why| BadQuery(format!("{what}: {why}")))?;
        let quoted = value.strip_prefix('"').and_then(|v| v.strip_suffix('"'));
        let value = quoted.unwrap_or(value);
        let source = if operator.ends_with('~') {
            // On its own first, or `a)|(b` would break out of the anchors.
            compile(&what, value)?;
            value.to_owned()
        } else {
            regex::escape(value)
        };
        Ok(Matcher {
            text: text.to_owned(),
            key: key.trim().to_owned(),
            pattern: compile(&what, &format!("^(?s:{source})$"))?,
            negated: operator.starts_with('!'),
            only_value: (operator == "=").then(|| value.to_owned()),
        })
    }
}

/// Whether this can be the key of a label.
pub fn check_key(key: &str) -> Result<(), BadQuery> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-/".contains(c);
    if (1..=128).contains(&key.len()) && key.chars().all(allowed) {
        return Ok(());
    }
    Err(BadQuery(format!(
        "{:?} is not a label's key, which is 1 to 128 letters, digits and any of _.-/",
        shorten_to(key, 160)
    )))
}

fn patterns(what: &str, texts: &[String]) -> Result<Vec<Pattern>, BadQuery> {
    let texts = Vec::from_iter(texts.iter().filter(|text| !text.is_empty()));
    if texts.len() > MAX_PATTERNS {
        let count = texts.len();
        return Err(BadQuery(format!(
            "{what}: {count} patterns are over the limit of {MAX_PATTERNS}"
        )));
    }
    let pattern = |text: &String| Pattern::new(&format!("{what} {:?}", bounded(what, text)?), text);
    texts.into_iter().map(pattern).collect()
}

fn bounded<'a>(what: &str, text: &'a str) -> Result<&'a str, BadQuery> {
    if text.len() > MAX_TEXT {
        let start = shorten_to(text, 40);
        return Err(BadQuery(format!(
            "{what}: {start:?} is over the limit of {MAX_TEXT} bytes"
        )));
    }
    Ok(text)
}
