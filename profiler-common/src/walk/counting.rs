//! The part of a walk that [counts the calls of an interpreter's loop](LoopCode), and steps out of the
//! code that an interpreter generates.

use bytemuck::{Pod, Zeroable};

use super::{MAX_FRAMES, Stop, Target, Walk};
use crate::runtimes::interpreted::{LoopCode, LoopMark, Role};
use crate::{FileId, Place, WalkEnd};

/// For an interpreter whose runs have no addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Counting {
    /// How many runs the list of this thread's frames has. 0 if it is empty, or is woven by address.
    pub runs: u64,
    pub code: LoopCode,
}

impl Walk {
    /// What the current frame is to the interpreter, and the place that has its rule. Only a
    /// [foreign](Role::Foreign) frame is shown. `None` if this call has used up the turn of the loop.
    #[inline(always)]
    pub(super) fn enter_counted(
        &mut self,
        target: &mut impl Target,
        place: &mut Place,
    ) -> Option<Role> {
        let Some(&Counting { ref code, runs }) = target.counting() else {
            return Some(Role::Foreign);
        };
        let mut address = self.cursor.code_address();
        if *place == Place::SCRIPT_JIT && code.body != 0 {
            address = code.origin.wrapping_add(code.body.into());
            *place = Place::new(FileId(code.file), code.body);
        } else if *place == Place::SCRIPT_JIT {
            let has_left = self.cursor.leave_generated(code, &|it| target.read(it));
            self.hidden += u16::from(has_left);
            return (!has_left).then_some(Role::Dispatch);
        } else if *place == Place::REGEX_JIT && self.seek_matcher(target) {
            return None;
        }
        let role = match target.counting()?.code.role(address) {
            // The interpreter's way from one run to the next would double a stack's depth. The
            // last run may not have begun, so the way to that one is left to the daemon.
            Role::Own if self.loops == 0 || u64::from(self.loops) + 1 >= runs => Role::Foreign,
            role => role,
        };
        if role == Role::Foreign && self.loops != self.marked {
            self.mark_loops(target);
            return None;
        }
        Some(role)
    }

    /// Whether the step out of generated code, by the rule of the loop, has led to the loop's caller.
    #[inline(always)]
    pub(super) fn has_reached_interpreter(
        &mut self,
        target: &impl Target,
        stepped: Result<(), WalkEnd>,
    ) -> bool {
        let is_caller = |counting: &Counting| counting.code.holds(self.cursor.ip());
        let has_reached = stepped.is_ok() && target.counting().is_some_and(is_caller);
        self.tried = if has_reached { 0 } else { self.tried + 1 };
        has_reached
    }

    /// Goes back for a second try, past the registers that PHP saves as it leaves a compiled trace.
    #[inline(always)]
    pub(super) fn try_side_exit(&mut self, ip: u64, sp: u64) -> Result<(), Stop> {
        const SAVED_BYTES: u64 = 256;
        if self.tried > 1 {
            return Err(Stop::Ended(WalkEnd::ManagedCode));
        }
        self.cursor.return_to(ip, sp.wrapping_add(SAVED_BYTES), 0);
        self.hidden += 1;
        Ok(())
    }

    /// Tries one more slot for the address to which a compiled pattern returns, and steps there if it
    /// is one of code. Returns false once no slot is left.
    #[inline(always)]
    fn seek_matcher(&mut self, target: &mut impl Target) -> bool {
        let slot = self
            .cursor
            .pattern_return(self.tried, &|it| target.read(it));
        if slot == 0 {
            return false;
        }
        let ip = target.read(slot).unwrap_or(0);
        (self.tried, self.hidden) = (self.tried + 1, self.hidden + 1);
        if target.locate(ip).is_ok_and(|it| it.file().is_real()) {
            self.cursor.leave_pattern((slot, ip), &|it| target.read(it));
            self.tried = 0;
        }
        true
    }

    #[inline(always)]
    pub(super) fn mark_loops(&mut self, target: &mut impl Target) {
        if let Some(counting) = target.counting().filter(|_| self.depth < MAX_FRAMES) {
            let (file, calls) = (FileId(counting.code.file), self.loops - self.marked);
            self.marked = self.loops;
            self.push(target, LoopMark { file, calls }.place());
        }
    }
}
