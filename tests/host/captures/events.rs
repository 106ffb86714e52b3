//! The events that `profiler run` itself samples.

use std::fs;

use profiler_tests::{Daemon, Namespace, profiler, tool, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::callers::{Host, ROOT, as_in_status, assert_refused};

#[test]
fn watch_and_the_next_seconds_follow_an_event_of_the_daemon() {
    const EVENT: &str = "syscalls:sys_enter_getppid";
    let host = Host::of(Daemon::start(&["-e", EVENT]));
    let watch = |event| host.call(ROOT, "Watch", &json!({"selection": {"event": event}}));
    assert_refused(&watch("wall").wait(), "InvalidArgument", EVENT);
    let script = "import os, time\nwhile True: os.getppid(); time.sleep(0.01)";
    let _calling = host.daemon.spawn(tool("python3").args(["-c", script]));
    let (watching, url) = (
        watch(EVENT),
        format!("/debug/pprof/profile?seconds=1&event={EVENT}"),
    );
    let summary = wait_for("a window with calls", || {
        let text = watching.stdout();
        let windows = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
        let mut summaries = windows
            .map_while(Result::ok)
            .map(|it| as_in_status(&it["summary"]));
        summaries.find(|summary| summary["total"]["samples"] != 0)
    });
    assert_eq!([&summary["event"], &summary["unit"]], [EVENT, "count"]);
    let next = host.get(ROOT, &url).wait().success();
    assert!(next.contains(EVENT) && next.contains("python3"));
}

#[test]
fn run_checks_its_sources_from_the_environment_and_the_file() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let daemon = || {
        let mut daemon = profiler();
        daemon
            .current_dir(&folder)
            .args(["run", "--data-dir=data", "--socket=socket"]);
        daemon.arg("--listen=127.0.0.1:0");
        daemon
    };
    for (key, value, words) in [
        (
            "event",
            "wall,page-fault",
            ["\"page-fault\"", "page-faults"],
        ),
        ("counters", "page-faults,cycle", ["\"cycle\"", "cycles"]),
        ("thread-label", "route,private", ["private", "own"]),
    ] {
        let variable = format!("PROFILER_{}", key.to_uppercase().replace('-', "_"));
        namespace
            .run(daemon().env(variable, value))
            .assert_fails(2, &words);
        fs::write(folder.path().join("file"), format!("{key} = {value:?}")).unwrap();
        namespace
            .run(daemon().arg("--config=file"))
            .assert_fails(2, &words);
    }
}
