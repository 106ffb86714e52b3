//! The rules of x86-64 code.

mod derive;
mod idioms;
#[cfg(test)]
mod tests;
mod translate;

use std::ops::Range;

use gimli::{CommonInformationEntry, UnwindSection, UnwindTableRow};
use profiler_common::x86_64::{Register, Rule, Slot};

use super::architecture::Architecture;
use super::architecture::Reader;
use super::layout::{Extent, Machine};
use super::spans::Spans;

pub struct X86_64;

impl Architecture for X86_64 {
    type Rule = Rule;
    type Derived = derive::Derived;

    const MACHINE: Machine = Machine::X86_64;
    const MISSING: Rule = Rule::Missing;
    const UNSUPPORTED: Rule = Rule::Unsupported;
    const OUTERMOST: Rule = Rule::Outermost;
    const TRAMPOLINE_MARKS: &[&[u8]] = &idioms::TRAMPOLINES;

    fn pack(rule: Rule) -> u64 {
        rule.pack()
    }

    fn translate<'a>(
        section: &impl UnwindSection<Reader<'a>>,
        cie: &CommonInformationEntry<Reader<'a>>,
        row: &UnwindTableRow<usize>,
    ) -> Rule {
        translate::rule(section, cie, row)
    }

    fn apply_idioms(file: &[u8], segment: Extent, wanted: Range<u64>, spans: &mut Spans<Rule>) {
        idioms::apply(file, segment, wanted, spans);
    }

    fn contradicts(code: &[u8], rule: Rule) -> bool {
        rule == idioms::AT_ENTRY && derive::builds_frame(code)
    }

    fn trampoline(code: &[u8], at: usize) -> Option<(usize, &'static str)> {
        idioms::trampoline(code, at)
    }

    fn assuming_frame_pointer(derived: Rule) -> Rule {
        match derived {
            // It has no frame here, so `rbp` would skip its caller.
            Rule::Offset { base, saved, .. } if base == Register::SP && saved.bp == Slot::Same => {
                derived
            }
            _ => Rule::FramePointer,
        }
    }

    fn is_padding(code: &[u8]) -> bool {
        derive::is_padding(code)
    }
}
