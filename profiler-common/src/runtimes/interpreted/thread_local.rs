//! Finds a thread's own copy of a variable.

use bytemuck::{Pod, Zeroable};

/// Some bytes of a file's thread-local variables. All zeros stand for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadLocal {
    pub kind: u32,
    pub bytes: u32,
    /// The address of a word that the loader has written.
    pub slot: u64,
    pub offset: u64,
}

impl ThreadLocal {
    /// `thread pointer + offset`, as in a main program.
    pub const FIXED: u32 = 1;
    /// `thread pointer + [slot] + offset`.
    pub const RELOCATED: u32 = 2;
    /// `[vector + 16 * [slot]] + offset`, where `vector` is `[thread pointer + 8]`. That is glibc on x86-64.
    pub const IN_GLIBC_VECTOR: u32 = 3;
    /// The same with 8 for 16.
    pub const IN_MUSL_VECTOR: u32 = 4;

    #[inline(always)]
    pub fn address(&self, thread_pointer: u64, word: impl Fn(u64) -> u64) -> u64 {
        let base = match self.kind {
            Self::FIXED => thread_pointer,
            Self::RELOCATED => thread_pointer.wrapping_add(word(self.slot)),
            kind => {
                let entry = word(self.slot) << if kind == Self::IN_MUSL_VECTOR { 3 } else { 4 };
                word(word(thread_pointer.wrapping_add(8)).wrapping_add(entry))
            }
        };
        base.wrapping_add(self.offset)
    }
}
