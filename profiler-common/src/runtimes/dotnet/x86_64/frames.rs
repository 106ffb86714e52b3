//! Works out the shape of a frame from unwind data in Windows' format, which .NET uses everywhere.
//! That data lists what the prologue does, last first. An epilogue is told by its instructions.

use bytemuck::Zeroable;

use crate::runtimes::Object;

/// A header of four bytes, and codes of two.
pub type UnwindInfo = Object<8>;
/// Its first 16 bytes are those from the current instruction on.
type Code = Object<8>;

pub const MAX_CODES: u32 = (UnwindInfo::BYTES - 4) / 2;
/// The number of callee-saved registers.
pub const MAX_POPS: u32 = 6;

const PUSH: u32 = 0;
const ALLOCATE_LARGE: u32 = 1;
const ALLOCATE_SMALL: u32 = 2;
const SET_FRAME_POINTER: u32 = 3;
const SAVE: u32 = 4;
const SAVE_FAR: u32 = 5;
const SAVE_VECTOR: u32 = 8;
const SAVE_VECTOR_FAR: u32 = 9;
const SET_FRAME_POINTER_LARGE: u32 = 11;
const RBP: u32 = 5;
/// A flag of the header: the data goes on in that of another function.
const IS_CHAINED: u8 = 4 << 3;

#[inline(always)]
pub fn info_bytes(info: &UnwindInfo) -> u32 {
    4 + 2 * u32::from(info.byte(2))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct FrameShape {
    /// From the base, which is `rsp` or `rbp`, to what has not been passed yet.
    bytes: i64,
    /// The same for the end of the caller's `rbp`, if `has_saved_bp`.
    bp_end: i64,
    has_saved_bp: u32,
    is_from_bp: u32,
    /// The bytes of codes, or of instructions, that have been followed.
    read: u64,
}

impl FrameShape {
    /// That of a function that has only been called.
    pub const EMPTY: Self = Self {
        bytes: 0,
        bp_end: 0,
        has_saved_bp: 0,
        is_from_bp: 0,
        read: 0,
    };

    /// The shape at an offset in a function of so many bytes, where the `next` instructions are.
    pub fn at(info: &UnwindInfo, next: [u8; 16], offset: u32, bytes: u32) -> Option<Self> {
        let (mut shape, mut code) = (Self::EMPTY, Code::EMPTY);
        bytemuck::bytes_of_mut(&mut code)[..next.len()].copy_from_slice(&next);
        (0..MAX_POPS).all(|_| shape.pop(&code));
        if shape.is_leaving(&code, offset.into(), bytes.into()) {
            return Some(shape);
        }
        (0..MAX_CODES).all(|_| shape.undo(info, offset.into()));
        shape.has_undone(info).then_some(shape)
    }

    #[inline(always)]
    pub fn is_from_bp(&self) -> bool {
        self.is_from_bp != 0
    }

    /// From the base to the caller's stack pointer.
    #[inline(always)]
    pub fn cfa_offset(&self) -> i64 {
        self.bytes.wrapping_add(8)
    }

    /// Absent while `rbp` is the caller's.
    #[inline(always)]
    pub fn bp_below_cfa(&self) -> Option<i64> {
        (self.has_saved_bp != 0).then_some(self.bytes.wrapping_sub(self.bp_end).wrapping_add(16))
    }

    #[inline(always)]
    fn pass_register(&mut self, register: u32) {
        self.bytes = self.bytes.wrapping_add(8);
        if register == RBP {
            (self.bp_end, self.has_saved_bp) = (self.bytes, 1);
        }
    }

    /// Follows the next instruction, if it is a `pop`. Only an epilogue has one.
    #[inline(always)]
    pub(super) fn pop(&mut self, code: &Code) -> bool {
        let is_high = code.byte(self.read as u32) == 0x41;
        let opcode = u32::from(code.byte((self.read as u32).wrapping_add(is_high.into())));
        let is_pop = opcode & 0xf8 == 0x58;
        if is_pop {
            self.pass_register(opcode % 8 + 8 * u32::from(is_high));
            self.read = self.read.wrapping_add(1 + u64::from(is_high));
        }
        is_pop
    }

    /// Whether nothing is left of the frame but what [`Self::pop`] has passed. Its code is at an
    /// offset in a function of so many bytes.
    #[inline(always)]
    pub(super) fn is_leaving(&self, code: &Code, offset: u64, bytes: u64) -> bool {
        let code = code.word(0);
        let is_outside =
            |length: i64, distance: i64| offset.wrapping_add_signed(length + distance) >= bytes;
        self.read != 0
            || match code as u8 {
                0xc3 => true,
                // A tail call. An indirect one has a needless prefix, to tell it from a `switch`.
                0xe9 => is_outside(5, ((code >> 8) as i32).into()),
                0xff => (code >> 8) as u8 == 0x25,
                _ => code & 0x38_fff8 == 0x20_ff48,
            }
    }

    /// Undoes the next code, if the prologue has come to it by an offset. Returns whether there was one.
    #[inline(always)]
    pub(super) fn undo(&mut self, info: &UnwindInfo, offset: u64) -> bool {
        let at = (self.read as u32).wrapping_add(4);
        if at >= info_bytes(info) {
            return false;
        }
        let slot = |index: u32| u32::from(info.u16_at(at.wrapping_add(2 * index)));
        let (end, operation, operand) = (slot(0) & 0xff, slot(0) >> 8 & 15, slot(0) >> 12);
        let long = i64::from(slot(1) | slot(2) << 16);
        let (slots, bytes) = match operation {
            PUSH => (1, 0),
            ALLOCATE_SMALL => (1, i64::from(8 * operand + 8)),
            ALLOCATE_LARGE if operand == 0 => (2, i64::from(8 * slot(1))),
            ALLOCATE_LARGE => (3, long),
            SET_FRAME_POINTER => (1, -16 * i64::from(info.byte(3) >> 4)),
            SET_FRAME_POINTER_LARGE => (3, -16 * long),
            SAVE | SAVE_VECTOR => (2, 0),
            SAVE_FAR | SAVE_VECTOR_FAR => (3, 0),
            _ => return false,
        };
        self.read = self.read.wrapping_add(2 * slots);
        if u64::from(end) <= offset {
            if matches!(operation, SET_FRAME_POINTER | SET_FRAME_POINTER_LARGE) {
                (self.bytes, self.is_from_bp) = (0, 1);
            } else if operation == PUSH {
                self.pass_register(operand);
            }
            self.bytes = self.bytes.wrapping_add(bytes);
        }
        true
    }

    /// Whether [`Self::undo`] has understood all of the data.
    #[inline(always)]
    pub(super) fn has_undone(&self, info: &UnwindInfo) -> bool {
        let bytes = info_bytes(info);
        info.byte(0) & (IS_CHAINED | 7) == 1
            && bytes <= UnwindInfo::BYTES
            && self.read.wrapping_add(4) == u64::from(bytes)
    }
}
