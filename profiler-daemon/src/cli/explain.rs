//! `profiler explain`: when a selection changed, and who and what changed.

use std::io::{self, Write};

use anyhow::Result;

use super::client::ServerArgs;
use super::selection::SelectionArgs;
use super::table::{self, Unit};
use super::values;
use crate::profile::printable;
use crate::server::wire::{self, Change, Rate};

/// How many frames of a path are printed above its chosen function, and how many below.
const CALLERS: usize = 4;
const CALLEES: usize = 3;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// How many changes to explain, up to 50
    #[arg(short = 'n', value_name = "N", default_value = "10", value_parser = values::rows)]
    limit: u32,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: ExplainArgs) -> Result<()> {
    let request = wire::ExplainRequest {
        selection: Some(args.selection.checked()?),
        limit: args.limit,
    };
    let mut answer = (args.server.connect()?).call(async |api| api.explain(request).await)?;
    let flags = args.server.as_flags()?;
    for change in answer.changes.iter_mut().chain(&mut answer.recurring) {
        change.command += &flags;
    }
    table::print(&answer, args.json, report)
}

pub(super) fn report(answer: &wire::ExplainResponse, out: &mut dyn Write) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    let unit = Unit::of(&answer.summary);
    if answer.changes.is_empty() && answer.step_seconds > 0 {
        writeln!(
            out,
            "\nNo change stands out from noise and the usual variation."
        )?;
    }
    for (number, change) in (1..).zip(&answer.changes) {
        write!(out, "\n{number}. ")?;
        paragraph(change, unit, out)?;
    }
    if let omitted @ 1.. = answer.omitted {
        writeln!(out, "\n({omitted} smaller)")?;
    }
    if !answer.recurring.is_empty() {
        writeln!(out, "\nThese recur, so they are no change:")?;
    }
    for change in &answer.recurring {
        write!(out, "\n-  ")?;
        paragraph(change, unit, out)?;
    }
    table::explain_unnamed(answer.changes.iter().map(|it| &it.function), out)
}

fn paragraph(change: &Change, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    let (name, digits) = match unit {
        Unit::Cores => ("cores", 2),
        Unit::Threads => ("threads", 2),
        _ => ("a second", 1),
    };
    let figure = |rate: Option<Rate>| match (rate.unwrap_or_default(), unit.is_time()) {
        (rate, true) => rate.cores,
        (rate, false) => rate.per_second,
    };
    let [growth, before, after] = [change.growth, change.before, change.after].map(figure);
    let service = match &*change.service {
        "" => "threads without a service".into(),
        service => printable(service),
    };
    let (period, count) = (seconds(change.period_seconds), change.occurrences);
    let (title, when) = match &*change.kind {
        "spike" => ("A spike".to_owned(), "When"),
        "step" if growth < 0.0 => ("A step down".to_owned(), "Within"),
        "step" => ("A step up".to_owned(), "Within"),
        "climb" if growth < 0.0 => ("A steady fall".to_owned(), "When"),
        "climb" => ("A steady climb".to_owned(), "When"),
        "periodic" => (format!("Periodic, every {period},"), "Such as"),
        _ => (format!("{count} irregular bursts"), "Largest"),
    };
    let precise = if growth.abs() < 0.095 {
        digits + 1
    } else {
        digits
    };
    write!(out, "{title} in {service}: {growth:+.precise$} {name}, ")?;
    match &change.share {
        None => writeln!(out, "from {before:.precise$} to {after:.precise$}")?,
        Some(share) => {
            let (function, from, to) = (
                printable(&share.function),
                share.percent_before,
                share.percent_after,
            );
            writeln!(
                out,
                "as {function} went from {from:.1}% to {to:.1}% of the service"
            )?;
        }
    }
    writeln!(out, "   {when:8} {}", table::range(change.range))?;
    let labels = Vec::from_iter(change.labels.iter().map(|label| {
        let new = if label.is_new { " (new)" } else { "" };
        format!("{}={}{new}", printable(&label.key), printable(&label.value))
    }));
    if !labels.is_empty() {
        writeln!(out, "   {:8} {}", "Who", labels.join(", "))?;
    }
    let (function, percent) = (printable(&change.function), change.percent_in_function);
    match &*change.function {
        "" => writeln!(out, "   {:8} no function has most of it", "What")?,
        _ if change.is_even => writeln!(
            out,
            "   {:8} the same work as before, mostly in {function}",
            "What"
        )?,
        _ => writeln!(
            out,
            "   {:8} {function}, with {percent:.0}% of the change",
            "What"
        )?,
    }
    if change.path.len() > 1 {
        writeln!(out, "   {:8} {}", "Path", path(change))?;
    }
    let branch = |it: &wire::Branch| format!("{} {:.0}%", printable(&it.function), it.percent);
    let branches = Vec::from_iter(change.branches.iter().map(branch));
    if !branches.is_empty() {
        writeln!(out, "   {:8} {}", "Below", branches.join(", "))?;
    }
    writeln!(out, "   {:8} {}", "See", printable(&change.command))
}

/// The part around the chosen function, and the innermost frame.
fn path(change: &Change) -> String {
    let last = change.path.len() - 1;
    let chosen = change
        .path
        .iter()
        .position(|it| *it == change.function)
        .unwrap_or(last);
    let is_shown =
        |at: usize| at == last || (chosen.saturating_sub(CALLERS)..chosen + CALLEES).contains(&at);
    let names = change.path.iter().enumerate();
    let mut names =
        Vec::from_iter(names.map(|(at, name)| printable(if is_shown(at) { name } else { "…" })));
    names.dedup();
    names.join(" > ")
}

fn seconds(seconds: f64) -> String {
    match seconds {
        ..119.5 => format!("{seconds:.0} s"),
        ..7170.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}
