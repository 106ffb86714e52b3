//! What the commands' tables share. A name is always in the last column, so it can upset no other.

mod functions;
mod summary;
mod unit;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::exit::unless_reader_left;
use crate::profile::printable;
use crate::server::wire::{self, TimeRange};

pub use functions::{explain_self, functions, results};
pub use summary::summary;
pub use unit::Unit;

/// Prints an answer to stdout, as JSON or as its table.
pub fn print<T: Serialize>(
    answer: &T,
    json: bool,
    table: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let write = || {
        if json {
            serde_json::to_writer_pretty(&mut out, answer).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            table(answer, &mut out)?;
        }
        Ok(out.flush()?)
    };
    unless_reader_left(write())
}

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

/// A label's value, or a word for its absence.
pub fn label_value(value: &str) -> std::borrow::Cow<'_, str> {
    printable(if value.is_empty() { "(none)" } else { value })
}
