//! One firing of a timer, a counter or a trigger, from `fired` to exactly one outcome: idle, out of
//! scope, lost, sent or counted.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_value;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_perf_prog_read_value;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::allocations::{Block, Call};
use profiler_common::arch::Registers;
use profiler_common::config::{TIMER_SLOT, TRIGGER_SLOTS};
use profiler_common::probe::{Attachment, Cookie, SYSTEM_CALLS};

use crate::atomic::add;
use crate::firing::Firing;
use crate::kernel::{read, read_into};
use crate::maps::{WANTED_SYSCALLS, config};
use crate::memory::{Current, Memory};
use crate::progress::{self, is_due};
use crate::sample::{self, Outcome, Start};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::{allocations, cookie, exclusions};

#[inline(always)]
pub fn tick(context: &PerfEventContext) {
    let cookie = cookie::of(context.as_ptr(), Attachment::PerfEvent);
    // SAFETY: the context is valid.
    let mut period = unsafe { (*context.ctx).sample_period };
    if cookie.has(Cookie::EVERY) {
        period = match config!(every) {
            0 => progress::weight(cookie.probe(), cookie.frequency()),
            every => every * u64::from(is_due(cookie.probe())),
        };
        if period == 0 {
            return;
        }
    }
    let Some(mut firing) = Firing::begin(cookie.probe().source.into()) else {
        return;
    };
    add(&mut firing.ticks.fired, 1);
    firing.follow(cookie);
    if cookie.has(Cookie::TIMER) {
        // The real period varies about this one.
        period = match config!(every) {
            0 => 1_000_000_000 / cookie.frequency().max(1),
            every => every,
        };
        firing.count_missed(period);
    } else if cookie.has(Cookie::HARDWARE) {
        let mut value = bpf_perf_event_value {
            counter: 0,
            enabled: 0,
            running: 0,
        };
        let size = size_of_val(&value) as u32;
        // SAFETY: the context is valid, and the buffer has the size that is passed.
        unsafe { bpf_perf_prog_read_value(context.ctx, &raw mut value, size) };
        // Where the kernel keeps changing the period, what it reports can be far from what passed.
        let counted = firing.advance(value.counter);
        period = if config!(every) == 0 { counted } else { period };
        period = firing.scale(period, value.enabled, value.running);
    }
    // SAFETY: the context is valid, and starts with the registers.
    if is_idle(|| unsafe { (*context.ctx.cast::<Registers>()).stack_pointer() }) {
        return firing.end_as_idle();
    }
    // The kernel lets no such program interrupt another, so they share a slot.
    let Some(scratch) = Scratch::of(TIMER_SLOT) else {
        return;
    };
    scratch.begin(&firing, cookie.probe(), period);
    if fire(context.as_ptr(), Start::Interrupt, cookie, firing, scratch) {
        let sample = &scratch.sample;
        debug!(
            context,
            "thread {}: ending {} after {} user frames",
            sample.key.task.tid,
            sample.key.walk_end,
            sample.walk.depth
        );
    }
}

