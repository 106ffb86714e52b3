//! Tells from a function's instructions whether the frame pointer leads to its own record.

use bytemuck::Zeroable;

use crate::aarch64::Rule;

/// The step out of code whose return address is still, or again, in the link register. It may leave
/// the stack pointer too low, which no caller of managed code minds: each keeps a frame pointer.
pub const UNFRAMED: Rule = Rule::AT_ENTRY;
/// More than a search takes in any real code.
pub const MAX_INSTRUCTIONS: u32 = 64;

const IN_PROLOGUE: u32 = 0;
const IN_EPILOGUE: u32 = 1;
const FRAMED: u32 = 2;
const NOT_FRAMED: u32 = 3;

/// It goes forward from the function's start to where the frame pointer is set. Then it goes back
/// from the current instruction, over those of an epilogue, to where the record may have been loaded.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Search {
    current: u32,
    next: u32,
    state: u32,
}

impl Search {
    /// For the instruction at this offset.
    #[inline(always)]
    pub fn at(current: u32) -> Self {
        let state = if current == 0 {
            NOT_FRAMED
        } else {
            IN_PROLOGUE
        };
        Self {
            current,
            next: 0,
            state,
        }
    }

    /// The offset of the instruction that it needs next.
    #[inline(always)]
    pub fn wanted(&self) -> Option<u32> {
        (self.state < FRAMED).then_some(self.next)
    }

    #[inline(always)]
    pub fn take(&mut self, instruction: u32) {
        let is_on_stack = instruction >> 5 & 31 == 31;
        let moves_sp = instruction & 0xbf80_03ff == 0x9100_03ff;
        if self.state == IN_PROLOGUE {
            let sets_fp = instruction & 0xff80_03ff == 0x9100_03fd;
            let is_store = is_on_stack && instruction & 0x0a40_0000 == 0x0800_0000;
            // The probes of a large frame come first, and use `x9` and `x10`.
            let is_probe = matches!(instruction & 31, 9 | 10 | 31) || instruction >> 24 == 0x54;
            self.next = self.next.wrapping_add(4);
            if sets_fp || !(is_store || moves_sp || is_probe) {
                // An exception handler keeps its method's frame pointer.
                (self.state, self.next) = (IN_EPILOGUE, self.current.wrapping_sub(4));
            } else if self.next >= self.current {
                self.state = NOT_FRAMED;
            }
        } else if instruction & 0xfe40_7fff == 0xa840_7bfd {
            self.state = NOT_FRAMED;
        } else if moves_sp || (is_on_stack && instruction & 0x0a40_0000 == 0x0840_0000) {
            self.next = self.next.wrapping_sub(4);
        } else {
            self.state = FRAMED;
        }
    }

    #[inline(always)]
    pub fn is_framed(&self) -> bool {
        self.state != NOT_FRAMED
    }
}

/// `instruction` gives the one at an offset in the function.
pub fn is_framed(offset: u32, instruction: impl Fn(u32) -> u32) -> bool {
    let mut search = Search::at(offset);
    for _ in 0..MAX_INSTRUCTIONS {
        search
            .wanted()
            .into_iter()
            .for_each(|at| search.take(instruction(at)));
    }
    search.is_framed()
}
