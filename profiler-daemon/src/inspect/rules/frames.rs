//! Finds and evaluates the frame description entry (FDE) of an address, in `.eh_frame` or
//! `.debug_frame`.
//!
//! Entries are parsed one at a time, so a bad one costs its own function and no other.

use std::ops::Range;

use gimli::{
    BaseAddresses, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindOffset, UnwindSection, Vendor,
};
use object::{CompressionFormat, Object, ObjectSection};

use super::architecture::{Architecture, Reader};
use super::layout::{self, Extent, Layout, Machine};
use super::spans::Spans;

/// The most functions in an index of our own, which takes 8 bytes for each.
const MAX_FUNCTIONS: usize = 1 << 21;
/// The largest compressed `.debug_frame` that is unpacked.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
/// A common entry is read again for each function that uses it. Real ones have about 24 bytes.
const MAX_CIE_BYTES: u32 = 256;

/// The unwind data of one section. It borrows nothing: methods take the file it came from.
pub struct Frames {
    source: FrameSection,
    index: Index,
    address_size: u8,
    /// arm64 has an instruction of its own, for signed return addresses.
    vendor: Vendor,
}

enum FrameSection {
    Eh(Extent),
    Debug(Extent),
    UnpackedDebug(Vec<u8>),
}

/// The start address and entry of every function, by address.
enum Index {
    /// The linker's table, read in place: pairs of `i32`, counted from `base`.
    Header { table: Extent, base: u64 },
    /// Pairs of an address counted from `base` and an offset in the section.
    Built { table: Vec<(u32, u32)>, base: u64 },
}

/// What the unwind data has at an address.
pub enum Coverage {
    Function(Function),
    /// The addresses between the functions on either side.
    Gap(Range<u64>),
}

pub struct Function {
    pub addresses: Range<u64>,
    /// How much there is to evaluate.
    pub entry_bytes: usize,
    entry: usize,
}

impl Frames {
    pub fn eh_frame(layout: &Layout, file: &[u8]) -> Option<Self> {
        let header = layout.eh_frame_hdr;
        match header.and_then(|header| read_header(layout, file, header)) {
            Some((section, Some(index))) => {
                Some(Self::new(layout, FrameSection::Eh(section), index))
            }
            Some((section, None)) => Self::indexed(layout, file, FrameSection::Eh(section)),
            None => Self::indexed(layout, file, FrameSection::Eh(layout.eh_frame?)),
        }
    }

    /// `file` is the one that `layout` describes, or its separate debug file.
    pub fn debug_frame(layout: &Layout, file: &[u8]) -> Option<Self> {
        let object = layout::sections(file)?;
        let section = object.section_by_name(".debug_frame")?;
        let range = section.compressed_file_range().ok()?;
        let data = range.data(file).ok()?;
        let source = match range.format {
            CompressionFormat::None => FrameSection::Debug(Extent {
                offset: range.offset,
                address: 0,
                size: range.compressed_size,
            }),
            _ if range.uncompressed_size > MAX_UNPACKED_BYTES => return None,
            CompressionFormat::Zstandard => {
                // `object` would let the stream grow past the size that its header states.
                let limit = range.uncompressed_size as usize;
                FrameSection::UnpackedDebug(zstd::bulk::decompress(data.data, limit).ok()?)
            }
            _ => FrameSection::UnpackedDebug(data.decompress().ok()?.into_owned()),
        };
        Self::indexed(layout, file, source)
    }

    fn new(layout: &Layout, source: FrameSection, index: Index) -> Self {
        Self {
            source,
            index,
            address_size: layout.address_size,
            vendor: match layout.machine {
                Machine::Aarch64 => Vendor::AArch64,
                _ => Vendor::Default,
            },
        }
    }

