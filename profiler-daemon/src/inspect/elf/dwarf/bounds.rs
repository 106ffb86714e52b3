//! Finds the addresses at which the line or the inlined functions can change, so that the code
//! between two of them is looked up once.

use std::ops::Range;

use super::calls::Calls;
use super::units::{DwarfUnit, Units};

/// The ascending bounds of the part of `within` that belongs with `address`, from its start to its
/// end. That part lies in one sequence of lines, and in one piece of a function.
pub fn around<'a>(
    units: &Units<'a>,
    unit: &DwarfUnit<'a>,
    address: u64,
    mut within: Range<u64>,
) -> Option<Vec<u64>> {
    let mut narrow = |to: Range<u64>| within = within.start.max(to.start)..within.end.min(to.end);
    let sequence = unit.sequence(address)?;
    let mut bounds = Vec::from_iter(sequence.0.iter().map(|row| row.address));
    narrow(sequence.addresses());
    if let Some(function) = units.function(unit, address) {
        narrow(function.ranges().find(|it| it.contains(&address))?);
        let calls = Calls::of(&function)?;
        let ranges = calls.all.iter().flat_map(|call| &call.ranges);
        bounds.extend(ranges.flat_map(|range| [range.start, range.end]));
    }
    bounds.retain(|bound| within.contains(bound));
    bounds.extend([within.start, within.end]);
    bounds.sort_unstable();
    bounds.dedup();
    Some(bounds)
}
