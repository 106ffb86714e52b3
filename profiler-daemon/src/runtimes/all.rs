//! All runtimes, called as one. It tells each of them which processes have mapped it.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::counts::{Count, ProcessKey, Task};
use profiler_common::tables::Mapping;
use profiler_common::{FileId, Place};
use rustc_hash::FxHashMap;

use super::description::RuntimeDescription;
use super::files::{
    Holds, RuntimeFiles, is_function_of_runtime, is_named_as_runtime, may_hold_runtime,
};
use super::interface::{Library, ManagedWalk, Progress, Resources, Runtime, Walked};
use super::list::RUNTIMES;
use super::services::{Services, is_interpreter};
use crate::kernel::side_band::{Event, Map};
use crate::kernel::{Record, RuntimeTable};
use crate::process::Processes;
use crate::profile::Frame;

/// How long the start of a recording waits to learn about the interpreters that are running.
const TIMEOUT: Duration = Duration::from_secs(1);

/// For how many nanoseconds a process counts as new.
const YOUNG_AGE: u64 = 1_000_000_000;

/// The frames of those places of a window that are a runtime's.
pub type RuntimeFrames = FxHashMap<Place, Arc<Frame>>;

/// A process with generated code, of whose files some may yet turn out to be a runtime. Its walks
/// wait where they come to that code or those files, since a guess at the frame pointer could skip frames.
#[derive(Default)]
struct Undecided {
    files: Vec<FileId>,
    walks: Vec<u64>,
}

pub struct Runtimes {
    /// By their index in the list.
    started: Vec<(usize, Box<dyn Runtime>)>,
    /// Absent where the kernel does not let the BPF programs read a process's memory.
    table: Option<RuntimeTable>,
    files: RuntimeFiles,
    undecided: FxHashMap<u32, Undecided>,
    /// The processes whose mappings must be prepared again.
    changed: Vec<u32>,
    services: Services,
    awaits_services: bool,
    detections: u64,
}

/// Whether an interpreter has forked or is being loaded, or a new process has made generated code.
fn is_detection(time: u64, event: &Event, processes: &Processes) -> bool {
    let (Event::Fork { pid, .. } | Event::Map(Map { pid, .. })) = *event else {
        return false;
    };
    let image = (processes.tracker.latest(pid)).filter(|it| time < it.since + YOUNG_AGE);
    image.is_some_and(|image| match event {
        Event::Map(map) if image.space.count() > 2 => (image.space.covering(map.start))
            .is_some_and(|mapping| mapping.place == Place::ANONYMOUS),
        _ => (image.exe).is_some_and(|exe| is_interpreter(exe, &processes.files)),
    })
}

impl Runtimes {
    /// Waits a moment to learn about the interpreters that are running.
    pub fn new(
        table: Option<RuntimeTable>,
        resources: Resources,
        processes: &mut Processes,
    ) -> Self {
        let usable = RUNTIMES.iter().enumerate();
        let usable = usable.filter(|(_, it)| table.is_some() || it.library.is_none());
        let start =
            |(index, it): (_, &RuntimeDescription)| Some((index, it.start?(resources.clone())));
        let mut all = Self {
            started: usable.filter_map(start).collect(),
            table,
            services: Services::new(resources.wake.clone()),
            awaits_services: false,
            detections: 0,
            files: RuntimeFiles::new(resources),
            undecided: FxHashMap::default(),
            changed: Vec::new(),
        };
        // Large libraries are too many, and wait for a sample.
        for (file, bytes) in processes.tracker.programs() {
            if may_hold_runtime(&processes.files.path(file), bytes) {
                all.files.want(file);
            }
        }
        let mapped = processes.tracker.files();
        for file in mapped.filter(|&file| is_named_as_runtime(&processes.files.path(file))) {
            all.files.want(file);
        }
        all.learn(TIMEOUT, processes);
        all.changed.clear();
        all
    }

    fn each(&self) -> impl Iterator<Item = &dyn Runtime> {
        self.started.iter().map(|(_, runtime)| &**runtime)
    }

    fn each_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Runtime>> {
        self.started.iter_mut().map(|(_, runtime)| runtime)
    }

