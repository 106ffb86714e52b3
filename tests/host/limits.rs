//! `--max-cpu` and `--max-memory` are kept, as measured from outside, and totals stay right.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use profiler_tests::{
    Daemon, MIB, Namespace, Program, Stalls, assert_within, load_as_after_a_boot,
    present_footprint, profiler, run, wait_for,
};
use serde_json::json;

#[test]
fn the_defaults_are_in_status_and_metrics() {
    // The harness turns the limit on CPU time off, and an empty variable counts as unset.
    let daemon = Daemon::start_with(&Namespace::create(), &[], &[("PROFILER_MAX_CPU", "")]);
    daemon.profile(&Program::build("chain").command(&["0.5"]));
    let limits = daemon.status()["limits"].take();
    let cores = 0.2_f64.max(thread::available_parallelism().unwrap().get() as f64 / 100.0);
    assert_eq!(
        [&limits["max_memory_bytes"], &limits["current_frequency"]],
        [&json!(256 * MIB), &json!(19)]
    );
    assert!(limits["max_cores"].as_f64() >= Some(cores), "{limits}");
    // The two figures can be compared only while no inspector is at work.
    let (inside, outside) = wait_for("the memory to stay the same during a question", || {
        let before = present_footprint(&daemon);
        let inside = daemon.status()["limits"]["memory_bytes"].as_u64().unwrap();
        (present_footprint(&daemon) == before).then_some((inside, before))
    });
    assert!(inside.abs_diff(outside) < MIB, "{inside} against {outside}");

    assert_eq!(daemon.metric("memory_limit_bytes"), (256 * MIB) as f64);
    assert_eq!(
        Some(daemon.metric("cpu_limit_cores")),
        limits["max_cores"].as_f64()
    );
    assert!(daemon.metric("bpf_seconds_total") > 0.0);
    let text = run(&mut daemon.client("status")).success();
    assert!(text.contains("of 256.0 MiB, CPU "), "{text}");
}

