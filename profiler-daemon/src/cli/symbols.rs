//! `profiler symbols`: which files lack names, and giving the daemon their debug files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexSet;
use serde::Serialize;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::client::{DaemonClient, ServerArgs};
use super::selection::SelectionArgs;
use super::table::{self, Unit};
use super::{exit, values};
use crate::profile::printable;
use crate::server::wire;

const PIECE_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub struct SymbolsArgs {
    #[command(subcommand)]
    command: SymbolsCommand,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Subcommand)]
enum SymbolsCommand {
    /// List the files whose functions have no names, by their time, with how to get the names
    Missing(MissingArgs),
    /// Name the frames of stripped programs, also those already stored, from their debug files
    ///
    /// Each file is matched to its frames by its build id. The daemon keeps the names of the
    /// functions, so the file may then be deleted. It takes root, the daemon's user, the token or a fleet's push token.
    Add(AddArgs),
}

#[derive(clap::Args)]
struct MissingArgs {
    /// How many files to list; 0 for all that fit in an answer
    #[arg(short = 'n', value_name = "N", default_value = "20", value_parser = values::rows)]
    limit: u32,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(clap::Args)]
struct AddArgs {
    /// Debug files, or programs and libraries that are not stripped
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Print JSON instead of a line for each file
    #[arg(long)]
    json: bool,
}

impl SymbolsArgs {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            SymbolsCommand::Missing(args) => {
                let (selection, limit) = (Some(args.selection.checked()?), args.limit);
                let request = wire::MissingSymbolsRequest { selection, limit };
                let mut client = self.server.connect()?;
                let answer = client.call(async |api| api.missing_symbols(request).await)?;
                table::print(&answer, args.json, missing).map(|()| ExitCode::SUCCESS)
            }
            SymbolsCommand::Add(args) => add(&args, self.server.connect()?),
        }
    }
}

fn missing(answer: &wire::MissingSymbolsResponse, out: &mut dyn Write) -> io::Result<()> {
    table::summary("", &answer.summary, out)?;
    let Some(longest) = answer.files.iter().map(|file| file.build_id.len()).max() else {
        return writeln!(out, "No file has unnamed frames here.");
    };
    table::explain_self(&answer.summary, out)?;
    let (unit, width) = (Unit::of(&answer.summary), longest.max("BUILD ID".len()));
    let [own, total] = ["SELF", "TOTAL"].map(|share| unit.heading(share));
    writeln!(out, "\n{own}  {total}  {:width$}  FILE", "BUILD ID")?;
    for file in &answer.files {
        let [own, total] = [file.self_, file.total].map(|amount| unit.columns(amount));
        let (id, path) = (table::label_value(&file.build_id), printable(&file.path));
        writeln!(out, "{own}  {total}  {id:width$}  {path}")?;
    }
    if answer.omitted > 0 {
        writeln!(out, "({} more)", answer.omitted)?;
    }
    let advice: IndexSet<_> = answer.files.iter().map(|file| &file.advice).collect();
    (advice.iter())
        .try_for_each(|advice| writeln!(out, "\n{}", printable(advice).replace(". ", ".\n")))
}

#[derive(Serialize)]
struct Added {
    files: Vec<AddedFile>,
}

#[derive(Serialize)]
struct AddedFile {
    file: String,
    #[serde(flatten)]
    answer: wire::AddSymbolsResponse,
}

/// A file that is refused does not keep the others from being added.
fn add(args: &AddArgs, mut client: DaemonClient) -> Result<ExitCode> {
    let (mut status, mut files) = (ExitCode::SUCCESS, Vec::new());
    for path in &args.files {
        let file = path.display().to_string();
        let outcome = send(&mut client, path);
        let is_hopeless = outcome.is_err();
        let outcome = outcome.flatten();
        match outcome.with_context(|| format!("cannot add {file}")) {
            Ok(answer) => files.push(AddedFile { file, answer }),
            Err(error) => status = exit::report(&error),
        }
        if is_hopeless {
            break;
        }
    }
    table::print(&Added { files }, args.json, |added, out| {
        for AddedFile { file, answer } in &added.files {
            let (file, id) = (printable(file), printable(&answer.build_id));
            let count = answer.functions;
            writeln!(out, "Added {file}: {count} functions of build {id}")?;
        }
        Ok(())
    })?;
    Ok(status)
}

/// The inner error is about this file, and the outer one would meet any other too.
fn send(client: &mut DaemonClient, path: &Path) -> Result<Result<wire::AddSymbolsResponse>> {
    let open = || {
        // Before opening it, which would wait for the writer of a FIFO.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = File::open(path)?;
        Ok((file.metadata()?.len(), file))
    };
    let (size, file) = match open() {
        Ok(opened) => opened,
        Err(error) => return Ok(Err(error)),
    };
    let (sender, pieces) = tokio::sync::mpsc::channel(4);
    let reader = thread::spawn(move || {
        loop {
            let mut data = Vec::new();
            let is_last = (&file).take(PIECE_BYTES).read_to_end(&mut data)? == 0;
            let sent = sender.blocking_send(wire::AddSymbolsRequest { data, size });
            if sent.is_err() || is_last {
                return io::Result::Ok(());
            }
        }
    });
    let pieces = ReceiverStream::new(pieces);
    let answer = client.call(async |api| match api.add_symbols(pieces).await {
        Err(refusal) if refusal.code() == Code::InvalidArgument => {
            Ok(tonic::Response::new(Err(anyhow!("{}", refusal.message()))))
        }
        answer => Ok(answer?.map(Ok)),
    })?;
    // After a refusal it may be waiting to send, and ends when the stream is dropped.
    match reader.is_finished().then(|| reader.join()) {
        Some(Ok(Err(unread))) => Ok(Err(unread.into())),
        _ => Ok(answer),
    }
}
