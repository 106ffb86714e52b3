//! Gives back the memory that a burst of work has left resident.
//!
//! glibc keeps freed memory. The kernel maps code 64 KiB or more at a time and never unmaps it, so each
//! kind of query would add megabytes for good. But what each window needs would only be faulted in again.

use super::usage::own_resident;
use crate::kernel::{release_code, trim_heap};

const CODE_SLACK: u64 = 1 << 20;
const HEAP_SLACK: u64 = 256 << 10;

/// The resident sizes that one window's work leaves.
pub struct Rest {
    /// Unknown until a window has passed since it was released.
    code: Option<u64>,
    heap: u64,
}

impl Rest {
    /// Call it after each window. Returns whether there is anything to [give back](Self::give_back).
    pub fn is_due(&mut self) -> bool {
        let (code, heap) = own_resident();
        self.heap = self.heap.min(heap);
        code > *self.code.get_or_insert(code) + CODE_SLACK || heap > self.heap + HEAP_SLACK
    }

    pub fn give_back(&mut self) {
        trim_heap();
        let (code, heap) = own_resident();
        self.heap = heap;
        if self
            .code
            .take_if(|usual| code > *usual + CODE_SLACK)
            .is_some()
        {
            release_code();
        }
    }

    /// For a process whose start has left code behind.
    pub fn after_start() -> Self {
        Self {
            code: Some(0),
            heap: 0,
        }
    }
}
