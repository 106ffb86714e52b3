//! The thread that reads one process. A read can wait for a page that the process serves itself, and
//! then holds up nobody else.

use std::io::ErrorKind;
use std::sync::Arc;

use profiler_common::runtimes::{ManagedFrame, Walker};
use profiler_common::tables::Mapping;
use profiler_common::walk::{MAX_FRAMES, Walk};
use profiler_common::{Place, WalkEnd};
use rustc_hash::{FxHashMap, FxHashSet};

use super::decoder::{Decoder, LayoutOf};
use super::inspector::SharedInspector;
use super::memory::{CopiedStack, Memory, ProcessMemory};
use crate::process::procfs;
use crate::profile::{Frame, Module};
use crate::runtimes::interface::{Library, ManagedWalk, Walked};

/// Frames with the same lines share their memory, as long as this many are known.
const MAX_SHARED_FRAMES: usize = 8192;
/// The names in one answer. Past this, frames go without.
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// Which process to read.
#[derive(Clone)]
pub struct Target {
    pub pid: u32,
    pub start_stack: u64,
    pub library: Library,
    /// For the places of the frames in copied stacks.
    pub seed: u64,
    pub rate: u64,
    pub module: Arc<Module>,
    pub inspector: SharedInspector,
}

#[derive(Default)]
pub struct ReaderQuestion {
    pub frames: Vec<(Place, ManagedFrame)>,
    pub walks: Vec<ManagedWalk>,
    /// What the decoder may cache.
    pub cache_bytes: usize,
}

/// What is known of the runtime in a process.
#[derive(Clone, Default)]
pub enum RuntimeState<Layout> {
    /// It has not started yet, or has not been looked at.
    #[default]
    Starting,
    Running {
        layout: Layout,
        service: Option<Arc<str>>,
    },
    /// Why it cannot be read.
    Unreadable(String),
    Gone,
}

type NamedFrames = FxHashMap<Place, Option<Arc<Frame>>>;

pub struct ReaderAnswer<Layout> {
    /// Present if it has changed.
    pub state: Option<RuntimeState<Layout>>,
    pub frames: NamedFrames,
    pub walked: Vec<(u64, Walked)>,
}

pub struct ProcessReader<D> {
    target: Target,
    memory: Option<ProcessMemory>,
    decoder: Option<D>,
    shared: FxHashSet<Arc<Frame>>,
    answer_bytes: usize,
}

