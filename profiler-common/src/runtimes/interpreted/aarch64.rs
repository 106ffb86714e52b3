//! On arm64, the code that interpreters generate is left by its frame pointer.

use super::LoopCode;
use crate::aarch64::Cursor;

impl Cursor {
    #[inline(always)]
    pub fn leave_generated(&mut self, _: &LoopCode, _read: &impl Fn(u64) -> Option<u64>) -> bool {
        false
    }

    /// No slot is known to have the return address of a compiled pattern.
    #[inline(always)]
    pub fn pattern_return(&self, _tried: u16, _read: &impl Fn(u64) -> Option<u64>) -> u64 {
        0
    }

    #[inline(always)]
    pub fn leave_pattern(&mut self, _: (u64, u64), _read: &impl Fn(u64) -> Option<u64>) {}
}
