//! What a capture gives, and what is refused.

use std::fs;
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Pprof, Process, Program, Signal, grpcurl, nest, profiler, run, tool, wait_for,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::callers::{ALICE, Captured, Host, ROOT, assert_refused, started};

/// A process that becomes `command` once it gets SIGCONT.
fn held(host: &Host, command: &Command) -> Process {
    let mut shell = tool("sh");
    shell.args(["-c", r#"kill -STOP $$; exec "$@""#, "sh"]);
    let process = host.daemon.spawn(&nest(shell, command));
    wait_for("the shell to stop", || {
        let status = fs::read_to_string(format!("/proc/{}/status", process.outer_pid()));
        status.unwrap().contains("T (stopped)").then_some(())
    });
    process
}

fn writes(count: u32) -> Command {
    let mut dd = tool("dd");
    dd.args(["if=/dev/zero", "of=/dev/null", "bs=1", "status=none"]);
    dd.arg(format!("count={count}"));
    dd
}

#[test]
fn four_run_at_once_each_with_its_own_counts_beside_the_always_on_profile() {
    let (chain, folder) = (Program::build("chain"), TempDir::new().unwrap());
    let host = Host::of(Daemon::start(&["-F", "499", "--max-memory", "384MiB"]));
    let mut sleep = tool("sleep");
    sleep.arg("1");
    let targets = [chain.command(&["1.5"]), writes(1000), sleep].map(|it| held(&host, &it));
    let captures = [
        (
            0,
            json!({"frequency": 997, "formats": ["FORMAT_FOLDED", "FORMAT_PPROF"]}),
        ),
        (0, json!({"frequency": 199})),
        (
            1,
            json!({"events": ["syscalls:sys_enter_write"], "formats": ["FORMAT_JSONL"]}),
        ),
        (
            2,
            json!({"events": ["off-cpu"], "formats": ["FORMAT_FOLDED"]}),
        ),
    ];
    let captures = captures.map(|(target, mut request)| {
        request["pids"] = json!([targets[target].pid()]);
        request["duration_seconds"] = json!(600);
        host.capture(ROOT, &request)
    });
    assert_eq!(host.live_captures(), 4);
    let fifth = host.call(ROOT, "Capture", &json!({})).wait();
    assert_refused(&fifth, "ResourceExhausted", "4 captures");

    targets
        .iter()
        .for_each(|target| target.signal(Signal::CONT));
    let [fast, slow, calls, waits] = captures.map(|call| Captured::of(call.wait()));
    for captured in [&fast, &slow, &calls, &waits] {
        assert_eq!(captured.ending(), "EXITED");
        let ledger = captured.ledger();
        ledger.assert_balances();
        assert_eq!(ledger.total_lost(), 0, "{ledger:?}");
    }
    let assert_rate = |samples: u64, hertz: f64| {
        let of_nominal = samples as f64 / (1.5 * hertz);
        assert!(
            (0.85..1.15).contains(&of_nominal),
            "{samples} at {hertz} Hz"
        );
    };
    let file = |name| folder.path().join(name);
    let stacks = Folded::parse(&fast.save("FOLDED", &file("fast.folded")));
    stacks.assert_share(0.95, |stack| {
        stack.calls(&["main", "outer", "middle", "inner"])
    });
    fast.save("PPROF", &file("fast.pprof"));
    assert_eq!(Pprof::read(file("fast.pprof")).total(), stacks.total());
    assert_eq!(fast.ledger().recorded, stacks.total());
    assert_eq!(fast.result()["events"][0]["functions"][0]["name"], "inner");
    assert!(fast.has_progress());
    assert_rate(stacks.total(), 997.0);
    assert_rate(slow.ledger().recorded, 199.0);
    assert_eq!(calls.ledger().recorded, 1000);
    assert_eq!(
        calls.save("JSONL", &file("calls.jsonl")).lines().count(),
        1000
    );
    let asleep = Folded::parse(&waits.save("FOLDED", &file("waits.folded")))
        .count(|stack| stack.frames.iter().any(|frame| frame.contains("nanosleep")));
    let sampled = waits.summary()["sampledSeconds"].as_f64().unwrap();
    assert!(
        (0.95..sampled).contains(&(asleep as f64 / 1e6)),
        "{asleep} µs"
    );

    host.daemon.wait_for_windows(2);
    assert_rate(
        host.daemon.export(&["--where", "comm=chain"]).total(),
        499.0,
    );
    let status = host.daemon.status();
    assert_eq!(status["live"]["captures"], 0);
    assert_eq!(status["limits"]["memory_evictions"], 0);
    let ledger = host.daemon.ledger();
    ledger.assert_balances();
    assert_eq!(ledger.total_lost(), 0, "{ledger:?}");

    let log = host.daemon.process().stderr();
    let logged = format!(
        r#"uid 0 captures ["off-cpu"] of the processes [{}]"#,
        targets[2].pid()
    );
    assert!(log.contains(&logged), "{log}");
}

#[test]
fn record_has_the_daemon_capture_a_users_command() {
    let (chain, folder) = (Program::build("chain"), TempDir::new().unwrap());
    std::os::unix::fs::chown(&folder, Some(ALICE.uid), None).unwrap();
    let host = Host::of(Daemon::start(&[]));
    let other = Program::copy(chain.path(), "other");
    let _other = host.spawn(ALICE, &other.command(&["1000"]));
    let [folded, lines] =
        ["a.folded", "a.jsonl"].map(|name| format!("{}/{name}", folder.path().display()));
    let script = format!("{} 0.3; exit 7", chain.path().display());
    let args = [
        "-F", "499", "-o", &folded, "-o", &lines, "--", "sh", "-c", &script,
    ];
    let outcome = host.spawn(ALICE, &host.client("record", &args)).wait();
    assert_eq!(outcome.status.code(), Some(7), "{outcome:?}");
    assert!(outcome.stdout.contains(" inner\n"), "{outcome:?}");
    let stacks = Folded::parse(&fs::read_to_string(&folded).unwrap());
    stacks.assert_share(1.0, |stack| ["sh", "chain"].contains(&&*stack.comm));
    stacks.assert_share(0.9, |stack| stack.calls(&["main", "outer"]));
    let count_lines = || fs::read_to_string(&lines).map_or(0, |text| text.lines().count() as u64);
    assert_eq!(count_lines(), stacks.total());

    // Lines come while it runs, and an interrupt keeps everything.
    fs::remove_file(&lines).unwrap();
    let recording = host.profiler(ALICE, "record", &["-o", &folded, "-o", &lines]);
    wait_for("lines", || (count_lines() > 0).then_some(()));
    recording.signal(Signal::INT);
    recording.wait().success();
    let stacks = Folded::parse(&fs::read_to_string(&folded).unwrap());
    assert!(stacks.count(|stack| stack.comm == "other") > 0);
    assert_eq!(count_lines(), stacks.total());
}

#[test]
fn a_program_profiles_itself_from_a_pid_namespace_of_its_own() {
    let (host, folder) = (Host::of(Daemon::start(&[])), TempDir::new().unwrap());
    let _other = host.spawn(ALICE, tool("sleep").arg("1000"));
    let request = json!({
        "caller": true, "events": ["wall"], "duration_seconds": 0.5, "formats": ["FORMAT_FOLDED"]
    });
    let mut client = ALICE.command(&host.grpcurl("Capture", &request));
    let mut unshare = tool("unshare");
    unshare.args(["--pid", "--fork"]);
    let captured = Captured::of(host.daemon.spawn(&nest(unshare, &client)).wait());
    assert_eq!(captured.ending(), "DURATION");
    let stacks = Folded::parse(&captured.save("FOLDED", &folder.path().join("own")));
    stacks.assert_share(1.0, |stack| stack.comm == "grpcurl");
    captured.ledger().assert_balances();
    let log = host.daemon.process().stderr();
    assert!(log.contains(&format!("uid {} (pid ", ALICE.uid)), "{log}");

    let outside = run(&mut client);
    assert_refused(&outside, "InvalidArgument", "PID namespace");
}

#[test]
fn the_token_allows_only_time_and_a_wrong_request_is_named() {
    let host = Host::of(Daemon::start(&[]));
    let with_token = |request: Value| grpcurl(&host.daemon, "Capture", &request.to_string());
    let events = json!(["cpu-clock", "wall", "off-cpu"]);
    let captured = Captured::of(with_token(
        json!({"events": events, "duration_seconds": 0.2}),
    ));
    assert_eq!(captured.started()["events"], events);
    assert_eq!(captured.result()["events"].as_array().unwrap().len(), 3);
    assert!(
        host.daemon
            .process()
            .stderr()
            .contains("the token from 127.0.0.1:")
    );
    for request in [
        json!({"events": ["cpu-clock", "page-faults"]}),
        json!({"events": ["sched:sched_switch"]}),
        json!({"events": ["uprobe:/absent:main"]}),
        json!({"counters": ["page-faults"]}),
        json!({"registers": ["sp"]}),
    ] {
        assert_refused(&with_token(request), "PermissionDenied", "socket");
    }
    assert_refused(
        &with_token(json!({"caller": true})),
        "InvalidArgument",
        "socket",
    );
    let mut over_tcp = profiler();
    over_tcp.args(["record", "-o", "-", "--server", &host.daemon.address()]);
    run(&mut over_tcp).assert_fails(1, &["--token-file"]);

    for (request, words) in [
        (json!({"events": ["page-fault"]}), "page-faults"),
        (json!({"events": ["sched:sched_swatch"]}), "sched_switch"),
        (json!({"frequency": 10_001}), "frequency"),
        (json!({"duration_seconds": 3601}), "3600"),
        (json!({"duration_seconds": -1}), "duration"),
        (json!({"pids": [4_000_000]}), "no process 4000000"),
        (json!({"pids": [1], "caller": true}), "at most one"),
        (json!({"cgroup": "/tmp"}), "not a cgroup"),
        (json!({"formats": [99]}), "formats"),
        (json!({"stop": true}), "stop"),
    ] {
        let refused = host.call(ROOT, "Capture", &request).wait();
        assert_refused(&refused, "InvalidArgument", words);
    }
    let args = ["-e", "sched:nothing", "-o", "-", "--", "echo", "started"];
    let refused = host.spawn(ROOT, &host.client("record", &args)).wait();
    refused.assert_fails(2, &["sched:nothing"]);
    assert_eq!((&*refused.stdout, host.live_captures()), ("", 0));
}

#[test]
fn an_empty_request_gets_what_there_is_when_the_daemon_stops() {
    let (chain, folder) = (Program::build("chain"), TempDir::new().unwrap());
    let host = Host::of(Daemon::start(&[]));
    let busy = host.daemon.spawn(&chain.command(&["1000"]));
    // Without `-d`, grpcurl sends no message.
    let socket = format!("unix://{}", host.daemon.socket().display());
    let mut client = tool("grpcurl");
    client.args(["-plaintext", &socket, "profiler.v1.Profiler/Capture"]);
    let call = started(Process::spawn(&mut client));
    let before = busy.cpu_time();
    wait_for("some work", || {
        ((busy.cpu_time() - before).as_millis() > 300).then_some(())
    });
    host.daemon.stop(Signal::TERM).success();

    let captured = Captured::of(call.wait());
    assert_eq!(captured.ending(), "SHUTDOWN");
    assert_eq!(captured.started()["events"], json!(["cpu-clock"]));
    let file = folder.path().join("profile.pprof");
    captured.save("PPROF", &file);
    let profile = Pprof::read(file);
    assert_eq!(profile.period, 1_000_000_000 / 99);
    assert!(profile.labelled("comm", "chain").count() > 0, "{profile:?}");
}
