//! Takes the stacks of a task that is in scope, and counts or sends them. Every source ends here.

use core::ffi::c_void;
use core::mem::offset_of;
use core::ptr;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_get_stack;
use profiler_common::WalkEnd;
use profiler_common::counts::StackKey;
use profiler_common::records::{self, SampleRecord};
use profiler_common::walk::Stop;

use crate::maps::{COUNTS_0, COUNTS_1, config};
use crate::memory::{Current, Memory};
use crate::ring::{has_room, send_quietly};
use crate::scratch::Scratch;
use crate::stacks;
use crate::task::Task;
use crate::{chunks, copy, group, runtimes, user};

/// Where a program was run from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// A perf event, with the registers that it interrupted.
    Interrupt,
    Tracepoint,
    /// The scheduler, as the task leaves its CPU or has come back to it.
    Switch,
    /// User code, so there is no kernel stack.
    User,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Counted,
    Sent,
    Flood,
    RingFull,
    CountsFull,
}

impl Outcome {
    #[inline(always)]
    fn of_sending(is_sent: bool) -> Self {
        if is_sent { Self::Sent } else { Self::RingFull }
    }
}

/// Fills in all of a sample but its stacks and its user side. Fails if the ring is full.
#[inline(always)]
pub fn describe_task(task: Task, scratch: &mut Scratch) -> bool {
    let sample = &mut scratch.sample;
    let key = &mut sample.key;
    (key.user, key.kernel) = (StackKey::default(), StackKey::default());
    key.mappings_time = 0;
    key.walk_end = WalkEnd::KernelOnly as u32;
    sample.walk.depth = 0;
    sample.chunks = [0; 2];
    (scratch.cgroup).send(task.0, sample.count.last_time, &mut key.task.cgroup)
}

/// The same, and starts the walk of its user stack if it has one.
#[inline(always)]
pub fn describe(task: Task, memory: &impl Memory, scratch: &mut Scratch) -> bool {
    if !describe_task(task, scratch) {
        return false;
    }
    scratch.user.is_present = task.has_user_context() && user::start(memory, scratch);
    if !scratch.user.is_present {
        // They are another task's.
        scratch.sample.registers.ip = 0;
    }
    runtimes::start(task, memory, scratch);
    if config!(thread_labels) != 0 {
        scratch.sample.key.task.labels = match scratch.user.is_present {
            true => scratch.labels.send(task, memory, &scratch.sample),
            false => 0,
        };
    }
    true
}

/// For the current task.
#[inline(always)]
pub fn take(context: *mut c_void, start: Start, task: Task, scratch: &mut Scratch) -> Outcome {
    if config!(counters) != 0 && start != Start::Switch {
        let source = scratch.sample.key.probe.source;
        group::take(source.into(), &mut scratch.sample.counted);
    }
    if !describe(task, &Current, scratch) {
        return Outcome::RingFull;
    }
    let (callers, key) = (&mut scratch.callers, &mut scratch.sample.key);
    // SAFETY: the context is valid, and the buffer has the size that is passed.
    let walk = |frames, size| unsafe { bpf_get_stack(context, frames, size, 0) };
    let has_kernel = match start {
        Start::Interrupt => stacks::take_interrupted(context, callers, key),
        Start::Tracepoint | Start::Switch => stacks::take_called(callers, key, walk),
        Start::User => true,
    };
    if !has_kernel {
        return Outcome::RingFull;
    }
    if scratch.user.is_present
        && let Some(outcome) = take_user(context, start, task, scratch)
    {
        return outcome;
    }
    if config!(streams) != 0 || start == Start::Switch {
        send(&mut scratch.sample)
    } else {
        count(&scratch.sample)
    }
}

/// Returns nothing if the sample is complete, and is yet to be counted or sent.
#[inline(always)]
fn take_user(
    context: *mut c_void,
    start: Start,
    task: Task,
    scratch: &mut Scratch,
) -> Option<Outcome> {
    if config!(only_frame_pointers) != 0 {
        let is_sent = copy::send_addresses(context, task, &mut scratch.sample);
        return Some(Outcome::of_sending(is_sent));
    }
    let walk_end = match user::walk(scratch) {
        Stop::Ended(walk_end) => walk_end,
        Stop::Miss => {
            if user::send_callers(scratch) && send_stack(start, task, scratch) {
                return Some(Outcome::Sent);
            }
            user::abandon(scratch);
            WalkEnd::CopyBudget
        }
    };
    // Held in a register across the call, it would mislead the verifier of Linux 5.10.
    scratch.user.walk_end = walk_end;
    let woven = user::weave_rest(scratch);
    // SAFETY: it is a reference. A plain read would be replaced by that register.
    let walk_end = unsafe { (&raw const scratch.user.walk_end).read_volatile() };
    let key = &mut scratch.sample.key;
    if woven.is_cut() {
        key.walk_end = woven as u32;
    }
    if walk_end.is_cut() || key.walk_end == WalkEnd::KernelOnly as u32 {
        key.walk_end = walk_end as u32;
    }
    (!user::send_callers(scratch)).then_some(Outcome::RingFull)
}

#[inline(always)]
fn send_stack(start: Start, task: Task, scratch: &mut Scratch) -> bool {
    // What precedes a copy must not take the room that the copy itself is refused.
    if !copy::fits(0) {
        return false;
    }
    runtimes::send_other_stacks(task, &Current, scratch);
    runtimes::send_notes(scratch);
    if !scratch.interpreted.send(&scratch.sample) {
        return false;
    }
    let may_burst = start != Start::Interrupt || config!(every) != 0;
    if may_burst && chunks::measure(task, scratch) {
        return chunks::send(&Current, scratch);
    }
    scratch.sample.chunks = [0; 2];
    copy::send(task, scratch)
}

/// Sends a sample whose stacks are complete.
#[inline(never)]
pub fn send(sample: &mut SampleRecord) -> Outcome {
    sample.kind = records::SAMPLE;
    let bytes = if config!(keeps_registers) != 0 {
        offset_of!(SampleRecord, walk)
    } else if config!(counters) != 0 {
        offset_of!(SampleRecord, registers)
    } else {
        offset_of!(SampleRecord, counted)
    };
    // The last quarter of the ring is kept for new stacks and the ends of waits.
    Outcome::of_sending(has_room(3, 0) && send_quietly(ptr::from_mut(sample).cast(), bytes as u64))
}

#[inline(always)]
fn count(sample: &SampleRecord) -> Outcome {
    // One call for each map, rather than a choice of pointer, lets the verifier inline lookups.
    macro_rules! count_in {
        ($map:ident) => {
            if let Some(count) = $map.get_ptr_mut(&sample.key) {
                // SAFETY: the pointer is to a map value, and its thread is running here.
                let count = unsafe { &mut *count };
                count.samples += 1;
                count.period += sample.count.period;
                count.last_time = sample.count.last_time;
                Outcome::Counted
            } else {
                $map.insert(&sample.key, &sample.count, BPF_NOEXIST.into())
                    .map_or(Outcome::CountsFull, |()| Outcome::Counted)
            }
        };
    }
    if sample.generation == 0 {
        count_in!(COUNTS_0)
    } else {
        count_in!(COUNTS_1)
    }
}
