//! Copies a stack by sending only what differs from the one that its slot copied last.
//!
//! A trigger can fire thousands of times before the daemon has loaded the first rule, nearly always
//! on the same stack. Whole copies of those would not fit in the ring.

use core::ptr;

use profiler_common::arch::RED_ZONE;
use profiler_common::counts::mix;
use profiler_common::records::{self, CHUNK_BYTES, CHUNK_RESEND_BITS, ChunkRecord, MAX_CHUNKS};

use crate::copy;
use crate::maps::config;
use crate::memory::Memory;
use crate::ring::send_quietly;
use crate::scratch::{Chunks, Scratch};
use crate::task::Task;

const CHUNK: u64 = CHUNK_BYTES as u64;
const MOST_BYTES: u64 = MAX_CHUNKS as u64 * CHUNK;

/// Notes which addresses [`send`] is to copy. Returns whether they are all that is worth copying.
#[inline(never)]
pub fn measure(task: Task, scratch: &mut Scratch) -> bool {
    let sample = &mut scratch.sample;
    sample.start_stack = task.start_stack();
    let bottom = sample.walk.cursor.sp().wrapping_sub(RED_ZONE) & !(CHUNK - 1);
    let bytes = (copy::reach(task, sample, bottom) / CHUNK + 1) * CHUNK;
    sample.chunks = [bottom, bottom.wrapping_add(bytes.min(MOST_BYTES))];
    bytes <= MOST_BYTES
}

/// Returns whether the sample went to the daemon.
#[inline(always)]
pub fn send(memory: &impl Memory, scratch: &mut Scratch) -> bool {
    if !copy::fits(0) {
        return false;
    }
    let sample = &mut scratch.sample;
    sample
        .walk
        .cursor
        .load_saved_registers(&|address| memory.word(address));
    let count = sample.chunks[1].wrapping_sub(sample.chunks[0]) / CHUNK;
    scratch.chunks.is_ring_full = false;
    memory.repeat(count as u32, scratch, |scratch, memory, index| {
        let record = &mut scratch.chunks.record;
        let address = scratch.sample.chunks[0].wrapping_add(u64::from(index) * CHUNK);
        let words = record.words.as_mut_ptr().cast();
        record.is_present = memory.read(words, CHUNK as u32, address).into();
        record.address = address;
        send_if_changed(scratch)
    });
    !scratch.chunks.is_ring_full && copy::send_sample(&mut scratch.sample)
}

#[inline(never)]
fn send_if_changed(scratch: &mut Scratch) -> bool {
    let Chunks { sent, record, .. } = &mut scratch.chunks;
    // A hash that changes with time lets the daemon forget chunks without telling us.
    let seed = mix(
        config!(seed),
        scratch.sample.count.last_time >> CHUNK_RESEND_BITS,
    );
    let seed = mix(seed, record.address | record.is_present);
    let hash = (record.words.iter()).fold(seed, |hash, &word| mix(hash, word));
    let sent = &mut sent[(record.address / CHUNK % u64::from(MAX_CHUNKS)) as usize];
    if *sent == hash {
        return true;
    }
    (record.kind, record.slot) = (records::CHUNK, scratch.sample.slot);
    record.time = scratch.sample.count.last_time;
    if !send_quietly(
        ptr::from_mut(record).cast(),
        size_of::<ChunkRecord>() as u64,
    ) {
        scratch.chunks.is_ring_full = true;
        return false;
    }
    *sent = hash;
    true
}
