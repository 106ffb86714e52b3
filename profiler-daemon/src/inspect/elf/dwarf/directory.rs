//! Where a file's units are, and which code each describes. It takes a pass over all of them to find
//! out, and a few words each to keep, so it is the one thing that outlasts a request.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::DebugInfoOffset;

use super::units::{Bytes, Sections};
use crate::inspect::elf::Image;

const BYTES_BETWEEN_RELEASES: usize = 512 << 10;

/// Ranges of code, each with an offset in `.debug_info`.
#[derive(Default)]
pub struct CodeRanges(Vec<(Range<u64>, usize)>);

impl CodeRanges {
    pub fn add(&mut self, range: gimli::Range, offset: usize) {
        // Linkers leave the entries of discarded functions in place, at address 0.
        if range.begin != 0 && range.begin < range.end {
            self.0.push((range.begin..range.end, offset));
        }
    }

    pub fn sorted(mut self) -> Self {
        self.0.sort_unstable_by_key(|(range, _)| range.start);
        self.0.shrink_to_fit();
        self
    }

    pub fn find(&self, address: u64) -> Option<usize> {
        let next = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, offset) = self.0[..next].last()?;
        range.contains(&address).then_some(*offset)
    }
}

pub struct Directory {
    /// The offset of each unit, in order.
    pub starts: Vec<usize>,
    /// From `.debug_aranges`, which only some compilers write.
    listed: CodeRanges,
    /// From the units themselves, for an address that it does not list.
    declared: OnceCell<CodeRanges>,
}

impl Directory {
    /// `image` holds the sections, unless they are a split unit's.
    pub fn read(sections: &Sections, image: Option<&Image>) -> Self {
        let (mut headers, mut starts) = (sections.units(), Vec::new());
        let mut release = releasing(image);
        while let Ok(Some(header)) = headers.next() {
            starts.push(header.offset().0);
            release(header.offset().0);
        }
        let (mut headers, mut listed) = (sections.debug_aranges.headers(), CodeRanges::default());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                listed.add(entry.range(), header.debug_info_offset().0);
            }
        }
        Self {
            starts,
            listed: listed.sorted(),
            declared: OnceCell::new(),
        }
    }

    pub fn lists_ranges(&self) -> bool {
        !self.listed.0.is_empty()
    }

    /// The offset of the unit that describes the code at an address.
    pub fn find(&self, address: u64, sections: &Sections, image: Option<&Image>) -> Option<usize> {
        let declared = || self.declared.get_or_init(|| self.declare(sections, image));
        (self.listed.find(address)).or_else(|| declared().find(address))
    }

    fn declare(&self, sections: &Sections, image: Option<&Image>) -> CodeRanges {
        let (mut addresses, mut release) = (CodeRanges::default(), releasing(image));
        for &offset in &self.starts {
            let ranges = parse(sections, offset).and_then(|unit| sections.unit_ranges(&unit).ok());
            each(ranges).for_each(|range| addresses.add(range, offset));
            release(offset);
        }
        addresses.sorted()
    }
}

/// For a pass over the units, whose headers lie in nearly every page. It takes their offsets.
fn releasing(image: Option<&Image>) -> impl FnMut(usize) {
    let mut released = 0;
    move |offset| {
        if offset > released + BYTES_BETWEEN_RELEASES {
            image.inspect(|image| image.release_pages());
            released = offset;
        }
    }
}

pub fn parse<'a>(sections: &Sections<'a>, offset: usize) -> Option<gimli::Unit<Bytes<'a>>> {
    let header = sections.unit_header(DebugInfoOffset(offset)).ok()?;
    sections.unit(header).ok()
}

pub fn each(mut ranges: Option<gimli::RangeIter<Bytes>>) -> impl Iterator<Item = gimli::Range> {
    std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
}
