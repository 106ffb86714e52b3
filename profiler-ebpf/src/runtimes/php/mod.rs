//! Reads the frames of PHP.

mod function;
mod generators;

use profiler_common::WalkEnd;
use profiler_common::counts::mix;
use profiler_common::records::SampleRecord;
use profiler_common::runtimes::interpreted::Object;
use profiler_common::runtimes::php::{FUNCTION_NAME, Interpreter};

use crate::interpreted::Interpreted;
use crate::memory::Memory;
use crate::task::Task;

/// Some frames have no function, and a chain of 100 generators takes 5,000 steps.
const MAX_STEPS: u32 = 8192;

const FRAME_INSTRUCTION: u32 = 0;
const FRAME_FUNCTION: u32 = 24;
const FRAME_OBJECT: u32 = 32;
/// Their lowest byte is the type of the object.
const FRAME_FLAGS: u32 = 40;
const FRAME_PREVIOUS: u32 = 48;
const IS_OBJECT: u8 = 8;
const CALLED_FROM_C: u32 = 1 << 17;
/// In a thread's resources.
const RESOURCES_THREAD: u32 = 16;

#[repr(C)]
pub struct Reader {
    pub layout: Interpreter,
    seed: u64,
    /// Whether the fields of a user function are there, beyond the first few.
    is_function_whole: bool,
    /// The frame to read next.
    frame: u64,
    /// Until the first frame has been taken, the register in which the loop keeps its instruction.
    register: u64,
    delegation: generators::Delegation,
    fields: Object,
    function: Object,
    /// Of a text.
    header: Object,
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
        self.seed = mix(seed, frames.code.start_stack);
        self.register = sample.registers.php_instruction();
        self.frame = self.current_frame(task, memory, frames);
        frames.start_counting(&self.layout.code);
        self.delegation.clear();
        memory.repeat_with(MAX_STEPS, (self, frames), |(reader, frames), memory, _| {
            if reader.delegation.is_seeking() {
                reader.frame = reader
                    .delegation
                    .seek(memory, reader.layout.generator_frame);
                return true;
            }
            reader.frame != 0 && reader.step(memory, frames)
        });
        frames.end(self.frame == 0)
    }

    #[inline(never)]
    fn current_frame(&self, task: Task, memory: &impl Memory, frames: &mut Interpreted) -> u64 {
        let layout = &self.layout;
        let globals = if layout.locals.kind != 0 {
            let is_own = |resources| task.has_pthread(memory.field(resources, RESOURCES_THREAD));
            match frames.locals.find((task, memory), &layout.locals, is_own) {
                0 => return 0,
                resources => resources.wrapping_add(memory.field(layout.globals, 0)),
            }
        } else if task.is_main_thread() {
            layout.globals
        } else {
            return 0;
        };
        memory.field(globals, layout.current_frame)
    }

    /// Moves to the previous frame, unless this one is nonsense.
    #[inline(always)]
    fn step(&mut self, memory: &impl Memory, frames: &mut Interpreted) -> bool {
        if !self.fields.read(memory, self.frame, FRAME_PREVIOUS + 8) {
            return false;
        }
        let previous = self.fields.word(FRAME_PREVIOUS);
        if self.fields.word(FRAME_FUNCTION) == 0 {
            if self.fields.byte(FRAME_FLAGS) == IS_OBJECT {
                self.delegation
                    .open(self.fields.word(FRAME_OBJECT), previous);
            }
            self.frame = previous;
            return true;
        }
        if !self.read_function(memory) {
            return false;
        }
        if !self.is_user() && self.function.word(FUNCTION_NAME) == 0 {
            // A fiber starts so. It has a C stack of its own, and the frames before are not on it.
            self.frame = if frames.is_empty() { previous } else { 0 };
            return true;
        }
        let place = self.identify_frame(memory, &mut frames.code);
        let ends_run = self.is_user()
            && self.fields.u32_at(FRAME_FLAGS) & CALLED_FROM_C != 0
            && !self.delegation.is_open();
        if place.0 == 0 || !frames.push_counted(place, ends_run) {
            return false;
        }
        let field = self.layout.generator_frame;
        (self.frame, self.register) = (
            self.delegation.take(memory, field, [self.frame, previous]),
            0,
        );
        true
    }
}
