//! How large each map and ring is. They follow the number of ticks a second, within fixed limits.

use anyhow::{Context, Result, bail};
use profiler_common::allocations::MAX_BLOCKS;
use profiler_common::config::{SCAN_SLOT, TRIGGER_SLOTS};
use profiler_common::probe::PROGRESS_SLOTS;
use profiler_common::runtimes::RuntimeEntry;
use profiler_common::tables::{MAX_SEGMENTS, SEGMENT_WORDS};
use rustix::param::page_size;

use super::Sampling;
use super::host::Diagnostic;
use super::plan::Kind;
use super::resumption::WaitSampling;
use crate::failpoint;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// An entry of a map of counts, with its bucket.
const COUNT_BYTES: u64 = 224;
const PROGRESS_BYTES: u64 = 32;
const WAIT_BYTES: u64 = 96;
const WAITER_BYTES: u64 = 168;
const EXCLUSION_BYTES: u64 = 96;
const CALL_BYTES: u64 = 136;
const BLOCK_BYTES: u64 = 88;
const RUNTIME_BYTES: u64 = size_of::<RuntimeEntry>() as u64 + 72;
const COUNTED_BYTES: u64 = 144;
/// The threads that can be waiting, or have counts kept for them.
const THREADS: u32 = 32_768;
/// What the ring needs for a burst whose stacks are all copied.
const BURST_BYTES: u64 = 16 * MIB;
/// Each slot of a CPU's working memory, and the maps whose size is fixed.
const SCRATCH_BYTES: u64 = 28 * KIB;
const OTHER_BYTES: u64 = 2 * MIB;
/// What the maps leave to the processes if they can, and what they must.
const LEFT_BYTES: u64 = 57 * MIB;
const LEAST_LEFT_BYTES: u64 = 48 * MIB;

/// Lets tests shrink maps until they overflow, as in `counts=8,ring=4096`. Not a stable setting.
const OVERRIDE: &str = "PROFILER_TEST_SIZES";

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Entries in each generation of counts.
    pub counts: u32,
    /// The same, as drains are planned for. Tests shrink only the map, so that it overflows.
    pub planned_counts: u32,
    pub ring_bytes: u32,
    /// A power of two.
    pub seen: u32,
    pub processes: u32,
    /// The most processes whose runtimes the programs are told of.
    pub runtimes: u32,
    pub pages: u32,
    pub arena_words: u32,
    pub copy_pages_per_tick: u32,
    /// The process ids that can be marked as targets.
    pub marks: u32,
    /// For each CPU; a power of two.
    pub side_band_bytes: usize,
    /// Of scratch space, for each CPU.
    pub slots: u32,
    pub progress: u32,
    pub waits: u32,
    /// The waits that one scan can take again.
    pub retakes: u32,
    /// The threads whose waits are chosen.
    pub waiters: u32,
    pub exclusions: u32,
    /// The threads whose calls of allocators are followed, and the sampled blocks that are held.
    pub allocating: u32,
    pub blocks: u32,
    pub counted: u32,
    /// Whether the map of runtimes is preallocated.
    is_baseline: bool,
}

