//! Names the code that JIT compilers generate, from the perf maps and jitdumps that they write.
//!
//! A process with such code gets a slot, and its frames keep their addresses for as long as there
//! is hope of a name. A name holds for one window, so none outlives the line that gave it.

mod allowance;
mod code;
mod diagnose;
mod flaw;
mod growth;
mod jitdump;
mod listing;
mod name;
mod perf_map;
mod process;
mod reader;
mod regions;
mod search;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use profiler_common::Place;
use profiler_common::counts::{Count, ProcessKey};
use profiler_common::tables::Mapping;
use rustc_hash::FxHashMap;

use super::description::RuntimeDescription;
use super::interface::{Library, Progress, Runtime, Wake};
use crate::budget::MemoryLimit;
use crate::kernel::side_band::{Event, Map};
use crate::process::Processes;
use crate::profile::Frame;
use process::{JitAnswer, JitQuestion};
use reader::{JitJob, JitReader};
use regions::Regions;
use search::WantedAddress;

pub use diagnose::diagnose;
#[cfg(feature = "internals")]
pub use listing::fuzz;

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: None,
    start: Some(|resources| Box::new(Jit::new(resources.wake, resources.memory))),
    diagnose: |pid, _| diagnose(pid),
    classify: name::classify,
    application: |_| None,
};

/// Those that the reader follows. Each holds a folder and a file open.
const MAX_FOLLOWED: usize = 512;
/// The most processes with a slot. One that is not followed keeps it, so that its frames never get another's names.
const MAX_PROGRAMS: usize = 4096;
const MAX_WARNINGS: usize = 8;

/// One process that has generated code, until its exit or its next exec.
#[derive(Default)]
struct JitProgram {
    pid: u32,
    /// Known from its first sample on.
    key: Option<ProcessKey>,
    /// When the program before it with this id was replaced, and when it was itself.
    since: u64,
    replaced: Option<u64>,
    exited: Option<u64>,
    /// When it was first seen to have generated code.
    met: u64,
    is_followed: bool,
    has_file: bool,
    has_sent_dump: bool,
    /// The latest, until the next question.
    dump: Option<Map>,
    /// It has no file and is not expected to get one, so its frames lose their addresses.
    is_hopeless: bool,
    writes_late: bool,
    /// Not yet asked for, by window and address.
    wanted: BTreeMap<u64, FxHashMap<u64, WantedAddress>>,
    /// The oldest window in the question that is open, or `u64::MAX` if no window waits for it.
    asked: Option<u64>,
    /// The reader is to look for its file again, though no address is wanted.
    is_due_a_look: bool,
    trouble: Option<String>,
}

pub struct Jit {
    reader: JitReader,
    regions: Regions,
    programs: FxHashMap<u16, JitProgram>,
    /// The latest for each process id.
    slots: FxHashMap<u32, u16>,
    last_slot: u16,
    /// By window.
    frames: BTreeMap<u64, FxHashMap<Place, Arc<Frame>>>,
    followed: usize,
    /// Whether none could be given up, and nothing has changed since.
    is_full: bool,
    /// Whether a process has found no room.
    is_crowded: bool,
    progress: Progress,
    /// Whether anything has happened that could make a question due.
    has_changed: bool,
    anonymous: Arc<Frame>,
}

impl Jit {
    pub fn new(wake: Wake, memory: MemoryLimit) -> Self {
        Self {
            reader: JitReader::new(wake, memory),
            regions: Regions::default(),
            programs: FxHashMap::default(),
            slots: FxHashMap::default(),
            last_slot: 0,
            frames: BTreeMap::new(),
            followed: 0,
            is_full: false,
            is_crowded: false,
            progress: Progress::default(),
            has_changed: false,
            anonymous: name::anonymous().into(),
        }
    }

    fn latest(&mut self, pid: u32) -> Option<&mut JitProgram> {
        self.programs.get_mut(self.slots.get(&pid)?)
    }

    /// The slot of what a process ran at this time. One that is new is looked at right away, since
    /// it may be gone long before its window ends.
    fn slot(&mut self, pid: u32, time: u64) -> Option<u16> {
        let since = match self.latest(pid).map(|it| (it.since, it.replaced)) {
            Some((_, Some(replaced))) if replaced <= time => replaced,
            Some((since, _)) => return (since <= time).then(|| self.slots[&pid]),
            None => 0,
        };
        if self.programs.len() >= MAX_PROGRAMS {
            self.is_crowded = true;
            return None;
        }
        // In turn, so that a slot rests long before it stands for another process.
        let mut later = (1..=Place::SLOTS).map(|step| (self.last_slot + step) % Place::SLOTS);
        let slot = later.find(|slot| !self.programs.contains_key(slot))?;
        let program = JitProgram {
            pid,
            since,
            met: time,
            ..JitProgram::default()
        };
        self.programs.insert(slot, program);
        self.slots.insert(pid, slot);
        self.last_slot = slot;
        self.follow(slot);
        Some(slot)
    }

