//! Notes when each thread blocks and becomes ready, and chooses among the waits that end.
//!
//! How long a wait is shows only at its end, when the scheduler switches to the thread. Its memory
//! is not mapped yet at that moment, so its stacks are taken [a moment later](super::take).

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::counts::{self, mix};
use profiler_common::probe::{CHOSEN_WAITS, THROTTLED};
use profiler_common::waits::{
    Chosen, LONG_WAIT, NO_SOURCE, OFF_CPU, RUN_QUEUE, Rate, SCANNED_AGE, SERVICES, Stratum,
};

use super::take::{self, ChosenWait, Loss};
use crate::atomic::add;
use crate::firing::Firing;
use crate::kernel::read;
use crate::maps::{CONTROL, config};
use crate::task::Task;
use crate::throttling::Throttling;
use crate::waits::{self, Switch};

/// By the address of the task, which unlike its id stays the same through an exec.
#[map]
static WAITERS: HashMap<u64, Waiter> = HashMap::with_max_entries(1, 0);

/// By service and then for the host, and within each by event.
#[map]
static RATES: Array<[Rate; 2]> = Array::with_max_entries(1, 0);

/// In place of a time before the recording.
pub const EARLIER: u64 = 1;

#[derive(Default)]
#[repr(C)]
pub struct Waiter {
    /// Each of the two is 0 unless the thread is off its CPU, and has come that far.
    blocked_at: u64,
    ready_at: u64,
    throttling: Throttling,
    /// An index into [`RATES`].
    service: u32,
    /// Of the probe for its last wait.
    flags: u32,
    strata: [Stratum; 2],
}

#[inline(always)]
pub fn chooses_off_cpu() -> bool {
    config!(off_cpu_source) != NO_SOURCE
}

#[inline(always)]
fn chooses_run_queue() -> bool {
    config!(run_queue_source) != NO_SOURCE
}

#[inline(always)]
fn find(task: Task) -> Option<&'static mut Waiter> {
    // SAFETY: the pointer is to a map value, which is written only under the scheduler's lock.
    WAITERS.get_ptr_mut(task.0).map(|it| unsafe { &mut *it })
}

/// When a thread blocked: 0 if it has not, and nothing if it has not been seen to wait.
#[inline(always)]
pub fn blocked_at(task: Task) -> Option<u64> {
    // SAFETY: it is a reference. Another CPU may write it.
    find(task).map(|waiter| unsafe { (&raw const waiter.blocked_at).read_volatile() })
}

/// The scheduler switches from one task to another.
#[inline(always)]
pub fn switch(context: &RawTracePointContext) {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(pending) = ChosenWait::of_cpu() else {
        return;
    };
    pending.give_up();
    let switch = Switch::of(context);
    if switch.is_dead {
        let _ = WAITERS.remove(switch.previous.0);
        end_scanned(switch.previous, 0);
    } else if (switch.is_blocked || chooses_run_queue())
        && let Some(waiter) = find_or_add(switch.previous)
    {
        waiter.flags = switch.flags.into();
        match switch.is_blocked {
            true => waiter.blocked_at = now,
            false => waiter.become_ready(switch.previous, now),
        }
    }
    match find(switch.next) {
        Some(waiter) => waiter.resume(switch.next, now, pending),
        None => _ = end_scanned(switch.next, 0),
    }
    count_time(now);
}

/// A task is woken, or is new. It may still be on its CPU, about to block.
#[inline(always)]
pub fn wake(task: Task) {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    if find(task).is_none() && task.context_switches().is_some() {
        add_waiter(task, EARLIER);
    }
    if let Some(waiter) = find(task).filter(|it| it.blocked_at != 0 && it.ready_at == 0) {
        waiter.become_ready(task, now);
    }
    count_time(now);
}

impl Waiter {
    #[inline(always)]
    fn become_ready(&mut self, task: Task, now: u64) {
        self.ready_at = now;
        self.throttling.begin(task);
    }

    #[inline(always)]
    fn resume(&mut self, task: Task, now: u64, pending: &mut ChosenWait) {
        let (blocked_at, ready_at) = (self.blocked_at, self.ready_at);
        // SAFETY: it is a reference. A scan must see this before we look for its mark.
        unsafe { (&raw mut self.blocked_at).write_volatile(0) };
        self.ready_at = 0;
        pending.chosen = Default::default();
        if chooses_off_cpu() && blocked_at != 0 {
            let length = now.saturating_sub(blocked_at);
            let is_scanned = length >= SCANNED_AGE && end_scanned(task, blocked_at);
            if !is_scanned && blocked_at != EARLIER {
                pending.chosen[OFF_CPU] = self.choose::<OFF_CPU>(length, now);
            }
        }
        if chooses_run_queue() && ready_at != 0 {
            pending.chosen[RUN_QUEUE] = self.choose::<RUN_QUEUE>(now.saturating_sub(ready_at), now);
        }
        if pending.chosen[OFF_CPU].weight | pending.chosen[RUN_QUEUE].weight != 0 {
            pending.task = task.0;
            let is_throttled = ready_at != 0 && self.throttling.has_happened();
            pending.flags = self.flags as u16 | (THROTTLED * u16::from(is_throttled));
        }
    }

