//! A number for a file, which BPF and the daemon both come to in the same way.

use profiler_common::counts::mix;

use crate::kernel::read;
use crate::maps::config;
use crate::task::Task;

#[inline(always)]
pub fn of_program(task: Task) -> u64 {
    let mm = read(task.0, config!(offsets.task_mm));
    identity(read(mm, config!(offsets.files.mm_exe_file)))
}

/// For the daemon, to which `stat` gives other numbers on some file systems.
#[inline(always)]
pub fn of_descriptor(descriptor: u32) -> u64 {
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
    let mut hash = mix(config!(seed), device << 32 | generation);
    hash = mix(hash, long(config!(offsets.files.inode_number)));
    hash = mix(hash, long(config!(offsets.files.inode_size)));
    hash = mix(hash, long(config!(offsets.files.inode_seconds)));
    mix(hash, short(inode, config!(offsets.files.inode_nanoseconds)))
}
