//! Has the inspector find out which programs have labels, and tells the kernel.
//!
//! A layout is published under the identity of the very file that it was read from.

use std::num::NonZero;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexSet;
use lru::LruCache;
use profiler_common::FileId;
use profiler_common::thread_labels::{CUSTOM_LIBRARY, Layout};
use rustc_hash::FxHashSet;

use super::runs::{Runs, is_library, program_of};
use crate::handle::MappedFile;
use crate::inspect::{Inspector, may_pass};
use crate::kernel::side_band::Event;
use crate::kernel::{Layouts, MAX_LAYOUTS};
use crate::process::{ProcessImage, Processes, procfs};
use crate::symbols::{Answered, Urgency, Worker};
use crate::waker::{Inbox, Waker};
use crate::{handle, stall};

const MAX_FILES: NonZero<usize> = NonZero::new(8192).unwrap();
const MAX_PROGRAMS: NonZero<usize> = NonZero::new(MAX_LAYOUTS as usize).unwrap();
/// A process that finds no place among these is looked at once it has been sampled.
const MAX_PROCESSES: usize = 4096;
/// Each holds a file open.
const MAX_QUESTIONS: usize = 8;
/// How long the start of a recording waits for the programs that are running.
const TIMEOUT: Duration = Duration::from_secs(1);
/// And for its command, which loses nothing by starting later.
const TIMEOUT_OF_COMMAND: Duration = Duration::from_secs(10);

struct LayoutQuestion {
    source: MappedFile,
    /// False for a file that only we have opened, whose id no other part knows.
    is_mapped: bool,
    identity: u64,
}

impl LayoutQuestion {
    fn put_to(&self, inspector: &mut Inspector) -> Result<Option<Layout>> {
        let layout = inspector.labels(&self.source);
        if !self.is_mapped {
            inspector.forget(self.source.id);
        }
        layout
    }
}

#[derive(Clone, Copy)]
enum Known {
    Asked,
    Plain,
    /// Its processes may still know it by another identity: each overlay mount gives its own.
    Program,
    Library(Layout),
}

pub struct Finder {
    layouts: Layouts,
    worker: Worker,
    answers: Inbox<Answered<LayoutQuestion, Option<Layout>>>,
    files: LruCache<FileId, Known>,
    /// The identities that have been asked about for having labels.
    programs: LruCache<u64, ()>,
    runs: Runs,
    /// Processes to look at, and those that wait for an answer first.
    due: IndexSet<u32>,
    waiting: IndexSet<u32>,
    open_questions: usize,
    /// Counts down, to stay clear of the ids of mapped files.
    own_id: u32,
    /// See [`Self::take_late`].
    late: FxHashSet<u32>,
}

impl Finder {
    pub fn new(layouts: Layouts, worker: Worker, waker: &Waker) -> Self {
        Self {
            layouts,
            worker,
            answers: Inbox::new(waker),
            files: LruCache::sparse(MAX_FILES),
            programs: LruCache::sparse(MAX_PROGRAMS),
            runs: Runs::default(),
            due: IndexSet::new(),
            waiting: IndexSet::new(),
            open_questions: 0,
            own_id: u32::MAX,
            late: FxHashSet::default(),
        }
    }

    /// Learns, before the first sample, about a command that is yet to start and what is running.
    pub fn prepare(&mut self, command: Option<&Path>, processes: &mut Processes) -> Result<()> {
        let mut timeout = match command.and_then(|path| self.ask_if_new(path)) {
            Some(()) => TIMEOUT_OF_COMMAND,
            None => TIMEOUT,
        };
        let ourselves = processes.tracker.latest(std::process::id());
        if let Some(own) = ourselves.and_then(|image| image.exe) {
            self.files.put(own, Known::Plain);
        }
        for pid in procfs::processes()? {
            if processes.tracker.latest(pid).is_some() {
                self.want(pid);
            }
        }
        let start = Instant::now();
        self.work(processes);
        while self.open_questions > 0
            && let Some(left) = timeout.checked_sub(start.elapsed())
            && let Ok(answered) = self.answers.messages.recv_timeout(left)
        {
            if !answered.question.is_mapped {
                timeout = TIMEOUT;
            }
            self.answer(answered, processes);
            self.work(processes);
        }
        self.late.clear();
        Ok(())
    }

    /// Call it once `processes` has the event.
    pub fn follow(&mut self, event: &Event, processes: &Processes) {
        match *event {
            Event::Fork { pid, parent } => {
                let is_known = self.runs.fork(pid, parent);
                // Its parent may be gone by the time that it is looked at.
                if !is_known && (self.waiting.contains(&parent) || self.due.contains(&parent)) {
                    self.want(pid);
                }
            }
            Event::Exec { pid } => self.runs.forget(pid),
            Event::Map(ref map) => {
                // Exec maps the program first, or after a stack that is executable.
                let is_early = |image: &ProcessImage| image.space.count() <= 2;
                if (processes.tracker.latest(map.pid))
                    .is_some_and(|it| is_early(it) || is_library(&map.path))
                {
                    self.want(map.pid);
                }
            }
            Event::Gap { .. } => self.runs.doubt(),
            _ => {}
        }
    }