    /// Returns whether the reader follows it now. One without hope takes no other's room.
    fn follow(&mut self, slot: u16) -> bool {
        let Some(program) = self.programs.get(&slot) else {
            return false;
        };
        if program.is_followed {
            return true;
        }
        let (pid, since, time) = (program.pid, program.since, program.met);
        if self.followed >= MAX_FOLLOWED && (program.is_hopeless || !self.give_one_up()) {
            return false;
        }
        let is_sent = self.reader.send(slot, JitJob::Meet { pid, since, time });
        if let Some(program) = self.programs.get_mut(&slot).filter(|_| is_sent) {
            (program.is_followed, program.asked) = (true, Some(u64::MAX));
            self.followed += 1;
        }
        is_sent
    }

    /// Makes room at the cost of one that has no file or no samples, if there is any.
    fn give_one_up(&mut self) -> bool {
        if self.is_full {
            return false;
        }
        let is_spare = |it: &JitProgram| {
            let is_awaited = it.has_file || it.writes_late && !it.is_hopeless;
            let is_idle = it.asked.is_none() && it.wanted.is_empty();
            it.is_followed && is_idle && (it.key.is_none() || !is_awaited)
        };
        let spare = self.programs.iter_mut().filter(|(_, it)| is_spare(it));
        let Some((&slot, program)) = spare.min_by_key(|(_, it)| (it.has_file, it.writes_late))
        else {
            (self.is_full, self.is_crowded) = (true, true);
            return false;
        };
        // Its first sample earns it another look.
        program.is_hopeless &= program.key.is_some();
        (program.is_followed, program.trouble) = (false, None);
        self.reader.send(slot, JitJob::Forget);
        self.followed -= 1;
        true
    }

    fn forget(&mut self, is_over: impl Fn(&JitProgram) -> bool) {
        for (slot, program) in self
            .programs
            .extract_if(|_, program| program.asked.is_none() && is_over(program))
        {
            self.followed -= usize::from(program.is_followed);
            self.regions.forget(slot);
            self.reader.send(slot, JitJob::Forget);
            if self.slots.get(&program.pid) == Some(&slot) {
                self.slots.remove(&program.pid);
            }
        }
    }

    /// Returns the process, if its frames are to gain or lose their addresses.
    fn take(&mut self, slot: u16, answer: JitAnswer) -> Option<u32> {
        for (wanted, frame) in answer.frames {
            if let Some(frames) = self.frames.get_mut(&wanted.window) {
                frames.insert(Place::generated(slot, wanted.address), frame);
            }
        }
        let program = self.programs.get_mut(&slot)?;
        program.asked = program.asked.filter(|_| !answer.is_last);
        (program.has_file, program.writes_late) = (answer.has_file, answer.writes_late);
        self.is_full = false;
        if let Some(trouble) = (answer.trouble.as_ref()).filter(|_| program.trouble.is_none()) {
            tracing::warn!("{trouble}");
        }
        program.trouble = answer.trouble;
        let is_hopeless =
            !(answer.is_hopeful || answer.writes_late && self.progress.waits_for_names);
        (std::mem::replace(&mut program.is_hopeless, is_hopeless) != is_hopeless)
            .then_some(program.pid)
    }

    fn ask(&mut self) {
        let Some(whole) = self.progress.last_walked else {
            return;
        };
        for (&slot, program) in &mut self.programs {
            let is_running = program.exited.or(program.replaced).is_none();
            let is_early = program.writes_late && is_running && self.progress.can_wait_for_exit;
            let oldest = program.wanted.keys().next().filter(|it| **it <= whole);
            let is_due = oldest.is_some() || program.is_due_a_look;
            if !is_due || is_early || program.asked.is_some() || !program.is_followed {
                continue;
            }
            let oldest = oldest.copied().unwrap_or(u64::MAX);
            let later = program.wanted.split_off(&(whole + 1));
            let due = std::mem::replace(&mut program.wanted, later);
            let question = JitQuestion {
                wanted: due.into_values().flat_map(|it| it.into_values()).collect(),
                dump: program.dump.take(),
                exited: program.exited,
                replaced: program.replaced,
                waits_for_names: self.progress.waits_for_names,
            };
            program.asked = self
                .reader
                .send(slot, JitJob::Ask(question))
                .then_some(oldest);
            program.is_due_a_look = false;
        }
    }
}

fn is_generated(mapping: &Mapping) -> bool {
    mapping.place == Place::ANONYMOUS && mapping.end <= Place::ADDRESS_END
}

impl Runtime for Jit {
    fn on_side_band(&mut self, time: u64, event: &Event, processes: &mut Processes) {
        match *event {
            Event::Map(ref map) => {
                let is_dump = writer::is_dump(map);
                let image = processes.tracker.latest(map.pid);
                let mapping = image.and_then(|image| image.space.covering(map.start));
                let is_wanted = mapping.is_some_and(|mapping| is_dump || is_generated(&mapping));
                let Some(slot) = is_wanted.then(|| self.slot(map.pid, time)).flatten() else {
                    return;
                };
                if !is_dump {
                    self.regions.on_side_band(slot, time, map);
                } else if self.follow(slot)
                    && let Some(program) = self.programs.get_mut(&slot)
                {
                    if std::mem::replace(&mut program.has_sent_dump, true) {
                        program.dump = Some(map.clone());
                    } else {
                        self.reader.send(slot, JitJob::Dump(map.clone()));
                    }
                }
            }
            Event::Fork { pid, .. } | Event::Exec { pid } | Event::Exit { pid } => {
                if let Some(program) = self.latest(pid) {
                    match event {
                        Event::Exit { .. } => program.exited.get_or_insert(time),
                        _ => program.replaced.get_or_insert(time),
                    };
                    self.has_changed = true;
                }
            }
            Event::Gap { .. } => (self.programs.keys()).for_each(|&slot| self.regions.forget(slot)),
            _ => {}
        }
        self.regions.report_retired(&mut processes.files);
    }

