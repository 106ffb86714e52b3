//! Takes the stacks of a wait that [was chosen](super::choose), as soon as its thread runs again.
//! They are still what they were during the wait.

use core::ffi::c_void;

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::config::SWITCH_SLOT;
use profiler_common::probe::{CHOSEN_WAITS, Probe};
use profiler_common::waits::{Chosen, LONG_WAIT, NO_SOURCE, OFF_CPU, RUN_QUEUE};

use super::choose;
use crate::atomic::add;
use crate::exclusions;
use crate::firing::Firing;
use crate::maps::config;
use crate::sample::{self, Outcome, Start};
use crate::scratch::Scratch;
use crate::task::Task;

#[map]
static PENDING: PerCpuArray<ChosenWait> = PerCpuArray::with_max_entries(1, 0);

/// What the last switch on a CPU has chosen.
#[repr(C)]
pub struct ChosenWait {
    /// 0 for nothing.
    pub task: u64,
    /// Of the probe.
    pub flags: u16,
    /// By event.
    pub chosen: [Chosen; 2],
}

#[derive(Clone, Copy)]
pub enum Loss {
    Flood,
    RingFull,
    Nested,
    ThreadsFull,
}

impl ChosenWait {
    #[inline(always)]
    pub fn of_cpu() -> Option<&'static mut Self> {
        // SAFETY: the pointer is to a map value, which only the scheduler of this CPU uses.
        PENDING.get_ptr_mut(0).map(|it| unsafe { &mut *it })
    }

    /// The kernel skips a kprobe's program while another is in progress on its CPU.
    #[inline(always)]
    pub fn give_up(&mut self) {
        if core::mem::take(&mut self.task) != 0 {
            self.lose(Loss::Nested);
        }
    }

    #[inline(always)]
    fn lose(&self, why: Loss) {
        for (event, source) in sources() {
            if let weight @ 1.. = self.chosen[event].weight {
                lose(source, why, weight);
            }
        }
    }
}

#[inline(always)]
fn sources() -> [(usize, u32); 2] {
    [
        (OFF_CPU, config!(off_cpu_source)),
        (RUN_QUEUE, config!(run_queue_source)),
    ]
}

#[inline(never)]
pub fn lose(source: u32, why: Loss, weight: u64) {
    if source != NO_SOURCE
        && let Some(Firing { ticks, .. }) = Firing::begin(source)
    {
        add(&mut ticks.fired, 1);
        add(&mut ticks.lost_value, weight);
        match why {
            Loss::Flood => add(&mut ticks.flood, 1),
            Loss::RingFull => add(&mut ticks.ring_full, 1),
            Loss::Nested => add(&mut ticks.nested, 1),
            Loss::ThreadsFull => add(&mut ticks.threads_full, 1),
        }
    }
}

/// The scheduler cannot switch again before this returns, so it may use the scheduler's slot.
#[inline(always)]
pub fn take(context: *mut c_void) {
    let Some(pending) = ChosenWait::of_cpu().filter(|it| it.task != 0) else {
        return;
    };
    let task = Task(core::mem::take(&mut pending.task));
    let (Some(mut firing), Some(scratch)) = (Firing::begin(CHOSEN_WAITS), Scratch::of(SWITCH_SLOT))
    else {
        return;
    };
    if is_wanted(task, pending, scratch) {
        scratch.begin(
            &firing,
            Probe::of(CHOSEN_WAITS).with_flags(pending.flags),
            0,
        );
        scratch.sample.chosen = pending.chosen;
        choose::count_samples(task, &scratch.sample.key.task, &pending.chosen, firing.time);
        // A thread has at most one long wait a second, which is limit enough.
        let is_long = |it: Chosen| it.weight != 0 && it.length >= LONG_WAIT;
        if !(is_long(pending.chosen[OFF_CPU])
            || is_long(pending.chosen[RUN_QUEUE])
            || firing.may_sample())
        {
            pending.lose(Loss::Flood);
        } else if sample::take(context, Start::Switch, task, scratch) == Outcome::Sent {
            add(&mut firing.ticks.sent, 1);
        } else {
            pending.lose(Loss::RingFull);
        }
    }
    firing.end();
}

/// Also drops the wait of an event that leaves the task out.
#[inline(never)]
fn is_wanted(task: Task, pending: &mut ChosenWait, scratch: &mut Scratch) -> bool {
    let who = &mut scratch.sample.key.task;
    if !task.identify(who) {
        return false;
    }
    for (event, source) in sources() {
        if exclusions::leaves_out(source, task, who) {
            pending.chosen[event].weight = 0;
        }
    }
    pending.chosen[OFF_CPU].weight | pending.chosen[RUN_QUEUE].weight != 0
}
