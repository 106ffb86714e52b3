//! What a recording samples on, with every name resolved.

use std::fs::File;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;
use profiler_common::probe::Probe;

use crate::profile::Event;

#[derive(Clone, Debug)]
pub struct Plan {
    /// A [`Probe`]'s source is an index into these.
    pub sources: Vec<Source>,
    /// Of timers, and of counters that have no period.
    pub frequency: u32,
    /// Events from one sample to the next; for a timer, nanoseconds.
    pub period: Option<u64>,
    /// Read together at each sample.
    pub group: Vec<Counter>,
    /// Each one's name, and its place among the words of the kernel's registers.
    pub registers: Vec<(&'static str, usize)>,
    /// A [`Probe`]'s tracepoint is an index into these. The first stands for none.
    pub tracepoints: Vec<Option<Arc<str>>>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub event: Event,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Timer,
    /// A timer for the threads that run, and the scheduler for all others.
    Wall,
    OffCpu,
    RunQueue,
    Heap,
    Alloc,
    Counter(Counter),
    Tracepoints(Vec<Tracepoint>),
    /// A file, and offsets in it.
    Uprobes(Arc<File>, Vec<u64>),
}

#[derive(Clone, Debug)]
pub struct Tracepoint {
    pub name: Arc<str>,
    /// The kernel's.
    pub id: u64,
    /// Its index in [`Plan::tracepoints`].
    pub number: u16,
    /// It fires for every system call, and the call's number is added to its own.
    pub is_for_calls: bool,
}

/// Something that perf events count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub name: &'static str,
    pub is_hardware: bool,
    pub(super) config: u32,
}

impl Counter {
    pub const CLOCK: Self = Self::new("cpu-clock", false, abi::PERF_COUNT_SW_CPU_CLOCK);
    pub const CYCLES: Self = Self::new("cycles", true, abi::PERF_COUNT_HW_CPU_CYCLES);
    pub const INSTRUCTIONS: Self = Self::new("instructions", true, abi::PERF_COUNT_HW_INSTRUCTIONS);
    pub const ALL: [Self; 7] = [
        Self::CLOCK,
        Self::CYCLES,
        Self::INSTRUCTIONS,
        Self::new("cache-misses", true, abi::PERF_COUNT_HW_CACHE_MISSES),
        Self::new("branch-misses", true, abi::PERF_COUNT_HW_BRANCH_MISSES),
        Self::new("page-faults", false, abi::PERF_COUNT_SW_PAGE_FAULTS),
        Self::new(
            "context-switches",
            false,
            abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
        ),
    ];

    const fn new(name: &'static str, is_hardware: bool, config: u32) -> Self {
        Self {
            name,
            is_hardware,
            config,
        }
    }
}

impl Kind {
    pub fn has_timer(&self) -> bool {
        matches!(self, Self::Timer | Self::Wall)
    }

    /// Whether it follows the waits that go on, and so needs scans.
    pub fn takes_waits(&self) -> bool {
        matches!(self, Self::Wall | Self::OffCpu)
    }

    /// Whether all of its samples are of waits.
    pub fn counts_waits(&self) -> bool {
        matches!(self, Self::OffCpu | Self::RunQueue)
    }

    pub fn is_memory(&self) -> bool {
        matches!(self, Self::Heap | Self::Alloc)
    }

    pub fn has_uprobes(&self) -> bool {
        self.is_memory() || matches!(self, Self::Uprobes(..))
    }

    pub fn has_waits(&self) -> bool {
        self.takes_waits() || self.counts_waits()
    }
}

impl Plan {
    /// The CPU timer alone.
    pub fn timer(frequency: u32) -> Self {
        Self {
            sources: vec![Source {
                event: Event::default(),
                kind: Kind::Timer,
            }],
            frequency,
            period: None,
            group: Vec::new(),
            registers: Vec::new(),
            tracepoints: vec![None],
        }
    }

    pub fn events(&self) -> Vec<Event> {
        (self.sources.iter().map(|source| source.event.clone())).collect()
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.sources.iter().map(|source| &source.kind)
    }

    pub fn has(&self, is_it: impl Fn(&Kind) -> bool) -> bool {
        self.kinds().any(is_it)
    }

    pub fn source_of(&self, is_it: impl Fn(&Kind) -> bool) -> Option<u32> {
        self.kinds().position(is_it).map(|at| at as u32)
    }

    /// All that a probe's sample counts for, with that probe last. One of `heap` is one of `alloc` too.
    pub fn fired_by(&self, probe: Probe) -> impl Iterator<Item = Probe> + use<> {
        let alloc = self.source_of(|kind| matches!(kind, Kind::Alloc));
        let also = alloc.filter(|_| matches!(self.kind(probe), Some(Kind::Heap)));
        also.map(Probe::of).into_iter().chain([probe])
    }

    pub fn kind(&self, probe: Probe) -> Option<&Kind> {
        self.kinds().nth(probe.source.into())
    }

    pub fn tracepoint(&self, probe: Probe) -> Option<&Arc<str>> {
        self.tracepoints
            .get(usize::from(probe.tracepoint))?
            .as_ref()
    }

    /// Whether the frequency decides how often a source fires.
    pub fn has_frequency(&self, kind: &Kind) -> bool {
        kind.has_timer() || (matches!(kind, Kind::Counter(_)) && self.period.is_none())
    }

    /// Whether samples can come far faster than any frequency.
    pub(super) fn may_burst(&self) -> bool {
        self.has(|kind| !matches!(kind, Kind::Timer))
    }

    /// Whether the scheduler's switches must be followed.
    pub(super) fn follows_switches(&self) -> bool {
        self.has(Kind::has_waits) || !self.group.is_empty()
    }

    /// The nanoseconds between a timer's ticks, at what may be a lowered frequency.
    pub fn timer_period(&self, frequency: u32) -> u64 {
        self.period.unwrap_or(1_000_000_000 / u64::from(frequency))
    }
}
