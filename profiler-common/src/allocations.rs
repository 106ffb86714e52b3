//! The allocators' functions that `heap` and `alloc` probe, and the records of sampled blocks.

use bytemuck::{Pod, Zeroable};

/// The bytes that a sample stands for at first, unless its block is larger.
pub const DEFAULT_PERIOD: u64 = 128 << 10;
/// The period doubles for each so many sampled blocks that are held, which bounds their number.
pub const BLOCKS_PER_DOUBLING: usize = 4096;
pub const MAX_BLOCKS: u32 = 1 << 16;

/// What a probed function does with its arguments. It stands in place of a probe's tracepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call(pub u16);

impl Call {
    /// `operator new`, which may throw. A return probe would then end the program, so its return
    /// instructions have probes instead. It is first, to outrank any other name for its code.
    pub const NEW: Self = Self(0);
    /// These have return probes. Each takes its arguments as the function of that name does.
    pub const MALLOC: Self = Self(1);
    pub const CALLOC: Self = Self(2);
    pub const MEMALIGN: Self = Self(3);
    pub const POSIX_MEMALIGN: Self = Self(4);
    pub const REALLOC: Self = Self(5);
    pub const REALLOCARRAY: Self = Self(6);
    pub const MMAP: Self = Self(7);
    pub const MREMAP: Self = Self(8);
    pub const FREE: Self = Self(9);
    pub const MUNMAP: Self = Self(10);
    /// Go counts a span that a thread has taken. Its free bytes are the second argument.
    pub const GO_SPAN: Self = Self(11);
    /// HotSpot reports a thread's new buffer, or an object too large for one. The bytes are the third.
    pub const JAVA_BUFFER: Self = Self(12);
    /// A return instruction of [`Self::NEW`].
    pub const END_OF_NEW: Self = Self(13);
    /// A return probe. No file has such a place.
    pub const RETURN: Self = Self(14);

    #[inline(always)]
    pub fn has_return_probe(self) -> bool {
        (Self::MALLOC..=Self::MREMAP).contains(&self)
    }

    pub fn releases(self) -> bool {
        self == Self::FREE || self == Self::MUNMAP
    }

    /// Whether a collector frees what it allocates, unseen.
    #[inline(always)]
    pub fn is_managed(self) -> bool {
        self == Self::GO_SPAN || self == Self::JAVA_BUFFER
    }
}

/// The block of a sample. A runtime's buffer has neither an address nor a size.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// Its id in the host's PID namespace.
    pub process: u32,
    /// Non-zero if it may be released in parts.
    pub is_mapping: u16,
    /// Non-zero if the thread is at the return address of the call.
    pub has_returned: u16,
}

/// A sampled block is freed, or any addresses are unmapped.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ReleaseRecord {
    pub kind: u32,
    pub process: u32,
    pub address: u64,
    /// 0 for a block that is freed.
    pub length: u64,
}
