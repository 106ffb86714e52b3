//! Measures `profiler serve` with a made-up fleet: `cargo xtask bench fleet`.
//! `docs/reference/performance.md` has the method and the results.

#[path = "../history/host.rs"]
mod host;
mod hosts;
mod pace;
#[path = "../history/program.rs"]
mod program;
mod server;

use std::env;
use std::ops::Range;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use profiler_daemon::internals::fleet::protocol::{Encoder, MAX_WINDOWS};
use profiler_daemon::internals::fleet::push::{Destination, Outcome};
use profiler_daemon::internals::fleet::serve_client::ServeClient;
use profiler_daemon::internals::fleet::store::{FleetStore, Push};
use serde_json::Value;

use hosts::{Hosts, WINDOWS_AN_HOUR, name_of};
use server::{AS_PROFILER, Serve, Shards};

const USAGE: &str = "Usage: cargo xtask bench fleet [PART [HOSTS BUSY_CPUS]]
Parts: wire, disk (300 1), queries (1000 1), pace (5000 1), embedded (50 1), embedded-pace (500 1)  [default: all]";
const PARTS: [(&str, usize); 6] = [
    ("wire", 1),
    ("disk", 300),
    ("queries", 1000),
    ("pace", 5000),
    ("embedded", 50),
    ("embedded-pace", 500),
];
const QUESTIONS: [&str; 8] = [
    "top",
    "top --stacks",
    "the page's first view",
    "top --where=service=python3",
    "top --where=service=bash",
    "top --where=node=host-1",
    "top --by=node",
    "timeline --by=service",
];
/// When the hour that is asked about began.
const AGO: Duration = Duration::from_mins(65);
const HOSTS_AT_ONCE: usize = 10;

fn main() -> Result<ExitCode> {
    if env::var_os(AS_PROFILER).is_some() {
        return Ok(profiler_daemon::main());
    }
    match &Vec::from_iter(env::args().skip(1))[..] {
        [] => PARTS
            .iter()
            .try_for_each(|&(part, count)| run(part, count, 1.0))?,
        [part] => run(
            part,
            PARTS.iter().find(|it| it.0 == part).context(USAGE)?.1,
            1.0,
        )?,
        [part, count, cpus] => run(
            part,
            count.parse().context(USAGE)?,
            cpus.parse().context(USAGE)?,
        )?,
        _ => bail!(USAGE),
    }
    Ok(ExitCode::SUCCESS)
}

fn run(part: &str, count: usize, cpus: f64) -> Result<()> {
    match part {
        "wire" => wire(cpus),
        "disk" => disk(count, cpus),
        "queries" => queries(count, cpus),
        "pace" => pace::run(count, cpus, Some(&Shards::start()?.0)),
        "embedded" => embedded(count, cpus),
        "embedded-pace" => pace::run(count, cpus, None),
        _ => bail!(USAGE),
    }
}

/// One host, a window at a time.
fn wire(cpus: f64) -> Result<()> {
    let (mut hosts, mut encoder, mut bytes) = (Hosts::new(cpus, AGO), Encoder::default(), 0);
    for number in 0..24 * WINDOWS_AN_HOUR {
        bytes += encoder.encode(&hosts.push(0, number))?.body.len();
        if [1, 60, WINDOWS_AN_HOUR, 24 * WINDOWS_AN_HOUR].contains(&(number + 1)) {
            let each = bytes as f64 / hosts.samples as f64;
            println!(
                "the first {} windows of a host: {each:.1} bytes a sample in bodies",
                number + 1
            );
        }
    }
    Ok(())
}

/// An hour on the current engine, which compresses better than the servers of the other parts.
fn disk(count: usize, cpus: f64) -> Result<()> {
    let ((engine, store), mut hosts) = (Shards::start_current()?, Hosts::new(cpus, AGO));
    fill(&*store, &mut hosts, 0..count)?;
    engine.settle();
    println!(
        "{count} hosts for an hour, on the current engine: {}",
        engine.disk(hosts.samples)
    );
    Ok(())
}

