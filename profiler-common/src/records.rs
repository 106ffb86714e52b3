//! What the BPF programs send through the ring. Every record starts with its kind.

use bytemuck::{Pod, Zeroable};

use crate::counts::{Count, CountKey};
use crate::walk::Walk;

pub const STACK: u32 = 1;
pub const PIECE: u32 = 2;
pub const COPY: u32 = 3;
pub const CGROUP: u32 = 4;

/// The most frames that the kernel gives of its own stack, unless a sysctl is changed.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// Stacks are copied a page at a time, since one absent page fails a whole read.
pub const PIECE_BYTES: usize = 4096;
/// The most pages in one copy.
pub const MAX_PIECES: u32 = 128;
/// No further name is added to a cgroup's path once it has this many bytes.
pub const CGROUP_PATH_BYTES: usize = 1024;
/// A sample's cgroup was sent at most 2 to this power nanoseconds before it: 34 seconds.
pub const CGROUP_RESEND_BITS: u32 = 35;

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

/// One page of a copied stack. A copy's pieces precede its [`CopyRecord`], in rising order.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PieceRecord {
    pub kind: u32,
    pub cpu: u32,
    /// The time of the sample, which tells one copy's pieces from those of an abandoned one.
    pub time: u64,
    pub address: u64,
    pub bytes: [u8; PIECE_BYTES],
}

/// A sample whose walk missed a mapping or a page of rules, for the daemon to finish.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CopyRecord {
    pub kind: u32,
    pub cpu: u32,
    pub generation: u32,
    /// Non-zero for a 32-bit process, of which only the leaf is wanted.
    pub is_32_bit: u32,
    /// With the user frames walked so far.
    pub key: CountKey,
    pub count: Count,
    pub walk: Walk,
    /// Where the main thread's stack starts. `/proc/PID/stat` has it too, and exec changes it.
    pub start_stack: u64,
}

const _: () = assert!(size_of::<StackRecord>() == 16);
const _: () = assert!(size_of::<CopyRecord>() == 160 + size_of::<Walk>());