impl Sizes {
    /// With a limit on `memory`, the largest shrink until all fit in a quarter of it, if they can.
    pub fn new(
        sampling: &Sampling,
        choosing: &WaitSampling,
        cpus: usize,
        memory: Option<u64>,
        is_baseline: bool,
    ) -> Result<Self> {
        let (plan, frequency) = (&sampling.plan, sampling.plan.frequency);
        let rate = sampling.rate(frequency, cpus);
        let per_window = (rate as f64 * sampling.window.as_secs_f64() * 1.25) as u64;
        let ticks = u64::from(frequency) * cpus as u64;
        // Without a limit this is `record`, whose command starts in code that has no table yet.
        let least_ring = if plan.may_burst() || memory.is_none() {
            BURST_BYTES
        } else {
            // Room for a few of the largest copies from each CPU.
            (cpus as u64 * MIB).clamp(2 * MIB, 4 * MIB)
        };
        let when = |is_needed, size: u32| if is_needed { size } else { 1 };
        let counts = per_window.clamp(1024, (rate / 4).clamp(16_384, 262_144));
        let mut sizes = Self {
            counts: counts as u32,
            planned_counts: 0,
            ring_bytes: (ticks * 8 * KIB)
                .clamp(least_ring, 32 * MIB)
                .next_power_of_two() as u32,
            seen: 1 << 16,
            processes: 2048,
            runtimes: 8192,
            pages: 8192,
            arena_words: MAX_SEGMENTS * SEGMENT_WORDS,
            copy_pages_per_tick: 32,
            marks: if sampling.scope.has_marks() {
                pid_limit()
            } else {
                8
            },
            side_band_bytes: (if cpus <= 16 { 512 } else { 128 } * KIB) as usize,
            slots: match plan.has(|kind| kind.has_uprobes() || matches!(kind, Kind::Tracepoints(_)))
            {
                true => TRIGGER_SLOTS.end,
                false => when(plan.follows_switches(), SCAN_SLOT + 1),
            },
            progress: when(
                plan.period.is_some() || plan.has(|kind| matches!(kind, Kind::Counter(_))),
                PROGRESS_SLOTS * plan.sources.len() as u32,
            ),
            waits: when(plan.has(Kind::takes_waits), THREADS),
            // The baseline programs would replace a part of a user stack with none of it.
            retakes: if is_baseline || !plan.has(Kind::takes_waits) {
                0
            } else {
                THREADS
            },
            waiters: when(choosing.hook.is_some(), THREADS),
            exclusions: when(sampling.limited_sources != 0, THREADS / 2),
            allocating: when(plan.has(Kind::is_memory), THREADS / 2),
            blocks: when(plan.has(Kind::is_memory), MAX_BLOCKS),
            counted: when(!plan.group.is_empty(), THREADS * plan.sources.len() as u32),
            is_baseline,
        };
        if let Some(memory) = memory {
            // A capture in the daemon shares the limit with others, and meets less code.
            if !sampling.is_lasting() {
                sizes.arena_words /= 2;
            }
            let spare = memory.saturating_sub(LEFT_BYTES);
            // With many CPUs, scratch space alone can take the quarter, and bursts still need room.
            let smallest_ring = if plan.may_burst() { spare / 24 } else { 0 };
            let smallest_ring = smallest_ring.clamp(MIB, BURST_BYTES / 2);
            while sizes.bytes(cpus) > (memory / 4).min(spare)
                && sizes.halve_largest(cpus, rate, smallest_ring)
            {}
            let needed = sizes.bytes(cpus) + LEAST_LEFT_BYTES;
            if needed > memory {
                bail!(Diagnostic {
                    fatal: true,
                    problem: format!(
                        "the kernel's maps for {cpus} CPUs at {frequency} Hz do not fit in --max-memory"
                    ),
                    fix: format!(
                        "Raise it to {}MiB, or lower the frequency",
                        needed.div_ceil(MIB)
                    ),
                });
            }
        }
        sizes.planned_counts = sizes.counts;
        if failpoint::fires("write to the ring") {
            sizes.ring_bytes = page_size() as u32;
        }
        if let Ok(list) = std::env::var(OVERRIDE) {
            sizes
                .apply(&list)
                .with_context(|| format!("wrong {OVERRIDE}"))?;
        }
        Ok(sizes)
    }

    /// What one CPU's side-band ring takes, with its page of control.
    pub fn side_band_mapping(&self) -> usize {
        self.side_band_bytes + page_size()
    }

    /// Of the counts, the ring, the arena and the side-band rings.
    fn parts(&self, cpus: usize) -> [u64; 4] {
        [
            2 * u64::from(self.counts) * COUNT_BYTES,
            self.ring_bytes.into(),
            8 * u64::from(self.arena_words),
            (cpus * self.side_band_mapping()) as u64,
        ]
    }

    /// An estimate of all that the kernel will hold.
    fn bytes(&self, cpus: usize) -> u64 {
        let threads = u64::from(self.waits) * WAIT_BYTES + u64::from(self.counted) * COUNTED_BYTES;
        let threads = threads + u64::from(self.progress) * PROGRESS_BYTES;
        let threads = threads + u64::from(self.waiters) * WAITER_BYTES;
        let threads = threads + u64::from(self.exclusions) * EXCLUSION_BYTES;
        let threads = threads
            + u64::from(self.allocating) * CALL_BYTES
            + u64::from(self.blocks) * BLOCK_BYTES;
        let scratch = cpus as u64 * u64::from(self.slots) * SCRATCH_BYTES;
        let preallocated = u64::from(self.is_baseline) * u64::from(self.runtimes) * RUNTIME_BYTES;
        self.parts(cpus).iter().sum::<u64>() + OTHER_BYTES + threads + scratch + preallocated
    }

    /// Returns false once each is as small as it may be.
    fn halve_largest(&mut self, cpus: usize, rate: u64, smallest_ring: u64) -> bool {
        let can_shrink = [
            u64::from(self.counts / 2) >= (rate / 4).max(1024),
            u64::from(self.ring_bytes / 2) >= smallest_ring,
            // It is of no use with fewer than four segments.
            self.arena_words > 4 * SEGMENT_WORDS,
            self.side_band_bytes > page_size().max(32 << 10),
        ];
        let parts = self.parts(cpus);
        match (0..4)
            .filter(|&at| can_shrink[at])
            .max_by_key(|&at| parts[at])
        {
            Some(0) => self.counts /= 2,
            Some(1) => self.ring_bytes /= 2,
            Some(2) => self.arena_words /= 2,
            Some(_) => self.side_band_bytes /= 2,
            None => return false,
        }
        true
    }

