//! What the real daemon has once shown stays, whatever happens to it or to its disk.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use profiler_tests::{
    Daemon, Folded, Namespace, Pprof, Program, Signal, flame_graph, run, tool, wait_for,
};
use serde_json::Value;

fn samples(amount: &Value) -> u64 {
    amount["samples"].as_u64().unwrap_or(0)
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Every stack up to a time, with its count.
fn contents(daemon: &Daemon, until: &str) -> String {
    run(daemon
        .client("export")
        .args(["--since", "1h", "--until", until, "-o", "-"]))
    .success()
}

#[test]
fn fifty_kills_lose_no_window_that_was_ever_visible() {
    const SETTINGS: &[&str] = &["-F", "997"];
    let paths = Program::build("paths");
    let mut daemon = Daemon::start(SETTINGS);
    // About 200 new stacks a second, for a fifth of a CPU.
    let _busy = daemon.spawn(&paths.command(&["0", "16000000", "1000", "4000"]));
    let mut seen: Vec<(String, String)> = Vec::new();
    let random = RandomState::new();
    for round in 0..50_u32 {
        // Every fifth kill comes as soon as a new window has been seen, and the rest at any moment.
        let (start, life) = (
            Instant::now(),
            Duration::from_millis(random.hash_one(round) % 1000),
        );
        let known = seen.len();
        wait_for("the moment to kill", || {
            let until = daemon.boundary();
            if seen.last().is_none_or(|(last, _)| *last != until) {
                let stacks = contents(&daemon, &until);
                seen.push((until, stacks));
            }
            if round % 5 == 0 {
                return (seen.len() > known).then_some(());
            }
            let left = life.saturating_sub(start.elapsed());
            (left < Duration::from_millis(200)).then(|| thread::sleep(left))
        });
        daemon = daemon.restart(Signal::KILL, SETTINGS);
        let history = &daemon.status()["history"];
        assert_eq!(
            rows(&history["problems"]).count(),
            0,
            "after kill {round}: {history}"
        );
    }
    for (until, stacks) in &seen {
        assert!(
            contents(&daemon, until) == *stacks,
            "the windows before {until} have changed"
        );
    }
    let total = Folded::parse(&seen.last().unwrap().1).total();
    println!(
        "{} states were seen, the last with {total} samples",
        seen.len()
    );
    assert!(seen.len() >= 10 && total >= 100);
}

#[test]
fn totals_agree_through_every_view_and_a_restart() {
    let paths = Program::build("paths");
    let mut daemon = Daemon::start(&["-F", "997"]);
    daemon.profile(&paths.command(&["0", "2200", "500"]));
    let until = daemon.boundary();
    let (before, total) = (
        contents(&daemon, &until),
        daemon.export(&["--until", &until]).total(),
    );
    assert!(total >= 900);

    for restarted in [false, true] {
        if restarted {
            daemon = daemon.restart(Signal::TERM, &[]);
        }
        let ask = |command, args: &[&str]| {
            run(daemon.client(command).args(["--until", &until]).args(args))
        };
        let sum =
            |list: &Value, field: &str| rows(list).map(|row| samples(&row[field])).sum::<u64>();
        let export = |name| {
            let file = paths.path().with_file_name(name);
            ask("export", &["-o", file.to_str().unwrap()]).success();
            file
        };
        let functions = ask("top", &["--json"]).json();
        let stacks = ask("top", &["--json", "--stacks"]).json();
        let threads = &ask("top", &["--json", "--by", "tid"]).json()["labels"][0];
        let boxes = flame_graph(&export("a.svg"));
        let totals = [
            samples(&functions["summary"]["total"]),
            sum(&functions["functions"], "self") + samples(&functions["rest"]),
            sum(&stacks["stacks"], "amount") + samples(&stacks["rest"]),
            sum(&threads["values"], "amount") + samples(&threads["rest"]),
            sum(&ask("timeline", &["--json"]).json()["steps"], "total"),
            boxes.iter().find(|(name, _)| name == "all").unwrap().1,
            Pprof::read(export("a.pb.gz")).total(),
            Pprof::read(daemon.url(&format!("/debug/pprof/profile?until={until}"))).total(),
        ];
        assert_eq!(totals, [total; 8], "restarted: {restarted}");
        assert!(contents(&daemon, &until) == before);
    }
}

#[test]
fn a_full_disk_is_reported_and_sampling_goes_on() {
    let (paths, disk, namespace) = (
        Program::build("paths"),
        tempfile::tempdir().unwrap(),
        Namespace::create(),
    );
    let mount_point = disk.path().to_str().unwrap();
    let shell = |script| namespace.run(tool("sh").args(["-c", script, mount_point]));
    shell(r#"mount -t tmpfs -o size=4m,mode=700 none "$0""#).success();
    let settings = ["-F", "997", "--data-dir", mount_point];
    let daemon = Daemon::start_in(&namespace, &settings);
    let work = |daemon: &Daemon| {
        let worker = daemon.spawn(&paths.command(&["0", "2200", "500"]));
        let matcher = format!("--where=pid={}", worker.pid());
        worker.wait().success();
        daemon.wait_for_windows(2);
        let samples = daemon.export(&[&matcher]).total();
        assert!(samples >= 850, "{samples} samples, {}", daemon.status());
        (matcher, samples)
    };
    let fill = || {
        assert!(
            shell(r#"cat /dev/zero >>"$0/filler""#)
                .stderr
                .contains("No space left")
        )
    };
    let problems = |daemon: &Daemon| daemon.status()["history"]["problems"].to_string();

    let before = work(&daemon);
    fill();
    let during = work(&daemon);
    // The log has room of its own, which idle windows would take a minute to use up.
    let varied = daemon.spawn(&paths.command(&["0", "16000000", "500"]));
    wait_for("the report", || {
        // The cache of symbols gives its room back when the disk is full.
        fill();
        problems(&daemon).contains("Free space").then_some(())
    });
    drop(varied);
    assert!(
        run(&mut daemon.client("status"))
            .success()
            .contains("Cannot store windows")
    );
    assert!(daemon.process().stderr().contains("cannot store history"));
    assert_eq!(daemon.ledger().total_lost(), 0);
    let notes = daemon.top(&[])["summary"]["notes"].to_string();
    assert!(notes.contains("History has problems"), "{notes}");

    // What waited in memory reaches the disk once there is room.
    shell(r#"rm "$0/filler""#).success();
    wait_for("the recovery", || {
        (problems(&daemon) == "[]" && daemon.status()["history"]["unstored_windows"] == 0)
            .then_some(())
    });
    daemon.stop(Signal::TERM).success();

    // Room for SQLite to start a log, but not to use it.
    fill();
    shell(r#"truncate -s -24K "$0/filler""#).success();
    let daemon = Daemon::start_in(&namespace, &settings);
    for (matcher, samples) in [before, during, work(&daemon)] {
        assert_eq!(
            daemon.export(&[&matcher]).total(),
            samples,
            "{}",
            problems(&daemon)
        );
    }
}

#[test]
fn sampling_loses_nothing_while_heavy_queries_run() {
    let (paths, chain) = (Program::build("paths"), Program::build("chain"));
    let daemon = Daemon::start(&["-F", "4999"]);
    daemon.profile(&paths.command(&["0", "40000", "100"]));

    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for (command, args) in [
            ("export", ["--format=svg", "-o=-"]),
            ("export", ["--format=pprof", "-o=-"]),
            ("top", ["--stacks", "-n=0"]),
            ("top", ["--focus=digit_[a-f]", "--sort=total"]),
        ] {
            let (daemon, done) = (&daemon, &done);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    run(daemon.client(command).args(args)).success();
                }
            });
        }
        let worked = scope
            .spawn(|| daemon.spawn(&chain.command(&["2"])).wait().success())
            .join();
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
    });
    daemon.wait_for_windows(2);
    let of_nominal = daemon.export(&["--where", "comm=chain"]).total() as f64 / (4999.0 * 2.0);
    let ledger = daemon.ledger();
    println!("{of_nominal:.4} of the nominal samples, {ledger:?}");
    ledger.assert_balances();
    assert_eq!(ledger.total_lost(), 0);
    assert!((0.95..=1.05).contains(&of_nominal));
}

