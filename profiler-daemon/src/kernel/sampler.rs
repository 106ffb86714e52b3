//! All that one recording holds in the kernel.

use anyhow::{Context, Result};

use super::features::Features;
use super::group::Group;
use super::plan::Kind;
use super::programs::Programs;
use super::resumption::{Hook, WaitSampling};
use super::sampling::{Sampling, ThreadLabels};
use super::scan::{Retake, Scanner};
use super::triggers::Triggers;
use super::{
    AllocatorProbes, Exclusions, Generations, Layouts, Marks, Ring, RuntimeTable, SideBand, Sizes,
    Tables, Timers, host, lockup, now, online_cpus,
};

/// The kernel's side of one recording. Nothing is sampled until it is started.
pub struct Sampler {
    pub timers: Timers,
    pub side_band: SideBand,
    pub ring: Ring,
    pub generations: Generations,
    pub tables: Tables,
    /// Present where the scope is a set of processes.
    pub marks: Option<Marks>,
    /// Present where thread labels are read, until the caller takes it.
    pub layouts: Option<Layouts>,
    /// Present until the caller takes it.
    pub exclusions: Option<Exclusions>,
    /// Present where memory is sampled, until the caller takes it.
    pub allocators: Option<AllocatorProbes>,
    pub sizes: Sizes,
    /// Whether the ring brings the kernel's own walks in place of copies of stacks.
    pub only_frame_pointers: bool,
    pub sampling: Sampling,
    group: Group,
    triggers: Triggers,
    missed_hits: u64,
    scanner: Scanner,
    choosing: WaitSampling,
    programs: Programs,
}

impl Sampler {
    /// Maps shrink toward a quarter of `memory`.
    pub fn open(mut sampling: Sampling, memory: Option<u64>) -> Result<Self> {
        host::require()?;
        let only_frame_pointers = lockup::risk().is_some();
        if only_frame_pointers {
            sampling.thread_labels = ThreadLabels::None;
        }
        let (cpus, plan) = (online_cpus()?, &sampling.plan);
        let any_cpu = *cpus.first().context("no CPU is online")?;
        let is_baseline = Features::of_kernel()?.is_baseline;
        let choosing = WaitSampling::new(&sampling, only_frame_pointers)?;
        let sizes = Sizes::new(&sampling, &choosing, cpus.len(), memory, is_baseline)?;
        let mut programs = Programs::load(&sampling, &sizes, &choosing, only_frame_pointers)?;
        Ok(Self {
            triggers: Triggers::attach(plan, any_cpu, &mut programs)?,
            timers: Timers::open(&cpus, plan, plan.frequency, programs.tick())?,
            group: Group::open(&cpus, &plan.group, &mut programs)?,
            side_band: SideBand::open(&cpus, sizes.side_band_bytes)?,
            ring: Ring::new(programs.take("RING")?, sizes.ring_bytes)?,
            generations: Generations::new(&mut programs, plan)?,
            tables: Tables::new(&mut programs, &sizes)?,
            marks: sampling.scope.apply(&mut programs, &sizes)?,
            layouts: Layouts::new(&mut programs, &sampling.thread_labels)?,
            exclusions: Some(Exclusions::new(&mut programs)?),
            allocators: AllocatorProbes::new(plan, &programs)?,
            missed_hits: 0,
            choosing,
            scanner: Scanner::new(&mut programs)?,
            sampling,
            sizes,
            only_frame_pointers,
            programs,
        })
    }

    /// There is only one to be had, and none where the programs may not read a process's memory.
    pub fn runtime_table(&mut self) -> Result<Option<RuntimeTable>> {
        let table = RuntimeTable::new(
            &mut self.programs,
            &self.sizes,
            self.generations.control.clone(),
        )?;
        Ok((!self.only_frame_pointers).then_some(table))
    }

    pub fn start(&mut self) -> Result<()> {
        self.generations.tell(|control| control.is_on = 1);
        self.timers.start()?;
        self.scan(&Retake::default()).map(drop)
    }

    /// No sample begins after this.
    pub fn stop(&mut self) -> Result<()> {
        self.generations.tell(|control| control.is_on = 0);
        self.timers.stop()
    }