    #[inline(always)]
    fn choose<const EVENT: usize>(&mut self, length: u64, now: u64) -> Chosen {
        let (random, service) = (mix(config!(seed) ^ EVENT as u64, now), self.service);
        let weight = self.strata[EVENT].weigh(length, random, || period::<EVENT>(service, now));
        Chosen { weight, length }
    }
}

/// The length of a new stratum.
#[inline(never)]
fn period<const EVENT: usize>(service: u32, now: u64) -> u64 {
    /// Threads are ready for a far smaller part of their time than they are blocked.
    const FINER_FOR_RUN_QUEUE: u64 = 8;
    let mut period = config!(wait_period);
    if EVENT == RUN_QUEUE {
        period /= FINER_FOR_RUN_QUEUE;
    }
    if let Some(rates) = RATES.get(service) {
        period = rates[EVENT].lengthen(period, config!(service_rate), now);
    }
    match RATES.get(SERVICES) {
        Some(rates) => rates[EVENT].lengthen(period, config!(host_rate), now),
        None => period,
    }
}

/// Counts the samples of a task toward the periods of its service, which it may have changed.
#[inline(never)]
pub fn count_samples(task: Task, who: &counts::Task, chosen: &[Chosen; 2], now: u64) {
    let service = service_of(task, who);
    if let Some(waiter) = find(task) {
        waiter.service = service;
    }
    for index in [service, SERVICES] {
        // SAFETY: the pointer is to a map value, in which any numbers will do.
        if let Some(rates) = RATES.get_ptr_mut(index).map(|it| unsafe { &mut *it }) {
            for event in [OFF_CPU, RUN_QUEUE] {
                // A longer period would not make long waits fewer.
                if chosen[event].weight != 0 && chosen[event].length < LONG_WAIT {
                    rates[event].count(now);
                }
            }
        }
    }
}

/// Here, a service is the processes of one name in one cgroup.
#[inline(always)]
fn service_of(task: Task, who: &counts::Task) -> u32 {
    let cgroups = read(task.0, config!(offsets.task_cgroups));
    let name: [u64; 2] = bytemuck::cast(who.comm);
    let hash = [cgroups, name[0], name[1]].into_iter();
    hash.fold(config!(seed), mix) as u32 % SERVICES
}

#[inline(always)]
fn find_or_add(task: Task) -> Option<&'static mut Waiter> {
    find(task).or_else(|| add_waiter(task, 0).then(|| find(task))?)
}

/// Fails if the task is out of scope, or there is no room.
#[inline(never)]
fn add_waiter(task: Task, blocked_at: u64) -> bool {
    let mut who = counts::Task::default();
    let is_on = CONTROL.get(0).is_some_and(|control| control.is_on != 0);
    if !is_on || task.host_id() == 0 || !task.identify(&mut who) {
        return false;
    }
    if blocked_at == 0 {
        // A scan can mark a thread that is just being switched to.
        end_scanned(task, 0);
    }
    let is_added = insert(task, blocked_at, service_of(task, &who));
    if !is_added {
        take::lose(config!(off_cpu_source), Loss::ThreadsFull, 0);
        take::lose(config!(run_queue_source), Loss::ThreadsFull, 0);
    }
    is_added
}

#[inline(never)]
fn insert(task: Task, blocked_at: u64, service: u32) -> bool {
    let waiter = Waiter {
        blocked_at,
        service,
        ..Waiter::default()
    };
    WAITERS.insert(task.0, &waiter, BPF_NOEXIST.into()).is_ok()
}

/// Ends a task's wait if a scan has taken it since `blocked_at`, and returns whether it had.
#[inline(always)]
fn end_scanned(task: Task, blocked_at: u64) -> bool {
    chooses_off_cpu() && waits::end_scanned(task.host_id(), blocked_at)
}

/// Reading the clock again is a large part of the cost, so one run stands for many.
#[inline(always)]
fn count_time(began: u64) {
    const RUNS: u64 = 64;
    if mix(0, began).is_multiple_of(RUNS)
        && let Some(firing) = Firing::begin(CHOSEN_WAITS)
    {
        add(&mut firing.ticks.nanoseconds, RUNS * (firing.time - began));
    }
}
