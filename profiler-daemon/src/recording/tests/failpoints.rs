//! Makes each step that can fail do so in turn, under a recorder that feeds a history.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use profiler_tests::{Program, wait_for};

use super::{
    Held, Options, Recording, Scope, assert_balances, assert_released, held, maps, options,
    shell_loop, work,
};
use crate::failpoint::{arm, has_fired, take_passed};
use crate::history::History;
use crate::profile::Ledger;
use crate::query::{Detail, Query, Storage};
use crate::source::Wanted;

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
/// The same, for the steps that only other sources and targets have.
const STARTING_OTHERS: [&str; 3] = [
    "attach a trigger",
    "mark a descendant",
    "open a member of a group",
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
        let recording = Recording::start(options, move |mut window, _| {
            let window = window.profiles.remove(0);
            sender.send(window.header.ledger.clone()).unwrap();
            store.append(Arc::new(window));
        });
        let ended = recording.and_then(|recording| {
            self.maps.extend(maps());
            work(&recording, command);
            match step {
                Some((name, _)) if name.starts_with("pause") => arm(None),
                // Windows that come late are not made up for.
                Some(("drain" | "flip", _)) => wait_for("the step", || has_fired().then_some(())),
                _ => {}
            }
            recording.stop()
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
    fired += fail_other_starts(&before, &mut bench.maps);
    println!("{fired} failures");
    assert_released(&before, bench.maps);
}

/// With a group, triggers and a target that has descendants. Returns how many starts it made fail.
fn fail_other_starts(before: &Held, all_maps: &mut BTreeSet<u32>) -> usize {
    assert_released(before, BTreeSet::new());
    // All of them end when their input does.
    let mut family = Command::new("sh");
    family.args(["-c", "cat | cat >/dev/null; :"]);
    let mut family = family.stdin(Stdio::piped()).spawn().unwrap();
    let children = format!("/proc/{0}/task/{0}/children", family.id());
    wait_for("the target's children", || {
        let listed = std::fs::read_to_string(&children).unwrap();
        (listed.split_whitespace().count() == 2).then_some(())
    });
    let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    let wanted = Wanted {
        events: names(&["cpu-clock", "sched:sched_process_ex*"]),
        counters: names(&["page-faults", "context-switches", "cpu-clock"]),
        frequency: 997,
        ..Wanted::default()
    };
    let options = Options {
        plan: wanted.resolve().unwrap(),
        scope: Scope::Processes(vec![family.id()]),
        ..options()
    };
    let with_family = held();
    let mut assert_works = || {
        let (sender, windows) = mpsc::channel();
        let recording = Recording::start(options.clone(), move |it, _| sender.send(it).unwrap());
        let recording = recording.unwrap();
        all_maps.extend(maps());
        work(&recording, shell_loop());
        recording.stop().unwrap();
        let profiles: Vec<_> = windows.iter().flat_map(|it| it.profiles).collect();
        (profiles.iter()).for_each(|profile| assert_balances(&profile.header.ledger));
        let value = |event| {
            let of_event = profiles.iter().filter(|it| it.header.event.name() == event);
            let samples = of_event.flat_map(|profile| &profile.samples);
            samples.map(|sample| sample.value).sum::<u64>()
        };
        assert_eq!(value("sched:sched_process_ex*"), 2);
        assert!(value("cpu-clock@cpu-clock") > 0);
    };
    take_passed();
    assert_works();

    let (steps, mut fired) = (take_passed(), 0);
    let cpus = crate::kernel::online_cpus().unwrap().len();
    assert_eq!(STARTING_OTHERS.map(|step| steps[step]), [2, 2, 3 * cpus]);
    for step in STARTING_OTHERS {
        for pass in 0..steps[step] {
            take_passed();
            arm(Some((step, pass)));
            let started = Recording::start(options.clone(), |_, _| panic!("it has sampled"));
            arm(None);
            let error = format!("{:#}", started.err().unwrap());
            assert!(error.contains(step), "{error}");
            assert_released(&with_family, BTreeSet::new());
            fired += 1;
        }
        assert_works();
    }
    assert!(family.wait().unwrap().success());
    assert_released(before, BTreeSet::new());
    fired
}
