//! Finds the generators that wait in `yield from`.
//!
//! Among the frames there is only the innermost, and then a placeholder with the outermost. Each
//! leads to the one that it waits for, so the next frame is always sought from the outermost.

use crate::memory::Memory;

/// In a generator, the distance from the field with its frame to that with the generator which it waits for.
const FRAME_TO_AWAITED: u32 = 96;

#[repr(C)]
pub struct Delegation {
    /// 0 outside any such chain.
    outermost: u64,
    /// The generator to look at next, or 0 while its frame is being taken.
    next: u64,
    /// The frame that was taken last, and the one before the placeholder.
    taken: u64,
    after: u64,
}

impl Delegation {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.outermost, self.next, self.taken) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.outermost != 0
    }

    #[inline(always)]
    pub fn is_seeking(&self) -> bool {
        self.next != 0
    }

    #[inline(always)]
    pub fn open(&mut self, outermost: u64, after: u64) {
        (self.outermost, self.next, self.after) = (outermost, outermost, after);
    }

    /// Looks at one generator. Returns the frame to take, once the seeking has ended. `field` is
    /// that of a generator's frame.
    #[inline(never)]
    pub fn seek(&mut self, memory: &impl Memory, field: u32) -> u64 {
        let generator = core::mem::take(&mut self.next);
        let awaited = memory.field(generator, field + FRAME_TO_AWAITED);
        if awaited == 0 {
            self.outermost = 0;
            return self.after;
        }
        if memory.field(awaited, field) != self.taken {
            self.next = awaited;
        }
        memory.field(generator, field)
    }

    /// A frame has been taken. Returns the one to go on with, given its own pointer to that.
    #[inline(never)]
    pub fn take(&mut self, memory: &impl Memory, field: u32, [frame, previous]: [u64; 2]) -> u64 {
        self.taken = frame;
        if !self.is_open() {
            previous
        } else if memory.field(self.outermost, field) == frame {
            self.outermost = 0;
            self.after
        } else {
            self.next = self.outermost;
            frame
        }
    }
}
