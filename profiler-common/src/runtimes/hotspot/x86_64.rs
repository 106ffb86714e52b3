//! How HotSpot builds and takes down its frames on x86-64.
//!
//! Compiled code keeps the stack pointer a multiple of 16. So where it is not, and the word there is
//! a return address, the code has no frame at the moment.

use super::state::{Position, Walker};
use crate::arch::{Cursor, Register};
use crate::runtimes::managed::{ReadStack, register};

pub const FRAME_POINTER: Register = Register::BP;
/// Until an interpreted frame is built, it has the caller's stack pointer.
pub const BYTECODE_POINTER: Register = Register::R13;

const POP_RBP: u8 = 0x5d;
const ADD_RSP: [u64; 2] = [0xc4_8348, 0xc4_8148];
const SUB_RSP: [u64; 2] = [0xec_8348, 0xec_8148];
const MOV_RBP_RSP: [u64; 2] = [0xec_8b48, 0xe5_8948];
/// `mov [rsp + N], rbp`
const SAVE_RBP: [u64; 2] = [0x6c_8948, 0xac_8948];
/// More than restore all general and vector registers.
const MAX_RESTORING_INSTRUCTIONS: u32 = 64;

/// In words below an interpreted frame's frame pointer.
#[inline(always)]
pub fn bytecode_slot(release: u32) -> u64 {
    if release == 8 { 7 } else { 8 }
}

#[inline(always)]
fn is_one_of(code: u64, [one, other]: [u64; 2]) -> bool {
    code & 0xff_ffff == one || code & 0xff_ffff == other
}

/// Leaves the interpreter or an adapter, if it was interrupted with no complete frame.
#[inline(never)]
pub fn leave_unframed(walker: &mut Walker, cursor: &Cursor, memory: &impl ReadStack) -> bool {
    const LEAST_FRAME_BYTES: u64 = 64;
    let Position { sp, fp, .. } = walker.at;
    let r13 = register(cursor, memory, Register::R13);
    if fp.wrapping_sub(sp) < LEAST_FRAME_BYTES && walker.leave_frame(memory, fp.wrapping_add(16)) {
        // The first thing to be pushed is the caller's stack pointer.
        let pushed = memory.stack(fp.wrapping_sub(8));
        walker.caller.sp = (walker.caller.sp).max(if fp == sp { r13 } else { pushed });
        if walker.layout.interpreter.holds(walker.at.pc) && walker.is_near(walker.caller.sp) {
            return true;
        }
    }
    if walker.is_near(r13) {
        // While it makes room for its locals, the return address is in `rax`.
        let top = memory.stack(sp);
        return walker.return_to(top, r13, fp)
            || (top == fp && walker.return_to(memory.stack(sp.wrapping_add(8)), r13, fp))
            || walker.return_to(register(cursor, memory, Register::AX), r13, fp);
    }
    // On its way out, the caller's stack pointer is in `rbx`, and the return address goes to `r13`.
    let rbx = register(cursor, memory, Register::BX);
    walker.is_near(rbx)
        && (walker.return_to(r13, rbx, fp) || walker.return_to(memory.stack(sp), rbx, fp))
}

/// Leaves an nmethod, if it was interrupted in its prologue or its epilogue.
#[inline(never)]
pub fn leave_partial(walker: &mut Walker, _cursor: &Cursor, memory: &impl ReadStack) -> bool {
    let Position { pc, sp, fp } = walker.at;
    if sp % 16 == 8 {
        return walker.return_to(memory.stack(sp), sp.wrapping_add(8), fp);
    }
    let (code, is_in_prologue) = (memory.table(pc), walker.prologue().holds(pc));
    let is_building = is_one_of(code, SUB_RSP) || is_one_of(code, MOV_RBP_RSP);
    if code as u8 == POP_RBP || (is_in_prologue && is_building) {
        return walker.leave_frame(memory, sp.wrapping_add(16));
    }
    let cfa = sp.wrapping_add_signed(walker.frame_bytes());
    is_in_prologue
        && is_one_of(code, SAVE_RBP)
        && walker.return_to(memory.stack(cfa.wrapping_sub(8)), cfa, fp)
}

