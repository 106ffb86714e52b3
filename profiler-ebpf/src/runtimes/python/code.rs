//! Gives a code object its id, and finds its names and lines.

use profiler_common::counts::mix;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::{Object, Part, code_id};

use super::Reader;
use crate::interpreted::CodeSender;
use crate::loops::repeat;
use crate::memory::Memory;

/// In every object, and in every type, of a build that is not free-threaded.
const TYPE: u32 = 8;
pub(super) const SIZE: u32 = 16;
const TYPE_SIZES: u32 = 32;
const TYPE_FLAGS: u32 = 168;
const CODE_VERSION: u32 = 92;
const TEXT_STATE: u32 = 32;
const BYTES_DATA: u32 = 32;

const IS_BYTES: u64 = 1 << 27;
const IS_TEXT: u64 = 1 << 28;
/// In a text's state, from the bits that have the size of a character.
const CHARACTER_BYTES: u32 = 7;
const COMPACT: u32 = 8;
const ASCII: u32 = 16;

impl Reader {
    /// The id of the code object that has been read, once the daemon has it. 0 if it is nonsense, or
    /// if there is no room to send it.
    #[inline(never)]
    pub(super) fn identify_code(
        &mut self,
        memory: &impl Memory,
        address: u64,
        sender: &mut CodeSender,
    ) -> u64 {
        let shift = self.layout.object_shift;
        // Code is freed, and other code then takes its address and often those of its parts.
        let version = match self.layout.minor {
            ..=11 => self.hash_names(memory),
            _ => self.object.u32_at(CODE_VERSION + shift).into(),
        };
        let (code, layout) = (&self.object, &self.layout);
        let line = u64::from(code.u32_at(layout.code_first_line)) << 32;
        let fields = [
            TYPE + shift,
            layout.code_file,
            layout.code_name,
            layout.code_name + 8,
        ];
        let hash = [address, version, line ^ code.word(SIZE + shift)]
            .into_iter()
            .chain(fields.map(|offset| code.word(offset)))
            .fold(self.seed, mix);
        let id = code_id(id::PYTHON, hash);
        let is_sent =
            sender.is_known(id) || (self.find_parts(memory, sender) && sender.send(memory));
        if is_sent { id } else { 0 }
    }

    /// Stands in for the version that code objects have from 3.12 on.
    #[inline(always)]
    fn hash_names(&mut self, memory: &impl Memory) -> u64 {
        let name = self.hash_text(memory, self.layout.code_name);
        // Every file has a `<module>`, and many a `<lambda>`.
        if self.header.byte(0) != b'<' {
            return name;
        }
        mix(name, self.hash_text(memory, self.layout.code_file))
    }

    /// Of a text's size, and of its last 256 bytes, with which the header is overwritten.
    #[inline(never)]
    fn hash_text(&mut self, memory: &impl Memory, field: u32) -> u64 {
        let (data, bytes) = self.open_text(memory, field);
        let taken = bytes.min(Object::BYTES.into());
        self.header = Object::EMPTY;
        (self.header).read(memory, data.wrapping_add(bytes - taken), taken as u32);
        self.hash = bytes;
        repeat(taken.div_ceil(8) as u32, self, |reader, index| {
            reader.hash = mix(reader.hash, reader.header.word(8 * index));
            true
        });
        self.hash
    }

    #[inline(never)]
    fn find_parts(&mut self, memory: &impl Memory, sender: &mut CodeSender) -> bool {
        let (shift, minor) = (self.layout.object_shift, self.layout.minor);
        let sizes = [0, 8].map(|at| self.of_type(&self.object, memory, TYPE_SIZES + at));
        let is_sound = sizes[0] == self.layout.code_bytes.into()
            && sizes[1] == if minor < 11 { 0 } else { 2 }
            && sender.begin(self.object.u32_at(self.layout.code_first_line))
            && self.find_text(memory, (Part::File, self.layout.code_file), sender)
            && self.find_text(memory, (Part::Name, self.layout.code_name), sender);
        let lines = self.object.word(self.layout.code_name + 8);
        self.header.read(memory, lines, SIZE + 8 + shift);
        if self.of_type(&self.header, memory, TYPE_FLAGS) & IS_BYTES != 0 {
            let data = lines.wrapping_add((BYTES_DATA + shift).into());
            sender.set(Part::Lines, (data, self.header.word(SIZE + shift)), minor);
        }
        is_sound
    }

    #[inline(never)]
    fn find_text(
        &mut self,
        memory: &impl Memory,
        (part, field): (Part, u32),
        sender: &mut CodeSender,
    ) -> bool {
        let text = self.open_text(memory, field);
        sender.set(part, text, self.text_state() & CHARACTER_BYTES);
        self.text_state() & COMPACT != 0
            && self.of_type(&self.header, memory, TYPE_FLAGS) & IS_TEXT != 0
    }

    /// Reads the header of one of the code's texts, and returns the address and the size of its
    /// characters. A text that is not ASCII has a longer header.
    #[inline(always)]
    fn open_text(&mut self, memory: &impl Memory, field: u32) -> (u64, u64) {
        let (address, shift) = (self.object.word(field), self.layout.object_shift);
        self.header.read(memory, address, TEXT_STATE + 8 + shift);
        let (state, ascii) = (self.text_state(), self.layout.text_ascii);
        let data = match state & ASCII {
            0 => (2 * ascii).wrapping_sub(24 + shift),
            _ => ascii,
        };
        let bytes = (self.header.word(SIZE + shift)).wrapping_mul((state & CHARACTER_BYTES).into());
        (address.wrapping_add(data.into()), bytes)
    }

    #[inline(always)]
    fn text_state(&self) -> u32 {
        let state = self.header.u32_at(TEXT_STATE + self.layout.object_shift);
        state.wrapping_shr(self.layout.text_kind_bit)
    }

    /// A type is known by what it says of itself. Its address proves nothing, as it may have been
    /// copied into the main program, and its name lies in a page that a forked child has not mapped.
    #[inline(always)]
    fn of_type(&self, object: &Object, memory: &impl Memory, field: u32) -> u64 {
        let shift = self.layout.object_shift;
        memory.field(object.word(TYPE + shift), field + shift)
    }
}
