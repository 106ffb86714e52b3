//! Labels that a program sets on its threads: where they lie in its memory, and how they are sent.

use bytemuck::{Pod, Zeroable};

use crate::counts::{ProcessKey, mix};

/// The most labels of one sample.
pub const MAX_LABELS: usize = 16;
/// Keys and values are cut at this length.
pub const TEXT_BYTES: usize = 64;
/// A sample's labels were sent at most 2 to this power nanoseconds before it: one second.
pub const RESEND_BITS: u32 = 30;
/// The id of labels for which there was no room. Every other id is odd.
pub const LOST: u64 = 2;

/// For [`Config::thread_labels`](crate::config::Config): labels are read, whatever their keys.
pub const ALL_KEYS: u32 = 1;
/// Only those whose keys are in the `LABEL_KEYS` map.
pub const CHOSEN_KEYS: u32 = 2;

/// The `custom-labels` ABI, in the main program.
pub const CUSTOM: u32 = 1;
/// The same in a library, where the loader picks the offset from the thread pointer.
pub const CUSTOM_LIBRARY: u32 = 2;
/// Go's pprof labels up to 1.23, in a map.
pub const GO_MAP: u32 = 3;
/// And since 1.24, in a slice.
pub const GO_SLICE: u32 = 4;

/// The thread-local variables of a program's first files lie nearer than this to the thread pointer.
pub const MAX_THREAD_OFFSET: u64 = 4 << 20;

/// The way from a thread to its labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Its key in the map. It is checked as a [`PageEntry`](crate::tables::PageEntry)'s is.
    pub owner: u64,
    /// From the thread pointer to the variable that points at the set or the goroutine. Without
    /// cgo, Go on arm64 has none, and this is 0.
    pub thread_offset: i64,
    /// For a library: the addresses of the word in which the loader puts that offset, and of the
    /// ABI's version.
    pub offset_address: u64,
    pub version_address: u64,
    pub kind: u32,
    /// The offsets of these fields of Go's runtime.
    pub g_m: u32,
    pub g_labels: u32,
    pub m_curg: u32,
}

/// The key of a layout that holds for one run of a program, and for its forks.
#[inline(always)]
pub fn run_key(program: u64, start_stack: u64) -> u64 {
    mix(program, start_stack)
}

/// Where this kernel keeps what tells one version of one file from all others.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FileOffsets {
    pub task_files: u32,
    pub files_table: u32,
    pub table_files: u32,
    pub mm_exe_file: u32,
    pub file_inode: u32,
    pub inode_super: u32,
    pub inode_number: u32,
    pub inode_generation: u32,
    pub inode_size: u32,
    pub inode_seconds: u32,
    pub inode_nanoseconds: u32,
    pub super_device: u32,
}

/// Bytes, padded with zeros.
pub type Text = [u64; TEXT_BYTES / 8];

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    /// After [`spell_key`].
    pub key: Text,
    pub value: Text,
    /// One more than [`TEXT_BYTES`] for a value that was cut.
    pub value_bytes: u64,
}

/// The labels that an id stands for, in one process. They follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct LabelsRecord {
    pub kind: u32,
    /// Non-zero if the thread may have more.
    pub has_more: u32,
    pub id: u64,
    pub process: ProcessKey,
}

/// Puts `_` for each of eight bytes that a query cannot spell, other than zeros. It has no branch,
/// for the verifier's sake.
#[inline(always)]
pub fn spell_key(word: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    const HIGH: u64 = 0x80 * EACH;
    let low = word & !HIGH;
    let from = |first: u8| low + u64::from(0x80 - first) * EACH;
    let within = |first: u8, last: u8| from(first) & !from(last + 1);
    let plain = !from(1) | within(b'-', b'9') | within(b'A', b'Z') | within(b'a', b'z');
    let kept = ((plain & !word & HIGH) >> 7) * 0xff;
    (word & kept) | ((u64::from(b'_') * EACH) & !kept)
}

const _: () = assert!(size_of::<Layout>() == 48);
const _: () = assert!(size_of::<Label>() == 136);
const _: () = assert!(size_of::<LabelsRecord>() == 32);
