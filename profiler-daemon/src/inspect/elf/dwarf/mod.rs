//! Source lines and inlined functions.
//!
//! `reader` parses only the unit that has an address. A file without `.debug_aranges` is read by
//! blazesym, which parses every unit; `reader` then supplies the inlined functions that it cannot name.
//!
//! blazesym opens files by path and follows their links by itself. It is given only our own
//! descriptors, of files that link to nothing but another of them.

mod bounds;
mod calls;
mod cpp;
mod directory;
mod images;
mod lines;
mod reader;
mod split;
mod units;
mod unpack;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, SrcLang, Symbolize};
use bytesize::ByteSize;
use gimli::DwoId;

use super::extract::{self, path_of};
use super::image::Image;
use crate::budget::MemoryLimit;
use crate::inspect::protocol::{MAX_SPLIT_UNITS, SplitLink};
use crate::inspect::spelling;
use images::Directories;
use reader::UnitReader;
use units::Units;
use unpack::MAX_BYTES;

pub use images::{Images, Position};
pub use split::SplitFile;
pub use unpack::unpack;

/// Up to here a copy is cheaper, since it keeps blazesym from indexing the file's symbols too.
const ALWAYS_COPIED_BYTES: u64 = 4 << 20;
const LINKS: [&str; 4] = [
    ".gnu_debuglink",
    ".gnu_debugaltlink",
    ".debug_sup",
    ".rela.debug_info",
];

/// A file's DWARF, in a form that blazesym can open.
pub struct DwarfFile {
    file: Rc<File>,
    /// The copy to which `file` links.
    shared: Option<File>,
    copied_bytes: u64,
    has_skeletons: OnceCell<bool>,
    directories: Rc<Directories>,
}

impl DwarfFile {
    /// Fails from the headers alone if the DWARF is too large.
    pub fn prepare(image: &Image, shared: Option<&Image>, memory: MemoryLimit) -> Result<Self> {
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
        let most = ByteSize(memory.share(MAX_BYTES as usize) as u64);
        let found = ByteSize(cost);
        ensure!(
            found <= most,
            "its DWARF takes {found}, and the limit is {most}"
        );
        if in_place {
            return Ok(Self {
                file: image.file.clone(),
                shared: None,
                copied_bytes: 0,
                has_skeletons: OnceCell::new(),
                directories: Rc::default(),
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
            has_skeletons: OnceCell::new(),
            directories: Rc::default(),
        })
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    pub fn map(&self, split: &[Rc<SplitFile>]) -> Result<Images> {
        let image = |file: &File| Image::open(file.try_clone()?);
        let own = image(&self.file)?;
        let look = || units::sections(&own).is_some_and(|it| split::has_skeletons(&own, &it));
        Ok(Images {
            has_skeletons: *self.has_skeletons.get_or_init(look),
            directories: Rc::clone(&self.directories),
            own,
            shared: self.shared.as_ref().map(image).transpose()?,
            split: split.to_vec(),
        })
    }
}

pub struct Dwarf<'a> {
    /// Absent where the units are listed with their addresses.
    resolver: Option<ElfResolver>,
    images: &'a Images,
    reader: UnitReader<'a>,
    demangled: HashMap<String, String>,
}

impl<'a> Dwarf<'a> {
    pub fn open(images: &'a Images) -> Result<Self> {
        let mut dwarf = Self {
            resolver: None,
            images,
            reader: UnitReader::new(images).context("cannot read its DWARF")?,
            demangled: HashMap::new(),
        };
        if !dwarf.reader.units.directory.lists_ranges() {
            dwarf.parse_all_units()?;
        }
        Ok(dwarf)
    }

    fn parse_all_units(&mut self) -> Result<()> {
        let path = path_of(&self.images.own.file);
        let resolver = ElfResolver::open_with_debug_dirs(path, ["/proc/self/fd"]);
        self.resolver = Some(resolver.context("cannot read its DWARF")?);
        Ok(())
    }

