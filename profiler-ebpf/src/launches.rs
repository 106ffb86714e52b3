//! Wakes the daemon when a process starts, unless its program is known to need no prompt attention.
//!
//! The daemon reads side-band records lazily. But a new interpreter must be in its tables before the
//! first tick, so it has to follow some launches closely. It unmarks the programs of those.

use profiler_common::records::{self, LaunchRecord, SampleRecord};

use crate::file_identity;
use crate::firing::Firing;
use crate::ring::{is_seen, mark_seen, send_at_once, unmark};
use crate::task::Task;

/// A process that is younger than this has just written side-band records, or is about to write its last.
const NEW_PROCESS_AGE: u64 = 1_000_000_000;

/// Whether a copied stack can wait until the daemon reads the side-band records of its process.
#[inline(never)]
pub fn is_quiet(task: Task, sample: &SampleRecord) -> bool {
    let age = (sample.count.last_time).wrapping_sub(sample.key.task.process.start_time);
    age < NEW_PROCESS_AGE && is_seen(mark_of_program(task))
}

#[inline(always)]
fn mark_of_program(task: Task) -> u64 {
    file_identity::of_program(task) | 1
}

/// For a task that has just forked or executed a program.
#[inline(always)]
pub fn announce(task: Task) {
    let Some(firing) = Firing::begin(0) else {
        return;
    };
    if task.is_visible() {
        let mut record = LaunchRecord {
            kind: records::LAUNCH.into(),
            program: mark_of_program(task),
        };
        if !is_seen(record.program) {
            // The daemon may unmark it as soon as it has the record.
            mark_seen(record.program);
            if !send_at_once((&raw mut record).cast(), size_of_val(&record) as u64) {
                unmark(record.program);
            }
        }
    }
    firing.end();
}
