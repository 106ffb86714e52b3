//! The sorted tables that the daemon writes into the arena, an array of words, for walks to search.
//!
//! A page of rules is its [`Row`]s. A process's `n` mappings are `n` start addresses, followed by
//! `n` pairs of the end address and the [`Place`] of the start.

use bytemuck::{Pod, Zeroable};

use crate::Place;
use crate::page::{PAGE_BITS, Row};

/// The most entries in a table: a page cannot have more rows than bytes.
pub const MAX_ENTRIES: u32 = 1 << PAGE_BITS;

/// The arena is up to this many arrays, each of so many words. A table lies within one.
pub const MAX_SEGMENTS: u32 = 16;
pub const SEGMENT_WORDS: u32 = 1 << 16;

/// Where a table is in the arena. A page with no entries belongs to a file that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub start: u32,
    pub entries: u32,
}

/// A page of rules that is loaded.
///
/// A preallocated map reuses a deleted entry at once, even under a reader. So an entry starts with
/// its owner, which the reader checks after it has copied the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PageEntry {
    pub page: Place,
    pub rows: Span,
}

/// The kernel's copy of a process's executable mappings. Read as a [`PageEntry`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessEntry {
    pub pid: u32,
    /// Non-zero once a guessed frame of this process has proved to be junk. More such guesses are
    /// then cut in the kernel, rather than each copied in case its mapping is a new one.
    pub guesses_wrongly: u32,
    pub mappings: Span,
    /// The moment at which these were its mappings.
    pub time: u64,
}

/// A range of addresses, and what its first byte maps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub place: Place,
}

impl Mapping {
    #[inline(always)]
    pub fn locate(&self, address: u64) -> Option<Place> {
        let inside = self.start <= address && address < self.end;
        inside.then(|| self.place.plus(address - self.start))
    }

    /// Nothing if it would be empty, or start outside this one.
    pub fn part(&self, start: u64, end: u64) -> Option<Self> {
        let place = self.locate(start).filter(|_| start < end)?;
        Some(Self { start, end, place })
    }

    /// The place of an address among sorted mappings.
    pub fn find(mappings: &[Self], address: u64) -> Option<Place> {
        let index = mappings.partition_point(|mapping| mapping.end <= address);
        mappings.get(index)?.locate(address)
    }

    /// The words of a table of mappings, which must be sorted.
    pub fn table(mappings: &[Self]) -> impl Iterator<Item = u64> {
        let starts = mappings.iter().map(|mapping| mapping.start);
        starts.chain(mappings.iter().flat_map(|m| [m.end, m.place.0]))
    }
}

impl Span {
    /// The last mapping that starts at or before an address, or else the first.
    #[inline(always)]
    pub fn mapping(self, address: u64, arena: impl Fn(u32) -> u64) -> Mapping {
        let found = self.search(address, &arena);
        let pair = self.start + self.entries + 2 * (found - self.start);
        Mapping {
            start: arena(found),
            end: arena(pair),
            place: Place(arena(pair + 1)),
        }
    }

    /// The row that covers a place in this page.
    #[inline(always)]
    pub fn row(self, place: Place, arena: impl Fn(u32) -> u64) -> Row {
        Row(arena(self.search(Row::search_key(place.offset()), &arena)))
    }

    /// The index of the last word that is at most `key`. The fixed bound is for the verifier.
    #[inline(always)]
    fn search(self, key: u64, arena: &impl Fn(u32) -> u64) -> u32 {
        let (mut first, mut left) = (self.start, self.entries);
        for _ in 0..MAX_ENTRIES.ilog2() {
            if left <= 1 {
                break;
            }
            let half = left / 2;
            if arena(first + half) <= key {
                first += half;
            }
            left -= half;
        }
        first
    }
}

const _: () = assert!(size_of::<PageEntry>() == 16);
const _: () = assert!(size_of::<ProcessEntry>() == 24);