    /// Steps through the section by its length fields, which survive a bad entry.
    fn indexed(layout: &Layout, file: &[u8], source: FrameSection) -> Option<Self> {
        let base = layout.code.iter().map(|code| code.address).min()?;
        let mut table = Vec::new();
        let empty = Index::Built {
            table: Vec::new(),
            base,
        };
        let mut frames = Self::new(layout, source, empty);
        let mut entry = 0;
        for _ in 0..MAX_FUNCTIONS {
            let Some(size) = frames.entry_size(file, entry) else {
                break;
            };
            // Linkers leave the entries of discarded functions in place, at address 0.
            if let Some(Function { addresses, .. }) = frames.function(file, entry)
                && addresses.start != 0
                && !addresses.is_empty()
                && layout.is_code(addresses.start)
                && let (Ok(start), Ok(entry)) =
                    ((addresses.start - base).try_into(), entry.try_into())
            {
                table.push((start, entry));
            }
            entry = entry.saturating_add(size);
        }
        table.sort_unstable();
        table.shrink_to_fit();
        frames.index = Index::Built { table, base };
        (frames.len() > 0).then_some(frames)
    }

    /// The result holds `address`, even if the index is corrupt.
    pub fn locate(&self, file: &[u8], address: u64) -> Coverage {
        let (mut low, mut high) = (0, self.len());
        let mut gap = 0..u64::MAX;
        while low < high {
            let middle = low + (high - low) / 2;
            match self.listed(file, middle) {
                Some((start, _)) if start > address => (high, gap.end) = (middle, start),
                _ => low = middle + 1,
            }
        }
        // An empty function can share its start with a real one, and sort after it.
        for position in (0..low).rev().take(4) {
            let Some((start, entry)) = self.listed(file, position) else {
                break;
            };
            match self.function(file, entry) {
                Some(function) if function.addresses.contains(&address) => {
                    return Coverage::Function(function);
                }
                Some(function) if function.addresses.is_empty() => continue,
                Some(function) => gap.start = function.addresses.end.min(address),
                None => gap.start = start.min(address),
            }
            break;
        }
        Coverage::Gap(gap)
    }

    /// Adds the function's rules up to the address `end`. They are `Unsupported` from the first
    /// instruction that cannot be evaluated.
    pub fn compile<A: Architecture>(
        &self,
        file: &[u8],
        function: &Function,
        end: u64,
        spans: &mut Spans<A::Rule>,
    ) {
        match self.source {
            FrameSection::Eh(_) => {
                self.evaluate::<A, _>(&self.as_eh(file), file, function, end, spans)
            }
            _ => self.evaluate::<A, _>(&self.as_debug(file), file, function, end, spans),
        };
        spans.extend_to(end, A::UNSUPPORTED);
    }

    pub fn has_one_rule<A: Architecture>(&self, file: &[u8], function: &Function) -> bool {
        let mut spans = Spans::starting_at(function.addresses.start);
        self.compile::<A>(file, function, function.addresses.end, &mut spans);
        spans.only().is_some()
    }

