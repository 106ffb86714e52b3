//! Gives stacks their ids, and sends the frames of a new one to the daemon.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated::bpf_get_stack;
use profiler_common::WalkEnd;
use profiler_common::arch::Registers;
use profiler_common::counts::{CountKey, StackKey, mix};
use profiler_common::records::{self, MAX_KERNEL_FRAMES, PieceRecord, StackRecord};
use profiler_common::walk::MAX_FRAMES;

use crate::loops::repeat;
use crate::maps::config;
use crate::ring::send_once;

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
        self.hash = mix(config!(seed), is_kernel.into());
    }

    /// Frames must be put in order, from 0.
    #[inline(always)]
    pub fn put(&mut self, index: u32, frame: u64) {
        self.frames[(index % MAX_FRAMES) as usize] = frame;
        self.hash = mix(self.hash, frame);
    }

    /// Lends the room of the frames, which must have been sent.
    #[inline(always)]
    pub fn as_piece(&mut self) -> &mut PieceRecord {
        const { assert!(size_of::<PieceRecord>() <= 8 * MAX_FRAMES as usize) };
        // SAFETY: the frames are large enough and aligned, and any bytes make a record.
        unsafe { &mut *self.frames.as_mut_ptr().cast() }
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

/// Sets the kernel stack of a perf event that interrupted the kernel. Fails if the ring is full.
#[inline(always)]
pub fn take_interrupted(context: *mut c_void, callers: &mut Callers, key: &mut CountKey) -> bool {
    // SAFETY: the context is valid, and starts with the registers.
    let ip = unsafe { (*context.cast::<Registers>()).ip };
    // The kernel has the upper half of the address space.
    if ip as i64 >= 0 {
        return true;
    }
    const SKIP_LEAF: u64 = 1;
    const ROOM: u32 = 8 * (MAX_KERNEL_FRAMES as u32 - 1);
    let frames = callers.frames[1..].as_mut_ptr().cast();
    // SAFETY: the buffer is larger than the size that is passed.
    let bytes = unsafe { bpf_get_stack(context, frames, ROOM, SKIP_LEAF) };
    key.kernel.leaf = ip;
    send_kernel(callers, key, if bytes < 0 { bytes } else { bytes + 8 })
}

/// The same for a stack of return addresses only, which `walk` writes and gives the size of.
#[inline(always)]
pub fn take_called(
    callers: &mut Callers,
    key: &mut CountKey,
    walk: impl FnOnce(*mut c_void, u32) -> i64,
) -> bool {
    let bytes = walk(
        callers.frames.as_mut_ptr().cast(),
        8 * MAX_KERNEL_FRAMES as u32,
    );
    key.kernel.leaf = callers.frames[0].saturating_sub(1);
    send_kernel(callers, key, bytes)
}

/// `bytes` counts the leaf, which is the first of the frames.
#[inline(always)]
fn send_kernel(callers: &mut Callers, key: &mut CountKey, bytes: i64) -> bool {
    if !(0..8 * i64::from(config!(kernel_frames))).contains(&bytes) {
        key.walk_end = WalkEnd::KernelStack as u32;
    }
    callers.start(true);
    let depth = (bytes.max(8) / 8) as u32;
    repeat(
        (depth - 1).min(MAX_KERNEL_FRAMES as u32),
        callers,
        |callers, index| {
            callers.put(index, callers.frames[((index + 1) % MAX_FRAMES) as usize]);
            true
        },
    );
    callers.send(depth, &mut key.kernel)
}
