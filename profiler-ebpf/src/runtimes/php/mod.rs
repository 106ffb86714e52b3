//! Reads the frames of PHP.

mod function;

use profiler_common::WalkEnd;
use profiler_common::counts::hash_frame;
use profiler_common::records::SampleRecord;
use profiler_common::runtimes::interpreted::Object;
use profiler_common::runtimes::php::{FUNCTION_NAME, Interpreter};
use profiler_common::walk::MAX_FRAMES;

use crate::interpreted::Interpreted;
use crate::memory::Memory;
use crate::stacks::repeat;
use crate::task::Task;

const FRAME_INSTRUCTION: u32 = 0;
const FRAME_FUNCTION: u32 = 24;
const FRAME_FLAGS: u32 = 40;
const FRAME_PREVIOUS: u32 = 48;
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
        self.seed = hash_frame(seed, frames.code.start_stack);
        self.register = sample.registers.php_instruction();
        self.frame = self.current_frame(task, memory, frames);
        frames.start_counting(&self.layout.code);
        // Some frames have no function.
        repeat(2 * MAX_FRAMES, |_| {
            self.frame != 0 && self.step(memory, frames)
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
        let mut previous = self.fields.word(FRAME_PREVIOUS);
        if self.fields.word(FRAME_FUNCTION) != 0 {
            if !self.read_function(memory) {
                return false;
            }
            if self.is_user() || self.function.word(FUNCTION_NAME) != 0 {
                let place = self.identify_frame(memory, &mut frames.code);
                let ends_run = self.is_user() && self.fields.half(FRAME_FLAGS) & CALLED_FROM_C != 0;
                if place.0 == 0 || !frames.push_counted(place, ends_run) {
                    return false;
                }
                self.register = 0;
            } else if !frames.is_empty() {
                // A fiber starts so. It has a C stack of its own, and the frames before are not on it.
                previous = 0;
            }
        }
        self.frame = previous;
        true
    }
}
