//! Files that are truncated, corrupt or made to be slow.

use profiler_common::page::PAGE_BYTES;
use profiler_common::x86_64::Rule;

use super::generated::file_with;
use super::{Binary, Workshop, assert_well_formed, from_sp};
use crate::inspect::rules::{MAX_ENTRY_BYTES_PER_PAGE, RuleCompiler};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }
}

/// Asks everything of a file, and says whether it passed for ELF.
fn exercise(bytes: &[u8], debug: &[u8]) -> bool {
    let Ok(mut unwinder) = RuleCompiler::new(bytes) else {
        return false;
    };
    let size = bytes.len() as u32;
    for page in 0..=size / PAGE_BYTES + 1 {
        assert_well_formed(&unwinder.page(bytes, Some(debug), page).unwrap());
    }
    for offset in (0..size).step_by(199).chain([u32::MAX]) {
        assert!(
            unwinder
                .function(bytes, offset)
                .map(|it| it.start)
                .is_none_or(|start| start <= offset)
        );
    }
    true
}

fn mutate(rounds: usize, seed: u64) {
    let workshop = Workshop::new();
    // Packed tightly, so that most mutations hit something that is read.
    let gcc = "gcc -O2 -Wl,-z,noseparate-code,-z,norelro -o out";
    let originals = [
        "-s -DREALIGN program.c",
        "-s -Wl,--no-eh-frame-hdr program.c",
        "-fno-asynchronous-unwind-tables program.c",
        "-fno-asynchronous-unwind-tables -g1 program.c",
        "-fno-asynchronous-unwind-tables -g1 -gz program.c",
        "-shared -nostdlib -Wl,-e,_start handwritten.s",
    ]
    .map(|flags| workshop.make(&format!("{gcc} {flags}")).bytes);
    let mut random = Random(seed);
    let mut accepted = 0;
    for _ in 0..rounds {
        let original = &originals[random.below(originals.len())];
        let mut bytes = original.clone();
        for _ in 0..1 << random.below(7) {
            let reach = if random.below(8) == 0 {
                800
            } else {
                bytes.len() - 16
            };
            let (at, from) = (random.below(reach), random.below(bytes.len() - 16));
            match random.below(5) {
                0 => {
                    bytes[at..][..1 << random.below(4)].fill([0, 0x7f, 0x80, 0xff][random.below(4)])
                }
                1 => bytes.copy_within(from..from + 16, at),
                2 => bytes[at] ^= 1 << random.below(8),
                _ => bytes[at] = random.below(256) as u8,
            }
        }
        if random.below(10) == 0 {
            bytes.truncate(random.below(bytes.len()));
        }
        accepted += usize::from(exercise(
            &bytes,
            if random.below(2) == 0 {
                original
            } else {
                &bytes
            },
        ));
    }
    assert!(accepted > rounds / 2, "only {accepted} files were read");
}

#[test]
fn corrupt_files_cause_no_panic() {
    mutate(600, 1);
}

#[test]
fn other_files_are_refused() {
    for bytes in [
        &b""[..],
        b"#!/bin/sh\necho this is a script\n",
        b"\x7fELF\x02\x01\x01",
    ] {
        assert!(RuleCompiler::new(bytes).is_err());
    }
}

#[test]
fn a_page_past_4_gib_is_refused() {
    let Binary {
        bytes,
        mut unwinder,
        ..
    } = Binary::new(file_with(&[]));
    assert!(unwinder.page(&bytes, None, u32::MAX / PAGE_BYTES).is_ok());
    assert!(
        unwinder
            .page(&bytes, None, u32::MAX / PAGE_BYTES + 1)
            .is_err()
    );
}

#[test]
fn an_enormous_entry_costs_only_its_function() {
    let nops = vec![0; MAX_ENTRY_BYTES_PER_PAGE];
    let mut binary = Binary::new(file_with(&[nops, Vec::new()]));
    assert_eq!(binary.rule(0x40_3f80), Rule::Unsupported);
    assert_eq!(binary.rule(0x40_3f80 + 100), from_sp(8));
}

#[test]
fn code_made_to_be_slow_is_analysed_to_an_end() {
    // Each makes every block a long way from its verdict, or every byte a block or an idiom.
    let patterns: [&[u8]; 5] = [
        b"\xff\xd0",
        b"\x50\xff\xd0\x74\x00",
        b"\xff\xe0\x90",
        b"\xff\xd0\x90\x90\x90\x90\x90\x90",
        b"\xb8\x0f\0\0\0\x0f\x05\xc3",
    ];
    for pattern in patterns {
        let mut bytes = file_with(&[]);
        for (byte, &new) in bytes[0x400..].iter_mut().zip(pattern.iter().cycle()) {
            *byte = new;
        }
        assert!(exercise(&bytes, &[]));
    }
}