#[test]
fn the_cost_leaves_out_what_a_launcher_spent() {
    let (chain, mut launcher) = (Program::build("chain"), Command::new("sh"));
    launcher.args(["-c", r#""$0" 3 && exec "$@""#]);
    launcher.arg(chain.path()).arg(profiler().get_program());
    let daemon = Daemon::start_as(launcher, &Namespace::create(), &[]);
    let reported = daemon.status()["cost"]["cpu_seconds"].as_f64().unwrap();
    // This has the launcher's three seconds, and lacks only the inspectors' time.
    let since_fork = daemon.process().cpu_time().as_secs_f64();
    assert!(
        reported > 0.0 && reported < since_fork - 1.0,
        "{reported} of {since_fork} s"
    );
}

#[test]
fn the_frequency_falls_to_keep_max_cpu_and_times_stay_right() {
    const BUDGET: f64 = 3.0;
    let (paths, chain) = (Program::build("paths"), Program::build("chain"));
    let daemon = Daemon::start(&["-F", "9999", "--max-cpu", "50m"]);
    let started = Instant::now();
    let costly = daemon.spawn(&paths.command(&["0", "16000000", "50"]));
    wait_for("a lower frequency", || {
        (daemon.metric("current_frequency_hertz") < 5000.0).then_some(())
    });
    let costly_time = costly.cpu_time().as_secs_f64();
    drop(costly);
    daemon.profile(&chain.command(&["6"]));

    // It is the minute so far, and what the queries below cost does not count.
    let cost = daemon.status()["cost"].take();
    let spent = cost["cpu_seconds"].as_f64().unwrap() + cost["bpf_seconds"].as_f64().unwrap();
    println!(
        "{spent} s in {:?}: {}",
        started.elapsed(),
        daemon.status()["limits"]
    );
    assert!(
        spent <= BUDGET * (started.elapsed().as_secs_f64() / 60.0).max(1.0),
        "{cost}"
    );
    let ledger = daemon.ledger();
    ledger.assert_balances();
    assert!(ledger.throttled_ticks > 6 * 5000, "{ledger:?}");

    let seconds = |comm: &str| {
        let total = daemon.top(&["--where", comm])["summary"]["total"].take();
        total["value"].as_f64().unwrap() / 1e9
    };
    let (before, after) = (seconds("comm=paths"), seconds("comm=chain"));
    println!("{before} of {costly_time} s, and then {after} of 6 s");
    assert!((0.85..1.15).contains(&(before / costly_time)) && (0.8..1.2).contains(&(after / 6.0)));
    // Folded stacks have only counts, so those must follow time.
    let share = daemon
        .export(&["--where", "comm=~paths|chain"])
        .share(|stack| stack.comm == "chain");
    assert!((share - after / (before + after)).abs() < 0.01, "{share}");
    assert!(
        run(&mut daemon.client("top"))
            .success()
            .contains("Throttled by --max-cpu")
    );
    assert!(
        run(&mut daemon.client("status"))
            .success()
            .contains("has lowered the frequency")
    );
}

#[test]
fn the_least_max_memory_is_kept_under_new_stacks_and_large_queries() {
    let (shop, lives) = (Program::build("shop"), Program::build("lives"));
    load_as_after_a_boot();
    let daemon = Daemon::start(&["-F", "4999", "--max-memory", "64MiB"]);
    let export = |format| {
        let file = daemon.data_dir().with_file_name(format);
        run(daemon
            .client("export")
            .args(["--format", format, "-o"])
            .arg(file))
        .success();
    };
    assert_within(64 * MIB, &daemon, || {
        let churn = daemon.spawn(&lives.command(&["repeat", "10000"]));
        let maze = daemon.spawn(&shop.command(&["maze", "600"]));
        wait_for("CPU time", || {
            (maze.cpu_time() > Duration::from_secs(8)).then_some(())
        });
        thread::scope(|scope| {
            for format in ["pprof", "svg", "folded", "html"] {
                scope.spawn(move || export(format));
            }
        });
        drop((churn, maze));
        daemon.wait_for_windows(2);
    });

    let range = ["--until", &daemon.boundary()];
    let summary = daemon.top(&range)["summary"].take();
    println!("{summary}\n{}", daemon.status()["limits"]);
    assert_ne!(summary["notes"], json!([]), "no detail was shed");
    assert_eq!(summary["ledger"]["lost"], json!({}));
    assert_eq!(daemon.export(&range).total(), summary["ledger"]["recorded"]);
    daemon.ledger().assert_balances();
}

#[test]
fn further_the_defaults_hold_beside_100_000_context_switches_a_second() {
    let stalls = Program::build("stalls");
    let [storm, napper] = ["storm", "napper"].map(|name| Program::copy(stalls.path(), name));
    let defaults = [("PROFILER_MAX_CPU", ""), ("PROFILER_WINDOW", "")];
    let daemon = Daemon::start_with(&Namespace::create(), &["-e", "off-cpu"], &defaults);
    let (storm, naps, cores) = assert_within(256 * MIB, &daemon, || {
        let storm = daemon.spawn(&storm.command(&["storm", "70", "64", "100000"]));
        let naps = daemon.spawn(&napper.command(&["naps", "68", "8"]));
        daemon.wait_for_windows(3);
        daemon.wait_for_windows(3);
        let cores = daemon.metric("cpu_usage_cores");
        (Stalls::of(storm), Stalls::of(naps), cores)
    });
    daemon.wait_for_windows(2);
    let rate = storm.waits(&["relay"]) / 70.0;
    eprintln!("{rate:.0} switches a second took {cores:.4} of a CPU");
    // It makes up for lost time, so this takes only a small part of a CPU.
    assert!(rate > 50_000.0);
    assert!(cores <= daemon.metric("cpu_limit_cores"));
    storm.assert_kept(&daemon, ("off-cpu", "storm"), &["relay"], 0.05);
    let sleeps = ["doze", "nap", "stall"];
    naps.assert_kept(&daemon, ("off-cpu", "napper"), &sleeps, 0.05);
}
