//! Wakes the daemon when a process starts, unless its program is known to need no prompt attention.
//!
//! The daemon reads side-band records lazily. But a new interpreter must be in its tables before the
//! first tick, so it has to follow some launches closely. It unmarks the programs of those.

use profiler_common::records::{self, LaunchRecord};

use crate::firing::Firing;
use crate::stacks::{is_seen, mark_seen, send_at_once};
use crate::task::Task;
use crate::thread_labels::program::identity_of_program;

/// For a task that has just forked or executed a program.
#[inline(always)]
pub fn announce(task: Task) {
    let Some(firing) = Firing::begin(0) else {
        return;
    };
    if task.is_visible() {
        let mut record = LaunchRecord {
            kind: records::LAUNCH.into(),
            program: identity_of_program(task) | 1,
        };
        if !is_seen(record.program)
            && send_at_once((&raw mut record).cast(), size_of_val(&record) as u64)
        {
            mark_seen(record.program);
        }
    }
    firing.end();
}
