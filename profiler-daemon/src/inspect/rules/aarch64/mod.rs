//! The rules of arm64 code.

pub mod derive;
mod idioms;
#[cfg(all(test, feature = "kernel"))]
mod tests;
mod translate;

use std::ops::Range;

use gimli::{CommonInformationEntry, UnwindSection, UnwindTableRow};
use profiler_common::aarch64::Rule;

use super::architecture::Architecture;
use super::architecture::Reader;
use super::layout::{Extent, Machine};
use super::spans::Spans;

pub struct Aarch64;

impl Architecture for Aarch64 {
    type Rule = Rule;
    type Derived = derive::Derived;

    const MACHINE: Machine = Machine::Aarch64;
    const MISSING: Rule = Rule::Missing;
    const UNSUPPORTED: Rule = Rule::Unsupported;
    const OUTERMOST: Rule = Rule::Outermost;
    const TRAMPOLINE_MARKS: &[&[u8]] = &[&idioms::SIGRETURN.to_le_bytes()];

    fn pack(rule: Rule) -> u64 {
        rule.pack()
    }

    fn translate<'a>(
        _section: &impl UnwindSection<Reader<'a>>,
        cie: &CommonInformationEntry<Reader<'a>>,
        row: &UnwindTableRow<usize>,
    ) -> Rule {
        translate::rule(cie, row)
    }

    fn apply_idioms(file: &[u8], segment: Extent, wanted: Range<u64>, spans: &mut Spans<Rule>) {
        idioms::apply(file, segment, wanted, spans);
    }

    fn trampoline(code: &[u8], at: usize) -> Option<(usize, &'static str)> {
        idioms::trampoline(code, at)
    }

    fn assuming_frame_pointer(_derived: Rule) -> Rule {
        Rule::FramePointer
    }

    fn is_padding(code: &[u8]) -> bool {
        derive::is_padding(code)
    }
}
