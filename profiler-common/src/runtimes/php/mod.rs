//! What the BPF programs know of PHP.

use bytemuck::{Pod, Zeroable};

use super::interpreted::{LoopCode, ThreadLocal};

/// Where all known versions keep these, in bytes.
pub const FUNCTION_NAME: u32 = 8;
pub const FUNCTION_CLASS: u32 = 16;
pub const CLASS_NAME: u32 = 8;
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
    pub generator_frame: u32,
    pub padding: u32,
}
