//! The two collections of a ReadyToRun image. Each gives the offsets of its elements in its section.

use super::numbers::{NumberReader, fixed};

/// An array with gaps: an index of blocks, each of which is a binary tree of 16 elements.
pub struct SparseArray<'a> {
    section: &'a [u8],
    start: usize,
    index_width: usize,
    pub length: u32,
}

impl<'a> SparseArray<'a> {
    pub fn new(section: &'a [u8]) -> Option<Self> {
        let (header, start) = number_at(section, 0)?;
        Some(Self {
            section,
            start,
            index_width: 1 << (header & 3).min(2),
            length: header >> 2,
        })
    }

    pub fn get(&self, index: u32) -> Option<usize> {
        (index < self.length).then_some(())?;
        let slot = self.start + index as usize / 16 * self.index_width;
        let mut at = self.start + fixed(self.section, slot, self.index_width)? as usize;
        for bit in [8, 4, 2, 1] {
            let (node, next) = number_at(self.section, at)?;
            at = match (node & 3, index & bit) {
                // A tree of one element.
                (0, _) => return (node >> 2 == index % 16).then_some(next),
                (1 | 3, 0) => next,
                (2 | 3, 1..) => at + (node >> 2) as usize,
                _ => return None,
            };
        }
        Some(at)
    }
}

/// A number, and the offset after it.
pub fn number_at(section: &[u8], offset: usize) -> Option<(u32, usize)> {
    let mut rest = NumberReader(section.get(offset..)?);
    Some((rest.native()?, section.len() - rest.0.len()))
}

/// All elements of a hash table. Its buckets lie end to end, and each entry is a byte of its hash and
/// the distance to its element.
pub fn hashed_elements(section: &[u8]) -> Option<impl Iterator<Item = usize>> {
    let (&header, table) = section.split_first()?;
    let (buckets, width) = (1_usize << (header >> 2).min(31), 1 << (header & 3).min(2));
    let [start, end] = [0, buckets].map(|bucket| fixed(table, bucket * width, width));
    let (start, end) = (start? as usize + 1, end? as usize + 1);
    let mut entries = NumberReader(section.get(start..end)?);
    Some(std::iter::from_fn(move || {
        entries.take(1)?;
        (end - entries.0.len()).checked_add_signed(entries.native_signed()? as isize)
    }))
}
