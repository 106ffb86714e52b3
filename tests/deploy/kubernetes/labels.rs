//! The labels of pods, while the API server comes and goes.

use std::fs;

use profiler_tests::{guest, run, tool, wait_for};
use serde_json::Value;

use super::cluster::{self, DAEMONS, Fleet, Metrics, exec, kubectl, text};
use super::workload::Workload;

const WARNING: &str = "pod labels are not kept up to date";

#[test]
fn a_deployment_and_a_job_of_two_seconds_are_found_under_theirs() {
    cluster::require();
    let workloads = [Workload::deployment("web"), Workload::job("report")];
    Metrics::of_daemon().wait_for_push();
    let fleet = Fleet::forward();
    workloads.iter().for_each(|it| it.assert_labelled(&fleet));
    wait_for("a reading of the deployment's memory", || {
        Metrics::of_daemon().wait_for_push();
        workloads[0].has_resident_memory(&fleet).then_some(())
    });
}

#[test]
fn they_stay_right_when_the_api_server_restarts() {
    cluster::require();
    let (running, earlier) = (Workload::deployment("cart"), warnings_in_log());
    let daemon = Metrics::of_daemon();
    let stop = "systemctl kill --signal=KILL kube-apiserver; systemctl stop kube-apiserver";
    let outage = guest::change(stop, "systemctl start kube-apiserver");
    // The second is sampled, sealed and pushed wholly within the outage.
    daemon.wait_for_push();
    daemon.wait_for_push();
    drop(outage);
    wait_for_api_server();
    assert!(warnings_in_log() > earlier);

    let later = Workload::job("invoice");
    Metrics::of_daemon().wait_for_push();
    let fleet = Fleet::forward();
    running.assert_labelled(&fleet);
    later.assert_labelled(&fleet);
    let status = run(&mut exec(DAEMONS, "status")).success();
    assert!(!status.contains(WARNING), "{status}");
}

/// A restarted server has no events from before its start. The daemon is stopped meanwhile, so it
/// sees only that its watch has ended in good order, and tries to go on from a version that is gone.
#[test]
fn they_stay_right_when_a_watch_expires() {
    cluster::require();
    let (running, earlier) = (Workload::deployment("search"), warnings_in_log());
    Metrics::of_daemon().wait_for_window();
    let pause = guest::change(
        "pkill -STOP --full '^profiler run '",
        "pkill -CONT --full '^profiler run '",
    );
    run(tool("systemctl").args(["stop", "kube-apiserver"])).success();
    run(tool("systemctl").args(["start", "kube-apiserver"])).success();
    wait_for_api_server();
    let missed = Workload::deployment("checkout");
    let seen = requests().len();
    drop(pause);

    let asked = wait_for("a watch, a list and a watch", || {
        requests().get(seen..seen + 3).map(<[_]>::to_vec)
    });
    assert_eq!(
        Vec::from_iter(asked.iter().map(|it| text(&it["verb"]))),
        ["watch", "list", "watch"]
    );
    let again = format!("get --raw {}", text(&asked[0]["requestURI"]));
    assert_eq!(
        run(&mut kubectl("default", &again)).json()["object"]["code"],
        410
    );
    assert_eq!(warnings_in_log(), earlier);

    cluster::wait_for_rollout("profiler", DAEMONS);
    let later = Workload::job("backup");
    Metrics::of_daemon().wait_for_push();
    let fleet = Fleet::forward();
    [running, missed, later]
        .iter()
        .for_each(|it| it.assert_labelled(&fleet));
}

fn wait_for_api_server() {
    let mut curl = tool("curl");
    curl.args([
        "-sf",
        "--cacert",
        "/etc/kubernetes/ca.crt",
        "https://10.0.0.1:6443/readyz",
    ]);
    wait_for("the API server", || {
        run(&mut curl).status.success().then_some(())
    });
}

fn warnings_in_log() -> usize {
    let log = run(&mut kubectl("profiler", &format!("logs {DAEMONS}"))).success();
    log.matches(WARNING).count()
}

/// What the daemon has asked of the API server, from the server's audit log.
fn requests() -> Vec<Value> {
    let log = fs::read_to_string("/var/log/audit.jsonl").unwrap();
    let events = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events
        .filter(|event| event["stage"] == "RequestReceived")
        .collect()
}
