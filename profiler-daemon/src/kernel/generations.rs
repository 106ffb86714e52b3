//! Drains counts without a race: flip the generation, wait at the barrier, then take the old one.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData, PerCpuArray};
use profiler_common::counts::{Count, CountKey, Ticks};

use super::maps::{Plain, map_data};
use super::programs::Programs;
use super::syscalls;
use crate::failpoint;

/// The counters of a [`Ticks`], to add them up alike.
type Counters = [u64; size_of::<Ticks>() / 8];

pub struct Generations {
    selector: Array<MapData, u32>,
    counts: [Map; 2],
    ticks: PerCpuArray<MapData, Plain<Counters>>,
    /// What each generation's counters held at its last drain. They are never reset.
    drained: [Counters; 2],
    /// As the programs read it: the generation, and above that a count of changes of timers.
    selected: u32,
}

impl Generations {
    pub(super) fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            selector: programs.take("GENERATION")?.try_into()?,
            counts: [programs.take("COUNTS_0")?, programs.take("COUNTS_1")?],
            ticks: programs.take("TICKS")?.try_into()?,
            drained: Default::default(),
            selected: 0,
        })
    }

    /// The generation that ticks go to now.
    pub fn current(&self) -> u32 {
        self.selected & 1
    }

    /// Ticks that have already begun still write to the old generation, until a [`Barrier`] passes.
    pub fn flip(&mut self) -> Result<()> {
        self.select(self.selected ^ 1)
    }

    /// Keeps the gap before a new timer's first tick from counting as missed ticks.
    pub(super) fn note_new_timers(&mut self) -> Result<()> {
        self.select(self.selected.wrapping_add(2))
    }

    fn select(&mut self, selected: u32) -> Result<()> {
        const FAILED: &str = "cannot switch the generation of counts";
        failpoint::check("flip").context(FAILED)?;
        self.selected = selected;
        self.selector.set(0, selected, 0).context(FAILED)
    }

    /// How long the program has run, up to now.
    pub fn time_in_kernel(&self) -> Result<Duration> {
        let of = |generation| Ok(bytemuck::cast::<_, Ticks>(self.total(generation)?).nanoseconds);
        Ok(Duration::from_nanos(
            [0, 1].map(of).into_iter().sum::<Result<u64>>()?,
        ))
    }

    fn total(&self, generation: u32) -> Result<Counters> {
        let cpus = (self.ticks.get(&generation, 0)).context("cannot read the ledger")?;
        let add = |sum: Counters, cpu: &Plain<Counters>| std::array::from_fn(|i| sum[i] + cpu.0[i]);
        Ok(cpus.iter().fold(Counters::default(), add))
    }

    /// Takes all of the generation before the last flip.
    pub fn drain(&mut self) -> Result<(Ticks, Vec<(CountKey, Count)>)> {
        failpoint::check("drain")?;
        let old = self.current() ^ 1;
        let map = map_data(&self.counts[old as usize])?.fd().as_fd();
        // SAFETY: the BPF object declares the map with these types, from the same crate.
        let counts = unsafe { syscalls::take_all(map) }.context("cannot drain the counts")?;

        let total = self.total(old)?;
        let before = std::mem::replace(&mut self.drained[old as usize], total);
        let ticks: Counters = std::array::from_fn(|i| total[i] - before[i]);
        Ok((bytemuck::cast(ticks), counts))
    }
}

/// Waits until every BPF program that is running has ended.
///
/// The kernel does that, by an RCU grace period, before it returns from any write to a map of maps.
/// `membarrier` would too, but is refused on hosts with `nohz_full`.
#[derive(Clone)]
pub struct Barrier(Arc<[OwnedFd; 2]>);

impl Barrier {
    pub(super) fn new() -> Result<Self> {
        let inner = syscalls::create_array(None).context("cannot create a BPF array")?;
        failpoint::check("create the barrier")?;
        let outer =
            syscalls::create_array(Some(inner.as_fd())).context("cannot create a map of maps")?;
        Ok(Self(Arc::new([outer, inner])))
    }

    /// Takes some milliseconds.
    pub fn wait(&self) -> Result<()> {
        let [outer, inner] = &*self.0;
        syscalls::store_map(outer.as_fd(), inner.as_fd())
            .context("cannot wait for the BPF programs")
    }
}
