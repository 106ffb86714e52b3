//! For words that a program shares with those that interrupt or preempt it.

use core::intrinsics::{AtomicOrdering, atomic_xadd, atomic_xchg};

#[inline(always)]
pub fn add(word: &mut u64, amount: u64) {
    // SAFETY: the word is valid and aligned.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(word, amount) };
}

/// Nobody waits for it: a program that finds it taken goes another way.
#[repr(C)]
pub struct Claim(u64);

impl Claim {
    #[inline(always)]
    pub fn take(&mut self) -> bool {
        self.swap(1) == 0
    }

    #[inline(always)]
    pub fn release(&mut self) {
        self.swap(0);
    }

    #[inline(always)]
    fn swap(&mut self, value: u64) -> u64 {
        // SAFETY: the word is valid and aligned.
        unsafe { atomic_xchg::<_, { AtomicOrdering::SeqCst }>(&mut self.0, value) }
    }
}
