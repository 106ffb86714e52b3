//! Reads the frames of Perl.
//!
//! An interpreter has a list of records, each with an array of contexts. Those of subs and of evals
//! are frames, and each holds the statement from which it was called.

mod sub;

use profiler_common::WalkEnd;
use profiler_common::counts::mix;
use profiler_common::records::SampleRecord;
use profiler_common::runtimes::interpreted::Object;
use profiler_common::runtimes::perl::Interpreter;

use crate::interpreted::Interpreted;
use crate::memory::Memory;
use crate::task::Task;

/// Loops and blocks are contexts too.
const MAX_STEPS: u32 = 8192;

const RECORD_CONTEXTS: u32 = 8;
const RECORD_OUTER: u32 = 16;
const RECORD_TOP: u32 = 32;

const CONTEXT_STATEMENT: u32 = 16;
/// Where a sub or an eval returns to. It is 0 if C has called it.
const CONTEXT_RETURN: u32 = 48;
/// A context's first byte is its type and then its flags.
const TYPE: u8 = 15;
const BLOCK: u8 = 2;
const SUB: u8 = 9;
const FORMAT: u8 = 10;
const EVAL: u8 = 11;
/// A sub that only stands for code in a pattern, and an `eval` or `try` with a block.
const IS_FAKE_SUB: u8 = 0x80;
const HAS_BLOCK: u8 = 0xc0;

#[repr(C)]
pub struct Reader {
    pub layout: Interpreter,
    seed: u64,
    /// The record to read next.
    record: u64,
    /// The array of the record before it, and how many of those are left.
    contexts: u64,
    left: u32,
    has_met_sub: bool,
    /// The statement that the next frame has come to.
    statement: u64,
    names: sub::Names,
    fields: Object,
}

impl Reader {
    /// Adds a thread's frames to the list, if it has any. Returns how they end.
    #[inline(always)]
    pub fn read(
        &mut self,
        (task, memory): (Task, &impl Memory),
        (_, seed): (&SampleRecord, u64),
        frames: &mut Interpreted,
    ) -> WalkEnd {
        self.seed = mix(seed, frames.code.start_stack);
        self.find_record(task, memory, frames);
        self.names.clear();
        frames.start_counting(&self.layout.code);
        memory.repeat_with(
            MAX_STEPS,
            (self, frames),
            |(reader, frames), memory, _| match reader.left {
                0 => reader.record != 0 && reader.enter_record(memory),
                _ => reader.step(memory, frames),
            },
        );
        frames.end(self.left == 0 && self.record == 0)
    }

    #[inline(never)]
    fn find_record(&mut self, task: Task, memory: &impl Memory, frames: &mut Interpreted) {
        (self.record, self.left, self.has_met_sub) = (0, 0, false);
        let layout = &self.layout;
        let interpreter = match (layout.locals.kind, layout.main) {
            (0, _) if !task.is_main_thread() => return,
            (0, 0) => 0,
            (0, main) if layout.is_main_in_slot == 0 => memory.field(main, 0),
            (0, slot) => memory.field(memory.field(slot, 0), 0),
            _ => frames.locals.find((task, memory), &layout.locals, |_| true),
        };
        self.statement = memory.field(interpreter.wrapping_add(layout.statement), 0);
        self.record = memory.field(interpreter.wrapping_add(layout.contexts), 0);
    }

    #[inline(always)]
    fn enter_record(&mut self, memory: &impl Memory) -> bool {
        let is_read = self.fields.read(memory, self.record, RECORD_TOP + 8);
        if is_read {
            self.contexts = self.fields.word(RECORD_CONTEXTS);
            self.left = self.fields.u32_at(RECORD_TOP).wrapping_add(1);
            self.record = self.fields.word(RECORD_OUTER);
        }
        is_read
    }

    /// Moves to the context below, unless this one is nonsense.
    #[inline(always)]
    fn step(&mut self, memory: &impl Memory, frames: &mut Interpreted) -> bool {
        let offset = u64::from(self.left - 1) * u64::from(self.layout.context_bytes);
        let address = self.contexts.wrapping_add(offset);
        if !(self.fields).read(memory, address, self.layout.context_sub + 8) {
            return false;
        }
        let is_main = self.fields.byte(0) & TYPE == BLOCK && self.left == 1 && self.record == 0;
        let Some(sub) = self
            .sub_of_frame(frames.is_empty())
            .or(is_main.then_some(0))
        else {
            self.left -= 1;
            return true;
        };
        let place = self.identify_frame(memory, sub, &mut frames.code);
        if place.0 != 0 {
            if !frames.push_counted(place, is_main || self.fields.word(CONTEXT_RETURN) == 0) {
                return false;
            }
            self.statement = self.fields.word(CONTEXT_STATEMENT);
        } else if !frames.is_empty() || frames.code.cut != WalkEnd::Interpreter {
            // The innermost frame alone may be half written.
            return false;
        }
        self.left -= 1;
        true
    }

    /// The sub of the context that has been read, or 0 for an `eval` of a file or a text. Nothing if it is no frame.
    #[inline(always)]
    fn sub_of_frame(&mut self, is_first: bool) -> Option<u64> {
        let flags = self.fields.byte(0);
        if !matches!(flags & TYPE, SUB | FORMAT) || flags & IS_FAKE_SUB != 0 {
            return (flags & TYPE == EVAL && flags & HAS_BLOCK == 0).then_some(0);
        }
        // As a sub is entered and left, its context may lack it, or its caller's statement be current.
        // In a recursion the next has that statement too, so only the innermost is judged by it.
        let is_innermost = !core::mem::replace(&mut self.has_met_sub, true) && is_first;
        let sub = self.fields.word(self.layout.context_sub);
        let caller = self.fields.word(CONTEXT_STATEMENT);
        if sub == 0 || (is_innermost && caller == self.statement) {
            self.statement = caller;
            return None;
        }
        Some(sub)
    }
}
