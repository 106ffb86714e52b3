//! Sends the rest of a stack to the daemon, which finishes the walk and loads what was missing.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_user};
use aya_ebpf::programs::PerfEventContext;
use profiler_common::arch::RED_ZONE;
use profiler_common::records::{self, CopyRecord, MAX_PIECES, PIECE_BYTES, PieceRecord};

use crate::maps::{RING, config};
use crate::sample::Scratch;
use crate::stacks::{repeat, ring_used};
use crate::task::Task;
use crate::user::read_word;

const PIECE: u64 = PIECE_BYTES as u64;

/// Limits the rate of copying on one CPU. It holds the pages spent and not yet earned back, so
/// that a fresh, zeroed budget is a full one.
#[repr(C)]
pub struct Budget {
    spent: u64,
}

impl Budget {
    /// How many ticks' earnings can be saved up for a burst, such as the start of a large program.
    const SAVED_TICKS: u64 = 128;

    #[inline(always)]
    pub fn earn(&mut self) {
        self.spent = self
            .spent
            .saturating_sub(config!(copy_pages_per_tick).into());
    }

    #[inline(always)]
    fn spend(&mut self, pages: u64) -> bool {
        let allowed =
            self.spent + pages <= Self::SAVED_TICKS * u64::from(config!(copy_pages_per_tick));
        if allowed {
            self.spent += pages;
        }
        allowed
    }
}

/// A stack that is too large to copy is most often so because of one huge frame, as rustc has.
/// So this many pages are taken at its leaf end and at its root end, and the middle is left out.
const LEAF_PAGES: u64 = 64;
const ROOT_PAGES: u64 = 16;

/// How many pages from `bottom` are worth copying, and how many to skip after [`LEAF_PAGES`]. They
/// reach the nearest thing known to lie above a stack. A coroutine's or a signal handler's own
/// stack has no such mark, and is usually small.
#[inline(always)]
fn pages_to_copy(bottom: u64, start_stack: u64, thread_pointer: u64) -> (u64, u64) {
    const LARGEST_STACK: u64 = 64 << 20;
    const UNMARKED_PAGES: u64 = 16;
    let distance = start_stack
        .wrapping_sub(bottom)
        .min(thread_pointer.wrapping_sub(bottom));
    let pages = distance / PIECE + 1;
    if distance >= LARGEST_STACK {
        (UNMARKED_PAGES, 0)
    } else if pages <= MAX_PIECES.into() {
        (pages, 0)
    } else {
        (LEAF_PAGES + ROOT_PAGES, pages - LEAF_PAGES - ROOT_PAGES)
    }
}

/// Returns whether the sample went to the daemon.
#[inline(never)]
pub fn send(task: Task, scratch: &mut Scratch) -> bool {
    let sample = &mut scratch.sample;
    sample.start_stack = task.start_stack();
    let bottom = sample.walk.cursor.sp().wrapping_sub(RED_ZONE) & !(PIECE - 1);
    let (pages, skipped) = pages_to_copy(bottom, sample.start_stack, task.thread_pointer());
    // The last quarter of the ring is kept for new stacks, without which samples are lost.
    let room = u64::from(config!(ring_bytes)) / 4 * 3;
    if ring_used() + pages * PIECE > room || !scratch.budget.spend(pages) {
        return false;
    }

    open(sample);
    sample.walk.cursor.settle(&read_word);
    repeat(pages as u32, |index| {
        let index = u64::from(index);
        let page = index + if index < LEAF_PAGES { 0 } else { skipped };
        let address = bottom.wrapping_add(page * PIECE);
        // An absent page is skipped: large buffers leave such holes.
        read_word(address).is_none()
            || send_piece(sample, address, |bytes| {
                // SAFETY: a piece has this size, and the helper checks its source.
                unsafe { bpf_probe_read_user(bytes, PIECE as u32, address as *const _) == 0 }
            })
    });
    close(sample)
}

/// In place of a copy, sends the kernel's own walk along the frame pointers: a piece at address 0
/// that holds the leaf, the return addresses, and zeros. Returns whether the sample went.
#[inline(never)]
pub fn send_addresses(context: &PerfEventContext, task: Task, sample: &mut CopyRecord) -> bool {
    sample.start_stack = task.start_stack();
    open(sample);
    let user = BPF_F_USER_STACK.into();
    // SAFETY: a piece has this size.
    let walk = |bytes| unsafe { bpf_get_stack(context.as_ptr(), bytes, PIECE as u32, user) > 0 };
    send_piece(sample, 0, walk) && close(sample)
}

#[inline(always)]
fn open(sample: &mut CopyRecord) {
    sample.kind = records::COPY;
    // SAFETY: the helper takes no arguments.
    sample.cpu = unsafe { bpf_get_smp_processor_id() };
}

#[inline(always)]
fn close(sample: &CopyRecord) -> bool {
    RING.output::<CopyRecord>(sample, BPF_RB_FORCE_WAKEUP.into())
        .is_ok()
}

/// Sends a piece if `fill` succeeds. Returns false if the ring is full.
#[inline(always)]
fn send_piece(sample: &CopyRecord, address: u64, fill: impl FnOnce(*mut c_void) -> bool) -> bool {
    let Some(mut entry) = RING.reserve::<PieceRecord>(0) else {
        return false;
    };
    let piece = entry.as_mut_ptr();
    // SAFETY: the pointer is to the reserved record.
    let bytes = unsafe {
        (*piece).kind = records::PIECE;
        (*piece).cpu = sample.cpu;
        (*piece).time = sample.count.last_time;
        (*piece).address = address;
        &raw mut (*piece).bytes
    };
    if fill(bytes.cast()) {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    true
}
