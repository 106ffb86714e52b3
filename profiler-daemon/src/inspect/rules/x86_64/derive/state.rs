//! What is known of a frame before an instruction, and how instructions change it.
//!
//! A depth is a distance below the CFA, so `rsp` is at depth 8 when a function is entered.
//! Whatever an instruction does that is not modelled makes a register unknown, never stale.

use profiler_common::x86_64::{Register, Rule, Saved, Slot};

/// The registers that rules speak of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracked {
    Sp,
    Bp,
    Bx,
}
use Tracked::{Bp, Bx, Sp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Push(Option<Tracked>),
    Pop(Option<Tracked>),
    /// `to = from + plus`
    Set {
        to: Tracked,
        from: Tracked,
        plus: i32,
    },
    /// `[base + offset] = register`
    Store(Tracked, (Tracked, i32)),
    /// `register = [base + offset]`
    Load(Tracked, (Tracked, i32)),
    Leave,
    /// Some other change to each register that is flagged.
    Overwrite([bool; 3]),
}

impl Effect {
    pub const NONE: Self = Self::Overwrite([false; 3]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    /// What the caller left in the register.
    Callers,
    /// An address in this frame.
    Depth(i32),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    values: [Value; 3],
    /// The depth at which the caller's value of each register is saved.
    slots: [Option<i32>; 3],
    /// The code was entered by the kernel, not called.
    pub is_outermost: bool,
}

impl State {
    pub const ENTRY: Self = Self::at_depth(8);
    pub const OUTERMOST: Self = Self {
        values: [Value::Unknown; 3],
        slots: [None; 3],
        is_outermost: true,
    };
    /// Somewhere in the body of a function that keeps a frame pointer.
    pub const FRAME_POINTER: Self = Self {
        values: [Value::Unknown, Value::Depth(16), Value::Unknown],
        slots: [None, Some(16), None],
        is_outermost: false,
    };

    pub const fn at_depth(depth: i32) -> Self {
        Self {
            values: [Value::Depth(depth), Value::Callers, Value::Callers],
            slots: [None; 3],
            is_outermost: false,
        }
    }

    /// The depth of `rsp`.
    pub fn depth(&self) -> Option<i32> {
        self.address((Sp, 0))
    }

    /// Whether `push rbp; mov rbp, rsp` is in force.
    pub fn has_frame_pointer(&self) -> bool {
        self.values[Bp as usize] == Value::Depth(16) && self.slots[Bp as usize] == Some(16)
    }

    /// Whether the caller's value of a register can no longer be had.
    pub fn has_lost(&self, register: Tracked) -> bool {
        self.slot(register) == Slot::Lost
    }

    pub fn after(mut self, effect: Effect) -> Self {
        if self.is_outermost {
            return self;
        }
        match effect {
            Effect::Push(register) => {
                self.store(register, (Sp, -8));
                self.set(Sp, (Sp, -8));
            }
            Effect::Pop(register) => {
                if let Some(register) = register {
                    self.load(register, (Sp, 0));
                }
                self.set(Sp, (Sp, 8));
            }
            Effect::Set { to, from, plus } => self.set(to, (from, plus)),
            Effect::Store(register, place) => self.store(Some(register), place),
            Effect::Load(register, place) => self.load(register, place),
            Effect::Leave => {
                self.set(Sp, (Bp, 0));
                return self.after(Effect::Pop(Some(Bp)));
            }
            Effect::Overwrite([false, false, false]) => {}
            Effect::Overwrite(written) => {
                for (value, _) in self.values.iter_mut().zip(written).filter(|pair| pair.1) {
                    *value = Value::Unknown;
                }
            }
        }
        self
    }

    /// What holds on both of two paths. None if no compiler would let them meet.
    pub fn join(mut self, other: Self) -> Option<Self> {
        // Only `alloca` lets the depth differ, and it needs a frame pointer.
        let depths_differ = self.depth().zip(other.depth()).is_some_and(|(a, b)| a != b);
        if depths_differ && !(self.has_frame_pointer() && other.has_frame_pointer())
            || self.is_outermost != other.is_outermost
        {
            return None;
        }
        for register in 0..3 {
            if self.values[register] != other.values[register] {
                self.values[register] = Value::Unknown;
            }
            if self.slots[register] != other.slots[register] {
                self.slots[register] = None;
            }
        }
        Some(self)
    }

    pub fn rule(&self) -> Rule {
        if self.is_outermost {
            return Rule::Outermost;
        }
        let from = |register, base| Some((base, self.address((register, 0))?));
        let cfa = from(Sp, Register::SP)
            .filter(|_| !self.has_frame_pointer())
            .or_else(|| from(Bp, Register::BP))
            .or_else(|| from(Bx, Register::BX));
        let Some((base, offset)) = cfa else {
            return Rule::Missing;
        };
        let saved = Saved {
            bp: self.slot(Bp),
            bx: self.slot(Bx),
        };
        Rule::Offset {
            base,
            offset,
            saved,
        }
        .or_unsupported()
    }

    fn slot(&self, register: Tracked) -> Slot {
        let is_live = |slot: i32| self.depth().is_none_or(|depth| slot <= depth);
        match (
            self.values[register as usize],
            self.slots[register as usize],
        ) {
            (Value::Callers, slot) if !slot.is_some_and(is_live) => Slot::Same,
            (_, Some(slot)) => Slot::at_cfa(-i64::from(slot)),
            (_, None) => Slot::Lost,
        }
    }

    /// The depth of `base + offset`.
    fn address(&self, (base, offset): (Tracked, i32)) -> Option<i32> {
        match self.values[base as usize] {
            Value::Depth(depth) => depth.checked_sub(offset),
            _ => None,
        }
    }

    fn set(&mut self, register: Tracked, sum: (Tracked, i32)) {
        let new = self.address(sum);
        if let (Sp, Some(new)) = (register, new)
            && self.depth().is_none_or(|old| new < old)
        {
            self.slots = self.slots.map(|slot| slot.filter(|&slot| slot <= new));
        }
        self.values[register as usize] = new.map_or(Value::Unknown, Value::Depth);
    }

    fn store(&mut self, register: Option<Tracked>, place: (Tracked, i32)) {
        let Some(depth) = self.address(place) else {
            return;
        };
        self.slots = self.slots.map(|slot| slot.filter(|&slot| slot != depth));
        if let Some(register) = register
            && self.values[register as usize] == Value::Callers
            && depth > 8
        {
            self.slots[register as usize].get_or_insert(depth);
        }
    }

    fn load(&mut self, register: Tracked, place: (Tracked, i32)) {
        let slot = self.slots[register as usize];
        self.values[register as usize] = if slot.is_some() && slot == self.address(place) {
            Value::Callers
        } else {
            Value::Unknown
        };
    }
}
