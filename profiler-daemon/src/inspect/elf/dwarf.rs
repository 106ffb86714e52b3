//! Source lines and inlined functions, through blazesym.
//!
//! blazesym opens files by path and follows their links by itself. It is given only our own
//! descriptors, of files that link to nothing but another of them.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use bytesize::ByteSize;

use super::extract::{self, path_of};
use super::image::Image;
use super::shared::SharedNames;
use crate::budget::memory::share;
use crate::inspect::spelling;

/// The most DWARF that is copied into memory, and the most `.debug_info` that is read in place.
/// Opening it visits every unit there, while other sections are read only where needed.
const MAX_BYTES: u64 = 64 << 20;
/// Up to here a copy is cheaper, since it keeps blazesym from indexing the file's symbols too.
const ALWAYS_COPIED_BYTES: u64 = 4 << 20;
const LINKS: [&str; 4] = [
    ".gnu_debuglink",
    ".gnu_debugaltlink",
    ".debug_sup",
    ".rela.debug_info",
];

/// A function and a position in it. What is unknown is empty, or 0.
#[derive(Default)]
pub struct Position {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// A file's DWARF, in a form that blazesym can open.
pub struct DwarfFile {
    file: Rc<File>,
    /// The copy to which `file` links.
    shared: Option<File>,
    copied_bytes: u64,
}

impl DwarfFile {
    /// Fails from the headers alone if the DWARF is too large.
    pub fn prepare(image: &Image, shared: Option<&Image>) -> Result<Self> {
        let own = extract::plan(image)?;
        let others = shared.map(extract::plan).transpose()?;
        let sizes = own.iter().chain(others.iter().flatten());
        let total = sizes.fold(0_u64, |sum, part| sum.saturating_add(part.size));

        let in_place = total > ALWAYS_COPIED_BYTES
            && own.iter().all(extract::Part::is_plain)
            && LINKS.iter().all(|name| image.section(name).is_none())
            && File::open(path_of(&image.file)).is_ok();
        let cost = match image.dwarf_section("info") {
            Some(info) if in_place => info.size,
            _ => total,
        };
        let (found, most) = (ByteSize(cost), ByteSize(share(MAX_BYTES as usize) as u64));
        ensure!(
            found <= most,
            "its DWARF takes {found}, and the limit is {most}"
        );
        if in_place {
            return Ok(Self {
                file: image.file.clone(),
                shared: None,
                copied_bytes: 0,
            });
        }

        let shared_copy = shared.zip(others);
        let shared_copy = shared_copy.map(|(shared, parts)| extract::copy(shared, &parts, None));
        let shared_copy = shared_copy.transpose()?;
        let link = shared_copy
            .as_ref()
            .zip(shared.map(|s| s.build_id.as_slice()));
        Ok(Self {
            file: Rc::new(extract::copy(image, &own, link)?),
            shared: shared_copy,
            copied_bytes: total,
        })
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }
}

/// A copy of some DWARF sections, such as `info`, uncompressed.
pub fn unpack(image: &Image, sections: &[&str]) -> Result<Image> {
    let mut parts = extract::plan(image)?;
    parts.retain(|part| sections.contains(&part.name));
    let total = (parts.iter()).fold(0_u64, |sum, part| sum.saturating_add(part.size));
    ensure!(total <= share(MAX_BYTES as usize) as u64, "too much DWARF");
    Image::open(extract::copy(image, &parts, None)?)
}

pub struct Dwarf {
    resolver: ElfResolver,
    shared: Option<SharedNames>,
}

impl Dwarf {
    pub fn open(file: &DwarfFile) -> Result<Self> {
        let resolver = ElfResolver::open_with_debug_dirs(path_of(&file.file), ["/proc/self/fd"]);
        let image = |file: &File| Image::open(file.try_clone()?);
        Ok(Self {
            resolver: resolver.context("cannot read its DWARF")?,
            shared: match &file.shared {
                Some(shared) => Some(SharedNames::new(image(&file.file)?, image(shared)?)),
                None => None,
            },
        })
    }

    /// The function at an address, then those inlined there, outer to inner. Only the first can
    /// lack a name.
    pub fn positions(&mut self, address: u64) -> Option<Vec<Position>> {
        let found = self
            .resolver
            .find_sym(address, &FindSymOpts::CodeInfoAndInlined);
        let found = found.ok()?.ok()?;
        // A name without a size is blazesym's guess from the nearest symbol below.
        let name = found.size.filter(|&size| size > 0).map(|_| found.name);
        let outer = position(name.unwrap_or_default(), found.code_info.as_deref());
        // Past a function without a name, the next would seem to be called by the one before.
        let inlined = found
            .inlined
            .iter()
            .enumerate()
            .map_while(|(level, inlined)| {
                let symbol = match &*inlined.name {
                    "" => &self.shared.as_mut()?.symbol(address, level)?,
                    name => name,
                };
                (!symbol.is_empty()).then(|| position(symbol, inlined.code_info.as_ref()))
            });
        Some(std::iter::once(outer).chain(inlined).collect())
    }
}

fn position(symbol: &str, code: Option<&CodeInfo>) -> Position {
    Position {
        function: spelling::demangle(symbol),
        file: code.map_or(String::new(), |at| at.to_path().to_string_lossy().into()),
        line: code.and_then(|at| at.line).unwrap_or(0),
    }
}
