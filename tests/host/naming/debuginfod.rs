//! Names from Debian's debuginfod server, and what a server that fails may cost.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use profiler_tests::{Daemon, Namespace, Process, Signal, profiler, run, tool, wait_for};

use super::workshop::{Workshop, library_lines};

const URL: &str = "http://127.0.0.1:8002";

/// `stripped` has its debug file in `served`, and `whole` needs none.
fn workshop() -> Workshop {
    Workshop::with("program stripped; split stripped served/stripped.debug; program whole")
}

fn assert_only_downloads_are_missing(workshop: &Workshop, traces: &super::workshop::Traces) {
    let start = |name| workshop.address("served/stripped.debug", name);
    traces.assert_unnamed("stripped", ["enter", "hidden"].map(start));
    traces.assert_fully_named("whole");
    assert_eq!(traces.logged("").len(), 1);
    assert_eq!(traces.logged("debuginfod").len(), 1);
}

/// Moves the test's thread, and so all that it starts, to a network of nothing but loopback. The
/// server has no setting for its address.
fn isolate_network() {
    let holder = Process::spawn(
        tool("unshare")
            .args(["--net", "sh", "-ec"])
            .arg("PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; echo up; exec sleep infinity"),
    );
    wait_for("a network", || holder.stdout().contains("up").then_some(()));
    let network = fs::File::open(format!("/proc/{}/ns/net", holder.outer_pid())).unwrap();
    rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&network), None).unwrap();
}

/// Runs a test on a thread of its own, since the harness may run it on the main one.
fn isolated(test: fn()) {
    let thread = std::thread::spawn(move || {
        isolate_network();
        test();
    });
    thread.join().unwrap();
}

fn serve(workshop: &Workshop) -> Process {
    let mut server = tool("debuginfod");
    server.args(["--port=8002", "--scan-file-dir", "--database"]);
    server.args([workshop.path("index"), workshop.path("served")]);
    // Otherwise it would pass on what it lacks to other servers.
    server.env_remove("DEBUGINFOD_URLS");
    let server = Process::spawn(server.env("XDG_CACHE_HOME", workshop.path("servers")));
    let id = workshop.run("readelf -n stripped | sed -n 's/.*Build ID: //p'");
    let url = format!("{URL}/buildid/{}/debuginfo", id.trim());
    wait_for("debuginfod to index its files", || {
        assert!(!server.has_ended());
        let fetch = run(tool("curl").args(["--fail", "--output", "/dev/null", &url]));
        fetch.status.success().then_some(())
    });
    server
}

#[test]
fn source_comes_from_the_server_for_the_daemon_and_for_a_file() {
    isolated(|| {
        let workshop = workshop();
        let _server = serve(&workshop);
        let daemon = Daemon::start_in(&workshop.namespace, &["-F", "499", "--debuginfod", URL]);
        let _busy = daemon.spawn(&workshop.script("exec ./stripped 600"));
        daemon.wait_for_function("step");
        let file = workshop.path("busy.pb.gz");
        run(daemon.client("export").arg("-o").arg(&file)).success();
        for listing in [
            run(daemon.client("source").arg("step")),
            run(profiler()
                .args(["source", "step", "--debuginfod", URL])
                .arg(&file)),
        ] {
            let listing = listing.success();
            let row = listing.lines().find(|row| row.ends_with("sink += i;"));
            assert!(row.is_some_and(|row| row.contains('%')), "{listing}");
        }
    });
}

#[test]
fn record_waits_for_a_download_and_keeps_it() {
    isolated(|| {
        let workshop = workshop();
        let server = serve(&workshop);
        let record = || workshop.record(&["--debuginfod", URL], "./stripped 0.2");
        let traces = record();
        traces.assert_fully_named("stripped");
        assert_eq!(traces.logged(""), [""; 0]);
        drop(server);
        record().assert_fully_named("stripped");
    });
}

