//! The labels that come from cgroups, from Kubernetes and from command lines.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use profiler_tests::{Authority, Cgroup, Daemon, Process, Program, StandIn, run, tool, wait_for};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

const UID: &str = "0b1f6a52-7c1e-4d0a-9b55-2f6c3d9e8a71";

fn id(number: usize) -> String {
    format!("{number:064x}")
}

/// The values that a label has in a selection, with their samples.
fn values(daemon: &Daemon, key: &str, selection: &[&str]) -> BTreeMap<String, u64> {
    let top = daemon.top(&[&["--by", key, "-n=0"], selection].concat());
    let values = top["labels"][0]["values"].as_array().into_iter().flatten();
    let pair = |value: &Value| {
        Some((
            value["value"].as_str()?.to_owned(),
            value["amount"]["samples"].as_u64()?,
        ))
    };
    values.map(|value| pair(value).unwrap()).collect()
}

/// Runs copies of a program, each in its cgroup. Returns a function from a copy's name and a key to
/// the one value that its samples have, once it is past its exec.
fn sample<'a>(
    daemon: &'a Daemon,
    cgroup: &Cgroup,
    places: &[(&str, &str)],
) -> impl Fn(&str, &str) -> String + use<'a> {
    let chain = Program::build("chain");
    let _running = Vec::from_iter(places.iter().map(|(comm, below)| {
        let program = Program::copy(chain.path(), comm);
        let process = daemon.spawn(&cgroup.command(below, &program.command(&["1000"])));
        (process, program)
    }));
    let wait_for_all = |selection: &[&str]| {
        wait_for("samples of each", || {
            let seen = values(daemon, "comm", selection);
            let has_run = |comm| seen.get(comm).is_some_and(|&samples| samples >= 10);
            places.iter().all(|place| has_run(place.0)).then_some(())
        })
    };
    wait_for_all(&[]);
    let since = format!("--since={}", daemon.boundary());
    wait_for_all(&[&since]);
    move |comm, key| {
        let found = values(daemon, key, &[&since, &format!("--where=comm={comm}")]);
        assert_eq!(found.len(), 1, "{key} of {comm}: {found:?}");
        found.into_keys().next().unwrap()
    }
}

#[test]
fn a_process_has_the_labels_of_its_cgroup() {
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&["-F", "199"]);
    let service = "system.slice/system-db.slice/db@main.service";
    let scope = format!("docker-{}.scope", id(1));
    let container = format!("system.slice/{scope}");
    let odd = "odd \u{1b}[2J\"name";
    let long = format!("{}web.service", format!("{}/", "x".repeat(250)).repeat(6));
    let places = [
        ("one", service),
        ("two", &container),
        ("odd", odd),
        ("long", &long),
    ];
    let label = sample(&daemon, &cgroup, &places);

    for ((comm, below), expected) in places.iter().zip([
        ["db@main.service", "", "db"],
        [&scope, &id(1), "two"],
        ["", "", "odd"],
    ]) {
        assert_eq!(label(comm, "cgroup"), format!("{}/{below}", cgroup.path));
        assert_eq!(
            ["unit", "container_id", "service"].map(|key| label(comm, key)),
            expected
        );
    }
    assert_eq!(label("long", "service"), "web");
    assert!(label("long", "cgroup").starts_with(".../xxx"));
}

#[test]
fn a_container_that_lives_ten_milliseconds_is_labelled_as_its_workload() {
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&["-F", "1999"]);
    let brief = Program::build("brief");
    for number in 0..20 {
        let command = cgroup.command(&id(number), &brief.command(&[]));
        daemon.spawn(&command).wait().success();
        cgroup.remove(&id(number));
    }
    daemon.wait_for_windows(2);
    let containers = values(&daemon, "container_id", &["--where=comm=brief"]);
    assert!(
        containers.keys().cloned().eq((0..20).map(id)),
        "{containers:?}"
    );
    // The rest are from the middle of an exec, when there is no program yet.
    let services = values(&daemon, "service", &["--where=comm=brief"]);
    assert!(
        services["brief"] * 10 >= services.values().sum::<u64>() * 8,
        "{services:?}"
    );
}

/// The services of a selection, in a window that begins once `process` has printed `ready`.
fn services_when_ready(daemon: &Daemon, process: &Process, matcher: &str) -> Vec<String> {
    process.wait_for_output("ready");
    daemon.wait_for_windows(2);
    let selection = ["--where", matcher, "--since", &daemon.boundary()];
    wait_for("a sample", || {
        let services = Vec::from_iter(values(daemon, "service", &selection).into_keys());
        (!services.is_empty()).then_some(services)
    })
}

