//! .NET's assemblies. Each is a PE file with IL, metadata that names its methods, and often
//! *ReadyToRun* code, which is precompiled and runs from the file as native code does.
//!
//! An offset here counts from the start of the file, which may be a bundle of many assemblies.

mod assembly;
mod bounds;
mod bundle;
mod collections;
#[cfg(any(all(test, feature = "kernel"), feature = "internals"))]
pub mod fuzz;
mod metadata;
mod methods;
mod numbers;
mod pdb;
mod pe;
mod ready_to_run;
mod rules;
mod signature;
mod spelling;
#[cfg(all(test, feature = "kernel"))]
mod tests;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use profiler_common::arch::Rule;
use profiler_common::page::{PAGE_BYTES, Row};

use crate::budget::MemoryLimit;
use crate::inspect::elf::{Image, Position};
use crate::inspect::protocol::IlPlace;
use crate::inspect::rules::spans::Spans;
pub use assembly::STUB;
use assembly::{Assembly, AssemblyCaches};
pub use bounds::Bounds;
pub use metadata::SIGNATURE as PDB_SIGNATURE;
use pdb::{Pdb, PdbLink};
use pe::Pe;
use ready_to_run::ReadyToRun;

pub fn is_assembly(bytes: &[u8]) -> bool {
    Pe::parse(bytes).is_some()
}

/// The name of the file that holds an assembly's lines.
pub fn pdb_name(assembly: &[u8]) -> Option<Vec<u8>> {
    Some(PdbLink::of(&Pe::parse(assembly)?)?.file_name.into())
}

pub fn check_pdb(assembly: &[u8], pdb: &[u8]) -> Result<()> {
    let pdb = Pdb::parse(pdb).context("it is not a portable PDB")?;
    let link = Pe::parse(assembly).and_then(|pe| PdbLink::of(&pe));
    ensure!(
        link.is_some_and(|link| link.leads_to(&pdb)),
        "it is the PDB of another build"
    );
    Ok(())
}

/// The assemblies in one file. It owns only indexes, so every call takes the same file again.
pub struct Assemblies {
    /// In ascending order.
    parts: Vec<(Range<u32>, AssemblyCaches)>,
    memory: MemoryLimit,
}

impl Assemblies {
    pub fn find(image: &Image, memory: MemoryLimit) -> Self {
        let whole = is_assembly(image.bytes()).then(|| 0..image.length.min(u32::MAX.into()) as u32);
        let parts = whole.map(|it| vec![it]).or_else(|| bundle::files(image));
        let parts = parts
            .into_iter()
            .flatten()
            .map(|it| (it, AssemblyCaches::default()));
        Self {
            parts: parts.collect(),
            memory,
        }
    }

    /// Those that have any of these offsets, each with its start.
    fn at<'a>(
        &'a self,
        (file, pdb_file): (&'a [u8], Option<&'a [u8]>),
        offsets: Range<u32>,
    ) -> impl Iterator<Item = Assembly<'a>> {
        /// So many of the smallest assemblies fill a page of rules.
        const MOST: usize = 16;
        let parts = self.parts.iter();
        let parts = parts.filter(move |(it, _)| it.start < offsets.end && offsets.start < it.end);
        parts.take(MOST).filter_map(move |(part, caches)| {
            let pe = Pe::parse(file.get(part.start as usize..part.end as usize)?)?;
            let (pdb_file, memory) = (pdb_file.filter(|_| part.start == 0), self.memory);
            Some(Assembly {
                pe,
                origin: part.start,
                pdb_file,
                caches,
                memory,
            })
        })
    }

    /// The rows of a page, unless no assembly has any part of it.
    pub fn rules(&self, file: &[u8], page: u32) -> Option<Vec<Row>> {
        let first = page.checked_mul(PAGE_BYTES)?;
        let end = first.checked_add(PAGE_BYTES)?;
        let mut assemblies = self.at((file, None), first..end).peekable();
        assemblies.peek()?;
        let mut spans = Spans::starting_at(first.into());
        for (origin, image) in assemblies.filter_map(|it| Some((it.origin, ReadyToRun::of(it.pe)?)))
        {
            for (address, offsets) in image.pe.sections() {
                let [start, stop] =
                    [offsets.start, offsets.end].map(|it| it.saturating_add(origin));
                let wanted = start.max(spans.end() as u32)..stop.min(end);
                if !wanted.is_empty() {
                    spans.extend_to(wanted.start.into(), Rule::Missing);
                    let addresses =
                        address + (wanted.start - start)..address + (wanted.end - start);
                    for (addresses, rule) in rules::compile(&image, addresses).iter() {
                        spans
                            .extend_to(addresses.end - u64::from(address) + u64::from(start), rule);
                    }
                }
            }
        }
        spans.extend_to(end.into(), Rule::Missing);
        Some(
            spans
                .iter()
                .map(|(offsets, rule)| Row::new(offsets.start as u32, rule))
                .collect(),
        )
    }

    /// The precompiled function at an offset, as far as it is `within` these offsets: its first
    /// offset, and the length of each run of bytes that have the same line.
    pub fn runs(
        &self,
        files: (&[u8], Option<&[u8]>),
        offset: u32,
        within: Range<u32>,
    ) -> Option<(u32, Vec<(usize, Position)>)> {
        let assembly = self.at(files, offset..offset.checked_add(1)?).next()?;
        let origin = assembly.origin;
        let within = within.start.saturating_sub(origin)..within.end - origin;
        let runs = assembly.runs(offset - origin, within)?;
        let first = origin + runs.first()?.0.start;
        Some((
            first,
            runs.into_iter()
                .map(|(offsets, it)| (offsets.len(), it))
                .collect(),
        ))
    }

    pub fn method(&self, files: (&[u8], Option<&[u8]>), place: IlPlace) -> Option<Position> {
        let offsets = place.assembly..place.assembly.checked_add(1)?;
        self.at(files, offsets)
            .next()?
            .method(place.row, place.il_offset)
    }
}
