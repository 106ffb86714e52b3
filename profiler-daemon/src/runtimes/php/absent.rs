//! Reads the names that [the kernel could not](AbsentFunction), from the process. That may block, so
//! a thread does it. It also brings their pages in, so the kernel can read them from then on.

use std::sync::{Arc, mpsc};
use std::thread;

use profiler_common::Place;
use profiler_common::counts::ProcessKey;
use profiler_common::runtimes::interpreted::{CodeRecord, MAX_TEXT_BYTES, Part};
use profiler_common::runtimes::php::{
    ABSENT, AbsentFunction, CLASS_NAME, FUNCTION_CLASS, FUNCTION_NAME, IS_TEXT, TEXT_BYTES,
    TEXT_LENGTH, TEXT_TYPE,
};
use profiler_common::tables::Mapping;

use super::DIALECT;
use crate::kernel::{Record, RuntimeTable, now};
use crate::process::{Processes, procfs};
use crate::profile::Frame;
use crate::runtimes::interface::{Library, Progress, Resources, Runtime};
use crate::runtimes::interpreted::Interpreted;
use crate::runtimes::managed::{Memory, ProcessMemory};
use crate::stall;

/// Past this many open questions, a function has no name until the kernel sends it again.
const MAX_OPEN: usize = 4096;
const TEXTS: [Part; 3] = [Part::File, Part::Owner, Part::Name];

type Question = (CodeRecord, AbsentFunction);
/// With the bytes of each of [`TEXTS`], if all could be read.
type Answer = (CodeRecord, Option<[Vec<u8>; 3]>);

pub struct Php {
    interpreted: Interpreted,
    resources: Resources,
    /// Our ends of the channels to the thread, once that has been needed.
    reader: Option<(mpsc::Sender<Question>, mpsc::Receiver<Answer>)>,
    open: usize,
}

impl Php {
    pub fn new(resources: Resources) -> Self {
        Self {
            interpreted: Interpreted::new(&DIALECT, resources.memory),
            resources,
            reader: None,
            open: 0,
        }
    }

    fn ask(&mut self, question: Question) {
        if self.reader.is_none() {
            let ((questions, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
            let resources = self.resources.clone();
            let thread = thread::Builder::new().name("php".into());
            let started = thread.spawn(move || answer_all(&inbox, &outbox, &resources));
            self.reader = started.ok().map(|_| (questions, answers));
        }
        let reader = self.reader.as_ref().filter(|_| self.open < MAX_OPEN);
        self.open += usize::from(reader.is_some_and(|(to, _)| to.send(question).is_ok()));
    }
}

fn answer_all(inbox: &mpsc::Receiver<Question>, outbox: &mpsc::Sender<Answer>, with: &Resources) {
    while let Ok(first) = inbox.recv() {
        let mut questions = Vec::from_iter([first].into_iter().chain(inbox.try_iter()));
        let program = |(_, it): &Question| (it.pid, it.start_stack);
        questions.sort_by_key(program);
        for questions in questions.chunk_by(|a, b| program(a) == program(b)) {
            let ((pid, start_stack), rate) = (program(&questions[0]), with.rate);
            let functions = Vec::from_iter(questions.iter().map(|it| it.1));
            let read_all = move || {
                let memory = ProcessMemory::open(pid, start_stack, rate).ok()?;
                Some(Vec::from_iter(
                    functions.iter().map(|it| read(Memory(&memory), it)),
                ))
            };
            let key =
                procfs::inner_pid_and_uid(pid).map(|(_, uid)| stall::lookup_key(("php", uid), pid));
            let texts = key.and_then(|key| stall::guard(key, read_all)?);
            let mut texts = texts.into_iter().flatten();
            for (record, _) in questions {
                let _ = outbox.send((*record, texts.next().flatten()));
            }
        }
        (with.wake)();
    }
}

fn read(memory: Memory, absent: &AbsentFunction) -> Option<[Vec<u8>; 3]> {
    let [file, class, name] = match absent.function {
        0 => [absent.file, absent.class, absent.name],
        function => [absent.function_file, FUNCTION_CLASS, FUNCTION_NAME]
            .map(|field| memory.pointer(function, field).unwrap_or(0)),
    };
    let text = |address: u64| {
        if address == 0 {
            return Some(Vec::new());
        }
        (memory.get(address, TEXT_TYPE)).filter(|kind: &u32| kind & 15 == IS_TEXT)?;
        let length = memory
            .get::<u64>(address, TEXT_LENGTH)?
            .min(MAX_TEXT_BYTES.into());
        memory.bytes(address.checked_add(TEXT_BYTES.into())?, length as usize)
    };
    let class = if class == 0 {
        0
    } else {
        memory.pointer(class, CLASS_NAME)?
    };
    Some([text(file)?, text(class)?, text(name)?])
}

impl Runtime for Php {
    fn receive(&mut self, record: &Record) {
        match self.interpreted.open(record) {
            Some((header, bytes)) if header.part == ABSENT => {
                if let Ok(absent) = bytemuck::try_pod_read_unaligned(bytes) {
                    self.ask((header, absent));
                }
            }
            _ => self.interpreted.receive(record),
        }
    }

    fn work(&mut self, _progress: Progress, _processes: &mut Processes) -> Vec<u32> {
        for (header, texts) in self.reader.iter().flat_map(|(_, from)| from.try_iter()) {
            self.open -= 1;
            for (part, text) in TEXTS.into_iter().zip(texts.iter().flatten()) {
                let record = CodeRecord {
                    part: part as u32,
                    offset: 0,
                    size: text.len() as u32,
                    ..header
                };
                self.interpreted.codes.insert(&record, text, now());
            }
        }
        Vec::new()
    }

    fn has_questions(&self, _window: u64) -> bool {
        self.open > 0
    }

    fn meet(&mut self, pid: u32, library: &Library, table: &mut RuntimeTable) -> bool {
        self.interpreted.meet(pid, library, table)
    }

    fn prepare(
        &mut self,
        sampled: (ProcessKey, u64),
        mappings: (&mut Vec<Mapping>, Option<&Library>),
        processes: &mut Processes,
    ) {
        self.interpreted.prepare(sampled, mappings, processes);
    }

    fn want(&mut self, place: Place, window: u64, time: u64) {
        self.interpreted.want(place, window, time);
    }

    fn frame(&self, place: Place, window: u64) -> Option<Arc<Frame>> {
        self.interpreted.frame(place, window)
    }

    fn release_window(&mut self, window: u64, processes: &Processes) {
        self.interpreted.release_window(window, processes);
    }

    fn warnings(&self) -> Vec<String> {
        self.interpreted.warnings()
    }
}
