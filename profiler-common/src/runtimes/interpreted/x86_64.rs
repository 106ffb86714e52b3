//! Steps out of the code that interpreters generate for x86-64, which has no unwind data.

use super::LoopCode;
use crate::x86_64::{Cursor, Register};

impl Cursor {
    /// Steps out of code that an interpreter has generated and called, if that keeps no frame pointer.
    ///
    /// Ruby's YJIT saves three registers, and none of them is `rbp`. It has fewer on the stack as it
    /// is entered and left, and more while it has new code compiled.
    #[inline(never)]
    pub fn leave_generated(
        &mut self,
        caller: &LoopCode,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> bool {
        const USUAL_WORDS: u64 = 3;
        const MOST_WORDS: u64 = 16;
        let (sp, bp) = (self.sp(), self.value(Register::BP, read).unwrap_or(0));
        if bp.wrapping_sub(sp) < 8 * USUAL_WORDS + 16 {
            return false;
        }
        for turn in 0..=MOST_WORDS {
            let slot = sp.wrapping_add(8 * turn.checked_sub(1).unwrap_or(USUAL_WORDS));
            let ip = read(slot).unwrap_or(0);
            if slot == bp {
                break;
            } else if caller.holds(ip) {
                self.return_to(ip, slot.wrapping_add(8), bp);
                return true;
            }
        }
        false
    }

    /// The next slot that may have the return address of a pattern that PCRE2 has compiled, or 0.
    ///
    /// That code keeps no frame pointer, but has its argument in `rbp`. The argument is a variable of
    /// its caller, usually at most four pairs of words above that slot. Those are tried from below,
    /// since the caller's other words may be old return addresses, and the six registers that are
    /// saved under the slot are not. As the code is entered and left, only those are on the stack.
    #[inline(never)]
    pub fn pattern_return(&self, tried: u16, read: &impl Fn(u64) -> Option<u64>) -> u64 {
        const LARGEST_FRAME: u64 = 1 << 16;
        let (sp, bp) = (self.sp(), self.value(Register::BP, read).unwrap_or(0));
        let has_argument = bp.wrapping_sub(sp).wrapping_sub(128) < LARGEST_FRAME;
        let below_argument = |pairs: u64| (bp & !15).wrapping_sub(8 + 16 * pairs);
        match u64::from(tried) + if has_argument { 0 } else { 8 } {
            turn @ 0..4 => below_argument(3 - turn),
            turn @ 4..8 => below_argument(turn),
            turn @ 8..15 => sp.wrapping_add(8 * (turn - 8)),
            _ => 0,
        }
    }

    /// Of the registers that it saves below its return address, `rbp` is the fifth.
    #[inline(always)]
    pub fn leave_pattern(&mut self, (slot, ip): (u64, u64), read: &impl Fn(u64) -> Option<u64>) {
        let saved = slot.wrapping_sub(5 * 8);
        let bp = match saved >= self.sp() {
            true => read(saved),
            false => self.value(Register::BP, read).ok(),
        };
        self.return_to(ip, slot.wrapping_add(8), bp.unwrap_or(0));
    }
}
