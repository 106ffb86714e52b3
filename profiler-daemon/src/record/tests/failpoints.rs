//! Makes each step that can fail do so in turn, under a recorder that feeds a history.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use profiler_tests::Program;

use super::{
    Options, Recorder, assert_balances, assert_released, held, maps, options, shell_loop, work,
};
use crate::failpoint::{arm, take_passed};
use crate::history::{Detail, History};
use crate::profile::Ledger;
use crate::query::Query;

/// Every pass of these while the recorder starts must make the start fail.
const STARTING: [&str; 9] = [
    "attach a program",
    "attach a timer",
    "create a map",
    "create the barrier",
    "load a program",
    "map shared memory",
    "open a perf event",
    "start a thread",
    "start a timer",
];
/// These end a recording, with an error.
const FATAL: [&str; 4] = ["drain", "flip", "stop a timer", "write a table"];

/// What the rounds of a test share.
struct Bench<'a> {
    data_dir: &'a Path,
    /// Of every window that a recorder has handed over.
    ledger: Ledger,
    maps: BTreeSet<u32>,
}

impl Bench<'_> {
    /// Records a command, with one step armed. Returns that recording's ledger and how it ended.
    fn round(
        &mut self,
        step: Option<(&'static str, usize)>,
        command: Command,
    ) -> (Ledger, Result<()>) {
        let history = Arc::new(History::open(self.data_dir, Default::default()).unwrap());
        let ((sender, ledgers), store) = (mpsc::channel(), history.clone());
        // The map of counts is then as small as it can be.
        let options = Options {
            window: Duration::from_millis(400),
            ..options()
        };
        take_passed();
        arm(step);
        let recorder = Recorder::start(options, move |mut window, _| {
            let window = window.profiles.remove(0);
            sender.send(window.header.ledger.clone()).unwrap();
            store.append(Arc::new(window));
        });
        let ended = recorder.and_then(|recorder| {
            self.maps.extend(maps());
            work(&recorder, command);
            if step.is_some_and(|(name, _)| name.starts_with("pause")) {
                arm(None);
            }
            recorder.stop()
        });
        history.flush();
        arm(None);
        history.close();

        let mut ledger = Ledger::default();
        for window in ledgers {
            assert_balances(&window);
            ledger.add(&window);
        }
        self.ledger.add(&ledger);
        let stored = history
            .select(&Query::all(Timestamp::MIN..Timestamp::MAX), Detail::FULL)
            .unwrap();
        assert_eq!(stored.header.ledger, self.ledger, "{step:?}");
        assert_eq!(
            stored
                .samples
                .iter()
                .map(|sample| sample.count)
                .sum::<u64>(),
            self.ledger.recorded
        );
        assert_eq!(history.status().unstored_windows, 0, "{step:?}");
        (ledger, ended)
    }

    fn assert_next_start_works(&mut self) {
        let (ledger, ended) = self.round(None, shell_loop());
        ended.unwrap();
        assert!(
            ledger.walks.whole > 0 && ledger.lost.is_empty(),
            "{ledger:?}"
        );
    }
}

#[test]
fn each_leaves_a_balanced_ledger_no_leak_and_a_next_start_that_works() {
    let (folder, paths) = (tempfile::tempdir().unwrap(), Program::build("paths"));
    let mut bench = Bench {
        data_dir: folder.path(),
        ledger: Ledger::default(),
        maps: BTreeSet::new(),
    };
    // It is always in a new call path, and so fills whatever is not emptied.
    let cpus = std::thread::available_parallelism().unwrap().get();
    let new_stacks = || paths.command(&["0", &(15_000 * cpus.clamp(2, 12)).to_string(), "100"]);
    let before = held();
    bench.assert_next_start_works();

    let (steps, mut fired) = (take_passed(), 0);
    assert!(
        STARTING
            .iter()
            .chain(&FATAL)
            .all(|step| steps.contains_key(step)),
        "{steps:?}"
    );
    for (step, passes) in steps {
        let passes = match step {
            _ if STARTING.contains(&step) => 0..passes,
            // Late enough that there are windows to check.
            "drain" | "flip" => 5..6,
            _ => 0..1,
        };
        for pass in passes {
            let command = match step {
                "drain" | "flip" | "pause the drain" => new_stacks(),
                _ => shell_loop(),
            };
            let (ledger, ended) = bench.round(Some((step, pass)), command);
            // Printing a backtrace would map this program's file for good, which looks like a leak.
            let ended = ended.map_err(|error| format!("{error:#}"));
            println!("{step} {pass}: {ended:?}, lost {:?}", ledger.lost);
            assert_eq!(
                ended.is_err(),
                STARTING.contains(&step) || FATAL.contains(&step)
            );
            match step {
                "pause the drain" => assert!(ledger.total_lost() > 0),
                "write to the ring" => assert!(ledger.walks.cut["copy_budget"] > 0),
                "drain" | "flip" => assert!(ledger.recorded > 0),
                _ if STARTING.contains(&step) => assert_eq!(ledger.fired, 0),
                _ => {}
            }
            assert_released(&before, BTreeSet::new());
            bench.assert_next_start_works();
            fired += 1;
        }
    }
    println!("{fired} failures");
    assert_released(&before, bench.maps);
}