impl<D: Decoder> ProcessReader<D> {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            memory: None,
            decoder: None,
            shared: FxHashSet::default(),
            answer_bytes: 0,
        }
    }

    pub fn answer(&mut self, question: ReaderQuestion) -> ReaderAnswer<LayoutOf<D>> {
        let has_run = !question.walks.is_empty();
        let state = self.decoder.is_none().then(|| self.open(has_run));
        self.answer_bytes = 0;
        let name = |(place, frame): (Place, _)| (place, self.name(&frame));
        let mut frames = NamedFrames::from_iter(question.frames.into_iter().map(name));
        let walk = |walk: ManagedWalk| match state {
            Some(RuntimeState::Unreadable(_)) => (walk.ticket, Walked::Unmoved),
            Some(RuntimeState::Gone) => (walk.ticket, cut::<D>(&walk, WalkEnd::ManagedCode)),
            _ => (walk.ticket, self.walk_or_put_off(&walk, &mut frames)),
        };
        let walked = question.walks.into_iter().map(walk).collect();
        if let Some((decoder, memory)) = self.decoder.as_mut().zip(self.memory.as_ref()) {
            decoder.end_question(Memory(memory), question.cache_bytes);
        }
        // Each takes some hundreds of bytes.
        if self.shared.len() > MAX_SHARED_FRAMES.min(question.cache_bytes / 256) {
            self.shared = FxHashSet::default();
        }
        ReaderAnswer {
            state,
            frames,
            walked,
        }
    }

    /// `has_run` says whether a stack has come to code that the runtime may have generated. Until
    /// then, tables that make no sense may be those of a library that is still being loaded.
    fn open(&mut self, has_run: bool) -> RuntimeState<LayoutOf<D>> {
        let Target {
            pid,
            start_stack,
            rate,
            ..
        } = self.target;
        let opened =
            (self.memory.take()).map_or_else(|| ProcessMemory::open(pid, start_stack, rate), Ok);
        let memory = match opened {
            Ok(memory) => Memory(self.memory.insert(memory)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return RuntimeState::Unreadable(format!("its memory cannot be read: {error}"));
            }
            Err(_) => return RuntimeState::Gone,
        };
        match D::open(pid, memory, &self.target.library, &self.target.inspector) {
            Ok(Some(decoder)) => {
                let decoder = self.decoder.insert(decoder);
                // After an exec, the arguments that were read are another program's.
                let is_same = |_: &String| {
                    procfs::live_thread(pid).and_then(procfs::start_stack) == Some(start_stack)
                };
                RuntimeState::Running {
                    layout: *decoder.walker().layout(),
                    service: decoder.service(memory).filter(is_same).map(Arc::from),
                }
            }
            // Even the file's own header cannot be read.
            _ if memory
                .get::<u8>(self.target.library.origin, 0_u64)
                .is_none() =>
            {
                RuntimeState::Gone
            }
            Err(why) if has_run => RuntimeState::Unreadable(why),
            Ok(None) | Err(_) => RuntimeState::Starting,
        }
    }

    fn name(&mut self, frame: &ManagedFrame) -> Option<Arc<Frame>> {
        let has_room = self.answer_bytes < MAX_ANSWER_BYTES;
        let memory = Memory(self.memory.as_ref().filter(|_| has_room)?);
        let frame = Frame::of_runtime(
            Arc::clone(&self.target.module),
            self.decoder.as_mut()?.lines(memory, frame)?,
        );
        let texts = frame
            .lines
            .iter()
            .map(|it| it.function.len() + it.file.len());
        self.answer_bytes += size_of_val(&*frame.lines) + texts.sum::<usize>();
        let frame = (self.shared.get(&frame).cloned()).unwrap_or_else(|| frame.into());
        self.shared.insert(Arc::clone(&frame));
        Some(frame)
    }

    /// A wait that is cut as late is taken again.
    fn walk_or_put_off(&mut self, job: &ManagedWalk, named: &mut NamedFrames) -> Walked {
        self.memory
            .iter()
            .for_each(|memory| memory.was_refused.set(false));
        let walked = self.walk(job, named);
        let was_refused = self.memory.iter().any(|memory| memory.was_refused.get());
        match was_refused || self.answer_bytes >= MAX_ANSWER_BYTES {
            true => cut::<D>(job, WalkEnd::RulesLate),
            false => walked,
        }
    }

    fn walk(&mut self, job: &ManagedWalk, named: &mut NamedFrames) -> Walked {
        let (Some(decoder), Some(memory)) = (&mut self.decoder, &self.memory) else {
            return guess(job);
        };
        let stack = CopiedStack {
            memory: Memory(memory),
            copy: &job.copy,
            mappings: &job.mappings,
        };
        let (mut walk, walker) = (job.walk, decoder.walker());
        if !walker.covers(walk.cursor.code_address(), &stack) {
            return guess(job);
        }
        let (mut frames, end) = step_through(walker, &mut walk, &stack);
        (frames.iter_mut()).for_each(|frame| decoder.review(frame, job.time));
        if decoder.is_outdated(stack.memory, job.time) {
            return cut::<D>(job, WalkEnd::RulesLate);
        }
        if let Some(end) = end.filter(|_| frames.is_empty()) {
            return cut::<D>(job, end);
        }
        let mut places = Vec::new();
        for frame in frames {
            let place = frame.place(D::ID, self.target.seed);
            if !frame.is_in_file()
                && (named.entry(place).or_insert_with(|| self.name(&frame))).is_none()
                && D::STEPS_BY_TABLES
            {
                return cut::<D>(job, WalkEnd::ManagedCode);
            }
            places.push(place);
        }
        walk.count_managed(places.len() as u32);
        Walked::Moved {
            walk: walk.into(),
            frames: places,
            end,
        }
    }
}

/// Steps until the walk has left the managed code. Returns the frames, leaf first, and why the walk
/// ends, if it does.
fn step_through(
    walker: &mut impl Walker,
    walk: &mut Walk,
    stack: &CopiedStack,
) -> (Vec<ManagedFrame>, Option<WalkEnd>) {
    let (mut frames, most) = (Vec::new(), MAX_FRAMES.saturating_sub(walk.depth));
    walker.start();
    // As in the kernel, some steps may find no frame.
    for _ in 0..2 * MAX_FRAMES {
        if !walker.covers(walk.cursor.code_address(), stack) {
            return (frames, None);
        } else if frames.len() >= most as usize {
            break;
        }
        let stepped = walker.step(&mut walk.cursor, stack);
        frames.extend(Some(*walker.frame()).filter(|frame| frame.object != 0));
        if let Err(end) = stepped {
            return (frames, Some(end));
        }
    }
    (frames, Some(WalkEnd::TooDeep))
}

/// Leaves code that is not the runtime's, or not yet, by its frame pointer.
fn guess(job: &ManagedWalk) -> Walked {
    let mut walk = Box::new(job.walk);
    let place = Mapping::find(&job.mappings, walk.cursor.code_address());
    let frames = vec![place.map_or(Place::ANONYMOUS, Place::unmanaged)];
    let end = walk.guess(&|address| job.copy.word(address)).err();
    Walked::Moved { walk, frames, end }
}

/// Ends a walk where it is.
pub fn cut<D: Decoder>(job: &ManagedWalk, end: WalkEnd) -> Walked {
    let mut walk = Box::new(job.walk);
    walk.count_managed(1);
    Walked::Moved {
        walk,
        frames: vec![Place::of_runtime(D::ID, 0)],
        end: Some(end),
    }
}
