//! How the tests of several runtimes start a process, and ask about it.

use std::process::Command;

use profiler_tests::{Process, profiler, run, tool};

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
