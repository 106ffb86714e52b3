//! An interpreted frame is the id of its code and a position in that code. The kernel sends the
//! code's names and tables apart, while its process is still there.

use bytemuck::{Pod, Zeroable};

use super::Path;
use crate::Place;

/// The low bits of a frame's [`Place`] are its position, or this where that is not known.
pub const UNKNOWN_POSITION: u64 = 0xffff;
/// Until a stack [has been woven](super::LoopMark), this bit marks the outermost frame of a run.
pub const ENDS_RUN: u64 = UNKNOWN_POSITION + 1;

/// The most that is sent of a text and of a table, and the most in one record.
pub const MAX_TEXT_BYTES: u32 = 2048;
pub const MAX_TABLE_BYTES: u32 = 32 << 10;
pub const PIECE_BYTES: u32 = 2048;

/// The id of the code with this hash. `runtime` is one of [`id`](crate::runtimes::id).
#[inline(always)]
pub fn code_id(runtime: u8, hash: u64) -> u64 {
    id_of(Place::of_runtime(runtime, hash))
}

#[inline(always)]
pub fn id_of(frame: Place) -> u64 {
    frame.0 & !(ENDS_RUN | UNKNOWN_POSITION)
}

pub fn position_of(frame: Place) -> Option<u32> {
    let position = frame.0 & UNKNOWN_POSITION;
    (position != UNKNOWN_POSITION).then_some(position as u32)
}

/// For an interpreter that tells the line itself: a first line, which is part of the code's id, and
/// the position from there.
#[inline(always)]
pub fn split_line(line: u32) -> (u32, u64) {
    const LINES: u32 = 1 << 15;
    (line / LINES * LINES, (line % LINES).into())
}

/// The parts of a piece of code, in the order in which they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    File,
    /// Its class or its package.
    Owner,
    Name,
    /// Tables that lead from a position to a line.
    Lines,
    Positions,
}

impl Part {
    pub const COUNT: usize = 5;

    #[inline(always)]
    pub fn is_text(number: u32) -> bool {
        number <= Self::Name as u32
    }
}

/// A piece of one [`Part`]. Its bytes follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRecord {
    pub kind: u32,
    pub part: u32,
    pub id: u64,
    pub first_line: u32,
    /// How the bytes of the part are to be read. Each runtime has its own forms.
    pub form: u32,
    /// Where the piece starts in its part, or [`AbsentText::OFFSET`]. Then the size of the whole part.
    pub offset: u32,
    pub size: u32,
}

/// Follows a [`CodeRecord`] in place of a text that the kernel could not read. A fork has no page of
/// a file or of shared memory until it touches it, and running code seldom touches its own names.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AbsentText {
    /// Tells the sampled program from a later one.
    pub start_stack: u64,
    /// The path leads from here to its bytes or, if it is unopened, to its object.
    pub address: u64,
    pub path: Path,
    pub pid: u32,
}

impl AbsentText {
    pub const OFFSET: u32 = u32::MAX;
    /// The size of a text of which not even the header could be read.
    pub const UNOPENED: u32 = u32::MAX;
}
