//! What the BPF programs know of Perl.

use bytemuck::{Pod, Zeroable};

use super::interpreted::{LoopCode, ThreadLocal};

/// One process's interpreter: addresses, and offsets in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// Of the current statement and the current record of contexts. In a threaded build they are
    /// offsets in an interpreter, and otherwise addresses.
    pub statement: u64,
    pub contexts: u64,
    /// In a threaded build, the address of the pointer to the main thread's interpreter. Otherwise 0.
    pub main: u64,
    /// Each thread's own such pointer, where the build has that.
    pub locals: ThreadLocal,
    pub code: LoopCode,
    /// 36 for 5.36.
    pub minor: u32,
    pub context_bytes: u32,
    pub context_sub: u32,
    /// Non-zero if `main` is rather the address of a word with that address.
    pub is_main_in_slot: u32,
}
