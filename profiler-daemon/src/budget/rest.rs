//! Gives back the memory that a burst of work has left resident.
//!
//! glibc keeps freed memory. The kernel maps code 64 KiB or more at a time and never unmaps it, so each
//! kind of query would add megabytes for good. But what every window needs would only be faulted in again.

use super::MemoryLimit;
use super::usage::own_resident;
use crate::kernel::{release_code, trim_heap};

const CODE_SLACK: u64 = 1 << 20;
const HEAP_SLACK: u64 = 256 << 10;
/// One window may have had a query, so code is released after each of the first few.
const FIRST_WINDOWS: u32 = 4;

/// The resident bytes that a quiet window leaves.
#[derive(Default)]
pub struct Rest {
    /// Under a tight limit, all is given back after every window.
    is_tight: bool,
    windows: u32,
    /// The least that has been seen a window after it was released.
    code: Option<u64>,
    has_released_code: bool,
    heap: u64,
}

impl Rest {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            is_tight: memory.is_tight(),
            ..Self::default()
        }
    }

    /// Call it after each window. Returns whether there is anything to [give back](Self::give_back).
    pub fn is_due(&mut self) -> bool {
        let (code, heap) = own_resident();
        self.windows = self.windows.saturating_add(1);
        if std::mem::take(&mut self.has_released_code) {
            self.code = Some(self.code.map_or(code, |least| least.min(code)));
        }
        self.heap = self.heap.min(heap);
        self.has_spare(code) || heap > self.heap + HEAP_SLACK
    }

    pub fn give_back(&mut self) {
        trim_heap();
        let (code, heap) = own_resident();
        self.heap = heap;
        self.has_released_code = self.has_spare(code);
        if self.has_released_code {
            release_code();
        }
    }

    fn has_spare(&self, code: u64) -> bool {
        self.is_tight
            || self.windows <= FIRST_WINDOWS
            || self.code.is_none_or(|usual| code > usual + CODE_SLACK)
    }
}
