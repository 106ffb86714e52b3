//! The command line: one file per command.
//!
//! Results go to stdout, and everything else to stderr.

mod backends;
mod browser;
mod check;
mod client;
mod config;
mod data_dir;
mod diff;
mod event_limits;
mod exit;
mod explain;
mod export;
mod grant;
mod input;
mod kubernetes;
mod listening;
mod logging;
mod main_thread;
mod manuals;
mod open;
mod output;
mod record;
mod remote;
mod run;
mod secrets;
mod selection;
mod serve;
mod settings;
mod signals;
mod source;
mod source_folders;
mod sources;
mod status;
mod supervisor;
mod symbols;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod tls;
mod top;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

/// An always-on profiler for Linux.
#[derive(Parser)]
#[command(name = "profiler", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Log more; twice for everything. PROFILER_LOG sets a level by name
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Sample all the time, keep history and serve queries
    Run(Box<settings::RunArgs>),
    /// Profile a command, some processes or the host once; needs no daemon
    Record(Box<record::RecordArgs>),
    /// Open the page in a browser, by a link that works once; without a browser, print the link
    Open(open::OpenArgs),
    /// List the hottest functions, lines, stacks or label values, of a daemon or a file
    Top(top::TopArgs),
    /// Show a function's source, with its time by line
    Source(source::SourceArgs),
    /// Show cores used over time
    Timeline(timeline::TimelineArgs),
    /// Find the spikes, steps and climbs in a range, and say who and what changed
    Explain(explain::ExplainArgs),
    /// Write a profile to a file, or convert one
    Export(export::ExportArgs),
    /// Show what changed between two ranges, two sets of labels or two files
    Diff(diff::DiffArgs),
    /// List the files whose functions have no names, or add their debug files
    Symbols(symbols::SymbolsArgs),
    /// Show the daemon's ledger, live objects and own cost
    Status(status::StatusArgs),
    /// Show what this host or a process lacks, each with its fix
    Check(check::Args),
    /// Let a user or group see every process on the socket; with neither, list who can
    Grant(grant::GrantArgs),
    /// Take a grant back, also from calls in progress
    Revoke(grant::GrantArgs),
    /// Serve the same queries and page for a whole fleet, from its data folder or from ClickHouse
    Serve(Box<serve::ServeArgs>),
    /// Make the tokens and the certificate of a fleet in Kubernetes, as Secrets, unless they exist
    Secrets(secrets::SecretsArgs),
    /// Write the man pages and shell completions, for a package. Not a stable command
    #[command(hide = true)]
    Manuals(manuals::ManualsArgs),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(code) = crate::inspect::child_main(crate::runtimes::recognise) {
        return code;
    }
    crate::budget::Cost::count_from_now();
    let matches = without_empty_variables(Cli::command()).try_get_matches();
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = parsed.unwrap_or_else(|error| exit::name_variable(error).exit());
    let outcome = logging::start(cli.verbose).and_then(|()| dispatch(cli.command, &matches));
    outcome.unwrap_or_else(|error| exit::report(&error))
}

/// Templates for units and containers leave a setting out by making its variable empty.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    command.mut_subcommands(|command| {
        command.mut_args(|arg| match arg.get_env().map(ToOwned::to_owned) {
            Some(name) if is_empty(name.clone()) => arg.env(None),
            _ => arg,
        })
    })
}

fn dispatch(command: Command, matches: &ArgMatches) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args)?,
        Command::Serve(args) => serve::run(*args, matches)?,
        Command::Secrets(args) => secrets::run(args)?,
        Command::Record(args) => return args.run(),
        Command::Check(args) => return args.run(),
        Command::Symbols(args) => return args.run(),
        Command::Grant(args) => grant::grant(&args)?,
        Command::Revoke(args) => grant::revoke(&args)?,
        Command::Manuals(args) => manuals::run(&args, &Cli::command())?,
        Command::Open(args) => open::run(&args)?,
        Command::Top(args) => top::run(args)?,
        Command::Source(args) => source::run(args)?,
        Command::Timeline(args) => timeline::run(args)?,
        Command::Explain(args) => explain::run(args)?,
        Command::Export(args) => export::run(args)?,
        Command::Diff(args) => return diff::run(args),
        Command::Status(args) => status::run(args)?,
    }
    Ok(ExitCode::SUCCESS)
}