    fn apply(&mut self, list: &str) -> Result<()> {
        for item in list.split(',') {
            let (name, size) = item.split_once('=').context("expected NAME=SIZE")?;
            let size = size.parse::<u32>()?.min(1 << 30);
            match name {
                "counts" => self.counts = size,
                "ring" => self.ring_bytes = size.max(page_size() as u32).next_power_of_two(),
                "seen" => self.seen = size.next_power_of_two(),
                "processes" => self.processes = size,
                "waits" => (self.waits, self.waiters) = (size, size),
                "pages" => self.pages = size,
                "arena" => self.arena_words = size.min(self.arena_words),
                "copy" => self.copy_pages_per_tick = size,
                "side-band" => {
                    self.side_band_bytes = (size as usize).max(2 * page_size()).next_power_of_two()
                }
                _ => bail!("nothing is called {name}"),
            }
        }
        Ok(())
    }
}

fn pid_limit() -> u32 {
    const KERNEL_LIMIT: u32 = 1 << 22;
    super::host::sysctl("pid_max").map_or(KERNEL_LIMIT, |limit| limit as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::plan::{Counter, Plan};
    use crate::kernel::resumption::Hook;

    /// As for a capture, or for the timer alone. It asks no kernel.
    fn sizes_of(sampling: &Sampling, cpus: usize, memory: u64, is_baseline: bool) -> Result<Sizes> {
        let run_queue = sampling.plan.source_of(|it| matches!(it, Kind::RunQueue));
        let choosing = WaitSampling {
            off_cpu: None,
            run_queue,
            hook: run_queue.map(|_| Hook::Tracepoint),
            warning: None,
        };
        Sizes::new(sampling, &choosing, cpus, Some(memory), is_baseline)
    }

    fn sizes(frequency: u32, cpus: usize, memory: u64) -> Result<Sizes> {
        sizes_of(&Sampling::always_on(frequency), cpus, memory, false)
    }

    #[test]
    fn maps_grow_with_the_cpus_and_stay_within_a_quarter_of_the_limit() {
        let all = [1, 2, 16, 64, 192, 512].map(|cpus| (cpus, sizes(19, cpus, 256 * MIB).unwrap()));
        for (cpus, sizes) in all {
            assert!(sizes.bytes(cpus) <= 64 * MIB, "{cpus}: {sizes:?}");
            // A second of ticks fits, so a drain is never urgent.
            assert!(sizes.counts as usize >= 19 * cpus, "{cpus}: {sizes:?}");
        }
        assert!(all.is_sorted_by_key(|(_, sizes)| sizes.counts));
        assert!(all[5].1.ring_bytes > all[0].1.ring_bytes);
    }

    #[test]
    fn each_kind_of_capture_fits_beside_the_daemon_and_in_the_units_locked_memory() {
        let unit = include_str!("../../../deploy/profiler.service");
        let setting = unit.split_once("LimitMEMLOCK=").unwrap().1;
        let locked = setting.split_once('M').unwrap().0.parse::<u64>().unwrap() * MIB;
        let faults = Kind::Counter(Counter::ALL[5]);
        let tracepoints = Kind::Tracepoints(Vec::new());
        let waits = [Kind::Wall, Kind::OffCpu, Kind::RunQueue];
        for kind in waits
            .into_iter()
            .chain([Kind::Timer, Kind::Heap, faults, tracepoints])
        {
            let mut plan = Plan::timer(99);
            plan.sources[0].kind = kind;
            let capture = Sampling {
                plan: plan.into(),
                window: std::time::Duration::from_secs(1),
                flood_rate: Sampling::BRIEF_RATE,
                ..Sampling::always_on(99)
            };
            for cpus in [2, 16, 64, 256] {
                let daemon = sizes(19, cpus, 256 * MIB).unwrap();
                let sizes = sizes_of(&capture, cpus, 256 * MIB, false).unwrap();
                let all = daemon.bytes(cpus) + sizes.bytes(cpus) + LEFT_BYTES;
                // A capture is refused if it leaves under 8 MiB to nine tenths of the limit.
                assert!(all < 222 * MIB, "{cpus}: {sizes:?}");
                let has_room = !capture.plan.may_burst() || u64::from(sizes.ring_bytes) >= 8 * MIB;
                assert!(has_room, "{cpus}: {sizes:?}");
                let rings = cpus * (daemon.side_band_mapping() + 4 * sizes.side_band_mapping());
                assert!(rings as u64 <= locked, "{cpus}: {sizes:?}");

                // On Linux 5.10, maps are locked memory too.
                let baseline = |it| sizes_of(it, cpus, 256 * MIB, true).unwrap();
                let both = [&Sampling::always_on(19), &capture].map(|it| baseline(it).bytes(cpus));
                assert!(
                    both[0] + both[1] + LEFT_BYTES < 222 * MIB,
                    "{cpus}: {both:?}"
                );
                assert!(both[0] + both[1] <= locked, "{cpus}: {both:?}");
            }
        }
    }

    #[test]
    fn a_limit_that_the_smallest_maps_would_fill_is_refused_with_one_that_will_do() {
        let refusal = sizes(999, 512, 64 * MIB).unwrap_err().to_string();
        let advised = refusal
            .split_once("Raise it to ")
            .unwrap()
            .1
            .split_once("MiB")
            .unwrap()
            .0;
        assert!(
            sizes(999, 512, advised.parse::<u64>().unwrap() * MIB).is_ok(),
            "{refusal}"
        );
    }
}
