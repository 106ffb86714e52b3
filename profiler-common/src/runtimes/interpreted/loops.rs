//! Places the frames of an interpreter that leaves nothing on the C stack.
//!
//! Each *run* of its frames belongs to one call of its loop, so a walk counts those calls. A sample
//! may come just before a run is entered or just after it is left, so only the counts from the root
//! agree. The walk therefore leaves [marks](LoopMark), and puts the interpreter's frames last. The
//! daemon then weaves the two.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::id;
use crate::{FileId, Place};

/// A range of offsets in the interpreter's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRange {
    pub start: u32,
    pub size: u32,
}

impl CodeRange {
    #[inline(always)]
    fn holds(self, offset: u64) -> bool {
        offset.wrapping_sub(self.start.into()) < self.size.into()
    }
}

/// Where an interpreter's own code is in one process. A compiler may split a function into a hot
/// part and a cold one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LoopCode {
    /// The address of offset 0.
    pub origin: u64,
    pub file: u32,
    /// Where code that the interpreter generates runs in its loop's own frame, an offset with that
    /// frame's rule. Otherwise 0.
    pub body: u32,
    pub all: CodeRange,
    /// The function that is called once for each run.
    pub counted: [CodeRange; 2],
    /// A function that only runs instructions for that one.
    pub dispatch: [CodeRange; 2],
}

/// What a native frame is to an interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    Foreign,
    Loop,
    Dispatch,
    /// Any other function of the interpreter.
    Own,
}

impl LoopCode {
    #[inline(never)]
    pub fn role(&self, address: u64) -> Role {
        let offset = address.wrapping_sub(self.origin);
        if !self.all.holds(offset) {
            Role::Foreign
        } else if self.counted[0].holds(offset) || self.counted[1].holds(offset) {
            Role::Loop
        } else if self.dispatch[0].holds(offset) || self.dispatch[1].holds(offset) {
            Role::Dispatch
        } else {
            Role::Own
        }
    }

    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        self.all.holds(address.wrapping_sub(self.origin))
    }
}

/// A word among a stack's native frames that stands for so many calls of the loop. The last one
/// follows all native frames, and may stand for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopMark {
    /// The interpreter's.
    pub file: FileId,
    pub calls: u16,
}

impl LoopMark {
    #[inline(always)]
    pub fn place(self) -> Place {
        let bits = u64::from(self.file.0) << 16 | u64::from(self.calls);
        Place::of_runtime(id::LOOP_MARK, bits)
    }

    pub fn of(place: Place) -> Option<Self> {
        place.is_of_runtime(id::LOOP_MARK).then_some(Self {
            file: FileId((place.0 >> 16) as u32),
            calls: place.0 as u16,
        })
    }
}
