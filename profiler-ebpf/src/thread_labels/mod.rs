//! Reads the labels that a program has set on a thread, gives them an id, and sends a new set to
//! the daemon. As for stacks, the order is: send, mark as seen, count.
//!
//! All of this memory is the program's own, so every count and length is bounded here.

mod program;
mod slots;

use core::ptr;

use profiler_common::counts::mix;
use profiler_common::records::{self, SampleRecord};
use profiler_common::thread_labels::{
    CHOSEN_KEYS, GO_MAP, LOST, Label, LabelsRecord, Layout, MAX_LABELS, RESEND_BITS, TEXT_BYTES,
    Text, spell_key,
};

use crate::maps::{LABEL_KEYS, config};
use crate::memory::Memory;
use crate::ring::{has_room, is_seen, send_once};
use crate::task::Task;
use slots::{Slots, Step, TextRef};

/// The most places for a label that are looked at.
const MAX_SLOTS: u32 = 128;
/// A longer text is taken for a sign that these are no labels.
const MAX_SANE_BYTES: u64 = 1 << 30;

/// A set, laid out as it is sent, and the state of the loop that reads it.
#[repr(C)]
pub struct Reader {
    layout: Layout,
    slots: Slots,
    count: u64,
    hash: u64,
    record: LabelsRecord,
    /// The last only shows whether there are more.
    labels: [Label; MAX_LABELS + 1],
}

impl Reader {
    /// The id of the labels of a task that has a user side, or 0 for none.
    #[inline(never)]
    pub fn send(&mut self, task: Task, memory: &impl Memory, sample: &SampleRecord) -> u64 {
        if !program::find_layout(task, &mut self.layout)
            || (self.slots)
                .open(&self.layout, task, memory, &sample.registers)
                .is_none()
        {
            return 0;
        }
        (self.count, self.hash, self.record.has_more) = (0, 0, 1);
        memory.repeat(MAX_SLOTS, self, |reader, memory, _| {
            reader.read_next(memory)
        });
        if self.count == 0 {
            return 0;
        }

        // Each process has ids of its own, because the daemon bounds the values of each.
        let process = sample.key.task.process;
        let id = mix(process.mixed_into(self.hash), self.record.has_more.into()) | 1;
        (self.record.kind, self.record.id, self.record.process) = (records::LABELS, id, process);
        let mark = mix(id, sample.count.last_time >> RESEND_BITS) | 1;
        // A program that never repeats a value must leave room for the new stacks of others. It
        // gets more than copies of stacks do, or those could crowd out every label.
        let spared = u64::from(config!(ring_bytes)) / 8;
        let is_sent = (is_seen(mark) || has_room(4, spared))
            && send_once(mark, || {
                let labels = (self.count as usize).min(MAX_LABELS) * size_of::<Label>();
                let record = ptr::from_mut(self);
                let record = record.wrapping_byte_add(core::mem::offset_of!(Self, record));
                (record.cast(), (size_of::<LabelsRecord>() + labels) as u64)
            });
        if is_sent { id } else { LOST }
    }

    /// Returns whether to go on.
    #[inline(always)]
    fn read_next(&mut self, memory: &impl Memory) -> bool {
        let (key, value) = match self.slots.next(self.layout.kind, memory) {
            Step::Label(key, value) if (key.bytes | value.bytes) < MAX_SANE_BYTES => (key, value),
            Step::Empty => return true,
            Step::End => {
                self.record.has_more = self.slots.is_partial;
                return false;
            }
            Step::Label(..) | Step::Nonsense => {
                self.count = 0;
                return false;
            }
        };
        let count = self.count as usize;
        let Some(label) = self.labels.get_mut(count) else {
            return false;
        };
        // A literal that the program has never read may lie in a page that it has not yet mapped.
        if !read_text(&mut label.key, key, memory) {
            return true;
        }
        change(&mut label.key, spell_key);
        let is_unwanted =
            config!(thread_labels) == CHOSEN_KEYS && LABEL_KEYS.get_ptr(&label.key).is_none();
        if is_unwanted || !read_text(&mut label.value, value, memory) {
            return true;
        }
        if count == MAX_LABELS {
            return false;
        }
        label.value_bytes = value.bytes.min(TEXT_BYTES as u64 + 1);
        // A map's order is random, and so is left out. Elsewhere it says which of two keys holds.
        let place = if self.layout.kind == GO_MAP { 0 } else { count };
        let start = mix(config!(seed), label.value_bytes << 8 | place as u64);
        let hash = hash_text(hash_text(start, &label.key), &label.value);
        (self.count, self.hash) = (self.count + 1, self.hash.wrapping_add(hash));
        true
    }
}

#[inline(always)]
fn read_text(text: &mut Text, span: TextRef, memory: &impl Memory) -> bool {
    change(text, |_| 0);
    let bytes = span.bytes.min(TEXT_BYTES as u64) as u32;
    bytes != 0 && memory.read(text.as_mut_ptr().cast(), bytes, span.address)
}

#[inline(always)]
fn hash_text(hash: u64, text: &Text) -> u64 {
    // SAFETY: it is a reference. Plain reads would have all words spilled to the stack at once.
    let words = text.iter().map(|word| unsafe { ptr::read_volatile(word) });
    words.fold(hash, mix)
}

/// A word at a time. Left to itself, the compiler clears bytewise, and spills all words at once
/// to a stack that has 512 bytes.
#[inline(always)]
fn change(text: &mut Text, new: impl Fn(u64) -> u64) {
    for word in text {
        // SAFETY: it is a reference.
        unsafe { ptr::write_volatile(word, new(ptr::read_volatile(word))) };
    }
}
