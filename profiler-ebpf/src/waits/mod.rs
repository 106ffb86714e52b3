//! Tells the daemon when a thread starts to wait, with its stacks, and when it runs again.
//!
//! A thread's stacks cannot change while it is off its CPU, so they are taken once, however long
//! that lasts. The daemon turns the time into samples.
//!
//! That takes every wait. [`choose`] and [`take`] sample them instead, where the kernel allows it.

pub mod choose;
pub mod scan;
pub mod take;

use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::config::SWITCH_SLOT;
use profiler_common::probe::{ASLEEP, BLOCKED, PREEMPTED, Probe};
use profiler_common::records::{self, ResumedRecord};

use crate::atomic::add;
use crate::firing::Firing;
use crate::maps::config;
use crate::ring::send_quietly;
use crate::sample::{self, Outcome, Start};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::{exclusions, group};

const TASK_DEAD: u32 = 0x80;

/// The threads in scope that are off their CPUs, by their ids in the host's PID namespace.
#[map]
static WAITS: HashMap<u32, Wait> = HashMap::with_max_entries(1, 0);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Wait {
    since: u64,
    /// [`BLOCKED`] or [`PREEMPTED`].
    account: u32,
    /// Why the daemon was not told of it, so that its time is counted as lost.
    loss: u32,
}

const NOT_LOST: u32 = 0;
const FLOOD: u32 = 1;
const RING_FULL: u32 = 2;

impl Wait {
    /// For one that was lost, and is over or has been taken again at this time.
    #[inline(always)]
    fn count_as_lost(self, until: u64, firing: &mut Firing) {
        add(&mut firing.ticks.flood, (self.loss == FLOOD).into());
        add(&mut firing.ticks.ring_full, (self.loss == RING_FULL).into());
        add(&mut firing.ticks.lost_value, until - self.since);
    }
}

/// The account for a wait, and whether every wait of that kind is wanted.
#[inline(always)]
fn account(is_blocked: bool) -> (u32, bool) {
    if is_blocked {
        (BLOCKED, config!(sends_blocked) != 0)
    } else {
        (PREEMPTED, config!(sends_preempted) != 0)
    }
}

/// Those of the probe for a wait in this state.
#[inline(always)]
fn flags_of(state: u32) -> u16 {
    const TASK_INTERRUPTIBLE: u32 = 0x1;
    const TASK_NOLOAD: u32 = 0x400;
    ASLEEP * u16::from(state & (TASK_INTERRUPTIBLE | TASK_NOLOAD) != 0)
}

/// What the scheduler's tracepoint says.
pub struct Switch {
    pub previous: Task,
    pub next: Task,
    /// These are of the previous task.
    pub is_blocked: bool,
    pub is_dead: bool,
    pub flags: u16,
}

impl Switch {
    #[inline(always)]
    pub fn of(context: &RawTracePointContext) -> Self {
        let was_preempted = context.arg::<u64>(0) as u8 != 0;
        let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
        let state = match config!(offsets.switch_has_state) {
            0 => previous.state(),
            _ => context.arg::<u64>(3) as u32,
        };
        Self {
            previous,
            next,
            is_blocked: state != 0 && !was_preempted,
            is_dead: state & TASK_DEAD != 0,
            flags: if was_preempted { 0 } else { flags_of(state) },
        }
    }
}

/// The scheduler has interrupts off, so this neither nests nor is preempted.
#[inline(always)]
pub fn switch(context: &RawTracePointContext) {
    let switch = Switch::of(context);
    let (previous, next) = (switch.previous, switch.next.host_id());
    let Some(scratch) = Scratch::of(SWITCH_SLOT) else {
        return;
    };
    let (thread, is_dead) = (previous.host_id(), switch.is_dead);
    let (account, is_sent) = account(switch.is_blocked);
    let is_wanted = thread != 0
        && !is_dead
        && (is_sent || config!(counters) != 0)
        && previous.identify(&mut scratch.sample.key.task);
    if config!(counters) != 0 {
        group::switch(thread, is_wanted, next);
        if is_dead {
            group::forget(thread);
        }
    }
    if config!(sends_blocked) == 0 {
        return;
    }
    end_wait(next);
    if is_dead {
        // A scan can mark a thread that is just being switched to.
        end_wait(thread);
    }
    if !is_wanted || !is_sent || exclusions::leave_out_waits(previous, &scratch.sample.key.task) {
        return;
    }
    let Some(mut firing) = Firing::begin(account) else {
        return;
    };
    scratch.begin(&firing, Probe::of(account).with_flags(switch.flags), 0);
    scratch.sample.thread = thread;
    if let Some(wait) = begin_wait(thread, &mut firing, account)
        && firing.may_sample()
    {
        wait.loss = RING_FULL;
        if sample::take(context.as_ptr(), Start::Switch, previous, scratch) == Outcome::Sent {
            wait.loss = NOT_LOST;
            add(&mut firing.ticks.sent, 1);
            return firing.end();
        }
    }
    add(&mut firing.ticks.unsent, 1);
    firing.end();
}

/// The wait counts as lost until the caller says otherwise.
#[inline(always)]
fn begin_wait(thread: u32, firing: &mut Firing, account: u32) -> Option<&'static mut Wait> {
    let wait = Wait {
        since: firing.time,
        account,
        loss: FLOOD,
    };
    if WAITS.insert(thread, wait, BPF_ANY.into()).is_err() {
        add(&mut firing.ticks.threads_full, 1);
        return None;
    }
    // SAFETY: the pointer is to a map value, whose thread cannot run before the switch is over.
    WAITS.get_ptr_mut(thread).map(|wait| unsafe { &mut *wait })
}

#[inline(never)]
fn end_wait(thread: u32) {
    // SAFETY: the pointer is to a map value.
    let Some(wait) = WAITS.get_ptr(thread).map(|wait| unsafe { *wait }) else {
        return;
    };
    let _ = WAITS.remove(thread);
    let Some(mut firing) = Firing::begin(wait.account) else {
        return;
    };
    let time = firing.time;
    if wait.loss != NOT_LOST {
        wait.count_as_lost(time, &mut firing);
    } else {
        send_end(thread, time, &mut firing);
    }
    firing.end();
}

/// Where waits are chosen, only a scan marks one. A mark from before `blocked_at` is left over from
/// an earlier wait. Returns whether the daemon has this one.
#[inline(never)]
pub fn end_scanned(thread: u32, blocked_at: u64) -> bool {
    // SAFETY: the pointer is to a map value.
    let since = WAITS.get_ptr(thread).map(|wait| unsafe { (*wait).since });
    // Only the lock of a removal settles whether a scan has come first.
    if (blocked_at == 0 && since.is_none()) || WAITS.remove(thread).is_err() {
        return false;
    }
    if let Some(mut firing) = Firing::begin(BLOCKED) {
        send_end(thread, firing.time, &mut firing);
    }
    since.is_none_or(|since| since >= blocked_at)
}

#[inline(always)]
fn send_end(thread: u32, time: u64, firing: &mut Firing) {
    let mut record = ResumedRecord {
        kind: records::RESUMED,
        thread,
        time,
    };
    let bytes = size_of_val(&record) as u64;
    if !send_quietly(ptr::from_mut(&mut record).cast(), bytes) {
        add(&mut firing.ticks.unended, 1);
    }
}
