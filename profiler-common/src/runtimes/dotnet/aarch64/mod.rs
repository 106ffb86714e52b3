//! Leaves a frame on arm64. Every method keeps a *record* of its caller's frame pointer and its
//! return address, so only a prologue or an epilogue needs more than the frame pointer.

use super::step::Walker;
use crate::arch::{Cursor, Rule};
use crate::runtimes::ReadStack;
use frames::{MAX_INSTRUCTIONS, Search, UNFRAMED};

pub mod frames;

/// A function's start, and where its unwind data is.
pub const ENTRY_BYTES: u32 = 8;

pub type Scratch = Search;

/// The unwind data starts with the number of instructions.
#[inline(always)]
pub fn function_bytes(walker: &mut Walker, memory: &impl ReadStack, _: [u32; 3]) -> u64 {
    let is_read = walker.read(memory, walker.function.unwind, 4);
    u64::from(is_read) * 4 * u64::from(walker.object.u32_at(0) & 0x3_ffff)
}

#[inline(always)]
pub fn leave_method(walker: &mut Walker, cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
    let is_unframed = cursor.is_interrupted() && !is_framed(walker, memory);
    if walker.has_failed != 0 || walker.is_spent() {
        return false;
    }
    match is_unframed {
        true => leave_stub(cursor, memory),
        false => follow_record(cursor, memory),
    }
}

#[inline(never)]
fn follow_record(cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
    let read = |address| Some(memory.stack(address)).filter(|&word| word != 0);
    cursor.step(Rule::FramePointer, &read).is_ok()
}

#[inline(never)]
fn is_framed(walker: &mut Walker, memory: &impl ReadStack) -> bool {
    walker.scratch = Search::at(walker.address.wrapping_sub(walker.function.start) as u32);
    walker.repeat(memory, MAX_INSTRUCTIONS, |walker, memory| {
        let Some(offset) = walker.scratch.wanted() else {
            return false;
        };
        let is_read = walker.read(memory, walker.function.start.wrapping_add(offset.into()), 4);
        walker.scratch.take(walker.object.u32_at(0));
        is_read
    });
    walker.scratch.is_framed()
}

#[inline(never)]
pub fn leave_stub(cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
    (cursor.step(UNFRAMED, &|address| Some(memory.stack(address)))).is_ok()
}
