//! One frame's registers, and the step to its caller's.
//!
//! A saved register is remembered by its address and read only if a rule needs it, so most steps
//! read one word: the return address.

use bytemuck::{Pod, Zeroable};

use super::{Register, Registers, Rule, Saved, Slot};
use crate::WalkEnd;

/// Where the kernel's `ucontext` keeps each register, in words, by DWARF number.
const UCONTEXT_SLOTS: [u8; 16] = [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12];
const UCONTEXT_IP: u64 = 21;

const fn bit(number: usize) -> u16 {
    1 << number
}

/// What is known of the registers in one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    ip: u64,
    /// By DWARF number: the value, or the address of the value.
    registers: [u64; 16],
    /// A bit for each register that has a meaning in this frame.
    known: u16,
    /// A bit for each register that is held as an address.
    in_memory: u16,
    /// Non-zero where `ip` is the next instruction to run, rather than a return address.
    interrupted: u32,
}

impl Cursor {
    /// Moves to the leaf frame. In place, because a BPF program has little stack.
    #[inline(always)]
    pub fn start(&mut self, r: &Registers) {
        self.ip = r.ip;
        self.registers = [
            r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
            r.r14, r.r15,
        ];
        self.known = u16::MAX;
        self.in_memory = 0;
        self.interrupted = 1;
    }

    /// x86-64 does not sign return addresses.
    #[inline(always)]
    pub fn ignore_signature(&mut self, _bits: u64) {}

    /// The address that a word stands for, if it is a return address.
    #[inline(always)]
    pub fn strip_signature(&self, word: u64) -> u64 {
        word
    }

    #[inline(always)]
    pub fn ip(&self) -> u64 {
        self.ip
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.registers[Register::SP.dwarf()]
    }

