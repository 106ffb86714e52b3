//! Follows the processes that run one runtime with managed code, and passes questions to their readers.
//!
//! Nothing is read of a process until it has been sampled. Its first samples are copies, which wait
//! for its reader.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use profiler_common::counts::ProcessKey;
use profiler_common::runtimes::{Layouts, Walker};
use profiler_common::tables::Mapping;
use profiler_common::{Place, WalkEnd};
use rustc_hash::FxHashMap;

use super::decoder::{Decoder, LayoutOf};
use super::inspector::SharedInspector;
use super::names::FrameNames;
use super::reader::{ProcessReader, ReaderAnswer, ReaderQuestion, RuntimeState, Target, cut};
use crate::kernel::{Record, RuntimeTable, now};
use crate::process::{Processes, stall_key};
use crate::profile::{Frame, Line, Module, printable};
use crate::runtimes::interface::{Library, ManagedWalk, Progress, Resources, Runtime, Walked};
use crate::stall;

const SECOND: u64 = 1_000_000_000;
const MAX_PROCESSES: usize = 4096;
/// Each has a thread and a descriptor. The one that has rested longest makes room.
const MAX_READERS: usize = 256;
/// A reader ends after resting this long, and is left behind if one question takes this long.
const REST: u64 = 60 * SECOND;
const TIMEOUT: u64 = 10 * SECOND;
/// What all readers may cache, and what one may.
const CACHE_BYTES: usize = 16 << 20;
const CACHE_BYTES_OF_READER: usize = 2 << 20;
const MAX_WARNINGS: usize = 8;

struct ReaderThread {
    questions: mpsc::Sender<ReaderQuestion>,
    handle: JoinHandle<()>,
}

struct ManagedProcess<Layout> {
    target: Target,
    /// Readers that are stuck count against their process's user.
    stall_key: stall::Device,
    /// Of one of its samples.
    time: u64,
    state: RuntimeState<Layout>,
    reader: Option<ReaderThread>,
    /// Present if there is anything to ask.
    next: Option<ReaderQuestion>,
    /// When the last question was asked, and while it is open, its walks as they would end without
    /// an answer.
    asked: u64,
    open: Option<Vec<(u64, Walked)>>,
    has_answered: bool,
}

impl<Layout> ManagedProcess<Layout> {
    fn claim<D>(&self, mappings: &mut Vec<Mapping>)
    where
        D: Decoder<Walker: Walker<Layout = Layout>>,
    {
        let layout = match &self.state {
            RuntimeState::Running { layout, .. } => Some(layout),
            RuntimeState::Starting | RuntimeState::Gone => None,
            RuntimeState::Unreadable(_) => return,
        };
        D::claim(layout, &self.target.library, mappings);
    }
}

type ProcessAnswer<Layout> = (ProcessKey, ReaderAnswer<Layout>);

pub struct Managed<D: Decoder> {
    processes: FxHashMap<ProcessKey, ManagedProcess<LayoutOf<D>>>,
    /// Those with a question that is due or open.
    busy: Vec<ProcessKey>,
    names: FrameNames,
    sender: mpsc::Sender<ProcessAnswer<LayoutOf<D>>>,
    replies: mpsc::Receiver<ProcessAnswer<LayoutOf<D>>>,
    walked: Vec<(u64, Walked)>,
    changed: Vec<u32>,
    unnamed: Arc<Frame>,
    module: Arc<Module>,
    inspector: SharedInspector,
    resources: Resources,
}

impl<D: Decoder> Managed<D> {
    pub fn new(resources: Resources) -> Self {
        let module = Arc::new(Module::named(D::MODULE));
        let unnamed = Frame::of_runtime(Arc::clone(&module), [Line::function(D::MODULE)]);
        let (sender, replies) = mpsc::channel();
        Self {
            processes: FxHashMap::default(),
            busy: Vec::new(),
            names: FrameNames::within(resources.memory),
            sender,
            replies,
            walked: Vec::new(),
            changed: Vec::new(),
            unnamed: unnamed.into(),
            module,
            inspector: SharedInspector::within(resources.memory),
            resources,
        }
    }

    fn question(&mut self, key: ProcessKey) -> Option<&mut ReaderQuestion> {
        let process = self.processes.get_mut(&key)?;
        if process.next.is_none() && process.open.is_none() {
            self.busy.push(key);
        }
        Some(process.next.get_or_insert_default())
    }

