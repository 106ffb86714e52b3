//! What the kernel counts. There are two generations: the programs write to one while the daemon
//! drains the other.

use bytemuck::{Pod, Zeroable};

use crate::probe::Probe;

/// One program in one process: ids are reused, and exec replaces everything else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessKey {
    pub start_time: u64,
    /// As the daemon's PID namespace sees it.
    pub pid: u32,
    pub exec_count: u32,
}

impl ProcessKey {
    #[inline(always)]
    pub fn mixed_into(&self, hash: u64) -> u64 {
        let who = u64::from(self.pid) << 32 | u64::from(self.exec_count);
        mix(mix(hash, who), self.start_time)
    }
}

/// A process in a cgroup, which together decide its `service`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    pub process: ProcessKey,
    /// As in [`Task`].
    pub cgroup: u64,
}

/// Who was running: all that cannot be looked up once the task is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub process: ProcessKey,
    pub tid: u32,
    pub uid: u32,
    /// The id of a [`CgroupRecord`](crate::records::CgroupRecord).
    pub cgroup: u64,
    /// The id of the labels that its program has set on it; 0 for none.
    pub labels: u64,
    /// Non-zero if its own user may not look into it: it is set-uid or undumpable or has
    /// capabilities, or may become so in the exec that it is in. Always 0 for root.
    pub is_private: u64,
    /// The process's name, which ends at its first NUL.
    pub comm: [u8; 16],
    /// The thread's name.
    pub thread: [u8; 16],
}

/// A stack. The leaf stays out of the id because it differs in nearly every sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct StackKey {
    /// A [`Place`](crate::Place) in a user stack, an address in a kernel stack; 0 for none.
    pub leaf: u64,
    /// The id under which the other frames were sent to the daemon; 0 for none.
    pub callers: u64,
}

/// Mixes a word into a hash. Callers that need an id other than 0 set the lowest bit of the result.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ (mixed >> 29)
}

/// It holds the thread's id, and a thread runs on one CPU at a time, so counting needs no atomics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CountKey {
    pub task: Task,
    pub user: StackKey,
    pub kernel: StackKey,
    /// The moment whose mappings the walk used; 0 if it used none.
    pub mappings_time: u64,
    /// The number of an [`WalkEnd`](crate::WalkEnd).
    pub walk_end: u32,
    pub probe: Probe,
}

/// Times are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    pub samples: u64,
    /// The sum of the samples' periods.
    pub period: u64,
    pub first_time: u64,
    pub last_time: u64,
}

/// One source's ticks on one CPU in one generation, since the start. What was recorded is not counted here:
/// the daemon adds up the samples that it really got, so that the ledger's balance is a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ticks {
    pub fired: u64,
    pub idle: u64,
    pub out_of_scope: u64,
    /// Lost: the map of counts was full or busy.
    pub counts_full: u64,
    /// Lost: a new stack or cgroup did not fit in the ring.
    pub ring_full: u64,
    /// Lost: the source fired more often than it may.
    pub flood: u64,
    /// Lost: the programs that it interrupted held all scratch space.
    pub nested: u64,
    /// Lost: too many threads were waiting.
    pub threads_full: u64,
    /// The sum of the periods of those that were lost.
    pub lost_value: u64,
    /// Sent through the ring: one by one, or with a copy of their stack.
    pub sent: u64,
    /// Waits whose start could not be sent, and those whose end could not.
    pub unsent: u64,
    pub unended: u64,
    /// Those whose period was scaled up, for the time in which their counter did not run.
    pub scaled: u64,
    /// Periods that passed without a tick.
    pub missed: u64,
    /// The time that the program took.
    pub nanoseconds: u64,
}

const _: () = assert!(size_of::<CountKey>() == 128);
const _: () = assert!(size_of::<Count>() == 32);
const _: () = assert!(size_of::<Ticks>() == 120);
