//! Copies the DWARF that naming needs into a small ELF file in memory, uncompressed.
//!
//! No section grows past the size that was declared for it.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use super::headers::Section;
use super::image::{Image, memory_file, number};

/// Locations of variables and macros, often half of all DWARF, are not among them.
const NEEDED: [&str; 10] = [
    "abbrev",
    "addr",
    "aranges",
    "info",
    "line",
    "line_str",
    "ranges",
    "rnglists",
    "str",
    "str_offsets",
];
const NEEDED_OF_SPLIT: [&str; 6] = [
    "abbrev.dwo",
    "cu_index",
    "info.dwo",
    "rnglists.dwo",
    "str.dwo",
    "str_offsets.dwo",
];
const HEADER_BYTES: usize = size_of::<FileHeader64<LE>>();

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    Plain,
    Zlib,
    Zstd,
}

/// A section to copy.
pub struct Part {
    pub name: &'static str,
    /// Its contents, after any compression header.
    stored: Section,
    packing: Compression,
    /// Uncompressed.
    pub size: u64,
}

impl Part {
    pub fn is_plain(&self) -> bool {
        self.packing == Compression::Plain
    }

    fn unpack<'a>(&self, stored: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self.packing {
            Compression::Plain => Box::new(stored),
            Compression::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        })
    }
}

pub fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// What a copy would hold.
pub fn plan(image: &Image) -> Result<Vec<Part>> {
    let find = |name| Some(part(image, name, image.dwarf_section(name)?));
    NEEDED.into_iter().filter_map(find).collect()
}

/// The same for a `.dwo` or `.dwp` file.
pub fn plan_split(image: &Image) -> Result<Vec<Part>> {
    let section = |name: &str| image.split_section(&format!(".debug_{name}"));
    let find = |name| Some(part(image, name, section(name)?));
    NEEDED_OF_SPLIT.into_iter().filter_map(find).collect()
}

fn part(image: &Image, name: &'static str, section: &Section) -> Result<Part> {
    let old_style = section.name.starts_with(".zdebug");
    let mut header = [0; 24];
    let header = &mut header[..match section.compressed {
        true if image.wide => 24,
        false if !old_style => 0,
        _ => 12,
    }];
    let size = section.size.checked_sub(header.len() as u64);
    let stored = Section {
        offset: section.offset + header.len() as u64,
        size: size.context("corrupt section")?,
        ..Section::default()
    };
    image.file.read_exact_at(header, section.offset)?;
    let (packing, size) = if section.compressed {
        let size = number(&header[if image.wide { 8..16 } else { 4..8 }]);
        match number(&header[..4]) as u32 {
            elf::ELFCOMPRESS_ZLIB => (Compression::Zlib, size),
            elf::ELFCOMPRESS_ZSTD => (Compression::Zstd, size),
            other => bail!("its DWARF is compressed by unknown method {other}"),
        }
    } else if old_style {
        (Compression::Zlib, number(&header[4..]).swap_bytes())
    } else {
        (Compression::Plain, section.size)
    };
    Ok(Part {
        name,
        stored,
        packing,
        size,
    })
}

/// `shared` is the copy, and the build id, of the shared DWARF that this file refers to.
pub fn copy(image: &Image, parts: &[Part], shared: Option<(&File, &[u8])>) -> Result<File> {
    let mut out = ElfWriter::new()?;
    for part in parts {
        let name = format!(".debug_{}", part.name);
        let contents = part.unpack(image.read(&part.stored))?.take(part.size);
        let size = out.add(&name, elf::SHT_PROGBITS, contents);
        let size = size.with_context(|| format!("cannot read {name}"))?;
        ensure!(size == part.size, "{name} is truncated");
    }
    if let Some((file, build_id)) = shared {
        let link = [path_of(file).as_bytes(), b"\0", build_id].concat();
        out.add(".gnu_debugaltlink", elf::SHT_PROGBITS, &link[..])?;
    }
    if !image.build_id.is_empty() {
        let header = [4, image.build_id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes);
        let mut note = [header.as_flattened(), b"GNU\0", &image.build_id].concat();
        note.resize(note.len().next_multiple_of(4), 0);
        out.add(".note.gnu.build-id", elf::SHT_NOTE, &note[..])?;
    }
    // Assembly has lines but no functions, and blazesym looks for a line only under a symbol.
    // It stretches this one, which has no size, over every address.
    let everything = Sym64 {
        st_name: U32::new(LE, 1),
        st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
        st_shndx: U16::new(LE, 1),
        st_value: U64::new(LE, 1),
        ..Sym64::default()
    };
    let symbols = [Sym64::default(), everything];
    out.add(".symtab", elf::SHT_SYMTAB, bytes_of_slice(&symbols))?;
    out.add(".strtab", elf::SHT_STRTAB, &b"\0_\0"[..])?;
    Ok(out.finish(image.machine)?)
}

/// Writes a 64-bit ELF file of sections alone. DWARF states its own address size.
struct ElfWriter {
    file: File,
    sections: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl ElfWriter {
    fn new() -> io::Result<Self> {
        let mut file = memory_file()?;
        file.write_all(&[0; HEADER_BYTES])?;
        Ok(Self {
            file,
            sections: vec![section_header(0, elf::SHT_NULL, 0, 0)],
            names: vec![0],
        })
    }

    fn align(&mut self) -> io::Result<u64> {
        let offset = self.file.stream_position()?.next_multiple_of(8);
        self.file.seek(io::SeekFrom::Start(offset))
    }

    fn add(&mut self, name: &str, kind: u32, contents: impl Read) -> io::Result<u64> {
        let offset = self.align()?;
        let mut contents = io::BufReader::with_capacity(64 << 10, contents);
        let size = io::copy(&mut contents, &mut self.file)?;
        self.sections
            .push(section_header(self.names.len(), kind, offset, size));
        self.names.extend(name.bytes().chain([0]));
        Ok(size)
    }

    fn finish(mut self, machine: u16) -> io::Result<File> {
        let names = [&self.names[..], b".shstrtab\0"].concat();
        self.add(".shstrtab", elf::SHT_STRTAB, &names[..])?;
        let table = self.align()?;
        self.file.write_all(bytes_of_slice(&self.sections))?;
        let count = self.sections.len() as u16;
        let header = FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_NONE,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_DYN),
            e_machine: U16::new(LE, machine),
            e_version: U32::new(LE, elf::EV_CURRENT.into()),
            e_entry: U64::default(),
            e_phoff: U64::default(),
            e_shoff: U64::new(LE, table),
            e_flags: U32::default(),
            e_ehsize: U16::new(LE, HEADER_BYTES as u16),
            e_phentsize: U16::default(),
            e_phnum: U16::default(),
            e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
            e_shnum: U16::new(LE, count),
            e_shstrndx: U16::new(LE, count - 1),
        };
        self.file.write_all_at(bytes_of(&header), 0)?;
        Ok(self.file)
    }
}

fn section_header(name: usize, kind: u32, offset: u64, size: u64) -> SectionHeader64<LE> {
    SectionHeader64 {
        sh_name: U32::new(LE, name as u32),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::new(LE, offset),
        sh_size: U64::new(LE, size),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, 4),
        sh_entsize: U64::default(),
    }
}
