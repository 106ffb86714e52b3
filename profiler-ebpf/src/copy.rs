//! Sends the rest of a stack to the daemon, which finishes the walk and loads what was missing.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_get_stack;
use profiler_common::arch::RED_ZONE;
use profiler_common::records::{self, MAX_PIECES, PIECE_BYTES, PieceRecord, SampleRecord};
use profiler_common::waits::NO_SOURCE;

use crate::launches;
use crate::loops::repeat;
use crate::maps::{RING, config};
use crate::memory::{Current, Memory};
use crate::ring::{has_room, send_quietly};
use crate::scratch::{Pages, Scratch};
use crate::task::Task;

const PIECE: u64 = PIECE_BYTES as u64;
/// Whatever lies further above the stack pointer is taken to be no part of that stack.
pub const LARGEST_STACK: u64 = 64 << 20;

/// A stack that is too large to copy is most often so because of one huge frame, as rustc has.
/// So this many pages are taken at its leaf end and at its root end, and the middle is left out.
const LEAF_PAGES: u64 = 64;
const ROOT_PAGES: u64 = 16;

/// How far a stack reaches from `bottom`: to the nearest thing known to lie above a stack.
/// A coroutine's or a signal handler's own stack has no such mark, and is usually small.
#[inline(always)]
pub fn reach(task: Task, sample: &SampleRecord, bottom: u64) -> u64 {
    const UNMARKED_STACK: u64 = 16 * PIECE - 1;
    let distance = (sample.start_stack)
        .wrapping_sub(bottom)
        .min(task.thread_pointer().wrapping_sub(bottom));
    let estimate = if distance < LARGEST_STACK {
        distance
    } else {
        UNMARKED_STACK
    };
    (sample.walk.stacks).reach(sample.walk.cursor.sp(), bottom, estimate)
}

/// How many pages of such a stack are worth copying, and how many to skip after [`LEAF_PAGES`].
#[inline(always)]
fn pages_to_copy(bytes: u64) -> (u64, u64) {
    let pages = bytes / PIECE + 1;
    if pages <= MAX_PIECES.into() {
        (pages, 0)
    } else {
        (LEAF_PAGES + ROOT_PAGES, pages - LEAF_PAGES - ROOT_PAGES)
    }
}

/// Whether the ring has room for a copy. Its last quarter is kept for new stacks. Samples that go
/// through it keep a further part, so that they are cut and not lost when copies have taken the rest.
#[inline(always)]
pub fn fits(bytes: u64) -> bool {
    let has_waits = config!(waiting_sources) != 0 || config!(run_queue_source) != NO_SOURCE;
    let has_samples = has_waits || config!(streams) != 0;
    let kept = u64::from(has_samples) * u64::from(config!(ring_bytes) / 16);
    has_room(3, bytes + kept)
}

/// Returns whether the sample went to the daemon.
#[inline(never)]
pub fn send(task: Task, scratch: &mut Scratch) -> bool {
    let sample = &mut scratch.sample;
    sample.start_stack = task.start_stack();
    let bottom = sample.walk.cursor.sp().wrapping_sub(RED_ZONE) & !(PIECE - 1);
    let (pages, skipped) = pages_to_copy(reach(task, sample, bottom));
    if !fits(pages * PIECE) || !scratch.budget.spend(pages) {
        return false;
    }

    sample
        .walk
        .cursor
        .load_saved_registers(&|address| Current.word(address));
    scratch.pages = Pages { bottom, skipped };
    repeat(pages as u32, scratch, |scratch, index| {
        let (Pages { bottom, skipped }, index) = (scratch.pages, u64::from(index));
        let page = index + if index < LEAF_PAGES { 0 } else { skipped };
        let address = bottom.wrapping_add(page * PIECE);
        // An absent page is skipped: large buffers leave such holes.
        Current.word(address).is_none() || send_page(&Current, scratch, address)
    });
    let sample = &mut scratch.sample;
    if launches::is_quiet(task, sample) {
        sample.kind = records::COPY;
        return send_quietly(
            ptr::from_mut(sample).cast(),
            size_of::<SampleRecord>() as u64,
        );
    }
    send_sample(sample)
}

/// In place of a copy, sends the kernel's own walk along the frame pointers: a piece at address 0
/// that holds the leaf, the return addresses, and zeros. Returns whether the sample went.
#[inline(never)]
pub fn send_addresses(context: *mut c_void, task: Task, sample: &mut SampleRecord) -> bool {
    sample.start_stack = task.start_stack();
    let user = BPF_F_USER_STACK.into();
    // SAFETY: a piece has this size.
    let walk = |bytes| unsafe { bpf_get_stack(context, bytes, PIECE as u32, user) > 0 };
    send_piece(sample, 0, walk) && send_sample(sample)
}

/// Sends the sample itself, after its stack.
#[inline(always)]
pub fn send_sample(sample: &mut SampleRecord) -> bool {
    sample.kind = records::COPY;
    RING.output::<SampleRecord>(&*sample, BPF_RB_FORCE_WAKEUP.into())
        .is_ok()
}

/// Sends a page of a stack if it can be read. Returns false if the ring is full.
#[inline(always)]
pub fn send_page<M: Memory>(memory: &M, scratch: &mut Scratch, address: u64) -> bool {
    let read = |bytes| memory.read(bytes, PIECE as u32, address);
    if !M::MAY_SLEEP {
        return send_piece(&scratch.sample, address, read);
    }
    // A scan walks no user frames, so it has no more use for the callers.
    let piece = scratch.callers.as_piece();
    (piece.kind, piece.slot) = (records::PIECE, scratch.sample.slot);
    (piece.time, piece.address) = (scratch.sample.count.last_time, address);
    let quietly = BPF_RB_NO_WAKEUP.into();
    !read(piece.bytes.as_mut_ptr().cast()) || RING.output::<PieceRecord>(&*piece, quietly).is_ok()
}

/// Sends a piece if `fill` succeeds. Returns false if the ring is full. `fill` must not sleep, since
/// the daemon cannot read past a record that is reserved.
#[inline(always)]
fn send_piece(sample: &SampleRecord, address: u64, fill: impl FnOnce(*mut c_void) -> bool) -> bool {
    let Some(mut entry) = RING.reserve::<PieceRecord>(0) else {
        return false;
    };
    let piece = entry.as_mut_ptr();
    // SAFETY: the pointer is to the reserved record.
    let bytes = unsafe {
        (*piece).kind = records::PIECE;
        (*piece).slot = sample.slot;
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
