//! Reads the frames of CRuby. They are an array that ends where the fiber's own stack does.

mod method;
mod objects;

use profiler_common::WalkEnd;
use profiler_common::records::SampleRecord;
use profiler_common::runtimes::interpreted::Object;
use profiler_common::runtimes::ruby::Interpreter;
use profiler_common::walk::MAX_FRAMES;

use crate::interpreted::Interpreted;
use crate::memory::Memory;
use crate::task::Task;

const CONTEXT_STACK: u32 = 0;
const CONTEXT_WORDS: u32 = 8;
const CONTEXT_FRAME: u32 = 16;
const LARGEST_STACK_WORDS: u64 = 1 << 27;

const FRAME_INSTRUCTION: u32 = 0;
const FRAME_SEQUENCE: u32 = 16;
const FRAME_ENVIRONMENT: u32 = 32;
/// What lies just below an environment and at it, from the first of those words.
const ENVIRONMENT_METHOD: u32 = 0;
const ENVIRONMENT_PREVIOUS: u32 = 8;
const ENVIRONMENT_FLAGS: u32 = 16;

/// A frame's kind is in its flags: a digit that is repeated, and a low bit.
const KIND: u64 = 0x7fff_0001;
const C_METHOD: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const DUMMY: u64 = 0x7999_0001;
const CALLED_FROM_C: u64 = 0x20;

#[repr(C)]
pub struct Reader {
    pub layout: Interpreter,
    seed: u64,
    /// The frame to read next, and the end of the last.
    frame: u64,
    end: u64,
    /// Of the frame: its flags, and its method's class or module and its id.
    flags: u64,
    owner: u64,
    method_id: u64,
    fields: Object,
    environment: Object,
    /// The body of the frame's instruction sequence.
    body: Object,
    /// Of any other object.
    header: Object,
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
        self.seed = seed;
        self.find_frames(task, memory, frames);
        frames.start_counting(&self.layout.code);
        // Some frames are not shown.
        memory.repeat_with(
            2 * MAX_FRAMES,
            (self, frames),
            |(reader, frames), memory, index| {
                // The innermost frame may be only half written. No other cause lets it be left out.
                let moves = reader.frame < reader.end
                    && (reader.take_frame(memory, frames)
                        || (index == 0 && frames.code.cut == WalkEnd::Interpreter));
                if moves {
                    reader.frame = reader.frame.wrapping_add(reader.layout.frame_bytes.into());
                }
                moves
            },
        );
        frames.end(self.frame >= self.end)
    }

    #[inline(never)]
    fn find_frames(&mut self, task: Task, memory: &impl Memory, frames: &mut Interpreted) {
        let (fields, end, layout) = (&mut self.fields, &mut self.end, &self.layout);
        let is_context = |address| {
            fields.read(memory, address, CONTEXT_FRAME + 8);
            let words = fields.word(CONTEXT_WORDS);
            *end = (fields.word(CONTEXT_STACK)).wrapping_add(words.wrapping_mul(8));
            let used = end.wrapping_sub(fields.word(CONTEXT_FRAME));
            words < LARGEST_STACK_WORDS
                && used < 8 * words
                && used.checked_rem(layout.frame_bytes.into()) == Some(0)
        };
        match frames
            .locals
            .find((task, memory), &layout.locals, is_context)
        {
            0 => (self.frame, self.end) = (0, 0),
            _ => self.frame = self.fields.word(CONTEXT_FRAME),
        }
    }

    /// Fails if the frame is nonsense.
    #[inline(always)]
    fn take_frame(&mut self, memory: &impl Memory, frames: &mut Interpreted) -> bool {
        if !self.fields.read(memory, self.frame, FRAME_ENVIRONMENT + 8)
            || !self.read_environment(memory, self.fields.word(FRAME_ENVIRONMENT))
        {
            return false;
        }
        self.flags = self.environment.word(ENVIRONMENT_FLAGS);
        if matches!(self.flags & KIND, C_BLOCK | DUMMY) {
            return true;
        }
        self.find_method(memory);
        let place = match self.flags & KIND {
            C_METHOD => self.identify_c_method(memory, &mut frames.code),
            _ => self.identify_sequence(memory, &mut frames.code),
        };
        let ends_run = self.flags & KIND != C_METHOD && self.flags & CALLED_FROM_C != 0;
        place.0 != 0 && frames.push_counted(place, ends_run)
    }

    #[inline(always)]
    fn read_environment(&mut self, memory: &impl Memory, address: u64) -> bool {
        let start = address.wrapping_sub(ENVIRONMENT_FLAGS.into());
        self.environment.read(memory, start, ENVIRONMENT_FLAGS + 8)
            && self.environment.word(ENVIRONMENT_FLAGS) & 1 != 0
    }
}
