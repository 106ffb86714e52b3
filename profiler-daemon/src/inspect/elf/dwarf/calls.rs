//! The calls that are inlined in one function.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use super::images::Position;
use super::units::DebugEntry;

pub struct InlinedCall {
    /// Of its entry, within the unit.
    pub offset: usize,
    /// How many inlined calls it lies in.
    depth: usize,
    pub ranges: Vec<Range<u64>>,
    /// The callee's name, with the file and line of the call, once those have been worked out.
    pub position: OnceCell<Position>,
}

pub struct Calls {
    /// The function's own name, once it has been worked out.
    pub name: OnceCell<String>,
    /// Each is followed by those that lie in it.
    pub all: Vec<InlinedCall>,
}

impl Calls {
    /// Those of the unit's last function are kept, as its addresses are looked up one after another.
    pub fn of(function: &DebugEntry) -> Option<Rc<Self>> {
        let mut last = function.unit.calls.borrow_mut();
        if last.as_ref().is_none_or(|it| it.0 != function.offset()) {
            *last = Some((function.offset(), Self::read(function)?.into()));
        }
        last.as_ref().map(|it| Rc::clone(&it.1))
    }

    fn read(function: &DebugEntry) -> Option<Self> {
        let start = Some(function.raw.offset());
        let mut entries = function.unit.parsed.entries_raw(start).ok()?;
        // The levels of the calls that have not ended, and of a function within this one.
        let (mut all, mut open, mut nested) = (Vec::new(), Vec::new(), None);
        loop {
            let (offset, level) = (entries.next_offset().0, entries.next_depth());
            while open.pop_if(|it| *it >= level).is_some() {}
            nested.take_if(|it| *it >= level);
            if let Some(form) = entries.read_abbreviation().ok()? {
                entries.skip_attributes(form.attributes()).ok()?;
                match form.tag() {
                    _ if nested.is_some() => {}
                    gimli::DW_TAG_subprogram if level > 0 => nested = Some(level),
                    gimli::DW_TAG_inlined_subroutine => {
                        all.push(InlinedCall {
                            offset,
                            depth: open.len(),
                            ranges: function.in_unit(offset)?.ranges().collect(),
                            position: OnceCell::new(),
                        });
                        open.push(level);
                    }
                    _ => {}
                }
            }
            if entries.next_depth() <= 0 {
                let name = OnceCell::new();
                return Some(Self { name, all });
            }
        }
    }

    /// Those at an address, outer to inner.
    pub fn at(&self, address: u64) -> Vec<&InlinedCall> {
        let mut found = Vec::new();
        for call in &self.all {
            if call.depth < found.len() {
                break;
            }
            if call.depth == found.len() && call.ranges.iter().any(|it| it.contains(&address)) {
                found.push(call);
            }
        }
        found
    }
}
