//! What the commands' tables share. A name is always in the last column, so it can upset no other.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::exit::unless_reader_left;
use crate::export::printable;
use crate::profile::Profile;
use crate::query::{self, Limit, Sort, Whole};
use crate::server::wire::{self, Amount, HotFunction, Ledger, Summary, TimeRange};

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

/// Prints what a profile holds, and its `rows` hottest functions.
pub fn profile(profile: &Profile, rows: usize, out: &mut dyn Write) -> io::Result<()> {
    let whole = Whole::of(profile);
    let total = whole.amount(whole.total).into();
    writeln!(out, "{}", totals(Some(total), whole.duration.as_secs_f64()))?;
    shortfalls(&profile.header.ledger.clone().into(), out)?;
    let hot = query::hot_functions(profile, Sort::Own, Limit::rows(rows));
    let listed: Vec<_> = hot.rows.into_iter().map(Into::into).collect();
    functions(&listed, hot.omitted, Some(hot.rest.into()), out)
}

/// Prints what an answer covers, and what it lacks.
pub fn summary(title: &str, summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let Some(summary) = summary else {
        return Ok(());
    };
    let totals = totals(summary.total, summary.sampled_seconds);
    writeln!(out, "{title}{}: {totals}", range(summary.range))?;
    if let Some(ledger) = &summary.ledger {
        shortfalls(ledger, out)?;
    }
    for note in &summary.notes {
        writeln!(out, "{}", printable(note))?;
    }
    if summary.total.unwrap_or_default().samples == 0 && summary.kept.is_some() {
        writeln!(out, "History has data from {}.", range(summary.kept))?;
    }
    Ok(())
}

fn totals(total: Option<Amount>, seconds: f64) -> String {
    match total.unwrap_or_default() {
        Amount { samples: 0, .. } => "no samples".to_owned(),
        Amount { samples, cores, .. } => {
            format!("{samples} samples in {seconds:.1} s, {cores:.3} cores")
        }
    }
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

/// Prints a line for each way in which the ledger falls short of every tick walked whole.
fn shortfalls(ledger: &Ledger, out: &mut dyn Write) -> io::Result<()> {
    if !ledger.lost.is_empty() {
        writeln!(
            out,
            "Lost samples: {}, beside {} recorded",
            by_reason(&ledger.lost),
            ledger.recorded
        )?;
    }
    if let Some(walks) = ledger.walks.as_ref().filter(|walks| !walks.cut.is_empty()) {
        writeln!(
            out,
            "Truncated stacks: {} of {} recorded",
            by_reason(&walks.cut),
            ledger.recorded
        )?;
    }
    if let missed @ 1.. = ledger.missed_ticks {
        writeln!(out, "Ticks that the kernel skipped: about {missed}")?;
    }
    if ledger.throttled_ticks > 0 {
        let share =
            ledger.fired as f64 / ledger.fired.saturating_add(ledger.throttled_ticks) as f64;
        writeln!(
            out,
            "Throttled by --max-cpu to {:.1}% of the frequency; times allow for that",
            100.0 * share
        )?;
    }
    Ok(())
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

pub fn functions(
    listed: &[HotFunction],
    omitted: u64,
    rest: Option<Amount>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if listed.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n   SELF    CORES    TOTAL    CORES  FUNCTION")?;
    for HotFunction {
        name, self_, total, ..
    } in listed
    {
        writeln!(
            out,
            "{}  {}  {}",
            columns(*self_),
            columns(*total),
            printable(name)
        )?;
    }
    remainder(omitted, rest, 18, out)
}

/// The row for all that was left out, with `gap` spaces for the columns it has no figure in.
pub fn remainder(
    omitted: u64,
    rest: Option<Amount>,
    gap: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    match omitted {
        0 => Ok(()),
        _ => writeln!(out, "{}{:gap$}  ({omitted} more)", columns(rest), ""),
    }
}

/// Percent and cores, 16 characters wide.
pub fn columns(amount: Option<Amount>) -> String {
    let Amount { percent, cores, .. } = amount.unwrap_or_default();
    format!("{percent:6.2}% {cores:8.3}")
}

/// A label's value, or a word for its absence.
pub fn label_value(value: &str) -> std::borrow::Cow<'_, str> {
    printable(if value.is_empty() { "(none)" } else { value })
}
