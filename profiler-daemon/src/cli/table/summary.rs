//! The lines above a table: what an answer covers, and what it lacks.

use std::io::{self, Write};

use super::cells::{by_reason, bytes, kibibytes, range};
use super::unit::Unit;
use crate::profile::{Event, printable};
use crate::server::wire::{Amount, Ledger, Summary};

/// Prints what an answer covers, and what it lacks.
pub fn summary(title: &str, summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let Some(covered) = summary else {
        return Ok(());
    };
    write!(out, "{title}")?;
    if covered.range.is_some() {
        write!(out, "{}: ", range(covered.range))?;
    }
    if ![Event::default(), Event::samples()].contains(&Event::named(&covered.event)) {
        write!(out, "{}, ", printable(&covered.event))?;
    }
    account(summary, out)?;
    if covered.total.unwrap_or_default().samples == 0 && covered.kept.is_some() {
        writeln!(out, "History has data from {}.", range(covered.kept))?;
    }
    Ok(())
}

/// Ends a line with the totals, and adds lines for what they lack.
pub(super) fn account(summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let (unit, summary) = (Unit::of(summary), summary.clone().unwrap_or_default());
    let Amount { samples, value, .. } = summary.total.unwrap_or_default();
    let (seconds, rate) = (summary.sampled_seconds, unit.rate(summary.total));
    let total = match unit {
        Unit::Cores => format!(" in {seconds:.1} s, {rate:.3} cores"),
        Unit::Threads => format!(" in {seconds:.1} s, {rate:.3} threads"),
        Unit::Count if seconds == 0.0 => format!(", {value} events"),
        Unit::Count => format!(" in {seconds:.1} s, {value} events, {rate:.1} a second"),
        Unit::Bytes => format!(" in {seconds:.1} s, {}", bytes(value)),
        Unit::Resident => format!("{} on average over {seconds:.0} s", kibibytes(rate)),
        Unit::Seconds => format!(", {:.3} s", value as f64 / 1e9),
        Unit::Samples => String::new(),
    };
    match samples {
        0 => writeln!(out, "no samples")?,
        _ if unit == Unit::Resident => writeln!(out, "{total}")?,
        _ => writeln!(out, "{samples} samples{total}")?,
    }
    shortfalls(&summary.ledger.unwrap_or_default(), out)?;
    for note in &summary.notes {
        writeln!(out, "{}", printable(note))?;
    }
    Ok(())
}

/// Prints a line for each way in which the ledger falls short of every tick walked whole.
fn shortfalls(ledger: &Ledger, out: &mut dyn Write) -> io::Result<()> {
    let recorded = ledger.recorded;
    if !ledger.lost.is_empty() {
        let lost = by_reason(&ledger.lost);
        writeln!(out, "Lost samples: {lost}, beside {recorded} recorded")?;
    }
    if let Some(walks) = ledger.walks.as_ref().filter(|walks| !walks.cut.is_empty()) {
        let cut = by_reason(&walks.cut);
        writeln!(out, "Cut stacks: {cut} of {recorded} recorded")?;
    }
    // They are an estimate, and a virtual machine always has a few.
    if let missed @ 1.. = ledger.missed_ticks
        && missed >= ledger.fired / 100
    {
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
