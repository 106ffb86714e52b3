//! A buffer for the start of one of the interpreter's structures.

use profiler_common::python::OBJECT_BYTES;

use crate::memory::Memory;

const WORDS: usize = OBJECT_BYTES as usize / 8;

/// Offsets come from the daemon, and wrap around rather than leave it.
#[repr(C)]
pub struct Object([u64; WORDS]);

impl Object {
    #[inline(always)]
    pub fn read(&mut self, memory: &impl Memory, address: u64, bytes: u32) -> bool {
        memory.read(self.0.as_mut_ptr().cast(), bytes.min(OBJECT_BYTES), address)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.0 = [0; WORDS];
    }

    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.0[offset as usize / 8 % WORDS]
    }

    #[inline(always)]
    pub fn half(&self, offset: u32) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    #[inline(always)]
    pub fn byte(&self, offset: u32) -> u8 {
        self.half(offset) as u8
    }
}