    /// Asks the questions that are due, and gives up on readers that are stuck.
    fn ask(&mut self) {
        for key in std::mem::take(&mut self.busy) {
            let has_reader = self.start_reader(key);
            let cache_bytes = self.resources.memory.share(CACHE_BYTES)
                / self.processes.len().clamp(1, MAX_READERS);
            let Some(process) = self.processes.get_mut(&key) else {
                continue;
            };
            let is_stuck = process.open.is_some() && now() >= process.asked + TIMEOUT;
            let late = |walk: &ManagedWalk| (walk.ticket, cut::<D>(walk, WalkEnd::RulesLate));
            if is_stuck || !has_reader {
                if let Some(reader) = process.reader.take() {
                    stall::leave(process.stall_key, reader.handle);
                }
                let next = process.next.take().unwrap_or_default();
                self.walked
                    .extend(process.open.take().into_iter().flatten());
                self.walked.extend(next.walks.iter().map(late));
                self.names.give_up(key.pid);
            } else if let (None, Some(reader)) = (&process.open, &process.reader)
                && let Some(mut question) = process.next.take()
            {
                process.open = Some(question.walks.iter().map(late).collect());
                process.asked = now();
                question.cache_bytes = cache_bytes.min(CACHE_BYTES_OF_READER);
                // A reader that has died is taken for stuck.
                let _ = reader.questions.send(question);
            }
            if process.open.is_some() {
                self.busy.push(key);
            }
        }
    }

    /// Returns whether the process has one now.
    fn start_reader(&mut self, key: ProcessKey) -> bool {
        let process = self.processes.get(&key);
        let Some(process) = process.filter(|it| it.reader.is_none()) else {
            return true;
        };
        if stall::is_stalled(process.stall_key) {
            return false;
        }
        let (target, replies) = (process.target.clone(), self.sender.clone());
        let readers = self.processes.values_mut().filter(|it| it.reader.is_some());
        let readers = Vec::from_iter(readers);
        if readers.len() >= MAX_READERS {
            let resting = readers.into_iter().filter(|it| it.open.is_none());
            let Some(oldest) = resting.min_by_key(|it| it.asked) else {
                return false;
            };
            oldest.reader = None;
        }
        let ((questions, inbox), wake) = (mpsc::channel(), self.resources.wake.clone());
        let read = move || {
            let mut reader = ProcessReader::<D>::new(target);
            for question in inbox {
                let _ = replies.send((key, reader.answer(question)));
                wake();
            }
        };
        let handle = thread::Builder::new().name("reader".into()).spawn(read);
        let reader = handle.ok().map(|handle| ReaderThread { questions, handle });
        self.processes.get_mut(&key).is_some_and(|process| {
            process.reader = reader;
            process.reader.is_some()
        })
    }

    fn take(
        &mut self,
        key: ProcessKey,
        answer: ReaderAnswer<LayoutOf<D>>,
        table: &mut RuntimeTable,
    ) {
        for (place, frame) in answer.frames {
            self.names.answer(key.pid, place, frame, now());
        }
        self.walked.extend(answer.walked);
        let Some(process) = self.processes.get_mut(&key) else {
            return;
        };
        (process.open, process.has_answered) = (None, true);
        match &answer.state {
            Some(RuntimeState::Running { layout, .. }) => {
                let is_news = table.update(key.pid, |entry| {
                    // The entry may be that of a parent, or of an earlier program.
                    if std::mem::replace(&mut entry.process, key) != key {
                        entry.managed = Layouts::default();
                    }
                    entry.managed.present |= 1 << D::ID;
                    D::publish(*layout, &mut entry.managed);
                });
                self.changed.extend(is_news.then_some(key.pid));
            }
            Some(RuntimeState::Unreadable(why))
                if !matches!(process.state, RuntimeState::Unreadable(_)) =>
            {
                tracing::warn!("{}", Self::warning(key, why));
                self.changed.push(key.pid);
            }
            // Its samples keep their label.
            _ => return,
        }
        process.state = answer.state.unwrap_or_default();
    }

    fn warning(key: ProcessKey, why: &str) -> String {
        let (name, pid, why) = (D::NAME, key.pid, printable(why));
        format!("the {name} of process {pid} keeps its native frames: {why}")
    }
}

