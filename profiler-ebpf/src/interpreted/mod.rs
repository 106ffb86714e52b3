//! The frames that an interpreter keeps for itself, as a walk weaves them into the native stack.
//! An interpreter's module fills the list, and nothing else knows of that interpreter.
//! While the list is empty, its buffer holds the notes that are sent with a copy of managed code.

mod code;
mod locals;

use core::ptr;

use profiler_common::records::{self, InterpretedRecord, SampleRecord};
use profiler_common::runtimes::interpreted::{ENDS_RUN, LoopCode};
use profiler_common::walk::{Counting, MAX_FRAMES};
use profiler_common::{Place, WalkEnd};

use crate::kernel::copy;
use crate::ring::send_quietly;
use crate::task::Task;
pub use code::CodeSender;

/// As [`Target::interpreted`](profiler_common::walk::Target::interpreted) describes it.
#[repr(C)]
pub struct Interpreted {
    pub code: CodeSender,
    pub locals: locals::Locals,
    /// The words of the runs that are complete, and those with the run that is being added.
    complete: u32,
    length: u32,
    record: InterpretedRecord,
    words: [u64; MAX_FRAMES as usize],
}

impl Interpreted {
    #[inline(always)]
    pub fn clear(&mut self) {
        // The first word is left for the first run's address.
        (self.complete, self.length, self.record.counting.runs) = (0, 1, 0);
    }

    /// Before an interpreter's frames are read.
    #[inline(always)]
    pub fn start(&mut self, task: Task, sample: &SampleRecord) {
        (self.code.time, self.code.cut) = (sample.count.last_time, WalkEnd::Interpreter);
        (self.code.pid, self.code.start_stack) = (sample.key.task.process.pid, task.start_stack());
    }

    /// After that. Returns how they end, given whether the last has been reached.
    #[inline(never)]
    pub fn end(&mut self, is_whole: bool) -> WalkEnd {
        // Only a list without addresses keeps no word free for the next.
        let (is_counted, is_full) = (self.length == self.complete, self.is_full());
        let runs = &mut self.record.counting.runs;
        if self.complete == 0 {
            self.clear();
        } else if is_counted {
            // Beyond a full list, there may be any number of runs.
            *runs = if is_full { u64::MAX } else { (*runs).max(1) };
        }
        if is_whole {
            WalkEnd::Whole
        } else {
            self.code.cut
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.complete == 0
    }

    #[inline(always)]
    pub fn counting(&self) -> Option<&Counting> {
        (self.record.counting.runs != 0).then_some(&self.record.counting)
    }

    /// For an interpreter whose runs have no addresses.
    #[inline(always)]
    pub fn start_counting(&mut self, code: &LoopCode) {
        let ours = bytemuck::bytes_of_mut(&mut self.record.counting.code);
        copy(ours, bytemuck::bytes_of(code));
        self.length = 0;
    }

    /// Fails if the list is full.
    #[inline(always)]
    pub fn push_counted(&mut self, frame: Place, ends_run: bool) -> bool {
        if self.is_full() {
            self.code.cut = WalkEnd::TooDeep;
            return false;
        }
        self.push(Place(frame.0 | (u64::from(ends_run) * ENDS_RUN)));
        self.record.counting.runs += u64::from(ends_run);
        self.complete = self.length;
        true
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<u64> {
        (index < self.complete).then(|| self.words[(index % MAX_FRAMES) as usize])
    }

    /// A walk could take no more frames than there is room for.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.length >= MAX_FRAMES
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Place) {
        if let Some(word) = self.words.get_mut(self.length as usize) {
            *word = frame.0;
            self.length += 1;
        }
    }

    /// The frames since the last call are run by the native frame that holds this address.
    #[inline(always)]
    pub fn end_run(&mut self, address: u64) {
        if self.length > self.complete + 1 {
            self.words[(self.complete % MAX_FRAMES) as usize] = address & !Place::INTERPRETED;
            (self.complete, self.length) = (self.length, self.length + 1);
        }
    }

    /// Precedes a copy of the stack, so that the daemon can go on weaving. Fails if the ring is full.
    #[inline(never)]
    pub fn send(&mut self, sample: &SampleRecord) -> bool {
        self.complete == 0 || self.send_words(sample, records::INTERPRETED, self.complete)
    }

    /// Drops a run that was never ended, to make way for notes.
    #[inline(always)]
    pub fn start_notes(&mut self) {
        self.length = self.complete + 1;
    }

    /// While the list is empty, its room holds notes. Returns false if there is no more.
    #[inline(always)]
    pub fn push_note(&mut self, fp: u64, note: u64) -> bool {
        // Linux 6.1 needs the mask.
        let at = (self.length.wrapping_sub(1) % MAX_FRAMES) as usize;
        let has_room = self.complete == 0 && self.length < MAX_FRAMES;
        let free = self.words.get_mut(at..).filter(|_| has_room);
        let Some([first, second, ..]) = free else {
            return false;
        };
        (*first, *second, self.length) = (fp, note, self.length + 2);
        true
    }

    /// Precedes a copy of the stack. Without its notes, some frames may lack their names.
    #[inline(always)]
    pub fn send_notes(&mut self, sample: &SampleRecord) {
        if self.complete == 0 && self.length > 1 {
            self.send_words(sample, records::NOTES, self.length - 1);
        }
    }

    #[inline(always)]
    fn send_words(&mut self, sample: &SampleRecord, kind: u32, words: u32) -> bool {
        (self.record.kind, self.record.slot) = (kind, sample.slot);
        self.record.time = sample.count.last_time;
        let bytes = size_of::<InterpretedRecord>() as u64 + 8 * u64::from(words.min(MAX_FRAMES));
        let record = ptr::from_mut(self).wrapping_byte_add(core::mem::offset_of!(Self, record));
        send_quietly(record.cast(), bytes)
    }
}
