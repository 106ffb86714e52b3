//! A single-file program: an ELF launcher, and after it the assemblies and a manifest of them.

use std::ops::Range;

use super::numbers::NumberReader;
use crate::inspect::elf::Image;

/// The start of the mark in the launcher's data that follows the manifest's offset.
const MARK: &[u8] = b"\x8b\x12\x02\xb9\x6a\x61\x20\x38\x72\x7b\x93\x02\x14\xd7\xa0\x32";
const MAX_DATA_BYTES: u64 = 4 << 20;
const MAX_FILES: u32 = 8192;
/// That of .NET 6 to 10.
const VERSION: u32 = 6;

/// Where its uncompressed files are, in ascending order.
pub fn files(image: &Image) -> Option<Vec<Range<u32>>> {
    let data = image
        .section(".data")
        .filter(|it| it.size <= MAX_DATA_BYTES)?;
    let mut windows = image.contents_of(data)?.windows(8 + MARK.len());
    let offset = NumberReader(windows.find(|it| it.ends_with(MARK))?).long()?;
    let mut rest = NumberReader(image.bytes().get(usize::try_from(offset).ok()?..)?);
    let (version, _minor, count) = (rest.fixed(4)?, rest.fixed(4)?, rest.fixed(4)?);
    (version == VERSION).then_some(())?;
    // Its id, the places of two files of settings, and flags.
    skip_text(&mut rest)?;
    rest.take(40)?;
    let mut files = Vec::new();
    for _ in 0..count.min(MAX_FILES) {
        let (offset, size, compressed_size) = (rest.long()?, rest.long()?, rest.long()?);
        let _kind = rest.take(1)?;
        skip_text(&mut rest)?;
        let end = u32::try_from(offset.checked_add(size)?).ok()?;
        files.extend((compressed_size == 0).then_some(offset as u32..end));
    }
    files.sort_by_key(|file| file.start);
    Some(files)
}

/// Its length takes one or two bytes, of seven bits each.
fn skip_text(rest: &mut NumberReader) -> Option<()> {
    let length = match rest.fixed(1)? {
        low @ 0x80.. => low & 0x7f | rest.fixed(1)? << 7,
        length => length,
    };
    rest.take(length as usize).map(drop)
}
