//! One frame's registers, and the step to its caller's.
//!
//! A saved register is remembered by its address and read only if a rule needs it. The link
//! register has a meaning only in a frame that was interrupted: a call overwrites it.

use bytemuck::{Pod, Zeroable};

use super::{Register, Registers, Rule, Slot};
use crate::WalkEnd;

/// Where the kernel's `rt_sigframe` keeps `x0`. The rest of [`Registers`] follows.
const SIGFRAME_REGISTERS: u64 = 312;

const fn bit(number: usize) -> u32 {
    1 << number
}

/// What is known of the registers in one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    ip: u64,
    /// By DWARF number: the value, or the address of the value.
    registers: [u64; 32],
    /// The bits of a return address in which pointer authentication keeps its code.
    signature: u64,
    /// A bit for each register that has a meaning in this frame.
    known: u32,
    /// A bit for each register that is held as an address.
    in_memory: u32,
    /// Non-zero where `ip` is the next instruction to run, rather than a return address.
    interrupted: u32,
    /// Non-zero after a guess, which tells only that the stack pointer is no lower than this one.
    sp_is_a_bound: u32,
}

impl Cursor {
    /// Moves to the leaf frame. In place, because a BPF program has little stack.
    #[inline(always)]
    pub fn start(&mut self, registers: &Registers) {
        self.ip = registers.ip;
        self.registers = registers.general;
        self.enter_interrupted(0);
    }

    /// Clears these bits in every return address, whether or not its function signs it.
    #[inline(always)]
    pub fn ignore_signature(&mut self, bits: u64) {
        self.signature = bits;
    }

    /// The address that a word stands for, if it is a return address.
    #[inline(always)]
    pub fn strip_signature(&self, word: u64) -> u64 {
        word & !self.signature
    }

    #[inline(always)]
    pub fn ip(&self) -> u64 {
        self.ip
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.registers[Register::SP.dwarf()]
    }

