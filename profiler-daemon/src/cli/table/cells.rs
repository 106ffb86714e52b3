//! Times, counts and labels, as the tables spell them.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use jiff::tz::TimeZone;

use crate::profile::printable;
use crate::server::wire::{self, TimeRange};

/// In the local zone, spelled as `--since` and `--until` read it.
pub fn range(range: Option<TimeRange>) -> String {
    let TimeRange { since, until } = range.unwrap_or_default();
    let [since, until] = [since, until].map(|time| local(time, "%Y-%m-%d %H:%M:%S %Z"));
    match (since.rsplit_once(' '), until.rsplit_once(' ')) {
        (Some((since, zone)), Some((_, same))) if zone == same => format!("{since} to {until}"),
        _ => format!("{since} to {until}"),
    }
}

pub fn local(time: Option<prost_types::Timestamp>, form: &str) -> String {
    let time = wire::read_time(time).to_zoned_datetime(TimeZone::system());
    time.strftime(form).to_string()
}

/// A sum, and then its parts.
pub fn by_reason(counts: &BTreeMap<String, u64>) -> String {
    let sum = counts
        .values()
        .fold(0_u64, |sum, &count| sum.saturating_add(count));
    let each = (counts.iter()).map(|(reason, count)| format!("{} {count}", printable(reason)));
    match each.collect::<Vec<_>>().join(", ") {
        parts if parts.is_empty() => sum.to_string(),
        parts => format!("{sum} ({parts})"),
    }
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).display().iec().to_string()
}

pub fn kibibytes(count: f64) -> String {
    bytes((1024.0 * count) as u64)
}

/// A short time, to three digits.
pub fn brief_time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms")].into_iter();
    let (size, unit) = { units }.find(|it| seconds >= it.0).unwrap_or((1e-6, "us"));
    let figure = seconds / size;
    let digits = usize::from(figure < 100.0) + usize::from(figure < 10.0);
    format!("{figure:.digits$}{unit}")
}

/// A label's value, or a word for its absence.
pub fn label_value(value: &str) -> std::borrow::Cow<'_, str> {
    printable(if value.is_empty() { "(none)" } else { value })
}
