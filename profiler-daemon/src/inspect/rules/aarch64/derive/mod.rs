//! Derives rules from the instructions, for arm64 code that has no unwind data.

mod decode;
mod search;
mod state;

use std::ops::Range;

use profiler_common::aarch64::Rule;

use crate::inspect::rules::architecture::Analysis;
use crate::inspect::rules::layout::{Extent, Layout};
use crate::inspect::rules::spans::Spans;
use decode::Step;
pub use decode::{NOP, instructions, is_padding};
use search::Fact;

/// The analysis of one window of code. Step `n` is the instruction `4 * n` bytes into it.
pub struct Derived {
    start: u64,
    steps: Vec<Step>,
    facts: Vec<Option<Fact>>,
}

impl Derived {
    fn address(&self, step: usize) -> u64 {
        self.start + 4 * step as u64
    }

    /// The steps that these addresses touch.
    fn steps_at(&self, addresses: Range<u64>) -> Range<usize> {
        let bytes = |address: u64| address.saturating_sub(self.start) as usize;
        bytes(addresses.start) / 4..bytes(addresses.end).div_ceil(4).min(self.steps.len())
    }
}

impl Analysis for Derived {
    type Rule = Rule;

    fn new(layout: &Layout, file: &[u8], window: Extent, symbols: &[u64]) -> Self {
        let start = window.address.next_multiple_of(4);
        let aligned = window.at_addresses(start..u64::MAX);
        let code = aligned.map_or(&[][..], |aligned| aligned.bytes(file));
        let mut steps = decode::sweep(code);
        let step_at = |address: u64| {
            let bytes = usize::try_from(address.checked_sub(start)?).ok()?;
            (bytes % 4 == 0 && bytes / 4 < code.len() / 4).then_some(bytes / 4)
        };
        let later = &symbols[symbols.partition_point(|&symbol| symbol < start)..];
        let inside = later.iter().take_while(|&&at| at < window.addresses().end);
        for step in inside.filter_map(|&symbol| step_at(symbol)) {
            steps[step].is_entry = true;
        }
        let entry_point = step_at(layout.entry)
            .filter(|&step| layout.is_program || reads_initial_stack(&code[4 * step..]));
        let facts = search::facts(&steps, entry_point);
        Self {
            start,
            steps,
            facts,
        }
    }

    fn answers(&self, wanted: &Range<u64>, window: Extent) -> bool {
        let end = self.address(self.steps.len());
        let covers = |addresses: &Range<u64>| self.start <= addresses.start && addresses.end <= end;
        let is_settled = |step: usize| self.facts[step].is_some() || self.steps[step].is_padding;
        covers(&window.addresses())
            || (covers(wanted) && self.steps_at(wanted.clone()).all(is_settled))
    }

    fn compile(&self, end: u64, spans: &mut Spans<Rule>) {
        spans.extend_to(self.start.min(end), Rule::Missing);
        for step in self.steps_at(spans.end()..end) {
            let rule = self.facts[step].map(|fact| fact.state.rule());
            if rule.is_some() || !self.steps[step].is_padding {
                let next = self.address(step + 1).min(end);
                spans.extend_to(next, rule.unwrap_or(Rule::Missing));
            }
        }
    }

    fn instructions(&self) -> impl Iterator<Item = (Range<u64>, usize)> {
        self.facts.iter().enumerate().filter_map(|(step, fact)| {
            let addresses = self.address(step)..self.address(step + 1);
            Some((addresses, fact.as_ref()?.function))
        })
    }
}

/// Whether code opens as a dynamic loader does, with `mov x0, sp`. Other libraries often name the
/// start of `.text` as their entry point, though nothing enters there.
fn reads_initial_stack(code: &[u8]) -> bool {
    instructions(code).take(5).any(|word| word == 0x9100_03e0)
}

#[test]
fn a_frame_may_be_popped_without_loading_a_link_register_that_nothing_has_written() {
    use profiler_common::aarch64::{Register, Slot};

    // stp x29, x30, [sp, -16]!; mov x29, sp; BODY; ldr x29, [sp], 16; ret
    let rules = |body: u32| {
        let words = [0xa9bf_7bfd, 0x9100_03fd, body, 0xf841_07fd, 0xd65f_03c0];
        let facts = search::facts(
            &decode::sweep(words.map(u32::to_le_bytes).as_flattened()),
            None,
        );
        Vec::from_iter(facts.iter().map(|fact| Some(fact.as_ref()?.state.rule())))
    };
    // add x0, x0, 1, or else mov x30, x0
    let (of_add, of_write) = (rules(0x9100_0400), rules(0xaa00_03fe));
    assert!(matches!(
        of_add[2],
        Some(Rule::Offset { base: Register::FP, offset: 16, lr, .. }) if lr == Slot::at(-8, 16)
    ));
    assert_eq!([of_add[0], of_add[4]], [Some(Rule::AT_ENTRY); 2]);
    assert_eq!(of_write[3], None);
}