    /// The function at an address, then those inlined there, outer to inner. Only the first can
    /// lack a name.
    pub fn positions(&mut self, address: u64) -> Option<Vec<Position>> {
        let Some(resolver) = &self.resolver else {
            return self.reader.positions(address);
        };
        let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined);
        let found = found.ok()?.ok()?;
        // A name without a size is blazesym's guess from the nearest symbol below.
        let name = found.size.filter(|&size| size > 0).map(|_| &*found.name);
        let mut position = |symbol: &str, code: Option<&CodeInfo>| Position {
            function: (self.demangled.entry(symbol.into()))
                .or_insert_with(|| spelling::demangle(symbol))
                .clone(),
            file: code.map_or(String::new(), |at| at.to_path().to_string_lossy().into()),
            line: code.and_then(|at| at.line).unwrap_or(0),
            start_line: 0,
        };
        let outer = position(name.unwrap_or_default(), found.code_info.as_deref());
        let inlined = (found.inlined.iter()).map(|it| position(&it.name, it.code_info.as_ref()));
        let mut positions = Vec::from_iter(std::iter::once(outer).chain(inlined));

        let is_lacking = |name: &str| match found.lang {
            SrcLang::Cpp => !spelling::is_mangled(name),
            _ => name.is_empty(),
        };
        if !self.images.split.is_empty() || found.inlined.iter().any(|it| is_lacking(&it.name)) {
            positions = self.reader.positions(address).unwrap_or(positions);
        }
        // Past a function without a name, the next would seem to be called by the one before.
        let named = positions[1..]
            .iter()
            .take_while(|it| !it.function.is_empty());
        positions.truncate(1 + named.count());
        Some(positions)
    }

    /// The ascending bounds of the runs around an address that each have the same positions.
    pub fn bounds(&mut self, address: u64, within: Range<u64>) -> Option<Vec<u64>> {
        if self.images.has_skeletons {
            return None;
        }
        let units = &self.reader.units;
        if let Some(unit) = units.at(address) {
            return bounds::around(units, unit, address, within);
        }
        let has_lines = self.positions(address).is_some_and(|it| it[0].line != 0);
        (!has_lines).then(|| vec![within.start, within.end])
    }
}

impl Images {
    /// The split units of the first few addresses, and how many addresses those are.
    pub fn split_units(&self, addresses: &[Option<u64>]) -> (Vec<(DwoId, SplitLink)>, usize) {
        let mut links = Vec::<(DwoId, SplitLink)>::new();
        let Some(units) = self.has_skeletons.then(|| Units::of(self)).flatten() else {
            return (links, addresses.len());
        };
        for (count, address) in addresses.iter().enumerate() {
            if let Some(unit) = address.and_then(|address| units.at(address))
                && let Some(id) = unit.parsed.dwo_id
                && links.iter().all(|(known, _)| *known != id)
            {
                if links.len() == MAX_SPLIT_UNITS {
                    return (links, count);
                }
                links.extend(split::link(&units, unit).map(|link| (id, link)));
            }
        }
        (links, addresses.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The C library has assembly, cold parts and thousands of units, and a Rust program has deep inlining.
    #[test]
    fn one_unit_gives_the_lines_that_all_give() {
        let open = |path: &std::path::Path| Image::open(File::open(path).unwrap()).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|it| it.contains("/libc.so"));
        let libc = open(libc.unwrap().as_ref());
        let debug = open(&crate::inspect::search::build_id_path(&libc.build_id).unwrap());
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/inspect/tests/fixtures/sorting.rs"
        );
        let folder = tempfile::tempdir().unwrap();
        let mut rustc = std::process::Command::new("rustc");
        rustc
            .args(["-O", "-g", "--edition=2024", source, "--out-dir"])
            .arg(folder.path());
        assert!(rustc.status().unwrap().success());
        let rust = open(&folder.path().join("sorting"));
        for (code, debug, step) in [(&libc, &debug, 37), (&rust, &rust, 13)] {
            let file = DwarfFile::prepare(debug, None, MemoryLimit::default()).unwrap();
            let images = file.map(&[]).unwrap();
            let [mut one, mut all] = [(); 2].map(|()| Dwarf::open(&images).unwrap());
            assert!(one.resolver.is_none());
            all.parse_all_units().unwrap();
            let (text, mut inlined) = (code.section(".text").unwrap(), 0);
            for address in (text.address..text.address + text.size).step_by(step) {
                let [one, all] = [&mut one, &mut all].map(|dwarf| {
                    let mut found = dwarf.positions(address).filter(|it| it[0].line != 0)?;
                    // The symbol table names the outermost function.
                    found[0].function.clear();
                    Some(found)
                });
                assert_eq!(one, all, "{address:#x}");
                inlined += usize::from(one.is_some_and(|it| it.len() > 1));
            }
            assert!(inlined > 100, "{inlined}");
        }
    }
}
