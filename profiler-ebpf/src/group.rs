//! Gives what a CPU's group of counters has counted to the thread that was running.
//!
//! The group is read at each context switch and each sample, so no count goes to another thread.

use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_NOEXIST, bpf_perf_event_value};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_perf_event_read_value;
use aya_ebpf::maps::PerfEventArray;
use profiler_common::records::Counted;

use crate::atomic::Claim;
use crate::maps::{self, COUNTED, READINGS, config};

/// One CPU's.
#[repr(C)]
pub struct Readings {
    claim: Claim,
    /// The thread that has run since the last reading. It is another only if a program was
    /// preempted while it held the claim, and then what was counted goes to nobody.
    thread: u64,
    last: Counted,
    /// What the last reading added.
    gain: Counted,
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
        if core::mem::replace(&mut self.thread, thread.into()) != thread.into() {
            self.gain = Counted::default();
        }
    }

    #[inline(always)]
    fn read_member(&mut self, index: usize, events: &PerfEventArray<u32>) {
        if index as u32 >= config!(counters) {
            return;
        }
        let mut value = bpf_perf_event_value {
            counter: 0,
            enabled: 0,
            running: 0,
        };
        let (map, size) = (ptr::from_ref(events).cast_mut().cast(), size_of_val(&value));
        // SAFETY: the map holds perf events, and the buffer has the size that is passed.
        unsafe { bpf_perf_event_read_value(map, BPF_F_CURRENT_CPU, &raw mut value, size as u32) };
        // A CPU that has been offline has a new group, which starts from 0.
        let gain = |last: &mut u64, now: u64| now.saturating_sub(core::mem::replace(last, now));
        self.gain.counts[index] = gain(&mut self.last.counts[index], value.counter);
        if index == 0 {
            self.gain.enabled = gain(&mut self.last.enabled, value.enabled);
            self.gain.running = gain(&mut self.last.running, value.running);
        }
    }

    /// Adds the gain to what is kept for a thread.
    #[inline(never)]
    fn keep(&self, thread: u32) {
        let Some(kept) = COUNTED.get_ptr_mut(thread) else {
            let _ = COUNTED.insert(thread, &self.gain, BPF_NOEXIST.into());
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

/// Gives what the current thread has counted since its previous sample. If the group has not run in
/// that time, the next sample makes up for it.
#[inline(never)]
pub fn take(counted: &mut Counted) {
    *counted = Counted::default();
    let thread = bpf_get_current_pid_tgid() as u32;
    let Some(readings) = Readings::claim() else {
        return;
    };
    readings.read(thread);
    readings.keep(thread);
    match COUNTED.get_ptr_mut(thread) {
        // SAFETY: the pointer is to a map value, and its thread is running here.
        Some(kept) => unsafe {
            if (*kept).running != 0 {
                *counted = kept.replace(Counted::default());
            }
        },
        None => *counted = readings.gain,
    }
    readings.claim.release();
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
    }
}
