//! `profiler check`: what this host or one process lacks, each with its fix.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::budget::memory::DEFAULT_LIMIT;
use crate::handle::MappedFile;
use crate::inspect::Inspector;
use crate::kernel::host::{self, Diagnostic};
use crate::kernel::{Sampler, Sampling, raise_descriptor_limit};
use crate::naming::KernelNames;
use crate::process::procfs;
use crate::recording::Options;
use crate::runtimes;

#[derive(clap::Args)]
pub struct Args {
    /// Check this process in place of the host: what it lacks for whole stacks with names
    #[arg(short, long, value_name = "PID")]
    pid: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let diagnostics = self.pid.map_or_else(|| Ok(survey()), survey_process)?;
        let ok = !diagnostics.iter().any(|diagnostic| diagnostic.fatal);
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(
                out,
                "{:#}",
                serde_json::json!({ "ok": ok, "lacks": diagnostics })
            )?;
        } else {
            for Diagnostic {
                fatal,
                problem,
                fix,
            } in &diagnostics
            {
                writeln!(
                    out,
                    "{}: {problem}",
                    if *fatal { "error" } else { "warning" }
                )?;
                writeln!(out, "    {fix}")?;
            }
            match (ok, diagnostics.len()) {
                (_, 0) if self.pid.is_some() => writeln!(
                    out,
                    "This process lacks nothing. Its files are not checked for symbols."
                )?,
                _ if self.pid.is_some() => writeln!(out, "This process has poorer profiles.")?,
                (true, 0) => writeln!(out, "This host has all that the profiler needs.")?,
                (true, _) => writeln!(out, "The profiler can run here, with poorer profiles.")?,
                (false, _) => writeln!(out, "The profiler cannot run here.")?,
            }
        }
        Ok(if ok {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// Loads and attaches all that `run` would, but starts no timer.
fn survey() -> Vec<Diagnostic> {
    let mut diagnostics = host::survey();
    if diagnostics.iter().any(|diagnostic| diagnostic.fatal) {
        return diagnostics;
    }
    raise_descriptor_limit();
    let frequency = Options::default().plan.frequency;
    if let Err(error) = Sampler::open(Sampling::always_on(frequency), Some(DEFAULT_LIMIT)) {
        diagnostics.push(error.downcast().unwrap_or_else(|error| Diagnostic {
            fatal: true,
            problem: format!("{error:#}"),
            fix: "Run `profiler check -v` for the details".to_owned(),
        }));
    }
    diagnostics.extend(KernelNames::new().warning().map(|warning| {
        let (problem, fix) = warning.split_once("; ").unwrap_or((&warning, ""));
        Diagnostic {
            fatal: false,
            problem: problem.to_owned(),
            fix: fix.to_owned(),
        }
    }));
    diagnostics.extend(host::throttling(frequency));
    if let Err(error) = inspect_self() {
        let problem =
            format!("user stacks will be cut and unnamed, as no file can be read: {error:#}");
        let fix = "Let the profiler start /proc/self/exe, and let that call seccomp() and capset()";
        diagnostics.push(host::diagnostic(false, problem, fix));
    }
    diagnostics.extend(host::minor_diagnostics());
    diagnostics
}

/// Only reads `/proc`, and the files that the process has written for profilers.
fn survey_process(id: u32) -> Result<Vec<Diagnostic>> {
    let gone = || format!("there is no process {id}");
    let pid = procfs::process_of(id).with_context(gone)?;
    let tid = procfs::live_thread(pid).with_context(gone)?;
    let mut start = [0; 5];
    match File::open(format!("/proc/{tid}/exe")).and_then(|mut exe| exe.read_exact(&mut start)) {
        // A kernel thread has no program.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read the program of process {pid}"))?,
    }
    if start == *b"\x7fELF\x01" {
        let problem = "it is a 32-bit process, so its stacks are cut at their first frame";
        return Ok(vec![host::diagnostic(false, problem, "Run a 64-bit build")]);
    }
    Ok(runtimes::diagnose(pid))
}

/// Starts an inspector in its sandbox, and has it read our own program.
fn inspect_self() -> Result<()> {
    let path = Path::new("/proc/self/exe");
    let source = MappedFile {
        id: 0,
        file: Arc::new(File::open(path)?),
        path: path.into(),
        root: None,
    };
    Inspector::new(None).rules(&source, &[0]).map(drop)
}
