//! One profiled file in the child, with its debug files and what has been worked out from them.
//!
//! A debug file is attached only once it is proved to belong. Every cache can be dropped at any
//! time between requests.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use gimli::DwoId;
use profiler_common::page::PAGE_BYTES;

use super::memory::{MemoryUsage, STEP_BYTES};
use crate::budget::MemoryLimit;
use crate::inspect::answer::Found;
use crate::inspect::elf::{self, Digests, DwarfFile, Image, Images, SplitFile, Stubs, Symbols};
use crate::inspect::labels;
use crate::inspect::protocol::{
    Content, Description, FULL_ANSWER, MAX_SPLIT_UNITS, Recognised, Reply, Role,
};
use crate::inspect::rules::RuleCompiler;
use crate::inspect::runtimes::dotnet::{self, Assemblies};
use crate::inspect::runtimes::{FunctionTable, TableFunction};

/// What the unpacked copies of compressed split files may take together.
const MAX_SPLIT_COPY_BYTES: usize = 64 << 20;

/// Looks for a runtime in a file and its debug file.
pub type Recognise = fn(&Image, Option<&Image>) -> Recognised;

pub struct Binary {
    pub(super) image: Image,
    debug: Option<Image>,
    shared: Option<Image>,
    /// Those for the offsets in hand.
    split: Vec<Rc<SplitFile>>,
    lacking_units: Vec<DwoId>,
    pub(super) caches: Caches,
    /// Known once it has been asked for.
    content: Option<Content>,
    memory: MemoryLimit,
}

#[derive(Default)]
pub(super) struct Caches {
    unwinder: Option<RuleCompiler>,
    pub symbols: Option<Symbols>,
    stubs: Stubs,
    table: OnceCell<Option<FunctionTable>>,
    assemblies: OnceCell<Assemblies>,
    dwarf: Option<DwarfFile>,
}

impl Binary {
    pub fn open(file: File, memory: MemoryLimit) -> Result<Self> {
        Ok(Self {
            image: Image::open_or_foreign(file, dotnet::is_assembly)?,
            debug: None,
            shared: None,
            split: Vec::new(),
            lacking_units: Vec::new(),
            caches: Caches::default(),
            content: None,
            memory,
        })
    }

    fn dwarf_holder(&self) -> &Image {
        self.debug.as_ref().unwrap_or(&self.image)
    }

    pub fn describe(&self) -> Description {
        let holder = self.dwarf_holder();
        Description {
            build_id: self.image.build_id.clone(),
            has_dwarf: holder.has_dwarf(),
            may_be_split: holder.dwarf_section("addr").is_some(),
            is_damaged: self.image.is_damaged,
            debug_link: (self.image.debug_link().map(|(name, _)| name))
                .or_else(|| dotnet::pdb_name(self.image.bytes())),
            shared_link: holder.shared_link().filter(|_| self.shared.is_none()),
        }
    }

    fn images(&self) -> [Option<&Image>; 3] {
        [Some(&self.image), self.debug.as_ref(), self.shared.as_ref()]
    }

    /// Hashes its files, unless that has been done.
    pub fn identify(&mut self, digests: &mut Digests) -> Result<Option<Content>> {
        if self.content.is_none() {
            let mut hasher = blake3::Hasher::new();
            for image in self.images().into_iter().flatten() {
                hasher.update(digests.of(image)?.as_bytes());
            }
            self.content = Some(hasher.finalize().into());
        }
        Ok(self.content.filter(|content| self.holds(content)))
    }

    /// Whether it was hashed to this, and none of its files has been touched since.
    pub fn holds(&self, content: &Content) -> bool {
        self.content.as_ref() == Some(content)
            && self.images().into_iter().flatten().all(elf::is_untouched)
    }

    /// Present if another file with this content can answer for it.
    pub fn shareable_content(&self) -> Option<Content> {
        self.content.filter(|_| self.split.is_empty())
    }

