//! Recognises a file's code after its process has moved it onto anonymous huge pages, at the same
//! addresses, as MySQL, HHVM and Node can.

use std::time::Duration;

use profiler_common::FileId;

use super::{Files, ProcessImage, Tracker, memory, procfs};
use crate::kernel::now;
use crate::kernel::side_band::Map;
use crate::rate_limiter::RateLimiter;

const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// How many mappings of one process are compared with a file.
const MAX_CANDIDATES: usize = 8;
/// How often a record, of any process, may have that process's mappings read.
pub const SEARCHES: RateLimiter = RateLimiter::new(64, Duration::from_secs(1));

pub fn is_aligned(map: &Map) -> bool {
    (map.start | map.end).is_multiple_of(HUGE_PAGE_BYTES)
}

/// Whether an anonymous mapping lies inside the code of the program itself. That is never unmapped
/// for another use, so this needs no proof, and holds while the code is still being copied.
pub fn is_inside_program(map: &Map, image: &ProcessImage) -> bool {
    let code = image.space.covering(map.start);
    code.is_some_and(|code| Some(code.place.file()) == image.exe && map.end <= code.end)
}

/// The mappings that some anonymous ones of a process, given by address, have taken the place of.
/// The rest of such a file is still mapped around them, and the file must have the same bytes.
pub fn originals(maps: &[&Map], files: &mut Files, tracker: &Tracker) -> Vec<(Map, FileId)> {
    let Some(first) = maps.first() else {
        return Vec::new();
    };
    let mut found = Vec::<(Map, FileId)>::new();
    for (neighbour, original) in candidates(maps, procfs::file_maps(first.pid, first.tid)) {
        if (found.last()).is_some_and(|(last, _)| last.start == original.start) {
            continue;
        }
        let id = files.identify(&neighbour, Some(now()), tracker);
        let has_same_bytes = files.get(id, tracker).and_then(|open| {
            memory::has_page_of(original.pid, original.start, &open.file, original.offset)
        });
        if has_same_bytes == Some(true) {
            found.push((original, id));
        }
    }
    found
}

/// Neighbours, each with the mapping that would continue it. Takes one pass over both lists.
fn candidates(maps: &[&Map], of_files: impl Iterator<Item = Map>) -> Vec<(Map, Map)> {
    let (mut of_files, mut before) = (of_files.peekable(), None);
    let each = maps.iter().filter_map(|map| {
        while let Some(other) = of_files.next_if(|other| other.start < map.end) {
            before = Some(other).filter(|other| other.end <= map.start);
        }
        let after = of_files.peek()?;
        let before = before.iter().filter(|before| before.inode == after.inode);
        let pairs = before.chain([after]).filter_map(|neighbour| {
            let offset = (neighbour.offset.checked_add(map.start))?.checked_sub(neighbour.start)?;
            // A place has 32 bits for its offset.
            u32::try_from(offset.checked_add(map.end - map.start)?).ok()?;
            let original = Map {
                start: map.start,
                end: map.end,
                offset,
                ..neighbour.clone()
            };
            Some((neighbour.clone(), original))
        });
        Some(Vec::from_iter(pairs)).filter(|pairs| !pairs.is_empty())
    });
    each.take(MAX_CANDIDATES).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_thousands_of_aligned_mappings_only_a_few_are_tried() {
        let map = |page: u64, inode| {
            let (start, end) = (page * HUGE_PAGE_BYTES, (page + 1) * HUGE_PAGE_BYTES);
            let line = format!("{start:x}-{end:x} r-xp 0 08:01 {inode} ");
            procfs::parse_map(1, 1, line.as_bytes()).unwrap()
        };
        let anonymous = Vec::from_iter((0..6000).map(|number| map(2 * number + 1, 0)));
        let of_files = (0..6001).map(|number| map(2 * number, 7));
        let tried = candidates(&Vec::from_iter(&anonymous), of_files);
        assert_eq!(tried.len(), MAX_CANDIDATES);
        assert!(tried.iter().all(|(_, it)| it.offset == HUGE_PAGE_BYTES));
    }
}
