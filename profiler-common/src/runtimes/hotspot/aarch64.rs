//! How HotSpot builds and takes down its frames on arm64. Code that has no frame returns by the link
//! register. A frame ends with its *record*: the saved frame pointer and link register.

use super::state::{Position, Walker};
use crate::arch::{Cursor, Register};
use crate::runtimes::managed::{ReadStack, register};

pub const FRAME_POINTER: Register = Register::FP;
pub const BYTECODE_POINTER: Register = Register::numbered(22);
const METHOD: Register = Register::numbered(12);

const MOV_FP_SP: u32 = 0x9100_03fd;
/// More than a prologue has, or than restore all registers.
const MAX_INSTRUCTIONS: u32 = 64;
/// An epilogue returns within so many instructions after it has loaded the record.
const MAX_EPILOGUE_INSTRUCTIONS: u32 = 6;

/// In words below an interpreted frame's frame pointer.
#[inline(always)]
pub fn bytecode_slot(release: u32) -> u64 {
    if release == 8 { 7 } else { 9 }
}

/// By how much an `add` or a `sub` moves the stack pointer up.
#[inline(always)]
fn added(instruction: u32) -> i64 {
    let bytes = i64::from(instruction >> 10 & 0xfff) << (12 * (instruction >> 22 & 1));
    match instruction & 0xff80_03ff {
        0x9100_03ff => bytes,
        0xd100_03ff => -bytes,
        _ => 0,
    }
}

/// The same for a load or a store of a pair of registers.
#[inline(always)]
fn written_back(instruction: u32) -> i64 {
    let units = i64::from((instruction << 10) as i32 >> 25);
    match instruction & 0xfe80_03e0 {
        0xa880_03e0 | 0x6c80_03e0 => 8 * units,
        0xac80_03e0 => 16 * units,
        _ => 0,
    }
}

#[inline(always)]
fn is_store_of_record(instruction: u32) -> bool {
    instruction & 0xfe40_7fff == 0xa800_7bfd
}

#[inline(always)]
fn is_load_of_record(instruction: u32) -> bool {
    instruction & 0xfe40_7fff == 0xa840_7bfd
}

/// A jump, a call or a return that has no condition.
#[inline(always)]
fn is_branch(instruction: u32) -> bool {
    instruction & 0x7c00_0000 == 0x1400_0000 || instruction & 0xfe00_0000 == 0xd600_0000
}

/// Leaves the interpreter or an adapter, if it was interrupted with no complete frame.
#[inline(never)]
pub fn leave_unframed(walker: &mut Walker, cursor: &Cursor, memory: &impl ReadStack) -> bool {
    const METHOD_SLOT: u64 = 24;
    let Position { sp, fp, .. } = walker.at;
    let sender_sp = match walker.layout.fields.release {
        ..20 => register(cursor, memory, Register::numbered(13)),
        _ => register(cursor, memory, Register::numbered(19)),
    };
    // An interpreted caller's stack pointer may be the lower one.
    let is_near = walker.is_near(sender_sp) || sp.wrapping_sub(sender_sp) < 8 << 10;
    is_near
        && register(cursor, memory, METHOD) != memory.stack(fp.wrapping_sub(METHOD_SLOT))
        && walker.return_to(register(cursor, memory, Register::LR), sender_sp, fp)
}

/// Leaves an nmethod, if it was interrupted in its prologue or its epilogue.
#[inline(never)]
pub fn leave_partial(walker: &mut Walker, cursor: &Cursor, memory: &impl ReadStack) -> bool {
    let Position { pc, sp, fp } = walker.at;
    let next = memory.table(pc) as u32;
    if is_load_of_record(next) && written_back(next) != 0 {
        return walker.leave_frame(memory, sp.wrapping_add(16));
    }
    // Adds up how far the instructions since the last branch have moved the stack pointer.
    (walker.cursor, walker.sum) = (pc, 0);
    let is_in_prologue = walker.prologue().holds(pc);
    let most = match is_in_prologue {
        true => MAX_INSTRUCTIONS.min((pc.wrapping_sub(walker.prologue().start) / 4) as u32),
        false => MAX_EPILOGUE_INSTRUCTIONS,
    };
    walker.repeat(memory, most, |walker, memory| {
        walker.cursor = walker.cursor.wrapping_sub(4);
        let instruction = memory.table(walker.cursor) as u32;
        let moved = added(instruction) + written_back(instruction);
        walker.sum = walker.sum.wrapping_add_signed(moved);
        !is_branch(instruction) && !is_load_of_record(instruction)
    });
    let (last, lr) = (
        memory.table(walker.cursor) as u32,
        register(cursor, memory, Register::LR),
    );
    if is_in_prologue {
        // The link register still has its value, unless the barrier at the entry has called a stub.
        !walker.blob_bounds().holds(lr) && walker.return_to(lr, sp.wrapping_sub(walker.sum), fp)
    } else {
        let left = if walker.sum == 0 {
            walker.frame_bytes()
        } else {
            0
        };
        is_load_of_record(last) && walker.return_to(lr, sp.wrapping_add_signed(left), fp)
    }
}

