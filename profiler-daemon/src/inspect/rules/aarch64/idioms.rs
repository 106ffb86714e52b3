//! The few instruction sequences of the kernel, C libraries and runtimes that switch stacks or are
//! reached without a call. Their unwind data is absent or misleading, so these rules override all
//! others.

use std::ops::Range;

use profiler_common::aarch64::{Register, Rule, Slot};

use super::derive::{NOP, instructions};
use crate::inspect::rules::layout::Extent;
use crate::inspect::rules::spans::Spans;

/// No idiom is longer.
const REACH: u64 = 256;

const SVC: u32 = 0xd400_0001;
const RET: u32 = 0xd65f_03c0;
const CMP_X0_0: u32 = 0xf100_001f;
const MOV_X0_X19: u32 = 0xaa13_03e0;
/// `mov x0, x0`, which is Go's `nop`.
const GO_NOP: u32 = 0xaa00_03e0;
const BTI_C: u32 = 0xd503_245f;
/// `stp x8, x9, [sp, -208]!`
const SAVE_ARGUMENTS: u32 = 0xa9b3_27e8;
/// `ldp x8, x9, [sp], 208; ldp x17, x30, [sp], 16; br x16`
const GO_ON_TO_BOUND: [u32; 3] = [0xa8cd_27e8, 0xa8c1_7bf1, 0xd61f_0200];

/// `mov x8, NUMBER`, which chooses a system call.
const fn choose(number: u32) -> u32 {
    0xd280_0008 | number << 5
}
const EXIT: u32 = choose(93);
const SIGPROCMASK: u32 = choose(135);
pub const SIGRETURN: u32 = choose(139);
const CLONE: u32 = choose(220);
const CLONE3: u32 = choose(435);

pub fn apply(file: &[u8], segment: Extent, wanted: Range<u64>, spans: &mut Spans<Rule>) {
    let start = wanted.start.saturating_sub(REACH).next_multiple_of(4);
    let Some(near) = segment.at_addresses(start..wanted.end + REACH) else {
        return;
    };
    let code = Vec::from_iter(instructions(near.bytes(file)));
    let is = |word: u32, mask: u32, bits: u32| word & mask == bits;
    for at in 0..code.len() {
        let here = near.address + 4 * at as u64;
        // A walk looks up the byte before a return address. No instruction starts there.
        let returned_to = |length: u64| here.saturating_sub(1)..here + 4 * length;
        let span = |first: u64, end: u64| here + 4 * first..here + 4 * end;
        match code[at..] {
            [SIGRETURN, SVC, ref rest @ ..] => {
                // While the kernel runs the system call, `pc` is already past it.
                let is_last = matches!(rest, [] | [0 | NOP, ..]);
                spans.replace(returned_to(2 + u64::from(is_last)), Rule::Signal);
            }
            // glibc's clone and clone3: `cmp x0, 0; b.eq` to the new thread's code.
            [CLONE | CLONE3, SVC, CMP_X0_0, branch, ..] if is(branch, 0xff00_001f, 0x5400_0000) => {
                spans.replace(span(2, 4), Rule::Clone);
            }
            // musl's __clone: `cbz x0` over the `ret`, then the new thread's call and its exit.
            [CLONE, SVC, 0xb400_0040, RET, _, _, EXIT, SVC, ..] => {
                spans.replace(span(0, 2), Rule::AT_ENTRY);
                spans.replace(span(2, 4), Rule::Clone);
                spans.replace(span(4, 8), Rule::Outermost);
            }
            // glibc's __startcontext: `cbnz x0` to setcontext, which is just before it, or else `b exit`.
            [BTI_C | NOP, MOV_X0_X19, resume, exit, ..] | [MOV_X0_X19, resume, exit, ..]
                if is(resume, 0xff00_001f, 0xb500_0000)
                    && is(exit, 0xfc00_0000, 0x1400_0000)
                    && ends_function(code[..at].last())
                    && code[at.saturating_sub(REACH as usize / 4)..at].contains(&SIGPROCMASK) =>
            {
                spans.replace(returned_to(3), Rule::Outermost);
            }
            // Boost.Context, which PHP's fibers have too: `adr x1` of what follows the `ret`, which it
            // stores as the address that a new stack returns to. That is `mov x0, 0; bl _exit`.
            [0x1000_0061, 0xf900_4c01, RET, 0xd280_0000, ..] => {
                spans.replace(here + 11..here + 20, Rule::Outermost);
            }
            // glibc's _dl_runtime_resolve. Its unwind data leaves out the 16 bytes that the PLT pushed.
            [BTI_C | NOP, SAVE_ARGUMENTS, ref rest @ ..] => {
                let mut ends = rest.windows(3).take(REACH as usize / 4 - 4);
                if let Some(body) = ends.position(|end| end == GO_ON_TO_BOUND) {
                    let last = body as u64 + 4;
                    spans.replace(span(0, last), below_the_plts_push(0));
                    spans.replace(span(2, last - 1), below_the_plts_push(208));
                    spans.replace(span(last, last + 1), Rule::AT_ENTRY);
                }
            }
            // Go's goexit, which every goroutine returns to: a whole function of `nop; bl`.
            [GO_NOP, call, 0, ..]
                if is(call, 0xfc00_0000, 0x9400_0000) && ends_function(code[..at].last()) =>
            {
                spans.replace(span(0, 2), Rule::Outermost);
            }
            _ => {}
        }
    }
}

pub fn trampoline(code: &[u8], at: usize) -> Option<(usize, &'static str)> {
    (0..=2).find_map(|before| {
        let start = at.checked_sub(4 * before)?;
        let mut words = instructions(code.get(start..)?);
        let is_it = (words.next()?, words.next()?) == (SIGRETURN, SVC);
        let is_within = before < 2 || matches!(words.next(), None | Some(0 | NOP));
        (is_it && is_within).then_some((start, "__kernel_rt_sigreturn"))
    })
}

fn below_the_plts_push(bytes: i32) -> Rule {
    Rule::Offset {
        base: Register::SP,
        offset: bytes + 16,
        lr: Slot::BelowCfa(1),
        fp: Slot::Same,
    }
}

/// Whether an instruction is padding, a return or a jump.
fn ends_function(word: Option<&u32>) -> bool {
    word.is_some_and(|&word| {
        matches!(word, 0 | NOP | RET) || word >> 26 == 0b00_0101 || word >> 10 == 0xd61f_0000 >> 10
    })
}
