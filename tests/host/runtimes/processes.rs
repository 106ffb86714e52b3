//! How the tests of several runtimes start a process, and ask about it.

use std::process::Command;

use profiler_tests::{Process, Program, Stack, nest, profiler, record, run, tool};

/// A shell that runs `script` as process 1 of a PID namespace, with mounts of its own.
pub fn in_container(script: &str) -> Command {
    let mut unshare = tool("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child"]);
    unshare.args(["sh", "-c", script]);
    unshare
}

/// The text of `check -p`, which must succeed.
#[track_caller]
pub fn check(process: &Process) -> String {
    run(profiler().args(["check", "-p", &process.outer_pid().to_string()])).success()
}

/// Holds the loader up while it loads `library`, which is then sampled in a state that makes no sense.
/// The command goes on to spend its time in `function`.
#[track_caller]
pub fn assert_slow_loading_costs_nothing(library: &str, command: &Command, function: &str) {
    let flags = ["-O2", "-shared", "-fPIC", "slow_loader.c"];
    let (loader, mut env) = (Program::compile("slow.so", "gcc", &flags), tool("env"));
    env.arg(format!("LD_AUDIT={}", loader.path().display()));
    env.arg(format!("SLOW_LIBRARY={library}"));
    let recording = record(&["-F", "499"], &nest(env, command));
    let (stacks, stderr) = (recording.stacks, recording.stderr);
    assert!(recording.status.success(), "{stderr}");
    assert!(stderr.matches("was held up").count() >= 2, "{stderr}");
    assert!(!stderr.contains("keeps its native frames"), "{stderr}");
    let is_named = |it: &Stack| it.has(function) && !it.is_cut();
    let (named, unnamed) = (
        stacks.count(is_named),
        stacks.count(|it| it.has("[anonymous]")),
    );
    assert!(named > 20 * unnamed.max(1), "{stacks:?}");
}
