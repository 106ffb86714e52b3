//! Where things are in an ELF file, read from its headers.
//!
//! Every [`Extent`] lies within the file and ends below 2^63, so sums of its fields cannot
//! overflow. Section headers are optional: the kernel runs a file without them, and so do we.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{FileKind, LittleEndian, Object, elf};

/// The most loadable segments, and the most code sections, that are kept. Linkers make a handful.
const MAX_EXTENTS: usize = 64;
const MAX_DYNAMIC_TAGS: usize = 1024;
/// A file with more sections is treated as having none. Linked files have about forty.
const MAX_SECTIONS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
    Foreign,
}

/// Bytes of the file, and the address that the linker gave them.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Extent {
    /// As much of the claimed bytes as the file holds, if any.
    fn new(file: &[u8], (offset, size): (u64, u64), address: u64) -> Option<Self> {
        let size = size.min((file.len() as u64).checked_sub(offset)?);
        (size > 0 && address < 1 << 62).then_some(Self {
            offset,
            address,
            size,
        })
    }

    pub fn addresses(self) -> Range<u64> {
        self.address..self.address + self.size
    }

    pub fn offsets(self) -> Range<u64> {
        self.offset..self.offset + self.size
    }

    /// Empty if the file has shrunk since its headers were read.
    pub fn bytes(self, file: &[u8]) -> &[u8] {
        file.get(self.offset as usize..(self.offset + self.size) as usize)
            .unwrap_or_default()
    }

    /// The part at these addresses, if any.
    pub fn at_addresses(self, addresses: Range<u64>) -> Option<Self> {
        let start = addresses.start.max(self.address);
        let end = addresses.end.min(self.address + self.size);
        (start < end).then(|| Self {
            offset: self.offset + (start - self.address),
            address: start,
            size: end - start,
        })
    }

    /// The part at these file offsets, if any.
    pub fn at_offsets(self, offsets: Range<u64>) -> Option<Self> {
        let address = |offset: u64| self.address + offset.saturating_sub(self.offset);
        self.at_addresses(address(offsets.start)..address(offsets.end))
    }
}

#[derive(Debug)]
pub struct Layout {
    pub machine: Machine,
    pub address_size: u8,
    pub entry: u64,
    /// The file is made to be executed, so its entry point is real.
    pub is_program: bool,
    /// The file is a copy of generated code.
    pub is_generated: bool,
    /// The executable segments, by file offset.
    pub code: Vec<Extent>,
    /// Every loadable segment.
    pub segments: Vec<Extent>,
    /// The executable sections, which unlike segments hold no constants or headers.
    pub code_sections: Vec<Extent>,
    pub eh_frame_hdr: Option<Extent>,
    pub eh_frame: Option<Extent>,
}

impl Layout {
    pub fn read(file: &[u8]) -> Result<Self> {
        match FileKind::parse(file) {
            Ok(FileKind::Elf64) => Self::read_class::<elf::FileHeader64<LittleEndian>>(file),
            Ok(FileKind::Elf32) => Self::read_class::<elf::FileHeader32<LittleEndian>>(file),
            _ => bail!("not an ELF file"),
        }
    }

    fn read_class<Elf: FileHeader<Endian = LittleEndian>>(file: &[u8]) -> Result<Self> {
        let header = Elf::parse(file).context("reading the ELF header")?;
        let endian = header.endian().context("reading the ELF header")?;
        let mut layout = Self {
            machine: match (header.e_machine(endian), header.is_type_64()) {
                (elf::EM_X86_64, true) => Machine::X86_64,
                (elf::EM_AARCH64, true) => Machine::Aarch64,
                _ => Machine::Foreign,
            },
            address_size: if header.is_type_64() { 8 } else { 4 },
            entry: header.e_entry(endian).into(),
            is_program: header.e_type(endian) == elf::ET_EXEC,
            is_generated: header.e_type(endian) == elf::ET_CORE,
            code: Vec::new(),
            segments: Vec::new(),
            code_sections: Vec::new(),
            eh_frame_hdr: None,
            eh_frame: None,
        };

        let segments = header
            .program_headers(endian, file)
            .context("reading the program headers")?;
        let mut dynamic = None;
        for segment in segments {
            let address = segment.p_vaddr(endian).into();
            let Some(extent) = Extent::new(file, segment.file_range(endian), address) else {
                continue;
            };
            match segment.p_type(endian) {
                elf::PT_LOAD if layout.segments.len() < MAX_EXTENTS => {
                    layout.segments.push(extent);
                    if segment.p_flags(endian) & elf::PF_X != 0 {
                        layout.code.push(extent);
                    }
                }
                elf::PT_INTERP => layout.is_program = true,
                elf::PT_DYNAMIC => dynamic = segment.dynamic(endian, file).ok().flatten(),
                elf::PT_GNU_EH_FRAME => layout.eh_frame_hdr = Some(extent),
                _ => {}
            }
        }
        layout.code.sort_by_key(|extent| extent.offset);
        layout.is_program |= dynamic
            .into_iter()
            .flatten()
            .take(MAX_DYNAMIC_TAGS)
            .any(|tag| {
                tag.d_tag(endian).into() == elf::DT_FLAGS_1
                    && tag.d_val(endian).into() & u64::from(elf::DF_1_PIE) != 0
            });

        let sections = header.sections(endian, file).unwrap_or_default();
        for section in sections.iter().filter(|_| sections.len() <= MAX_SECTIONS) {
            let address = section.sh_addr(endian).into();
            let range = section.file_range(endian);
            let Some(extent) = range.and_then(|range| Extent::new(file, range, address)) else {
                continue;
            };
            if section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0 {
                layout.code_sections.push(extent);
            } else if sections.section_name(endian, section) == Ok(b".eh_frame") {
                layout.eh_frame = Some(extent);
            }
        }
        if layout.code_sections.len() > MAX_EXTENTS {
            layout.code_sections.clear();
        }
        Ok(layout)
    }

    /// From an address to the end of the segment that holds it.
    pub fn loaded_from(&self, address: u64) -> Option<Extent> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|segment| segment.addresses().contains(&address))?;
        segment.at_addresses(address..u64::MAX)
    }

    /// The part of an executable segment that holds instructions round an address. If the address
    /// holds none, the error is the next address that may.
    pub fn instructions_at(&self, segment: Extent, address: u64) -> Result<Extent, u64> {
        if self.code_sections.is_empty() {
            return Ok(segment);
        }
        let sections = self.code_sections.iter().map(|section| section.addresses());
        let later = sections
            .clone()
            .map(|section| section.start)
            .filter(|&start| start > address);
        let mut here = sections.filter(|section| section.contains(&address));
        here.next()
            .and_then(|section| segment.at_addresses(section))
            .ok_or_else(|| later.min().unwrap_or(u64::MAX))
    }

    pub fn is_code(&self, address: u64) -> bool {
        let holds = |segment: &Extent| segment.addresses().contains(&address);
        self.code.iter().any(holds)
    }
}

/// The file's sections and symbols, if it has a sane number of sections.
pub fn sections(file: &[u8]) -> Option<object::File<'_>> {
    let object = object::File::parse(file).ok()?;
    (object.sections().count() <= MAX_SECTIONS).then_some(object)
}
