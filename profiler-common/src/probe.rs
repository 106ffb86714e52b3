//! Tells a program which source ran it.

use bytemuck::{Pod, Zeroable};

/// The most sources in one recording.
pub const MAX_SOURCES: u32 = 16;
/// The scheduler serves both `wall` and `off-cpu`, and so has accounts of its own after those of
/// the sources: for threads that block, and for those that are preempted.
pub const BLOCKED: u32 = MAX_SOURCES;
pub const PREEMPTED: u32 = MAX_SOURCES + 1;
/// And one for the waits that are [chosen](crate::waits) as they end.
pub const CHOSEN_WAITS: u32 = MAX_SOURCES + 2;
pub const ACCOUNTS: u32 = MAX_SOURCES + 3;

/// A wait has flags in place of a tracepoint, above all their numbers. The thread's cgroup was
/// throttled while it waited for a CPU.
pub const THROTTLED: u16 = 1 << 15;
/// The thread was in an interruptible or idle sleep, unlike one that waits for a disk or a kernel lock.
pub const ASLEEP: u16 = 1 << 14;

/// System calls have numbers below this.
pub const SYSTEM_CALLS: u32 = 1024;
/// The places in which one source counts its threads' events toward their next samples.
pub const PROGRESS_SLOTS: u32 = 4096;

/// What fired: a source, and the number of one of the recording's tracepoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    pub source: u16,
    pub tracepoint: u16,
}

impl Probe {
    #[inline(always)]
    pub fn of(source: u32) -> Self {
        Self {
            source: source as u16,
            tracepoint: 0,
        }
    }

    #[inline(always)]
    pub fn with_flags(self, tracepoint: u16) -> Self {
        Self { tracepoint, ..self }
    }

    pub fn has(self, flag: u16) -> bool {
        self.tracepoint & flag != 0
    }

    pub fn is_wait(self) -> bool {
        u32::from(self.source) >= BLOCKED
    }

    /// Whether it is of a wait that goes on, and whose end will be sent.
    pub fn begins_wait(self) -> bool {
        matches!(self.source.into(), BLOCKED | PREEMPTED)
    }
}

/// What a program with a [`Cookie`] is attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    PerfEvent,
    Tracepoint,
    Uprobe,
}

impl Attachment {
    pub const COUNT: u32 = 3;
}

/// The word that is kept with each attachment of a program: a [`Probe`] and flags.
#[derive(Clone, Copy, Debug)]
pub struct Cookie(pub u64);

impl Cookie {
    /// It fires once a period, so a longer gap means missed ticks, and it cannot flood.
    pub const TIMER: u64 = 1 << 32;
    /// The kernel may take its counter away for part of the time.
    pub const HARDWARE: u64 = 1 << 33;
    /// It fires at each event, and the program picks some of each thread.
    pub const EVERY: u64 = 1 << 34;
    /// It fires at each system call, whose number is to be added to the probe's tracepoint.
    pub const SYSTEM_CALL: u64 = 1 << 35;

    /// It is on an allocator, and has a [`Call`](crate::allocations::Call) in place of a tracepoint.
    pub const ALLOCATOR: u64 = 1 << 36;

    /// Further flags, which tell a CPU's event from the one that it replaces.
    pub fn with_serial(serial: u64) -> u64 {
        // A prime, so that it differs however many CPUs are numbered between the two.
        (serial % 2039) << 37
    }

    /// Further flags, for a source that has no period.
    pub fn at_frequency(frequency: u32) -> u64 {
        u64::from(frequency) << 48
    }

    #[inline(always)]
    pub fn frequency(self) -> u64 {
        self.0 >> 48
    }

    pub fn new(probe: Probe, flags: u64) -> Self {
        Self(flags | u64::from(probe.tracepoint) << 16 | u64::from(probe.source))
    }

    #[inline(always)]
    pub fn probe(self) -> Probe {
        Probe {
            source: self.0 as u16,
            tracepoint: (self.0 >> 16) as u16,
        }
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}
