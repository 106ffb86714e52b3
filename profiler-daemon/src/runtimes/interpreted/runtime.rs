//! The part that every interpreter has in a recording.

use std::sync::Arc;

use bytemuck::Pod;
use profiler_common::Place;
use profiler_common::counts::ProcessKey;
use profiler_common::runtimes::RuntimeEntry;
use profiler_common::runtimes::interpreted::{CodeRecord, id_of, position_of};
use profiler_common::tables::Mapping;

use super::codes::{Code, Codes};
use crate::budget::MemoryLimit;
use crate::kernel::{Record, RuntimeTable, now};
use crate::process::{ProcessImage, Processes};
use crate::profile::{Frame, FrameKind, Line, Module};
use crate::runtimes::interface::{Library, Runtime};

/// How one interpreter differs from the others.
pub struct Dialect {
    /// One of [`id`](profiler_common::runtimes::id).
    pub id: u8,
    pub name: &'static str,
    /// The module of its frames, and the name of one that has no other.
    pub module: &'static str,
    /// Writes the layout that the inspector has found into a process's entry.
    pub publish: fn(&Library, &mut RuntimeEntry),
    /// Whether a mapping with no file has code that the interpreter has made for its own frames.
    pub has_generated: fn(&Mapping, &ProcessImage) -> bool,
    /// The name and the file of a piece of code.
    pub names: fn(&Code) -> (String, String),
    /// The line of a position in it.
    pub line: fn(&Code, u32) -> Option<u32>,
}

pub struct Interpreted {
    dialect: &'static Dialect,
    module: Arc<Module>,
    pub codes: Codes,
}

/// What [`to_words`](super::to_words) was given. The kernel bounds every offset in it, so a wrong
/// one costs only frames.
pub fn layout_of<Layout: Pod>(library: &Library) -> Option<Layout> {
    bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&library.words)).ok()
}

impl Interpreted {
    pub fn new(dialect: &'static Dialect, memory: MemoryLimit) -> Self {
        let (path, build_id) = (dialect.module.into(), Arc::default());
        Self {
            dialect,
            module: Arc::new(Module { path, build_id }),
            codes: Codes::within(memory),
        }
    }

    /// The header and the bytes of a record, if it is for this interpreter.
    pub fn open<'a>(&self, record: &'a Record) -> Option<(CodeRecord, &'a [u8])> {
        let Record::Code(place, bytes) = record else {
            return None;
        };
        let (header, piece) = bytes.split_at_checked(size_of::<CodeRecord>())?;
        (place.is_of_runtime(self.dialect.id))
            .then(|| (bytemuck::pod_read_unaligned(header), piece))
    }

    fn line(&self, place: Place) -> Option<Line> {
        let code = self.codes.get(id_of(place))?;
        let (function, file) = (self.dialect.names)(code);
        let position = position_of(place).filter(|_| !code.lacks_tables);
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
    fn meet(&mut self, pid: u32, library: &Library, table: &mut RuntimeTable) -> bool {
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
            if mapping.place == Place::ANONYMOUS && (self.dialect.has_generated)(mapping, image) {
                mapping.place = Place::OF_INTERPRETER;
            }
        }
    }

    fn receive(&mut self, record: &Record) {
        if let Some((header, piece)) = self.open(record) {
            self.codes.insert(&header, piece, now());
        }
    }

    fn want(&mut self, place: Place, window: u64, time: u64) {
        if place.is_of_runtime(self.dialect.id) {
            self.codes.keep(id_of(place), window, time);
        }
    }

    fn frame(&self, place: Place, _window: u64) -> Option<Arc<Frame>> {
        place.is_of_runtime(self.dialect.id).then(|| {
            let unnamed = || Line::function(self.module.path.clone());
            Arc::new(Frame {
                kind: FrameKind::User,
                module: Some(self.module.clone()),
                offset: 0,
                lines: [self.line(place).unwrap_or_else(unnamed)].into(),
            })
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