    /// Starts to look for the waiting threads that the caller has not been told of, and those in
    /// `retake`. Returns false if that must wait for an earlier scan.
    pub fn scan(&mut self, retake: &Retake) -> Result<bool> {
        if !self.sampling.plan.has(Kind::takes_waits) || self.scanner.is_busy() {
            return Ok(false);
        }
        (self.generations).tell(|control| control.retake_before = retake.before);
        let threads = &retake.threads[..retake.threads.len().min(self.sizes.retakes as usize)];
        (self.scanner.start(threads, &mut self.programs)).map(|()| true)
    }

    pub fn set_heap_doublings(&mut self, doublings: u8) {
        (self.generations).tell(|control| control.heap_doublings = doublings);
    }

    /// Whether a wait of `off-cpu` is sent only at its end, unless a scan finds it.
    pub fn chooses_off_cpu(&self) -> bool {
        self.choosing.off_cpu.is_some()
    }

    /// Why waits may be missing.
    pub fn warnings(&self) -> Vec<String> {
        let lasting = self.choosing.warning.clone();
        lasting.into_iter().chain(self.scanner.warning()).collect()
    }

    /// The hits of tracepoints since the last call for which the kernel did not run the program.
    pub fn take_missed_hits(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.missed_hits, self.triggers.missed_hits());
        self.missed_hits.saturating_sub(before)
    }

    /// Gives a timer and a ring to each CPU that has come online since the last call, at the time
    /// `since`, and closes those of CPUs that went. Returns an estimate of the ticks that were missed.
    pub fn follow_cpus(&mut self, since: u64) -> Result<u64> {
        let mut has_changed = self.timers.close_stopped();
        let (running, mut missed) = (self.timers.cpus(), 0);
        self.side_band.keep_only(&running);
        self.group.keep_only(&running);
        let online = online_cpus().unwrap_or_default();
        for &cpu in online
            .iter()
            .filter(|cpu| running.binary_search(cpu).is_err())
        {
            let ready = self.side_band.add(cpu).and_then(|()| self.group.add(cpu));
            match ready.and_then(|()| self.timers.add(cpu, self.programs.tick())) {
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
            let (cpus, plan) = (self.timers.cpus(), &self.sampling.plan);
            match Timers::open(&cpus, plan, frequency, self.programs.tick()) {
                Ok(new) => {
                    std::mem::replace(&mut self.timers, new).stop()?;
                    self.generations.flip()?;
                    return self.timers.start();
                }
                Err(error) => tracing::warn!("cannot change the frequency: {error:#}"),
            }
        }
        self.generations.flip()
    }

    /// Call it at [`Timers::next_restart`].
    pub fn restart_timers(&mut self) -> Result<()> {
        (self.generations).tell(|control| control.timers_restarted = u64::MAX);
        let restarted = self.timers.restart();
        (self.generations).tell(|control| control.timers_restarted = now());
        restarted
    }

    /// Ticks a second, on all CPUs together.
    pub fn rate(&self) -> u64 {
        (self.sampling).rate(self.timers.frequency, self.timers.cpus().len())
    }

    /// Passes the programs' debug messages on to the log, if they are on.
    pub fn flush_log(&mut self) {
        self.programs.flush_log();
    }

    pub fn perf_events(&self) -> usize {
        let sampling = self.timers.perf_events() + self.triggers.perf_events();
        let kprobes = usize::from(matches!(self.choosing.hook, Some(Hook::Kprobe(_))));
        sampling + kprobes + self.group.perf_events() + self.side_band.descriptors().count()
    }

    /// The memory of the maps and the rings, as the kernel reports it.
    pub fn bytes(&self) -> u64 {
        let rings = self.side_band.descriptors().count() * self.sizes.side_band_mapping();
        self.programs.map_bytes + self.tables.arena_bytes() + rings as u64
    }
}

/// A scan goes on for as long as it is told that the recording does.
impl Drop for Sampler {
    fn drop(&mut self) {
        self.generations.tell(|control| control.is_on = 0);
    }
}
