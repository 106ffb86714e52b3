//! A window before it is named: its samples as places and addresses, and its ledgers.

use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use profiler_common::counts::{Count, ProcessKey, Task, Ticks};
use profiler_common::probe::{BLOCKED, CHOSEN_WAITS, Probe};
use profiler_common::{FileId, Place, WalkEnd};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::account::Account;
use super::moment::{Counts, Moment};
use super::stacks::Stack;
use crate::budget::MemoryLimit;
use crate::kernel::Sampling;
use crate::kernel::plan::{Kind, Plan};
use crate::kernel::side_band::Symbol;
use crate::process::Cgroup;
use crate::profile::{Allocation, Hit, Labels, Release};
use crate::runtimes::RuntimeFrames;

/// A window that grows beyond this is ended early.
const MAX_BYTES: usize = 32 << 20;
/// A window that lists its samples takes no more than this, and is ended early at a quarter of it.
const MAX_HITS: u64 = 400_000;
/// Nor more than fit in this, where memory has a limit.
const MAX_HIT_BYTES: usize = 12 << 20;

/// Ticks that were alike.
#[derive(Clone, Debug, Default)]
pub struct RawSample {
    pub probe: Probe,
    pub task: Task,
    pub exe: Option<FileId>,
    pub user: Stack,
    pub kernel: Stack,
    pub walk_end: WalkEnd,
    pub count: Count,
    /// Present if it came on its own, and that matters.
    pub moment: Option<Arc<Moment>>,
    /// In place of the task's id for them, since several ids can come to the same.
    pub thread_labels: Option<Arc<Labels>>,
    /// How many waits or blocks it stands for.
    pub items: u64,
}

/// All that decides a sample's labels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    pub probe: Probe,
    pub task: Task,
    pub exe: Option<FileId>,
    pub thread_labels: Option<Arc<Labels>>,
}

/// Samples of one thread that are alike and in successive periods. Only a wait gives more than one.
pub struct HitRun {
    /// An index into [`AddressWindow::samples`].
    pub sample: usize,
    pub count: Count,
    pub moment: Arc<Moment>,
}

/// A [`Stack`], with its callers as an index into [`AddressWindow::callers`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Indexed {
    pub leaf: u64,
    pub callers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// An index into [`AddressWindow::tasks`].
    pub task: usize,
    pub user: Indexed,
    pub kernel: Indexed,
    pub walk_end: WalkEnd,
}

/// Something that is new to a window.
pub enum New {
    Place(Place),
    Program(FileId),
}

pub struct AddressWindow {
    /// Windows are numbered from 0.
    pub number: u64,
    pub start: Timestamp,
    pub plan: Arc<Plan>,
    /// Of the timers.
    pub period: u64,
    /// By the clock of samples.
    pub began: u64,
    pub ended: Option<u64>,
    /// Whether the last of its counts has been drained.
    pub is_drained: bool,
    /// Whether, after that, no walk of it is left.
    pub is_walked: bool,
    /// By source.
    pub accounts: Vec<Account>,
    pub tasks: IndexSet<Origin, FxBuildHasher>,
    pub callers: IndexSet<Arc<[u64]>, FxBuildHasher>,
    /// With the count and the summed period.
    pub samples: IndexMap<Key, (u64, u64), FxBuildHasher>,
    /// The sums of the plan's group, by index into the samples.
    pub counts: FxHashMap<usize, Counts>,
    /// The numbers of waits or blocks, likewise.
    pub items: FxHashMap<usize, u64>,
    /// The blocks of `heap`, each with its index into the samples.
    pub allocations: Vec<(usize, Allocation)>,
    pub releases: Vec<Release>,
    pub runs: Vec<HitRun>,
    /// The samples in the runs. Absent if none are kept.
    pub(super) hits: Option<u64>,
    most_hits: u64,
    most_bytes: usize,
    pub places: FxHashSet<Place>,
    /// Changes to the kernel's code while it was in progress.
    pub kernel_code: Vec<Symbol>,
    /// These three are filled in when it is finished.
    pub runtime_frames: RuntimeFrames,
    /// What runtimes say that their processes run.
    pub services: FxHashMap<ProcessKey, Arc<str>>,
    pub cgroups: FxHashMap<u64, Arc<Cgroup>>,
    bytes: usize,
}

fn most_hits(plan: &Plan, memory: MemoryLimit) -> u64 {
    let each =
        size_of::<Hit>() + (plan.registers.len() + plan.group.len()) * size_of::<(&str, u64)>();
    memory
        .bytes()
        .map_or(MAX_HITS, |_| (MAX_HIT_BYTES / each) as u64)
}

