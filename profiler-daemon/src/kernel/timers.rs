//! A timer on each CPU, which runs the `tick` program.
//!
//! The kernel does not give a CPU its events back when it returns from being offline, and goes on
//! reporting a timer's first period after a change. So in both cases a timer is replaced.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::ioctls;

use super::{now, perf};
use crate::failpoint;

pub struct Timers {
    timers: BTreeMap<u32, Timer>,
    pub frequency: u32,
}

struct Timer {
    event: OwnedFd,
    /// The time of the last look at it, and for how long it had run by then.
    seen: (u64, u64),
}

fn checked(step: &'static str, call: impl FnOnce() -> i32) -> io::Result<()> {
    failpoint::check(step)?;
    (call() >= 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

impl Timer {
    fn start(&self) -> io::Result<()> {
        // SAFETY: the request takes flags, by value.
        checked("start a timer", || unsafe {
            ioctls::ENABLE(self.event.as_raw_fd(), 0)
        })
    }

    fn nanoseconds_run(&self) -> u64 {
        let mut bytes = [0; 8];
        rustix::io::read(&self.event, &mut bytes).map_or(0, |_| u64::from_ne_bytes(bytes))
    }

    fn is_running(&mut self) -> bool {
        let (time, run) = (now(), self.nanoseconds_run());
        let (then, before) = std::mem::replace(&mut self.seen, (time, run));
        // Each reading interrupts the CPU, so a second is made only in doubt.
        run.saturating_sub(before) > (time - then) / 16 * 15 || self.nanoseconds_run() > run
    }
}

impl Timers {
    /// They do not run yet.
    pub(super) fn open(cpus: &[u32], frequency: u32, program: BorrowedFd) -> Result<Self> {
        let timers = BTreeMap::new();
        let mut all = Self { timers, frequency };
        for &cpu in cpus {
            all.timers
                .extend(all.timer(cpu, program)?.map(|timer| (cpu, timer)));
        }
        Ok(all)
    }

    /// In nanoseconds.
    pub fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    fn timer(&self, cpu: u32, program: BorrowedFd) -> Result<Option<Timer>> {
        let mut attributes = perf::software(abi::PERF_COUNT_SW_CPU_CLOCK);
        attributes.__bindgen_anon_1.sample_period = self.period();
        attributes.set_disabled(1);
        let Some(event) = perf::open(&mut attributes, cpu)? else {
            return Ok(None);
        };
        // SAFETY: the request takes a descriptor, by value.
        let attach = || unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) };
        checked("attach a timer", attach)
            .with_context(|| format!("cannot attach the BPF program to CPU {cpu}"))?;
        let seen = (now(), 0);
        Ok(Some(Timer { event, seen }))
    }

    /// Starts one more. Returns false if its CPU has gone again.
    pub(super) fn add(&mut self, cpu: u32, program: BorrowedFd) -> Result<bool> {
        let Some(timer) = self.timer(cpu, program)? else {
            return Ok(false);
        };
        timer.start().context("cannot start a timer")?;
        self.timers.insert(cpu, timer);
        Ok(true)
    }

    /// Closes those whose CPU is offline, or has been. Returns whether there were any.
    pub(super) fn close_stopped(&mut self) -> bool {
        let before = self.timers.len();
        self.timers.retain(|_, timer| timer.is_running());
        self.timers.len() < before
    }

    pub fn start(&self) -> Result<()> {
        (self.timers.values().try_for_each(Timer::start)).context("cannot start the timers")
    }

    /// No tick begins after this. Closing would not do: a forked child may hold the descriptors.
    pub fn stop(&self) -> Result<()> {
        // SAFETY: the request takes flags, by value.
        let disable = |timer: &Timer| unsafe { ioctls::DISABLE(timer.event.as_raw_fd(), 0) };
        let stop = |timer| checked("stop a timer", || disable(timer));
        (self.timers.values().try_for_each(stop)).context("cannot stop the timers")
    }

    pub fn cpus(&self) -> Vec<u32> {
        self.timers.keys().copied().collect()
    }
}
