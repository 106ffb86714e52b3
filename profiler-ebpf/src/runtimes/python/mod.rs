//! Reads the frames of CPython.
//!
//! All of this memory is the program's own, and may be changing. A frame is taken only if its code
//! object, its names and its instruction all make sense.

mod code;
mod thread;

use profiler_common::records::SampleRecord;
use profiler_common::runtimes::interpreted::{Object, UNKNOWN_POSITION};
use profiler_common::runtimes::python::Interpreter;
use profiler_common::{Place, WalkEnd};

use crate::interpreted::Interpreted;
use crate::memory::Memory;
use crate::task::Task;

/// The most frames, threads and subinterpreters that are looked at. More frames are followed than
/// kept, since only the outermost of a run says where it belongs.
const MAX_STEPS: u32 = 12_288;
/// Who owns a frame. From 3.12 on, each run of the interpreter starts with a frame of its own on
/// the C stack. In 3.11 that run's first frame is marked, and it has a `_PyCFrame` there. Before
/// that, each frame is a run.
const OWNED_BY_GENERATOR: u8 = 1;
const OWNED_BY_C: u8 = 3;
const IS_ENTRY: u32 = 68;
const PREVIOUS_C_FRAME: u32 = 16;

#[repr(C)]
pub struct Reader {
    pub layout: Interpreter,
    seed: u64,
    /// The frame to read next, and in 3.11 the `_PyCFrame` of its run.
    frame: u64,
    c_frame: u64,
    search: thread::Search,
    fields: Object,
    /// A thread's state, and then each frame's code.
    object: Object,
    /// Of one of that code's parts.
    header: Object,
    hash: u64,
}

impl Reader {
    /// Adds a thread's frames to the list, if it has any. Returns how they end.
    #[inline(always)]
    pub fn read(
        &mut self,
        (task, memory): (Task, &impl Memory),
        (sample, seed): (&SampleRecord, u64),
        frames: &mut Interpreted,
    ) -> WalkEnd {
        self.seed = seed;
        if self.layout.minor < 11 {
            frames.start_counting(&self.layout.code);
        }
        self.start_search(task, memory, sample.walk.cursor.sp());
        memory.repeat_with(
            MAX_STEPS,
            (self, frames),
            |(reader, frames), memory, _| match reader.frame {
                0 => reader.search_on(memory),
                _ => reader.step(memory, frames),
            },
        );
        self.end_search(task);
        frames.end(self.frame == 0)
    }

    /// Moves to the previous frame, unless this one is nonsense.
    #[inline(always)]
    fn step(&mut self, memory: &impl Memory, frames: &mut Interpreted) -> bool {
        let minor = self.layout.minor;
        if !(self.fields).read(memory, self.frame, self.layout.frame_bytes) {
            return false;
        }
        if minor >= 12 && self.fields.byte(self.layout.frame_owner) >= OWNED_BY_C {
            frames.end_run(self.frame);
        } else if (minor < 11 || !frames.is_full()) && !self.take_frame(memory, frames) {
            return false;
        }
        if self.layout.minor == 11 && self.fields.byte(IS_ENTRY) != 0 {
            frames.end_run(self.c_frame);
            self.c_frame = memory.field(self.c_frame, PREVIOUS_C_FRAME);
        }
        self.frame = self.fields.word(self.layout.frame_previous);
        true
    }

    #[inline(always)]
    fn take_frame(&mut self, memory: &impl Memory, frames: &mut Interpreted) -> bool {
        const TAG_BITS: u64 = 3;
        let code = self.fields.word(self.layout.frame_code) & !TAG_BITS;
        if !self.object.read(memory, code, self.layout.code_bytes) {
            return false;
        }
        let next = self.next_instruction(memory, code);
        if next == u64::MAX {
            return false;
        }
        let id = self.identify_code(memory, code, &mut frames.code);
        if id == 0 {
            return false;
        }
        let place = Place(id | next.saturating_sub(1).min(UNKNOWN_POSITION));
        if self.layout.minor < 11 {
            return frames.push_counted(place, true);
        }
        // As in a traceback: one that has not begun is left out, and so is a shim, which never does.
        let last_field = if self.layout.code_copies == 0 { 16 } else { 24 };
        let first_traceable = (self.object).u32_at(self.layout.code_bytes.wrapping_sub(last_field));
        let owner = self.fields.byte(self.layout.frame_owner);
        if owner == OWNED_BY_GENERATOR || next > first_traceable.into() {
            frames.push(place);
        }
        true
    }

    /// The index of the instruction after the frame's current one, or all ones if that is nonsense.
    #[inline(never)]
    fn next_instruction(&self, memory: &impl Memory, code: u64) -> u64 {
        let layout = &self.layout;
        if layout.minor < 11 {
            // It is -1 at first. Before 3.10 it counts bytes.
            let last = self.fields.u32_at(layout.frame_instruction) as i32;
            return ((last >> u32::from(layout.minor < 10)).wrapping_add(1) as u32).into();
        }
        let copy = self.fields.u32_at(layout.frame_copy);
        let start = match layout.code_copies == 0 || copy == 0 {
            true => code.wrapping_add(layout.code_bytes.into()),
            false => memory.field(
                self.object.word(layout.code_copies),
                copy.wrapping_mul(8) + 8,
            ),
        };
        // Before its first instruction, a frame of 3.11 or 3.12 points just before its code.
        let past = (self.fields.word(layout.frame_instruction)).wrapping_sub(start);
        let next = past.wrapping_add(2) / 2;
        match next <= self.object.word(code::SIZE + layout.object_shift) {
            true => next,
            false => u64::MAX,
        }
    }
}
