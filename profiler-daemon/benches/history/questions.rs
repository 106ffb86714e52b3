//! The queries that are measured. Each runs in a process of its own, so that its memory is its own.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use profiler_daemon::internals::explain::explain;
use profiler_daemon::internals::history::{History, HistoryLimits};
use profiler_daemon::internals::query::{self, Detail, Grid, Keys, Limit, Matcher, Query, Storage};
use regex::Regex;
use rustix::time::ClockId;

use crate::host::WINDOW;
use crate::{cpu_time, peak_memory};

/// What is asked, and of how many of the last minutes.
pub const ALL: [(&str, u64); 14] = [
    ("hot stacks", 15),
    ("hot stacks", 60),
    ("hot stacks", 1440),
    ("hot stacks of one program", 60),
    ("hot stacks of one program", 1440),
    ("full export", 15),
    ("full export", 1440),
    ("timeline by comm", 60),
    ("timeline by comm", 1440),
    ("explain", 15),
    ("explain", 60),
    ("explain", 1440),
    ("labels", 60),
    ("labels", 1440),
];

const RUNS: usize = 3;

/// Prints the medians of a few runs, with the files in the page cache.
pub fn measure(data_dir: &Path, question: &str, minutes: u64) -> Result<()> {
    let history = History::open(data_dir, HistoryLimits::default())?;
    let until = history.status().kept.context("the store is empty")?.until;
    let query = Query::all(until - Duration::from_secs(minutes * 60)..until);
    let (mut cpu, mut wall, mut shed) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..RUNS {
        let began = (cpu_time(ClockId::ThreadCPUTime), Instant::now());
        shed = ask(&history, query.clone(), question)?.join(" ");
        cpu.push((cpu_time(ClockId::ThreadCPUTime) - began.0).as_millis());
        wall.push(began.1.elapsed().as_millis());
    }
    let [cpu, wall] = [cpu, wall].map(|mut times| *times.select_nth_unstable(RUNS / 2).1);
    let memory = peak_memory()?;
    println!(
        "{question:26} {minutes:4} min {cpu:6} ms CPU {wall:6} ms wall {memory:4} MiB  {shed}"
    );
    Ok(())
}

/// Returns the answer's notes.
fn ask(history: &History, mut query: Query, question: &str) -> Result<Vec<String>> {
    match question {
        "hot stacks" => {
            let answer = history.reader(&query)?.heaviest(&["comm"], 20)?.0;
            std::hint::black_box(query::hot_stacks(&answer.profile, Limit::rows(20)));
            return Ok(answer.notes);
        }
        "hot stacks of one program" => {
            let (key, pattern) = ("comm".to_owned(), Regex::new("^sqlite3$")?);
            query.matchers.push(Matcher {
                text: String::new(),
                key,
                pattern,
                negated: false,
                only_value: None,
            });
            return ask(history, query, "hot stacks");
        }
        "full export" => return Ok(history.reader(&query)?.answer(Detail::FULL)?.notes),
        "timeline by comm" => {
            let step = query.range.end.duration_since(query.range.start) / 60;
            history.reader(&query)?.timeline(Grid {
                wants_peaks: true,
                ..Grid::new(step.unsigned_abs(), Some("comm"))
            })?;
        }
        "explain" => {
            let changes = explain(history, &query, WINDOW, 10)?.changes;
            return Ok(changes
                .iter()
                .map(|it| format!("{:?} in {}.", it.shape, it.service))
                .collect());
        }
        "labels" => {
            let profile = history
                .reader(&query)?
                .answer(Detail::labels(Keys::All))?
                .profile;
            let keys = query::label_keys(&profile);
            std::hint::black_box(query::by_labels(&profile, keys, Limit::rows(20)));
        }
        _ => bail!("there is no question `{question}`"),
    }
    Ok(Vec::new())
}
