//! Ruby's own strings, arrays and classes. A small one has its contents within itself.

use profiler_common::runtimes::interpreted::Path;

use super::Reader;
use crate::memory::Memory;

/// The low bits of an object's flags, which are its first word.
pub const TYPE: u64 = 0x1f;
pub const CLASS: u64 = 2;
pub const MODULE: u64 = 3;
const STRING: u64 = 5;
pub const ARRAY: u64 = 7;

/// The caller knows that the array is long enough, or checks what it gets.
#[inline(never)]
pub fn element(memory: &impl Memory, array: u64, index: u32) -> u64 {
    const IS_EMBEDDED: u64 = 1 << 13;
    let start = match memory.field(array, 0) & IS_EMBEDDED {
        0 => memory.field(array, 32),
        _ => array.wrapping_add(16),
    };
    memory.field(start, index.wrapping_mul(8))
}

#[inline(never)]
pub fn follow(memory: &impl Memory, start: u64, path: Path) -> u64 {
    path.follow(start, |address, offset| memory.field(address, offset))
}

impl Reader {
    /// The address and the size of a string's bytes, if it is one.
    #[inline(always)]
    pub(super) fn open_text(&mut self, memory: &impl Memory, address: u64) -> Option<(u64, u64)> {
        const IS_APART: u64 = 1 << 13;
        self.header.read(memory, address, 32);
        let [flags, length, pointer] = [0, 16, 24].map(|at| self.header.word(at));
        let text = match (flags & IS_APART, self.layout.version) {
            (0, 31) => (address.wrapping_add(16), flags >> 14 & 31),
            (0, _) => (address.wrapping_add(24), length),
            _ => (pointer, length),
        };
        (flags & TYPE == STRING).then_some(text)
    }
}
