//! What a walk needs to know of V8's objects. A word that refers to an object is its address plus
//! one, and any other holds a small integer in its upper half.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::managed::ReadStack;

/// Offsets in bytes, unless they say otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// In a `Map`, which is an object's first word, the number of that object's type.
    pub map_type: u32,
    /// In a closure, its `SharedFunctionInfo`.
    pub closure_function: u32,
    /// In that, its number among the functions of its script.
    pub function_number: u32,
    /// And a number that no other function of its thread has. 0 if there is none.
    pub function_id: u32,
    pub function_script: u32,
    pub script_id: u32,
    /// In baseline code, the bytecode from which it was made.
    pub code_bytecode: u32,
    /// The type number of a `BytecodeArray`.
    pub bytecode_type: u32,
    /// The numbers of three types of frame.
    pub regexp_frame: u32,
    pub wasm_frame: u32,
    pub into_wasm_frame: u32,
    /// The [id](crate::FileId) of V8's file.
    pub file: u32,
    /// Non-zero if the process writes a perf map or a jitdump, and is left to that. Only the daemon reads it.
    pub has_jit_file: u32,
    pub padding: u32,
}

#[inline(always)]
pub fn is_pointer(word: u64) -> bool {
    word & 7 == 1
}

#[inline(always)]
pub fn small_integer(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

/// The address of a field.
#[inline(always)]
pub fn field(object: u64, offset: u32) -> u64 {
    object.wrapping_sub(1).wrapping_add(offset.into())
}

impl Layout {
    #[inline(always)]
    pub(super) fn is_bytecode(&self, memory: &impl ReadStack, object: u64) -> bool {
        let map = memory.table(field(object, 0));
        u32::from(memory.table(field(map, self.map_type)) as u16) == self.bytecode_type
    }
}
