//! Gives a code object its id, and sends its names and lines while its process is still there.
//! As for stacks, the order is: send, mark as seen, count.

use core::ptr;

use profiler_common::Place;
use profiler_common::counts::hash_frame;
use profiler_common::python::{
    CODE_FILE, CODE_LINES, CODE_NAME, CodeRecord, FILE, FIRST_LINE_PART, INSTRUCTION_MASK,
    MAX_LINE_PARTS, NAME, PART_BYTES, RESEND_BITS,
};
use profiler_common::records;

use super::Reader;
use super::object::Object;
use crate::memory::Memory;
use crate::stacks::{has_room, is_seen, mark_seen, send_quietly};

/// In every object, and in every type.
const TYPE: u32 = 8;
const SIZE: u32 = 16;
const TYPE_NAME: u64 = 24;
const CODE_VERSION: u32 = 92;
const TEXT_STATE: u32 = 32;
const BYTES_DATA: u64 = 32;

/// A part, laid out as it is sent.
#[repr(C)]
pub struct Part {
    header: Object,
    record: CodeRecord,
    bytes: [u8; PART_BYTES],
}

/// The type may have been copied into the main program, so its address would prove nothing.
#[inline(always)]
fn is_of_type<const N: usize>(object: &Object, memory: &impl Memory, name: &[u8; N]) -> bool {
    let address = memory.word(object.word(TYPE).wrapping_add(TYPE_NAME));
    let (mut found, mut wanted) = (0_u64, [0; 8]);
    wanted[..N].copy_from_slice(name);
    memory.read((&raw mut found).cast(), N as u32, address.unwrap_or(0))
        && found == u64::from_le_bytes(wanted)
}

impl Reader {
    /// The id of the code object that has been read, once the daemon has it. 0 if it is nonsense.
    #[inline(never)]
    pub(super) fn identify_code(&mut self, memory: &impl Memory, address: u64) -> u64 {
        // Code is freed, and other code then takes its address and often those of its parts.
        let version = match self.layout.minor {
            11 => self.hash_name(memory),
            _ => self.object.half(CODE_VERSION).into(),
        };
        let code = &self.object;
        let line = u64::from(code.half(self.layout.code_first_line)) << 32;
        let words = [TYPE, CODE_FILE, CODE_NAME, CODE_LINES].map(|offset| code.word(offset));
        let hash = [address, version, line ^ code.word(SIZE)]
            .into_iter()
            .chain(words)
            .fold(self.seed, hash_frame);
        let id = hash & !INSTRUCTION_MASK | Place::INTERPRETED;
        // A mark that changes with time lets the daemon forget code without telling us.
        let mark = hash_frame(id, self.time >> RESEND_BITS) | 1;
        if !is_seen(mark) {
            if !self.send_code(memory, id) {
                return 0;
            }
            mark_seen(mark);
        }
        id
    }

    /// Stands in for the version that code objects have from 3.12 on.
    #[inline(always)]
    fn hash_name(&mut self, memory: &impl Memory) -> u64 {
        const HEADER: u32 = 48;
        const MOST: u32 = 64;
        let (name, address) = (&mut self.part.header, self.object.word(CODE_NAME));
        // The page after a short one may not be mapped. Objects are aligned to 16 bytes.
        if !name.read(memory, address, HEADER + MOST) {
            name.read(memory, address, HEADER + 16);
        }
        let length = name.word(SIZE);
        (0..MOST / 8).fold(length, |hash, index| {
            let is_used = u64::from(8 * index) < length;
            hash_frame(hash, name.word(HEADER + 8 * index) * u64::from(is_used))
        })
    }

    #[inline(never)]
    fn send_code(&mut self, memory: &impl Memory, id: u64) -> bool {
        self.part.record.id = id;
        self.part.record.first_line = self.object.half(self.layout.code_first_line);
        let header_bytes = if self.layout.minor == 11 { 48 } else { 40 };
        // The last quarter of the ring is kept for new stacks, without which samples are lost.
        has_room(3, 0)
            && is_of_type(&self.object, memory, b"code\0")
            && (self.part).send_text(memory, FILE, self.object.word(CODE_FILE), header_bytes)
            && (self.part).send_text(memory, NAME, self.object.word(CODE_NAME), header_bytes)
            && self.part.send_lines(memory, self.object.word(CODE_LINES))
    }
}

impl Part {
    /// `header_bytes` precede the characters of an ASCII text. Other texts have a longer header.
    #[inline(never)]
    fn send_text(
        &mut self,
        memory: &impl Memory,
        part: u32,
        address: u64,
        header_bytes: u64,
    ) -> bool {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        self.header.read(memory, address, TEXT_STATE + 8);
        let state = self.header.half(TEXT_STATE);
        if state & COMPACT == 0 || !is_of_type(&self.header, memory, b"str\0") {
            return false;
        }
        self.record.character_bytes = state >> 2 & 7;
        let data = if state & ASCII == 0 {
            2 * header_bytes - 24
        } else {
            header_bytes
        };
        let bytes = (self.header.word(SIZE)).wrapping_mul(self.record.character_bytes.into());
        self.send(memory, part, address.wrapping_add(data), bytes)
    }

    #[inline(never)]
    fn send_lines(&mut self, memory: &impl Memory, address: u64) -> bool {
        self.header.read(memory, address, SIZE + 8);
        if !is_of_type(&self.header, memory, b"bytes\0") {
            return false;
        }
        // Without its lines a frame still has its name, so a part that fails costs only the rest.
        crate::stacks::repeat(MAX_LINE_PARTS, |index| {
            let (start, size) = (u64::from(index) * PART_BYTES as u64, self.header.word(SIZE));
            let data = address.wrapping_add(BYTES_DATA + start);
            start < size && self.send(memory, FIRST_LINE_PART + index, data, size - start)
        });
        true
    }

    #[inline(never)]
    fn send(&mut self, memory: &impl Memory, part: u32, address: u64, bytes: u64) -> bool {
        (self.record.kind, self.record.part) = (records::CODE, part);
        let bytes = bytes.min(PART_BYTES as u64);
        let record = ptr::from_mut(self).wrapping_byte_add(core::mem::offset_of!(Self, record));
        memory.read(self.bytes.as_mut_ptr().cast(), bytes as u32, address)
            && send_quietly(record.cast(), size_of::<CodeRecord>() as u64 + bytes)
    }
}
