//! Which samples a caller wants.

use std::ops::Range;

use jiff::Timestamp;
use regex::Regex;

use super::bad_query::BadQuery;
use super::frames::FrameFilter;
use super::pattern::{Pattern, compile};
use crate::profile::{Event, Frame, Labels};

/// A selection of samples, with its times resolved and its patterns compiled.
#[derive(Clone, Debug)]
pub struct Query {
    /// A window belongs to the range in which it starts.
    pub range: Range<Timestamp>,
    /// Whether a range that lies inside one window stands for that window. It does where a caller
    /// named the end, and not where ranges are made to follow each other.
    pub widens_to_window: bool,
    /// Whether a fleet's range ends before the first window that is still awaited. It does not
    /// where the caller has waited already and cannot ask again: one late node would empty it.
    pub ends_where_reported: bool,
    /// Whether a fleet must read every sample, and not estimate a large selection from some.
    pub exact: bool,
    pub event: Event,
    /// All must hold.
    pub matchers: Vec<Matcher>,
    /// Keeps only stacks in which each of these matches some function.
    pub focus: Vec<Pattern>,
    /// Drops stacks in which any of these matches some function.
    pub ignore: Vec<Pattern>,
    /// Applies to the stacks that are selected. No storage applies it.
    pub frames: FrameFilter,
    /// Whether functions must come with their modules and files, which a fleet leaves out if it may.
    pub needs_files: bool,
}

/// The most patterns of each kind that a caller may give. We may add one to focus on.
pub(super) const MAX_PATTERNS: usize = 16;

/// Which of a query's patterns a frame matches: a bit for each focus, by its place, and
/// [`Query::IGNORED`]. Those of a stack are the union of its frames'.
pub type Matches = u32;

impl Query {
    pub const IGNORED: Matches = 1 << (MAX_PATTERNS + 1);

    /// Every sample of the timer in a range.
    pub fn all(range: Range<Timestamp>) -> Self {
        Self::of_event(&Event::default(), range)
    }

    /// Every sample of an event in a range.
    pub fn of_event(event: &Event, range: Range<Timestamp>) -> Self {
        Self {
            range,
            widens_to_window: false,
            ends_where_reported: true,
            exact: false,
            event: event.clone(),
            matchers: Vec::new(),
            focus: Vec::new(),
            ignore: Vec::new(),
            frames: FrameFilter::default(),
            needs_files: false,
        }
    }

    /// Whether anything but time and event narrows it.
    pub fn is_filtered(&self) -> bool {
        !self.matchers.is_empty() || self.has_patterns()
    }

    pub fn has_patterns(&self) -> bool {
        !self.focus.is_empty() || !self.ignore.is_empty()
    }

    /// The event and the filters, as the flags that would select them.
    pub fn filters(&self) -> String {
        let matchers = self.matchers.iter().map(|it| ("where", &it.text));
        let focus = self.focus.iter().map(|it| ("focus", &it.text));
        let ignore = self.ignore.iter().map(|it| ("ignore", &it.text));
        let mut flags = format!("--event {}", self.event);
        let show = self.frames.show.iter().map(|it| ("show", &it.text));
        let hide = self.frames.hide.iter().map(|it| ("hide", &it.text));
        let all = matchers.chain(focus).chain(ignore).chain(show).chain(hide);
        flags.extend(all.map(|(flag, text)| format!(" --{flag} {text}")));
        flags.extend(self.frames.only_application.then_some(" --frames app"));
        flags
    }

    pub fn accepts(&self, labels: &Labels) -> bool {
        (self.matchers.iter()).all(|matcher| matcher.accepts(labels.get(&matcher.key)))
    }

    /// Whether its matchers on this key accept the value.
    pub fn accepts_value(&self, key: &str, value: &str) -> bool {
        (self.matchers.iter()).all(|matcher| matcher.key != key || matcher.accepts(value))
    }

    pub fn matches(&self, frame: &Frame) -> Matches {
        let is_found = |pattern: &Pattern| pattern.is_in_frame(frame);
        let focused = (0..).zip(&self.focus).filter(|(_, it)| is_found(it));
        let ignored = self.ignore.iter().any(is_found).then_some(Self::IGNORED);
        focused.map(|(at, _)| 1 << at).chain(ignored).sum()
    }

    /// Whether a stack with these matches is selected.
    pub fn keeps(&self, stack: Matches) -> bool {
        stack == (1 << self.focus.len()) - 1
    }
}

/// A condition on one label. An absent label counts as empty.
#[derive(Clone, Debug)]
pub struct Matcher {
    /// As it was typed.
    pub text: String,
    pub key: String,
    /// Anchored at both ends.
    pub pattern: Regex,
    pub negated: bool,
    /// Set where it accepts one value and no other.
    pub only_value: Option<String>,
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, self.pattern.as_str(), self.negated)
            == (&other.key, other.pattern.as_str(), other.negated)
    }
}

impl Matcher {
    /// Its text is one that can be typed, whatever is in the value.
    pub fn exactly(key: &str, value: &str) -> Result<Self, BadQuery> {
        let is_plain = |c: char| c.is_alphanumeric() || "_.-/:@+".contains(c);
        let spell = |c: char| match c.is_alphanumeric() {
            true => c.to_string(),
            false => format!(r"\x{{{:x}}}", u32::from(c)),
        };
        Ok(Self {
            text: match value.chars().all(is_plain) {
                true => format!("{key}={value}"),
                false => format!("{key}=~{}", String::from_iter(value.chars().map(spell))),
            },
            key: key.to_owned(),
            pattern: compile(key, &format!("^{}$", regex::escape(value)))?,
            negated: false,
            only_value: Some(value.to_owned()),
        })
    }

    pub fn any_of(key: &str, values: &[&str]) -> Result<Self, BadQuery> {
        let choices = Vec::from_iter(values.iter().map(|it| regex::escape(it))).join("|");
        Ok(Self {
            text: format!("{key}=~{choices}"),
            key: key.to_owned(),
            pattern: compile(key, &format!("^(?:{choices})$"))?,
            negated: false,
            only_value: None,
        })
    }

    pub fn accepts(&self, value: &str) -> bool {
        self.pattern.is_match(value) != self.negated
    }
}
