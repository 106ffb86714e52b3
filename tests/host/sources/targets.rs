//! A target is a pid, a command or a cgroup with all its descendants. Triggers count them exactly.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use profiler_tests::{Cgroup, Daemon, Namespace, Process, Program, Report, Trace, run, wait_for};

use super::{GETPPID, is_in_burst, shell};

/// Each of these copies of `calls` runs as its name says. `old` is a grandchild that exists before
/// the recording, and `orphan` outlives its parent.
const FAMILY: &str = "( (echo ready; read _ <gate; exec ./old burst 10); true) &
    cat start; ./new burst 20; (./nested burst 30; true); (./orphan burst 40 &) | cat
    wait; echo >end";
const RELEASE: &str = "echo >start; echo >gate; cat end";
const OUTSIDER: &str = "while :; do ./outsider burst 1; sleep 0.01; done";

struct Scene {
    calls: Program,
    namespace: Namespace,
}

impl Scene {
    fn new() -> Self {
        let scene = Self {
            calls: Program::build("calls"),
            namespace: Namespace::create(),
        };
        let prepare = "mkfifo start gate end
            for name in old new nested orphan outsider joiner; do cp calls $name; done";
        run(&mut scene.script(prepare)).success();
        scene
    }

    fn script(&self, script: &str) -> Command {
        let mut command = shell(script);
        command.current_dir(self.calls.path().parent().unwrap());
        command
    }

    /// Starts [`FAMILY`], which waits for [`RELEASE`].
    fn start_family(&self, wrap: impl FnOnce(Command) -> Command) -> Process {
        let family = self.namespace.spawn(&wrap(self.script(FAMILY)));
        family.wait_for_output("ready");
        family
    }

    /// The calls of each program, while `command` runs.
    fn record(&self, target: &str, command: &Command) -> BTreeMap<String, u64> {
        let _outsider = self.namespace.spawn(&self.script(OUTSIDER));
        let trace = Trace::within(&self.namespace, &format!("-e {GETPPID} {target}"), command);
        let mut calls = BTreeMap::new();
        // A shell makes that call too, as it starts.
        for stack in trace
            .stacks(GETPPID)
            .only(|stack| stack.comm != "sh")
            .stacks
        {
            assert!(is_in_burst(&stack), "{stack:?}");
            *calls.entry(stack.comm).or_default() += stack.count;
        }
        calls
    }
}

fn family() -> BTreeMap<String, u64> {
    let calls = [("old", 10), ("new", 20), ("nested", 30), ("orphan", 40)];
    calls.map(|(name, count)| (name.into(), count)).into()
}

#[test]
fn a_pid_has_its_descendants_present_and_future() {
    let scene = Scene::new();
    let parent = scene.start_family(|command| command);
    let calls = scene.record(&format!("-p {}", parent.pid()), &scene.script(RELEASE));
    assert_eq!(calls, family());
}

#[test]
fn a_command_has_its_descendants() {
    let scene = Scene::new();
    let calls = scene.record("", &scene.script(&format!("({FAMILY}) & {RELEASE}")));
    assert_eq!(calls, family());
}

#[test]
fn a_cgroup_has_those_below_it_and_those_that_join_it() {
    let read = |path| fs::read_to_string(path).unwrap();
    let (mounts, ours) = (read("/proc/mounts"), read("/proc/self/cgroup"));
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
    let cgroup = Cgroup::create_in(
        mount.unwrap().split(' ').nth(1).unwrap(),
        ours.lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap(),
    );
    let scene = Scene::new();
    let _parent = scene.start_family(|command| cgroup.command("below/deeper", &command));
    let folder = cgroup.folder.display();
    let join =
        format!("mkdir {folder}/late; echo 0 >{folder}/late/cgroup.procs; exec ./joiner burst 50");
    let command = scene.script(&format!("({join}); {RELEASE}"));
    let mut expected = family();
    expected.insert("joiner".into(), 50);
    assert_eq!(
        scene.record(&format!("--cgroup {folder}"), &command),
        expected
    );
}

#[test]
fn no_child_is_missed_that_forks_or_execs_during_the_attach() {
    let (family, namespace) = (Program::build("family"), Namespace::create());
    for _ in 0..3 {
        let parent = namespace.spawn(&family.command(&[]));
        parent.wait_for_output("ready");
        let pid = parent.pid();
        let release = format!(
            "kill -USR1 {pid}; until grep -q zombie /proc/{pid}/status; do sleep 0.01; done"
        );
        let trace = Trace::within(
            &namespace,
            &format!("-e {GETPPID} -p {pid}"),
            &shell(&release),
        );
        let children = Report::all(&parent.wait().success()).next().unwrap().count;
        let stacks = trace.stacks(GETPPID).only(|stack| stack.comm == "family");
        assert!(
            children >= 2 && stacks.total() == children,
            "of {children}: {stacks:?}"
        );
        stacks.assert_share(1.0, |stack| {
            stack.frames[0] == "_start" && stack.calls(&["main", "child", "getppid"])
        });
    }
}

#[test]
fn a_target_that_exits_forks_or_execs_during_the_attach_leaves_nothing_behind() {
    let daemon = Daemon::start(&[]);
    let live = |kind| daemon.status()["live"][kind].as_u64().unwrap();
    let held = || {
        let entries = fs::read_dir(format!("/proc/{}/fd", daemon.process().outer_pid())).unwrap();
        let links = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let is_the_kernels = |link: &str| {
            link.contains("bpf") || link.contains("perf_event") || link.contains("pidfd")
        };
        let descriptors = links.filter(|link| is_the_kernels(&link.to_string_lossy()));
        (descriptors.count(), live("perf_events"), live("captures"))
    };
    let before = held();

    let attach = |lifetime: f64| {
        // It forks and execs all along.
        let restless = r#"kill -0 $1 && /bin/true && exec sh -c "$0" "$0" $1"#;
        let start = format!(r#"sleep {lifetime:.3} & exec sh -c "$0" "$0" $! 2>/dev/null"#);
        let target = daemon.spawn(shell(&start).arg(restless));
        let mut recorder = daemon.client("record");
        recorder.args([
            "-e",
            "wall",
            "-e",
            "sched:sched_process_exec",
            "-o",
            "-",
            "--format=jsonl",
        ]);
        recorder.args(["-p", &target.pid().to_string()]);
        let recorder = daemon.spawn(&recorder);
        // Nothing has stopped it, and once it is reaped its id means nothing.
        target.wait();
        let outcome = recorder.wait();
        if !outcome.status.success() {
            assert!(outcome.stderr.contains("no process"), "{outcome:?}");
        }
        outcome.stdout.contains("sched_process_exec")
    };
    // Each lives half as long again as the one before, until one has outlived the attach.
    let mut lifetime = 0.002;
    while !attach(lifetime) {
        lifetime *= 1.5;
        assert!(lifetime < 60.0, "no target was ever sampled");
    }
    wait_for("the daemon to hold what it held before", || {
        (held() == before).then_some(())
    });
    daemon.ledger().assert_balances();
}
