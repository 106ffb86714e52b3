//! The headers of a PE file, which is what an assembly is. An address here counts from the start of
//! the loaded image.

use std::ops::Range;

use super::numbers::{NumberReader, fixed};

/// The loader refuses more.
const MAX_SECTIONS: usize = 96;
const MAX_DEBUG_ENTRIES: usize = 16;
/// Images that are precompiled for Linux have this in their machine's number, by exclusive or.
const LINUX: u32 = 0x7b79;
const X86_64: u32 = 0x8664;
const ARM64: u32 = 0xaa64;

/// The indexes of the data directories.
#[derive(Clone, Copy)]
pub enum Directory {
    Exceptions = 3,
    Debug = 6,
    Cli = 14,
}

#[derive(Clone, Copy)]
pub struct Pe<'a> {
    pub bytes: &'a [u8],
    machine: u32,
    directories: &'a [u8],
    sections: &'a [[u8; 40]],
}

impl<'a> Pe<'a> {
    /// Absent unless it is .NET's.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        bytes.starts_with(b"MZ").then_some(())?;
        let header = bytes.get(fixed(bytes, 0x3c, 4)? as usize..)?;
        let mut rest = NumberReader(header.strip_prefix(b"PE\0\0")?);
        let coff = rest.take(20)?;
        let optional = rest.take(fixed(coff, 16, 2)? as usize)?;
        let is_wide = fixed(optional, 0, 2)? == 0x20b;
        let count = MAX_SECTIONS.min(fixed(coff, 2, 2)? as usize);
        let pe = Self {
            bytes,
            machine: fixed(coff, 0, 2)? ^ LINUX,
            directories: optional.get(if is_wide { 112 } else { 96 }..)?,
            sections: rest.0.as_chunks().0.get(..count)?,
        };
        (pe.has_native_code() || pe.directory(Directory::Cli).is_some()).then_some(pe)
    }

    /// Whether it is precompiled for this machine.
    pub fn has_native_code(&self) -> bool {
        self.machine
            == if cfg!(target_arch = "aarch64") {
                ARM64
            } else {
                X86_64
            }
    }

    /// Each section's address, and where it is in the file.
    pub fn sections(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        self.sections.iter().filter_map(|section| {
            let [address, size, offset] = [12, 16, 20].map(|at| fixed(section, at, 4));
            // No address within it overflows.
            address?.checked_add(size?)?;
            Some((address?, offset?..offset?.checked_add(size?)?))
        })
    }

    pub fn address_of(&self, offset: u32) -> Option<u32> {
        let (address, offsets) = self.sections().find(|it| it.1.contains(&offset))?;
        Some(address + (offset - offsets.start))
    }

    /// From an address to the end of its section.
    pub fn at(&self, address: u32) -> Option<&'a [u8]> {
        self.sections().find_map(|(start, offsets)| {
            let section = self
                .bytes
                .get(offsets.start as usize..offsets.end as usize)?;
            (section.get(address.checked_sub(start)? as usize..)).filter(|rest| !rest.is_empty())
        })
    }

    /// What the address and the size at an offset of `holder` stand for.
    pub fn part(&self, holder: &[u8], offset: usize) -> Option<&'a [u8]> {
        let size = fixed(holder, offset + 4, 4).filter(|&size| size > 0)?;
        self.at(fixed(holder, offset, 4)?)?.get(..size as usize)
    }

    pub fn directory(&self, directory: Directory) -> Option<&'a [u8]> {
        self.part(self.directories, 8 * directory as usize)
    }

    /// The entries of the debug directory that are of one type, each with its data.
    pub fn debug_entries(&self, kind: u32) -> impl Iterator<Item = (&'a [u8; 28], &'a [u8])> {
        let (all, bytes) = (
            self.directory(Directory::Debug).unwrap_or_default(),
            self.bytes,
        );
        let entries = all.as_chunks::<28>().0.iter().take(MAX_DEBUG_ENTRIES);
        entries.filter_map(move |entry| {
            let [its_kind, size, offset] = [12, 16, 24].map(|at| fixed(entry, at, 4));
            let data = bytes.get(offset? as usize..)?.get(..size? as usize)?;
            (its_kind? == kind).then_some((entry, data))
        })
    }
}
