//! For words that a program shares with those that interrupt or preempt it.

use core::intrinsics::{AtomicOrdering, atomic_xadd, atomic_xchg};

#[inline(always)]
pub fn add(word: &mut u64, amount: u64) {
    // SAFETY: the word is valid and aligned.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(word, amount) };
}

/// Returns what the word held before.
#[inline(always)]
pub fn swap(word: &mut u64, value: u64) -> u64 {
    // SAFETY: the word is valid and aligned.
    unsafe { atomic_xchg::<_, { AtomicOrdering::SeqCst }>(word, value) }
}

/// Nobody waits for it: a program that finds it taken goes another way.
#[repr(C)]
pub struct Claim(u64);

impl Claim {
    #[inline(always)]
    pub fn take(&mut self) -> bool {
        swap(&mut self.0, 1) == 0
    }

    #[inline(always)]
    pub fn release(&mut self) {
        swap(&mut self.0, 0);
    }
}
