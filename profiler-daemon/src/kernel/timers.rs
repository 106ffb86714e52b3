//! The timers and sampled counters of each CPU, which run the `tick` program.
//!
//! The kernel does not give a CPU its events back when it returns from being offline, and goes on
//! reporting a timer's first period after a change. So in both cases they are replaced.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::perf_event_attr;
use profiler_common::probe::{Cookie, Probe};

use super::perf::{self, Attached};
use super::plan::{Counter, Kind, Plan};
use super::{host, now};
use crate::failpoint;

pub struct Timers {
    cpus: BTreeMap<u32, Cpu>,
    plan: Arc<Plan>,
    pub frequency: u32,
}

struct Cpu {
    events: Vec<Attached>,
    /// Tells whether the CPU has been offline, unless the first of the events is a timer and can.
    clock: Option<OwnedFd>,
    /// The time of the last look at it, and for how long it had run by then.
    seen: (u64, u64),
}

impl Cpu {
    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let events = self.events.iter().map(|attached| &attached.event);
        self.clock.iter().chain(events).map(AsFd::as_fd)
    }

    fn enable(&self, step: &'static str, is_on: bool) -> io::Result<()> {
        failpoint::check(step)?;
        (self.descriptors()).try_for_each(|event| perf::enable(event, is_on))
    }

    fn start(&self) -> io::Result<()> {
        self.enable("start a timer", true)
    }

    fn nanoseconds_run(&self) -> u64 {
        let mut bytes = [0; 8];
        let read = |clock| rustix::io::read(clock, &mut bytes).ok();
        let size = self.descriptors().next().and_then(read);
        size.map_or(0, |_| u64::from_ne_bytes(bytes))
    }

    fn is_running(&mut self) -> bool {
        let (time, run) = (now(), self.nanoseconds_run());
        let (then, before) = std::mem::replace(&mut self.seen, (time, run));
        // Each reading interrupts the CPU, so a second is made only in doubt.
        run.saturating_sub(before) > (time - then) / 16 * 15 || self.nanoseconds_run() > run
    }
}

impl Timers {
    /// They do not run yet. `program` is absent if the plan has nothing to run it.
    pub(super) fn open(
        cpus: &[u32],
        plan: &Arc<Plan>,
        frequency: u32,
        program: Option<BorrowedFd>,
    ) -> Result<Self> {
        let mut all = Self {
            cpus: BTreeMap::new(),
            plan: Arc::clone(plan),
            frequency,
        };
        for &cpu in cpus {
            let opened = all.open_cpu(cpu, program)?;
            all.cpus.extend(opened.map(|events| (cpu, events)));
        }
        Ok(all)
    }

    /// Of the timers, in nanoseconds.
    pub fn period(&self) -> u64 {
        self.plan.timer_period(self.frequency)
    }

    /// With the flags of its cookie.
    fn attributes(&self, kind: &Kind) -> Option<(perf_event_attr, u64)> {
        let (counter, period, flags) = match (kind, self.plan.period) {
            (Kind::Timer | Kind::Wall, _) => (Counter::CLOCK, Some(self.period()), Cookie::TIMER),
            (&Kind::Counter(it), period) if it.is_hardware => (it, period, Cookie::HARDWARE),
            (&Kind::Counter(it), _) => (
                it,
                Some(1),
                Cookie::EVERY | Cookie::at_frequency(self.frequency),
            ),
            _ => return None,
        };
        let mut attributes = perf::counting(counter);
        // The kernel refuses a frequency above its limit, which it may lower at any time.
        let most = || host::sysctl("perf_event_max_sample_rate").unwrap_or(i64::MAX);
        let frequency = || u64::from(self.frequency).min(most() as u64);
        attributes.__bindgen_anon_1.sample_period = period.unwrap_or_else(frequency);
        attributes.set_freq(period.is_none().into());
        attributes.set_disabled(1);
        Some((attributes, flags))
    }

    /// Nothing if the CPU has gone offline.
    fn open_cpu(&self, cpu: u32, program: Option<BorrowedFd>) -> Result<Option<Cpu>> {
        let mut events = Vec::new();
        for (index, source) in (0..).zip(&self.plan.sources) {
            let Some(((mut attributes, flags), program)) =
                self.attributes(&source.kind).zip(program)
            else {
                continue;
            };
            let opened = perf::open(&mut attributes, cpu).map_err(|error| match source.kind {
                Kind::Counter(it) => error.context(format!("cannot sample on {}", it.name)),
                _ => error,
            });
            let Some(event) = opened? else {
                return Ok(None);
            };
            let cookie = Cookie::new(Probe::of(index), flags);
            let attached = failpoint::check("attach a timer")
                .and_then(|()| Attached::new(event, program, cookie))
                .with_context(|| format!("cannot attach the BPF program to CPU {cpu}"))?;
            events.push(attached);
        }
        let mut clock = None;
        if !self.plan.kinds().next().is_some_and(Kind::has_timer) {
            let Some(event) = perf::open(&mut perf::counting(Counter::CLOCK), cpu)? else {
                return Ok(None);
            };
            clock = Some(event);
        }
        let seen = (now(), 0);
        Ok(Some(Cpu {
            events,
            clock,
            seen,
        }))
    }

    /// Starts those of one more CPU. Returns false if it has gone again.
    pub(super) fn add(&mut self, cpu: u32, program: Option<BorrowedFd>) -> Result<bool> {
        let Some(events) = self.open_cpu(cpu, program)? else {
            return Ok(false);
        };
        events.start().context("cannot start a timer")?;
        self.cpus.insert(cpu, events);
        Ok(true)
    }

    /// Closes those whose CPU is offline, or has been. Returns whether there were any.
    pub(super) fn close_stopped(&mut self) -> bool {
        let before = self.cpus.len();
        self.cpus.retain(|_, cpu| cpu.is_running());
        self.cpus.len() < before
    }

    pub(super) fn start(&self) -> Result<()> {
        (self.cpus.values().try_for_each(Cpu::start)).context("cannot start the timers")
    }

    /// No tick begins after this. Closing would not do: a forked child may hold the descriptors.
    pub(super) fn stop(&self) -> Result<()> {
        let stop = |cpu: &Cpu| cpu.enable("stop a timer", false);
        (self.cpus.values().try_for_each(stop)).context("cannot stop the timers")
    }

    pub fn cpus(&self) -> Vec<u32> {
        self.cpus.keys().copied().collect()
    }

    pub(super) fn perf_events(&self) -> usize {
        self.cpus.values().flat_map(Cpu::descriptors).count()
    }
}
