//! `record --cgroup` samples one subtree of cgroups, and labels come from either version of them.

use std::fs;

use profiler_tests::{
    Cgroup, Daemon, Folded, Process, Program, guest, profiler, run, tool, wait_for,
};
use serde_json::Value;

const TARGET: &str = "/sys/fs/cgroup/target";
const BELOW: &str = "/sys/fs/cgroup/target/below";

#[test]
fn record_samples_a_cgroup_and_those_below_it() {
    guest::require();
    let chain = Program::build("chain");
    fs::create_dir_all(BELOW).unwrap();
    let programs = ["inside", "below", "outside"].map(|name| Program::copy(chain.path(), name));
    let workers = programs
        .each_ref()
        .map(|program| Process::spawn(&mut program.command(&["1000"])));
    for (worker, cgroup) in workers.iter().zip([TARGET, BELOW]) {
        fs::write(format!("{cgroup}/cgroup.procs"), worker.pid().to_string()).unwrap();
    }
    let outcome = run(profiler().args(["record", "--cgroup", TARGET, "-d", "3s", "-o", "-"]));
    drop(workers);
    for cgroup in [BELOW, TARGET] {
        fs::remove_dir(cgroup).unwrap();
    }

    let stacks = Folded::parse(&outcome.success());
    for comm in ["inside", "below"] {
        assert!(
            stacks.count(|stack| stack.comm == comm && stack.has("inner")) >= 10,
            "{comm} in {stacks:?}"
        );
    }
    stacks.assert_share(1.0, |stack| stack.comm == "inside" || stack.comm == "below");
}

#[test]
fn labels_come_from_v1_where_it_places_a_process_and_else_from_v2() {
    guest::require();
    let chain = Program::build("chain");
    let v1_mount = "/tmp/pids";
    fs::create_dir(v1_mount).unwrap();
    run(tool("mount").args(["-t", "cgroup", "-o", "pids", "none", v1_mount])).success();
    let [v1, v2] = [v1_mount, "/sys/fs/cgroup"].map(|mount| Cgroup::create_in(mount, "/"));
    let container = format!("docker/{}", "c".repeat(64));
    let workers = [
        v2.command("web.service", &chain.command(&["1000"])),
        v2.command(
            "containerd.service",
            &v1.command(&container, &chain.command(&["1000"])),
        ),
    ];
    let daemon = Daemon::start_on_whole_host(&[]);
    let workers = workers.map(|command| daemon.spawn(&command));
    let paths_of = |event| {
        wait_for("samples of both", || {
            let flags = ["--json", event, "--by=cgroup", "--where=comm=chain"];
            let top: Value =
                serde_json::from_str(&run(daemon.client("top").args(flags)).stdout).ok()?;
            let values = top["labels"][0]["values"].as_array()?.iter();
            let mut paths = Vec::from_iter(values.map(|value| value["value"].to_string()));
            paths.sort();
            (paths.len() >= 2).then_some(paths)
        })
    };
    let found = ["-e=cpu-clock", "-e=rss"].map(paths_of);
    let expected =
        [container.as_str(), "web.service"].map(|below| format!("\"{}/{below}\"", v2.path));
    drop((workers, daemon, v1, v2));
    run(tool("umount").arg(v1_mount)).success();
    assert_eq!(found, [expected.clone(), expected]);
}
