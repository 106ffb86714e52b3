//! What the recorder asks of every runtime.

use std::sync::Arc;

use profiler_common::counts::{Count, ProcessKey};
use profiler_common::tables::Mapping;
use profiler_common::walk::Walk;
use profiler_common::{FileId, Place, WalkEnd};

use crate::budget::MemoryLimit;
use crate::kernel::side_band::Event;
use crate::kernel::{Record, RuntimeTable, StackCopy};
use crate::process::Processes;
use crate::profile::Frame;

/// Makes the recording loop take a turn, and so call [`Runtime::work`].
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// What a runtime is started with.
#[derive(Clone)]
pub struct Resources {
    pub wake: Wake,
    pub memory: MemoryLimit,
    /// How many samples a second the recording may take.
    pub rate: u64,
}

/// How far the recording has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The last unsealed window that will want no more places.
    pub last_walked: Option<u64>,
    /// Whether windows wait for their names however long those take.
    pub waits_for_names: bool,
    /// Whether they may also wait for what a process has yet to write.
    pub can_wait_for_exit: bool,
}

/// A file that holds a runtime, as one process has mapped it.
#[derive(Clone)]
pub struct Library {
    pub file: FileId,
    /// Where the mapping of its code would have offset 0.
    pub origin: u64,
    /// What the inspector has found in it. An inspector's answer is untrusted.
    pub words: Arc<[u64]>,
}

/// The walk of a copied stack that has come to a [managed](Place::is_managed) mapping.
pub struct ManagedWalk {
    pub ticket: u64,
    pub process: ProcessKey,
    /// Of the sample.
    pub time: u64,
    pub walk: Walk,
    pub copy: Arc<StackCopy>,
    pub mappings: Vec<Mapping>,
}

/// What has become of a [`ManagedWalk`].
pub enum Walked {
    /// It has left the managed code, unless it has ended there.
    Moved {
        walk: Box<Walk>,
        frames: Vec<Place>,
        end: Option<WalkEnd>,
    },
    /// More is known of its process, whose mappings must be prepared again.
    Unmoved,
}

pub trait Runtime: Send {
    /// A side-band record, which `processes` has taken already.
    fn on_side_band(&mut self, _time: u64, _event: &Event, _processes: &mut Processes) {}

    /// A running process has mapped this runtime. Returns whether the table has changed.
    fn publish_layout(&mut self, _pid: u32, _library: &Library, _table: &mut RuntimeTable) -> bool {
        false
    }

    /// A process was sampled at this time, and these mappings are about to be used for a walk, here
    /// or in the kernel. Unlike [`Runtime::on_side_band`], this also meets those older than the recording.
    /// `library` is present if one of them is this runtime.
    fn prepare(
        &mut self,
        _sampled: (ProcessKey, u64),
        _mappings: (&mut Vec<Mapping>, Option<&Library>),
        _processes: &mut Processes,
    ) {
    }

    /// Takes a walk, or gives it back if its process has no managed code of this runtime.
    fn walk(&mut self, walk: ManagedWalk) -> Option<ManagedWalk> {
        Some(walk)
    }

    /// The walks that are done, by ticket.
    fn take_walked(&mut self, _table: &mut RuntimeTable) -> Vec<(u64, Walked)> {
        Vec::new()
    }

    /// A record from the BPF programs.
    fn receive(&mut self, _record: &Record) {}

    /// A place is new to a window, through a sample of this time.
    fn want(&mut self, place: Place, window: u64, time: u64);

    /// These places, which have been wanted, are in the samples of this count too.
    fn note_sample_times(&mut self, _places: &[u64], _window: u64, _count: &Count) {}

    /// Asks questions and takes answers, once in each turn of the loop. Returns the processes whose
    /// mappings must be prepared again.
    fn work(&mut self, _progress: Progress, _processes: &mut Processes) -> Vec<u32> {
        Vec::new()
    }

    /// When the loop must take a turn even if nothing wakes it.
    fn next_turn(&self) -> Option<u64> {
        None
    }

    /// Whether a window would have better names if it waited.
    fn has_questions(&self, _window: u64) -> bool {
        false
    }

    /// The best that is known of a place now, if the place is this runtime's.
    fn frame(&self, place: Place, window: u64) -> Option<Arc<Frame>>;

    /// The application that a process runs, where its program is only the runtime's launcher.
    fn service(&self, _process: ProcessKey) -> Option<Arc<str>> {
        None
    }

    /// Forgets what only this window and earlier ones needed.
    fn release_window(&mut self, window: u64, processes: &Processes);

    /// For the recording's status.
    fn warnings(&self) -> Vec<String>;
}
