//! The maps whose values the daemon shares, and the constants that it sets. Most sizes of 1 are
//! placeholders, which the daemon replaces as it loads the object.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{self, ArrayOfMaps};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, PerfEventArray, RingBuf};
use profiler_common::Place;
use profiler_common::config::{Config, Control};
use profiler_common::counts::{Count, CountKey, ProcessKey, Ticks};
use profiler_common::probe::ACCOUNTS;
use profiler_common::records::Counted;
use profiler_common::tables::{MAX_SEGMENTS, PageEntry, ProcessEntry, SEGMENT_WORDS};
use profiler_common::thread_labels::{Layout, Text};

/// For a hash map that only the daemon writes. Before Linux 6.1, a timer can use only preallocated ones.
pub const ON_DEMAND: u32 = match cfg!(feature = "baseline") {
    true => 0,
    false => BPF_F_NO_PREALLOC,
};

#[unsafe(no_mangle)]
pub static CONFIG: Config = bytemuck::zeroed();

/// Reads a field of [`CONFIG`].
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: the field is valid. The read is volatile so that the compiler does not use the
        // zero that the loader replaces.
        unsafe { core::ptr::read_volatile(&raw const crate::maps::CONFIG.$($field).+) }
    };
}
pub(crate) use config;

#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By source, and then by generation.
#[map]
pub static TICKS: PerCpuArray<Ticks> = PerCpuArray::with_max_entries(2 * ACCOUNTS, 0);

#[map]
pub static COUNTS_0: HashMap<CountKey, Count> = HashMap::with_max_entries(1, 0);

#[map]
pub static COUNTS_1: HashMap<CountKey, Count> = HashMap::with_max_entries(1, 0);

/// All [records](profiler_common::records) for the daemon.
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(1, 0);

/// Ids of stacks and paths that the daemon has, each in the slot that its high bits pick. An id
/// that another one pushes out is merely sent again.
#[map]
pub static SEEN: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static PROCESSES: HashMap<ProcessKey, ProcessEntry> = HashMap::with_max_entries(1, 0);

/// The pages of rules that are loaded, by their first place.
#[map]
pub static PAGES: HashMap<Place, PageEntry> = HashMap::with_max_entries(1, 0);

/// The tables that [`PROCESSES`] and [`PAGES`] point into.
#[btf_map]
pub static ARENA: ArrayOfMaps<Segment, { MAX_SEGMENTS as usize }> = ArrayOfMaps::new();

pub type Segment = btf_maps::Array<u64, { SEGMENT_WORDS as usize }, { BPF_F_MMAPABLE as usize }>;

pub const RULE_CACHE_BITS: u32 = 13;

/// Recent rows as `[place ^ row, row]`, shared by all CPUs without a lock: a torn entry matches no
/// place. A file's rules never change and its id is never reused, so no entry goes stale.
#[map]
pub static RULE_CACHE: Array<[u64; 2]> = Array::with_max_entries(1 << RULE_CACHE_BITS, 0);

/// A mark for each process id.
#[map]
pub static SCOPE: Array<[u8; 8]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By the number of a tracepoint that stands for a system call: non-zero if it is wanted.
#[map]
pub static WANTED_SYSCALLS: Array<u8> = Array::with_max_entries(1, 0);

/// By thread id in the host's PID namespace, the waiting threads that the next scan is to take again.
#[map]
pub static RETAKE: HashMap<u32, u8> = HashMap::with_max_entries(1, ON_DEMAND);

/// By thread id and by source, what the group has counted for a thread since its last sample.
#[map]
pub static COUNTED: HashMap<u32, Counted> = HashMap::with_max_entries(1, 0);

/// Where the labels of threads are, by the identity of a program's file or the key of one run of it.
#[map]
pub static LAYOUTS: HashMap<u64, Layout> = HashMap::with_max_entries(1, 0);

/// The keys of the labels that are wanted, unless all are.
#[map]
pub static LABEL_KEYS: HashMap<Text, u8> = HashMap::with_max_entries(1, 0);

/// A map for each member of the group, with its event on each CPU.
macro_rules! members {
    ($($name:ident)*) => {
        $(
            #[map]
            pub static $name: PerfEventArray<u32> = PerfEventArray::new(0);
        )*
    };
}
members!(MEMBER_0 MEMBER_1 MEMBER_2 MEMBER_3 MEMBER_4 MEMBER_5 MEMBER_CLOCK);
