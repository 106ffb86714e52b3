//! `cargo xtask soak`: a daemon at ten times the default rates, under churn and queries, stays flat.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use profiler_tests::{Daemon, Ledger, MIB, Program, children, present_footprint, run};

const QUESTIONS: [&str; 6] = [
    "top --since 1m",
    "top --stacks --since 2m",
    "top --by comm --since 2m",
    "timeline --by comm --since 2m",
    "diff --since 30s",
    "export --since 1m --format pprof -o /dev/null",
];

fn descriptors(daemon: &Daemon) -> u64 {
    let own = daemon.process().outer_pid();
    let count = |pid| fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count) as u64;
    children(own).into_iter().chain([own]).map(count).sum()
}

fn median(readings: impl Iterator<Item = u64>) -> u64 {
    let mut sorted = Vec::from_iter(readings);
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

/// Calls `step` until `is_over`, with a pause after each call.
fn repeat(is_over: &AtomicBool, pause: Duration, mut step: impl FnMut()) {
    while !is_over.load(Relaxed) {
        step();
        thread::sleep(pause);
    }
}

#[test]
fn memory_and_descriptors_are_flat_and_every_tick_is_accounted_for() {
    let minutes: u64 = env::var("SOAK_MINUTES").map_or(40, |text| text.parse().unwrap());
    let [shop, lives, brief] = ["shop", "lives", "brief"].map(Program::build);
    let daemon = Daemon::start(&["-F", "190", "--window", "1s", "--max-cpu", "200m"]);
    let _steady = daemon.spawn(&shop.command(&["steady", "1000000"]));
    let (is_over, rounds, queries) = (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    let mut readings = Vec::new();
    thread::scope(|scope| {
        // Each round has 100 bare forks, 5 runs of a new file that is then deleted, and new stacks.
        scope.spawn(|| {
            repeat(&is_over, Duration::from_millis(500), || {
                let copy = Program::copy(brief.path(), "brief");
                let runs = lives.command(&["repeat", "5", copy.path().to_str().unwrap()]);
                for command in [
                    lives.command(&["repeat", "100"]),
                    runs,
                    shop.command(&["maze", "0.05"]),
                ] {
                    daemon.spawn(&command).wait().success();
                }
                rounds.fetch_add(1, Relaxed);
            })
        });
        scope.spawn(|| {
            repeat(&is_over, Duration::from_secs(1), || {
                let question = QUESTIONS[queries.fetch_add(1, Relaxed) as usize % QUESTIONS.len()];
                let mut words = question.split(' ');
                run(daemon.client(words.next().unwrap()).args(words)).success();
            })
        });
        let start = Instant::now();
        while start.elapsed() < Duration::from_mins(minutes) && !daemon.process().has_ended() {
            thread::sleep(Duration::from_secs(1));
            readings.push((present_footprint(&daemon), descriptors(&daemon)));
        }
        is_over.store(true, Relaxed);
    });

    let quarters = Vec::from_iter(readings.chunks(readings.len().div_ceil(4)).map(|quarter| {
        let (memory, peak) = (
            median(quarter.iter().map(|it| it.0)),
            quarter.iter().map(|it| it.0).max(),
        );
        (memory, peak.unwrap(), median(quarter.iter().map(|it| it.1)))
    }));
    for (memory, peak, descriptors) in &quarters {
        let [memory, peak] = [memory, peak].map(|&bytes| bytes as f64 / MIB as f64);
        println!("a quarter: {memory:.1} MiB ({peak:.1} at most), {descriptors} descriptors");
    }
    let (sealed, all) = (
        daemon.ledger(),
        ["--since", "1 day ago", "--until", &daemon.boundary()],
    );
    println!(
        "{rounds:?} rounds, {queries:?} queries\n{sealed:?}\n{}",
        daemon.status()["cost"]
    );
    sealed.assert_balances();
    let stored: Ledger =
        serde_json::from_value(daemon.top(&all)["summary"]["ledger"].take()).unwrap();
    stored.assert_balances();
    assert!(stored.fired >= sealed.fired, "{stored:?}");
    assert_eq!(
        daemon.export(&all).total(),
        stored.recorded + stored.total_lost()
    );
    let ((memory, _, descriptors), last) = (quarters[2], quarters[3]);
    assert!(last.0 <= memory + memory / 50 && last.2 <= descriptors + descriptors / 10);
}