/// An hour of a tenth of the hosts, and then of all.
fn queries(count: usize, cpus: f64) -> Result<()> {
    let ((shards, store), mut hosts) = (Shards::start()?, Hosts::new(cpus, AGO));
    for nodes in [0..count / 10, count / 10..count] {
        let count = nodes.end;
        fill(&*store, &mut hosts, nodes)?;
        shards.settle();
        println!(
            "{count} hosts for an hour: {} samples, {}",
            hosts.samples,
            shards.disk(hosts.samples)
        );
        for question in QUESTIONS {
            // A new one has no names at hand.
            Serve::start(Some(&shards))?.time(question, hosts.start)?;
        }
    }
    let serve = Serve::start(Some(&shards))?;
    check(&serve.ask("top --stacks", hosts.start)?, &hosts)?;
    check(&serve.ask("top --stacks --exact", hosts.start)?, &hosts)
}

/// With the code of `serve`, but without its route, and many windows of a host at once.
fn fill(store: &dyn FleetStore, hosts: &mut Hosts, nodes: Range<usize>) -> Result<()> {
    thread::scope(|scope| {
        let (sender, batches) = std::sync::mpsc::sync_channel::<Vec<Push>>(1);
        let stored = scope.spawn(move || {
            let mut outcomes = batches.into_iter().flat_map(|batch| store.store(&batch));
            outcomes.find(|outcome| *outcome != Outcome::Delivered)
        });
        for nodes in Vec::from_iter(nodes).chunks(HOSTS_AT_ONCE) {
            let push = |&node: &usize| Push {
                node: name_of(node),
                version: String::new(),
                windows: (0..WINDOWS_AN_HOUR)
                    .map(|it| hosts.window(node, it))
                    .collect(),
            };
            if sender.send(nodes.iter().map(push).collect()).is_err() {
                break;
            }
        }
        drop(sender);
        match stored.join() {
            Ok(None) => Ok(()),
            failure => bail!("{failure:?}"),
        }
    })
}

/// An hour that the hosts push as a backlog.
fn embedded(count: usize, cpus: f64) -> Result<()> {
    let (serve, mut hosts) = (Serve::start(None)?, Hosts::new(cpus, AGO));
    for node in 0..count {
        let mut client = ServeClient::new(&serve.remote()?, &name_of(node))?;
        let windows = Vec::from_iter((0..WINDOWS_AN_HOUR).map(|it| hosts.window(node, it)));
        for batch in windows.chunks(MAX_WINDOWS.min((MAX_WINDOWS as f64 / cpus) as usize + 1)) {
            let outcome = client.send(batch);
            ensure!(outcome == Outcome::Delivered, "{outcome:?}");
        }
    }
    // The roll-ups are made when it has next looked, and it is then idle.
    let mut cpu = Duration::ZERO;
    while serve.process.cpu_time() > cpu + Duration::from_millis(500) {
        cpu = serve.process.cpu_time();
        thread::sleep(Duration::from_secs(12));
    }
    let disk = serve.status()?["history"]["disk_bytes"]
        .as_f64()
        .context("no size")?;
    println!(
        "{count} hosts of {cpus} busy CPUs for an hour, embedded: {:.1} bytes a sample on disk, \
         {:.3} cores to store and roll up, {} MiB at most",
        disk / hosts.samples as f64,
        cpu.as_secs_f64() / 3600.0,
        serve.peak_memory()?
    );
    for minutes in [15, 60] {
        println!("the last {minutes} minutes:");
        let since = hosts.start + Duration::from_mins(60 - minutes);
        QUESTIONS
            .iter()
            .try_for_each(|question| serve.time(question, since))?;
    }
    check(&serve.ask("top --stacks", hosts.start)?, &hosts)
}

/// Against what was drawn.
fn check(answer: &Value, hosts: &Hosts) -> Result<()> {
    let (total, margin) = (
        &answer["summary"]["total"]["samples"],
        &answer["summary"]["margin_percent"],
    );
    ensure!(total == hosts.samples, "the total is {total}");
    let stacks = answer["stacks"].as_array().context("no stacks")?;
    let found = stacks
        .iter()
        .filter_map(|it| it["amount"]["samples"].as_u64());
    let errors = found
        .zip(hosts.hottest(20))
        .map(|(found, made)| found.abs_diff(made));
    let points = 100.0 * errors.max().context("no stacks")? as f64 / hosts.samples as f64;
    let margin = margin.as_f64().context("no margin")?;
    println!(
        "the total is exact, and the 20 hottest stacks are within {points:.3} points; the margin is {margin:.3}"
    );
    ensure!(points <= 2.0 * margin, "that is too far off");
    Ok(())
}