    pub fn attach(&mut self, role: Role, file: File) -> Result<()> {
        let is_pdb = matches!(role, Role::Debug) && dotnet::is_assembly(self.image.bytes());
        let candidate = Image::open_or_foreign(file, |_| is_pdb)?;
        match role {
            Role::Debug if is_pdb => {
                dotnet::check_pdb(self.image.bytes(), candidate.bytes())?;
                self.debug = Some(candidate);
            }
            Role::Debug => {
                let belongs = if !self.image.build_id.is_empty() && !candidate.build_id.is_empty() {
                    candidate.build_id == self.image.build_id
                } else {
                    let link = self.image.debug_link();
                    link.is_some_and(|(_, crc)| candidate.crc().is_ok_and(|found| found == crc))
                };
                ensure!(
                    belongs || !candidate.is_damaged,
                    "it is truncated or corrupt"
                );
                ensure!(belongs, "it is the debug file of another build");
                ensure!(
                    candidate.has_dwarf() || candidate.section(".symtab").is_some(),
                    "it has neither symbols nor DWARF"
                );
                self.debug = Some(candidate);
            }
            Role::Shared => {
                let link = self.dwarf_holder().shared_link();
                let belongs = link.is_some_and(|link| link.build_id == candidate.build_id);
                ensure!(belongs, "it is the shared DWARF of another build");
                self.shared = Some(candidate);
            }
            Role::Split => return self.attach_split(SplitFile::open(candidate, self.memory)?),
        }
        self.drop_caches();
        Ok(())
    }

    fn attach_split(&mut self, file: SplitFile) -> Result<()> {
        let copies: u64 = self.split.iter().map(|it| it.copied_bytes).sum();
        let most = self.memory.share(MAX_SPLIT_COPY_BYTES) as u64;
        ensure!(copies + file.copied_bytes <= most, "too much DWARF");
        let held = self.lacking_units.extract_if(.., |id| file.holds(*id));
        ensure!(held.count() > 0, "it is the split DWARF of another build");
        self.split.push(Rc::new(file));
        Ok(())
    }

    /// Finds the split units of the first few offsets, and keeps only the files that hold some.
    pub fn split(&mut self, offsets: &[u32]) -> Result<Reply> {
        let addresses = Vec::from_iter(offsets.iter().map(|&at| self.image.address_of(at)));
        let (mut units, count) = match self.needs_dwarf(offsets) {
            true => self.map_dwarf()?.split_units(&addresses),
            false => (Vec::new(), offsets.len()),
        };
        self.split
            .retain(|file| units.extract_if(.., |(id, _)| file.holds(*id)).count() > 0);
        self.lacking_units = units.iter().map(|(id, _)| *id).collect();
        let mut links = units.into_iter().map(|(_, link)| link);
        Ok(Reply::Split {
            count: count as u32,
            lacking: Box::new([(); MAX_SPLIT_UNITS].map(|()| links.next())),
        })
    }

    /// Fails if the file has been overwritten in place. A debug file that was is let go.
    pub fn check_unchanged(&mut self) -> Result<()> {
        ensure!(
            self.image.is_unchanged(),
            "the file changed after it was mapped"
        );
        let debug = self.debug.take_if(|image| !image.is_unchanged());
        let shared = self.shared.take_if(|image| !image.is_unchanged());
        if debug.is_some() || shared.is_some() {
            self.content = None;
            self.drop_caches();
        }
        Ok(())
    }

    /// The rows of as many of the pages as fit in an answer.
    pub fn rules(&mut self, pages: &[u32], usage: &MemoryUsage) -> Result<Vec<u64>> {
        let (elf, debug) = (self.image.bytes(), self.debug.as_ref().map(Image::bytes));
        let ceiling = usage.resident() + STEP_BYTES;
        let mut words = Vec::new();
        for &page in pages {
            let assemblies = self.assemblies(u64::from(page) * u64::from(PAGE_BYTES));
            let rows = match assemblies.and_then(|it| it.rules(elf, page)) {
                Some(rows) => rows,
                None => self.caches.unwinder(elf)?.page(elf, debug, page)?,
            };
            words.extend(rows.iter().map(|row| row.0));
            // A word takes up to ten bytes in a message.
            if words.len() * 10 > FULL_ANSWER || usage.resident() > ceiling {
                break;
            }
        }
        Ok(words)
    }

    pub fn find(&self, function: &str) -> Result<Reply> {
        Ok(
            match elf::find(&self.image, self.debug.as_ref(), function)? {
                Found::At(places) => Reply::Places(places),
                Found::Missing { mut nearest } => {
                    nearest.retain(|name| !name.contains('\n'));
                    Reply::Nearest(nearest.join("\n"))
                }
            },
        )
    }

    pub fn allocators(&mut self) -> Result<Reply> {
        let (elf, caches) = (self.image.bytes(), &mut self.caches);
        let extent = |offset| caches.unwinder(elf).ok()?.function(elf, offset);
        let places = elf::find_allocators(&self.image, self.debug.as_ref(), extent)?;
        let places = places.into_iter().map(|(offset, call)| (offset, call.0));
        Ok(Reply::Allocators(places.collect()))
    }

