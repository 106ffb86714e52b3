//! What each instruction does to `sp`, `fp` and `lr`, and to control flow. Encodings are those of
//! the A64 index in Arm's reference manual.

use super::state::{Effect, Tracked, Transfer};

pub const NOP: u32 = 0xd503_201f;
const PACIASP: u32 = 0xd503_233f;
const PACIBSP: u32 = 0xd503_237f;
/// How many instructions before its use a frame's size is looked for.
const CONSTANT_REACH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    Call,
    /// To a step, or to outside the window.
    Jump(Option<usize>),
    Branch(Option<usize>),
    /// Through a register: a `switch`, or a tail call.
    Computed,
    /// Through `x16` or `x17`, as stubs and GCC's tail calls do.
    TailCall,
    Return,
    Trap,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub effect: Effect,
    pub flow: Flow,
    pub is_padding: bool,
    /// It signs `lr`, pushes, or stores a frame record, as only a prologue does.
    pub is_prologue: bool,
    /// A symbol or a call says that a function starts here.
    pub is_entry: bool,
}

pub fn instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
}

pub fn is_padding(code: &[u8]) -> bool {
    code.len().is_multiple_of(4) && instructions(code).all(|word| matches!(word, 0 | NOP))
}

pub fn sweep(code: &[u8]) -> Vec<Step> {
    let words = Vec::from_iter(instructions(code));
    let mut called = Vec::new();
    let describe = |(at, &word): (usize, &u32)| {
        let target = |first, width| {
            let target = at.checked_add_signed(signed(word, first, width) as isize);
            target.filter(|&target| target < words.len())
        };
        let flow = match bits(word, 24, 8) {
            0x14..=0x17 => Flow::Jump(target(0, 26)),
            0x94..=0x97 => {
                called.extend(target(0, 26));
                Flow::Call
            }
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
            0xd6 | 0xd7 => match (bits(word, 21, 3), bits(word, 5, 5)) {
                (1, _) => Flow::Call,
                // The second is `retaa` or `retab`.
                (2, 30 | 31) => Flow::Return,
                (_, 16 | 17) => Flow::TailCall,
                _ => Flow::Computed,
            },
            // `udf`, `brk` and `hlt`.
            0x00 => Flow::Trap,
            0xd4 if bits(word, 21, 3) != 0 => Flow::Trap,
            _ => Flow::Next,
        };
        let effect = match flow {
            Flow::Next => effect(word, &words[..at]),
            Flow::Call => Effect::Overwrite(Tracked::Lr),
            _ => Effect::None,
        };
        Step {
            effect,
            is_prologue: matches!(word, PACIASP | PACIBSP) || opens_frame(effect),
            flow,
            is_padding: matches!(word, 0 | NOP),
            is_entry: false,
        }
    };
    let mut steps = Vec::from_iter(words.iter().enumerate().map(describe));
    called.into_iter().for_each(|at| steps[at].is_entry = true);
    steps
}

/// Once it is saved, `lr` may hold a variable and be spilled, but not beside `fp`.
fn opens_frame(effect: Effect) -> bool {
    let Effect::Transfer(it) = effect else {
        return false;
    };
    let is_record = it.registers == [Some(Tracked::Fp), Some(Tracked::Lr)];
    !it.is_load && it.base == Some(Tracked::Sp) && (it.moves < 0 || is_record)
}

fn bits(word: u32, first: u32, width: u32) -> u32 {
    word >> first & ((1 << width) - 1)
}

fn signed(word: u32, first: u32, width: u32) -> i32 {
    (word << (32 - first - width)) as i32 >> (32 - width)
}

/// The register in a field where 31 is the zero register.
fn general(word: u32, first: u32) -> Option<Tracked> {
    or_sp(word, first).filter(|&register| register != Tracked::Sp)
}

/// The register in a field where 31 is the stack pointer.
fn or_sp(word: u32, first: u32) -> Option<Tracked> {
    match bits(word, first, 5) {
        29 => Some(Tracked::Fp),
        30 => Some(Tracked::Lr),
        31 => Some(Tracked::Sp),
        _ => None,
    }
}

fn overwrite(register: Option<Tracked>) -> Effect {
    register.map_or(Effect::None, Effect::Overwrite)
}

