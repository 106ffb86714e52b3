//! Finds the line of a position in an instruction sequence.
//!
//! A sequence has an entry wherever its line or its events change, and an index that tells how many
//! entries start at or before each position.

use crate::inspect::number;

const ENTRY_BYTES: usize = 12;
/// For the first positions, each word of the index has nine such counts, of 7 bits.
const COUNTED_POSITIONS: usize = 54;
/// Then each block has the count before it, a word that we do not need, and a bit for each position.
const BLOCK_POSITIONS: usize = 512;
const BLOCK_BYTES: usize = 80;

/// Nothing if it has none, or the tables end first.
pub fn line_of(entries: &[u8], index: &[u8], position: u32) -> Option<u32> {
    let entry = match entries.len() {
        ENTRY_BYTES => 0,
        _ => rank(index, position as usize)?.checked_sub(1)?,
    };
    let line = entries.get(entry * ENTRY_BYTES..)?.first_chunk()?;
    i32::from_le_bytes(*line).try_into().ok()
}

fn rank(index: &[u8], position: usize) -> Option<usize> {
    let Some(further) = position.checked_sub(COUNTED_POSITIONS) else {
        let word = number(index.chunks_exact(8).nth(position / 9)?);
        return Some((word >> (position % 9 * 7) & 0x7f) as usize);
    };
    let mut blocks = index
        .get(COUNTED_POSITIONS / 9 * 8..)?
        .chunks_exact(BLOCK_BYTES);
    let block = blocks.nth(further / BLOCK_POSITIONS)?;
    let is_set = |bit: &usize| block[16 + bit / 8] >> (bit % 8) & 1 != 0;
    Some(number(&block[..4]) as usize + (0..=further % BLOCK_POSITIONS).filter(is_set).count())
}

#[test]
fn a_position_has_the_line_of_the_last_entry_that_starts_at_or_before_it() {
    // Entries start at 0, 10, 60 and 600.
    let entries = [11, 12, 13, 14].map(|line: u32| [line, 0, 0]);
    let mut index = [0_u64; 26];
    for position in 0..COUNTED_POSITIONS {
        index[position / 9] |= (1 + u64::from(position >= 10)) << (position % 9 * 7);
    }
    (index[6], index[8], index[16], index[18]) = (2, 1 << 6, 3, 1 << 34);
    let line = |at| {
        line_of(
            bytemuck::cast_slice(&entries),
            bytemuck::cast_slice(&index),
            at,
        )
    };
    let lines = [0, 9, 10, 59, 60, 599, 600, 2000].map(|at| line(at).unwrap_or(0));
    assert_eq!(lines, [11, 11, 12, 12, 13, 13, 14, 0]);
}
