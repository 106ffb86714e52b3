//! The event `rss`, which the daemon always keeps.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use profiler_tests::{
    Cgroup, Daemon, Namespace, Process, Program, nest, profiler, run, tool, wait_for,
};
use serde_json::Value;
use tempfile::TempDir;

/// Runs `grows.py` under this name.
fn script(folder: &TempDir, name: &str, mebibytes_a_second: &str) -> Command {
    let path = folder.path().join(name);
    fs::write(&path, include_str!("../programs/memory/grows.py")).unwrap();
    let mut python = tool("python3");
    python.arg(path).arg(mebibytes_a_second);
    python
}

/// Mean sizes in MiB, by the values of some labels.
fn sizes(daemon: &Daemon, keys: &str, selection: &[&str]) -> BTreeMap<String, f64> {
    let top = daemon.top(&[&["-e=rss", "--by", keys, "-n=0"], selection].concat());
    let values = top["labels"][0]["values"].as_array().into_iter().flatten();
    let pair = |value: &Value| {
        let size = value["amount"]["per_second"].as_f64()? / 1024.0;
        Some((value["value"].as_str()?.to_owned(), size))
    };
    values.map(|value| pair(value).unwrap()).collect()
}

/// In MiB.
fn own_figure(process: &Process, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.outer_pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key));
    line.unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

#[test]
fn a_service_that_grows_is_named_with_the_capture_that_explains_it() {
    let (folder, namespace) = (TempDir::new().unwrap(), Namespace::create());
    let [leaky, steady] = [("leaky.py", "6"), ("steady.py", "0")]
        .map(|(name, pace)| namespace.spawn(&script(&folder, name, pace)));
    wait_for("both forks", || {
        (steady.stdout().lines().count() == 2).then_some(())
    });
    let fleet = Daemon::serve(&[]);
    let token = fleet.data_dir().join("push-token");
    let push = [
        "--node=web-1".to_owned(),
        format!("--push=http://{}", fleet.address()),
        format!("--push-token-file={}", token.display()),
    ];
    let node = Daemon::start_in(&namespace, &push.each_ref().map(String::as_str));

    let advice = format!(
        "`sudo profiler record -e heap -p {} -d 10s` on web-1",
        leaky.pid()
    );
    for daemon in [&node, &fleet] {
        let answer = wait_for("growth to be found", || {
            node.wait_for_windows(3);
            let answer = run(&mut daemon.client("explain")).success();
            answer.contains("memory of leaky.py").then_some(answer)
        });
        assert!(answer.contains(&advice), "{answer}");
        assert!(!answer.contains("memory of steady.py"), "{answer}");

        // The shared memory of the two forks counts once.
        let size = sizes(daemon, "service", &[])["steady.py"];
        let expected = own_figure(&steady, "VmRSS:");
        assert!(
            (expected..expected + 8.0).contains(&size),
            "{size} {expected}"
        );
        let size = sizes(daemon, "pid", &[])[&steady.pid().to_string()];
        assert!(
            (size - own_figure(&steady, "RssAnon:")).abs() < 1.0,
            "{size}"
        );

        let table = run(daemon.client("top").arg("-e=rss")).success();
        let rows = table.split_once("RESIDENT  SERVICE\n").unwrap().1;
        assert!(
            rows.lines().next().unwrap().ends_with(" MiB  leaky.py"),
            "{table}"
        );
        assert!(table.contains(&advice), "{table}");
    }
    let timeline =
        run(node
            .client("timeline")
            .args(["-e=rss", "--where=service=leaky.py", "--step=6s"]))
        .success();
    let bars = timeline.lines().filter(|line| line.ends_with('#'));
    let sizes = Vec::from_iter(bars.map(|it| {
        it.split_whitespace()
            .nth(2)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    }));
    assert!(sizes.len() >= 3 && sizes.is_sorted(), "{timeline}");
}

#[test]
fn a_process_that_never_runs_has_its_labels_even_from_a_container() {
    let (cgroup, namespace) = (Cgroup::create(), Namespace::create());
    let mut contained = tool("unshare");
    contained.arg("--cgroup");
    let sleep = Program::copy("/bin/sleep", "dozes");
    let _sleeping =
        namespace.spawn(&cgroup.command("a.slice/db.service", &sleep.command(&["600"])));
    let mut undumpable = tool("setpriv");
    undumpable.args(["--ruid=7001", "--euid=7002", "sleep", "600"]);
    let mut ordinary = tool("setpriv");
    ordinary.args([
        "--reuid=7003",
        "--regid=7003",
        "--clear-groups",
        "sleep",
        "600",
    ]);
    let _users = [undumpable, ordinary].map(|command| namespace.spawn(&command));
    let contained = cgroup.command("b.slice/own.scope", &nest(contained, &profiler()));
    let daemon = Daemon::start_as(contained, &namespace, &[]);

    let found = wait_for("a reading", || {
        daemon.wait_for_windows(2);
        Some(sizes(&daemon, "cgroup", &["--where=service=db"])).filter(|it| !it.is_empty())
    });
    let path = format!("{}/a.slice/db.service", cgroup.path);
    assert_eq!(Vec::from_iter(found.keys()), [&path]);
    let users = |matcher| Vec::from_iter(sizes(&daemon, "uid", &[matcher]).into_keys());
    assert!(users("--where=private=true").contains(&"7001".to_owned()));
    assert!(!users("--where=private=true").contains(&"7003".to_owned()));
    assert!(users("--where=private=").contains(&"7003".to_owned()));
}
