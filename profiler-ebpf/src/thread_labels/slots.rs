//! Goes from a thread to its labels, and through them one at a time.

use core::mem::MaybeUninit;

use profiler_common::arch::Registers;
use profiler_common::runtimes::go::machine::goroutine;
use profiler_common::thread_labels::{
    CUSTOM, CUSTOM_LIBRARY, GO_MAP, GO_SLICE, Layout, MAX_THREAD_OFFSET,
};

use crate::memory::Memory;
use crate::task::Task;

/// A larger count is taken for a sign that these are no labels.
const MAX_SANE_COUNT: u64 = 1 << 16;
/// In an array, a label is a key and a value, of two words each.
const LABEL_BYTES: u64 = 32;

/// A bucket of Go's `map[string]string` has eight marks of a byte, eight keys, eight values, and
/// the address of a further bucket.
const BUCKET_SLOTS: u64 = 8;
const BUCKET_KEYS: u64 = 8;
const BUCKET_VALUES: u64 = BUCKET_KEYS + 16 * BUCKET_SLOTS;
const BUCKET_OVERFLOW: u64 = BUCKET_VALUES + 16 * BUCKET_SLOTS;
const BUCKET_BYTES: u64 = BUCKET_OVERFLOW + 8;
/// Lower marks are those of empty slots.
const LEAST_FULL_MARK: u8 = 5;

#[derive(Clone, Copy)]
pub struct TextRef {
    pub address: u64,
    pub bytes: u64,
}

pub enum Step {
    /// A key and a value.
    Label(TextRef, TextRef),
    Empty,
    End,
    Nonsense,
}

#[repr(C)]
pub struct Slots {
    /// What is left of an array of labels or of buckets.
    next: u64,
    end: u64,
    /// The bucket in hand, and the next of its slots.
    bucket: u64,
    slot: u64,
    marks: u64,
    overflow: u64,
    /// Non-zero if some labels are elsewhere: a map that is growing has two arrays.
    pub is_partial: u32,
}

impl Slots {
    /// Fails if the thread has no labels.
    #[inline(always)]
    pub fn open(
        &mut self,
        layout: &Layout,
        task: Task,
        memory: &impl Memory,
        registers: &Registers,
    ) -> Option<()> {
        let mut offset = layout.thread_offset as u64;
        if layout.kind == CUSTOM_LIBRARY {
            let version = memory.word(layout.version_address)? as u32;
            offset = memory.word(layout.offset_address)?;
            // Until the loader has been there it is 0, and after a late `dlopen` maybe an address.
            let is_near = offset.wrapping_add(MAX_THREAD_OFFSET) < 2 * MAX_THREAD_OFFSET;
            (version == 1 && offset != 0 && is_near).then_some(())?;
        }
        let variable = (memory.word(task.thread_pointer().wrapping_add(offset))).unwrap_or(0);
        let set = match layout.kind {
            CUSTOM | CUSTOM_LIBRARY => variable,
            _ if offset != 0 && variable != 0 => go_labels(layout, variable, memory)?,
            _ => go_labels(layout, goroutine(registers), memory)?,
        };
        let [first, count] = words(memory, set)?;
        (self.slot, self.overflow, self.is_partial) = (BUCKET_SLOTS, 0, 0);
        if layout.kind == GO_MAP {
            // In an `hmap`, the second byte of the second word is the logarithm of the size.
            let [count, shape, buckets, old] = words(memory, first)?;
            let bytes = BUCKET_BYTES << (shape >> 8 & 15);
            (self.next, self.end) = (buckets, buckets.wrapping_add(bytes));
            self.is_partial = (old != 0).into();
            (1..MAX_SANE_COUNT).contains(&count).then_some(())
        } else {
            (self.next, self.end) = (first, first.wrapping_add(count.wrapping_mul(LABEL_BYTES)));
            (count < MAX_SANE_COUNT).then_some(())
        }
    }

    #[inline(always)]
    pub fn next(&mut self, kind: u32, memory: &impl Memory) -> Step {
        let (key, value) = if kind == GO_MAP {
            if self.slot >= BUCKET_SLOTS {
                if self.overflow == 0 && self.next >= self.end {
                    return Step::End;
                }
                if self.next_bucket(memory).is_none() {
                    return Step::Nonsense;
                }
            }
            let slot = self.slot % BUCKET_SLOTS;
            self.slot += 1;
            if ((self.marks >> (8 * slot)) as u8) < LEAST_FULL_MARK {
                return Step::Empty;
            }
            let at = self.bucket + 16 * slot;
            (at + BUCKET_KEYS, at + BUCKET_VALUES)
        } else {
            let at = self.next;
            if at >= self.end {
                return Step::End;
            }
            self.next += LABEL_BYTES;
            (at, at + LABEL_BYTES / 2)
        };
        let span = |at| {
            words(memory, at)
                .map(|[first, second]| match kind {
                    GO_MAP | GO_SLICE => (first, second),
                    _ => (second, first),
                })
                .map(|(address, bytes)| TextRef { address, bytes })
        };
        match span(key) {
            Some(TextRef { address: 0, .. }) => Step::Empty,
            Some(key) => span(value).map_or(Step::Nonsense, |value| Step::Label(key, value)),
            None => Step::Nonsense,
        }
    }

    #[inline(always)]
    fn next_bucket(&mut self, memory: &impl Memory) -> Option<()> {
        self.bucket = self.overflow;
        if self.bucket == 0 {
            self.bucket = self.next;
            self.next += BUCKET_BYTES;
        }
        self.slot = 0;
        self.marks = memory.word(self.bucket)?;
        self.overflow = memory.word(self.bucket + BUCKET_OVERFLOW)?;
        Some(())
    }
}

#[inline(always)]
fn words<const N: usize>(memory: &impl Memory, address: u64) -> Option<[u64; N]> {
    let mut words = MaybeUninit::<[u64; N]>::uninit();
    // Reading at 0 would fail too, but by way of a page fault.
    let is_read = address != 0 && memory.read(words.as_mut_ptr().cast(), 8 * N as u32, address);
    // SAFETY: the read has filled it.
    is_read.then(|| unsafe { words.assume_init() })
}

/// On the system's stack or a signal's, `g` is a stand-in, and the one at work is `m.curg`.
#[inline(always)]
fn go_labels(layout: &Layout, g: u64, memory: &impl Memory) -> Option<u64> {
    let field = |base: u64, offset: u32| {
        (base != 0).then(|| memory.word(base.wrapping_add(offset.into())))?
    };
    let m = field(g, layout.g_m)?;
    let current = field(m, layout.m_curg)?;
    // Only a real `m` is pointed back at.
    (field(current, layout.g_m)? == m).then_some(())?;
    field(current, layout.g_labels)
}