    /// Has a process looked at. That is also how lost records and a touched file are made up for.
    pub fn want(&mut self, pid: u32) {
        if self.due.len() + self.waiting.len() < MAX_PROCESSES {
            self.due.insert(pid);
        }
    }

    /// Takes answers, and asks about the processes that are due.
    pub fn work(&mut self, processes: &mut Processes) {
        while let Some(answered) = self.answers.next() {
            self.answer(answered, processes);
        }
        while self.open_questions < MAX_QUESTIONS
            && let Some(pid) = self.due.pop()
        {
            self.look_at(pid, processes);
        }
    }

    fn look_at(&mut self, pid: u32, processes: &mut Processes) -> Option<()> {
        let image = processes.tracker.latest(pid)?;
        let library = (image.space.files()).find(|&file| is_library(&processes.files.path(file)));
        for file in [image.exe, library].into_iter().flatten() {
            match self.know(file, processes) {
                Known::Asked => drop(self.waiting.insert(pid)),
                Known::Plain => {}
                Known::Program => {
                    let is_asked = self.ask_if_new(program_of(pid)?.as_ref()).is_some();
                    self.waiting.extend(is_asked.then_some(pid));
                }
                Known::Library(layout) => {
                    let run = self
                        .runs
                        .publish(pid, (file, layout), &mut self.layouts, processes);
                    self.late.extend(run.map(|()| pid));
                }
            }
        }
        Some(())
    }

    fn know(&mut self, id: FileId, processes: &mut Processes) -> Known {
        if let Some(&known) = self.files.get(&id) {
            return known;
        }
        let open = id
            .is_real()
            .then(|| processes.files.get(id, &processes.tracker));
        let Some((identity, open)) = (open.flatten())
            .and_then(|open| Some((self.layouts.identity(open.file.as_fd())?, open)))
        else {
            return Known::Plain;
        };
        self.ask(open, true, identity);
        self.files.put(id, Known::Asked);
        Known::Asked
    }

    fn ask_if_new(&mut self, path: &Path) -> Option<()> {
        let handle = handle::at(path).ok()?;
        let identity = self.layouts.identity(handle.as_fd())?;
        if self.programs.get(&identity).is_some() {
            return None;
        }
        let device = stall::device_of(&handle);
        let file = stall::guard(device, move || handle::open_if_regular(handle))?.ok()?;
        let source = MappedFile {
            id: self.own_id,
            file: file.into(),
            path: path.into(),
            root: None,
        };
        self.own_id -= 1;
        self.remember(identity);
        self.ask(source, false, identity);
        Some(())
    }

    fn ask(&mut self, source: MappedFile, is_mapped: bool, identity: u64) {
        self.open_questions += 1;
        let question = LayoutQuestion {
            source,
            is_mapped,
            identity,
        };
        let ask = |inspector: &mut Inspector, question: &LayoutQuestion| question.put_to(inspector);
        (self.worker).ask(Urgency::High, question, ask, self.answers.sender());
    }

    fn remember(&mut self, identity: u64) {
        match self.programs.push(identity, ()) {
            Some((oldest, ())) if oldest != identity => self.layouts.withdraw(oldest),
            _ => {}
        }
    }

    fn answer(
        &mut self,
        answered: Answered<LayoutQuestion, Option<Layout>>,
        processes: &mut Processes,
    ) {
        let Answered {
            question, answer, ..
        } = answered;
        self.open_questions -= 1;
        let (id, identity) = (FileId(question.source.id), question.identity);
        let is_unchanged = self.layouts.identity(question.source.file.as_fd()) == Some(identity)
            && (!question.is_mapped || processes.files.is_unchanged(id));
        let known = match answer {
            Err(error) if may_pass(&error) => None,
            _ if !is_unchanged => None,
            Ok(Some(layout)) if layout.kind == CUSTOM_LIBRARY => Some(Known::Library(layout)),
            Ok(Some(layout)) => {
                self.remember(identity);
                self.layouts.publish(identity, layout);
                self.late.extend(&self.waiting);
                Some(Known::Program)
            }
            Ok(None) | Err(_) => {
                self.layouts.withdraw(identity);
                Some(Known::Plain)
            }
        };
        match known {
            Some(known) if question.is_mapped => drop(self.files.put(id, known)),
            Some(_) => {}
            // It is asked about again after its next sample.
            None => drop((self.files.pop(&id), self.programs.pop(&identity))),
        }
        if known.is_some() {
            self.due.append(&mut self.waiting);
        } else {
            self.layouts.withdraw(identity);
            self.waiting.clear();
        }
    }

    /// The processes that were running before their layout was published, since the last call.
    pub fn take_late(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.late)
    }

    /// Withdraws the layouts of runs that have ended.
    pub fn release(&mut self) {
        self.runs.release(&mut self.layouts);
    }
}
