//! A chain of pointers, as data.

use bytemuck::{Pod, Zeroable};

const END: u8 = u8::MAX;

/// Leads from an address to a word: each offset is added to the word before, and the word there is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Path([u8; 4]);

impl Path {
    #[inline(always)]
    pub fn new<const N: usize>(offsets: [u32; N]) -> Self {
        Self([0, 1, 2, 3].map(|at| offsets.get(at).map_or(END, |&offset| offset as u8)))
    }

    #[inline(always)]
    pub fn follow(self, start: u64, field: impl Fn(u64, u32) -> u64) -> u64 {
        let offsets = self.0.into_iter().take_while(|&offset| offset != END);
        offsets.fold(start, |word, offset| field(word, offset.into()))
    }
}
