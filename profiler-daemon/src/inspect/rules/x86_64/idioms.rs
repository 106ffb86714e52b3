//! The few instruction sequences of C libraries and runtimes that switch stacks or are returned to
//! without a call. Their unwind data is absent or misleading, so these rules override all
//! others.

use std::ops::Range;

use profiler_common::x86_64::{Register, Rule, Saved, Slot};

use super::derive::{ENDBR64, starts_with_padding};
use crate::inspect::rules::layout::Extent;
use crate::inspect::rules::spans::Spans;

/// No idiom is longer.
const REACH: u64 = 64;

/// `mov rax, 15; syscall`, or with `eax`: rt_sigreturn.
const SIGRETURN: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// `pop rdx; mov eax, 58; syscall; push rdx; mov rdi, rax; jmp`
const MUSL_VFORK: &[u8] = b"\x5a\xb8\x3a\0\0\0\x0f\x05\x52\x48\x89\xc7\xe9";
/// glibc's `__start_context`: `mov rsp, rbx`, a load or a pop of `rdi`, `test rdi, rdi; jz; call`.
const START_CONTEXT: [&[u8]; 2] = [
    b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff\x74\x08\xe8",
    b"\x48\x89\xdc\x5f\x48\x85\xff\x74\x08\xe8",
];
pub const TRAMPOLINES: [&[u8]; 4] = [
    SIGRETURN[0],
    SIGRETURN[1],
    START_CONTEXT[0],
    START_CONTEXT[1],
];
/// The bytes after those, up to the `hlt` that ends it.
const START_CONTEXT_REST: usize = 13;
/// .NET's `OnHijackTripThread`: `push rax`, and then pushes of `rbp`, `rbx` and `r15` to `r12`.
const HIJACK: &[u8] = b"\x50\x55\x53\x41\x57\x41\x56\x41\x55\x41\x54";

pub const AT_ENTRY: Rule = Rule::Offset {
    base: Register::SP,
    offset: 8,
    saved: Saved::NONE,
};

/// Overrides the rules of the `wanted` addresses of a segment.
pub fn apply(file: &[u8], segment: Extent, wanted: Range<u64>, spans: &mut Spans<Rule>) {
    let Some(near) = segment.at_addresses(wanted.start.saturating_sub(REACH)..wanted.end + REACH)
    else {
        return;
    };
    let code = near.bytes(file);
    let mut set = |bytes: Range<usize>, rule| {
        spans.replace(
            near.address + bytes.start as u64..near.address + bytes.end as u64,
            rule,
        );
    };
    for at in 0..code.len() {
        match code[at..] {
            [0x48, 0xc7, 0xc0, 15, ..] | [0xb8, 15, ..] => {
                if let Some(bytes) = sigreturn(code, at) {
                    returned_to(code, bytes, Rule::Signal, &mut set);
                }
            }

            // glibc's clone and clone3: `mov eax, 56 or 435; syscall; test; jl; jz; ret`.
            [0xb8, 0x38, 0, 0, 0, ref rest @ ..] | [0xb8, 0xb3, 1, 0, 0, ref rest @ ..] => {
                let length = match rest.strip_prefix(b"\x0f\x05\x48\x85\xc0") {
                    Some([0x7c, _, 0x74, 0x01, 0xc3, ..]) => 15,
                    Some([0x0f, 0x8c, _, _, _, _, 0x74, 0x01, 0xc3, ..]) => 19,
                    _ => continue,
                };
                set(at + 5..at + 7, AT_ENTRY);
                set(at + 7..at + length, Rule::Clone);
            }

            // musl's __clone: `xor eax, eax; mov al, 56`, the arguments, then `syscall; test; jnz`
            // over the new thread's code, which opens with `xor ebp, ebp`.
            [0x31, 0xc0, 0xb0, 56, ref rest @ ..] => {
                if let Some([0x0f, 0x05, 0x85, 0xc0, 0x75, child @ 0..20, 0x31, 0xed, ..]) =
                    rest.get(31..)
                {
                    let parent = at + 41 + usize::from(*child);
                    set(at..at + 37, AT_ENTRY);
                    set(at + 37..at + 41, Rule::Clone);
                    set(at + 41..parent, Rule::Outermost);
                    set(parent..parent + 1, AT_ENTRY);
                }
            }

            [0x5a, ..] if code[at..].starts_with(MUSL_VFORK) => {
                set(at..at + MUSL_VFORK.len() + 4, AT_ENTRY);
                if let Some(register) = Register::from_dwarf(gimli::X86_64::RDX.0) {
                    let offset = 0;
                    set(at + 1..at + 9, Rule::ReturnInRegister { register, offset });
                }
            }

            [0x48, 0x89, 0xdc, ..] => {
                if let Some(opening) = START_CONTEXT.iter().find(|it| code[at..].starts_with(it)) {
                    let end = at + opening.len() + START_CONTEXT_REST;
                    returned_to(code, at..end, Rule::Outermost, &mut set);
                }
            }

            [0x50, 0x55, ..] if code[at..].starts_with(HIJACK) => {
                if let Some((call, rule)) = hijacked_return(&code[at..]) {
                    set(at + call..at + call + 5, rule);
                }
            }

            // Boost.Context's start of a stack, which PHP's fibers have too: `push rbp; jmp rbx`, and then
            // `xor rdi, rdi; call _exit`, which is what it has pushed.
            [0x55, 0xff, 0xe3, ref rest @ ..] => {
                let finish = rest.strip_prefix(ENDBR64).unwrap_or(rest);
                if finish.starts_with(b"\x48\x31\xff\xe8") {
                    set(at..code.len() - finish.len() + 8, Rule::Outermost);
                }
            }
            // The same with a shadow stack: a call past `jmp rbp`, to `jmp rbx`.
            [0xe8, 2, 0, 0, 0, 0xff, 0xe5, 0xff, 0xe3, ..] => set(at..at + 9, Rule::Outermost),

            // Go's goexit, which every goroutine returns to: a whole function of `nop; call; nop`.
            [0xcc, 0x90, 0xe8, _, _, _, _, 0x90, 0xcc, ..] => set(at + 1..at + 8, Rule::Outermost),
            _ => {}
        }
    }
}