/// Leaves a stub, if it was interrupted with no frame or with half of one.
#[inline(always)]
pub fn leave_frameless_stub(walker: &mut Walker, cursor: &Cursor, memory: &impl ReadStack) -> bool {
    /// C calls a few tiny stubs, which never have a frame: those that get a field for JNI, say.
    const TINY_BLOB_BYTES: u64 = 1024;
    let Position { pc, sp, fp } = walker.at;
    let has_no_size = walker.frame_bytes() == 0;
    // An adapter moves the return address while it copies arguments.
    let name = walker.block.header.word(walker.layout.fields.blob_name);
    let is_adapter = has_no_size && memory.table(name) as u32 == u32::from_le_bytes(*b"I2C/");
    if is_adapter && leave_unframed(walker, cursor, memory) {
        return true;
    }
    if sp % 16 == 8 {
        let is_called_by_java = walker.return_to(memory.stack(sp), sp.wrapping_add(8), fp);
        return is_called_by_java || (has_no_size && walker.blob_bounds().bytes < TINY_BLOB_BYTES);
    }
    let code = memory.table(pc);
    (code as u8 == POP_RBP || is_one_of(code, MOV_RBP_RSP))
        && walker.leave_frame(memory, sp.wrapping_add(16))
}

/// How much the instructions from the current one on give back of the stack, for as long as they
/// only restore registers. The epilogue does not count.
#[inline(never)]
pub fn saved_bytes(walker: &mut Walker, memory: &impl ReadStack) -> u64 {
    (walker.cursor, walker.sum) = (walker.at.pc, 0);
    walker.repeat(memory, MAX_RESTORING_INSTRUCTIONS, |walker, memory| {
        let code = memory.table(walker.cursor);
        let byte = |index: u32| (code >> (8 * index)) as u8;
        let (length, bytes) = if code & 0xff_ffff == ADD_RSP[0] && byte(4) != POP_RBP {
            (4, byte(3).into())
        } else if code & 0xff_ffff == ADD_RSP[1] && byte(7) != POP_RBP {
            (7, u64::from((code >> 24) as u16))
        } else if byte(0) & 0xf8 == 0x58 && byte(0) != POP_RBP {
            (1, 8)
        } else if code & 0xf8ff == 0x5841 {
            (2, 8)
        } else {
            (length_of_move(code), 0)
        };
        walker.cursor = walker.cursor.wrapping_add(length);
        walker.sum = walker.sum.wrapping_add(bytes);
        length != 0
    });
    walker.sum
}

/// Of a `mov` between registers, a load from the stack, or a filler. 0 for anything else.
#[inline(always)]
fn length_of_move(code: u64) -> u64 {
    const LONG_NOP: u64 = 0x84_1f0f;
    const VZEROUPPER: u64 = 0x77_f8c5;
    let is_mov = code & 0xfdf8 == 0x8948;
    // Where the byte is that describes the operands.
    let operands = match code as u8 {
        _ if code & 0xff_ffff == LONG_NOP => return 8,
        _ if code & 0xff_ffff == VZEROUPPER => return 3,
        _ if is_mov && code >> 22 & 3 == 3 => return 3,
        _ if is_mov => 2,
        0xc5 => 3,
        0xc4 => 4,
        0x62 => 5,
        0x66 | 0xf2 | 0xf3 => 3 + u64::from(code & 0xf000 == 0x4000),
        _ => return 0,
    };
    // `[rsp]`, with a displacement of no, one or four bytes.
    match code >> (8 * operands) & 0xffc7 {
        0x2404 => operands + 2,
        0x2444 => operands + 3,
        0x2484 => operands + 6,
        _ => 0,
    }
}

/// Where the call that ends at an address goes, or 0.
#[inline(always)]
pub fn call_target(memory: &impl ReadStack, address: u64) -> u64 {
    const CALL_R10: u64 = 0xd2_ff41;
    let code = memory.table(address.wrapping_sub(8));
    if code >> 40 == CALL_R10 {
        // A `mov r10, TARGET` precedes it.
        memory.table(address.wrapping_sub(11))
    } else if (code >> 24) as u8 == 0xe8 {
        address.wrapping_add_signed(code as i64 >> 32)
    } else {
        0
    }
}
