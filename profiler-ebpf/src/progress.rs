//! Picks the events of a thread that become samples, for sources that fire at every event.
//!
//! The kernel would count for the CPU. Threads that take turns could then keep giving their samples
//! to each other, and one's burst would set the weight of another's sample.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_common::config::ANY_OWNER;
use profiler_common::counts::mix;
use profiler_common::probe::{PROGRESS_SLOTS, Probe};

use crate::atomic::add;
use crate::maps::config;
use crate::task::Task;

/// By source, and then by the low bits of a thread's id.
#[map]
static PROGRESS: Array<Progress> = Array::with_max_entries(1, 0);

/// Threads whose ids share one of these share their progress, which favours neither.
#[repr(C)]
pub struct Progress {
    /// With a period, all so far. With a frequency, those in this block.
    events: u64,
    /// A block's events, which of them is its sample, and when it began.
    length: u64,
    chosen: u64,
    began: u64,
}

/// The current thread's progress, and a random number that is fixed for its slot.
#[inline(always)]
fn of_thread(probe: Probe) -> Option<(&'static mut Progress, u64)> {
    // A user must not learn of others' events from where their own samples fall.
    if config!(only_owner) != ANY_OWNER && !Task::current().identify(&mut Default::default()) {
        return None;
    }
    let thread = bpf_get_current_pid_tgid() as u32;
    let index = u32::from(probe.source) * PROGRESS_SLOTS + thread % PROGRESS_SLOTS;
    // SAFETY: the pointer is to a map value.
    let progress = unsafe { &mut *PROGRESS.get_ptr_mut(index)? };
    Some((progress, mix(config!(seed), index.into()) >> 1))
}

/// Whether this is an Nth event of the current thread. Each starts from a phase of its own, so that
/// threads with fewer than N events get their share too.
#[inline(never)]
pub fn is_due(probe: Probe) -> bool {
    of_thread(probe).is_some_and(|(progress, phase)| {
        let events = progress.events;
        add(&mut progress.events, 1);
        (events + phase).checked_rem(config!(every)) == Some(0)
    })
}

/// The events that this one stands for, or 0 if it is no sample.
///
/// Events come in blocks, of which one at random stands for all. A block's length is settled before
/// it begins, so no event is favoured, not even in a thread's last block. It follows the thread's
/// rate so that a block lasts about one tick of the frequency, and at most doubles.
#[inline(never)]
pub fn weight(probe: Probe, frequency: u64) -> u64 {
    let Some((progress, salt)) = of_thread(probe) else {
        return 0;
    };
    if progress.events >= progress.length {
        // SAFETY: the helper takes no arguments.
        let now = unsafe { bpf_ktime_get_ns() };
        let ticks = now.wrapping_sub(progress.began).saturating_add(1) * frequency;
        let fitting = (progress.length * 1_000_000_000).checked_div(ticks);
        let length = fitting.unwrap_or(1).min(2 * progress.length).max(1);
        *progress = Progress {
            events: 0,
            length,
            chosen: mix(salt, now) % length,
            began: now,
        };
    }
    progress.events += 1;
    if progress.events == progress.chosen + 1 {
        progress.length
    } else {
        0
    }
}
