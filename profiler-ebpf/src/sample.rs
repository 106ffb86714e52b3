//! One tick, from `fired` to exactly one outcome: idle, out of scope, lost, copied or counted.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use profiler_common::Ending;
use profiler_common::counts::{Count, StackKey, Ticks};
use profiler_common::records::CopyRecord;
use profiler_common::walk::Stop;

use crate::maps::{COUNTS_0, COUNTS_1, GENERATION, SCRATCH, TICKS, config};
use crate::stacks::{self, Callers};
use crate::task::Task;
use crate::{cgroup, copy, user};

/// One CPU's working memory, which only the `tick` program uses.
#[repr(C)]
pub struct Scratch {
    last_tick: u64,
    /// Which set of timers that tick came from.
    timers: u32,
    pub budget: copy::Budget,
    /// The sample being taken, in the form in which a miss sends it.
    pub sample: CopyRecord,
    pub user: user::State,
    /// The kernel stack, and once that is sent, the user stack.
    pub callers: Callers,
    cgroup: cgroup::Path,
}

/// A tick that was in scope and did not reach the map of counts.
enum Uncounted {
    Copied,
    RingFull,
    CountsFull,
}

#[inline(always)]
pub fn tick(context: &PerfEventContext) {
    // Read once: the counts, the ledger and any copy of this tick all go to this generation.
    let selector = GENERATION.get(0).copied().unwrap_or(0);
    let (generation, timers) = (selector & 1, selector >> 1);
    let (Some(ticks), Some(scratch)) = (TICKS.get_ptr_mut(generation), SCRATCH.get_ptr_mut(0))
    else {
        return;
    };
    // SAFETY: both are this CPU's own values, and this program does not interrupt itself.
    let (ticks, scratch) = unsafe { (&mut *ticks, &mut *scratch) };
    ticks.fired += 1;

    // SAFETY: the context is valid, and the helper takes no arguments.
    let (period, time) = unsafe { ((*context.ctx).sample_period, bpf_ktime_get_ns()) };
    if core::mem::replace(&mut scratch.timers, timers) != timers {
        scratch.last_tick = 0;
    }
    count_missed(ticks, time, period, &mut scratch.last_tick);
    scratch.budget.earn();

    let task = Task::current();
    if bpf_get_current_pid_tgid() == 0 {
        ticks.idle += 1;
        return;
    }
    if !task.identify(&mut scratch.sample.key.task) {
        ticks.out_of_scope += 1;
    } else {
        scratch.sample.generation = generation;
        scratch.sample.count = Count {
            samples: 1,
            period,
            last_time: time,
        };
        match take(context, task, scratch).and_then(|()| count(&scratch.sample)) {
            Ok(()) => {}
            Err(Uncounted::Copied) => ticks.copied += 1,
            Err(Uncounted::RingFull) => ticks.ring_full += 1,
            Err(Uncounted::CountsFull) => ticks.counts_full += 1,
        }
        let sample = &scratch.sample;
        debug!(
            context,
            "thread {}: ending {} after {} user frames",
            sample.key.task.tid,
            sample.key.ending,
            sample.walk.depth
        );
    }
    // SAFETY: the helper takes no arguments.
    ticks.nanoseconds += unsafe { bpf_ktime_get_ns() } - time;
}

/// The kernel skips this program, and counts that nowhere, while any process on this CPU is
/// inside a map system call. Pauses of a virtual machine look the same.
#[inline(always)]
fn count_missed(ticks: &mut Ticks, time: u64, period: u64, last_tick: &mut u64) {
    if *last_tick != 0 {
        let periods = (time - *last_tick + period / 2).checked_div(period);
        ticks.missed += periods.unwrap_or(0).saturating_sub(1);
    }
    *last_tick = time;
}

/// Fills in the sample's cgroup and stacks.
#[inline(always)]
fn take(context: &PerfEventContext, task: Task, scratch: &mut Scratch) -> Result<(), Uncounted> {
    let key = &mut scratch.sample.key;
    key.user = StackKey::default();
    key.mappings_time = 0;
    key.ending = Ending::KernelOnly as u64;
    scratch.sample.walk.depth = 0;
    let time = scratch.sample.count.last_time;
    if !scratch.cgroup.send(time, &mut key.task.cgroup)
        || !stacks::take_kernel(context, &mut scratch.callers, key)
    {
        return Err(Uncounted::RingFull);
    }
    if !task.has_user_context() || !user::start(scratch) {
        return Ok(());
    }
    if config!(only_frame_pointers) != 0 {
        let is_sent = copy::send_addresses(context, task, &mut scratch.sample);
        return Err(if is_sent {
            Uncounted::Copied
        } else {
            Uncounted::RingFull
        });
    }

    let ending = match user::walk(scratch) {
        Stop::Ended(ending) => ending,
        Stop::Miss => {
            if user::send_callers(scratch) && copy::send(task, scratch) {
                return Err(Uncounted::Copied);
            }
            user::abandon(scratch);
            Ending::CopyBudget
        }
    };
    let key = &mut scratch.sample.key;
    if ending.is_cut() || key.ending != Ending::KernelStack as u64 {
        key.ending = ending as u64;
    }
    user::send_callers(scratch)
        .then_some(())
        .ok_or(Uncounted::RingFull)
}

#[inline(always)]
fn count(sample: &CopyRecord) -> Result<(), Uncounted> {
    // One call for each map, rather than a choice of pointer, lets the verifier inline lookups.
    macro_rules! count_in {
        ($map:ident) => {
            if let Some(count) = $map.get_ptr_mut(&sample.key) {
                // SAFETY: the pointer is to a map value, and its thread is running here.
                let count = unsafe { &mut *count };
                count.samples += 1;
                count.period += sample.count.period;
                count.last_time = sample.count.last_time;
                Ok(())
            } else {
                $map.insert(&sample.key, &sample.count, BPF_NOEXIST.into())
                    .map_err(|_| Uncounted::CountsFull)
            }
        };
    }
    if sample.generation == 0 {
        count_in!(COUNTS_0)
    } else {
        count_in!(COUNTS_1)
    }
}
