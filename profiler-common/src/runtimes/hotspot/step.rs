//! One step through HotSpot's code: it finds the current frame's method, and the caller's registers.
//!
//! A caller is accepted only if its code is HotSpot's, or if the frame is a stub that C calls.

use super::arch;
use super::layout::Layout;
use super::state::{Callee, Position, Walker, kind};
use crate::WalkEnd;
use crate::arch::Cursor;
use crate::runtimes::managed::{ManagedFrame, ReadStack, register};

/// An interpreted frame, in words below its frame pointer.
const SENDER_SP_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;
/// The largest method has 65,535 locals and as many operands.
const MAX_INTERPRETED_BYTES: u64 = 1 << 21;
/// The stub through which C calls Java has less code than this on either side of its call.
const CALL_STUB_BYTES: u64 = 256;
/// How many pairs of words are searched for the end of a frame that does not give its size.
const MAX_SEARCHED_PAIRS: u32 = 512;
/// The same for the stub that thaws a virtual thread. Its frame has room for all that may be thawed,
/// which is about 100 bytes for each interpreted frame.
const MAX_THAWED_PAIRS: u32 = 6144;

#[inline(always)]
fn stub(object: u64, kind: u32) -> ManagedFrame {
    ManagedFrame {
        object,
        check: 0,
        position: 0,
        kind,
    }
}

impl crate::runtimes::Walker for Walker {
    type Layout = Layout;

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
        (self.caller.sp, self.turns) = (0, 0);
    }

    #[inline(always)]
    fn covers(&self, address: u64, _: &impl ReadStack) -> bool {
        self.is_in_code_cache(address)
    }

    #[inline(always)]
    fn frame(&self) -> &ManagedFrame {
        &self.frame
    }

    #[inline(always)]
    fn step(&mut self, cursor: &mut Cursor, memory: &impl ReadStack) -> Result<(), WalkEnd> {
        self.begin(cursor, memory);
        let address = cursor.code_address();
        let has_caller = if self.layout.interpreter.holds(address) {
            self.leave_interpreted(cursor, memory)
        } else if self.layout.continuations.holds(address) {
            self.leave_continuation(memory)
        } else if !self.find_blob(memory, address) {
            false
        } else if self.is_nmethod() {
            self.leave_compiled(cursor, memory)
        } else {
            self.leave_stub(cursor, memory)
        };
        let Position { pc, sp, fp } = self.caller;
        if !has_caller || (sp <= self.at.sp && self.callee != Callee::None) {
            return Err(WalkEnd::ManagedCode);
        }
        cursor.return_to(pc, sp, fp);
        Ok(())
    }
}

impl Walker {
    #[inline(always)]
    fn begin(&mut self, cursor: &Cursor, memory: &impl ReadStack) {
        let sp = cursor.sp();
        self.callee = match (cursor.is_interrupted(), sp == self.caller.sp) {
            (true, _) => Callee::None,
            (false, true) => self.next_callee,
            (false, false) => Callee::Native,
        };
        self.at = Position {
            pc: cursor.ip(),
            sp,
            fp: register(cursor, memory, arch::FRAME_POINTER),
        };
        (self.frame.object, self.next_callee) = (0, Callee::Java);
    }

    #[inline(never)]
    fn leave_interpreted(&mut self, cursor: &Cursor, memory: &impl ReadStack) -> bool {
        let is_leaf = self.callee == Callee::None;
        // Those few instructions count as the caller's.
        if is_leaf && arch::leave_unframed(self, cursor, memory) {
            self.next_callee = Callee::Stub;
            return true;
        }
        let Position { sp, fp, .. } = self.at;
        let slot = |words: u64| memory.stack(fp.wrapping_sub(8 * words));
        if fp % 8 != 0 || fp.wrapping_sub(sp) > MAX_INTERPRETED_BYTES {
            return false;
        }
        let method = slot(METHOD_SLOT);
        if !self.method.read(memory, &self.layout, method) {
            return false;
        }
        let bytecode = self.method.bytecode(&self.layout);
        // The frame has the place of the last call, and only a register has the current one.
        let mut pointer = register(cursor, memory, arch::BYTECODE_POINTER);
        if !is_leaf || !bytecode.holds(pointer) {
            pointer = slot(arch::bytecode_slot(self.layout.fields.release));
        }
        // It may be 0 for a native method, and JDK 8 keeps an index there during a collection.
        if pointer.wrapping_sub(bytecode.start) <= bytecode.bytes {
            pointer -= bytecode.start;
        } else if pointer > bytecode.bytes {
            return false;
        }
        (self.frame.object, self.frame.position) = (method, pointer as u32);
        self.frame.kind = kind::INTERPRETED;
        self.frame.check = self.method.check(memory, &self.layout);
        let has_caller = self.leave_frame(memory, fp.wrapping_add(16));
        // A compiled caller's frame starts beyond the arguments that were copied for this one.
        if !self.layout.interpreter.holds(self.caller.pc) {
            self.caller.sp = self.caller.sp.max(slot(SENDER_SP_SLOT));
        }
        has_caller
    }

