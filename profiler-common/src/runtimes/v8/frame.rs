//! What a step says of a frame, and the check words that tell its function and its code from later
//! ones at their addresses.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, field};
use crate::counts::mix;
use crate::runtimes::managed::{ManagedFrame, ReadMemory};
use crate::runtimes::object::Object;

/// The kinds of [`ManagedFrame`], in the low byte of that field. In the first four, the object is a
/// `SharedFunctionInfo`, and the low half of the check is [`Function::check`].
pub mod kind {
    /// Nothing more is known.
    pub const FUNCTION: u8 = 0;
    /// The position counts from the word that refers to its bytecode.
    pub const INTERPRETED: u8 = 1;
    /// The frame has an [address](super::address_of), and the high half of its check is
    /// [`code_check`](super::code_check).
    pub const COMPILED: u8 = 2;
    /// The same, but it holds only if the code is that function's.
    pub const UNPROVEN: u8 = 3;
    pub const UNKNOWN: u8 = 4;
    pub const REGEXP: u8 = 5;
    pub const WASM: u8 = 6;
}

/// The start of a `SharedFunctionInfo`, which all closures of a function share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Function(Object<16>);

impl Function {
    pub const EMPTY: Self = Self(Object::EMPTY);

    #[inline(always)]
    pub fn read(&mut self, memory: &(impl ReadMemory + ?Sized), layout: &Layout, at: u64) -> bool {
        let bytes = layout
            .function_id
            .max(layout.function_number)
            .wrapping_add(4);
        self.0.read(memory, field(at, 0), bytes)
    }

    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.0.word(offset)
    }

    /// Its bytecode or its baseline code. A builtin has no object here.
    #[inline(always)]
    pub fn data(&self) -> u64 {
        self.word(8)
    }

    /// 0 for the top level of a script.
    #[inline(always)]
    pub fn number(&self, layout: &Layout) -> u32 {
        self.0.u32_at(layout.function_number)
    }

    /// It stays the same when objects move.
    #[inline(always)]
    pub fn check(&self, memory: &(impl ReadMemory + ?Sized), layout: &Layout) -> u32 {
        let mut id = self.0.u32_at(layout.function_id).to_le_bytes();
        if layout.function_id == 0 {
            let script = self.word(layout.function_script);
            id = [0; 4];
            // The upper half of that word.
            memory.fill(field(script, layout.script_id).wrapping_add(4), &mut id);
        }
        let both = u64::from(u32::from_le_bytes(id)) << 32 | u64::from(self.number(layout));
        (mix(1, both) >> 32) as u32
    }
}

/// Of the instructions around an address.
#[inline(always)]
pub fn code_check(memory: &(impl ReadMemory + ?Sized), address: u64) -> u32 {
    let mut bytes = [0; 8];
    memory.fill(address.wrapping_sub(4), &mut bytes);
    (mix(1, u64::from_le_bytes(bytes)) >> 32) as u32
}

/// Where compiled code is running. The position has 32 bits of that, and the kind has 24.
pub fn address_of(frame: &ManagedFrame) -> u64 {
    u64::from(frame.kind >> 8) << 32 | u64::from(frame.position)
}

#[inline(always)]
pub(super) fn set_position(frame: &mut ManagedFrame, kind: u8, position: u64) {
    frame.position = position as u32;
    frame.kind = ((position >> 32) as u32) << 8 | u32::from(kind);
}
