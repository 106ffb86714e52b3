//! The table of hot functions, which `top` and `record` print.

use std::io::{self, Write};

use super::cells::brief_time;
use super::summary::account;
use super::unit::Unit;
use crate::profile::{Event, OBJECTS, printable, unnamed_parts};
use crate::query::Ratio;
use crate::server::wire::{HotFunctionsResponse, Summary};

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

/// Counters and their ratios are those of the function's own samples.
pub fn functions(answer: &HotFunctionsResponse, out: &mut dyn Write) -> io::Result<()> {
    let (Some(summary), [_, ..]) = (&answer.summary, &answer.functions[..]) else {
        return Ok(());
    };
    explain_self(&answer.summary, out)?;
    let unit = Unit::of(&answer.summary);
    if unit == Unit::Resident {
        return services(answer, out);
    }
    let counters: Vec<_> = answer.counters.iter().map(|c| c.name.as_str()).collect();
    let ratios = Ratio::all(&summary.event, &counters);
    let width = |name| {
        if Some(name) == Event::named(&summary.event).own_counter() {
            9
        } else {
            14
        }
    };
    let headings = counters
        .iter()
        .map(|&name| (name.to_uppercase(), width(name)));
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
        // Go and Java have bytes, and no count of objects.
        let sum = |name| (function.counters.get(name)).filter(|&&it| it > 0 || name != OBJECTS);
        let sums = counters.iter().copied().map(sum);
        let sums = sums.map(|sum| sum.map(u64::to_string));
        let figures = ratios
            .iter()
            .map(|it| match function.ratios.get(&it.name)? {
                &seconds if it.is_seconds => Some(brief_time(seconds)),
                figure => Some(format!("{figure:.2}")),
            });
        let cells = sums.chain(figures).map(|cell| cell.unwrap_or("-".into()));
        let [own, total] = [function.self_, function.total].map(|amount| unit.columns(amount));
        let (more, name) = (line(cells.collect()), printable(&function.name));
        writeln!(out, "{own}  {total}{more}  {name}")?;
    }
    let gap = 2 + unit.width() + more.len();
    unit.remainder(answer.omitted, answer.rest, gap, out)?;
    explain_unnamed(answer.functions.iter().map(|it| &it.name), out)
}

/// Resident memory has the name of its service in place of a stack.
fn services(answer: &HotFunctionsResponse, out: &mut dyn Write) -> io::Result<()> {
    let unit = Unit::Resident;
    writeln!(out, "\n{}  SERVICE", unit.heading("SHARE"))?;
    for service in &answer.functions {
        writeln!(
            out,
            "{}  {}",
            unit.columns(service.total),
            printable(&service.name)
        )?;
    }
    unit.remainder(answer.omitted, answer.rest, 0, out)
}

/// Says how to get names, if any of these lacks one.
pub fn explain_unnamed<'a>(
    names: impl IntoIterator<Item = &'a String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // What is in brackets, like `[vdso]`, is no file, and has no package.
    let is_unnamed = |name: &String| !name.starts_with('[') && unnamed_parts(name).is_some();
    if names.into_iter().any(is_unnamed) {
        writeln!(
            out,
            "\nFILE+0xOFFSET has no name. A file without symbols needs its debug package, or \
             --debuginfod.\nFor a daemon, `profiler symbols missing` lists those files."
        )?;
    }
    Ok(())
}

/// Says so where self is not the leaf.
pub fn explain_self(summary: &Option<Summary>, out: &mut dyn Write) -> io::Result<()> {
    let event = summary.as_ref().map(|it| Event::named(&it.event));
    match event.is_some_and(|event| event.fires_in_kernel()) {
        true => writeln!(out, "Self includes the kernel's frames below a function."),
        false => Ok(()),
    }
}
