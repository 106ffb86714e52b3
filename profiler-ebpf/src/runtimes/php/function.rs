//! Gives a function its id, and finds its names and the line that it has come to.
//!
//! The id comes from the names themselves, since each request frees its functions, and the next
//! gives their addresses to others.

use profiler_common::Place;
use profiler_common::counts::mix;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::{Part, Path, UNKNOWN_POSITION, code_id, split_line};
use profiler_common::runtimes::php::{
    CLASS_NAME, FUNCTION_CLASS, FUNCTION_NAME, IS_TEXT, TEXT_BYTES, TEXT_LENGTH, TEXT_TYPE,
};

use super::{FRAME_FUNCTION, FRAME_INSTRUCTION, Reader};
use crate::interpreted::CodeSender;
use crate::memory::Memory;

/// The types of functions.
const BUILT_IN: u8 = 1;
const USER: u8 = 2;
const EVALUATED: u8 = 4;
const FUNCTION_FLAGS: u32 = 4;
/// Such a function is made for one call of `__call`.
const IS_TRAMPOLINE: u32 = 1 << 18;
const TEXT_HASH: u32 = 8;
const INSTRUCTION_BYTES: u64 = 32;
const INSTRUCTION_LINE: u32 = 24;

impl Reader {
    /// Reads the frame's function, and says whether that makes sense.
    #[inline(never)]
    pub(super) fn read_function(&mut self, memory: &impl Memory) -> bool {
        let address = self.fields.word(FRAME_FUNCTION);
        self.is_function_whole =
            (self.function).read(memory, address, self.layout.function_file + 16);
        (self.is_function_whole || self.function.read(memory, address, FUNCTION_CLASS + 8))
            && matches!(self.function.byte(0), BUILT_IN | USER | EVALUATED)
    }

    #[inline(always)]
    pub(super) fn is_user(&self) -> bool {
        self.function.byte(0) != BUILT_IN
    }

    #[inline(always)]
    fn file(&self) -> u64 {
        match self.is_user() && self.is_function_whole {
            true => self.function.word(self.layout.function_file),
            false => 0,
        }
    }

    /// The frame's place, once the daemon has its function or knows where to read it. Otherwise 0.
    #[inline(never)]
    pub(super) fn identify_frame(
        &mut self,
        memory: &impl Memory,
        sender: &mut CodeSender,
    ) -> Place {
        let (first_line, position) = match self.line(memory) {
            0 => (0, UNKNOWN_POSITION),
            line => split_line(line),
        };
        let id = code_id(id::PHP, mix(self.hash_function(memory), first_line.into()));
        let is_sent = sender.is_known(id)
            || (self.find_parts(memory, first_line, sender) && sender.send(memory));
        Place(if is_sent { id | position } else { 0 })
    }

    /// 0 if it has none. The instruction in the frame may be left from an earlier call, and that of
    /// the innermost frame is saved only when something may need it.
    #[inline(never)]
    fn line(&self, memory: &impl Memory) -> u32 {
        let (function, layout) = (&self.function, &self.layout);
        let is_own = |instruction: u64| {
            let offset = instruction.wrapping_sub(function.word(layout.function_instructions));
            offset % INSTRUCTION_BYTES == 0
                && offset / INSTRUCTION_BYTES < function.u32_at(layout.function_length).into()
        };
        let saved = self.fields.word(FRAME_INSTRUCTION);
        let instruction = match self.file() {
            0 => return 0,
            _ if is_own(self.register) => self.register,
            _ if is_own(saved) => saved,
            _ => return function.u32_at(layout.function_file + 8),
        };
        memory.field(instruction, INSTRUCTION_LINE) as u32
    }

    #[inline(never)]
    fn hash_function(&mut self, memory: &impl Memory) -> u64 {
        let [name, class] = [FUNCTION_NAME, FUNCTION_CLASS].map(|it| self.function.word(it));
        let mut hash = self.seed;
        // A built-in function lasts as long as its process.
        if !self.is_user() && self.function.u32_at(FUNCTION_FLAGS) & IS_TRAMPOLINE == 0 {
            return mix(mix(hash, name), class);
        }
        hash = mix(hash, self.hash_text(memory, name));
        hash = mix(hash, self.hash_text(memory, self.file()));
        if class != 0 {
            let name = memory.field(class, CLASS_NAME);
            hash = mix(
                hash,
                self.hash_text(memory, if name == 0 { class } else { name }),
            );
        }
        match self.file() {
            0 => mix(hash, self.fields.word(FRAME_FUNCTION)),
            _ => mix(hash, self.function.word(self.layout.function_file + 8)),
        }
    }

    /// The address stands in where the string is absent. PHP has not hashed the name of an `eval`,
    /// which ends with its file and its line.
    #[inline(never)]
    fn hash_text(&mut self, memory: &impl Memory, address: u64) -> u64 {
        const LAST_BYTES: u64 = 64;
        if address == 0 || !self.open_text(memory, address) {
            return address;
        }
        let length = self.header.word(TEXT_LENGTH);
        if self.header.word(TEXT_HASH) != 0 {
            return mix(self.header.word(TEXT_HASH), length);
        }
        let (end, taken) = (
            address.wrapping_add(TEXT_BYTES.into()).wrapping_add(length),
            length.min(LAST_BYTES),
        );
        self.header.clear::<8>();
        self.header
            .read(memory, end.wrapping_sub(taken), taken as u32);
        (0..8).fold(length, |hash, index| mix(hash, self.header.word(8 * index)))
    }

    #[inline(always)]
    fn open_text(&mut self, memory: &impl Memory, address: u64) -> bool {
        self.header.read(memory, address, TEXT_BYTES)
            && self.header.u32_at(TEXT_TYPE) & 15 == IS_TEXT
    }

    /// What cannot be read is left to the daemon.
    #[inline(never)]
    fn find_parts(
        &mut self,
        memory: &impl Memory,
        first_line: u32,
        sender: &mut CodeSender,
    ) -> bool {
        if !sender.begin(first_line) {
            return false;
        }
        let class = self.function.word(FUNCTION_CLASS);
        match memory.field(class, CLASS_NAME) {
            0 if class != 0 => sender.set_unopened(Part::Owner, class, Path::new([CLASS_NAME])),
            name => self.find_text(memory, (Part::Owner, name), sender),
        }
        if self.is_user() && !self.is_function_whole {
            let path = Path::new([self.layout.function_file]);
            sender.set_unopened(Part::File, self.fields.word(FRAME_FUNCTION), path);
        }
        self.find_text(memory, (Part::File, self.file()), sender);
        self.find_text(
            memory,
            (Part::Name, self.function.word(FUNCTION_NAME)),
            sender,
        );
        true
    }

    #[inline(never)]
    fn find_text(
        &mut self,
        memory: &impl Memory,
        (part, address): (Part, u64),
        sender: &mut CodeSender,
    ) {
        if self.open_text(memory, address) {
            let characters = address.wrapping_add(TEXT_BYTES.into());
            sender.set(part, (characters, self.header.word(TEXT_LENGTH)), 0);
        } else if address != 0 {
            sender.set_unopened(part, address, Path::new([]));
        }
    }
}
