//! The page in headless Chromium, against a real daemon and from files, and `record --open`.
//!
//! What the browser checks is in profiler-daemon/page/tests. It runs outside the daemon's namespace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use profiler_tests::{
    ClickHouse, Daemon, Outcome, Process, Program, Signal, Stack, pprof, profiler, run, tool,
    wait_for,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const NOBODY: &str = "65534";

/// Runs a workload until some whole Unix seconds hold enough of it, and returns those. On a busy
/// machine a program's first windows lack names or lines, so seconds like that are passed over.
fn phase(daemon: &Daemon, command: &Command, comm: &str, samples: u64) -> [String; 2] {
    let running = daemon.spawn(command);
    let mut since = Timestamp::now().as_second() + 1;
    let range = wait_for("named samples of the workload", || {
        daemon.wait_for_windows(1);
        let until = daemon.boundary().parse::<Timestamp>().unwrap().as_second();
        if until <= since {
            return None;
        }
        let [from, to] = [since, until].map(|time| time.to_string());
        let matcher = format!("comm={comm}");
        let stacks = daemon.export(&["--since", &from, "--until", &to, "--where", &matcher]);
        if stacks.total() < samples {
            return None;
        }
        let selection = format!("since={from}&until={to}&where=comm=shop");
        let url = daemon.url(&format!("/debug/pprof/profile?{selection}"));
        let lacks_lines = || {
            let table = pprof(&["-top", "-lines", &url]);
            (table.lines()).any(|row| row.ends_with(" parse") || row.ends_with(" copy"))
        };
        let is_unnamed = |stack: &Stack| stack.user_frames().any(|name| name.starts_with("shop+"));
        if stacks.share(is_unnamed) > 0.02 || comm == "shop" && lacks_lines() {
            since = until;
            return None;
        }
        Some([from, to])
    });
    running.signal(Signal::KILL);
    running.wait();
    range
}

#[test]
fn the_page_works_in_a_browser() {
    let shop = Program::build("shop");
    let folder = TempDir::new().unwrap();
    let [recorded, lines] = ["<b>bold", "restocking"].map(|mode| {
        let file = folder
            .path()
            .join(format!("{}.html", mode.trim_start_matches("<b>")));
        let mut record = profiler();
        record.args(["record", "-F", "999", "-o"]).arg(&file);
        run(record.arg("--").arg(shop.path()).args([mode, "0.5"])).success();
        file
    });

    let events = "page-faults,off-cpu";
    let daemon = Daemon::start(&["-F", "999", "--node", "test-host", "-e", events]);
    let _steady = daemon.spawn(&shop.command(&["steady", "600"]));
    let [parsing, rendering] = ["parsing", "rendering"]
        .map(|mode| phase(&daemon, &shop.command(&[mode, "600"]), "shop", 700));
    let others = [["maze", "2"], ["deep", "0.2"]].map(|mode| daemon.spawn(&shop.command(&mode)));
    let markup = phase(&daemon, &shop.command(&["<b>bold", "600"]), "<b>bold", 100);
    for other in others {
        other.wait().success();
    }
    // On a busy machine, ticks are skipped and a new process's first stacks are cut.
    wait_for("a maze of 100,000 frames", || {
        daemon.profile(&shop.command(&["maze", "0.8"]));
        let maze = daemon.export(&["--where", "comm=maze"]);
        (maze.count(|stack| stack.has("main") && stack.has("copy")) >= 1800).then_some(())
    });

    let scene = json!({
        "pid": daemon.process().outer_pid(),
        "pprof": tool("pprof").get_program().to_str(),
        "folder": folder.path(),
        "recorded": recorded,
        "lines": lines,
        "parsing": parsing,
        "rendering": rendering,
        "markup": markup,
    });
    browse(&daemon, scene, &[]);
}

#[test]
fn the_page_of_a_fleet_works_in_a_browser() {
    let (shop, clickhouse) = (Program::build("shop"), ClickHouse::start(1));
    let url = clickhouse.url(0);
    let fleet = Daemon::serve(&["--clickhouse", &url]);
    let gone = Daemon::start(&["--node=gone", "--clickhouse", &url, "--label=track=gone"]);
    gone.wait_for_windows(1);
    gone.stop(Signal::TERM).success();
    let nodes = ["old-1", "old-2", "canary"].map(|name| {
        let track = format!("--label=track={}", name.split('-').next().unwrap());
        let settings = [
            "--node",
            name,
            "--clickhouse",
            &url,
            &track,
            "-e",
            "page-faults",
        ];
        let node = Daemon::start(&[&settings[..], &["-F", "499"]].concat());
        let steady = node.spawn(&shop.command(&["steady", "600"]));
        node.wait_for_windows(2);
        (node, steady)
    });
    let until = Timestamp::now();
    let nodes = nodes.map(|(node, _)| node);
    for node in &nodes {
        wait_for("windows to be delivered", || {
            let end = node.status()["destinations"][0]["delivered_until"].take();
            let end = end.as_str()?.parse::<Timestamp>().ok()?;
            // So that all events of the window before have been sent too.
            (end.duration_since(until).as_millis() > 1100).then_some(())
        });
    }
    wait_for("the node to count as silent", || {
        (fleet.status()["fleet"]["silent_nodes"] == 1).then_some(())
    });
    let scene = json!({ "pid": clickhouse.process(0).outer_pid() });
    browse(&fleet, scene, &["fleet", &until.to_string()]);
}

