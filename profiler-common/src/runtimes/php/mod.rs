//! What the BPF programs know of PHP.

use bytemuck::{Pod, Zeroable};

use super::interpreted::{LoopCode, ThreadLocal};

/// Where all known versions keep these, in bytes.
pub const FUNCTION_NAME: u32 = 8;
pub const FUNCTION_CLASS: u32 = 16;
pub const CLASS_NAME: u64 = 8;
pub const TEXT_LENGTH: u32 = 16;
pub const TEXT_BYTES: u32 = 24;

/// The type in the low bits of a text's header, which is at this offset.
pub const TEXT_TYPE: u32 = 4;
pub const IS_TEXT: u32 = 6;

/// One process's interpreter: addresses, and offsets in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The address of `executor_globals` or, in a threaded build, of their offset in a thread's resources.
    pub globals: u64,
    /// In a threaded build, variables of which one points to those resources.
    pub locals: ThreadLocal,
    pub code: LoopCode,
    pub current_frame: u32,
    pub function_length: u32,
    pub function_instructions: u32,
    /// The first line follows it.
    pub function_file: u32,
}

/// In place of a [`Part`](super::interpreted::Part): the bytes that follow are an [`AbsentFunction`].
pub const ABSENT: u32 = u32::MAX;

/// A function whose names the kernel could not read. A forked worker has no page of opcache's shared
/// memory until it touches it, and running code seldom touches its own names.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AbsentFunction {
    pub pid: u32,
    /// [`Interpreter::function_file`].
    pub function_file: u32,
    /// Tells the sampled program from a later one.
    pub start_stack: u64,
    /// Its address, if even its own fields are absent. Otherwise 0, and those are the rest.
    pub function: u64,
    pub name: u64,
    pub class: u64,
    pub file: u64,
}
