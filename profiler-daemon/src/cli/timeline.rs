//! `profiler timeline`: cores used, or events, over time.

use std::io::{self, Write};
use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Result;

use super::client::ServerArgs;
use super::selection::SelectionArgs;
use super::table::{self, Unit};
use super::values;
use crate::server::wire::{self, TimelineStep};

const BAR_WIDTH: f64 = 50.0;
/// One for each of the largest series. They need no colour, so they survive a pipe or a ticket.
const MARKS: [char; 6] = ['#', '=', '+', 'o', 'x', '*'];
const OTHER_MARK: char = '.';
/// Stands where the bar of the step's busiest window would end.
const PEAK_MARK: char = '|';

#[derive(clap::Args)]
pub struct TimelineArgs {
    /// Split each bar by the values of a label, such as comm
    #[arg(long, value_name = "LABEL", value_parser = values::label_key)]
    by: Option<String>,

    /// The time that one bar stands for [default: enough for at most 60 bars]
    #[arg(long, value_name = "DURATION", value_parser = values::whole_seconds)]
    step: Option<Duration>,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: TimelineArgs) -> Result<()> {
    let request = wire::TimelineRequest {
        selection: Some(args.selection.checked()?),
        by: args.by.unwrap_or_default(),
        step_seconds: args.step.unwrap_or_default().as_secs().try_into()?,
    };
    let answer = (args.server.connect()?).call(async |api| api.timeline(request).await)?;
    table::print(&answer, args.json, bars)
}

pub(super) fn bars(answer: &wire::TimelineResponse, out: &mut dyn Write) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    if answer.steps.is_empty() {
        return Ok(());
    }
    let unit = Unit::of(&answer.summary);
    let (heading, width, digits, divisor) = match unit {
        Unit::Cores => ("CORES", 8, 3, 1.0),
        Unit::Threads => ("THREADS", 8, 3, 1.0),
        Unit::Resident => ("MiB", 10, 1, 1024.0),
        _ => ("PER SECOND", 14, 1, 1.0),
    };
    let rate = |step: &TimelineStep| unit.rate(step.total);
    let peaks = (answer.steps.iter()).map(|step| rate(step).max(unit.rate(step.peak)));
    let peak = peaks.fold(f64::MIN_POSITIVE, f64::max);
    let each = format!("EACH {} s FROM", answer.step_seconds);
    writeln!(out, "\n{each:19} {heading:>width$} {:>width$}", "PEAK")?;
    let mut covered_until = f64::INFINITY;
    for step in &answer.steps {
        let start = wire::read_time(step.start).as_second() as f64;
        if start > covered_until {
            writeln!(out, "(not sampled)")?;
        }
        // A window that outlasts its step may also start at the very end of it.
        let length = f64::from(answer.step_seconds);
        let steps = step.sampled_seconds / length;
        covered_until = start + length * if steps < 1.01 { 1.0 } else { steps.ceil() };
        let time = table::local(step.start, "%Y-%m-%d %H:%M:%S");
        let (rate, bar) = (rate(step) / divisor, bar(step, unit, peak));
        let busiest = rate.max(unit.rate(step.peak) / divisor);
        let mut line = format!("{time} {rate:width$.digits$} {busiest:width$.digits$}  {bar}");
        if step.lost > 0 {
            line += &format!("  ({} lost)", step.lost);
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    if !answer.series.is_empty() {
        writeln!(out)?;
        for (mark, value) in MARKS.iter().zip(&answer.series) {
            writeln!(out, "{mark}  {}", table::label_value(value))?;
        }
    }
    if answer.series.len() > MARKS.len() {
        writeln!(out, "{OTHER_MARK}  (others)")?;
    }
    Ok(())
}

/// Rounds where each part ends rather than how long it is, so the bar's length is the total's.
fn bar(step: &TimelineStep, unit: Unit, peak: f64) -> String {
    let is_split = !step.series.is_empty();
    let rest = if is_split { OTHER_MARK } else { MARKS[0] };
    let ends = step.series.iter().scan(0.0, |sum, part| {
        *sum += unit.rate(Some(*part));
        Some(*sum)
    });
    let length = |rate: f64| ((rate / peak).min(1.0) * BAR_WIDTH).round() as usize;
    let mut bar = String::new();
    for (mark, end) in (MARKS.into_iter().zip(ends)).chain([(rest, unit.rate(step.total))]) {
        bar.extend(repeat_n(mark, length(end).saturating_sub(bar.len())));
    }
    if let Some(gap) = length(unit.rate(step.peak)).checked_sub(bar.len() + 1) {
        bar.extend(repeat_n(' ', gap).chain([PEAK_MARK]));
    }
    bar
}
