//! Sends records to the daemon, and remembers which ids it already has.
//!
//! The order is always: send, mark as seen, count. So the daemon knows every id that it drains.
//!
//! What can best be spared stops first as the ring fills:
//!
//! | The ring is at most this full | What is still sent |
//! |---|---|
//! | 1/4 | Scans |
//! | 1/2 | The names of runtimes' frames, and Go's other stack |
//! | 3/4 | Copies of stacks, and samples |
//! | 7/8 | Thread labels |
//! | All of it | New stacks, cgroups and the ends of waits |

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;

use crate::maps::{RING, SEEN, config};

#[inline(always)]
pub fn is_seen(id: u64) -> bool {
    SEEN.get((id >> 32) as u32 & config!(seen_mask)) == Some(&id)
}

#[inline(always)]
pub fn mark_seen(id: u64) {
    write_slot(id, id);
}

#[inline(always)]
pub fn unmark(id: u64) {
    write_slot(id, 0);
}

#[inline(always)]
fn write_slot(id: u64, mark: u64) {
    if let Some(seen) = SEEN.get_ptr_mut((id >> 32) as u32 & config!(seen_mask)) {
        // SAFETY: the pointer is to a map value. Others write it too, but a whole word at a time.
        unsafe { seen.write_volatile(mark) };
    }
}

/// Unless `id` is marked as seen, sends the bytes whose address and size `record` gives, and marks
/// it. Fails if the ring is full.
#[inline(always)]
pub fn send_once(id: u64, record: impl FnOnce() -> (*mut c_void, u64)) -> bool {
    if !is_seen(id) {
        let (record, bytes) = record();
        if !send_quietly(record, bytes) {
            return false;
        }
        mark_seen(id);
    }
    true
}

/// For a record that the daemon needs only at the next drain, so that it may sleep while there is
/// room. Fails if the ring is full.
#[inline(always)]
pub fn send_quietly(record: *mut c_void, bytes: u64) -> bool {
    let wake = if has_room(1, 0) {
        BPF_RB_NO_WAKEUP
    } else {
        BPF_RB_FORCE_WAKEUP
    };
    output(record, bytes, wake)
}

/// For a record that the daemon must act on while its process is there. Fails if the ring is full.
#[inline(always)]
pub fn send_at_once(record: *mut c_void, bytes: u64) -> bool {
    output(record, bytes, BPF_RB_FORCE_WAKEUP)
}

#[inline(always)]
fn output(record: *mut c_void, bytes: u64, wake: u32) -> bool {
    let ring = ptr::from_ref(&RING).cast_mut().cast();
    // SAFETY: the verifier checks that the bytes may be read.
    unsafe { bpf_ringbuf_output(ring, record, bytes, wake.into()) == 0 }
}

/// Whether the ring would be at most so many quarters full, with `bytes` more.
#[inline(always)]
pub fn has_room(quarters: u64, bytes: u64) -> bool {
    RING.query(BPF_RB_AVAIL_DATA.into()) + bytes <= u64::from(config!(ring_bytes)) / 4 * quarters
}
