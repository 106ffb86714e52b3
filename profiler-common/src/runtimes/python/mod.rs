//! What the BPF programs know of CPython.

use bytemuck::{Pod, Zeroable};

use super::interpreted::LoopCode;

/// How much of a frame is read at most.
pub const FRAME_BYTES: u32 = 112;

/// One process's interpreter: an address, and offsets in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The address of the pointer to the first of its subinterpreters.
    pub first: u64,
    /// Needed only before 3.11. Later versions leave an address on the C stack for each run.
    pub code: LoopCode,
    /// 11 for 3.11.
    pub minor: u32,
    /// How much further all fields of an object lie than they usually do: 16 if it is free-threaded.
    pub object_shift: u32,
    pub next_interpreter: u32,
    pub first_thread: u32,
    pub next_thread: u32,
    pub thread_id: u32,
    /// Of the current frame or, in 3.11 and 3.12, of the `_PyCFrame` that points to it.
    pub thread_frame: u32,
    pub frame_bytes: u32,
    pub frame_code: u32,
    pub frame_previous: u32,
    /// Before 3.11, of a number rather than a pointer.
    pub frame_instruction: u32,
    pub frame_owner: u32,
    /// Where threads have their own copies of the instructions: a frame's index into its code's
    /// array of those. Otherwise 0.
    pub frame_copy: u32,
    pub code_copies: u32,
    pub code_first_line: u32,
    pub code_file: u32,
    /// The table of lines follows it.
    pub code_name: u32,
    /// The size of a code object, which from 3.11 on is also where its instructions start.
    pub code_bytes: u32,
    /// Of the characters of an ASCII text, and the bit at which the size of a character starts.
    pub text_ascii: u32,
    pub text_kind_bit: u32,
}
