//! What the compiler of rules needs of an instruction set.

use std::ops::Range;

use gimli::{CommonInformationEntry, EndianSlice, LittleEndian, UnwindSection, UnwindTableRow};

use super::layout::{Extent, Layout, Machine};
use super::spans::Spans;

/// How far either side of the code asked about is read, to find its functions' entries and exits.
const MARGIN: u64 = 64 << 10;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub trait Architecture {
    type Rule: Copy + PartialEq;
    type Derived: Analysis<Rule = Self::Rule>;

    /// The files that it has rules for.
    const MACHINE: Machine;
    const MISSING: Self::Rule;
    const UNSUPPORTED: Self::Rule;
    const OUTERMOST: Self::Rule;
    /// Every trampoline has one of these runs of bytes.
    const TRAMPOLINE_MARKS: &[&[u8]];

    fn pack(rule: Self::Rule) -> u64;

    /// The rule that says exactly what a row of DWARF call frame information says.
    fn translate<'a>(
        section: &impl UnwindSection<Reader<'a>>,
        cie: &CommonInformationEntry<Reader<'a>>,
        row: &UnwindTableRow<usize>,
    ) -> Self::Rule;

    /// Overrides the rules of those `wanted` addresses of a segment whose unwind data misleads.
    fn apply_idioms(
        file: &[u8],
        segment: Extent,
        wanted: Range<u64>,
        spans: &mut Spans<Self::Rule>,
    );

    /// Whether a function's code shows that one rule cannot be right for all of it.
    fn contradicts(_code: &[u8], _rule: Self::Rule) -> bool {
        false
    }

    /// The start and the usual name of code that functions return to although it never called
    /// them, if a frame at this index of a segment is in such code.
    fn trampoline(code: &[u8], at: usize) -> Option<(usize, &'static str)>;

    /// The rule in code that is taken to keep a frame pointer wherever it calls, given the derived one.
    /// That is generated code without a derived rule, and V8's builtins, whose callees pop arguments
    /// in a way that no analysis of one function can see.
    fn assuming_frame_pointer(derived: Self::Rule) -> Self::Rule;

    /// Whether the bytes are nothing but whole instructions of padding.
    fn is_padding(code: &[u8]) -> bool;
}

/// What the instructions in one window of code show. A wrong rule skips or invents callers unseen,
/// while a missing one marks the cut. So an instruction gets a rule only from a path that starts
/// at a known entry or that evidence confirms.
pub trait Analysis {
    type Rule;

    /// `symbols` are the sorted addresses of functions.
    fn new(layout: &Layout, file: &[u8], window: Extent, symbols: &[u64]) -> Self;

    /// Whether there is nothing to gain for the `wanted` addresses from analysing `window`.
    fn answers(&self, wanted: &Range<u64>, window: Extent) -> bool;

    /// Adds rules up to the address `end`. Padding gets the rule of the code that it leads to.
    fn compile(&self, end: u64, spans: &mut Spans<Self::Rule>);

    /// The addresses of each instruction that has a rule, in order, with a number for its function.
    fn instructions(&self) -> impl Iterator<Item = (Range<u64>, usize)>;

    /// The addresses of each function from the address `start` on, in order. A part that was
    /// placed apart from the rest counts as a function of its own, as it does in unwind data.
    fn functions(&self, start: u64) -> Vec<Range<u64>> {
        let mut functions: Vec<Range<u64>> = Vec::new();
        let mut current = None;
        for (addresses, function) in self.instructions().filter(|(at, _)| at.start >= start) {
            match functions.last_mut() {
                Some(last) if current == Some(function) => last.end = addresses.end,
                _ => functions.push(addresses),
            }
            current = Some(function);
        }
        functions
    }
}

/// How much of `code` to analyse for the `wanted` addresses.
pub fn window(code: Extent, wanted: Range<u64>) -> Extent {
    let addresses = wanted.start.saturating_sub(MARGIN)..wanted.end + MARGIN;
    code.at_addresses(addresses).unwrap_or(code)
}
