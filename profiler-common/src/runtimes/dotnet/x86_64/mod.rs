//! Leaves a frame on x86-64. A small method has no frame pointer, so its unwind data is followed.

use super::step::Walker;
use crate::arch::{Cursor, Register};
use crate::runtimes::managed::register;
use crate::runtimes::{Object, ReadStack};
use frames::{FrameShape, MAX_CODES, MAX_POPS, UnwindInfo};

pub mod frames;

/// A function's start, its end, and where its unwind data is.
pub const ENTRY_BYTES: u32 = 12;

pub type Scratch = FrameShape;

#[inline(always)]
pub fn function_bytes(_: &mut Walker, _: &impl ReadStack, [start, end, _]: [u32; 3]) -> u64 {
    end.saturating_sub(start).into()
}

#[inline(always)]
pub fn leave_method(walker: &mut Walker, cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
    walker.cursor = cursor.ip().wrapping_sub(walker.function.start);
    walker.scratch = FrameShape::EMPTY;
    let is_known = (cursor.is_interrupted() && follow_epilogue(walker, memory))
        || undo_prologue(walker, memory);
    if !is_known || walker.has_failed != 0 || walker.is_spent() {
        return false;
    }
    let (shape, mut bp) = (&walker.scratch, register(cursor, memory, Register::BP));
    let base = if shape.is_from_bp() { bp } else { cursor.sp() };
    let cfa = base.wrapping_add_signed(shape.cfa_offset());
    if let Some(bytes) = shape.bp_below_cfa() {
        bp = memory.stack(cfa.wrapping_sub(bytes as u64));
    }
    let ip = memory.stack(cfa.wrapping_sub(8));
    let has_caller = cfa > cursor.sp() && ip != 0;
    if has_caller {
        cursor.return_to(ip, cfa, bp);
    }
    has_caller
}

/// Returns whether the frame is being taken down.
#[inline(never)]
fn follow_epilogue(walker: &mut Walker, memory: &impl ReadStack) -> bool {
    let left = walker.function.bytes.wrapping_sub(walker.cursor);
    if !walker.read(
        memory,
        walker.address,
        left.min(Object::<2>::BYTES.into()) as u32,
    ) {
        return false;
    }
    walker.repeat(memory, MAX_POPS, |walker, _| {
        walker.scratch.pop(&walker.object)
    });
    (walker.scratch).is_leaving(&walker.object, walker.cursor, walker.function.bytes)
}

/// Returns whether the unwind data could be followed.
#[inline(never)]
fn undo_prologue(walker: &mut Walker, memory: &impl ReadStack) -> bool {
    // It may end where readable memory does.
    let address = walker.function.unwind;
    let is_read = walker.object.read(memory, address, UnwindInfo::BYTES)
        || (walker.read(memory, address, 4)
            && walker.read(memory, address, frames::info_bytes(&walker.object)));
    if !is_read {
        return false;
    }
    walker.repeat(memory, MAX_CODES, |walker, _| {
        walker.scratch.undo(&walker.object, walker.cursor)
    });
    walker.scratch.has_undone(&walker.object)
}

/// A stub has pushed at most two words. Since the stack is aligned at a call, only two places can
/// have its return address.
#[inline(never)]
pub fn leave_stub(cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
    let (sp, mut slot) = (cursor.sp(), cursor.sp() | 8);
    if !follows_call(memory, memory.stack(slot)) {
        // A method that calls only the write barrier need not have aligned it.
        slot = if slot == sp { sp.wrapping_add(16) } else { sp };
        if !follows_call(memory, memory.stack(slot)) {
            return false;
        }
    }
    cursor.return_to(
        memory.stack(slot),
        slot.wrapping_add(8),
        register(cursor, memory, Register::BP),
    );
    true
}

#[inline(always)]
fn follows_call(memory: &impl ReadStack, address: u64) -> bool {
    let code = memory.table(address.wrapping_sub(8));
    let from = |length: u64| code >> (64 - 8 * length);
    let is_indirect = |length| from(length) & 0x38ff == 0x10ff;
    from(5) as u8 == 0xe8
        || is_indirect(2)
        || is_indirect(3)
        || is_indirect(4)
        || is_indirect(6)
        || is_indirect(7)
}