    /// The address whose rule and name describe this frame: for a caller, the last byte of its call.
    #[inline(always)]
    pub fn code_address(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(self.interrupted == 0))
    }

    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.interrupted != 0
    }

    /// Stays in the function, on another stack.
    #[inline(always)]
    pub fn move_to(&mut self, sp: u64) {
        self.registers[Register::SP.dwarf()] = sp;
        self.sp_is_a_bound = 0;
    }

    /// Moves to a caller that was found without a rule.
    #[inline(always)]
    pub fn return_to(&mut self, ip: u64, sp: u64, fp: u64) {
        self.registers[Register::FP.dwarf()] = fp;
        (self.known, self.in_memory) = (bit(Register::SP.dwarf()) | bit(Register::FP.dwarf()), 0);
        self.enter_caller(ip, sp);
    }

    /// After the step out of a call that a runtime's signal handler made up.
    #[inline(always)]
    pub fn enter_preempted(&mut self) {
        // The handler has pushed the link register.
        let (sp, lr) = (self.sp(), Register::LR.dwarf());
        self.registers[lr] = sp;
        self.known |= bit(lr);
        self.in_memory |= bit(lr);
        self.move_to(sp.wrapping_add(16));
        self.interrupted = 1;
    }

    /// Reads the saved registers that later frames may need, so that the walk can go on with
    /// only the stack from [`Cursor::sp`] up.
    #[inline(always)]
    pub fn load_saved_registers(&mut self, read: &impl Fn(u64) -> Option<u64>) {
        for register in [Register::FP, Register::LR] {
            let number = register.dwarf();
            match self.value(register, read) {
                Ok(value) => self.registers[number] = value,
                Err(_) => self.known &= !bit(number),
            }
            self.in_memory &= !bit(number);
        }
    }

    /// Moves to the caller's frame, or says why there is none.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        let (base, offset, holder, lr, fp) = match rule {
            Rule::Missing => return Err(WalkEnd::NoUnwindData),
            Rule::Unsupported | Rule::Switch(_) => return Err(WalkEnd::UnsupportedRule),
            Rule::Outermost => return Err(WalkEnd::Whole),
            Rule::FramePointer => return self.guess(read),
            Rule::Signal => return self.leave_handler(read),
            Rule::Offset {
                base,
                offset,
                lr,
                fp,
            } => (base, offset, Register::LR, lr, fp),
            Rule::ReturnInRegister { register, offset } => {
                (Register::SP, offset, register, Slot::Same, Slot::Same)
            }
            Rule::Clone if self.value(Register::X0, read)? == 0 => return Err(WalkEnd::Whole),
            Rule::Clone => (Register::SP, 0, Register::LR, Slot::Same, Slot::Same),
        };
        // A function may save `fp` beside `lr` and never set it. So the doubt stays, and the walk
        // goes on from one frame record to the next.
        let is_bound = self.sp_is_a_bound != 0 && base == Register::SP;
        let from = if is_bound {
            self.sp_from_frame_record(offset, (lr, fp), read)?
        } else {
            self.value(base, read)?
        };
        let cfa = from.wrapping_add_signed(offset.into());
        // Only a function that was interrupted can be without a frame.
        if cfa == self.sp() && !self.is_interrupted() {
            return Err(WalkEnd::UnsupportedRule);
        }
        let signed = match (lr, address_of(lr, from, cfa)) {
            (Slot::Same, _) => self.value(holder, read)?,
            (_, Some(address)) => read(address).ok_or(WalkEnd::UnreadableStack)?,
            (_, None) => return Err(WalkEnd::UnsupportedRule),
        };
        if self.strip_signature(signed) == 0 {
            // musl's start and coroutine libraries end their stacks so.
            return Err(if is_bound {
                WalkEnd::NoUnwindData
            } else {
                WalkEnd::Whole
            });
        }
        if fp != Slot::Same {
            self.find_fp_at(address_of(fp, from, cfa));
        }
        // Only the record itself is sure, so it gives the next bound.
        let record_end = address_of(lr, from, cfa).unwrap_or(cfa).wrapping_add(8);
        self.enter_caller(signed, if is_bound { record_end } else { cfa });
        self.sp_is_a_bound = is_bound.into();
        Ok(())
    }

    /// Follows the frame pointer, if it looks like one. A frame record may lie anywhere in its
    /// frame, so this does not find the caller's stack pointer, and never makes a walk whole.
    #[inline(always)]
    fn guess(&mut self, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        let fp = self.plausible_fp(read)?;
        let signed = read(fp.wrapping_add(8)).ok_or(WalkEnd::NoUnwindData)?;
        self.find_fp_at(Some(fp));
        self.enter_caller(signed, fp.wrapping_add(16));
        self.sp_is_a_bound = 1;
        Ok(())
    }

    /// A function that saves `fp` and `lr` side by side points `fp` at them, which places its frame.
    #[inline(always)]
    fn sp_from_frame_record(
        &self,
        offset: i32,
        (lr, fp): (Slot, Slot),
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, WalkEnd> {
        // An odd number stands for no slot. With an `Option`, the compiler would subtract a
        // register that holds anything, which the verifier refuses if that is a pointer.
        let above_sp = |slot, odd| address_of(slot, 0, i64::from(offset) as u64).unwrap_or(odd);
        let record = above_sp(fp, 1);
        if above_sp(lr, 3).wrapping_sub(record) != 8 {
            return Err(WalkEnd::NoUnwindData);
        }
        let sp = self.plausible_fp(read)?.wrapping_sub(record);
        (sp >= self.sp()).then_some(sp).ok_or(WalkEnd::NoUnwindData)
    }

    #[inline(always)]
    fn plausible_fp(&self, read: &impl Fn(u64) -> Option<u64>) -> Result<u64, WalkEnd> {
        const LARGEST_FRAME: u64 = 1 << 20;
        let fp = self.value(Register::FP, read)?;
        let is_plausible = fp % 8 == 0 && fp.wrapping_sub(self.sp()) <= LARGEST_FRAME;
        is_plausible.then_some(fp).ok_or(WalkEnd::NoUnwindData)
    }

    #[inline(always)]
    fn leave_handler(&mut self, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        if self.sp_is_a_bound != 0 {
            return Err(WalkEnd::NoUnwindData);
        }
        let first = self.sp().wrapping_add(SIGFRAME_REGISTERS);
        let slot = |number: usize| first.wrapping_add(8 * number as u64);
        let sp = Register::SP.dwarf();
        let (Some(stack), Some(ip)) = (read(slot(sp)), read(slot(sp + 1))) else {
            return Err(WalkEnd::UnreadableStack);
        };
        for (number, register) in self.registers.iter_mut().enumerate() {
            *register = slot(number);
        }
        (self.registers[sp], self.ip) = (stack, ip);
        self.enter_interrupted(!bit(sp));
        Ok(())
    }

    #[inline(always)]
    pub fn value(
        &self,
        register: Register,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, WalkEnd> {
        let number = register.dwarf();
        match (self.known & bit(number), self.in_memory & bit(number)) {
            (0, _) => Err(WalkEnd::UnsupportedRule),
            (_, 0) => Ok(self.registers[number]),
            _ => read(self.registers[number]).ok_or(WalkEnd::UnreadableStack),
        }
    }

    #[inline(always)]
    fn find_fp_at(&mut self, address: Option<u64>) {
        let number = Register::FP.dwarf();
        self.registers[number] = address.unwrap_or(0);
        self.in_memory |= bit(number);
        self.known = self.known & !bit(number) | u32::from(address.is_some()) << number;
    }

    #[inline(always)]
    fn enter_interrupted(&mut self, in_memory: u32) {
        (self.known, self.in_memory) = (u32::MAX, in_memory);
        (self.interrupted, self.sp_is_a_bound) = (1, 0);
    }

    #[inline(always)]
    fn enter_caller(&mut self, signed: u64, sp: u64) {
        self.ip = self.strip_signature(signed);
        self.registers[Register::SP.dwarf()] = sp;
        self.known &= bit(Register::SP.dwarf()) | bit(Register::FP.dwarf());
        (self.interrupted, self.sp_is_a_bound) = (0, 0);
    }
}

#[inline(always)]
fn address_of(slot: Slot, base: u64, cfa: u64) -> Option<u64> {
    match slot {
        Slot::BelowCfa(words) => Some(cfa.wrapping_sub(8 * u64::from(words))),
        Slot::AboveBase(words) => Some(base.wrapping_add(8 * u64::from(words))),
        Slot::Same | Slot::Lost => None,
    }
}
