//! Finds the variables and the loop of an interpreter in its file, also a stripped one. It runs in the
//! inspector. What it gives a layout counts from the file's [origin](Library::origin).

use std::ops::Range;

use bytemuck::Pod;
use memchr::memmem;
use profiler_common::runtimes::interpreted::{CodeRange, LoopCode, ThreadLocal};

use super::references::{Reference, references};
use crate::inspect::table::{self, Symbol};
use crate::inspect::{Image, Recognition, described_function, thread_locals};
use crate::runtimes::interface::Library;

/// No interpreter has a larger loop.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

pub struct Exports<'a> {
    pub image: &'a Image,
    /// The file with the `.symtab`, if that is worth a look.
    pub holder: Option<&'a Image>,
}

/// The answer of the inspector for a layout, or for why there is none.
pub fn to_words<Layout: Pod>(layout: Option<Result<Layout, String>>) -> Recognition {
    Some(layout?.map(|layout| bytemuck::cast_slice(&[layout]).to_vec()))
}

/// Makes the parts that many layouts have hold for one process. `addresses` that are 0 stay so.
pub fn relocate(
    library: &Library,
    (code, locals): (&mut LoopCode, Option<&mut ThreadLocal>),
    addresses: &mut [&mut u64],
) {
    (code.origin, code.file) = (library.origin, library.file.0);
    let slot = locals.map(|locals| &mut locals.slot);
    for address in addresses.iter_mut().map(|it| &mut **it).chain(slot) {
        *address = address.wrapping_add(if *address == 0 { 0 } else { library.origin });
    }
}

impl<'a> Exports<'a> {
    /// Nothing unless the file exports this function. A program that embeds an interpreter's library may
    /// have copies of its variables, but not of its code.
    pub fn with(function: &str, image: &'a Image, debug: Option<&'a Image>) -> Option<Self> {
        memmem::find(image.contents(".dynstr")?, function.as_bytes())?;
        let exports = Self {
            image,
            holder: None,
        };
        exports.symbol(function)?;
        Some(Self {
            holder: table::holder(image, debug),
            ..exports
        })
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        let within = |holder, table| {
            let mut symbols = table::named(holder, table, |it: &Symbol| it.is_defined);
            symbols.find(|it| it.1 == name).map(|it| it.0)
        };
        within(self.image, ".dynsym").or_else(|| within(self.holder?, ".symtab"))
    }

    pub fn address(&self, name: &str) -> Result<u64, String> {
        let address = self.symbol(name).map(|symbol| symbol.address);
        address.ok_or_else(|| format!("it has no symbol {name}"))
    }

    /// What the file has from an address on.
    pub fn contents(&self, address: u64) -> Option<&'a [u8]> {
        (self.image.bytes()).get(self.image.offset_of(address)? as usize..)
    }

    /// An address of the file, as a layout has it.
    pub fn relative(&self, address: u64) -> u64 {
        address.wrapping_sub(self.image.origin().unwrap_or(0))
    }

    /// The thread-local variable with this name or, if the file does not say where that is, them all.
    pub fn locals(&self, name: &str) -> Result<ThreadLocal, String> {
        let block = self.image.thread_locals.as_ref();
        let all = block.map(|block| (0, block.size));
        let found = self.symbol(name).map(|it| (it.address, 8)).or(all);
        let found =
            found.and_then(|(offset, bytes)| thread_locals::locate(self.image, offset, bytes));
        let mut locals = found.ok_or("its thread-local variables cannot be found")?;
        if locals.slot != 0 {
            locals.slot = self.relative(locals.slot);
        }
        Ok(locals)
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let function = described_function(self.image.bytes(), address)?;
        (function.end - function.start <= MAX_FUNCTION_BYTES).then_some(function)
    }

    /// Those of the function at an address to anything outside it, in the order of its instructions.
    pub fn references(&self, address: u64) -> Vec<Reference> {
        let function = self.function_at(address).unwrap_or_default();
        let size = (function.end - function.start) as usize;
        let code = self.contents(function.start).and_then(|it| it.get(..size));
        let mut found = references(code.unwrap_or_default(), function.start);
        found.retain(|it| it.target().is_none_or(|target| !function.contains(&target)));
        found
    }

    /// For the loop at this address.
    pub fn loop_code(&self, address: u64) -> Result<LoopCode, String> {
        let code = self.image.segments.iter().filter(|it| it.executable);
        let all = code.map(|it| it.address..it.address.saturating_add(it.size));
        let all = all.reduce(|first, next| first.start..next.end);
        Ok(LoopCode {
            all: self.offsets(all),
            counted: self.parts(address).ok_or("its loop has no unwind data")?,
            ..LoopCode::default()
        })
    }

    /// The function at an address, and any cold part: where it branches to, and what jumps back.
    pub fn parts(&self, address: u64) -> Option<[CodeRange; 2]> {
        const MAX_TRIED: usize = 8;
        let hot = self.function_at(address)?;
        let leads_back = |it: &Reference| matches!(it, Reference::Jump(to) if hot.contains(to));
        let branches = self.references(address).into_iter();
        let branches = branches.filter_map(|it| match it {
            Reference::Branch(target) => Some(target),
            _ => None,
        });
        let cold =
            (branches.take(MAX_TRIED)).find(|&it| self.references(it).iter().any(leads_back));
        let cold = cold.and_then(|address| self.function_at(address));
        Some([Some(hot), cold].map(|part| self.offsets(part)))
    }

    fn offsets(&self, addresses: Option<Range<u64>>) -> CodeRange {
        addresses.map_or(CodeRange::default(), |addresses| CodeRange {
            start: self.relative(addresses.start) as u32,
            size: addresses.end.wrapping_sub(addresses.start) as u32,
        })
    }
}
