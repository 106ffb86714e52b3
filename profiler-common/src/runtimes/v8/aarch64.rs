//! How V8 builds and takes down its frames on arm64. Code that has no frame returns by the link
//! register.

use crate::arch::{Cursor, Register};
use crate::runtimes::managed::{ReadStack, register};

/// The interpreter's registers.
pub const BYTECODE: Register = Register::numbered(20);
pub const BYTECODE_OFFSET: Register = Register::numbered(19);
/// From the frame pointer of a frame that C++ has called, to the stack pointer of that caller. The
/// registers that C++ expects to keep lie between.
pub const ENTRY_BYTES: u64 = 160;

/// `stp fp, lr, [sp, -16]!` and `ldp fp, lr, [sp], 16`
const PUSH_RECORD: u32 = 0xa9bf_7bfd;
const POP_RECORD: u32 = 0xa8c1_7bfd;
const MOV_FP_SP: u32 = 0x9100_03fd;
const RET: u32 = 0xd65f_03c0;
/// More than come before a prologue, or after an epilogue.
const INSTRUCTIONS: usize = 8;

/// Nothing if the code at a cursor may have a frame. Otherwise the bytes that it has pushed.
#[inline(always)]
pub fn pushed_outside_frame(cursor: &Cursor, memory: &impl ReadStack, _fp: u64) -> Option<u64> {
    let mut code = [0_u32; INSTRUCTIONS];
    memory.fill(cursor.ip(), bytemuck::must_cast_slice_mut(&mut code));
    if code[0] == MOV_FP_SP {
        return Some(16);
    }
    // `b`, `bl`, `br` and `blr`, after which the next instruction says nothing.
    let leaves = |it: u32| it & 0x7c00_0000 == 0x1400_0000 || it & 0xffdf_fc1f == 0xd61f_0000;
    for instruction in code {
        match instruction {
            PUSH_RECORD | RET => return Some(0),
            POP_RECORD => return None,
            _ if leaves(instruction) => return None,
            _ => {}
        }
    }
    None
}

/// The return address and the caller's stack pointer, for code that has pushed so many bytes.
#[inline(always)]
pub fn caller_without_frame(cursor: &Cursor, memory: &impl ReadStack, pushed: u64) -> (u64, u64) {
    let link = cursor.strip_signature(register(cursor, memory, Register::LR));
    (link, cursor.sp().wrapping_add(pushed))
}