#[test]
fn the_daemon_seals_windows_while_it_waits_and_names_later_ones() {
    isolated(|| {
        let workshop = workshop();
        let server = serve(&workshop);
        server.signal(Signal::STOP);
        let daemon = Daemon::start(&["-F", "499", "--debuginfod", URL]);
        let _busy = daemon.spawn(&workshop.script("exec ./stripped 600"));
        let own = || daemon.export(&["--where", "comm=stripped"]);
        let early = wait_for("samples", || Some(own()).filter(|own| own.total() >= 50));
        early.assert_share(1.0, |stack| !stack.has("hidden"));
        // The samples in unnamed functions of files whose build ids are known.
        let nameable = || {
            let missing = ["missing", "--json", "--where=comm=stripped"];
            let answer = profiler_tests::run(daemon.client("symbols").args(missing)).json();
            let files = answer["files"].as_array().unwrap().iter();
            let known = files.filter(|file| file["build_id"] != "");
            known
                .filter_map(|file| file["self"]["samples"].as_u64())
                .sum::<u64>()
        };
        wait_for("frames with a build id", || {
            (nameable() >= 50).then_some(())
        });

        server.signal(Signal::CONT);
        let chain = ["main", "enter", "hidden", "step"];
        wait_for("names", || {
            (own().count(|stack| stack.calls(&chain)) >= 50).then_some(())
        });
        let unnamed = || own().count(|stack| stack.frames.iter().any(|f| f.contains("stripped+")));
        // A window that was half named may still have been open.
        daemon.wait_for_windows(2);
        let before = unnamed();
        daemon.wait_for_windows(1);
        assert!(unnamed() <= before);
        // The download also names the frames that were stored before it came.
        wait_for("stored frames to be named", || {
            (nameable() < 10).then_some(())
        });

        let lines = library_lines();
        let traces = workshop.export(&daemon, "15m");
        assert!(traces.lines.count(|stack| stack.frames.ends_with(&lines)) >= 50);
        daemon.ledger().assert_balances();
    });
}

#[test]
fn a_server_that_is_down_costs_one_warning() {
    isolated(|| {
        let workshop = workshop();
        let traces = workshop.record(&["--debuginfod", URL], "./stripped 0.2; ./whole 0.2");
        assert_only_downloads_are_missing(&workshop, &traces);
    });
}

#[test]
fn record_gives_up_on_a_server_that_never_answers() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let workshop = workshop();
    let traces = workshop.record(&["--debuginfod", &url], "./stripped 0.2; ./whole 0.2");
    assert_only_downloads_are_missing(&workshop, &traces);
    assert_eq!(traces.logged("sent nothing for 15 s").len(), 1);
}

#[test]
fn a_server_that_never_answers_costs_the_daemon_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let workshop = workshop();
    let daemon = Daemon::start(&["-F", "499", "--debuginfod", &url]);
    daemon.profile(&workshop.script("./stripped 0.2"));
    let _busy = daemon.spawn(&workshop.script("exec ./whole 600"));
    wait_for("an inlined function", || {
        let own = daemon.export(&["--where", "comm=whole"]);
        (own.count(|stack| stack.calls(&["hidden", "step"])) > 0).then_some(())
    });
    // The first request is still waiting, so the names did not come from giving up on it.
    assert!(!daemon.process().stderr().contains("debuginfod"));
    daemon.ledger().assert_balances();
    daemon.stop(Signal::TERM).success();
}

#[test]
fn a_wrong_url_is_refused_by_both_commands() {
    isolated(|| {
        let (folder, namespace) = (tempfile::tempdir().unwrap(), Namespace::create());
        let refuse = |command: &mut Command| {
            let outcome = namespace.run(command.current_dir(&folder));
            assert_eq!(outcome.status.code(), Some(2), "{outcome:?}");
            assert!(outcome.stderr.contains("--debuginfod"), "{outcome:?}");
            assert!(outcome.stderr.contains("http://"), "{outcome:?}");
        };
        for url in [
            "",
            "127.0.0.1:8002",
            "ftp://127.0.0.1",
            "http://",
            "http:///path",
            "http://127.0.0.1:port",
            "http://127.0.0.1:80020",
            "http://127.0.0.1:8002?query",
            "http://127.0.0.1:8002 http://127.0.0.1:8003",
        ] {
            let flag = format!("--debuginfod={url}");
            refuse(profiler().args(["record", &flag, "--", "true"]));
            let places = ["--data-dir=data", "--socket=socket", "--listen=127.0.0.1:0"];
            refuse(profiler().args(["run", &flag]).args(places));
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    });
}