/// A hit of a tracepoint, or of a uprobe.
#[inline(always)]
pub fn trigger(context: *mut c_void, attachment: Attachment) {
    let cookie = cookie::of(context, attachment);
    let is_tracepoint = attachment == Attachment::Tracepoint;
    let mut probe = cookie.probe();
    let is_system_call = is_tracepoint && cookie.has(Cookie::SYSTEM_CALL);
    if is_system_call {
        // The number follows the fields that all tracepoints have. With a plain load, the kernel
        // would refuse this program for those that have no more.
        let number: u64 = read(context as u64, 8);
        probe.tracepoint = probe.tracepoint.wrapping_add(number as u16);
        let is_chosen = WANTED_SYSCALLS.get(probe.tracepoint.into()) == Some(&1);
        if number >= SYSTEM_CALLS.into() || !is_chosen {
            return;
        }
    }
    let mut period = config!(every).max(1);
    if !is_tracepoint && is_of_allocator(cookie) {
        period = allocations::on_probe(context, Call(core::mem::take(&mut probe.tracepoint)));
    } else if config!(every) != 0 && !is_due(probe) {
        return;
    }
    let Some(firing) = (period != 0)
        .then(|| Firing::begin(probe.source.into()))
        .flatten()
    else {
        return;
    };
    let Some(scratch) = Scratch::of(claim_slot()) else {
        add(&mut firing.ticks.fired, 1);
        add(&mut firing.ticks.nested, 1);
        add(&mut firing.ticks.lost_value, period);
        return;
    };
    // The calls of a 32-bit process have other numbers, and no tracepoints of their own.
    if !is_system_call || !is_32_bit(&mut scratch.sample.registers) {
        add(&mut firing.ticks.fired, 1);
        scratch.begin(&firing, probe, period);
        if config!(probes_allocators) != 0 {
            scratch.sample.block = Block::default();
        }
        if !is_tracepoint && is_of_allocator(cookie) {
            allocations::describe(&mut scratch.sample.block, firing.time);
        }
        let start = if is_tracepoint {
            Start::Tracepoint
        } else {
            Start::User
        };
        let stack_pointer = || {
            // A tracepoint's record starts with the address of the registers.
            read_into(&mut scratch.sample.registers, read(context as u64, 0), 0);
            scratch.sample.registers.stack_pointer()
        };
        if is_tracepoint && is_idle(stack_pointer) {
            firing.end_as_idle();
        } else {
            fire(context, start, cookie, firing, scratch);
        }
    }
    scratch.claim.release();
}

#[inline(always)]
fn is_of_allocator(cookie: Cookie) -> bool {
    config!(probes_allocators) != 0 && cookie.has(Cookie::ALLOCATOR)
}

/// Whether the CPU is in its idle task, and serves no interrupt or softirq there. Those run on a
/// stack of their own, so the stack pointer tells, and an idle tick needs no walk.
#[inline(always)]
fn is_idle(stack_pointer: impl FnOnce() -> u64) -> bool {
    /// More than the idle loop uses of its stack, and less than any kernel stack has.
    const DEPTH: u64 = 12 << 10;
    bpf_get_current_pid_tgid() == 0 && {
        // The place for a task's registers is at the top of its stack.
        let (pointer, top) = (stack_pointer(), Current.registers());
        pointer <= top && pointer.wrapping_add(DEPTH) > top
    }
}

#[inline(always)]
fn is_32_bit(registers: &mut Registers) -> bool {
    read_into(registers, Current.registers(), 0);
    registers.is_32_bit()
}

/// A trigger's program may be preempted, and another may then run on its CPU. Returns the end of
/// the slots if all are taken.
#[inline(never)]
fn claim_slot() -> u32 {
    let is_ours = |&slot: &u32| Scratch::of(slot).is_some_and(|scratch| scratch.claim.take());
    { TRIGGER_SLOTS }.find(is_ours).unwrap_or(TRIGGER_SLOTS.end)
}

/// Returns whether a sample was taken.
#[inline(always)]
fn fire(
    context: *mut c_void,
    start: Start,
    cookie: Cookie,
    mut firing: Firing,
    scratch: &mut Scratch,
) -> bool {
    let (task, who) = (Task::current(), &mut scratch.sample.key.task);
    if !task.identify(who) || exclusions::leaves_out(cookie.probe().source.into(), task, who) {
        add(&mut firing.ticks.out_of_scope, 1);
        firing.end();
        return false;
    }
    let outcome = if cookie.has(Cookie::TIMER) || firing.may_sample() {
        sample::take(context, start, task, scratch)
    } else {
        Outcome::Flood
    };
    let ticks = &mut *firing.ticks;
    match outcome {
        Outcome::Counted => {}
        Outcome::Sent => add(&mut ticks.sent, 1),
        Outcome::Flood => add(&mut ticks.flood, 1),
        Outcome::RingFull => add(&mut ticks.ring_full, 1),
        Outcome::CountsFull => add(&mut ticks.counts_full, 1),
    }
    if !matches!(outcome, Outcome::Counted | Outcome::Sent) {
        add(&mut ticks.lost_value, scratch.sample.count.period);
    }
    firing.end();
    if start == Start::User && config!(probes_allocators) != 0 && outcome == Outcome::Sent {
        allocations::hold(&scratch.sample.block);
    }
    true
}