    fn evaluate<'a, A: Architecture, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        file: &[u8],
        function: &Function,
        end: u64,
        spans: &mut Spans<A::Rule>,
    ) -> Option<()> {
        let fde = self.parse(section, file, function.entry)?;
        let (bases, mut context) = (self.bases(), UnwindContext::new());
        let mut rows = fde.rows(section, &bases, &mut context).ok()?;
        while spans.end() < end {
            let row = rows.next_row().ok()??;
            if row.end_address() > spans.end() {
                let rule = A::translate(section, fde.cie(), row);
                spans.extend_to(row.end_address().min(end), rule);
            }
        }
        Some(())
    }

    fn function(&self, file: &[u8], entry: usize) -> Option<Function> {
        let fde = match self.source {
            FrameSection::Eh(_) => self.parse(&self.as_eh(file), file, entry),
            _ => self.parse(&self.as_debug(file), file, entry),
        }?;
        Some(Function {
            addresses: fde.initial_address()..fde.initial_address().checked_add(fde.len())?,
            entry_bytes: fde.entry_len() + fde.cie().entry_len(),
            entry,
        })
    }

    fn parse<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        file: &[u8],
        entry: usize,
    ) -> Option<FrameDescriptionEntry<Reader<'a>>> {
        let cie = |section: &S, bases: &BaseAddresses, offset: S::Offset| match self
            .entry_size(file, UnwindOffset::into(offset))
        {
            Some(size) if size <= MAX_CIE_BYTES as usize => section.cie_from_offset(bases, offset),
            _ => Err(gimli::Error::UnsupportedOffset),
        };
        section
            .fde_from_offset(&self.bases(), entry.into(), cie)
            .ok()
    }

    /// The size of an entry with its length field. None at the end of the section.
    fn entry_size(&self, file: &[u8], entry: usize) -> Option<usize> {
        let mut reader = Reader::new(self.bytes(file).get(entry..)?, LittleEndian);
        let (length, format) = gimli::Reader::read_initial_length(&mut reader).ok()?;
        let terminator = length == 0 && matches!(self.source, FrameSection::Eh(_));
        (!terminator).then(|| length.saturating_add(format.initial_length_size().into()))
    }

    fn len(&self) -> usize {
        match &self.index {
            Index::Header { table, .. } => table.size as usize / 8,
            Index::Built { table, .. } => table.len(),
        }
    }

    /// The start address and entry at a position of the index.
    fn listed(&self, file: &[u8], position: usize) -> Option<(u64, usize)> {
        match &self.index {
            Index::Header { table, base } => {
                let mut pair = Reader::new(table.bytes(file).get(position * 8..)?, LittleEndian);
                let mut address = || {
                    let relative = gimli::Reader::read_i32(&mut pair).ok()?;
                    Some(base.wrapping_add_signed(relative.into()))
                };
                let (start, entry) = (address()?, address()?);
                Some((start, entry.wrapping_sub(self.section_address()) as usize))
            }
            Index::Built { table, base } => {
                let &(start, entry) = table.get(position)?;
                Some((base + u64::from(start), entry as usize))
            }
        }
    }

    fn bytes<'a>(&'a self, file: &'a [u8]) -> &'a [u8] {
        match &self.source {
            FrameSection::Eh(section) | FrameSection::Debug(section) => section.bytes(file),
            FrameSection::UnpackedDebug(bytes) => bytes,
        }
    }

    fn section_address(&self) -> u64 {
        match self.source {
            FrameSection::Eh(section) => section.address,
            _ => 0,
        }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.section_address())
    }

    fn as_eh<'a>(&'a self, file: &'a [u8]) -> EhFrame<Reader<'a>> {
        let mut section = EhFrame::new(self.bytes(file), LittleEndian);
        section.set_address_size(self.address_size);
        section.set_vendor(self.vendor);
        section
    }

    fn as_debug<'a>(&'a self, file: &'a [u8]) -> DebugFrame<Reader<'a>> {
        let mut section = DebugFrame::new(self.bytes(file), LittleEndian);
        section.set_address_size(self.address_size);
        section.set_vendor(self.vendor);
        section
    }
}

/// Where `.eh_frame_hdr` says that `.eh_frame` is, and its table if that has the usual form.
fn read_header(layout: &Layout, file: &[u8], header: Extent) -> Option<(Extent, Option<Index>)> {
    let bytes = header.bytes(file);
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, layout.address_size);
    let section = layout.loaded_from(parsed.ok()?.eh_frame_ptr().direct().ok()?)?;
    let index = match *bytes {
        // Version 1, a 4-byte pointer, a `u32` count, and pairs of `i32` counted from the header.
        [1, 0x1b | 0x03, 0x03, 0x3b, _, _, _, _, a, b, c, d, ..] => {
            let count = u64::from(u32::from_le_bytes([a, b, c, d]));
            let (base, start) = (header.address, header.address + 12);
            let table = header.at_addresses(start..start + count * 8);
            table.map(|table| Index::Header { table, base })
        }
        _ => None,
    };
    Some((section, index))
}