/// Leaves a stub, if it was interrupted with no frame or with half of one.
#[inline(always)]
pub fn leave_frameless_stub(walker: &mut Walker, cursor: &Cursor, memory: &impl ReadStack) -> bool {
    /// C calls a few tiny stubs, which never have a frame: those that get a field for JNI, say.
    const TINY_BLOB_BYTES: u64 = 1024;
    const BLR: u32 = 0xd63f_0000;
    let Position { pc, sp, fp } = walker.at;
    let lr = register(cursor, memory, Register::LR);
    if memory.table(pc) as u32 == MOV_FP_SP {
        return walker.leave_frame(memory, sp.wrapping_add(16));
    }
    // Then it has made a call, or has saved the link register.
    let has_frame = walker.blob_bounds().holds(lr)
        || (walker.is_near(fp) && memory.stack(fp.wrapping_add(8)) == lr)
        || (walker.frame_bytes() > 0 && !is_store_of_record(memory.table(pc) as u32));
    let is_tiny = walker.frame_bytes() == 0 && walker.blob_bounds().bytes < TINY_BLOB_BYTES;
    !has_frame && {
        let sp = sp.wrapping_add(popped_before_return(walker, memory));
        // The JVM itself calls some stubs of the large blobs through pointers: its atomic operations, say.
        let is_called_by_c = || memory.table(lr.wrapping_sub(4)) as u32 & !(31 << 5) == BLR;
        walker.return_to(lr, sp, fp) || is_tiny || is_called_by_c()
    }
}

/// A stub with no frame may still have saved registers, as those for digests do.
#[inline(never)]
fn popped_before_return(walker: &mut Walker, memory: &impl ReadStack) -> u64 {
    const MAX_STUB_INSTRUCTIONS: u32 = 512;
    (walker.cursor, walker.sum) = (walker.at.pc, 0);
    walker.repeat(memory, MAX_STUB_INSTRUCTIONS, |walker, memory| {
        let instruction = memory.table(walker.cursor) as u32;
        let moved = added(instruction) + written_back(instruction);
        walker.sum = walker.sum.wrapping_add_signed(moved);
        walker.cursor = walker.cursor.wrapping_add(4);
        // `ret`, or a jump through a register.
        instruction & 0xffbf_fc1f != 0xd61f_0000
    });
    (walker.sum as i64).max(0) as u64
}

/// How much the instructions from the current one on give back of the stack, for as long as they
/// only restore registers. The epilogue does not count.
#[inline(never)]
pub fn saved_bytes(walker: &mut Walker, memory: &impl ReadStack) -> u64 {
    (walker.cursor, walker.sum) = (walker.at.pc, 0);
    walker.repeat(memory, MAX_INSTRUCTIONS, |walker, memory| {
        let code = memory.table(walker.cursor);
        let (instruction, next) = (code as u32, (code >> 32) as u32);
        let moved = added(instruction) + written_back(instruction);
        let is_load = instruction & 0x0a40_03e0 == 0x0840_03e0;
        // `mov` between registers, `nop`, and the `movk` to no register that follows a call.
        let is_filler = instruction & 0xffe0_ffe0 == 0xaa00_03e0
            || instruction == 0xd503_201f
            || instruction & 0x7f80_001f == 0x7280_001f;
        let is_epilogue = is_load_of_record(instruction)
            || (is_load_of_record(next) && written_back(next) != 0 && added(instruction) != 0);
        let goes_on = !is_epilogue && (moved > 0 || (moved == 0 && (is_load || is_filler)));
        if goes_on {
            walker.sum = walker.sum.wrapping_add_signed(moved);
        }
        walker.cursor = walker.cursor.wrapping_add(4);
        goes_on
    });
    walker.sum
}

/// Where the call that ends at an address goes, or 0.
#[inline(always)]
pub fn call_target(memory: &impl ReadStack, address: u64) -> u64 {
    let call = address.wrapping_sub(4);
    let instruction = memory.table(call) as u32;
    match instruction >> 26 {
        0x25 => call.wrapping_add_signed(((instruction << 6) as i32 >> 4).into()),
        _ => 0,
    }
}
