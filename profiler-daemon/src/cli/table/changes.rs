//! The tables of a comparison.

use std::io::{self, Write};

use super::unit::Unit;
use super::{explain_self, label_value, summary};
use crate::profile::printable;
use crate::server::wire::{Amount, DiffResponse, FunctionChange};

pub fn changes(answer: &DiffResponse, out: &mut dyn Write) -> io::Result<()> {
    summary("Base      ", &answer.base, out)?;
    summary("Selection ", &answer.summary, out)?;
    let Some(first) = answer.functions.first() else {
        return writeln!(
            out,
            "\nThere is nothing to compare. Both sides need samples. Unless a --base- flag chooses \
             it, the base is the range just before --since."
        );
    };
    explain_self(&answer.summary, out)?;
    let (unit, columns) = (Unit::of(&answer.summary), Columns::of(answer));
    let what = unit.noun();
    let which = match first.of_total {
        _ if !answer.by.is_empty() => "The",
        true => "Total",
        false => "Self",
    };
    let measure = columns.measure;
    writeln!(
        out,
        "\n{which} {what}, {measure}. ~ marks a change within sampling noise."
    )?;
    columns.print(&answer.functions, false, out)?;
    if let omitted @ 1.. = answer.omitted {
        writeln!(out, "{:1$}({omitted} more)", "", 4 * columns.width + 7)?;
    }
    if !answer.stripped_builds.is_empty() {
        let [base, own] = ["BASE", "SELECTED"].map(|side| format!("{side:>0$}", unit.width()));
        writeln!(
            out,
            "\nSelf {what} in the unnamed functions of each stripped build:"
        )?;
        writeln!(out, "\n{base}  {own}")?;
        writeln!(out, "{0}  {0}  BUILD", unit.heading("SHARE"))?;
    }
    for build in &answer.stripped_builds {
        let [base, own] = [build.base_self, build.self_].map(|amount| unit.columns(amount));
        let [file, build] = [&build.file, &build.build].map(|text| printable(text));
        writeln!(out, "{base}  {own}  {file}@{build}")?;
    }
    Ok(())
}

/// What `--fail-above` found.
pub fn verdict(answer: &DiffResponse, percent: f64, out: &mut dyn Write) -> io::Result<()> {
    let bound = match answer.absolute {
        true => format!("{percent}% of the base's total"),
        false => format!("{percent} points"),
    };
    let grew = format!("grew by more than {bound} and beyond noise.");
    if answer.regressions.is_empty() {
        writeln!(out, "\nPassed: nothing {grew}")?;
    } else {
        writeln!(out, "\nFailed: these {grew}")?;
        Columns::of(answer).print(&answer.regressions, answer.by.is_empty(), out)?;
    }
    if !answer.absolute {
        writeln!(
            out,
            "\nThis compared shares. To compare the times themselves, add --absolute."
        )?;
    }
    Ok(())
}

struct Columns<'a> {
    answer: &'a DiffResponse,
    measure: &'static str,
    width: usize,
    digits: usize,
}

impl<'a> Columns<'a> {
    fn of(answer: &'a DiffResponse) -> Self {
        let (measure, width, digits) = match Unit::of(&answer.summary) {
            _ if !answer.absolute => ("in percent of the total", 8, 2),
            _ if answer.of_base_total => ("in percent of the base's total", 8, 2),
            Unit::Cores => ("in cores", 8, 3),
            Unit::Threads => ("in threads", 8, 3),
            Unit::Resident => ("in KiB", 10, 0),
            _ => ("for each second", 14, 1),
        };
        Self {
            answer,
            measure,
            width,
            digits,
        }
    }

    fn figure(&self, amount: Option<Amount>) -> f64 {
        let DiffResponse { summary, base, .. } = self.answer;
        let base_total = base.as_ref().and_then(|base| base.total);
        let [value, whole] = [amount, base_total].map(|it| it.unwrap_or_default().value as f64);
        match self.answer.absolute {
            true if self.answer.of_base_total => 100.0 * value / whole,
            true => Unit::of(summary).rate(amount),
            false => amount.unwrap_or_default().percent,
        }
    }

    /// With `says_which`, each row says whether it is of self or of total time.
    fn print(
        &self,
        rows: &[FunctionChange],
        says_which: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let Self { width, digits, .. } = *self;
        let [change, noise, base, own] =
            ["CHANGE", "NOISE", "BASE", "SELECTED"].map(|text| format!("{text:>width$}"));
        let which = |word| {
            if says_which {
                format!("{word:5}  ")
            } else {
                String::new()
            }
        };
        let title = match &*self.answer.by {
            "" => "FUNCTION".to_owned(),
            key => printable(key).to_uppercase(),
        };
        writeln!(
            out,
            "\n{change}   {noise} {base} {own}  {}{title}",
            which("TIME")
        )?;
        for row in rows {
            let (sides, time) = match row.of_total {
                true => ([row.base_total, row.total], "total"),
                false => ([row.base_self, row.self_], "self"),
            };
            let [base, own] = sides.map(|amount| self.figure(amount));
            writeln!(
                out,
                "{:+width$.digits$} {} {:>width$} {base:width$.digits$} {own:width$.digits$}  {}{}",
                row.change,
                if row.within_noise { '~' } else { ' ' },
                format!("±{:.digits$}", row.noise),
                which(time),
                label_value(&row.name),
            )?;
        }
        Ok(())
    }
}