    #[inline(always)]
    fn leave_compiled(&mut self, cursor: &Cursor, memory: &impl ReadStack) -> bool {
        let fields = &self.layout.fields;
        let mut position = cursor.code_address().wrapping_sub(self.blob);
        let stubs = self.block.header.u32_at(fields.nmethod_stubs).into();
        // A deoptimized frame returns to a handler among the stubs, and keeps its real address.
        if self.callee != Callee::None && position.wrapping_add(1) >= stubs {
            let slot = self.block.header.u32_at(fields.nmethod_original_pc).into();
            let original = memory.stack(self.at.sp.wrapping_add(slot));
            if original.wrapping_sub(self.blob) <= stubs {
                position = original.wrapping_sub(self.blob).wrapping_sub(1);
            }
        }
        self.frame = ManagedFrame {
            object: self.blob,
            check: self.block.header.u32_at(fields.nmethod_compile_id).into(),
            position: position as u32,
            kind: match self.callee {
                Callee::None => kind::COMPILED,
                Callee::Native | Callee::Stub => kind::CALLING_STUB,
                Callee::Java => kind::CALLING_JAVA,
            },
        };
        match self.callee {
            Callee::Java => {
                self.leave_frame(memory, self.at.sp.wrapping_add_signed(self.frame_bytes()))
            }
            _ => self.leave_innermost(cursor, memory),
        }
    }

    /// Leaves an nmethod that has called no Java code, and whose frame may not have its usual size.
    #[inline(never)]
    fn leave_innermost(&mut self, cursor: &Cursor, memory: &impl ReadStack) -> bool {
        if self.callee == Callee::None && arch::leave_partial(self, cursor, memory) {
            return true;
        }
        // Around a call of C, and in some intrinsics, registers are saved beyond the frame.
        let saved = arch::saved_bytes(self, memory);
        let cfa = (self.at.sp.wrapping_add(saved)).wrapping_add_signed(self.frame_bytes());
        self.leave_frame(memory, cfa.wrapping_add(15) & !15)
            || self.search_for_caller(memory, MAX_SEARCHED_PAIRS)
    }

    #[inline(never)]
    fn leave_stub(&mut self, cursor: &Cursor, memory: &impl ReadStack) -> bool {
        let Position { pc, sp, fp } = self.at;
        let from_call = pc.wrapping_sub(self.layout.call_return);
        let is_call_stub = from_call.wrapping_add(CALL_STUB_BYTES) < 2 * CALL_STUB_BYTES;
        if from_call != 0 {
            self.frame = stub(
                self.block.header.word(self.layout.fields.blob_name),
                kind::STUB,
            );
        }
        self.next_callee = Callee::Stub;
        if self.callee == Callee::None && arch::leave_frameless_stub(self, cursor, memory) {
            return true;
        }
        // Most stubs keep a frame pointer, but in the others it may be that of any outer frame.
        let (bytes, fp_cfa) = (self.frame_bytes(), fp.wrapping_add(16));
        let has_fp = match bytes {
            1.. => fp_cfa.wrapping_sub(sp) <= bytes as u64,
            _ => self.is_near(fp),
        };
        let cfa = match bytes > 0 && !(has_fp && self.callee == Callee::None) {
            true => sp.wrapping_add_signed(bytes),
            false => fp_cfa,
        };
        // Only a stub that calls Java code is called from C.
        let is_entry = from_call == 0 || self.callee == Callee::Java || (is_call_stub && has_fp);
        if is_entry {
            self.leave_frame(memory, cfa);
            return self.caller.pc != 0;
        }
        if bytes <= 0 && has_fp {
            // Unless the call there leads to this blob, a nearer one may.
            let target = arch::call_target(memory, memory.stack(fp.wrapping_add(8)));
            let nearer = (fp.wrapping_sub(sp) / 16 + 1) as u32;
            if !self.blob_bounds().holds(target) && self.search_for_caller(memory, nearer) {
                return true;
            }
        }
        ((bytes > 0 || has_fp) && self.leave_frame(memory, cfa))
            || self.search_for_caller(memory, MAX_SEARCHED_PAIRS)
    }

    /// Looks up the stack for a return address whose call leads into the current blob.
    #[inline(never)]
    fn search_for_caller(&mut self, memory: &impl ReadStack, pairs: u32) -> bool {
        (self.cursor, self.sum) = (self.at.sp & !15, 0);
        self.repeat(memory, pairs, |walker, memory| {
            walker.cursor = walker.cursor.wrapping_add(16);
            let address = memory.stack(walker.cursor.wrapping_sub(8));
            let blob = walker.blob_bounds();
            if walker.is_in_code_cache(address) && !blob.holds(address) {
                walker.sum = blob.holds(arch::call_target(memory, address)).into();
            }
            walker.sum == 0
        });
        self.sum != 0 && self.leave_frame(memory, self.cursor)
    }

    /// Goes on with the carrier of a virtual thread, whose innermost frame is a `ContinuationEntry`.
    /// From its second word on, that has a null parent, a reference, a null, and a flag of 1 with a
    /// small count.
    #[inline(never)]
    fn leave_continuation(&mut self, memory: &impl ReadStack) -> bool {
        const ENTRY_FRAME_BYTES: u64 = 80;
        self.frame = stub(self.layout.continuations.start, kind::IN_HEAP);
        (self.cursor, self.sum) = (self.at.sp.wrapping_sub(1) & !15, 0);
        self.repeat(memory, MAX_THAWED_PAIRS, |walker, memory| {
            walker.cursor = walker.cursor.wrapping_add(16);
            let word = |index: u64| memory.stack(walker.cursor.wrapping_add(8 * index));
            let is_entry =
                word(4) & !(0x1ff << 32) == 1 && word(1) == 0 && word(2) != 0 && word(3) == 0;
            let end = walker.cursor.wrapping_add(ENTRY_FRAME_BYTES);
            walker.sum = (is_entry && walker.leave_frame(memory, end)).into();
            walker.sum == 0
        });
        self.sum != 0
    }
}