#[test]
fn diff_and_timeline_find_a_planted_change() {
    let shares = Program::build("shares");
    let daemon = Daemon::start(&["-F", "1999"]);
    // While this one lives, the daemon keeps the program's names.
    let earlier = daemon.spawn(&shares.command(&["1000", "1", "1", "1"]));
    daemon.wait_for_function("third");
    earlier.signal(Signal::STOP);
    daemon.wait_for_windows(2);

    let start = daemon.boundary();
    daemon.profile(&shares.command(&["2", "50", "30", "20"]));
    let change = daemon.boundary();
    daemon.profile(&shares.command(&["1", "20", "30", "50"]));

    let diff = || {
        let mut command = daemon.client("diff");
        command.args([
            "--where=comm=shares",
            "--base-since",
            &start,
            "--base-until",
            &change,
            "--since",
            &change,
        ]);
        command
    };
    let changes = &run(diff().arg("--json")).json()["functions"];
    let (grown, shrunk) = (&changes[0], rows(changes).last().unwrap());
    for (row, name, points) in [(grown, "third", 30.0), (shrunk, "first", -30.0)] {
        assert!(
            row["name"] == name && row["within_noise"] == false,
            "{changes}"
        );
        assert!(
            (row["change"].as_f64().unwrap() - points).abs() < 7.0,
            "{changes}"
        );
    }
    let svg = shares.path().with_extension("svg");
    assert!(run(diff().arg("-o").arg(&svg)).success().contains("third"));
    assert!(flame_graph(&svg).iter().any(|(name, _)| name == "third"));

    // Step by step, `third` has the smaller part before the change and the larger part after it.
    let steps = |function| {
        let args = [
            "--json",
            "--step=1s",
            "--where=comm=shares",
            "--since",
            &start,
            "--focus",
            function,
        ];
        run(daemon.client("timeline").args(args)).json()["steps"].take()
    };
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    let (first, third) = (steps("^first$"), steps("^third$"));
    let mut judged = [0, 0];
    for (first, third) in rows(&first).zip(rows(&third)) {
        assert_eq!(first["start"], third["start"]);
        let is_after =
            time(first["start"].as_str().unwrap()) > time(&change) - Duration::from_millis(500);
        let (first, third) = (samples(&first["total"]), samples(&third["total"]));
        if first + third >= 100 {
            assert_eq!(third > first, is_after, "{first} and {third}");
            judged[usize::from(is_after)] += 1;
        }
    }
    assert!(judged[0] > 0 && judged[1] > 0, "{first} {third}");
}

/// It needs new room for every write, even for one through a mapping.
#[test]
fn a_full_btrfs_does_not_end_the_daemon() {
    let (folder, namespace) = (tempfile::tempdir().unwrap(), Namespace::create());
    let shell = |script| namespace.run(tool("sh").args(["-c", script]).current_dir(&folder));
    shell("truncate -s 120M disk; mkfs.btrfs -q disk; mkdir top; mount -o loop disk top").success();
    let data_dir = folder.path().join("top/data");
    let daemon = Daemon::start_in(&namespace, &["--data-dir", data_dir.to_str().unwrap()]);
    daemon.profile(&Program::build("chain").command(&["0.3"]));
    let samples = || daemon.export(&["--where=comm=chain"]).total();
    let before = samples();
    for _ in 0..3 {
        let filled = shell("sync -f top; cat /dev/zero >>top/filler; sync -f top");
        assert!(filled.stderr.contains("No space left"));
        daemon.wait_for_windows(1);
        assert!(before > 0 && samples() == before);
    }
    daemon.stop(Signal::TERM).success();
}
