//! Everything that talks to the kernel: BPF programs and maps, perf events and their rings.
//! Most of the daemon's unsafe code is here.
//!
//! Every kernel object is owned by a descriptor, and nothing is pinned. So a failed start, a stop
//! and a crash all release everything.
#![allow(unsafe_code)]

mod accounts;
mod allocator_probes;
mod arena;
mod assembly;
mod attach;
pub mod btf;
pub mod cgroups;
mod clock;
mod copies;
pub mod cpu_time;
mod diagnostic;
mod dither;
mod exclusions;
mod features;
mod generations;
mod group;
pub mod host;
mod layouts;
mod limits;
mod lockup;
mod maps;
mod memory;
mod perf;
pub mod plan;
mod preemption;
mod programs;
mod resumption;
mod ring;
mod runtimes;
mod sampler;
mod sampling;
mod scan;
mod scope;
pub mod side_band;
mod sizes;
mod syscalls;
mod tables;
mod timers;
mod triggers;
mod trim;

pub use accounts::{group_id, peer_groups, user_id};
pub use allocator_probes::{AllocatorProbe, AllocatorProbes, pause_before_exec};
pub use clock::now;
pub use copies::StackCopy;
pub use exclusions::Exclusions;
pub use generations::{Barrier, Drained, Generations};
pub use layouts::Layouts;
pub use limits::{raise_descriptor_limit, restore_limits};
pub use memory::own_vdso;
pub use perf::{can_count, online_cpus};
pub use ring::{Record, Ring};
pub use runtimes::RuntimeTable;
pub use sampler::Sampler;
pub use sampling::{MAX_LAYOUTS, Owner, Sampling, Scope, ThreadLabels};
pub use scan::Retake;
pub use scope::Marks;
pub use side_band::SideBand;
pub use sizes::Sizes;
pub use syscalls::inode_generation;
pub use tables::Tables;
pub use timers::Timers;
pub use trim::{keep_heap_trim, release_code, trim_heap};
