//! The part that every interpreter has in a recording.

use std::sync::Arc;

use bytemuck::Pod;
use profiler_common::Place;
use profiler_common::counts::ProcessKey;
use profiler_common::runtimes::RuntimeEntry;
use profiler_common::runtimes::interpreted::{AbsentText, CodeRecord, id_of, position_of};
use profiler_common::tables::Mapping;

use super::absent::{AbsentTexts, OpenText};
use super::codes::{Code, Codes};
use crate::kernel::{Record, RuntimeTable, now};
use crate::process::{ProcessImage, Processes};
use crate::profile::{Frame, Line, Module};
use crate::runtimes::interface::{Library, Progress, Resources, Runtime};

/// How one interpreter differs from the others.
pub struct Dialect {
    /// One of [`id`](profiler_common::runtimes::id).
    pub id: u8,
    pub name: &'static str,
    /// The module of its frames, and the name of one that has no other.
    pub module: &'static str,
    /// Writes the layout that the inspector has found into a process's entry.
    pub publish: fn(&Library, &mut RuntimeEntry),
    /// The place of a mapping that has no file, which says what has generated its code.
    pub generated: fn(&Mapping, &ProcessImage) -> Place,
    /// For an interpreter of which the kernel may send texts unopened.
    pub open_text: OpenText,
    /// The name and the file of a piece of code.
    pub names: fn(&Code) -> (String, String),
    /// The line of a position in it.
    pub line: fn(&Code, u32) -> Option<u32>,
}

pub struct Interpreted {
    dialect: &'static Dialect,
    module: Arc<Module>,
    codes: Codes,
    absent: AbsentTexts,
}

/// What [`to_words`](super::to_words) was given. The kernel bounds every offset in it, so a wrong
/// one costs only frames.
pub fn layout_of<Layout: Pod>(library: &Library) -> Option<Layout> {
    bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&library.words)).ok()
}

impl Interpreted {
    pub fn new(dialect: &'static Dialect, resources: Resources) -> Self {
        Self {
            dialect,
            module: Arc::new(Module::named(dialect.module)),
            codes: Codes::within(resources.memory),
            absent: AbsentTexts::new(resources, dialect.open_text),
        }
    }

    /// The header and the bytes of a record, if it is for this interpreter.
    fn open<'a>(&self, record: &'a Record) -> Option<(CodeRecord, &'a [u8])> {
        let Record::Code(place, bytes) = record else {
            return None;
        };
        let (header, piece) = bytes.split_at_checked(size_of::<CodeRecord>())?;
        (place.is_of_runtime(self.dialect.id))
            .then(|| (bytemuck::pod_read_unaligned(header), piece))
    }

    fn line(&self, place: Place) -> Option<Line> {
        let code = self.codes.get(id_of(place)).filter(|it| it.has_texts())?;
        let (function, file) = (self.dialect.names)(code);
        let position = position_of(place).filter(|_| code.has_tables());
        let line = position.and_then(|position| (self.dialect.line)(code, position));
        (!function.is_empty()).then(|| Line {
            function: function.into(),
            file: file.into(),
            line: line.unwrap_or(0),
            start_line: 0,
        })
    }
}

impl Runtime for Interpreted {
    fn publish_layout(&mut self, pid: u32, library: &Library, table: &mut RuntimeTable) -> bool {
        table.update(pid, |entry| (self.dialect.publish)(library, entry))
    }

    fn prepare(
        &mut self,
        (process, time): (ProcessKey, u64),
        (mappings, library): (&mut Vec<Mapping>, Option<&Library>),
        processes: &mut Processes,
    ) {
        let Some(image) = library.and_then(|_| processes.tracker.image(process.pid, time)) else {
            return;
        };
        for mapping in mappings {
            if mapping.place == Place::ANONYMOUS {
                mapping.place = (self.dialect.generated)(mapping, image);
            }
        }
    }

    fn receive(&mut self, record: &Record) {
        match self.open(record) {
            Some((header, bytes)) if header.offset == AbsentText::OFFSET => {
                self.codes.note_absent(&header, now());
                if let Ok(text) = bytemuck::try_pod_read_unaligned(bytes) {
                    self.absent.ask((header, text));
                }
            }
            Some((header, piece)) => self.codes.insert(&header, piece, now()),
            None => {}
        }
    }

    fn work(&mut self, _progress: Progress, _processes: &mut Processes) -> Vec<u32> {
        for (header, text) in self.absent.take() {
            self.codes.insert(&header, &text, now());
        }
        Vec::new()
    }

    fn has_questions(&self, _window: u64) -> bool {
        self.absent.is_waiting()
    }

    fn want(&mut self, place: Place, window: u64, time: u64) {
        if place.is_of_runtime(self.dialect.id) {
            self.codes.keep(id_of(place), window, time);
        }
    }

    fn frame(&self, place: Place, _window: u64) -> Option<Arc<Frame>> {
        place.is_of_runtime(self.dialect.id).then(|| {
            let unnamed = || Line::function(self.module.path.clone());
            Arc::new(Frame::of_runtime(
                self.module.clone(),
                [self.line(place).unwrap_or_else(unnamed)],
            ))
        })
    }

    fn release_window(&mut self, window: u64, _processes: &Processes) {
        self.codes.release(window, now());
    }

    fn warnings(&self) -> Vec<String> {
        let full = || {
            format!(
                "so many {} functions run that some have no names",
                self.dialect.name
            )
        };
        Vec::from_iter(self.codes.is_full().then(full))
    }
}
