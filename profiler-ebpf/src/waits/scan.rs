//! A *scan* is a run of a task iterator, which takes the stacks of threads that are already waiting.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::helpers::generated::bpf_get_task_stack;
use profiler_common::WalkEnd;
use profiler_common::config::SCAN_SLOT;
use profiler_common::probe::Probe;
use profiler_common::records::NO_GENERATION;
use profiler_common::waits::SCANNED_AGE;

use super::choose::{self, EARLIER};
use super::{NOT_LOST, TASK_DEAD, WAITS, Wait, account, flags_of, send_end};
use crate::atomic::add;
use crate::firing::Firing;
use crate::maps::{CONTROL, RETAKE};
use crate::ring::has_room;
use crate::sample::{self, Outcome};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::{exclusions, stacks};

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
pub struct Iteration {
    meta: *mut c_void,
    task: *mut c_void,
}

/// Starts the wait of a thread that left its CPU unseen, or whose start was lost, or that would be
/// chosen only at an end that is not in sight. It reads the thread from outside. Returns false if the
/// ring must be emptied first.
#[inline(always)]
pub fn scan(iteration: &Iteration) -> bool {
    let pointer = iteration.task;
    let (Some(scratch), Some(control), false) =
        (Scratch::of(SCAN_SLOT), CONTROL.get(0), pointer.is_null())
    else {
        return true;
    };
    // Through a map, the pointer becomes a number to which any offset may be added.
    let slot = &raw mut scratch.sample.start_stack;
    // SAFETY: the pointer is to a field.
    let task = Task(unsafe {
        slot.write_volatile(pointer as u64);
        slot.read_volatile()
    });
    let (context_switches, state, thread) = (task.context_switches(), task.state(), task.host_id());
    let (account, mut is_wanted) = account(state != 0);
    let mut blocked_at = 0;
    if choose::chooses_off_cpu() {
        let seen = choose::blocked_at(task);
        (is_wanted, blocked_at) = (state != 0 && seen != Some(0), seen.unwrap_or(0));
    }
    if !is_wanted {
        return true;
    }
    // The compiler would copy the undefined fields of a `None`, which the verifier refuses.
    let (has_entry, known) = match WAITS.get_ptr(thread) {
        // SAFETY: the pointer is to a map value.
        Some(wait) => (true, unsafe { *wait }),
        None => (false, Wait::default()),
    };
    let is_known = has_entry && known.since >= blocked_at;
    let is_sent = is_known && known.loss == NOT_LOST && known.since >= control.retake_before;
    if context_switches.is_none()
        || state & TASK_DEAD != 0
        || (is_sent && RETAKE.get_ptr(thread).is_none())
        || !task.identify(&mut scratch.sample.key.task)
        || exclusions::leave_out_waits(task, &scratch.sample.key.task)
    {
        return true;
    }
    let Some(mut firing) = Firing::begin(account) else {
        return true;
    };
    scratch.begin(&firing, Probe::of(account).with_flags(flags_of(state)), 0);
    (scratch.sample.thread, scratch.sample.generation) = (thread, NO_GENERATION);
    if !is_known && blocked_at > EARLIER {
        if firing.time < blocked_at + SCANNED_AGE {
            return true;
        }
        scratch.sample.count.first_time = blocked_at;
    }
    if !has_room(1, 0) || !send_waiting(task, pointer, scratch) {
        return false;
    }

    let since = firing.time;
    let is_marked = mark_as_sent(thread, since, account);
    let has_run = match blocked_at {
        0 => task.context_switches() != context_switches,
        // Whoever removes the mark decides: we take the wait back, or the scheduler has ended it.
        _ => has_resumed(task, blocked_at) && (is_known || unmark(thread)),
    };
    if !is_marked || has_run {
        // Nothing would end it, or its stack may be torn.
        send_end(thread, since, &mut firing);
        add(&mut firing.ticks.threads_full, (!is_marked).into());
    } else if is_known && known.loss != NOT_LOST {
        known.count_as_lost(since, &mut firing);
    }
    true
}

#[inline(never)]
fn has_resumed(task: Task, blocked_at: u64) -> bool {
    choose::blocked_at(task) != Some(blocked_at)
}

#[inline(never)]
fn unmark(thread: u32) -> bool {
    WAITS.remove(thread).is_ok()
}

/// Not inlined, to keep its variables out of the stack that [`scan`] shares with its callees.
#[inline(never)]
fn mark_as_sent(thread: u32, since: u64, account: u32) -> bool {
    let wait = Wait {
        since,
        account,
        loss: NOT_LOST,
    };
    WAITS.insert(thread, wait, BPF_ANY.into()).is_ok()
}

/// `pointer` is the task, as the verifier knows it.
#[inline(always)]
fn take_kernel_stack(pointer: *mut c_void, scratch: &mut Scratch) -> bool {
    // SAFETY: the verifier checks the task, and the buffer has the size that is passed.
    let walk = |frames, size| unsafe { bpf_get_task_stack(pointer.cast(), frames, size, 0) };
    stacks::take_called(&mut scratch.callers, &mut scratch.sample.key, walk)
}

/// Before Linux 5.18, no program can read the memory of another task.
#[cfg(feature = "baseline")]
#[inline(always)]
fn send_waiting(task: Task, pointer: *mut c_void, scratch: &mut Scratch) -> bool {
    if !sample::describe_task(task, scratch) || !take_kernel_stack(pointer, scratch) {
        return false;
    }
    let sample = &mut scratch.sample;
    (sample.registers.ip, sample.key.task.labels) = (0, 0);
    if task.has_user_context() {
        sample.key.walk_end = WalkEnd::EarlierWait as u32;
    }
    sample::send(sample) == Outcome::Sent
}

#[cfg(not(feature = "baseline"))]
#[inline(always)]
fn send_waiting(task: Task, pointer: *mut c_void, scratch: &mut Scratch) -> bool {
    use crate::maps::config;
    use crate::{chunks, runtimes};

    let memory = &crate::memory::Waiting(pointer);
    if !sample::describe(task, memory, scratch) || !take_kernel_stack(pointer, scratch) {
        return false;
    }
    if !scratch.user.is_present {
        return sample::send(&mut scratch.sample) == Outcome::Sent;
    }
    if config!(only_frame_pointers) != 0 {
        // The daemon expects the kernel's own walk, which it makes only of the current task.
        scratch.sample.key.walk_end = WalkEnd::FramePointers as u32;
        return sample::send(&mut scratch.sample) == Outcome::Sent;
    }
    runtimes::send_other_stacks(task, memory, scratch);
    chunks::measure(task, scratch);
    scratch.interpreted.send(&scratch.sample) && chunks::send(memory, scratch)
}