pub fn trampoline(code: &[u8], at: usize) -> Option<(usize, &'static str)> {
    let mut starts = at.saturating_sub(SIGRETURN[0].len())..=at + ENDBR64.len();
    let signal = starts.find_map(|start| {
        let end = sigreturn(code, start)?.end;
        let start = code[..start]
            .strip_suffix(ENDBR64)
            .map_or(start, <[u8]>::len);
        (start..end).contains(&at).then_some(start)
    });
    if let Some(start) = signal {
        return Some((start, "__restore_rt"));
    }
    // A caller's frame is at the byte before its return address.
    let (&before, rest) = code.get(at..)?.split_first()?;
    let rest = rest.strip_prefix(ENDBR64).unwrap_or(rest);
    let follows = START_CONTEXT.iter().any(|it| rest.starts_with(it));
    (follows && before != 0xc3).then_some((at + 1, "__start_context"))
}

/// To stop a thread for its collector, .NET has a method return to this code. The function that it
/// calls puts the real return address into the word that was pushed first. Returns where that call is.
fn hijacked_return(code: &[u8]) -> Option<(usize, Rule)> {
    let results = code[HIJACK.len()..]
        .iter()
        .take(3)
        .take_while(|it| matches!(it, 0x50..=0x52))
        .count();
    // `mov rdi, rsp; lea rsp, [rsp - N]`, two stores of 11 bytes, and the call.
    let rest = code[HIJACK.len() + results..].strip_prefix(b"\x48\x89\xe7\x48\x8d\x64\x24")?;
    (*rest.get(12)? == 0xe8).then_some(())?;
    let rule = Rule::Offset {
        base: Register::SP,
        offset: 8 * (7 + results as i32) - i32::from(rest[0] as i8),
        saved: Saved {
            bp: Slot::BelowCfa(2),
            bx: Slot::BelowCfa(3),
        },
    };
    Some((code.len() - rest.len() + 12, rule.or_unsupported()))
}

/// The bytes of a signal trampoline, if one starts here.
fn sigreturn(code: &[u8], start: usize) -> Option<Range<usize>> {
    let rest = code.get(start..)?;
    let end = start + SIGRETURN.iter().find(|it| rest.starts_with(it))?.len();
    // While the kernel runs the system call, `rip` is already past it.
    Some(start..end + usize::from(starts_with_padding(&code[end..])))
}

/// Code whose own address is used as a return address, so a walk looks up the byte before it.
fn returned_to(
    code: &[u8],
    bytes: Range<usize>,
    rule: Rule,
    set: &mut impl FnMut(Range<usize>, Rule),
) {
    let before = &code[..bytes.start];
    let before = before.strip_suffix(ENDBR64).unwrap_or(before);
    let start = before.len();
    set(start..bytes.end, rule);
    match before.last() {
        // That may be another function's `ret`, and no one rule is right for both.
        Some(0xc3) => set(start - 1..start, Rule::Missing),
        Some(_) => set(start - 1..start, rule),
        None => {}
    }
}
