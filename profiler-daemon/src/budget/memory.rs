//! The limit on the memory of this process, its children and its kernel maps together.
//!
//! Tables take a [share](MemoryLimit::share) of it. Those shares add up to more than the whole, since
//! they are seldom full at once; so whatever can grow quickly also looks at what is really [`used`].

use super::usage::{self, used};
use super::{Child, captures};
use crate::kernel::trim_heap;

pub const DEFAULT_LIMIT: u64 = 256 << 20;
pub const LEAST_LIMIT: u64 = 64 << 20;
/// What the code, the threads and the smallest maps take under any limit.
const FIXED_BYTES: u64 = 56 << 20;
/// Under this, no DWARF is read, and half as many queries run at once.
const TIGHT_BELOW: u64 = 96 << 20;

/// By default there is none: tables then have their sizes for [`DEFAULT_LIMIT`], whatever their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryLimit(Option<u64>);

impl MemoryLimit {
    /// The limit under which each [share](Self::share) is a quarter.
    pub const QUARTER: Self = Self(Some(FIXED_BYTES + (DEFAULT_LIMIT - FIXED_BYTES) / 4));

    pub fn new(bytes: u64) -> Self {
        Self(Some(bytes.max(LEAST_LIMIT)))
    }

    pub fn bytes(self) -> Option<u64> {
        self.0
    }

    /// Whether it leaves too little for the fixed cost of a second inspector, or a second query.
    pub fn is_tight(self) -> bool {
        self.0.is_some_and(|limit| limit < TIGHT_BELOW)
    }

    /// The size under this limit of something that has this size under the default one, or any above.
    pub fn share(self, at_default: usize) -> usize {
        let limit = self.0.unwrap_or(DEFAULT_LIMIT).min(DEFAULT_LIMIT);
        (at_default as u64 * (limit - FIXED_BYTES) / (DEFAULT_LIMIT - FIXED_BYTES)) as usize
    }

    /// What is left until it is time to give memory back, if there is a limit. The rest is for what
    /// grows between two looks.
    pub fn room(self) -> Option<u64> {
        let mark = self.0? / 10 * 9;
        let mut bytes = used();
        if bytes > mark / 4 * 3 {
            trim_heap();
            bytes = used();
        }
        Some(mark.saturating_sub(bytes))
    }

    /// Whether there is no [room](Self::room) left.
    pub fn is_short(self) -> bool {
        // Far below the limit, the exact figure is not worth its cost.
        self.0.is_some_and(|limit| usage::is_over(limit / 3 * 2)) && self.room() == Some(0)
    }

    /// Whether the recording on this thread must drop its caches. The always-on one does so only after
    /// captures have dropped theirs, and have had the chance to [end](Self::ends_captures).
    pub fn calls_for_eviction(self) -> bool {
        match captures::are_running() && captures::is_this_thread_always_on() {
            true => self.is_over(98),
            false => self.is_short(),
        }
    }

    pub fn ends_captures(self) -> bool {
        self.is_over(94)
    }

    fn is_over(self, percent: u64) -> bool {
        let is_over = || (self.0).is_some_and(|limit| usage::is_over(limit / 100 * percent));
        is_over() && {
            trim_heap();
            is_over()
        }
    }

    /// Whether one child takes so much of the limit that a shortage is its own doing.
    pub fn is_greedy(self, child: &Child) -> bool {
        (self.0).is_some_and(|limit| usage::memory_of(child) > limit / 3)
    }
}
