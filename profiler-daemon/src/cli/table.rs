//! What the commands' tables share. A name is always in the last column, so it can upset no other.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::exit::unless_reader_left;
use crate::export::printable;
use crate::profile::Event;
use crate::query::Ratio;
use crate::server::wire::{self, Amount, HotFunctionsResponse, Ledger, Summary, TimeRange};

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

/// Prints what each source of a capture took, and its hottest functions.
pub fn results(sources: &[HotFunctionsResponse], out: &mut dyn Write) -> io::Result<()> {
    for (at, answer) in sources.iter().enumerate() {
        let summary = answer.summary.clone().unwrap_or_default();
        if at > 0 {
            writeln!(out)?;
        }
        if sources.len() > 1 || Unit::of(&answer.summary) != Unit::Cores {
            write!(out, "{}: ", printable(&summary.event))?;
        }
        account(&answer.summary, out)?;
        functions(answer, out)?;
    }
    Ok(())
}

/// What stands beside a share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Cores,
    /// Time that need not be on a CPU, over the time sampled.
    Threads,
    Count,
}

impl Unit {
    pub fn of(summary: &Option<Summary>) -> Self {
        match summary.as_ref().map(|summary| Event::named(&summary.event)) {
            Some(event) if event.includes_waiting() => Self::Threads,
            Some(event) if !event.measures_time() => Self::Count,
            _ => Self::Cores,
        }
    }

    /// The width of [`Self::columns`].
    pub fn width(self) -> usize {
        self.heading("").len()
    }

    /// What stands over [`Self::columns`].
    pub fn heading(self, share: &str) -> String {
        match self {
            Self::Cores => format!("{share:>7}    CORES"),
            Self::Threads => format!("{share:>7}  THREADS"),
            Self::Count => format!("{share:>7} {:>14}", "COUNT"),
        }
    }

    /// Percent, and the unit's own figure.
    pub fn columns(self, amount: Option<Amount>) -> String {
        let Amount {
            percent,
            cores,
            value,
            ..
        } = amount.unwrap_or_default();
        match self {
            Self::Cores | Self::Threads => format!("{percent:6.2}% {cores:8.3}"),
            Self::Count => format!("{percent:6.2}% {value:14}"),
        }
    }

    /// The figure that does not depend on the length of a range.
    pub fn rate(self, amount: Option<Amount>) -> f64 {
        match self {
            Self::Cores | Self::Threads => amount.unwrap_or_default().cores,
            Self::Count => amount.unwrap_or_default().per_second,
        }
    }

    /// The row for all that was left out, with `gap` spaces for the columns it has no figure in.
    pub fn remainder(
        self,
        omitted: u64,
        rest: Option<Amount>,
        gap: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match omitted {
            0 => Ok(()),
            _ => writeln!(out, "{}{:gap$}  ({omitted} more)", self.columns(rest), ""),
        }
    }
}

/// Prints what an answer covers, and what it lacks.
pub fn summary(title: &str, summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let Some(covered) = summary else {
        return Ok(());
    };
    write!(out, "{title}{}: ", range(covered.range))?;
    if !Event::named(&covered.event).is_cpu_clock() {
        write!(out, "{}, ", printable(&covered.event))?;
    }
    account(summary, out)?;
    if covered.total.unwrap_or_default().samples == 0 && covered.kept.is_some() {
        writeln!(out, "History has data from {}.", range(covered.kept))?;
    }
    Ok(())
}

/// Ends a line with the totals, and adds lines for what they lack.
fn account(summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let (unit, summary) = (Unit::of(summary), summary.clone().unwrap_or_default());
    let Amount { samples, value, .. } = summary.total.unwrap_or_default();
    let (seconds, rate) = (summary.sampled_seconds, unit.rate(summary.total));
    let total = match unit {
        Unit::Cores => format!("{rate:.3} cores"),
        Unit::Threads => format!("{rate:.3} threads"),
        Unit::Count => format!("{value} events, {rate:.1} a second"),
    };
    match samples {
        0 => writeln!(out, "no samples")?,
        _ => writeln!(out, "{samples} samples in {seconds:.1} s, {total}")?,
    }
    shortfalls(&summary.ledger.unwrap_or_default(), out)?;
    for note in &summary.notes {
        writeln!(out, "{}", printable(note))?;
    }
    Ok(())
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
    if let scaled @ 1.. = ledger.multiplexed {
        writeln!(
            out,
            "Counters were multiplexed: the values of {scaled} samples are scaled by enabled over running time"
        )?;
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

/// Counters and their ratios are those of the samples in which the function was the leaf.
pub fn functions(answer: &HotFunctionsResponse, out: &mut dyn Write) -> io::Result<()> {
    let (Some(summary), [_, ..]) = (&answer.summary, &answer.functions[..]) else {
        return Ok(());
    };
    let unit = Unit::of(&answer.summary);
    let counters: Vec<_> = answer.counters.iter().map(|c| c.name.as_str()).collect();
    let ratios = Ratio::all(&summary.event, &counters);
    let headings = counters.iter().map(|name| (name.to_uppercase(), 14));
    let headings: Vec<_> = headings
        .chain(ratios.iter().map(|r| (r.heading.clone(), 6)))
        .collect();
    let line = |cells: Vec<String>| -> String {
        let cell = |(cell, (heading, least)): (&String, &(String, usize))| {
            format!("  {:>1$}", printable(cell), heading.len().max(*least))
        };
        cells.iter().zip(&headings).map(cell).collect()
    };
    let more = line(headings.iter().map(|(text, _)| text.clone()).collect());
    let [own, total] = ["SELF", "TOTAL"].map(|share| unit.heading(share));
    writeln!(out, "\n{own}  {total}{more}  FUNCTION")?;
    for function in &answer.functions {
        let sums = counters
            .iter()
            .map(|&name| function.counters.get(name).map(u64::to_string));
        let figures = ratios.iter().map(|ratio| {
            function
                .ratios
                .get(&ratio.name)
                .map(|figure| format!("{figure:.2}"))
        });
        let cells = sums.chain(figures).map(|cell| cell.unwrap_or("-".into()));
        let [own, total] = [function.self_, function.total].map(|amount| unit.columns(amount));
        let (more, name) = (line(cells.collect()), printable(&function.name));
        writeln!(out, "{own}  {total}{more}  {name}")?;
    }
    let gap = 2 + unit.width() + more.len();
    unit.remainder(answer.omitted, answer.rest, gap, out)
}

/// A label's value, or a word for its absence.
pub fn label_value(value: &str) -> std::borrow::Cow<'_, str> {
    printable(if value.is_empty() { "(none)" } else { value })
}
