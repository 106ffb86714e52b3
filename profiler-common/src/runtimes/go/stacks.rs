//! Go runs a thread on two stacks: the goroutine's, and the system stack, on which its runtime and
//! C code run. Where each was left is noted in the runtime's records, and not on the other.

use bytemuck::{Pod, Zeroable};

use super::machine::{CALLBACK_SLOT, goroutine};
use crate::WalkEnd;
use crate::arch::Registers;
use crate::switch::Kind;

// Offsets in the runtime's `g`, the same in Go 1.18 to 1.26. It starts with the bounds of its stack.
const G_THREAD: u64 = 48;
const G_SAVED_SP: u64 = 56;
/// Where the runtime's `m` has its goroutine: since Go 1.25, and before. It starts with its `g0`.
const M_GOROUTINE: [u64; 2] = [184, 192];
/// `asmcgocall` takes less than this of the system stack.
const C_CALL_BYTES: u64 = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub low: u64,
    pub high: u64,
    /// Where a walk that comes from the other stack goes on.
    pub sp: u64,
}

impl Stack {
    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        (self.low..=self.high).contains(&address)
    }

    #[inline(always)]
    fn read(&mut self, g: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<()> {
        self.low = read(g)?;
        self.high = read(g.wrapping_add(8))?;
        self.sp = read(g.wrapping_add(G_SAVED_SP))?;
        Some(())
    }
}

/// A thread's stacks. They are looked for only when a walk needs them, or leaves the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stacks {
    /// The leaf's value of the register in which Go keeps its goroutine.
    pub register: u64,
    pub is_found: u64,
    /// All zero while the thread runs none.
    pub goroutine: Stack,
    pub system: Stack,
}

impl Stacks {
    /// The most that is copied of a stack on which the walk has not stopped.
    pub const MOST_BYTES: u64 = 64 << 10;
    /// For the C frames above what Go takes for the top of a system stack, and for the frames below
    /// its saved stack pointer that a signal has interrupted.
    pub const MARGIN: u64 = 8 << 10;

    #[inline(always)]
    pub fn start(&mut self, registers: &Registers) {
        (self.register, self.is_found) = (goroutine(registers), 0);
    }

    /// Cuts down how far a stack seems to reach from `bottom`, as Go's stacks lie in its heap.
    #[inline(always)]
    pub fn reach(&self, sp: u64, bottom: u64, estimate: u64) -> u64 {
        if self.is_found == 0 {
            estimate
        } else if self.goroutine.holds(sp) {
            self.goroutine.high.wrapping_sub(bottom)
        } else if self.system.holds(sp) {
            estimate.min(self.system.high.wrapping_sub(bottom) + Self::MARGIN)
        } else {
            estimate.min(Self::MOST_BYTES)
        }
    }

    /// Takes the stacks of the thread that runs `g`, if that is one of the runtime's records. They
    /// point at each other, which proves it without a word about the program or its version.
    #[inline(always)]
    pub fn find(&mut self, g: u64, read: &impl Fn(u64) -> Option<u64>) -> Option<()> {
        let thread_of = |g: u64| read(g.wrapping_add(G_THREAD));
        let thread = thread_of(g)?;
        let own =
            |offset| read(thread.wrapping_add(offset)).filter(|&g| thread_of(g) == Some(thread));
        self.system.read(own(0)?, read)?;
        if self.system.low == 0 || !self.system.holds(self.system.sp) {
            return None;
        }
        self.goroutine = Stack::default();
        if let Some(goroutine) = own(M_GOROUTINE[0]).or_else(|| own(M_GOROUTINE[1])) {
            self.goroutine.read(goroutine, read)?;
        }
        self.is_found = 1;
        Some(())
    }

    /// The stack pointer that goes with the frame of `switch`, when the walk is at `sp`.
    /// `frame` is that frame's size.
    #[inline(always)]
    pub(super) fn cross(
        &mut self,
        kind: Kind,
        sp: u64,
        frame: u64,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, WalkEnd> {
        if self.is_found == 0 {
            return Err(WalkEnd::UnsupportedRule);
        }
        let is_on_goroutine = self.goroutine.holds(sp);
        let below_system = self.system.sp.wrapping_sub(sp);
        match kind {
            Kind::Callback if is_on_goroutine || below_system == 0 => {
                if is_on_goroutine {
                    self.goroutine.sp = sp.wrapping_add(frame);
                }
                let real = self.system.sp;
                let earlier = read(real.wrapping_add(CALLBACK_SLOT));
                self.system.sp = earlier.ok_or(WalkEnd::UnreadableStack)?;
                Ok(real)
            }
            Kind::SystemStack if below_system == 0 => self.resume(),
            Kind::CallC if !is_on_goroutine && below_system < C_CALL_BYTES => self.resume(),
            Kind::CallC if !is_on_goroutine => Err(WalkEnd::UnsupportedRule),
            _ => Ok(sp),
        }
    }

    #[inline(always)]
    fn resume(&self) -> Result<u64, WalkEnd> {
        let Stack { sp, .. } = self.goroutine;
        (sp != 0 && self.goroutine.holds(sp))
            .then_some(sp)
            .ok_or(WalkEnd::UnsupportedRule)
    }
}
