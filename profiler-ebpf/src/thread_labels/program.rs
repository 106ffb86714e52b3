//! Finds the layout of a task's labels by the file that it runs, not by its process. So a fork or
//! another run has it at once, and no exec leaves the wrong one behind.

use profiler_common::thread_labels::{Layout, run_key};

use crate::file_identity;
use crate::maps::LAYOUTS;
use crate::task::Task;

#[inline(always)]
pub fn find_layout(task: Task, layout: &mut Layout) -> bool {
    let program = file_identity::of_program(task);
    copy_layout(run_key(program, task.start_stack()), layout) || copy_layout(program, layout)
}

#[inline(always)]
fn copy_layout(key: u64, layout: &mut Layout) -> bool {
    LAYOUTS.get_ptr(key).is_some_and(|entry| {
        // SAFETY: the pointer is to a map value.
        unsafe {
            *layout = entry.read_volatile();
            (&raw const (*entry).owner).read_volatile() == key
        }
    })
}
