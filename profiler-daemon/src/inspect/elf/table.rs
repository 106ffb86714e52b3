//! A table of symbols or of relocations, read from one end to the other.

use std::io::{self, Read};

use object::elf;

use super::headers::Section;
use super::image::{Image, memory_file, number};

/// The most entries read from one table.
const MAX_ENTRIES: usize = 8 << 20;
const MAX_MINI_DEBUG_BYTES: u64 = 32 << 20;
pub const MAX_SYMBOL_BYTES: u64 = 16 << 10;
/// How many names are read through the mapping before its pages are given back.
const NAMES_BETWEEN_RELEASES: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Symbol {
    /// Its place in the table.
    pub index: usize,
    /// Where its name starts in the table's strings.
    pub name: u32,
    pub kind: u8,
    pub is_local: bool,
    /// It lies in a section of this file.
    pub is_defined: bool,
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    pub fn is_code_of(&self, image: &Image) -> bool {
        let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE];
        let holds = |segment: &super::headers::Segment| {
            let size = segment.offsets.end - segment.offsets.start;
            segment.executable && self.address.wrapping_sub(segment.address) < size
        };
        kinds.contains(&self.kind) && self.is_defined && image.segments.iter().any(holds)
    }
}

pub fn entries<'a>(holder: &'a Image, table: &Section) -> impl Iterator<Item = Symbol> + use<'a> {
    let mut reader = holder.read(table);
    (0..MAX_ENTRIES).map_while(move |index| {
        let mut buffer = [0; 24];
        let raw = &mut buffer[..if holder.wide { 24 } else { 16 }];
        reader.read_exact(raw).ok()?;
        let (info, section, address, size) = if holder.wide {
            (raw[4], &raw[6..8], &raw[8..16], &raw[16..24])
        } else {
            (raw[12], &raw[14..16], &raw[4..8], &raw[8..12])
        };
        Some(Symbol {
            index,
            name: number(&raw[..4]) as u32,
            kind: info & 15,
            is_local: info >> 4 == elf::STB_LOCAL,
            is_defined: !matches!(number(section) as u16, elf::SHN_UNDEF | elf::SHN_ABS),
            address: number(address),
            size: number(size),
        })
    })
}

/// The `wanted` symbols of `.dynsym` or `.symtab`, with their names.
pub fn named<'a>(
    holder: &'a Image,
    table: &str,
    wanted: impl Fn(&Symbol) -> bool,
) -> impl Iterator<Item = (Symbol, &'a str)> {
    let strings = match table {
        ".dynsym" => holder.contents(".dynstr"),
        _ => holder.contents(".strtab"),
    };
    let symbols = holder.section(table).map(|table| entries(holder, table));
    let symbols = symbols.into_iter().flatten().filter(move |s| wanted(s));
    symbols.enumerate().filter_map(move |(count, symbol)| {
        if count % NAMES_BETWEEN_RELEASES == NAMES_BETWEEN_RELEASES - 1 {
            holder.release_pages();
        }
        Some((symbol, string_at(strings?, symbol.name)?))
    })
}

pub fn string_at(strings: &[u8], offset: u32) -> Option<&str> {
    let rest = strings.get(offset as usize..)?;
    let rest = &rest[..rest.len().min(MAX_SYMBOL_BYTES as usize)];
    std::ffi::CStr::from_bytes_until_nul(rest)
        .ok()?
        .to_str()
        .ok()
}

/// Whichever has the better `.symtab`. A file's own may have been thinned by `strip -x`.
pub fn holder<'a>(image: &'a Image, debug: Option<&'a Image>) -> Option<&'a Image> {
    let mut holders = debug.into_iter().chain([image]);
    holders.find(|holder| holder.section(".symtab").is_some())
}

/// The small ELF file of symbols that Fedora and its relatives compress into stripped programs.
pub fn mini_debug_info(image: &Image) -> Option<Image> {
    let packed = image.read(image.section(".gnu_debugdata")?);
    let mut unpacked = xz2::bufread::XzDecoder::new(packed).take(MAX_MINI_DEBUG_BYTES);
    let mut file = memory_file().ok()?;
    io::copy(&mut unpacked, &mut file).ok()?;
    Image::open(file).ok()
}

/// A word that the loader writes.
pub struct Relocation {
    pub address: u64,
    pub kind: u32,
    /// An index into `.dynsym`, or 0.
    pub symbol: usize,
    pub addend: u64,
}

pub fn relocations(image: &Image) -> impl Iterator<Item = Relocation> {
    let is_loaded = |it: &&Section| it.kind == elf::SHT_RELA && it.address != 0;
    let entries = image.sections.iter().filter(is_loaded).flat_map(|table| {
        let mut reader = image.read(table);
        std::iter::from_fn(move || {
            let mut raw = [0; 24];
            reader.read_exact(&mut raw).ok()?;
            Some(Relocation {
                address: number(&raw[..8]),
                kind: number(&raw[8..12]) as u32,
                symbol: number(&raw[12..16]) as usize,
                addend: number(&raw[16..]),
            })
        })
    });
    entries.take(MAX_ENTRIES)
}
