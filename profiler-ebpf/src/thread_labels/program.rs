//! Finds the layout of a task's labels by the file that it runs, not by its process. So a fork or
//! another run has it at once, and no exec leaves the wrong one behind.

use profiler_common::counts::hash_frame;
use profiler_common::thread_labels::{Layout, run_key};

use crate::kernel::read;
use crate::maps::{LAYOUTS, config};
use crate::task::Task;

#[inline(always)]
pub fn find_layout(task: Task, layout: &mut Layout) -> bool {
    let program = identity_of_program(task);
    copy_layout(run_key(program, task.start_stack()), layout) || copy_layout(program, layout)
}

#[inline(always)]
pub fn identity_of_program(task: Task) -> u64 {
    let mm = read(task.0, config!(offsets.task_mm));
    identity(read(mm, config!(offsets.files.mm_exe_file)))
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

/// For the daemon, to which `stat` gives other numbers on some file systems.
#[inline(always)]
pub fn identity_of_descriptor(descriptor: u32) -> u64 {
    let files = read(Task::current().0, config!(offsets.files.task_files));
    let table = read(files, config!(offsets.files.files_table));
    let array = read(table, config!(offsets.files.table_files));
    identity(read(array, descriptor.wrapping_mul(8)))
}

/// Tells one version of one file from all others. It outlasts renaming and deleting.
#[inline(never)]
fn identity(file: u64) -> u64 {
    let inode = read(file, config!(offsets.files.file_inode));
    let long = |offset| read::<u64>(inode, offset);
    let short = |base, offset| u64::from(read::<u32>(base, offset));
    let system = long(config!(offsets.files.inode_super));
    let device = short(system, config!(offsets.files.super_device));
    let generation = short(inode, config!(offsets.files.inode_generation));
    let mut hash = hash_frame(config!(seed), device << 32 | generation);
    hash = hash_frame(hash, long(config!(offsets.files.inode_number)));
    hash = hash_frame(hash, long(config!(offsets.files.inode_size)));
    hash = hash_frame(hash, long(config!(offsets.files.inode_seconds)));
    hash_frame(hash, short(inode, config!(offsets.files.inode_nanoseconds)))
}
