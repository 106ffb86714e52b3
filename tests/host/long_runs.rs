//! What a daemon meets in months of running leaves it as it was.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use profiler_tests::{Daemon, Ledger, Namespace, Program, Signal, Stack, tool, wait_for};

use crate::lifetimes::{is_whole_in, named, text};

#[test]
fn after_20_000_frame_sizes_a_plain_program_unwinds() {
    let daemon = Daemon::start(&["-F", "997"]);
    let is_whole = |stack: &Stack| stack.frames[0] == "_start" && stack.has("main");
    for first in [0, 10_000] {
        let defined = format!("-Wa,--defsym,FIRST={first},--defsym,COUNT=10000");
        let name = format!("sizes{first}");
        let sizes = Program::compile(&name, "gcc", &[&defined, "sizes.s"]);
        let _running = daemon.spawn(&sizes.command(&[]));
        let stacks = daemon.export_settled(&format!("comm={name}"), 1000, is_whole);
        stacks.assert_share(0.99, is_whole);
        let callers = stacks
            .stacks
            .iter()
            .filter_map(|stack| stack.user_frames().nth(4));
        assert!(BTreeSet::from_iter(callers).len() > 500, "{stacks:?}");
    }
    let plain = named("plain", &[]);
    let _running = daemon.spawn(&plain.command(&["1000"]));
    let is_plain = |stack: &Stack| is_whole_in(stack, "plain");
    daemon
        .export_settled("comm=plain", 500, is_plain)
        .assert_share(0.99, is_plain);
    daemon.ledger().assert_balances();
}

#[test]
fn live_objects_return_to_their_baseline() {
    let (lives, program) = (Program::build("lives"), named("visitor", &[]));
    let daemon = Daemon::start(&["-F", "499"]);
    // Both inspectors have then started, and the C library has its pages.
    let visit = || daemon.profile(&lives.command(&["repeat", "20", text(&program), "0.01"]));
    visit();
    let live = |kind: &str| daemon.status()["live"][kind].as_u64().unwrap();
    let kinds = ["processes", "mappings", "perf_events"];
    wait_for("init, the daemon and its inspectors alone", || {
        (live("processes") <= 4).then_some(())
    });
    let (baseline, files) = (kinds.map(live), live("files"));

    // They stay until they are ended, so the peak lasts however slow the machine is.
    let copies = Vec::from_iter((0..50).map(|_| Program::copy(program.path(), "visitor")));
    let visitors = Vec::from_iter(
        copies
            .iter()
            .map(|copy| daemon.spawn(&copy.command(&["1000"]))),
    );
    wait_for("all of them to be held", || {
        let counts = [live("processes"), live("files"), live("rule_pages")];
        (counts.iter().all(|&count| count >= 50) && live("mappings") > baseline[1] + 50)
            .then_some(())
    });
    drop(visitors);

    // The daemon samples itself, so its own few files come and go, and gain pages all along.
    let mut peak = 0;
    let mut pages_released = || {
        let pages = live("rule_pages");
        peak = pages.max(peak);
        peak - pages
    };
    wait_for("processes, mappings and events to be as before", || {
        pages_released();
        (kinds.map(live).iter().zip(baseline))
            .all(|(&now, before)| now <= before)
            .then_some(())
    });
    wait_for("files and pages to be released", || {
        (pages_released() >= 30 && live("files") <= files + 5).then_some(())
    });
    assert_eq!(live("perf_events"), baseline[2]);
}

#[test]
fn a_daemon_that_was_stopped_for_a_minute_counts_its_losses_and_goes_on() {
    let (shop, daemon) = (Program::build("shop"), Daemon::start(&["-F", "499"]));
    let _steady = daemon.spawn(&shop.command(&["steady", "600"]));
    daemon.wait_for_function("serve");
    let maze = daemon.spawn(&shop.command(&["maze", "600"]));
    daemon.wait_for_function("turn_a");
    let before = ["--until", &daemon.boundary()];
    let earlier = daemon.export(&before).total();

    daemon.process().signal(Signal::STOP);
    let pause = thread::spawn(|| thread::sleep(Duration::from_mins(1)));
    let cpus = thread::available_parallelism().unwrap().get() as u32;
    // More distinct stacks than the kernel has room for.
    let goal = maze.cpu_time() + Duration::from_secs(2) * cpus.clamp(2, 20);
    wait_for("CPU time", || (maze.cpu_time() >= goal).then_some(()));
    drop(maze);
    pause.join().unwrap();
    daemon.process().signal(Signal::CONT);

    let later = named("later", &[]);
    let _running = daemon.spawn(&later.command(&["1000"]));
    let is_later = |stack: &Stack| is_whole_in(stack, "later");
    daemon
        .export_settled("comm=later", 300, is_later)
        .assert_share(0.97, is_later);
    assert_eq!(daemon.export(&before).total(), earlier);
    let all = ["--until", &daemon.boundary()];
    let mut summary = daemon.top(&all)["summary"].take();
    let ledger: Ledger = serde_json::from_value(summary["ledger"].take()).unwrap();
    println!("{ledger:?}");
    ledger.assert_balances();
    assert!(ledger.total_lost() > 0 && summary["sampled_seconds"].as_f64() > Some(60.0));
    assert_eq!(
        daemon.export(&all).total(),
        ledger.recorded + ledger.total_lost()
    );
}

#[test]
fn a_kernel_that_can_lock_up_is_left_to_walk_frame_pointers_and_that_is_said() {
    let namespace = Namespace::create();
    let banner = Program::copy("/etc/os-release", "version");
    let version = "Linux version 6.1.0-9-amd64 (kernel@example.org) (gcc-12 (Debian 12.2.0-14) 12.2.0) \
                   #1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)\n";
    std::fs::write(banner.path(), version).unwrap();
    // The namespace's mounts are its own.
    namespace
        .run(tool("mount").args(["--bind", text(&banner), "/proc/version"]))
        .success();
    let advice = ["6.1.27 can lock up", "frame pointers", "Upgrade to 6.1.36"];
    let report = namespace
        .run(profiler_tests::profiler().arg("check"))
        .success();
    assert!(
        advice.iter().all(|words| report.contains(words)),
        "{report}"
    );

    let chain = Program::compile("chain", "gcc", &["-O0", "chain.c"]);
    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let _running = daemon.spawn(&chain.command(&["1000"]));
    let is_chain = |stack: &Stack| stack.calls(&["main", "outer", "middle", "inner"]);
    let stacks = daemon.export_settled("comm=chain", 500, is_chain);
    stacks.assert_share(0.97, is_chain);
    stacks.assert_share(1.0, Stack::is_cut);
    let (ledger, log) = (daemon.ledger(), daemon.process().stderr());
    ledger.assert_balances();
    assert!(
        ledger.walks.whole == 0 && ledger.walks.cut["frame_pointers"] >= 500,
        "{ledger:?}"
    );
    assert!(
        log.matches("WARN").count() == 1 && log.contains(advice[0]),
        "{log}"
    );
}