/// Runs the browser's tests against a server.
pub fn browse(server: &Daemon, mut scene: Value, args: &[&str]) {
    scene["origin"] = json!(format!("http://{}", server.address()));
    scene["token"] = json!(server.token());
    scene["socket"] = json!(server.socket());
    scene["profiler"] = json!(profiler().get_program().to_str());
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../profiler-daemon/page/tests/all.js");
    let mut node = tool("node");
    node.arg(tests).args(args).env("SCENE", scene.to_string());
    let node = Process::spawn(&mut node);
    // Each of its tests gets the whole of our patience.
    while !node.has_ended() {
        let report = node.stdout();
        wait_for(&format!("the test after these:\n{report}"), || {
            (node.has_ended() || node.stdout() != report).then_some(())
        });
    }
    let outcome = node.wait();
    print!("{}{}", outcome.stdout, outcome.stderr);
    let failures = (outcome.stdout.split("# Subtest: ")).filter(|test| test.contains("\nnot ok "));
    let causes = failures.flat_map(|test| {
        let error = test.lines().skip_while(|it| !it.starts_with("  error:"));
        test.lines().take(1).chain(error.take(3))
    });
    assert!(
        outcome.status.success(),
        "{}",
        Vec::from_iter(causes).join("\n")
    );
}

/// Records in a folder that only root can enter.
fn record_and_open(variables: &[(&str, &str)]) -> (Outcome, TempDir) {
    let chain = Program::build("chain");
    let private = Permissions::from_mode(0o700);
    let folder = (tempfile::Builder::new().permissions(private).tempdir()).unwrap();
    let mut record = profiler();
    record.env_remove("BROWSER").env_remove("SUDO_UID");
    record.envs(variables.iter().copied()).current_dir(&folder);
    record.args(["record", "--open", "--"]).arg(chain.path());
    let outcome = run(record.arg("0.2"));
    assert!(outcome.status.success(), "{}", outcome.stderr);
    (outcome, folder)
}

/// Stands in for a browser: notes who ran it, on which file, and the file's first line.
struct Browser(TempDir);

impl Browser {
    fn named(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let script = "#!/bin/sh\nPATH=/usr/bin:/bin\ncd \"${0%/*}\"\n\
                      { id -u; echo \"$1\"; head -n 1 \"$1\"; } >draft && mv draft seen\n";
        fs::write(folder.path().join(name), script).unwrap();
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    fn folder(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn seen(&self) -> Vec<String> {
        let read = || fs::read_to_string(self.0.path().join("seen")).ok();
        let seen = wait_for("the browser to run", read);
        seen.lines().map(str::to_owned).collect()
    }
}

#[test]
fn open_falls_back_on_xdg_open() {
    let browser = Browser::named("xdg-open");
    let (_, folder) = record_and_open(&[("PATH", browser.folder())]);
    let page = folder.path().join("profile.html");
    assert_eq!(
        browser.seen(),
        ["0", page.to_str().unwrap(), "<!doctype html>"]
    );
    assert!(folder.path().join("profile.pb.gz").exists());
}

#[test]
fn open_under_sudo_runs_the_browser_as_the_user_on_a_file_they_can_read() {
    let browser = Browser::named("browser");
    let command = format!("{0}/missing:{0}/browser %s", browser.folder());
    record_and_open(&[
        ("BROWSER", &command),
        ("SUDO_UID", NOBODY),
        ("SUDO_GID", NOBODY),
    ]);
    let seen = browser.seen();
    assert_eq!([&seen[0], &seen[2]], [NOBODY, "<!doctype html>"]);
    fs::remove_file(&seen[1]).unwrap();
    fs::remove_dir(Path::new(&seen[1]).parent().unwrap()).unwrap();
}

#[test]
fn open_without_a_browser_says_where_the_file_is() {
    let (outcome, folder) = record_and_open(&[("PATH", "/nonexistent")]);
    let page = folder.path().join("profile.html");
    let advice = format!("open {} yourself", page.display());
    assert!(outcome.stderr.contains(&advice), "{}", outcome.stderr);
    assert!(page.exists());
}