impl AddressWindow {
    pub fn new(
        number: u64,
        began: u64,
        period: u64,
        sampling: &Sampling,
        memory: MemoryLimit,
    ) -> Self {
        Self {
            number,
            start: Timestamp::now(),
            plan: Arc::clone(&sampling.plan),
            period,
            began,
            ended: None,
            is_drained: false,
            is_walked: false,
            accounts: vec![Account::default(); sampling.plan.sources.len()],
            tasks: IndexSet::default(),
            callers: IndexSet::default(),
            samples: IndexMap::default(),
            counts: FxHashMap::default(),
            items: FxHashMap::default(),
            allocations: Vec::new(),
            releases: Vec::new(),
            runs: Vec::new(),
            hits: sampling.keeps_hits.then_some(0),
            most_hits: most_hits(&sampling.plan, memory),
            most_bytes: memory.share(MAX_BYTES),
            places: FxHashSet::default(),
            kernel_code: Vec::new(),
            runtime_frames: RuntimeFrames::default(),
            services: FxHashMap::default(),
            cgroups: FxHashMap::default(),
            bytes: 0,
        }
    }

    /// By the clock of samples. It is empty while the window is in progress.
    pub fn span(&self) -> Range<u64> {
        self.began..self.ended.unwrap_or(self.began)
    }

    /// When it must be handed on, if it may wait for `deadline` nanoseconds after its end.
    pub fn due(&self, deadline: Option<u64>) -> Option<u64> {
        Some(self.ended? + deadline?)
    }

    /// An estimate.
    pub fn bytes(&self) -> usize {
        let rows = self.samples.len()
            + self.tasks.len()
            + self.counts.len()
            + self.items.len() / 4
            + self.allocations.len();
        self.bytes + rows * 100
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > self.most_bytes || self.hits > Some(self.most_hits / 4)
    }

    /// For a probe that is not a wait's.
    pub fn account(&mut self, probe: Probe) -> &mut Account {
        &mut self.accounts[usize::from(probe.source)]
    }

    /// Takes one of the kernel's accounts.
    pub fn add_ticks(&mut self, account: u32, ticks: &Ticks) {
        if !Probe::of(account).is_wait() {
            for probe in self.plan.fired_by(Probe::of(account)) {
                self.account(probe).add_ticks(ticks);
            }
            return;
        }
        for (kind, ours) in self.plan.kinds().zip(&mut self.accounts) {
            match kind {
                Kind::Wall if account != CHOSEN_WAITS => {
                    ours.add_lost_waits(ticks, Some(self.period))
                }
                Kind::OffCpu if account == BLOCKED => ours.add_lost_waits(ticks, None),
                _ => {}
            }
        }
    }

    /// Calls `note` for whatever is new to this window.
    pub fn add(&mut self, sample: RawSample, mut note: impl FnMut(New)) {
        let RawSample {
            probe,
            task,
            exe,
            count,
            ..
        } = sample;
        if self
            .hits
            .is_some_and(|hits| hits + count.samples > self.most_hits)
        {
            return self.account(probe).lose("window_full", count);
        }
        self.account(probe).record(sample.walk_end, count);

        let thread_labels = sample.thread_labels;
        let pairs = thread_labels
            .as_ref()
            .map_or(0, |labels| labels.iter().count());
        let (task, is_new) = self.tasks.insert_full(Origin {
            probe,
            task,
            exe,
            thread_labels,
        });
        // A new origin has them twice in the end, and each hit once more.
        let copies = 2 * usize::from(is_new) + self.hits.map_or(0, |_| count.samples as usize);
        self.bytes += copies * pairs * size_of::<(Arc<str>, Arc<str>)>();
        if let Some(exe) = sample.exe.filter(|_| is_new) {
            note(New::Program(exe));
        }
        let (user, is_new) = self.index(&sample.user);
        let unseen = if is_new { usize::MAX } else { 1 };
        for place in sample.user.frames().take(unseen).map(Place) {
            if self.places.insert(place) {
                note(New::Place(place));
            }
        }
        let key = Key {
            task,
            user,
            kernel: self.index(&sample.kernel).0,
            walk_end: sample.walk_end,
        };
        let entry = self.samples.entry(key);
        let (index, sums) = (entry.index(), entry.or_default());
        *sums = (sums.0 + count.samples, sums.1 + count.period);
        if sample.items > 0 {
            *self.items.entry(index).or_default() += sample.items;
        }
        if let Some(moment) = sample.moment {
            if matches!(self.plan.kind(probe), Some(Kind::Heap)) {
                let allocation = Allocation {
                    id: moment.block.0,
                    size: moment.block.1,
                    weight: count.period,
                    objects: sample.items,
                };
                self.allocations.push((index, allocation));
            }
            self.account(probe).ledger.multiplexed += u64::from(moment.is_scaled);
            self.add_moment(index, count, moment);
        }
    }

    fn add_moment(&mut self, sample: usize, count: Count, moment: Arc<Moment>) {
        if moment.counts != Counts::default() {
            let sums = self.counts.entry(sample).or_default();
            *sums = std::array::from_fn(|at| sums[at] + moment.counts[at]);
        }
        if let Some(hits) = &mut self.hits {
            *hits += count.samples;
            self.runs.push(HitRun {
                sample,
                count,
                moment,
            });
        }
    }

    /// Also returns whether the callers are new.
    fn index(&mut self, stack: &Stack) -> (Indexed, bool) {
        let (callers, is_new) = self.callers.insert_full(Arc::clone(&stack.callers));
        if is_new {
            self.bytes += 48 + size_of_val(&*stack.callers);
        }
        let leaf = stack.leaf;
        (Indexed { leaf, callers }, is_new)
    }
}
