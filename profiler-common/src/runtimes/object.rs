//! A buffer for the start of one of a runtime's structures.

use bytemuck::{Pod, Zeroable};

use super::managed::ReadMemory;

/// Offsets come from the daemon, and wrap around rather than leave it. `WORDS` is a power of two.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Object<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    pub const BYTES: u32 = 8 * WORDS as u32;
    pub const EMPTY: Self = Self([0; WORDS]);

    #[inline(always)]
    pub fn read(&mut self, memory: &(impl ReadMemory + ?Sized), address: u64, bytes: u32) -> bool {
        let all: &mut [u8] = bytemuck::must_cast_slice_mut(&mut self.0);
        memory.fill(address, &mut all[..bytes.min(Self::BYTES) as usize])
    }

    /// Zeros so many words at its start.
    #[inline(always)]
    pub fn clear<const COUNT: usize>(&mut self) {
        self.0[..COUNT].fill(0);
    }

    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.0[offset as usize / 8 % WORDS]
    }

    #[inline(always)]
    pub fn u32_at(&self, offset: u32) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    #[inline(always)]
    pub fn u16_at(&self, offset: u32) -> u16 {
        self.u32_at(offset) as u16
    }

    #[inline(always)]
    pub fn byte(&self, offset: u32) -> u8 {
        self.u32_at(offset) as u8
    }
}
