//! One run of a program for one source: its moment, its generation, and that source's accounts.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::counts::Ticks;
use profiler_common::probe::{ACCOUNTS, Cookie};

use crate::atomic::add;
use crate::maps::{CONTROL, TICKS, config};

/// By source.
#[map]
static PACES: PerCpuArray<Pace> = PerCpuArray::with_max_entries(ACCOUNTS, 0);

/// What one source remembers on one CPU from one firing to the next.
#[repr(C)]
pub struct Pace {
    /// The cookie of the perf event to which the next four fields belong.
    event: u64,
    last_tick: u64,
    counter: u64,
    enabled: u64,
    running: u64,
    /// When the token bucket will be full again.
    full_at: u64,
}

pub struct Firing {
    pub time: u64,
    pub generation: u32,
    /// This CPU's. Programs that nest share it, so it is only changed by [`add`].
    pub ticks: &'static mut Ticks,
    pace: &'static mut Pace,
}

impl Firing {
    /// Nothing, unless the recording is on.
    #[inline(always)]
    pub fn begin(source: u32) -> Option<Self> {
        // SAFETY: the helper takes no arguments. It comes first, so that the time covers all lookups.
        let time = unsafe { bpf_ktime_get_ns() };
        let control = CONTROL.get(0).filter(|control| control.is_on != 0)?;
        // SAFETY: the field is valid. It is read once: the counts, the ledger and any record of
        // this firing all go to this generation.
        let generation = u32::from(unsafe { (&raw const control.generation).read_volatile() });
        let (ticks, pace) = (
            TICKS.get_ptr_mut(2 * source + generation)?,
            PACES.get_ptr_mut(source)?,
        );
        // SAFETY: both are values of maps.
        let (ticks, pace) = unsafe { (&mut *ticks, &mut *pace) };
        Some(Self {
            time,
            generation,
            ticks,
            pace,
        })
    }

    /// Forgets the readings of an event that this one has replaced.
    #[inline(always)]
    pub fn follow(&mut self, event: Cookie) {
        let pace = &mut *self.pace;
        if core::mem::replace(&mut pace.event, event.0) != event.0 {
            (pace.last_tick, pace.counter, pace.enabled, pace.running) = (0, 0, 0, 0);
        }
    }

    /// The kernel skips a timer's program, and counts that nowhere, while any process on this CPU
    /// is inside a map system call or another such program. Pauses of a virtual machine look the same.
    #[inline(always)]
    pub fn count_missed(&mut self, period: u64) {
        let last = core::mem::replace(&mut self.pace.last_tick, self.time);
        if last != 0 {
            let periods = (self.time - last + period / 2).checked_div(period);
            // A restart drops up to a period, for which the ticks that follow make up.
            let has_restarted = CONTROL.get(0).is_some_and(|it| last < it.timers_restarted);
            let expected = 1 + u64::from(has_restarted);
            self.ticks.missed += periods.unwrap_or(0).saturating_sub(expected);
        }
    }

    /// What a counter has gained since it last fired.
    #[inline(always)]
    pub fn advance(&mut self, counter: u64) -> u64 {
        counter.saturating_sub(core::mem::replace(&mut self.pace.counter, counter))
    }

    /// What a counter's period stands for, given its times so far.
    #[inline(always)]
    pub fn scale(&mut self, period: u64, enabled: u64, running: u64) -> u64 {
        const FRACTION_BITS: u32 = 12;
        let enabled = enabled.wrapping_sub(core::mem::replace(&mut self.pace.enabled, enabled));
        let running = running.wrapping_sub(core::mem::replace(&mut self.pace.running, running));
        match (enabled << FRACTION_BITS).checked_div(running) {
            Some(ratio) if ratio > 1 << FRACTION_BITS => {
                self.ticks.scaled += 1;
                period.wrapping_mul(ratio) >> FRACTION_BITS
            }
            _ => period,
        }
    }

    /// Takes a token from the source's bucket, if it has one.
    #[inline(always)]
    pub fn may_sample(&mut self) -> bool {
        let full_at = self.pace.full_at.max(self.time) + config!(flood_interval);
        let may = full_at <= self.time + config!(flood_savings);
        if may {
            self.pace.full_at = full_at;
        }
        may
    }

    #[inline(always)]
    pub fn end_as_idle(self) {
        add(&mut self.ticks.idle, 1);
        self.end();
    }

    /// Adds the time that it took.
    #[inline(always)]
    pub fn end(self) {
        // SAFETY: the helper takes no arguments.
        let took = unsafe { bpf_ktime_get_ns() } - self.time;
        add(&mut self.ticks.nanoseconds, took);
    }
}
