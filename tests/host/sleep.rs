//! At a low frequency the daemon puts work off, and loses nothing by it.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use profiler_tests::{Daemon, MIB, Program, Stack, tool};

/// Windows must be longer than a second for rules to gather.
const SETTINGS: [&str; 4] = ["-F", "19", "--window", "3s"];

/// How often the thread of the recording's loop has gone to sleep.
fn sleeps(daemon: &Daemon) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process().outer_pid())).unwrap();
    let mut statuses = threads.flat_map(|it| fs::read_to_string(it.unwrap().path().join("status")));
    let status = statuses
        .find(|it| it.starts_with("Name:\trecorder\n"))
        .unwrap();
    let count = (status.lines()).find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn brief_runs_of_a_known_program_seldom_wake_the_daemon_and_are_whole() {
    const RUNS: usize = 500;
    let [lives, brief] = ["lives", "brief"].map(Program::build);
    let daemon = Daemon::start(&SETTINGS);
    let runs = |count: usize| {
        let args = ["repeat", &count.to_string(), brief.path().to_str().unwrap()];
        daemon.spawn(&lives.command(&args)).wait().success();
    };
    runs(100);
    daemon.wait_for_windows(1);
    let (before, start) = (sleeps(&daemon), Instant::now());
    runs(RUNS);
    let (sleeps, seconds) = (sleeps(&daemon) - before, start.elapsed().as_secs_f64());
    // The records of each run come in two bursts, which would wake it twice.
    let pauses = 10.0 * seconds;
    assert!(
        sleeps < pauses + RUNS as f64 / 2.0,
        "{sleeps} in {seconds} s"
    );

    let stacks = daemon.export(&["--where", "comm=brief", "--until", &daemon.boundary()]);
    let stacks = stacks.only(|stack| !stack.is_kernel_only());
    assert!(stacks.total() > 50, "{stacks:?}");
    stacks.assert_share(0.97, |stack| !stack.is_cut());
    stacks.assert_share(0.75, |stack| stack.calls(&["main", "work"]));
    // The arena alone would take 8 MiB if it did not follow what is in use.
    let in_kernel = daemon.status()["cost"]["kernel_bytes"].as_u64().unwrap();
    let of_cpus = thread::available_parallelism().unwrap().get() as u64 * 2 * MIB;
    assert!(in_kernel < 4 * MIB + of_cpus, "{in_kernel}");
}

#[test]
fn a_script_that_starts_among_known_programs_has_its_frames_from_its_first_sample() {
    const SCRIPT: &str =
        "import time\ndef spin():\n while time.process_time() < 0.06: pass\nspin()";
    let daemon = Daemon::start(&SETTINGS);
    let mut churn = tool("sh");
    let _churn = daemon.spawn(churn.args(["-c", "while sleep 0.02; do :; done"]));
    let script = || (daemon.spawn(tool("python3").args(["-ISc", SCRIPT])).wait()).success();
    script();
    let since = daemon.boundary();
    for _ in 0..20 {
        // By then the daemon reads its records lazily again.
        thread::sleep(Duration::from_millis(600));
        script();
    }
    daemon.wait_for_windows(2);
    let selection = [
        "--where",
        "comm=python3",
        "--since",
        &since,
        "--until",
        &daemon.boundary(),
    ];
    let stacks = daemon.export(&selection);
    let lacks_frames = |stack: &Stack| stack.has("_PyEval_EvalFrameDefault") || stack.is_cut();
    let in_script = |stack: &Stack| stack.frames.iter().any(|it| it.contains("spin"));
    // Nearly all would lack them if the daemon learnt of a process only by its first sample.
    let (good, bad) = (stacks.count(in_script), stacks.count(lacks_frames));
    assert!(good >= 5 && bad <= 1 + good / 10, "{stacks:?}");
}
