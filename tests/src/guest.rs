//! Tells a throwaway guest from a machine that somebody cares about.

use std::fs;

use crate::{run, tool};

/// Whether `cargo xtask vm` booted this kernel.
pub fn is_inside() -> bool {
    fs::read_to_string("/proc/cmdline").is_ok_and(|line| {
        line.split_whitespace()
            .any(|word| word == "profiler_guest=1")
    })
}

/// The first line of every guest test.
#[track_caller]
pub fn require() {
    assert!(
        is_inside(),
        "this test may change or sample the whole machine: run `cargo xtask vm`"
    );
}

/// Whether this is the oldest kernel, on which the baseline object runs.
pub fn is_linux_5_10() -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|it| it.starts_with("5.10."))
}

/// Loads one of the modules that xtask/src/vm/modules.rs lists, unless the kernel has it built in.
#[track_caller]
pub fn load_module(name: &str) {
    require();
    let script = r#"cd /lib/modules/*; [ ! -e "$0.ko" ] || modprobe "$0""#;
    run(tool("sh").args(["-ec", script, name])).success();
}

/// Runs a shell command that changes the guest, and returns what changes it back.
#[track_caller]
pub fn change(script: &str, undo: &'static str) -> Undo {
    require();
    run(tool("sh").args(["-ec", script])).success();
    Undo(undo)
}

/// Runs a shell command when it is dropped.
pub struct Undo(pub &'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        run(tool("sh").args(["-c", self.0]));
    }
}
