//! The BPF programs: one for each way in which a source fires, two that time waits, one that finds
//! the threads that are waiting already, one that passes a target's mark on to its children, and two
//! that announce launches.
//!
//! Walk state lives in a per-CPU map rather than on the stack. The verifier then knows nothing
//! about it, and so checks a loop's body once instead of once for every state.
//!
//! With the feature `baseline`, the same programs use only what Linux 5.10 has.
#![no_std]
#![no_main]
// The target has no atomic operations in the standard library, though the machine has them.
#![feature(core_intrinsics)]
#![allow(internal_features)]
#![cfg_attr(feature = "baseline", feature(asm_experimental_arch))]
// Passed by value, a key would be copied to a stack that has 512 bytes.
#![allow(clippy::needless_borrows_for_generic_args)]

mod allocations;
mod atomic;
mod cgroup;
mod chunks;
mod cookie;
mod copy;
mod exclusions;
mod file_identity;
mod firing;
mod group;
mod interpreted;
mod kernel;
mod launches;
mod loops;
mod maps;
mod memory;
mod progress;
mod ring;
mod runtimes;
mod sample;
mod scratch;
mod sources;
mod stacks;
mod task;
mod thread_labels;
mod throttling;
mod user;
mod waits;

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{kprobe, perf_event, raw_tracepoint, uprobe};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RawTracePointContext};
use profiler_common::probe::Attachment;

#[perf_event]
pub fn tick(context: PerfEventContext) -> u32 {
    sources::tick(&context);
    0
}

/// Returning 0, as aya's macro does, would hide the event from other users of perf.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
pub extern "C" fn hit(context: *mut c_void) -> u32 {
    sources::trigger(context, Attachment::Tracepoint);
    1
}

#[uprobe]
pub fn call(context: ProbeContext) -> u32 {
    sources::trigger(context.as_ptr(), Attachment::Uprobe);
    0
}

#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn switch(context: RawTracePointContext) -> i32 {
    waits::switch(&context);
    0
}

/// It takes no stack, and so is apart from `switch`.
#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn choose(context: RawTracePointContext) -> i32 {
    waits::choose::switch(&context);
    0
}

/// Also attached to `sched_wakeup_new`.
#[raw_tracepoint(tracepoint = "sched_wakeup")]
pub fn wake(context: RawTracePointContext) -> i32 {
    waits::choose::wake(task::Task(context.arg(0)));
    0
}

#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn resume(context: RawTracePointContext) -> i32 {
    waits::take::take(context.as_ptr());
    0
}

/// For a kernel without that tracepoint.
#[kprobe]
pub fn resume_probed(context: ProbeContext) -> u32 {
    waits::take::take(context.as_ptr());
    0
}

/// Returns 1 to be called for the same task again later.
#[unsafe(no_mangle)]
#[cfg_attr(feature = "baseline", unsafe(link_section = "iter/task"))]
#[cfg_attr(not(feature = "baseline"), unsafe(link_section = "iter.s/task"))]
pub extern "C" fn scan(context: &waits::scan::Iteration) -> u32 {
    (!waits::scan::scan(context)).into()
}

/// A raw tracepoint, because a classic one would hide the ticks that interrupt it.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn inherit_scope(context: RawTracePointContext) -> i32 {
    task::inherit_mark(task::Task(context.arg(0)), task::Task(context.arg(1)));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn announce_fork(context: RawTracePointContext) -> i32 {
    if task::Task(context.arg(1)).is_main_thread() {
        launches::announce(task::Task(context.arg(0)));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn announce_exec(context: RawTracePointContext) -> i32 {
    launches::announce(task::Task(context.arg(0)));
    0
}

/// Never attached. The daemon runs it with one of its descriptors and a shift, and gets 32 bits of
/// that file's identity, which aya's macro would drop.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn identify(&[descriptor, shift]: &[u64; 2]) -> u32 {
    let identity = file_identity::of_descriptor(descriptor as u32);
    identity.wrapping_shr(shift as u32) as u32
}

/// The helpers that read stacks and memory are for GPL-compatible programs only.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic never loads.
    loop {}
}