    /// Takes the inspector's answers. Returns the tickets of the walks that have waited for them.
    fn learn(&mut self, timeout: Duration, processes: &mut Processes) -> Vec<u64> {
        for file in self.files.work(timeout, processes) {
            if let Some(Holds::Runtime(..)) = self.files.get(file) {
                for pid in processes.tracker.mappers(file) {
                    let image = processes.tracker.latest(pid);
                    let mappings = image.map_or(Vec::new(), |image| image.space.at(u64::MAX));
                    self.find_and_publish(pid, &mappings, processes);
                    // If an earlier question failed, its generated code has been taken for any other.
                    let has_generated = mappings.iter().any(|it| it.place == Place::ANONYMOUS);
                    self.changed.extend(has_generated.then_some(pid));
                }
            }
        }
        let mut tickets = Vec::new();
        self.undecided.retain(|&pid, process| {
            (process.files).retain(|&file| matches!(self.files.get(file), Some(Holds::Undecided)));
            if process.files.is_empty() {
                self.changed.push(pid);
                tickets.append(&mut process.walks);
            }
            !process.files.is_empty()
        });
        tickets
    }

    /// The runtimes among some mappings, and the files that are undecided.
    fn find(
        &mut self,
        mappings: &[Mapping],
        processes: &Processes,
    ) -> (Vec<(usize, Library)>, Vec<FileId>) {
        let (mut found, mut undecided) = (Vec::<(usize, _)>::new(), Vec::new());
        for mapping in mappings.iter().filter(|it| it.place.file().is_real()) {
            let (file, bytes) = (mapping.place.file(), mapping.end - mapping.start);
            if may_hold_runtime(&processes.files.path(file), bytes) {
                self.files.want(file);
            }
            match self.files.get(file) {
                Some(Holds::Undecided) => undecided.push(file),
                Some(Holds::Runtime(index, words)) if found.iter().all(|it| it.0 != *index) => {
                    // Later parts of the file, such as bundled code, may be mapped anywhere.
                    let parts = mappings.iter().filter(|it| it.place.file() == file);
                    let first = parts.min_by_key(|it| it.place).unwrap_or(mapping);
                    let origin = first.start.wrapping_sub(first.place.offset().into());
                    let words = Arc::clone(words);
                    found.push((
                        *index,
                        Library {
                            file,
                            origin,
                            words,
                        },
                    ));
                }
                _ => {}
            }
        }
        (found, undecided)
    }

    /// For mappings that a process has now.
    fn find_and_publish(&mut self, pid: u32, mappings: &[Mapping], processes: &Processes) {
        let (found, undecided) = self.find(mappings, processes);
        self.detections += (found.len() + undecided.len()) as u64;
        self.publish_layouts(pid, &found);
    }

    fn publish_layouts(&mut self, pid: u32, found: &[(usize, Library)]) {
        for (index, runtime) in &mut self.started {
            if let Some((_, library)) = found.iter().find(|it| it.0 == *index)
                && let Some(table) = &mut self.table
                && runtime.publish_layout(pid, library, table)
            {
                self.changed.push(pid);
            }
        }
    }

    pub fn receive(&mut self, record: &Record) {
        self.each_mut().for_each(|runtime| runtime.receive(record));
    }

    /// A place in a file has been given this frame, which may tell that the file is a runtime.
    pub fn on_named_frame(&mut self, place: Place, frame: &Frame) {
        if (frame.lines.iter()).any(|line| is_function_of_runtime(&line.function)) {
            self.files.want(place.file());
        }
    }

    pub fn on_side_band(&mut self, time: u64, event: &Event, processes: &mut Processes) {
        match (event, &mut self.table) {
            (&Event::Fork { pid, parent }, Some(table)) => table.fork(pid, parent),
            (&Event::Exec { pid }, Some(table)) => table.withdraw(pid),
            (Event::Map(map), Some(_)) => {
                let image = processes.tracker.latest(map.pid);
                let mapping = image.and_then(|image| image.space.covering(map.start));
                self.find_and_publish(map.pid, mapping.as_slice(), processes);
            }
            _ => {}
        }
        self.detections += u64::from(is_detection(time, event, processes));
        (self.each_mut()).for_each(|runtime| runtime.on_side_band(time, event, processes));
    }

    /// It may be called again for the same mappings.
    pub fn prepare(
        &mut self,
        (process, time): (ProcessKey, u64),
        mappings: &mut Vec<Mapping>,
        processes: &mut Processes,
    ) {
        for mapping in mappings.iter_mut() {
            mapping.place = mapping.place.unmanaged();
        }
        let (found, undecided) = self.find(mappings, processes);
        // This makes up for lost records, and meets the libraries of older processes.
        if processes.tracker.current(process.pid, time).is_some() {
            self.publish_layouts(process.pid, &found);
        }
        let is_generated = |mapping: &Mapping| mapping.place == Place::ANONYMOUS;
        if self.table.is_some() && !undecided.is_empty() && mappings.iter().any(is_generated) {
            // A runtime's own file may have managed code too.
            let may_be_managed =
                |it: &&mut Mapping| is_generated(it) || undecided.contains(&it.place.file());
            for mapping in mappings.iter_mut().filter(may_be_managed) {
                mapping.place = mapping.place.managed();
            }
            self.undecided.entry(process.pid).or_default().files = undecided;
        }
        for (index, runtime) in &mut self.started {
            let library = found.iter().find(|it| it.0 == *index).map(|it| &it.1);
            runtime.prepare((process, time), (mappings, library), processes);
        }
    }

