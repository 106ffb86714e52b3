//! Gives stacks their ids, and sends the frames of a new one to the daemon.
//!
//! The order is: send, mark as seen, count. So the daemon has the frames of every id it drains.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_loop, bpf_ringbuf_output};
use aya_ebpf::programs::PerfEventContext;
use profiler_common::Ending;
use profiler_common::arch::Registers;
use profiler_common::counts::{CountKey, StackKey, hash_frame};
use profiler_common::records::{self, MAX_KERNEL_FRAMES, StackRecord};
use profiler_common::walk::MAX_FRAMES;

use crate::maps::{RING, SEEN, config};

/// The frames of a stack but for its leaf, laid out as they are sent.
#[repr(C)]
pub struct Callers {
    hash: u64,
    record: StackRecord,
    frames: [u64; MAX_FRAMES as usize],
}

impl Callers {
    #[inline(always)]
    pub fn start(&mut self, is_kernel: bool) {
        self.record.kind = records::STACK;
        self.record.is_kernel = is_kernel.into();
        self.hash = hash_frame(config!(seed), is_kernel.into());
    }

    /// Frames must be put in order, from 0.
    #[inline(always)]
    pub fn put(&mut self, index: u32, frame: u64) {
        self.frames[(index % MAX_FRAMES) as usize] = frame;
        self.hash = hash_frame(self.hash, frame);
    }

    /// Sets the id of a stack of `depth` frames. Fails if the daemon lacks it and the ring is full.
    #[inline(never)]
    pub fn send(&mut self, depth: u32, key: &mut StackKey) -> bool {
        if depth <= 1 {
            key.callers = 0;
            return true;
        }
        let id = self.hash | 1;
        key.callers = id;
        send_once(id, || {
            self.record.id = id;
            let bytes = size_of::<StackRecord>() as u64 + 8 * u64::from((depth - 1) % MAX_FRAMES);
            let record = ptr::from_mut(self).wrapping_byte_add(core::mem::offset_of!(Self, record));
            (record.cast(), bytes)
        })
    }
}

/// Unless `id` is marked as seen, sends the bytes whose address and size `record` gives, and marks
/// it. Fails if the ring is full.
#[inline(always)]
pub fn send_once(id: u64, record: impl FnOnce() -> (*mut c_void, u64)) -> bool {
    let Some(seen) = SEEN.get_ptr_mut((id >> 32) as u32 & config!(seen_mask)) else {
        return false;
    };
    // SAFETY: the pointer is to a map value. Others write it too, but a whole word at a time.
    if unsafe { seen.read_volatile() } == id {
        return true;
    }
    let (record, bytes) = record();
    // The daemon needs the record only at the next drain, so let it sleep while there is room.
    let wake = if ring_used() > u64::from(config!(ring_bytes)) / 4 {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    let ring = ptr::from_ref(&RING).cast_mut().cast();
    // SAFETY: the verifier checks that the bytes lie within one map value.
    if unsafe { bpf_ringbuf_output(ring, record, bytes, wake.into()) } != 0 {
        return false;
    }
    // SAFETY: as for the read above.
    unsafe { seen.write_volatile(id) };
    true
}

#[inline(always)]
pub fn ring_used() -> u64 {
    RING.query(BPF_RB_AVAIL_DATA.into())
}

/// Runs `body` with indexes from 0 until it returns false, at most `times` times.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> bool>(times: u32, mut body: F) {
    extern "C" fn call<F: FnMut(u32) -> bool>(index: u64, body: *mut c_void) -> i64 {
        // SAFETY: `repeat` passes its `F`, and does not use it until the loop is over.
        let body = unsafe { &mut *body.cast::<F>() };
        i64::from(!body(index as u32))
    }
    let call = call::<F> as extern "C" fn(u64, *mut c_void) -> i64;
    // SAFETY: the callback has the signature that the helper expects, and `body` is on the stack.
    unsafe { bpf_loop(times, call as *mut c_void, (&raw mut body).cast(), 0) };
}

/// Sets the kernel stack of a sample that interrupted the kernel. Fails if the ring is full.
#[inline(always)]
pub fn take_kernel(context: &PerfEventContext, callers: &mut Callers, key: &mut CountKey) -> bool {
    key.kernel = StackKey::default();
    // SAFETY: the context is valid, and starts with the registers.
    let ip = unsafe { (*context.ctx.cast::<Registers>()).ip };
    // The kernel has the upper half of the address space.
    if ip as i64 >= 0 {
        return true;
    }
    key.kernel.leaf = ip;
    callers.start(true);
    const SKIP_LEAF: u64 = 1;
    const ROOM: usize = MAX_KERNEL_FRAMES - 1;
    let frames = callers.frames.as_mut_ptr().cast();
    // SAFETY: the buffer is larger than the size that is passed.
    let bytes = unsafe { bpf_get_stack(context.as_ptr(), frames, 8 * ROOM as u32, SKIP_LEAF) };
    if !(0..8 * (i64::from(config!(kernel_frames)) - 1)).contains(&bytes) {
        key.ending = Ending::KernelStack as u64;
    }
    let count = (bytes.max(0) / 8) as u32;
    repeat(count, |index| {
        callers.put(index, callers.frames[(index % MAX_FRAMES) as usize]);
        true
    });
    callers.send(count + 1, &mut key.kernel)
}