    fn prepare(
        &mut self,
        (key, time): (ProcessKey, u64),
        (mappings, _): (&mut Vec<Mapping>, Option<&Library>),
        processes: &mut Processes,
    ) {
        if !mappings.iter().any(is_generated) {
            return;
        }
        // The record of an exec or a fork may have been dropped.
        if let Some(program) = self.latest(key.pid)
            && program.since <= time
            && program.key.is_some_and(|known| known != key)
        {
            program.replaced.get_or_insert(time);
        }
        let Some(slot) = self.slot(key.pid, time) else {
            return;
        };
        self.follow(slot);
        if let Some(program) = self.programs.get_mut(&slot) {
            program.key = Some(key);
            for mapping in mappings.iter_mut().filter(|_| !program.is_hopeless) {
                if is_generated(mapping) {
                    mapping.place = Place::generated(slot, mapping.start);
                }
            }
        }
        (self.regions).prepare((slot, key.pid, time), mappings, &mut processes.files);
    }

    fn want(&mut self, place: Place, window: u64, time: u64) {
        self.regions.keep(place, window);
        let place = self.regions.original(place);
        if place == Place::ANONYMOUS {
            // One of them may have begun to write since.
            for program in self.programs.values_mut() {
                program.is_due_a_look |= program.is_hopeless && program.key.is_some();
            }
        } else if let Some((slot, address)) = place.as_generated()
            && self.follow(slot)
            && let Some(program) = self.programs.get_mut(&slot)
        {
            self.frames.entry(window).or_default();
            let wanted = WantedAddress {
                last: time,
                first: time,
                address,
                window,
            };
            let all = program.wanted.entry(window).or_default();
            all.entry(address).or_insert(wanted);
            self.has_changed |= Some(window) <= self.progress.last_walked;
        }
    }

    fn note_sample_times(&mut self, places: &[u64], window: u64, count: &Count) {
        for &place in places {
            if let Some((slot, address)) = self.regions.original(Place(place)).as_generated()
                && let Some(program) = self.programs.get_mut(&slot)
                && let Some(all) = program.wanted.get_mut(&window)
                && let Some(wanted) = all.get_mut(&address)
            {
                wanted.first = wanted.first.min(count.first_time);
                wanted.last = wanted.last.max(count.last_time);
            }
        }
    }

    fn work(&mut self, progress: Progress, processes: &mut Processes) -> Vec<u32> {
        self.has_changed |= std::mem::replace(&mut self.progress, progress) != progress;
        let mut changed = self.regions.work(&mut processes.files);
        while let Some((slot, answer)) = self.reader.next() {
            changed.extend(self.take(slot, answer));
            self.has_changed = true;
        }
        if std::mem::take(&mut self.has_changed) {
            self.forget(|it| it.key.is_none() && it.exited.or(it.replaced).is_some());
            self.ask();
        }
        changed
    }

    fn has_questions(&self, window: u64) -> bool {
        let oldest = |it: &JitProgram| it.wanted.keys().next().copied().into_iter().chain(it.asked);
        self.reader.is_alive() && (self.programs.values().flat_map(oldest)).any(|it| it <= window)
    }

    fn frame(&self, place: Place, window: u64) -> Option<Arc<Frame>> {
        let place = self.regions.original(place);
        place.as_generated()?;
        let named = self.frames.get(&window).and_then(|it| it.get(&place));
        Some(Arc::clone(named.unwrap_or(&self.anonymous)))
    }

    fn release_window(&mut self, window: u64, processes: &Processes) {
        self.frames = self.frames.split_off(&(window + 1));
        self.regions.release_window(window);
        for program in self.programs.values_mut() {
            program.wanted.remove(&window);
        }
        self.forget(|program| {
            let last = program.replaced.map_or(u64::MAX, |it| it.saturating_sub(1));
            program.wanted.is_empty() && processes.tracker.image(program.pid, last).is_none()
        });
        self.is_full = false;
        self.is_crowded &= self.followed >= MAX_FOLLOWED || self.programs.len() >= MAX_PROGRAMS;
    }

    fn warnings(&self) -> Vec<String> {
        let troubles = self.programs.values().filter_map(|it| it.trouble.clone());
        let crowded = self.is_crowded.then(|| {
            format!("over {MAX_FOLLOWED} processes generate code; that of the rest is not named")
        });
        troubles.take(MAX_WARNINGS).chain(crowded).collect()
    }
}
