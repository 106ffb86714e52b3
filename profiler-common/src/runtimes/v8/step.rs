//! One step through V8's code, by its frame pointer.
//!
//! The word below a frame pointer is either a small number, which is the type of the frame, or the
//! context of a JavaScript function, whose closure comes next. Builtins that only lead from one
//! function to another are left out, so that a stack is the same in every tier.

use super::arch;
use super::frame::{Function, code_check, kind, set_position};
use super::layout::{Layout, field, is_pointer, small_integer};
use crate::arch::{Cursor, Register};
use crate::runtimes::managed::{ManagedFrame, ReadStack, register};
use crate::{Place, WalkEnd};

/// In bytes below a frame pointer. Only an interpreted frame is sure to have the last two.
const TYPE_SLOT: u64 = 8;
const CLOSURE_SLOT: u64 = 16;
const BYTECODE_SLOT: u64 = 32;
const OFFSET_SLOT: u64 = 40;
/// The types through which C++ calls JavaScript are these and no others. There are fewer than 64.
const ENTRY_TYPES: [u64; 2] = [1, 2];
const MAX_TYPE: u64 = 63;
/// More than the stack of a worker, which is the largest by default.
const MAX_FRAME_BYTES: u64 = 8 << 20;

/// What a frame has called.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
enum Callee {
    /// Nothing, or builtins that have called no JavaScript.
    Builtins,
    Native,
    JavaScript,
}

#[repr(C)]
pub struct Walker {
    layout: Layout,
    frame: ManagedFrame,
    function: Function,
    /// Of the frame that is being left.
    fp: u64,
    place: Place,
    callee: Callee,
    /// Where the last step has left the stack pointer.
    caller_sp: u64,
}

#[inline(always)]
fn slot(memory: &impl ReadStack, fp: u64, bytes: u64) -> u64 {
    memory.stack(fp.wrapping_sub(bytes))
}

impl crate::runtimes::Walker for Walker {
    type Layout = Layout;
    const TAKES_NOTES: bool = true;

    #[inline(always)]
    fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline(always)]
    fn layout_mut(&mut self) -> &mut Layout {
        &mut self.layout
    }

    #[inline(always)]
    fn start(&mut self) {
        self.caller_sp = 0;
    }

    #[inline(always)]
    fn covers(&self, address: u64, memory: &impl ReadStack) -> bool {
        // Other files are marked too, until it is known that they hold no runtime.
        let place = memory.locate(address);
        place == Place::MANAGED
            || (place.is_managed() && place.unmanaged().file().0 == self.layout.file)
    }

    #[inline(always)]
    fn frame(&self) -> &ManagedFrame {
        &self.frame
    }

    #[inline(always)]
    fn step(&mut self, cursor: &mut Cursor, memory: &impl ReadStack) -> Result<(), WalkEnd> {
        (self.frame.object, self.place) = (0, memory.locate(cursor.code_address()));
        self.fp = register(cursor, memory, Register::FRAME_POINTER);
        if cursor.sp() != self.caller_sp {
            self.callee = Callee::Native;
        }
        if cursor.is_interrupted() {
            self.callee = Callee::Builtins;
            if self.leave_unframed(cursor, memory) {
                return Ok(());
            }
        }
        match self.leave_frame(cursor, memory) {
            true => Ok(()),
            false => Err(WalkEnd::ManagedCode),
        }
    }

    /// A closure is often young, and gone within milliseconds. Its function is not.
    #[inline(always)]
    fn note(&self, fp: u64, memory: &impl ReadStack) -> u64 {
        let closure = slot(memory, fp, CLOSURE_SLOT);
        match is_pointer(closure) && is_pointer(slot(memory, fp, TYPE_SLOT)) {
            true => memory.table(field(closure, self.layout.closure_function)),
            false => 0,
        }
    }
}

