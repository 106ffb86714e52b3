//! `profiler record`: one capture, with no daemon.

mod browser;
mod interrupts;
mod target;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::Output;
use super::{table, values};
use crate::export::Format;
use crate::inspect::Debuginfod;
use crate::profile::{Builder, Header, Profile};
use crate::query::add_losses;
use crate::record::{Options, Recorder};
use interrupts::Interrupts;
use target::{Running, Target};

/// The most distinct samples and the most frames in all stacks. At either, the recording ends.
const MAX_SAMPLES: usize = 4_000_000;
const MAX_STACK_FRAMES: usize = 64_000_000;
const DEFAULT_PAGE: &str = "profile.html";
const TABLE_ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Stop after this long, such as 30s or 2m, and end COMMAND if it is still running
    #[arg(short, long, value_parser = values::duration)]
    duration: Option<Duration>,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value = "99", value_parser = values::frequency)]
    frequency: u32,

    /// What to sample on
    #[arg(short, long)]
    event: Vec<String>,

    /// Where to write the profile, in the format of its extension; `-` is stdout. Repeatable
    #[arg(short, long, value_name = "FILE", default_value = "profile.pb.gz")]
    output: Vec<PathBuf>,

    /// The format of every output, whatever its name
    #[arg(long)]
    format: Option<Format>,

    /// Show the result in a browser; writes profile.html too, unless an output is HTML
    #[arg(long)]
    open: bool,

    /// Fetch missing debug files from this debuginfod server
    #[arg(long, value_name = "URL", value_parser = values::url)]
    debuginfod: Option<String>,

    /// Accepted as in perf; stacks are always recorded
    #[arg(short = 'g')]
    call_graph: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let outputs = self
            .output
            .iter()
            .map(|path| Output::new(path, self.format));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        if self.open && page_among(&outputs).is_none() {
            outputs.push(Output::new(Path::new(DEFAULT_PAGE), None)?);
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime
            .context("cannot start the runtime")?
            .block_on(self.capture(&outputs))
    }

    async fn capture(&self, outputs: &[Output]) -> Result<ExitCode> {
        let options = self.options()?;
        let mut interrupts = Interrupts::catch()?;
        let (sender, windows) = mpsc::channel();
        let recorder = Recorder::start(options, move |mut window, _| {
            drop(sender.send(window.profiles.remove(0)))
        })?;
        let uses_stdout = outputs.iter().any(Output::is_stdout);
        let mut running = self.target.start(&recorder, uses_stdout)?;

        let mut merged = Merged::default();
        let progress = progress_bar(self.duration);
        self.watch(&mut running, &mut interrupts, &progress, || {
            merged.take(&windows)
        })
        .await;
        progress.set_message("naming frames; Ctrl-C skips the rest");
        let stopped = stop(recorder, &mut interrupts).await;
        merged.take(&windows);
        progress.finish_and_clear();

        // Whatever failed, what was recorded is written, and the command is not left behind.
        let mut profile = merged.builder.finish(merged.header);
        add_losses(&mut profile);
        let written: Vec<_> = outputs
            .iter()
            .map(|output| write(output, &profile))
            .collect();
        let status = running.finish(interrupts.next()).await;
        stopped?;
        written.into_iter().collect::<Result<()>>()?;
        let mut out: Box<dyn Write> = match uses_stdout {
            true => Box::new(io::stderr()),
            false => Box::new(io::stdout()),
        };
        // A closed pipe must not hide the command's status.
        let _ = table::profile(&profile, TABLE_ROWS, &mut out);
        if let Some(page) = page_among(outputs).filter(|_| self.open) {
            browser::open(page.path());
        }
        status
    }

    fn options(&self) -> Result<Options> {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        Ok(Options {
            pods: Default::default(),
            plan: crate::source::Wanted {
                events: self.event.clone(),
                frequency: self.frequency,
                ..Default::default()
            }
            .resolve()?,
            max_cores: None,
            window: Duration::from_secs(1),
            scope: self.target.scope()?,
            labels: vec![("node".to_owned(), host)],
            debuginfod: self.debuginfod.clone().map(debuginfod).transpose()?,
            patient: true,
            ..Options::default()
        })
    }

    /// Returns when it is time to stop. `collect` gives the samples so far, or `None` to stop.
    async fn watch(
        &self,
        running: &mut Running,
        interrupts: &mut Interrupts,
        progress: &ProgressBar,
        mut collect: impl FnMut() -> Option<u64>,
    ) {
        const REFRESH: Duration = Duration::from_millis(100);
        let start = Instant::now();
        while let Some(samples) = collect() {
            let left = self
                .duration
                .map_or(REFRESH, |limit| limit.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return;
            }
            progress.set_position(start.elapsed().as_millis() as u64);
            progress.set_message(format!("{samples} samples; Ctrl-C stops"));
            tokio::select! {
                () = running.ended() => return,
                () = interrupts.next() => return,
                () = tokio::time::sleep(left.min(REFRESH)) => {}
            }
        }
    }
}

async fn stop(recorder: Recorder, interrupts: &mut Interrupts) -> Result<()> {
    /// The signal that ended the recording often comes twice: to the process and to its group.
    const ECHO: Duration = Duration::from_secs(1);
    let (start, hurry) = (Instant::now(), recorder.hurrier());
    let mut stopping = tokio::task::spawn_blocking(|| recorder.stop());
    loop {
        tokio::select! {
            stopped = &mut stopping => return stopped?,
            () = interrupts.next() => if start.elapsed() > ECHO { hurry() },
        }
    }
}

fn debuginfod(url: String) -> Result<Debuginfod> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = cache.context("--debuginfod needs a cache folder: set XDG_CACHE_HOME or HOME")?;
    let cache = cache.join("profiler/debuginfod");
    Ok(Debuginfod { url, cache })
}

fn page_among(outputs: &[Output]) -> Option<&Output> {
    (outputs.iter()).find(|output| output.format == Format::Html && !output.is_stdout())
}

fn write(output: &Output, profile: &Profile) -> Result<()> {
    output.write(profile)?;
    if !output.is_stdout() {
        let _ = writeln!(io::stderr(), "Wrote {}", output.path().display());
    }
    Ok(())
}

/// It draws only where stderr is a terminal.
fn progress_bar(duration: Option<Duration>) -> ProgressBar {
    let (bar, template) = match duration {
        Some(limit) => (
            ProgressBar::new(limit.as_millis() as u64),
            "{bar:30} {elapsed} {msg}",
        ),
        None => (ProgressBar::no_length(), "{spinner} {elapsed} {msg}"),
    };
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

/// The windows so far, as one profile.
#[derive(Default)]
struct Merged {
    builder: Builder,
    header: Header,
}

impl Merged {
    /// Returns the samples so far, or `None` if the recorder has ended or the profile is full.
    fn take(&mut self, windows: &mpsc::Receiver<Profile>) -> Option<u64> {
        loop {
            match windows.try_recv() {
                Ok(window) => {
                    self.builder.merge(&window, |labels| Some(labels.clone()));
                    self.header.add(&window.header);
                }
                Err(mpsc::TryRecvError::Disconnected) => return None,
                Err(mpsc::TryRecvError::Empty) => break,
            }
        }
        let (samples, stack_frames) = self.builder.size();
        if samples > MAX_SAMPLES || stack_frames > MAX_STACK_FRAMES {
            tracing::warn!("the profile is as large as it may be, so the recording ends here");
            return None;
        }
        Some(self.header.ledger.recorded)
    }
}
