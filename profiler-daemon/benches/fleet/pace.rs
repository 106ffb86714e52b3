//! Nodes that push at their real pace, each over a connection of its own.
//!
//! Their requests are encoded beforehand, since real nodes would not take the server's CPUs for that.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use profiler_daemon::internals::fleet::protocol::{Encoder, Request};
use profiler_daemon::internals::fleet::serve_client::ServeClient;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::host::WINDOW;
use crate::hosts::{Hosts, name_of};
use crate::server::{Serve, Shards};

const WINDOWS: u32 = 12;
/// As the daemon spreads its pushes.
const SPREAD: Duration = Duration::from_secs(4);

pub fn run(nodes: usize, cpus: f64, shards: Option<&Shards>) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    let serve = Serve::start(shards)?;
    let (remote, mut hosts) = (serve.remote()?, Hosts::new(cpus, Duration::ZERO));
    let mut all = Vec::new();
    for node in 0..nodes {
        let mut encoder = Encoder::default();
        let requests = (0..WINDOWS).map(|number| encoder.encode(&hosts.push(node, number)));
        let requests = requests.collect::<Result<Vec<_>>>()?;
        all.push((ServeClient::new(&remote, &name_of(node))?, requests));
    }
    let costs = || {
        (
            serve.process.cpu_time(),
            shards.map(|it| (it.cpu_time(), it.inserts())),
        )
    };
    let (before, start) = (costs(), Instant::now() + Duration::from_secs(2));
    let delays = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (node, (client, requests)) in all.iter().enumerate() {
            let first = start + SPREAD * node as u32 / nodes as u32;
            let thread = thread::Builder::new().stack_size(256 << 10);
            threads.push(thread.spawn_scoped(scope, move || push(client, requests, first))?);
        }
        let ended = threads
            .into_iter()
            .map(|it| it.join().map_err(|_| anyhow!("a node panicked"))?);
        ended.collect::<Result<Vec<_>>>()
    })?;
    let (after, seconds) = (costs(), start.elapsed().max(WINDOW * WINDOWS).as_secs_f64());

    println!("{nodes} nodes of {cpus} busy CPUs, each with {WINDOWS} windows");
    for number in 0..WINDOWS as usize {
        let mut delays = Vec::from_iter(delays.iter().map(|of_node| of_node[number]));
        delays.sort();
        let (median, most) = (delays[nodes / 2], delays[nodes - 1]);
        println!("  window {number}: stored {median:.1?} after it was due, and {most:.1?} at most");
    }
    let cores = |after: Duration, before: Duration| (after - before).as_secs_f64() / seconds;
    println!(
        "serve: {:.2} cores, {} MiB at most",
        cores(after.0, before.0),
        serve.peak_memory()?
    );
    if let Some((after, before)) = after.1.zip(before.1) {
        let inserts = (after.1 - before.1) as f64 / seconds;
        println!(
            "ClickHouse: {:.2} cores, {inserts:.1} inserts a second",
            cores(after.0, before.0)
        );
    }
    let all = format!(
        "top --by service --until={}",
        hosts.start + WINDOW * WINDOWS
    );
    // A range that ends so lately would wait for further windows.
    thread::sleep(3 * WINDOW);
    let total = serve.ask(&all, hosts.start)?["summary"]["total"]["samples"].take();
    ensure!(
        total == hosts.samples,
        "{total} samples are stored, and not {}",
        hosts.samples
    );
    Ok(())
}

/// For each request, the time from when it was due until it was stored.
fn push(client: &ServeClient, requests: &[Request], first: Instant) -> Result<Vec<Duration>> {
    let send = |(number, request): (u32, &Request)| {
        let due = first + WINDOW * number;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let mut answer = client.post(request)?;
        // A push that is refused for lack of room has not been decoded.
        while answer.status() == 429 {
            thread::sleep(Duration::from_secs(1));
            answer = client.post(request)?;
        }
        ensure!(answer.is_success(), "{}", answer.complaint());
        answer.bytes(0)?;
        Ok(due.elapsed())
    };
    (0..).zip(requests).map(send).collect()
}