    /// Hands out new walks, and returns those that are done, by ticket.
    pub fn walk(
        &mut self,
        walks: Vec<ManagedWalk>,
        processes: &mut Processes,
    ) -> Vec<(u64, Walked)> {
        let mut unmoved = Vec::new();
        for walk in walks {
            let Some(walk) = self.each_mut().try_fold(walk, |walk, it| it.walk(walk)) else {
                continue;
            };
            match self.undecided.get_mut(&walk.process.pid) {
                Some(process) => process.walks.push(walk.ticket),
                None => unmoved.push(walk.ticket),
            }
        }
        unmoved.extend(self.learn(Duration::ZERO, processes));
        let mut done = Vec::from_iter(unmoved.into_iter().map(|it| (it, Walked::Unmoved)));
        if let Some(table) = &mut self.table {
            for (_, runtime) in &mut self.started {
                done.extend(runtime.take_walked(table));
            }
        }
        done
    }

    pub fn want(&mut self, place: Place, window: u64, time: u64) {
        (self.each_mut()).for_each(|runtime| runtime.want(place, window, time));
    }

    pub fn note_sample_times(&mut self, places: &[u64], window: u64, count: &Count) {
        (self.each_mut()).for_each(|runtime| runtime.note_sample_times(places, window, count));
    }

    /// Returns the processes whose mappings must be prepared again.
    pub fn work(&mut self, progress: Progress, processes: &mut Processes) -> Vec<u32> {
        self.awaits_services = self.services.is_waiting();
        let mut changed = std::mem::take(&mut self.changed);
        changed.extend((self.each_mut()).flat_map(|runtime| runtime.work(progress, processes)));
        changed
    }

    /// Counts the signs of processes that must be attended to while they run: to tell the kernel of
    /// their runtime, or to read their memory, their files or their command.
    pub fn detections(&self) -> u64 {
        self.detections + self.table.as_ref().map_or(0, |table| table.updates)
    }

    pub fn next_turn(&self) -> Option<u64> {
        self.each().filter_map(Runtime::next_turn).min()
    }

    pub fn has_questions(&self, window: u64) -> bool {
        self.awaits_services || self.each().any(|runtime| runtime.has_questions(window))
    }

    pub fn frame(&self, place: Place, window: u64) -> Option<Arc<Frame>> {
        self.each().find_map(|runtime| runtime.frame(place, window))
    }

    /// Call it for each copied stack, with its time. The first of a process's stacks are copies.
    pub fn want_service_if_new(&mut self, task: &Task, time: u64, processes: &Processes) {
        let image = processes.tracker.current(task.process.pid, time);
        if let Some(exe) = image.and_then(|it| it.exe) {
            self.services.want_if_new(task, exe, &processes.files);
        }
    }

    /// Call it before [`Self::work`], with the threads of a window that is to be finished.
    pub fn want_services<'a>(
        &mut self,
        tasks: impl Iterator<Item = (&'a Task, FileId)>,
        processes: &Processes,
    ) {
        self.services.want(tasks, &processes.files);
    }

    /// What people call a process, if that is not the name of its program's file.
    pub fn service(&self, task: &Task, exe: Option<FileId>) -> Option<Arc<str>> {
        let of_runtime = self
            .each()
            .find_map(|runtime| runtime.service(task.process));
        of_runtime.or_else(|| self.services.get(task, exe?))
    }

    pub fn release_window(&mut self, window: u64, processes: &Processes) {
        (self.each_mut()).for_each(|runtime| runtime.release_window(window, processes));
        if let Some(table) = &mut self.table {
            table.retain(|pid| processes.tracker.latest(pid).is_some());
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let full = self.table.iter().filter(|table| table.is_full());
        let full = full.map(|_| "so many runtimes run that some show only native frames".into());
        let of_files = self.files.warnings.values().cloned();
        (of_files
            .chain(full)
            .chain(self.each().flat_map(Runtime::warnings)))
        .collect()
    }
}
