//! Builds the profile of a finished window, on a thread of its own: kernel symbols are slow to
//! read, and what the caller does with a window is not the loop's concern.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use profiler_common::{Ending, FileId, Place};
use rustc_hash::FxHashMap;

use super::Status;
use super::draft::{Draft, Indexed};
use super::labels::Labeller;
use crate::inspect::KernelNames;
use crate::kernel::side_band::Symbol;
use crate::kernel::trim_heap;
use crate::process::Cgroup;
use crate::profile::{Builder, Event, Frame, FrameId, Header, Ledger, Module, Profile, Sample};

pub type OnWindow = Box<dyn FnMut(Profile, Status) + Send>;

/// Windows that may wait here. If the caller is slower still, the loop waits and ticks are lost.
const MAX_WAITING: usize = 4;
const MAX_KERNEL_FRAMES: usize = 20_000;

/// A window with all that is needed to seal it.
pub struct Finished {
    pub draft: Draft,
    /// For each of the draft's places, and [`Place::UNKNOWN`].
    pub frames: FxHashMap<Place, Arc<Frame>>,
    pub programs: FxHashMap<FileId, Arc<Module>>,
    pub cgroups: FxHashMap<u64, Arc<Cgroup>>,
    /// Changes to the kernel's code since the window before.
    pub symbols: Vec<Symbol>,
    /// Without its ledger.
    pub status: Status,
}

pub struct Sealer {
    windows: mpsc::SyncSender<Finished>,
    thread: JoinHandle<()>,
}

impl Sealer {
    pub fn start(kernel: KernelNames, labeller: Labeller, mut on_window: OnWindow) -> Result<Self> {
        let (windows, receiver) = mpsc::sync_channel::<Finished>(MAX_WAITING);
        let mut state = State {
            kernel,
            kernel_frames: FxHashMap::default(),
            labeller,
        };
        let seal_all = move || {
            let mut ledger = Ledger::default();
            for mut finished in receiver {
                let profile = state.seal(&finished);
                ledger.add(&profile.header.ledger);
                finished.status.ledger = ledger.clone();
                finished.status.warnings.extend(state.labeller.warning());
                on_window(profile, std::mem::take(&mut finished.status));
                drop(finished);
                trim_heap();
            }
        };
        crate::failpoint::check("start a thread")?;
        let thread = thread::Builder::new().name("sealer".into()).spawn(seal_all);
        let thread = thread.context("cannot start the sealer's thread")?;
        Ok(Self { windows, thread })
    }

    pub fn send(&self, window: Finished) -> Result<()> {
        self.windows
            .send(window)
            .map_err(|_| anyhow!("the sealer panicked"))
    }

    /// Returns once every window has been handed over.
    pub fn finish(self) -> Result<()> {
        drop(self.windows);
        self.thread
            .join()
            .map_err(|_| anyhow!("the sealer panicked"))
    }
}

struct State {
    kernel: KernelNames,
    kernel_frames: FxHashMap<u64, Arc<Frame>>,
    labeller: Labeller,
}

impl State {
    fn seal(&mut self, finished: &Finished) -> Profile {
        self.follow_kernel(&finished.symbols);
        let draft = &finished.draft;
        let mut builder = Builder::default();
        let labels: Vec<_> = (draft.tasks.iter())
            .map(|(task, exe)| {
                let program = exe.and_then(|exe| finished.programs.get(&exe));
                let cgroup = finished.cgroups.get(&task.cgroup);
                (self.labeller).labels(task, program.map(Arc::as_ref), cgroup.map(Arc::as_ref))
            })
            .map(|labels| builder.labels(labels))
            .collect();

        let root_first = |stack: Indexed| draft.callers[stack.callers].iter().rev().copied();
        let (mut user_ids, mut kernel_ids) = (FxHashMap::default(), FxHashMap::default());
        let mut stack: Vec<FrameId> = Vec::new();
        for (key, &(count, value)) in &draft.samples {
            stack.clear();
            if key.ending.is_cut() {
                stack.push(builder.frame(Frame::truncated().into()));
            }
            if key.ending != Ending::KernelOnly || key.kernel.leaf == 0 {
                for place in root_first(key.user).chain([key.user.leaf]).map(Place) {
                    let frame = || builder.frame(Arc::clone(&finished.frames[&place]));
                    stack.push(*user_ids.entry(place).or_insert_with(frame));
                }
            }
            let calls = root_first(key.kernel).map(|address| address.wrapping_sub(1));
            for address in calls.chain((key.kernel.leaf != 0).then_some(key.kernel.leaf)) {
                let frame = || builder.frame(self.kernel_frame(address));
                stack.push(*kernel_ids.entry(address).or_insert_with(frame));
            }
            let stack = builder.stack(&stack);
            builder.add(Sample {
                stack,
                labels: labels[key.task],
                count,
                value,
            });
        }
        builder.finish(Header {
            event: Event::default(),
            period: draft.period,
            start: draft.start,
            duration: Duration::from_nanos(draft.ended.unwrap_or(draft.began) - draft.began),
            ledger: draft.ledger.clone(),
        })
    }

    fn follow_kernel(&mut self, symbols: &[Symbol]) {
        for symbol in symbols {
            match *symbol {
                Symbol::Added {
                    address,
                    length,
                    ref name,
                } => self.kernel.register(address, length, name),
                Symbol::Removed { address } => self.kernel.unregister(address),
            }
        }
        if self.kernel.refresh() || self.kernel_frames.len() > MAX_KERNEL_FRAMES {
            self.kernel_frames.clear();
        }
    }

    fn kernel_frame(&mut self, address: u64) -> Arc<Frame> {
        let frame = self.kernel_frames.entry(address);
        Arc::clone(frame.or_insert_with(|| self.kernel.name(address).into()))
    }
}
