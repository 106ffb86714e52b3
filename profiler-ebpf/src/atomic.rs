//! For words that a program shares with those that interrupt or preempt it.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

#[inline(always)]
pub fn add(word: &mut u64, amount: u64) {
    // SAFETY: the word is valid and aligned.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(word, amount) };
}

/// Nobody waits for it: a program that finds it taken goes another way.
#[repr(C)]
pub struct Claim(u64);

impl Claim {
    /// It counts those who want it, since Linux 5.10 has no atomic exchange.
    #[inline(always)]
    pub fn take(&mut self) -> bool {
        add(&mut self.0, 1);
        core::hint::black_box(&mut *self);
        // SAFETY: it is a reference. A program that interrupts this one may write it.
        let is_alone = unsafe { (&raw const self.0).read_volatile() } == 1;
        if !is_alone {
            self.release();
        }
        is_alone
    }

    #[inline(always)]
    pub fn release(&mut self) {
        core::hint::black_box(&mut *self);
        add(&mut self.0, u64::MAX);
    }
}