impl Walker {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            frame: ManagedFrame::default(),
            function: Function::EMPTY,
            fp: 0,
            place: Place::UNKNOWN,
            callee: Callee::Native,
            caller_sp: 0,
        }
    }

    #[inline(always)]
    fn is_builtin(&self) -> bool {
        self.place != Place::MANAGED
    }

    /// Leaves code that was interrupted while the frame pointer was its caller's. The few such
    /// instructions of a function count as its caller's, and the interpreter's as its function's.
    #[inline(never)]
    fn leave_unframed(&mut self, cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
        let mut pushed = arch::pushed_outside_frame(cursor, memory, self.fp);
        if self.is_builtin() && is_pointer(slot(memory, self.fp, TYPE_SLOT)) {
            if self.is_interpreted(memory, self.fp) {
                return false;
            }
            // Most builtins build a frame only on their slow paths.
            let (pc, _) = arch::caller_without_frame(cursor, memory, 0);
            if pushed.is_none() && memory.locate(pc) == Place::MANAGED {
                pushed = Some(0);
            }
        }
        let Some(pushed) = pushed else { return false };
        let (pc, sp) = arch::caller_without_frame(cursor, memory, pushed);
        if memory.locate(pc) == Place::UNKNOWN {
            return false;
        }
        if self.is_builtin() {
            self.frame = ManagedFrame::in_file(self.place);
        }
        self.caller_sp = sp;
        cursor.return_to(pc, sp, self.fp);
        true
    }

    #[inline(always)]
    fn leave_frame(&mut self, cursor: &mut Cursor, memory: &impl ReadStack) -> bool {
        let (fp, bytes) = (self.fp, self.fp.wrapping_sub(cursor.sp()));
        if fp % 8 != 0 || bytes > MAX_FRAME_BYTES {
            // To deoptimize a frame, a builtin takes it off the stack, with the way to its caller.
            if self.is_builtin() {
                self.frame = ManagedFrame::in_file(self.place);
            }
            return false;
        }
        let marker = slot(memory, fp, TYPE_SLOT);
        let frame_type = marker.rotate_right(1);
        let is_entry = bytes >= TYPE_SLOT && ENTRY_TYPES.contains(&frame_type);
        if is_pointer(marker) && bytes >= CLOSURE_SLOT {
            self.take_function(cursor, memory);
            self.callee = Callee::JavaScript;
        } else if !is_pointer(marker) && bytes >= TYPE_SLOT {
            self.take_typed(frame_type, cursor.is_interrupted(), memory);
        }
        let pc = cursor.strip_signature(memory.stack(self.fp.wrapping_add(8)));
        let above = if is_entry { arch::ENTRY_BYTES } else { 16 };
        self.caller_sp = self.fp.wrapping_add(above);
        if pc != 0 {
            cursor.return_to(pc, self.caller_sp, memory.stack(self.fp));
        }
        pc != 0
    }

    #[inline(never)]
    fn take_typed(&mut self, frame_type: u64, is_leaf: bool, memory: &impl ReadStack) {
        let is = |other: u32| frame_type == u64::from(other);
        if self.is_builtin() {
            // One that the interpreter has called is a part of it.
            if self.callee == Callee::Builtins && !self.has_interpreted_caller(memory) {
                self.frame = ManagedFrame::in_file(self.place);
            }
        } else if frame_type > MAX_TYPE {
            // The code is some other compiler's.
            self.frame = ManagedFrame::in_file(self.place);
        } else if is(self.layout.regexp_frame) {
            self.take_kind(kind::REGEXP);
        } else if is(self.layout.wasm_frame) || (is_leaf && is(self.layout.into_wasm_frame)) {
            self.take_kind(kind::WASM);
        }
        if self.callee == Callee::Native {
            self.callee = Callee::Builtins;
        }
    }

    #[inline(always)]
    fn take_kind(&mut self, kind: u8) {
        (self.frame.object, self.frame.check) = (1, 0);
        set_position(&mut self.frame, kind, 0);
    }

    #[inline(always)]
    fn has_interpreted_caller(&self, memory: &impl ReadStack) -> bool {
        let caller = memory.locate(memory.stack(self.fp.wrapping_add(8)));
        caller != Place::MANAGED && self.is_interpreted(memory, memory.stack(self.fp))
    }

    /// Optimized code that has taken over an interpreted frame passes this test too.
    #[inline(always)]
    fn is_interpreted(&self, memory: &impl ReadStack, fp: u64) -> bool {
        let bytecode = slot(memory, fp, BYTECODE_SLOT);
        small_integer(slot(memory, fp, OFFSET_SLOT)).is_some()
            && is_pointer(bytecode)
            && self.layout.is_bytecode(memory, bytecode)
    }

    #[inline(never)]
    fn take_function(&mut self, cursor: &Cursor, memory: &impl ReadStack) {
        let noted = memory.noted(self.fp);
        let closure = slot(memory, self.fp, CLOSURE_SLOT);
        // In a copied stack, the closure's address may be another's by now.
        let is_sure = noted.is_some() || !memory.is_copy();
        let function =
            noted.unwrap_or_else(|| memory.table(field(closure, self.layout.closure_function)));
        self.take_kind(kind::UNKNOWN);
        if !is_pointer(function) || !self.function.read(memory, &self.layout, function) {
            return;
        }
        self.frame.object = function;
        self.frame.check = self.function.check(memory, &self.layout).into();
        if self.is_builtin() {
            return self.take_function_in_builtin(cursor, memory, is_sure);
        }
        let address = cursor.code_address();
        let kind = if is_sure {
            kind::COMPILED
        } else {
            kind::UNPROVEN
        };
        set_position(&mut self.frame, kind, address);
        self.frame.check |= u64::from(code_check(memory, address)) << 32;
    }

    #[inline(always)]
    fn take_function_in_builtin(
        &mut self,
        cursor: &Cursor,
        memory: &impl ReadStack,
        is_sure: bool,
    ) {
        let (data, bytecode) = (self.function.data(), slot(memory, self.fp, BYTECODE_SLOT));
        let offset = small_integer(slot(memory, self.fp, OFFSET_SLOT));
        let is_built = self.fp.wrapping_sub(cursor.sp()) >= OFFSET_SLOT && is_pointer(bytecode);
        let is_its_own = |_: &i32| {
            let of_baseline = || memory.table(field(data, self.layout.code_bytecode));
            is_built && is_pointer(data) && (data == bytecode || of_baseline() == bytecode)
        };
        if let Some(offset) = offset.filter(is_its_own) {
            // The frame has the offset of the last call, and only a register has the current one.
            let is_current =
                cursor.is_interrupted() && register(cursor, memory, arch::BYTECODE) == bytecode;
            let offset = match is_current {
                true => register(cursor, memory, arch::BYTECODE_OFFSET) as u32,
                false => offset as u32,
            };
            set_position(&mut self.frame, kind::INTERPRETED, offset.into());
        } else if is_sure && is_pointer(data) {
            set_position(&mut self.frame, kind::FUNCTION, 0);
        } else if is_sure || !self.is_interpreted(memory, self.fp) {
            self.frame = ManagedFrame::in_file(self.place);
        }
    }
}
