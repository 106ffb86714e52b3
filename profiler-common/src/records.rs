//! What the BPF programs send through the ring. Every record starts with its kind.

use bytemuck::{Pod, Zeroable};

use crate::allocations::Block;
use crate::arch::Registers;
use crate::counts::{Count, CountKey};
use crate::waits::Chosen;
use crate::walk::{Counting, Walk};

pub const STACK: u32 = 1;
pub const PIECE: u32 = 2;
/// A [`SampleRecord`] whose walk is yet to be finished.
pub const COPY: u32 = 3;
pub const CGROUP: u32 = 4;
/// A [`SampleRecord`] whose walk is finished. Its unused last fields are not sent.
pub const SAMPLE: u32 = 5;
pub const CHUNK: u32 = 6;
pub const RESUMED: u32 = 7;
/// A [`LabelsRecord`](crate::thread_labels::LabelsRecord).
pub const LABELS: u32 = 8;
/// Names that a runtime sends in a form of its own. The second word is one of its places.
pub const CODE: u32 = 9;
pub const INTERPRETED: u32 = 10;
/// A [`FrameRecord`](crate::runtimes::FrameRecord).
pub const FRAME: u32 = 11;
/// An [`InterpretedRecord`], and then pairs of a frame pointer and its
/// [note](crate::runtimes::Walker::note), by rising address.
pub const NOTES: u32 = 12;
pub const LAUNCH: u32 = 13;
/// A [`ReleaseRecord`](crate::allocations::ReleaseRecord).
pub const RELEASE: u32 = 14;

/// The most frames that the kernel gives of its own stack, unless a sysctl is changed.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// Stacks are copied a page at a time, since one absent page fails a whole read.
pub const PIECE_BYTES: usize = 4096;
/// The most pages in one copy.
pub const MAX_PIECES: u32 = 128;
/// The unit in which a stack is compared with the one before it, and the most that are.
pub const CHUNK_BYTES: usize = 512;
pub const MAX_CHUNKS: u32 = 256;
/// A chunk is sent again, changed or not, after 2 to this power nanoseconds: a second.
pub const CHUNK_RESEND_BITS: u32 = 30;
/// The most counters in a group.
pub const MAX_COUNTERS: usize = 6;
/// No further name is added to a cgroup's path once it has this many bytes.
pub const CGROUP_PATH_BYTES: usize = 1024;
/// A sample's cgroup was sent at most 2 to this power nanoseconds before it: 34 seconds.
pub const CGROUP_RESEND_BITS: u32 = 35;

/// A process has forked, or has executed a program.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LaunchRecord {
    pub kind: u64,
    /// Stands for the program's file, and is marked as seen.
    pub program: u64,
}

/// A cgroup. The names in its path follow, innermost first, each ending in a NUL.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupRecord {
    pub kind: u32,
    /// Non-zero if the names reach the root.
    pub is_whole: u32,
    pub id: u64,
}

/// The callers of a stack that the daemon does not know yet. They follow, innermost first.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StackRecord {
    pub kind: u32,
    /// Non-zero if the frames are kernel addresses rather than places.
    pub is_kernel: u32,
    pub id: u64,
}

/// One page of a copied stack. A copy's pieces precede its [`SampleRecord`], in rising order.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PieceRecord {
    pub kind: u32,
    pub slot: u32,
    /// The time of the sample, which tells one copy's pieces from those of an abandoned one.
    pub time: u64,
    pub address: u64,
    pub bytes: [u8; PIECE_BYTES],
}

/// Part of a stack that differs from what its slot sent last. It takes the place of the chunk whose
/// address is the same modulo [`MAX_CHUNKS`] chunks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ChunkRecord {
    pub kind: u32,
    pub slot: u32,
    /// Of the sample.
    pub time: u64,
    pub address: u64,
    /// Zero if the bytes could not be read.
    pub is_present: u64,
    pub words: [u64; CHUNK_BYTES / 8],
}

/// Precedes the copy of a stack. The words of [`Target::interpreted`](crate::walk::Target) follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct InterpretedRecord {
    pub kind: u32,
    pub slot: u32,
    pub time: u64,
    pub counting: Counting,
}

/// What a group has counted for one thread, and the nanoseconds for which it should have and did.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counted {
    pub counts: [u64; MAX_COUNTERS],
    pub enabled: u64,
    pub running: u64,
}

/// One sample, the start of a wait, or a chosen wait that has ended.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SampleRecord {
    pub kind: u32,
    pub cpu: u32,
    /// The scratch space in which it was taken, numbered over all CPUs.
    pub slot: u32,
    /// [`NO_GENERATION`] for a wait that a scan has found.
    pub generation: u32,
    /// Non-zero for a 32-bit process, of which only the leaf is wanted.
    pub is_32_bit: u32,
    /// Of a wait: the thread's id in the host's PID namespace.
    pub thread: u32,
    /// With the user frames walked so far.
    pub key: CountKey,
    /// If a scan found the wait and knows when it began, that is its first time.
    pub count: Count,
    /// By event, for the account of [chosen waits](crate::probe::CHOSEN_WAITS).
    pub chosen: [Chosen; 2],
    /// For `heap` and `alloc`.
    pub block: Block,
    /// Since the thread's previous sample.
    pub counted: Counted,
    pub registers: Registers,
    pub walk: Walk,
    /// Where the main thread's stack starts. `/proc/PID/stat` has it too, and exec changes it.
    pub start_stack: u64,
    /// The addresses of the copy, if it was sent in chunks; else equal.
    pub chunks: [u64; 2],
}

/// A scan may sleep, so no barrier waits for it.
pub const NO_GENERATION: u32 = 2;

/// The end of a thread's wait.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ResumedRecord {
    pub kind: u32,
    /// As in [`SampleRecord`].
    pub thread: u32,
    pub time: u64,
}

const _: () = assert!(size_of::<StackRecord>() == 16);
const _: () = assert!(core::mem::offset_of!(SampleRecord, counted) == 240);