fn effect(word: u32, before: &[u32]) -> Effect {
    let is = |mask: u32, value: u32| word & mask == value;
    let add = |amount: Option<i32>| match (or_sp(word, 0), or_sp(word, 5), amount) {
        (Some(to), Some(from), Some(amount)) => {
            let plus = if bits(word, 30, 1) == 1 {
                -amount
            } else {
                amount
            };
            Effect::Set { to, from, plus }
        }
        (to, ..) => overwrite(to),
    };
    if is(0xbf80_0000, 0x9100_0000) {
        // `add` or `sub` of a number.
        add(Some(
            (bits(word, 10, 12) << (12 * bits(word, 22, 1))) as i32,
        ))
    } else if is(0xbfe0_fc00, 0x8b20_6000) {
        // Of a register, which for a large frame has just been given a number.
        add(constant(bits(word, 16, 5), before))
    } else if is(0x3fe0_0000, 0x0b20_0000)
        || is(0x3f00_0000, 0x1100_0000)
        || (is(0x1f80_0000, 0x1200_0000) && bits(word, 29, 2) != 3)
        || is(0xffa0_f000, 0x0420_5000)
    {
        // All else that may write `sp`: other sums, masks, and multiples of SVE's vector length.
        overwrite(or_sp(word, 0))
    } else if is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000) {
        overwrite(general(word, 0))
    } else if is(0x0a00_0000, 0x0800_0000) {
        transfer(word)
    } else {
        Effect::None
    }
}

/// The value that a recent `movz`, and any `movk` after it, gave to a register.
fn constant(register: u32, before: &[u32]) -> Option<i32> {
    let mut high = 0;
    for &word in before.iter().rev().take(CONSTANT_REACH) {
        let number = bits(word, 5, 16) as i32;
        match (bits(word, 0, 5) == register, word & 0x7fe0_0000) {
            (false, _) => {}
            (true, 0x72a0_0000) if number < 1 << 12 => high = number << 16,
            (true, 0x5280_0000) => return Some(high | number),
            (true, 0x52a0_0000) if number < 1 << 12 && high == 0 => return Some(number << 16),
            (true, _) => return None,
        }
    }
    None
}

/// A load or a store.
fn transfer(word: u32) -> Effect {
    let (size, is_vector) = (bits(word, 30, 2), bits(word, 26, 1) == 1);
    let register = |first| general(word, first).filter(|_| !is_vector);
    let (registers, is_load, is_64_bit, offset, mode) = match bits(word, 27, 3) {
        // A pair.
        0b101 => {
            let scale = if is_vector {
                4 << size
            } else {
                4 << (size / 2)
            };
            let (offset, is_load) = (signed(word, 15, 7) * scale, bits(word, 22, 1) == 1);
            let registers = [register(0), register(10)];
            (registers, is_load, size == 2, offset, bits(word, 23, 2))
        }
        0b111 => {
            let is_load = bits(word, 22, 2) != 0;
            let (offset, mode) = match (bits(word, 24, 1), bits(word, 21, 1), bits(word, 10, 2)) {
                (1, ..) => ((bits(word, 10, 12) << size) as i32, 0),
                (_, 0, mode) => (signed(word, 12, 9), mode),
                // With an index in a register, or atomic.
                (_, _, 2) if !is_load => return Effect::None,
                _ => return overwrite(register(0)),
            };
            ([register(0), None], is_load, size == 3, offset, mode)
        }
        // Vectors, with the base moved on.
        0b001 if is_vector && bits(word, 23, 1) == 1 => return overwrite(or_sp(word, 5)),
        0b001 if bits(word, 22, 1) == 0 => return Effect::None,
        // Exclusive loads, and literals.
        _ => return overwrite(register(0)),
    };
    const POST_INDEX: u32 = 1;
    const PRE_INDEX: u32 = 3;
    Effect::Transfer(Transfer {
        registers,
        is_load,
        is_64_bit,
        base: or_sp(word, 5),
        offset: if mode == POST_INDEX { 0 } else { offset },
        moves: if matches!(mode, POST_INDEX | PRE_INDEX) {
            offset
        } else {
            0
        },
    })
}
