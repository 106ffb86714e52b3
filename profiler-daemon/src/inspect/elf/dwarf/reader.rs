//! Finds the functions and lines at an address by parsing only the unit that has it. It also follows
//! what blazesym cannot: a split unit, a file shared by `dwz`, and C++ that has no mangled name.

use std::collections::HashMap;

use gimli::{AttributeValue, DwoId};

use super::calls::{Calls, InlinedCall};
use super::cpp;
use super::images::{Images, Position};
use super::units::{DebugEntry, Units};
use crate::inspect::spelling;

pub struct UnitReader<'a> {
    images: &'a Images,
    pub units: Units<'a>,
    /// Each split file's units by DWO id, with the offset of the unit that has that id.
    split: HashMap<DwoId, Option<(Units<'a>, usize)>>,
}

impl<'a> UnitReader<'a> {
    pub fn new(images: &'a Images) -> Option<Self> {
        Some(Self {
            images,
            units: Units::of(images)?,
            split: HashMap::new(),
        })
    }

    /// The function at an address, then those inlined there, outer to inner. Only the first can
    /// lack a name.
    pub fn positions(&mut self, address: u64) -> Option<Vec<Position>> {
        let unit = self.units.at(address)?;
        // A split unit counts files by the line table of its skeleton.
        let file = |number| (unit.file(number, &self.units.sections)).unwrap_or_default();
        let function = match unit.parsed.dwo_id {
            None => self.units.function(unit, address),
            Some(id) => {
                let open = || {
                    let mut files = self.images.split.iter();
                    let sections = files.find_map(|file| file.unit(id, &self.units.sections))?;
                    Units::split(sections, unit)
                };
                let split = self.split.entry(id).or_insert_with(open).as_ref();
                split.and_then(|(units, offset)| units.function(units.holding(*offset)?, address))
            }
        };
        let row = unit.sequence(address).and_then(|it| it.row(address));
        let mut positions = vec![Position::default()];
        if let Some(function) = function
            && let Some(calls) = Calls::of(&function)
        {
            let is_cpp = cpp::is_language_of(&function);
            let own = || name(&function, is_cpp).unwrap_or_default();
            positions[0]
                .function
                .clone_from(calls.name.get_or_init(own));
            for call in calls.at(address).into_iter().filter(|_| row.is_some()) {
                let describe = || describe(&function, call, is_cpp, file).unwrap_or_default();
                let (call, caller) = (call.position.get_or_init(describe), positions.last_mut()?);
                (caller.file, caller.line) = (call.file.clone(), call.line);
                // Past a function without a name, the next would seem to be called by the one before.
                if call.function.is_empty() {
                    return Some(positions);
                }
                positions.push(Position {
                    function: call.function.clone(),
                    ..Position::default()
                });
            }
        }
        if let Some((row, last)) = row.zip(positions.last_mut()) {
            (last.file, last.line) = (file(row.file.into()), row.line);
        }
        Some(positions)
    }
}

/// For [`InlinedCall::position`].
fn describe(
    function: &DebugEntry,
    call: &InlinedCall,
    is_cpp: bool,
    file: impl Fn(u64) -> String,
) -> Option<Position> {
    let call = function.in_unit(call.offset)?;
    Some(Position {
        function: name(&call, is_cpp).unwrap_or_default(),
        file: match call.raw.attr_value(gimli::DW_AT_call_file) {
            Some(AttributeValue::FileIndex(number)) => file(number),
            _ => String::new(),
        },
        line: call.number(gimli::DW_AT_call_line).unwrap_or(0) as u32,
        start_line: 0,
    })
}

fn name(function: &DebugEntry, is_cpp: bool) -> Option<String> {
    let demangled = function.symbol().map(spelling::demangle);
    let qualified = || is_cpp.then(|| cpp::name(function))?;
    let plain = || Some(function.origins().find_map(|entry| entry.name())?.into());
    demangled.or_else(qualified).or_else(plain)
}