    /// The address whose rule and name describe this frame. A return address may already belong
    /// to the next line or function, so a caller is looked up inside its call.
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
    }

    /// Moves to a caller that was found without a rule.
    #[inline(always)]
    pub fn return_to(&mut self, ip: u64, sp: u64, bp: u64) {
        self.registers[Register::BP.dwarf()] = bp;
        (self.known, self.in_memory) = (bit(Register::SP.dwarf()) | bit(Register::BP.dwarf()), 0);
        self.enter_caller(ip, sp);
    }

    /// After the step out of a call that a runtime's signal handler made up.
    #[inline(always)]
    pub fn enter_preempted(&mut self) {
        self.interrupted = 1;
    }

    /// Reads the saved registers that later frames may need, so that the walk can go on with
    /// only the stack from [`Cursor::sp`] up.
    #[inline(always)]
    pub fn load_saved_registers(&mut self, read: &impl Fn(u64) -> Option<u64>) {
        self.load_saved_register(Register::BP, read);
        self.load_saved_register(Register::BX, read);
    }

    #[inline(always)]
    fn load_saved_register(&mut self, register: Register, read: &impl Fn(u64) -> Option<u64>) {
        let number = register.dwarf();
        match self.value(register, read) {
            Ok(value) => self.registers[number] = value,
            Err(_) => self.known &= !bit(number),
        }
        self.in_memory &= !bit(number);
    }

    /// Moves to the caller's frame, or says why there is none.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        let word = |address| read(address).ok_or(WalkEnd::UnreadableStack);
        let sp = self.sp();
        let (cfa, saved) = match rule {
            Rule::Missing => return Err(WalkEnd::NoUnwindData),
            Rule::Unsupported | Rule::Switch(_) => return Err(WalkEnd::UnsupportedRule),
            Rule::Outermost => return Err(WalkEnd::Whole),
            Rule::FramePointer => return self.guess(read),
            Rule::Signal => return self.leave_handler(read),
            Rule::Fault { offset } => {
                let ip = word(sp.wrapping_add(8))?;
                self.restore(Register::BP, Slot::BelowCfa(0), sp, read);
                self.restore(Register::BX, Slot::Lost, sp, read);
                self.enter_caller(ip, sp.wrapping_add_signed(offset.into()));
                self.enter_preempted();
                return Ok(());
            }
            Rule::ReturnInRegister { register, offset } => {
                let ip = self.value(register, read)?;
                self.enter_caller(ip, sp.wrapping_add_signed(offset.into()));
                return Ok(());
            }
            Rule::Offset {
                base,
                offset,
                saved,
            } => (
                self.value(base, read)?.wrapping_add_signed(offset.into()),
                saved,
            ),
            Rule::Deref {
                base,
                offset,
                addend,
                saved,
            } => {
                let address = self.value(base, read)?.wrapping_add_signed(offset.into());
                (word(address)?.wrapping_add(addend.into()), saved)
            }
            Rule::Indexed {
                index,
                offset,
                addend,
                saved,
            } => {
                let base = sp.wrapping_add(self.value(index, read)? << 3);
                let address = base.wrapping_add_signed(offset.into());
                (word(address)?.wrapping_add(addend.into()), saved)
            }
            Rule::Plt { pushed_at } => {
                let pushed = self.ip & 15 >= u64::from(pushed_at);
                (sp.wrapping_add(if pushed { 16 } else { 8 }), Saved::NONE)
            }
            Rule::Clone => {
                if self.value(Register::AX, read)? == 0 {
                    return Err(WalkEnd::Whole);
                }
                (sp.wrapping_add(8), Saved::NONE)
            }
        };
        // A caller may well be at a lower address, where code has switched stacks.
        if cfa == sp {
            return Err(WalkEnd::UnsupportedRule);
        }
        let ip = word(cfa.wrapping_sub(8))?;
        if ip == 0 {
            // Coroutine libraries end their stacks so.
            return Err(WalkEnd::Whole);
        }
        // `rbx` first, since its slot may be relative to this frame's `rbp`.
        self.restore(Register::BX, saved.bx, cfa, read);
        self.restore(Register::BP, saved.bp, cfa, read);
        let known = self.known;
        self.enter_caller(ip, cfa);
        if cfa == sp.wrapping_add(8) {
            // A function without a frame has saved nothing, so it has left alone whatever its
            // caller still needs. Assembly relies on that to keep its CFA in any register.
            self.known = known;
        }
        Ok(())
    }

    /// Follows the frame pointer, if it looks like one. The end of the chain proves nothing about
    /// code that may use `rbp` for anything, so a guess never makes a walk whole.
    #[inline(always)]
    fn guess(&mut self, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        const LARGEST_FRAME: u64 = 1 << 20;
        let bp = self.value(Register::BP, read)?;
        if bp % 8 != 0 || bp.wrapping_sub(self.sp()) > LARGEST_FRAME {
            return Err(WalkEnd::NoUnwindData);
        }
        let ip = read(bp.wrapping_add(8)).ok_or(WalkEnd::NoUnwindData)?;
        let cfa = bp.wrapping_add(16);
        self.restore(Register::BX, Slot::Lost, cfa, read);
        self.restore(Register::BP, Slot::BelowCfa(2), cfa, read);
        self.enter_caller(ip, cfa);
        Ok(())
    }

    #[inline(always)]
    fn leave_handler(&mut self, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        let context = self.sp();
        let slot = |words: u64| context.wrapping_add(8 * words);
        let sp = read(slot(UCONTEXT_SLOTS[Register::SP.dwarf()].into()));
        let (Some(sp), Some(ip)) = (sp, read(slot(UCONTEXT_IP))) else {
            return Err(WalkEnd::UnreadableStack);
        };
        for (register, words) in self.registers.iter_mut().zip(UCONTEXT_SLOTS) {
            *register = slot(words.into());
        }
        self.registers[Register::SP.dwarf()] = sp;
        self.ip = ip;
        self.known = u16::MAX;
        self.in_memory = !bit(Register::SP.dwarf());
        self.interrupted = 1;
        Ok(())
    }

    #[inline(always)]
    pub fn value(
        &self,
        register: Register,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, WalkEnd> {
        let number = register.dwarf();
        if self.known & bit(number) == 0 {
            Err(WalkEnd::UnsupportedRule)
        } else if self.in_memory & bit(number) == 0 {
            Ok(self.registers[number])
        } else {
            read(self.registers[number]).ok_or(WalkEnd::UnreadableStack)
        }
    }

    #[inline(always)]
    fn restore(
        &mut self,
        register: Register,
        slot: Slot,
        cfa: u64,
        read: &impl Fn(u64) -> Option<u64>,
    ) {
        let (base, words) = match slot {
            Slot::Same => return,
            Slot::BelowCfa(words) => (Some(cfa), words),
            Slot::BelowBp(words) => (self.value(Register::BP, read).ok(), words),
            Slot::Lost => (None, 0),
        };
        let number = register.dwarf();
        if let Some(base) = base {
            self.registers[number] = base.wrapping_sub(8 * u64::from(words));
            self.known |= bit(number);
            self.in_memory |= bit(number);
        } else {
            self.known &= !bit(number);
        }
    }

    #[inline(always)]
    fn enter_caller(&mut self, ip: u64, sp: u64) {
        self.ip = ip;
        self.registers[Register::SP.dwarf()] = sp;
        self.known &=
            bit(Register::SP.dwarf()) | bit(Register::BP.dwarf()) | bit(Register::BX.dwarf());
        self.interrupted = 0;
    }
}
