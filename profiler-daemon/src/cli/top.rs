//! `profiler top`: the hottest functions, stacks or values of a label.

use std::io::{self, Write};

use anyhow::Result;

use super::client::ServerArgs;
use super::selection::SelectionArgs;
use super::{table, values};
use crate::export::printable;
use crate::server::wire;

#[derive(clap::Args)]
pub struct Args {
    /// List whole stacks instead of functions
    #[arg(long, conflicts_with = "by")]
    stacks: bool,

    /// List the values of a label, such as comm, pid or thread
    #[arg(long, value_name = "LABEL", value_parser = values::label_key)]
    by: Option<String>,

    /// Rank functions by the time in them alone, or with all that they call
    #[arg(long, value_enum, default_value = "self")]
    sort: Sort,

    /// How many rows to list; 0 for all that fit in an answer
    #[arg(short = 'n', value_name = "N", default_value = "20", value_parser = values::rows)]
    limit: u32,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

pub fn run(args: Args) -> Result<()> {
    let (selection, limit) = (Some(args.selection.checked()?), args.limit);
    let mut client = args.server.connect()?;
    if args.stacks {
        let request = wire::HotStacksRequest { selection, limit };
        let answer = client.call(async |api| api.hot_stacks(request).await)?;
        table::print(&answer, args.json, stacks)
    } else if let Some(key) = args.by {
        let request = wire::LabelsRequest {
            selection,
            limit,
            keys: vec![key],
        };
        let answer = client.call(async |api| api.labels(request).await)?;
        table::print(&answer, args.json, labels)
    } else {
        let sort = match args.sort {
            Sort::Own => wire::Sort::Self_,
            Sort::Total => wire::Sort::Total,
        };
        let request = wire::HotFunctionsRequest {
            selection,
            limit,
            sort: sort.into(),
            counters: Vec::new(),
        };
        let answer = client.call(async |api| api.hot_functions(request).await)?;
        table::print(&answer, args.json, functions)
    }
}

pub(super) fn functions(
    answer: &wire::HotFunctionsResponse,
    out: &mut dyn Write,
) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    table::functions(&answer.functions, answer.omitted, answer.rest, out)
}

pub(super) fn stacks(answer: &wire::HotStacksResponse, out: &mut dyn Write) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    if !answer.stacks.is_empty() {
        writeln!(out, "\n  SHARE    CORES  STACK (leaf first)")?;
    }
    for stack in &answer.stacks {
        let mut figures = table::columns(stack.amount);
        for name in stack.frames.iter().rev() {
            writeln!(
                out,
                "{:16}  {}",
                std::mem::take(&mut figures),
                printable(name)
            )?;
        }
        if !stack.comm.is_empty() {
            writeln!(out, "{:16}  (in {})", "", printable(&stack.comm))?;
        }
        writeln!(out)?;
    }
    table::remainder(answer.omitted, answer.rest, 0, out)
}

pub(super) fn labels(answer: &wire::LabelsResponse, out: &mut dyn Write) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    for label in answer
        .labels
        .iter()
        .filter(|label| !label.values.is_empty())
    {
        writeln!(
            out,
            "\n  SHARE    CORES  {}",
            printable(&label.key).to_uppercase()
        )?;
        for wire::LabelValue { value, amount } in &label.values {
            writeln!(
                out,
                "{}  {}",
                table::columns(*amount),
                table::label_value(value)
            )?;
        }
        table::remainder(label.omitted, label.rest, 0, out)?;
    }
    Ok(())
}
