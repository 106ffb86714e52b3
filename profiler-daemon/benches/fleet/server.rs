//! `profiler serve` with its store, and the questions that are timed.

use std::env;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use profiler_daemon::internals::fleet::clickhouse::{Store, StoreSettings};
use profiler_daemon::internals::http_client::{Remote, Url};
use profiler_tests::{ClickHouse, Process, run, tool, wait_for};
use serde_json::Value;
use tempfile::TempDir;

/// Set for a copy of this program that is to be `profiler`.
pub const AS_PROFILER: &str = "BENCH_AS_PROFILER";
const SHARDS: usize = 2;
const TRIES: usize = 5;

/// With their number.
pub struct Shards(ClickHouse, usize);

impl Shards {
    /// With the store that writes to them, as `serve` has it.
    pub fn start() -> Result<(Self, Arc<Store>)> {
        let clickhouse = ClickHouse::start(SHARDS);
        let settings = StoreSettings {
            cluster: Some("fleet".to_owned()),
            ..StoreSettings::default()
        };
        let open = |shard| Store::open(&remote(&clickhouse.url(shard))?, &settings);
        (1..SHARDS).try_for_each(|shard| open(shard).map(drop))?;
        let store = open(0)?;
        Ok((Self(clickhouse, SHARDS), store))
    }

    pub fn start_current() -> Result<(Self, Arc<Store>)> {
        let engine = ClickHouse::start_current();
        let store = Store::open(&remote(&engine.url(0))?, &StoreSettings::default())?;
        Ok((Self(engine, 1), store))
    }

    pub fn cpu_time(&self) -> Duration {
        (0..self.1).map(|at| self.0.process(at).cpu_time()).sum()
    }

    /// The statements that have inserted through the first shard.
    pub fn inserts(&self) -> u64 {
        (self.0).number(
            0,
            "SELECT sum(value) FROM system.events WHERE event = 'InsertQuery'",
        )
    }

    fn sum(&self, sql: &str) -> u64 {
        (0..self.1).map(|at| self.0.number(at, sql)).sum()
    }

    /// Until every minute has its summaries, and the server has done the merges that it does by itself.
    pub fn settle(&self) {
        let stamps = "SELECT sum(stamp) FROM profiler.sums FINAL WHERE event = ''";
        let arrivals = "SELECT sum(arrivals) FROM profiler.arrivals";
        while self.0.number(0, stamps) != self.0.number(0, arrivals)
            || self.sum("SELECT count() FROM system.merges") > 0
        {
            thread::sleep(Duration::from_secs(2));
        }
    }

    pub fn disk(&self, samples: u64) -> String {
        let of = |tables: &str| {
            let parts = format!(
                "system.parts WHERE active AND database = 'profiler' AND table LIKE '{tables}%'"
            );
            self.sum(&format!("SELECT sum(bytes_on_disk) FROM {parts}")) as f64 / samples as f64
        };
        let tables =
            ["windows", "stacks", "frames", "tiers"].map(|it| format!("{it} {:.1}", of(it)));
        format!(
            "{:.1} bytes a sample on disk: {}",
            of(""),
            tables.join(", ")
        )
    }
}

fn remote(url: &str) -> Result<Remote> {
    Ok(url.parse::<Url>().map_err(anyhow::Error::msg)?.into())
}

pub struct Serve {
    pub process: Process,
    folder: TempDir,
}

impl Serve {
    pub fn start(shards: Option<&Shards>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut command = profiler(&folder, "serve --listen=127.0.0.1:0")?;
        if let Some(shards) = shards {
            command.args(["--cluster=fleet", "--clickhouse", &shards.0.url(0)]);
        }
        let process = Process::spawn(&mut command);
        let mut status = profiler(&folder, "status")?;
        wait_for("serve", || run(&mut status).status.success().then_some(()));
        Ok(Self { process, folder })
    }

    pub fn status(&self) -> Result<Value> {
        Ok(run(&mut profiler(&self.folder, "status --json")?).json())
    }

    fn url(&self) -> Result<String> {
        let address = self.status()?["listen"].take();
        Ok(format!(
            "http://{}",
            address.as_str().context("no address")?
        ))
    }

    /// As a node is given it.
    pub fn remote(&self) -> Result<Remote> {
        Ok(Remote {
            token_file: Some(self.folder.path().join("push-token")),
            ..remote(&self.url()?)?
        })
    }

    /// In MiB.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        Ok(kib
            .context("no peak")?
            .trim_end_matches("kB")
            .trim()
            .parse::<u64>()?
            >> 10)
    }

    pub fn ask(&self, question: &str, since: Timestamp) -> Result<Value> {
        let mut command = profiler(&self.folder, &format!("{question} --json --since={since}"))?;
        Ok(run(&mut command).json())
    }

    /// What the page asks for together before it draws anything.
    fn first_view(&self, since: Timestamp) -> Result<()> {
        let mut requests = Vec::new();
        for route in ["profile?", "timeline?by=comm&"] {
            let mut curl = tool("curl");
            curl.args(["-sSf", "-o", "/dev/null", "--unix-socket"]);
            curl.arg(self.folder.path().join("socket"));
            requests.push(Process::spawn(
                curl.arg(format!("http://profiler/page/{route}since={since}")),
            ));
        }
        requests
            .into_iter()
            .for_each(|it| drop(it.wait().success()));
        Ok(())
    }

    /// Prints how long a question takes the first time, and from then on.
    pub fn time(&self, question: &str, since: Timestamp) -> Result<()> {
        let once = |_| {
            let start = Instant::now();
            match question {
                "the page's first view" => self.first_view(since)?,
                _ => drop(self.ask(question, since)?),
            }
            Ok(start.elapsed())
        };
        let mut times = (0..=TRIES).map(once).collect::<Result<Vec<_>>>()?;
        let first = times.remove(0);
        times.sort();
        let [least, median, most] = [0, TRIES / 2, TRIES - 1].map(|at| times[at]);
        println!(
            "  {question}: {first:.2?} at first, then {median:.2?} ({least:.2?} to {most:.2?})"
        );
        Ok(())
    }
}

fn profiler(folder: &TempDir, words: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(AS_PROFILER, "1").args(words.split(' '));
    command.env("PROFILER_SOCKET", folder.path().join("socket"));
    command.env("PROFILER_DATA_DIR", folder.path());
    Ok(command)
}
