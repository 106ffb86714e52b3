//! Gives back the memory that a burst of work has left resident.
//!
//! glibc keeps freed memory. The kernel maps code 64 KiB or more at a time and never unmaps it, so each
//! kind of query would add megabytes for good. But what every window needs would only be faulted in again.

use super::MemoryLimit;
use super::usage::own_resident;
use crate::kernel::{release_code, trim_heap};

/// How far code and heap may grow. A window in which little happens stays below both.
const CODE_SLACK: u64 = 8 << 20;
const HEAP_SLACK: u64 = 256 << 10;

pub struct MemoryTrimmer {
    /// Under a tight limit, all is given back after every window.
    is_tight: bool,
    /// The resident bytes of files, and the others, when they were last given back.
    code: u64,
    heap: u64,
}

impl MemoryTrimmer {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            is_tight: memory.is_tight(),
            code: 0,
            heap: 0,
        }
    }

    /// Call it after each window. Returns whether there is anything to [give back](Self::give_back).
    pub fn is_due(&mut self) -> bool {
        let (code, heap) = own_resident();
        self.heap = self.heap.min(heap);
        self.has_spare(code) || heap > self.heap + HEAP_SLACK
    }

    pub fn give_back(&mut self) {
        trim_heap();
        let (code, heap) = own_resident();
        self.heap = heap;
        if self.has_spare(code) {
            release_code();
            self.code = own_resident().0;
        }
    }

    fn has_spare(&self, code: u64) -> bool {
        self.is_tight || code > self.code + CODE_SLACK
    }
}