    pub fn labels(&self) -> Reply {
        Reply::Layout(
            labels::layout(&self.image, self.debug.as_ref(), self.memory).map(bytemuck::cast),
        )
    }

    pub fn runtime(&self, recognise: Recognise) -> Reply {
        Reply::Runtime(recognise(&self.image, self.debug.as_ref()))
    }

    /// A runtime's own table says as much, and need not be unpacked.
    pub(super) fn needs_dwarf(&self, offsets: &[u32]) -> bool {
        self.dwarf_holder().has_dwarf()
            && offsets.iter().any(|&at| self.table_function(at).is_none())
    }

    pub(super) fn map_dwarf(&mut self) -> Result<Images> {
        let file = match self.caches.dwarf.take() {
            Some(file) => file,
            None => DwarfFile::prepare(self.dwarf_holder(), self.shared.as_ref(), self.memory)?,
        };
        self.caches.dwarf.insert(file).map(&self.split)
    }

    /// The Go function at a file offset, and that offset's address.
    pub(super) fn table_function(&self, offset: u32) -> Option<(TableFunction<'_>, u64)> {
        let (elf, address) = (self.image.bytes(), self.image.address_of(offset)?);
        let table = self.caches.table.get_or_init(|| FunctionTable::find(elf));
        Some((table.as_ref()?.locate(elf, address).ok()?, address))
    }

    /// Those that may be at an offset. A native program's own code never has them looked for.
    pub(super) fn assemblies(&self, offset: u64) -> Option<&Assemblies> {
        let find = || Assemblies::find(&self.image, self.memory);
        (self.image.is_past_code(offset)).then(|| self.caches.assemblies.get_or_init(find))
    }

    /// The bytes of the file and of its debug file.
    pub(super) fn bytes(&self) -> (&[u8], Option<&[u8]>) {
        (self.image.bytes(), self.debug.as_ref().map(Image::bytes))
    }

    pub(super) fn symbols(&mut self) -> &Symbols {
        let index = || Symbols::index(&self.image, self.debug.as_ref());
        self.caches.symbols.get_or_insert_with(index)
    }

    pub(super) fn symbol(&mut self, offset: u32, address: u64) -> Option<String> {
        self.symbols();
        let (symbols, stubs) = (self.caches.symbols.as_ref()?, &mut self.caches.stubs);
        let name = stubs.name(&self.image, symbols, address);
        name.or_else(|| symbols.covering(address)).or_else(|| {
            // A symbol without a size names only the function that starts right there.
            let start = self.function(offset).map_or(offset, |it| it.start);
            let start = self.image.address_of(start)?;
            self.symbols().starting_at(start)
        })
    }

    /// The offsets of the function that holds one, by the unwind data.
    pub(super) fn function(&mut self, offset: u32) -> Option<Range<u32>> {
        let elf = self.image.bytes();
        self.caches.unwinder(elf).ok()?.function(elf, offset)
    }

    pub(super) fn trampoline(&mut self, offset: u32) -> Option<(u32, &'static str)> {
        let elf = self.image.bytes();
        self.caches.unwinder(elf).ok()?.trampoline(elf, offset)
    }

    pub(super) fn has_trampoline(&mut self, offsets: Range<u32>) -> bool {
        let elf = self.image.bytes();
        (self.caches.unwinder(elf)).is_ok_and(|it| it.has_trampoline(elf, offsets))
    }

    /// Memory that the caches hold outside the heap.
    pub fn copied_bytes(&self) -> u64 {
        let dwarf = self.caches.dwarf.as_ref().map(DwarfFile::copied_bytes);
        let symbols = self.caches.symbols.as_ref().map(Symbols::copied_bytes);
        dwarf.unwrap_or(0) + symbols.unwrap_or(0)
    }

    pub fn drop_caches(&mut self) {
        self.caches = Caches::default();
    }

    pub fn release_pages(&self) {
        (self.images().into_iter())
            .flatten()
            .for_each(Image::release_pages);
        self.split.iter().for_each(|file| file.release_pages());
    }
}

impl Caches {
    fn unwinder(&mut self, elf: &[u8]) -> Result<&mut RuleCompiler> {
        Ok(match &mut self.unwinder {
            Some(unwinder) => unwinder,
            none => none.insert(RuleCompiler::new(elf)?),
        })
    }
}
