//! Finds both stacks of a Go thread, and adds the other one to a copy.
//!
//! A first sample is taken before anything is known of its program, so this asks the thread itself.

use profiler_common::records::PIECE_BYTES;
use profiler_common::runtimes::go::Stacks;
use profiler_common::runtimes::go::machine::{CALLBACK_SLOT, THREAD_SLOTS};

use crate::copy::send_page;
use crate::memory::Memory;
use crate::ring::has_room;
use crate::scratch::Scratch;
use crate::task::Task;

const PIECE: u64 = PIECE_BYTES as u64;

/// `saved` is a goroutine that the walk has come by, or zero.
#[inline(always)]
pub fn find(task: Task, memory: &impl Memory, stacks: &mut Stacks, saved: u64) {
    let in_thread = |slot| memory.word(task.thread_pointer().wrapping_add_signed(slot));
    let _ = try_goroutine(memory, stacks, saved)
        || try_goroutine(memory, stacks, stacks.register)
        || try_goroutine(memory, stacks, in_thread(THREAD_SLOTS[0]).unwrap_or(0))
        || try_goroutine(memory, stacks, in_thread(THREAD_SLOTS[1]).unwrap_or(0));
}

#[inline(never)]
fn try_goroutine(memory: &impl Memory, stacks: &mut Stacks, g: u64) -> bool {
    // A failed read takes a fault, and most registers hold no address at all.
    let read = |address: u64| (address >= 1 << 16).then(|| memory.word(address))?;
    stacks.find(g, &read).is_some()
}

/// Sends those stacks of a Go thread that its walk may yet come to, if there is room to spare.
#[inline(never)]
pub fn send_other_stacks(task: Task, memory: &impl Memory, scratch: &mut Scratch) {
    let walk = &mut scratch.sample.walk;
    if walk.stacks.is_found == 0 {
        find(task, memory, &mut walk.stacks, 0);
    }
    if walk.stacks.is_found == 0 {
        return;
    }
    let (sp, goroutine) = (walk.cursor.sp(), &walk.stacks.goroutine);
    if !goroutine.holds(sp) && goroutine.high != 0 {
        let bottom = goroutine
            .low
            .max(goroutine.high.wrapping_sub(Stacks::MOST_BYTES));
        let top = goroutine.high;
        send_range(memory, scratch, bottom, top);
    }
    let walk = &scratch.sample.walk;
    let (sp, system) = (walk.cursor.sp(), &walk.stacks.system);
    let bottom = if walk.stacks.goroutine.holds(sp) {
        // Only a call from C leads back there, and it has saved an address of that stack.
        let earlier = memory.word(system.sp.wrapping_add(CALLBACK_SLOT));
        earlier.filter(|&it| system.holds(it)).map(|_| system.sp)
    } else {
        (!system.holds(sp)).then(|| system.sp.wrapping_sub(Stacks::MARGIN))
    };
    if let Some(bottom) = bottom {
        let top = system.high.wrapping_add(Stacks::MARGIN);
        send_range(memory, scratch, bottom, top);
    }
}

#[inline(never)]
fn send_range(memory: &impl Memory, scratch: &mut Scratch, bottom: u64, top: u64) {
    let bottom = bottom & !(PIECE - 1);
    let pages = top
        .wrapping_sub(bottom)
        .min(Stacks::MOST_BYTES)
        .div_ceil(PIECE);
    if !has_room(2, pages * PIECE) || !scratch.budget.spend(pages) {
        return;
    }
    scratch.pages.bottom = bottom;
    memory.repeat(pages as u32, scratch, |scratch, memory, index| {
        let address = scratch.pages.bottom.wrapping_add(u64::from(index) * PIECE);
        send_page(memory, scratch, address)
    });
}
