//! Everything that talks to the kernel: BPF programs and maps, perf events and their rings.
//! The daemon's unsafe code is here.
//!
//! Every kernel object is owned by a descriptor, and nothing is pinned. So a failed start, a stop
//! and a crash all release everything.
#![allow(unsafe_code)]

mod accounts;
pub mod btf;
mod generations;
pub mod host;
mod maps;
mod memory;
mod perf;
mod programs;
mod ring;
mod scope;
pub mod side_band;
mod sizes;
mod syscalls;
mod tables;
mod timers;

use std::time::Duration;

use anyhow::Result;

pub use accounts::{group_id, peer_groups, user_id};
pub use generations::{Barrier, Generations};
pub use memory::{keep_heap_trim, own_vdso, release_code, trim_heap};
pub use perf::online_cpus;
pub use ring::{Record, Ring, StackCopy};
pub use scope::{Marks, Scope};
pub use side_band::SideBand;
pub use sizes::Sizes;
pub use syscalls::{inode_generation, now, raise_descriptor_limit, restore_descriptor_limit};
pub use tables::Tables;
pub use timers::Timers;

use programs::Programs;

/// The kernel's side of one recording. Nothing is sampled until the timers start.
pub struct Sampler {
    pub timers: Timers,
    pub side_band: SideBand,
    pub ring: Ring,
    pub generations: Generations,
    pub tables: Tables,
    /// Present where the scope is a set of processes.
    pub marks: Option<Marks>,
    pub sizes: Sizes,
    /// Whether the ring brings the kernel's own walks in place of copies of stacks.
    pub only_frame_pointers: bool,
    programs: Programs,
}

impl Sampler {
    /// `window` is how often the caller would like to drain. Maps shrink toward a quarter of `memory`.
    pub fn open(
        frequency: u32,
        window: Duration,
        scope: &Scope,
        memory: Option<u64>,
    ) -> Result<Self> {
        host::require()?;
        let cpus = online_cpus()?;
        let sizes = Sizes::new(frequency, cpus.len(), window, scope, memory)?;
        let only_frame_pointers = host::version_that_locks_up().is_some();
        let mut programs = Programs::load(&sizes, scope, only_frame_pointers)?;
        let sampler = Self {
            timers: Timers::open(&cpus, frequency, programs.tick()?)?,
            side_band: SideBand::open(&cpus, sizes.side_band_bytes)?,
            ring: Ring::new(programs.take("RING")?, sizes.ring_bytes)?,
            generations: Generations::new(&mut programs)?,
            tables: Tables::new(&mut programs, &sizes)?,
            marks: scope.apply(&mut programs, &sizes)?,
            sizes,
            only_frame_pointers,
            programs,
        };
        // The loader has just freed its copy of the kernel's BTF.
        trim_heap();
        Ok(sampler)
    }

    /// Gives a timer and a ring to each CPU that has come online since the last call, at the time
    /// `since`, and closes those of CPUs that went. Returns an estimate of the ticks that were missed.
    pub fn follow_cpus(&mut self, since: u64) -> Result<u64> {
        let mut has_changed = self.timers.close_stopped();
        let (running, mut missed) = (self.timers.cpus(), 0);
        self.side_band.keep_only(&running);
        let online = online_cpus().unwrap_or_default();
        for &cpu in online
            .iter()
            .filter(|cpu| running.binary_search(cpu).is_err())
        {
            self.generations.note_new_timers()?;
            let ring = self.side_band.add(cpu);
            match ring.and_then(|()| self.timers.add(cpu, self.programs.tick()?)) {
                Ok(false) => {}
                Ok(true) => {
                    tracing::info!("CPU {cpu} has come online, and is sampled");
                    // Nothing says when it came, so that is taken to have been halfway.
                    (has_changed, missed) = (true, missed + (now() - since) / 2);
                }
                Err(error) => {
                    tracing::warn!("CPU {cpu} is not sampled: {error:#}");
                    missed += now() - since;
                }
            }
        }
        if has_changed {
            self.side_band.note_gap(since);
        }
        Ok(missed / self.timers.period())
    }

    /// Flips the generations. All ticks of the new one are at `frequency`, if that can be had.
    pub fn flip(&mut self, frequency: u32) -> Result<()> {
        if frequency != self.timers.frequency {
            match Timers::open(&self.timers.cpus(), frequency, self.programs.tick()?) {
                Ok(new) => {
                    std::mem::replace(&mut self.timers, new).stop()?;
                    self.generations.note_new_timers()?;
                    self.generations.flip()?;
                    return self.timers.start();
                }
                Err(error) => tracing::warn!("cannot change the frequency: {error:#}"),
            }
        }
        self.generations.flip()
    }

    /// Ticks a second, on all CPUs together.
    pub fn rate(&self) -> u64 {
        u64::from(self.timers.frequency) * self.timers.cpus().len() as u64
    }

    /// Passes the programs' debug messages on to the log, if they are on.
    pub fn flush_log(&mut self) {
        self.programs.flush_log();
    }

    pub fn perf_events(&self) -> usize {
        self.timers.cpus().len() + self.side_band.descriptors().count()
    }

    /// The memory of the maps and the rings, as the kernel reports it.
    pub fn bytes(&self) -> u64 {
        let rings = self.side_band.descriptors().count() * self.sizes.side_band_mapping();
        self.programs.map_bytes + rings as u64
    }
}
