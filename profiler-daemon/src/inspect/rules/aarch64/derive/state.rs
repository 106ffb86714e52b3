//! What is known of a frame before an instruction, and how instructions change it.
//!
//! A depth is a distance below the CFA, so `sp` is at depth 0 when a function is entered.
//! Whatever an instruction does that is not modelled makes a register unknown, never stale.

use profiler_common::aarch64::{Register, Rule, Slot};

/// The registers that rules speak of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracked {
    Fp,
    Lr,
    Sp,
}
use Tracked::{Fp, Lr, Sp};

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    None,
    /// `to = from + plus`
    Set {
        to: Tracked,
        from: Tracked,
        plus: i32,
    },
    Transfer(Transfer),
    Overwrite(Tracked),
}

/// A load or store of one or two registers at `base + offset`.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub registers: [Option<Tracked>; 2],
    pub is_load: bool,
    pub is_64_bit: bool,
    pub base: Option<Tracked>,
    pub offset: i32,
    /// What is then added to the base.
    pub moves: i32,
}

/// Where the value is that a register had when the function was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kept {
    InRegister,
    AtDepth(i32),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// The depth that each register points at.
    depths: [Option<i32>; 3],
    kept: [Kept; 3],
    /// Nothing has written `lr`, so it has the return address even if that has been saved too.
    is_lr_unwritten: bool,
    /// The code was entered by the kernel, not called.
    pub is_outermost: bool,
}

impl State {
    pub const ENTRY: Self = Self {
        depths: [None, None, Some(0)],
        kept: [Kept::InRegister; 3],
        is_lr_unwritten: true,
        is_outermost: false,
    };
    pub const OUTERMOST: Self = Self {
        is_outermost: true,
        ..Self::ENTRY
    };

    pub fn has_saved_lr(&self) -> bool {
        matches!(self.kept[Lr as usize], Kept::AtDepth(_))
    }

    /// Whether the function may return or make a tail call from here.
    pub fn is_unwound(&self) -> bool {
        self.depths[Sp as usize] == Some(0) && self.kept[Lr as usize] == Kept::InRegister
    }

    /// Whether the frame would grow with no frame pointer, which it does only in a prologue.
    pub fn would_grow(&self, effect: Effect) -> bool {
        let grows = matches!(
            effect,
            Effect::Set {
                to: Sp,
                from: Sp,
                plus: ..0
            }
        );
        grows && self.depths[Fp as usize].is_none()
    }

    pub fn keeps_fp_as(&self, other: &Self) -> bool {
        self.kept[Fp as usize] == other.kept[Fp as usize]
    }

    /// Whether a compiler would let two paths with these states meet.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_same =
            |register: Tracked| self.depths[register as usize] == other.depths[register as usize];
        // Only `alloca` lets the depth differ, and it needs a frame pointer.
        let has_frame_pointer = self.depths[Fp as usize].is_some() && is_same(Fp);
        self.is_outermost == other.is_outermost
            && self.kept[Lr as usize] == other.kept[Lr as usize]
            && (is_same(Sp) || has_frame_pointer)
    }

    pub fn after(mut self, effect: Effect) -> Self {
        match effect {
            _ if self.is_outermost => {}
            Effect::None => {}
            Effect::Set { to, from, plus } => self.set(to, self.depth(Some(from), plus)),
            Effect::Overwrite(register) => self.set(register, None),
            Effect::Transfer(transfer) => self.transfer(transfer),
        }
        self
    }

    pub fn rule(&self) -> Rule {
        let from = |register, base| Some((base, self.depths[register as usize]?));
        let cfa = from(Fp, Register::FP).or(from(Sp, Register::SP));
        let slot = |register: Tracked, offset| match self.kept[register as usize] {
            Kept::InRegister => Slot::Same,
            Kept::AtDepth(depth) => Slot::at(-i64::from(depth), offset),
            Kept::Lost => Slot::Lost,
        };
        match cfa {
            _ if self.is_outermost => Rule::Outermost,
            Some((base, offset)) if slot(Lr, offset) != Slot::Lost => Rule::Offset {
                base,
                offset,
                lr: slot(Lr, offset),
                fp: slot(Fp, offset),
            }
            .or_unsupported(),
            _ => Rule::Missing,
        }
    }

    /// The depth of `base + offset`.
    fn depth(&self, base: Option<Tracked>, offset: i32) -> Option<i32> {
        self.depths[base? as usize]?.checked_sub(offset)
    }

    fn set(&mut self, register: Tracked, depth: Option<i32>) {
        let number = register as usize;
        // `fp` is a frame pointer only where it points at its own saved value.
        let is_base = |&depth: &i32| match register {
            Sp => true,
            Fp => self.kept[number] == Kept::AtDepth(depth),
            Lr => false,
        };
        self.depths[number] = depth.filter(is_base);
        if register != Sp && self.kept[number] == Kept::InRegister {
            self.kept[number] = Kept::Lost;
        }
        self.is_lr_unwritten &= register != Lr;
        // Assembly that makes no call may pop its frame without loading `lr`, as OpenSSL's does.
        if let (Sp, Some(depth), Kept::AtDepth(slot)) = (register, depth, self.kept[Lr as usize])
            && depth < slot
            && self.is_lr_unwritten
        {
            self.kept[Lr as usize] = Kept::InRegister;
        }
    }

    fn transfer(&mut self, transfer: Transfer) {
        let Transfer { base, offset, .. } = transfer;
        let (before, moved) = (*self, self.depth(base, transfer.moves));
        for (register, offset) in transfer.registers.into_iter().zip([offset, offset + 8]) {
            let Some(register) = register else { continue };
            let place = before.depth(base, offset).filter(|_| transfer.is_64_bit);
            let (place, number) = (place.map(Kept::AtDepth), register as usize);
            match (transfer.is_load, place) {
                (true, place) => {
                    self.set(register, None);
                    if place == Some(self.kept[number]) {
                        self.kept[number] = Kept::InRegister;
                    }
                }
                (false, Some(place)) if self.kept[number] == Kept::InRegister => {
                    self.kept[number] = place;
                }
                (false, _) => {}
            }
        }
        if let Some(base) = base.filter(|_| transfer.moves != 0) {
            self.set(base, moved);
        }
    }
}
