//! Gives what a CPU's group of counters has counted to the thread that was running.
//!
//! The group is read at each context switch and each sample, so no count goes to another thread.

use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_NOEXIST, bpf_perf_event_value};
use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use profiler_common::config::CLOCK_IN_GROUP;
use profiler_common::records::Counted;

use crate::atomic::{Claim, add};
use crate::maps::{self, COUNTED, config};

#[map]
static READINGS: PerCpuArray<Readings> = PerCpuArray::with_max_entries(1, 0);

/// One CPU's.
#[repr(C)]
pub struct Readings {
    claim: Claim,
    /// The thread that has run since the last reading.
    thread: u64,
    /// Non-zero if others may have run too, since a program was preempted while it held the claim.
    /// What was counted then goes to nobody.
    unseen_switches: u64,
    last: Counted,
    /// What the last reading added.
    gain: Counted,
}

#[inline(always)]
fn read(events: &PerfEventArray<u32>) -> bpf_perf_event_value {
    let mut value = bpf_perf_event_value {
        counter: 0,
        enabled: 0,
        running: 0,
    };
    let (map, size) = (ptr::from_ref(events).cast_mut().cast(), size_of_val(&value));
    if config!(lacks_counter_times) == 0 {
        // SAFETY: the map holds perf events, and the buffer has the size that is passed.
        unsafe { bpf_perf_event_read_value(map, BPF_F_CURRENT_CPU, &raw mut value, size as u32) };
    } else {
        // SAFETY: the map holds perf events.
        let counter = unsafe { bpf_perf_event_read(map, BPF_F_CURRENT_CPU) };
        value.counter = (counter as i64).max(0) as u64;
    }
    value
}

/// A CPU that has been offline has a new group, which starts from 0.
#[inline(always)]
fn gain(last: &mut u64, now: u64) -> u64 {
    now.saturating_sub(core::mem::replace(last, now))
}

/// Thread ids have 22 bits.
#[inline(always)]
fn key(thread: u32, source: u32) -> u32 {
    thread | source << 24
}

impl Readings {
    #[inline(always)]
    fn claim() -> Option<&'static mut Self> {
        // SAFETY: the pointer is to a map value, which is used only under its claim.
        let readings = unsafe { &mut *READINGS.get_ptr_mut(0)? };
        readings.claim.take().then_some(readings)
    }

    /// Sets [`Self::gain`] for `thread`.
    #[inline(never)]
    fn read(&mut self, thread: u32) {
        self.read_member(0, &maps::MEMBER_0);
        self.read_member(1, &maps::MEMBER_1);
        self.read_member(2, &maps::MEMBER_2);
        self.read_member(3, &maps::MEMBER_3);
        self.read_member(4, &maps::MEMBER_4);
        self.read_member(5, &maps::MEMBER_5);
        if config!(lacks_counter_times) != 0 {
            self.read_clock();
        }
        // SAFETY: it is a reference. A program that interrupts this one may write it.
        let unseen = unsafe { (&raw const self.unseen_switches).read_volatile() };
        add(&mut self.unseen_switches, unseen.wrapping_neg());
        if core::mem::replace(&mut self.thread, thread.into()) != thread.into() || unseen != 0 {
            self.gain = Counted::default();
        }
    }

    #[inline(always)]
    fn read_member(&mut self, index: usize, events: &PerfEventArray<u32>) {
        if index as u32 >= config!(counters) {
            return;
        }
        let value = read(events);
        self.gain.counts[index] = gain(&mut self.last.counts[index], value.counter);
        if index == 0 && config!(lacks_counter_times) == 0 {
            self.gain.enabled = gain(&mut self.last.enabled, value.enabled);
            self.gain.running = gain(&mut self.last.running, value.running);
        }
    }

    #[inline(always)]
    fn read_clock(&mut self) {
        // SAFETY: the helper takes no arguments.
        let now = unsafe { bpf_ktime_get_ns() };
        let running = match config!(lacks_counter_times) {
            CLOCK_IN_GROUP => read(&maps::MEMBER_CLOCK).counter,
            _ => now,
        };
        self.gain.enabled = gain(&mut self.last.enabled, now);
        self.gain.running = gain(&mut self.last.running, running);
    }

    /// Adds the gain to what is kept for a thread. Each source's samples account for all of it.
    #[inline(never)]
    fn keep(&self, thread: u32) {
        for source in 0..config!(sources) {
            self.keep_under(key(thread, source));
        }
    }

    #[inline(never)]
    fn keep_under(&self, key: u32) {
        let Some(kept) = COUNTED.get_ptr_mut(key) else {
            let _ = COUNTED.insert(key, &self.gain, BPF_NOEXIST.into());
            return;
        };
        // SAFETY: the pointer is to a map value, and its thread is running here.
        let kept = unsafe { &mut *kept };
        for (kept, gain) in kept.counts.iter_mut().zip(&self.gain.counts) {
            *kept += gain;
        }
        kept.enabled += self.gain.enabled;
        kept.running += self.gain.running;
    }
}

/// Gives what the current thread has counted since its previous sample of this source. If the group
/// has not run in that time, the next sample makes up for it.
#[inline(never)]
pub fn take(source: u32, counted: &mut Counted) {
    *counted = Counted::default();
    let thread = bpf_get_current_pid_tgid() as u32;
    // An interrupt on an idle CPU cannot be told from the idle time before it.
    if thread == 0 {
        return;
    }
    let Some(readings) = Readings::claim() else {
        return;
    };
    readings.read(thread);
    readings.keep(thread);
    match COUNTED.get_ptr_mut(key(thread, source)) {
        // SAFETY: the pointer is to a map value, and its thread is running here.
        Some(kept) => unsafe {
            if (*kept).running != 0 {
                *counted = kept.replace(Counted::default());
            }
        },
        None => *counted = readings.gain,
    }
    readings.claim.release();
    // Two clocks that are read one after the other never quite agree.
    if config!(lacks_counter_times) != 0 && counted.running >= counted.enabled / 16 * 15 {
        counted.running = counted.enabled;
    }
}

/// `previous` leaves its CPU. What it has counted is kept if it may be sampled again.
#[inline(never)]
pub fn switch(previous: u32, is_kept: bool, next: u32) {
    if let Some(readings) = Readings::claim() {
        readings.read(previous);
        if is_kept {
            readings.keep(previous);
        }
        readings.thread = next.into();
        readings.claim.release();
    } else if let Some(readings) = READINGS.get_ptr_mut(0) {
        // SAFETY: the pointer is to a map value.
        add(unsafe { &mut (*readings).unseen_switches }, 1);
    }
}

/// For a thread that has ended.
#[inline(never)]
pub fn forget(thread: u32) {
    for source in 0..config!(sources) {
        let _ = COUNTED.remove(key(thread, source));
    }
}