impl<D: Decoder> Runtime for Managed<D> {
    fn prepare(
        &mut self,
        (key, time): (ProcessKey, u64),
        (mappings, library): (&mut Vec<Mapping>, Option<&Library>),
        processes: &mut Processes,
    ) {
        let Some((library, image)) = library.zip(processes.tracker.image(key.pid, time)) else {
            return;
        };
        if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&key) {
            return;
        }
        let process = self.processes.entry(key).or_insert_with(|| ManagedProcess {
            target: Target {
                pid: key.pid,
                start_stack: image.start_stack,
                library: library.clone(),
                seed: RandomState::new().hash_one(key),
                rate: self.resources.rate,
                module: Arc::clone(&self.module),
                inspector: self.inspector.clone(),
            },
            stall_key: stall_key("runtime", key.pid),
            time,
            state: RuntimeState::Starting,
            reader: None,
            next: None,
            asked: 0,
            open: None,
            has_answered: false,
        });
        process.time = process.time.max(time);
        process.claim::<D>(mappings);
        // Samples of its native threads need its service too.
        if matches!(process.state, RuntimeState::Starting) {
            self.question(key);
        }
    }

    fn walk(&mut self, walk: ManagedWalk) -> Option<ManagedWalk> {
        let address = walk.walk.cursor.code_address();
        let is_ours = |process: &ManagedProcess<_>| {
            let at = walk.mappings.iter().find(|it| it.locate(address).is_some());
            let mut mappings = Vec::from_iter(at.map(|it| Mapping {
                place: it.place.unmanaged(),
                ..*it
            }));
            process.claim::<D>(&mut mappings);
            Mapping::find(&mappings, address).is_some_and(Place::is_managed)
        };
        if !self.processes.get(&walk.process).is_some_and(is_ours) {
            return Some(walk);
        }
        self.question(walk.process)?.walks.push(walk);
        None
    }

    fn take_walked(&mut self, table: &mut RuntimeTable) -> Vec<(u64, Walked)> {
        while let Ok((key, answer)) = self.replies.try_recv() {
            self.take(key, answer, table);
        }
        self.ask();
        std::mem::take(&mut self.walked)
    }

    fn receive(&mut self, record: &Record) {
        if let Record::Frame(record) = record
            && record.place.is_of_runtime(D::ID)
            && self.processes.contains_key(&record.process)
            && self.names.announce(record.process.pid, record.place, now())
            && let Some(question) = self.question(record.process)
        {
            question.frames.push((record.place, record.frame));
        }
    }

    fn want(&mut self, place: Place, window: u64, time: u64) {
        if place.is_of_runtime(D::ID) {
            self.names.keep(place, window, time);
        }
    }

    fn work(&mut self, _: Progress, _: &mut Processes) -> Vec<u32> {
        self.names.drop_answered();
        std::mem::take(&mut self.changed)
    }

    fn next_turn(&self) -> Option<u64> {
        let busy = self.busy.iter().filter_map(|key| self.processes.get(key));
        let due = |it: &ManagedProcess<_>| it.open.as_ref().map_or(0, |_| it.asked + TIMEOUT);
        busy.map(due).min()
    }

    fn has_questions(&self, window: u64) -> bool {
        let mut busy = self.busy.iter().filter_map(|key| self.processes.get(key));
        // Only its first answer is waited for, since some programs load a runtime and never start it.
        self.names.is_awaited(window) || busy.any(|process| !process.has_answered)
    }

    fn frame(&self, place: Place, _window: u64) -> Option<Arc<Frame>> {
        let frame = || Arc::clone(self.names.frame(place).unwrap_or(&self.unnamed));
        place.is_of_runtime(D::ID).then(frame)
    }

    fn service(&self, process: ProcessKey) -> Option<Arc<str>> {
        match &self.processes.get(&process)?.state {
            RuntimeState::Running { service, .. } => service.clone(),
            _ => None,
        }
    }

    fn release_window(&mut self, window: u64, processes: &Processes) {
        self.names.release(window, now());
        self.processes.retain(|key, process| {
            let is_busy = process.next.is_some() || process.open.is_some();
            if !is_busy && now() >= process.asked + REST {
                process.reader = None;
            }
            let image = processes.tracker.image(key.pid, process.time);
            is_busy || image.is_some()
        });
    }

    fn warnings(&self) -> Vec<String> {
        let unreadable = self
            .processes
            .iter()
            .filter_map(|(&key, it)| match &it.state {
                RuntimeState::Unreadable(why) => Some(Self::warning(key, why)),
                _ => None,
            });
        let is_full = self.names.is_full || self.processes.len() >= MAX_PROCESSES;
        let full = is_full.then(|| format!("so much code runs that some is named {}", D::MODULE));
        unreadable.take(MAX_WARNINGS).chain(full).collect()
    }
}
