//! This machine's C library and loader.

use std::collections::HashMap;
use std::process::Command;

use iced_x86::Mnemonic;
use object::Object;
use profiler_common::x86_64::{Register, Rule, Slot};

use super::{Binary, frame, from_sp, run, system_library};

const REGISTERS: [&str; 16] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

fn register(name: &str) -> Register {
    Register::from_dwarf(REGISTERS.iter().position(|&it| it == name).unwrap() as u16).unwrap()
}

/// Whether a rule says what a row of `readelf` does, given as a cell for each column.
fn agrees(rule: Rule, row: &HashMap<&str, &str>) -> bool {
    let slot = |name| match row.get(name).copied() {
        None | Some("u" | "s") => Slot::Same,
        Some(cell) => cell
            .strip_prefix('c')
            .map_or(Slot::Lost, |n| Slot::at_cfa(n.parse().unwrap())),
    };
    let sets_sp = row.get("rsp").is_some_and(|&cell| cell != "u");
    let Some(sign) = row["CFA"].find(['+', '-']) else {
        // `readelf` prints every expression as `exp`.
        return matches!(rule, Rule::Plt { .. } | Rule::Deref { .. } | Rule::Signal);
    };
    let (base, offset) = row["CFA"].split_at(sign);
    let (base, offset) = (register(base), offset.parse().unwrap());
    rule == match row["ra"] {
        "u" => Rule::Outermost,
        _ if sets_sp => Rule::Unsupported,
        "c-8" => frame(base, offset, slot("rbp"), slot("rbx")),
        cell if cell.starts_with('r') && base == Register::SP => Rule::ReturnInRegister {
            register: Register::from_dwarf(cell[1..].parse().unwrap()).unwrap(),
            offset,
        },
        _ => Rule::Unsupported,
    }
}

#[test]
fn every_row_of_libc_agrees_with_readelf() {
    let path = system_library("libc.so.6");
    let mut libc = Binary::open(&path);
    let listing = run(Command::new("readelf")
        .args(["-wN", "--debug-dump=frames-interp"])
        .arg(&path));
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    // Its unwind data describes a caller that it does not have.
    let context_start = context_start(&libc);
    let entry_point = libc.object().entry();
    let mut compared = 0;
    for entry in listing.split("\n\n") {
        let mut lines = entry.trim().lines();
        let Some((_, range)) = lines.next().and_then(|line| line.split_once(" pc=")) else {
            continue;
        };
        let (start, end) = range
            .split_once("..")
            .map(|(a, b)| (hex(a), hex(b)))
            .unwrap();
        if [context_start, entry_point].contains(&start) {
            continue;
        }
        let columns: Vec<_> = lines
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        let cells = |line| str::split_whitespace(line).filter(|cell| !cell.starts_with('('));
        let rows: Vec<HashMap<_, _>> = lines
            .map(|line| columns.iter().copied().zip(cells(line)).collect())
            .collect();
        for (index, row) in rows.iter().enumerate() {
            let next = rows.get(index + 1).map_or(end, |next| hex(next["LOC"]));
            let addresses = hex(row["LOC"])..next.min(end);
            for address in addresses.clone().next().into_iter().chain(addresses.last()) {
                let rule = libc.rule(address);
                assert!(agrees(rule, row), "{address:x}: {rule:?} against {row:?}");
            }
            compared += 1;
        }
    }
    assert!(compared > 10_000, "only {compared} rows");
}

/// The code that `makecontext` makes a function return to, found by the `lea` that names it.
fn context_start(libc: &Binary) -> u64 {
    let start = libc.symbol("makecontext");
    let text = libc.section(".text");
    let leas = libc.instructions(start..start + 400).into_iter();
    leas.filter(|it| it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand())
        .map(|it| it.ip_rel_memory_address())
        .find(|address| text.contains(address))
        .unwrap()
}

fn after_system_call(libc: &Binary, function: &str) -> u64 {
    let start = libc.symbol(function);
    let mut instructions = libc.instructions(start..start + 200).into_iter();
    instructions
        .find(|it| it.mnemonic() == Mnemonic::Syscall)
        .unwrap()
        .next_ip()
}

#[test]
fn threads_children_and_coroutines_have_their_rules() {
    let mut libc = Binary::open(system_library("libc.so.6"));
    let clone = after_system_call(&libc, "clone");
    assert_eq!(
        [libc.rule(clone - 2), libc.rule(clone)],
        [from_sp(8), Rule::Clone]
    );
    let vfork = Rule::ReturnInRegister {
        register: register("rdi"),
        offset: 0,
    };
    assert_eq!(libc.rule(after_system_call(&libc, "vfork")), vfork);
    let start = context_start(&libc);
    assert_eq!(
        [libc.rule(start - 1), libc.rule(start)],
        [Rule::Outermost; 2]
    );
}

#[test]
fn the_signal_trampoline_covers_the_bytes_either_side() {
    let mut libc = Binary::open(system_library("libc.so.6"));
    let code = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    let text = libc.section(".text");
    let mut windows = libc.bytes[libc.offset(text.start) as usize..].windows(code.len());
    let start = text.start + windows.position(|window| window == code).unwrap() as u64;
    for address in start - 1..=start + code.len() as u64 {
        assert_eq!(libc.rule(address), Rule::Signal);
    }
}

#[test]
fn the_loader_is_outermost_until_it_enters_the_program() {
    let mut loader = Binary::open(system_library("ld-linux-x86-64.so.2"));
    let entry = loader.object().entry();
    let instructions = loader.instructions(entry..entry + 200);
    let jump = instructions
        .iter()
        .position(|it| it.is_jmp_near_indirect())
        .unwrap();
    for instruction in &instructions[..=jump] {
        assert_eq!(loader.rule(instruction.ip()), Rule::Outermost);
    }
    assert_eq!(loader.rule(instructions[jump + 1].ip()), from_sp(8));
}

#[test]
fn the_lazy_binder_is_found_through_rbx() {
    let mut loader = Binary::open(system_library("ld-linux-x86-64.so.2"));
    let instructions = loader.instructions(loader.section(".text"));
    let save = instructions
        .iter()
        .find(|it| it.mnemonic() == Mnemonic::Xsavec)
        .unwrap();
    assert_eq!(
        loader.rule(save.ip()),
        frame(Register::BX, 32, Slot::Same, Slot::BelowCfa(4))
    );
}