#[test]
fn a_script_keeps_its_name_although_its_first_samples_are_of_children_that_go_on_to_exec() {
    let text = "#!/bin/bash
        { for ((i = 0; i < 20000; i++)); do :; done; exec sh -c 'echo; exec sleep 600'; } | {
            read -r; sleep 2; echo ready; while :; do :; done; }";
    let (cgroup, folder) = (Cgroup::create(), TempDir::new().unwrap());
    let [source, script] = ["source", "backup.sh"].map(|name| folder.path().join(name));
    fs::write(&source, text).unwrap();
    run(tool("install").arg(source).arg(&script)).success();
    let daemon = Daemon::start(&["-F", "499"]);
    let running = daemon.spawn(&cgroup.command(&id(0), &Command::new(&script)));
    let services = services_when_ready(&daemon, &running, "comm=backup.sh");
    assert_eq!(services, ["backup.sh"]);
}

#[test]
fn a_worker_has_the_name_in_a_title_that_it_sets_after_its_first_sample() {
    // Perl can set a title, and the file's name makes it one of FPM.
    let (cgroup, fpm) = (Cgroup::create(), Program::copy("/usr/bin/perl", "php-fpm"));
    let code =
        "1 while time < $^T + 2; $0 = 'php-fpm: pool shop'; $| = 1; print 'ready'; 1 while 1";
    let daemon = Daemon::start(&["-F", "499"]);
    let running = daemon.spawn(&cgroup.command(&id(0), &fpm.command(&["-e", code])));
    let services = services_when_ready(&daemon, &running, &format!("pid={}", running.pid()));
    assert_eq!(services, ["shop"]);
}

fn pod(uid: &str, name: &str, container: usize) -> Value {
    json!({
        "metadata": {
            "uid": uid, "name": format!("{name}-5d8f7c9b6-x2x4z"), "namespace": "shop",
            "resourceVersion": "7",
            "labels": {"pod-template-hash": "5d8f7c9b6", "app.kubernetes.io/version": "1.2", "team": "a"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": format!("{name}-5d8f7c9b6"), "controller": true}],
        },
        "status": {"containerStatuses": [
            {"name": "app", "image": "shop/app:1.2", "containerID": format!("containerd://{}", id(container))},
        ]},
    })
}

#[test]
fn kubernetes_names_the_pods_and_its_absence_stops_nothing() {
    let authority = Authority::create();
    let server = StandIn::start("http", Some(&authority.issue("server")));
    let list = json!({"metadata": {"resourceVersion": "7"}, "items": [pod(UID, "web", 1)]});
    server.set("pods", &list.to_string());
    server.set("login", "Bearer second-s3cret");
    let token = NamedTempFile::new().unwrap();
    fs::write(&token, "first-s3cret").unwrap();
    let cgroup = Cgroup::create();
    let daemon = Daemon::start(&[
        "-F=199",
        "--node=node-1",
        &format!("--kubernetes=https://{}", server.address),
        &format!("--kubernetes-ca-file={}", authority.own.cert),
        &format!("--kubernetes-token-file={}", token.path().display()),
        "--pod-label=version=app.kubernetes.io/version",
    ]);
    let warns = |text| daemon.status()["warnings"].to_string().contains(text);
    daemon.wait_for_warning("HTTP 401");
    assert!(!warns("s3cret") && !daemon.process().stderr().contains("s3cret"));

    // One pod is listed. The other comes by the watch, and is deleted before it is sampled.
    let other = UID.replace('0', "f");
    let event = |kind| {
        format!(
            "{}\n",
            json!({"type": kind, "object": pod(&other, "cart", 2)})
        )
    };
    server.set("events", &(event("ADDED") + &event("DELETED")));
    fs::write(&token, "second-s3cret").unwrap();
    wait_for("the watch", || (!warns("HTTP 401")).then_some(()));
    daemon.wait_for_windows(1);
    server.set("answer", "never");

    let slice = format!("kubepods-pod{}.slice", UID.replace('-', "_"));
    let listed = format!("kubepods.slice/{slice}/cri-containerd-{}.scope", id(1));
    let watched = format!("kubepods/pod{other}/{}", id(2));
    let pause = format!("kubepods/pod{other}/{}", id(3));
    let places = [("one", &*listed), ("two", &watched), ("pause", &pause)];
    let label = sample(&daemon, &cgroup, &places);
    let expected = [
        ("pod", "web-5d8f7c9b6-x2x4z"),
        ("namespace", "shop"),
        ("service", "web"),
        ("container", "app"),
        ("image", "shop/app:1.2"),
        ("version", "1.2"),
        ("team", ""),
    ];
    assert_eq!(
        expected.map(|(key, _)| label("one", key)),
        expected.map(|pair| pair.1)
    );
    for (comm, expected) in [("two", ["cart", "app"]), ("pause", ["cart", ""])] {
        assert_eq!(
            ["service", "container"].map(|key| label(comm, key)),
            expected
        );
    }
    assert!(server.requests().len() >= 3);
}
