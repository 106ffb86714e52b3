//! Real daemons, real ClickHouse and `profiler serve`. Each node's own answer is the reference.

mod faults;
mod large;
mod pushing;
mod questions;
mod release_1;
mod tables;

use std::process::Command;

use profiler_tests::{ClickHouse, Daemon, Folded, Program, Signal, run, tool, wait_for};
use serde_json::Value;

/// It would end a careless statement.
const HOSTILE: &str = r"x'); DROP TABLE profiler.windows; --\";

/// A daemon that pushes, with its name and its settings.
struct Node {
    name: &'static str,
    settings: Vec<String>,
    daemon: Daemon,
}

impl Node {
    /// One that pushes straight to ClickHouse.
    fn start(name: &'static str, url: &str, more: &[&str]) -> Self {
        Self::with(name, &[&["--clickhouse", url], more].concat())
    }

    fn with(name: &'static str, settings: &[&str]) -> Self {
        let settings = [&["--node", name], settings].concat();
        Self {
            name,
            daemon: Daemon::start(&settings),
            settings: settings.into_iter().map(str::to_owned).collect(),
        }
    }

    fn restart(self, signal: Signal) -> Self {
        let settings = Vec::from_iter(self.settings.iter().map(String::as_str));
        let daemon = self.daemon.restart(signal, &settings);
        Self { daemon, ..self }
    }

    fn pushing(&self) -> Value {
        self.daemon.status()["destinations"][0].take()
    }

    /// Runs programs with deep, varied, inlined and kernel stacks.
    fn work(&self, shop: &Program, mode: &str) {
        // A program's first windows may be sealed before its rules and names are known.
        let steady = self.daemon.spawn(&shop.command(&["steady", "600"]));
        self.daemon.wait_for_function("serve");
        drop(steady);
        let mut copy = tool("dd");
        copy.args(["if=/dev/zero", "of=/dev/null", "bs=1M", "count=2000"]);
        let modes = [[mode, "1"], ["maze", "0.2"], ["<b>bold", "0.1"]];
        let commands = modes.map(|mode| shop.command(&mode));
        for command in commands.iter().chain([&copy]) {
            self.daemon.spawn(command).wait().success();
        }
    }
}

fn work_together<const N: usize>(shop: &Program, nodes: [&Node; N], modes: [&str; N]) {
    std::thread::scope(|threads| {
        for (node, mode) in nodes.into_iter().zip(modes) {
            threads.spawn(|| node.work(shop, mode));
        }
    });
}

/// Makes the tables on every shard, and keeps the `serve` of the first.
fn serve(clickhouse: &ClickHouse, shards: usize, more: &[&str]) -> Daemon {
    let start = |shard| Daemon::serve(&[&["--clickhouse", &clickhouse.url(shard)], more].concat());
    (1..shards).for_each(|shard| drop(start(shard)));
    start(0)
}

/// A time for `--until` that is after all work so far, and up to which every node has delivered.
#[track_caller]
fn settle(nodes: &[&Node]) -> String {
    let until = jiff::Timestamp::now();
    for node in nodes {
        wait_for("windows to be delivered", || {
            let end = node.pushing()["delivered_until"]
                .as_str()?
                .parse::<jiff::Timestamp>();
            // The next window begins about where this one ends.
            (end.ok()?.duration_since(until).as_millis() > 20).then_some(())
        });
    }
    until.to_string()
}

/// `profiler ARGS` over ten minutes up to `until`.
fn ask(daemon: &Daemon, args: &[&str], until: &str) -> Command {
    let since = until.parse::<jiff::Timestamp>().unwrap() - std::time::Duration::from_mins(10);
    let mut command = daemon.client(args[0]);
    command.args(&args[1..]);
    command.args(["--since", &since.to_string(), "--until", until]);
    command
}

#[track_caller]
fn json(daemon: &Daemon, args: &[&str], until: &str) -> Value {
    let mut answer = run(ask(daemon, args, until).arg("--json")).json();
    // These are about the server, not the selection.
    answer["summary"]["kept"].take();
    answer["summary"]["notes"].take();
    answer
}

fn samples(answer: &Value) -> u64 {
    answer["summary"]["total"]["samples"].as_u64().unwrap()
}

/// The fleet's answer for a node must be the node's own. Returns it.
#[track_caller]
fn assert_same(fleet: &Daemon, node: &Node, args: &[&str], until: &str) -> Value {
    let only = format!("--where=node={}", node.name);
    let args = [args, &[&only]].concat();
    let own = json(&node.daemon, &args, until);
    assert_eq!(json(fleet, &args, until), own, "{args:?}");
    own
}

/// Stack by stack, with the ledger and the time sampled.
#[track_caller]
fn assert_same_stacks(fleet: &Daemon, node: &Node, until: &str) {
    let top = assert_same(fleet, node, &["top", "--stacks"], until);
    let export = ["export", "-o-", &format!("--where=node={}", node.name)];
    let [own, fleets] = [&node.daemon, fleet].map(|d| run(&mut ask(d, &export, until)).success());
    assert!(
        own == fleets,
        "{own:.2000}\nand in the fleet:\n{fleets:.2000}"
    );
    assert!(samples(&top) > 30 && Folded::parse(&own).total() == samples(&top));
}
