//! Finds code in a file that has no symbols, by what its unwind data describes and what it leaves out.

use std::ops::Range;

use super::frames::{Coverage, Frames};
use super::layout::Layout;

/// The most places that are tried.
const MAX_PROBES: usize = 1 << 14;

/// The addresses of the function that `.eh_frame` has at an address.
pub fn described_function(elf: &[u8], address: u64) -> Option<Range<u64>> {
    match Frames::eh_frame(&Layout::read(elf).ok()?, elf)?.locate(elf, address) {
        Coverage::Function(function) => Some(function.addresses),
        Coverage::Gap(_) => None,
    }
}

/// The offsets of the longest stretch of code that `.eh_frame` does not describe, if that has at
/// least so many bytes.
pub fn longest_bare_code(elf: &[u8], least: u64) -> Option<Range<u64>> {
    let layout = Layout::read(elf).ok()?;
    let frames = &Frames::eh_frame(&layout, elf)?;
    let gaps = layout.code.iter().flat_map(|segment| {
        let probes = segment.addresses().step_by(least as usize);
        probes.map(move |address| match frames.locate(elf, address) {
            Coverage::Gap(gap) => segment.at_addresses(gap),
            Coverage::Function(_) => None,
        })
    });
    // A segment of code may have constants too.
    let code = gaps.take(MAX_PROBES).flatten().filter_map(|gap| {
        let parts = layout
            .code_sections
            .iter()
            .filter_map(|it| it.at_addresses(gap.addresses()));
        parts.max_by_key(|part| part.size)
    });
    let longest = code.max_by_key(|part| part.size)?;
    (longest.size >= least).then(|| longest.offsets())
}
