//! What captures may take of the daemon, and that they give it back.

use std::fs;

use profiler_tests::{Daemon, Namespace, Program, Signal, children, nest, profiler, wait_for};
use serde_json::json;

use crate::callers::{ALICE, BOB, Host, ROOT, assert_refused, has_started};

/// Its descriptors of the kernel's objects and of sockets, and the threads and children that a
/// recording keeps. The rest come and go with the work of the moment.
fn holdings(daemon: &Daemon) -> [usize; 3] {
    let pid = daemon.process().outer_pid();
    let entries = |folder| {
        fs::read_dir(format!("/proc/{pid}/{folder}"))
            .unwrap()
            .flatten()
    };
    let links = entries("fd").flat_map(|entry| fs::read_link(entry.path()));
    let names = entries("task").flat_map(|entry| fs::read_to_string(entry.path().join("comm")));
    [
        links.filter(|link| link.is_relative()).count(),
        names.filter(|name| name != "query\n").count(),
        children(pid).len(),
    ]
}

#[test]
fn users_cannot_lock_root_out_and_a_killed_client_leaves_nothing() {
    let chain = Program::build("chain");
    let host = Host::of(Daemon::start(&["-F", "199", "--max-memory", "512MiB"]));
    let busy = host.spawn(ALICE, &chain.command(&["1000"]));
    host.daemon.wait_for_function("inner");
    let before = wait_for("both inspectors", || {
        Some(holdings(&host.daemon)).filter(|held| held[2] == 2)
    });

    let long = json!({"duration_seconds": 600, "formats": ["FORMAT_JSONL"]});
    let mut calls = Vec::from([ALICE, ALICE].map(|user| host.capture(user, &long)));
    let refused = |user| host.call(user, "Capture", &long).wait();
    assert_refused(&refused(ALICE), "ResourceExhausted", "2 captures of yours");
    calls.push(host.capture(BOB, &long));
    assert_refused(
        &refused(BOB),
        "ResourceExhausted",
        "3 captures of ordinary users",
    );
    let mut of_one = long.clone();
    of_one["pids"] = json!([busy.pid()]);
    calls.push(host.capture(ROOT, &of_one));
    wait_for("samples", || {
        calls[3].stdout().contains("FORMAT_JSONL").then_some(())
    });
    let during = holdings(&host.daemon);
    assert!(
        (0..3).all(|at| during[at] > before[at]),
        "{before:?} {during:?}"
    );

    calls.iter().for_each(|call| call.signal(Signal::KILL));
    wait_for("no capture", || (host.live_captures() == 0).then_some(()));
    wait_for("no more to be held than before", || {
        let after = holdings(&host.daemon);
        (0..3).all(|at| after[at] <= before[at]).then_some(())
    });
}

#[test]
fn a_capture_does_not_count_against_max_cpu() {
    let paths = Program::build("paths");
    // At this rate, two captures come close to the default limit on memory.
    let host = Host::of(Daemon::start(&["--max-cpu=100m", "--max-memory=512MiB"]));
    let seconds = || {
        let status = host.daemon.status();
        let figure = |group: &str, name: &str| status[group][name].as_f64().unwrap();
        (
            figure("cost", "cpu_seconds"),
            60.0 * figure("limits", "cores"),
        )
    };
    let costly = host.daemon.spawn(&paths.command(&["0", "16000000", "50"]));
    let (spent_before, _) = seconds();
    let request = json!({"pids": [costly.pid()], "frequency": 9999, "duration_seconds": 600});
    let mut calls = [(); 2].map(|()| host.capture(ROOT, &request));
    wait_for("the captures to cost time", || {
        // A capture ends by itself once it is full.
        for call in calls.iter_mut().filter(|call| call.has_ended()) {
            *call = host.call(ROOT, "Capture", &request);
        }
        (seconds().0 > spent_before + 1.5).then_some(())
    });
    drop((calls, costly));
    wait_for("no capture", || (host.live_captures() == 0).then_some(()));
    let (spent, stale) = seconds();
    let counted = wait_for("a new reading", || {
        Some(seconds().1).filter(|&new| new != stale)
    });
    println!("{counted} s of {spent}");
    assert!(
        counted > 0.0 && counted < spent / 2.0,
        "{counted} s of {spent}"
    );
}

#[test]
fn a_capture_raises_its_loop_and_its_rules_but_not_the_reader_of_jit_files() {
    let (generated, namespace) = (Program::build("generated"), Namespace::create());
    let mut recorder = profiler();
    recorder.args(["record", "-F499", "-o/dev/null", "--format=folded", "--"]);
    let recorder = namespace.spawn(&nest(recorder, &generated.command(&[])));
    let nice_of = |name: &str| {
        let threads = fs::read_dir(format!("/proc/{}/task", recorder.outer_pid())).unwrap();
        threads.flatten().find_map(|thread| {
            let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
            // One that sleeps has done what it does first.
            let fields = stat.split_once(&format!("({name}) S "))?.1;
            fields.split(' ').nth(15)?.parse::<i32>().ok()
        })
    };
    let [reader, dwarf, rules, recording] =
        ["jit", "dwarf", "rules", "recorder"].map(|name| wait_for(name, || nice_of(name)));
    assert!(recording < dwarf);
    assert_eq!((reader, rules), (dwarf, recording));
}

#[test]
fn a_capture_does_not_start_without_memory() {
    let host = Host::of(Daemon::start(&["--max-memory", "64MiB"]));
    let request = json!({"duration_seconds": 600});
    // A user must leave room for one of root's, and the room for two is all there is.
    let refused = host.call(ALICE, "Capture", &request).wait();
    assert_refused(&refused, "ResourceExhausted", "--max-memory");

    // How many of root's fit depends on the daemon's size, but memory runs out before places do.
    let mut running = Vec::new();
    let refused = loop {
        let call = host.call(ROOT, "Capture", &request);
        wait_for("an answer", || {
            (call.has_ended() || has_started(&call)).then_some(())
        });
        match has_started(&call) {
            true => running.push(call),
            false => break call.wait(),
        }
        assert!(running.len() < 4, "all have started");
    };
    println!("{} have started", running.len());
    assert_refused(&refused, "ResourceExhausted", "--max-memory");
}
