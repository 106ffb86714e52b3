//! Reads the texts that [the kernel could not](AbsentText), from their process. That may block, so a
//! thread does it. It also brings their pages in, so the kernel can read them from then on.

use std::sync::mpsc;
use std::thread;

use profiler_common::runtimes::interpreted::{AbsentText, CodeRecord, MAX_TEXT_BYTES};

use crate::process::stall_key;
use crate::runtimes::interface::Resources;
use crate::runtimes::managed::{Memory, ProcessMemory};
use crate::stall;

/// Past this many open questions, a text is missing until the kernel sends it again.
const MAX_OPEN: usize = 4096;

/// The address and the size of the bytes of the interpreter's text object at an address.
pub type OpenText = fn(Memory, u64) -> Option<(u64, u64)>;
type Question = (CodeRecord, AbsentText);
type Answer = (CodeRecord, Option<Vec<u8>>);

pub struct AbsentTexts {
    resources: Resources,
    open_text: OpenText,
    /// Our ends of the channels to the thread, once that has been needed.
    reader: Option<(mpsc::Sender<Question>, mpsc::Receiver<Answer>)>,
    open: usize,
}

impl AbsentTexts {
    pub fn new(resources: Resources, open_text: OpenText) -> Self {
        Self {
            resources,
            open_text,
            reader: None,
            open: 0,
        }
    }

    pub fn ask(&mut self, question: Question) {
        if self.reader.is_none() {
            let ((questions, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
            let (resources, open_text) = (self.resources.clone(), self.open_text);
            let read = move || {
                while let Ok(first) = inbox.recv() {
                    let questions = [first].into_iter().chain(inbox.try_iter()).collect();
                    answer(questions, (resources.rate, open_text), &outbox);
                    (resources.wake)();
                }
            };
            let started = thread::Builder::new().name("texts".into()).spawn(read);
            self.reader = started.ok().map(|_| (questions, answers));
        }
        let reader = self.reader.as_ref().filter(|_| self.open < MAX_OPEN);
        self.open += usize::from(reader.is_some_and(|(to, _)| to.send(question).is_ok()));
    }

    pub fn is_waiting(&self) -> bool {
        self.open > 0
    }

    /// Those that have been read, each as one piece.
    pub fn take(&mut self) -> impl Iterator<Item = (CodeRecord, Vec<u8>)> {
        let answers = self.reader.iter().flat_map(|(_, from)| from.try_iter());
        answers.filter_map(|(record, text)| {
            self.open -= 1;
            let (offset, size) = (0, text.as_ref()?.len() as u32);
            Some((
                CodeRecord {
                    offset,
                    size,
                    ..record
                },
                text?,
            ))
        })
    }
}

fn answer(
    mut questions: Vec<Question>,
    (rate, open_text): (u64, OpenText),
    to: &mpsc::Sender<Answer>,
) {
    let program = |(_, text): &Question| (text.pid, text.start_stack);
    questions.sort_by_key(program);
    for questions in questions.chunk_by(|a, b| program(a) == program(b)) {
        let ((pid, start_stack), own) = (program(&questions[0]), questions.to_vec());
        let read_all = move || {
            let memory = ProcessMemory::open(pid, start_stack, rate).ok()?;
            Some(Vec::from_iter(
                own.iter().map(|it| read(Memory(&memory), it, open_text)),
            ))
        };
        let texts = stall::guard(stall_key("texts", pid), read_all).flatten();
        let mut texts = texts.into_iter().flatten();
        for (record, _) in questions {
            let _ = to.send((*record, texts.next().flatten()));
        }
    }
}

fn read(memory: Memory, (record, text): &Question, open_text: OpenText) -> Option<Vec<u8>> {
    let address = (text.path).follow(text.address, |it, offset| {
        memory.get(it, offset).unwrap_or(0)
    });
    let (address, size) = match record.size {
        AbsentText::UNOPENED => open_text(memory, address)?,
        size => (address, size.into()),
    };
    memory.bytes(address, size.min(MAX_TEXT_BYTES.into()) as usize)
}
