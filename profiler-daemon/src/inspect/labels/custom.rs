//! Version 1 of the ABI of the `custom-labels` crate: a thread-local pointer to a set of labels,
//! and a variable with the version.

use std::io::Read;

use object::elf;
use profiler_common::thread_labels::{CUSTOM, CUSTOM_LIBRARY, Layout};

use crate::inspect::elf::table::{self, Symbol};
use crate::inspect::elf::{Image, number};

const SET: &str = "custom_labels_current_set";
const VERSION: &str = "custom_labels_abi_version";
const MAX_RELOCATIONS: usize = 8 << 20;

/// The addresses of a library's layout count from where its code's mapping would have offset 0.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Layout> {
    image.thread_locals.as_ref()?;
    // The ABI wants them exported, which takes a linker's flag that is easily forgotten.
    let find = |name, kind, size| {
        let is_alike = |it: &Symbol| it.is_defined && (it.kind, it.size) == (kind, size);
        let within = |holder, table| table::named(holder, table, is_alike).find(|it| it.1 == name);
        match within(image, ".dynsym") {
            Some((symbol, _)) => Some((symbol.address, Some(symbol.index as u64))),
            None => Some((
                within(table::holder(image, debug)?, ".symtab")?.0.address,
                None,
            )),
        }
    };
    let (set, exported) = find(SET, elf::STT_TLS, 8)?;
    let (version, _) = find(VERSION, elf::STT_OBJECT, 4)?;
    let stated = image.bytes().get(image.offset_of(version)? as usize..)?;
    if number(stated.get(..4)?) != 1 {
        return None;
    }
    let Some(offset) = relocated_offset(image, set, exported) else {
        return Some(Layout {
            kind: CUSTOM,
            thread_offset: thread_offset(image, set)?,
            ..Layout::default()
        });
    };
    let origin = image.origin()?;
    Some(Layout {
        kind: CUSTOM_LIBRARY,
        offset_address: offset.wrapping_sub(origin),
        version_address: version.wrapping_sub(origin),
        ..Layout::default()
    })
}

/// A main program's variables end at the thread pointer on x86-64. On arm64 they follow two words
/// there. Either way they keep the alignment that they have in the file.
fn thread_offset(image: &Image, variable: u64) -> Option<i64> {
    let block = image.thread_locals.as_ref()?;
    let mask = block.alignment.max(1) - 1;
    let start = if image.machine == elf::EM_X86_64 {
        let padding = block.address.wrapping_add(block.size).wrapping_neg() & mask;
        block.size.wrapping_add(padding).wrapping_neg()
    } else {
        (block.address.wrapping_sub(16) & mask).wrapping_add(16)
    };
    Some(start.wrapping_add(variable) as i64)
}

/// The address at which the loader writes a variable's offset from the thread pointer. Only a
/// library has descriptors: in a program, the linker replaces them.
fn relocated_offset(image: &Image, variable: u64, exported: Option<u64>) -> Option<u64> {
    let is_loaded = |kind, address| kind == elf::SHT_RELA && address != 0;
    let tables = (image.sections.iter()).filter(|it| is_loaded(it.kind, it.address));
    let relocations = tables.flat_map(|table| {
        let mut reader = image.read(table);
        std::iter::from_fn(move || {
            let mut raw = [0; 24];
            reader.read_exact(&mut raw).ok()?;
            Some([0, 8, 16].map(|at| number(&raw[at..at + 8])))
        })
    });
    let mut relocations = relocations.take(MAX_RELOCATIONS);
    relocations.find_map(|[address, info, addend]| {
        let is_ours = match info >> 32 {
            0 => addend == variable,
            symbol => Some(symbol) == exported && addend == 0,
        };
        let kinds = [elf::R_X86_64_TLSDESC, elf::R_AARCH64_TLSDESC];
        // A descriptor is a function, and then its argument.
        (is_ours && kinds.contains(&(info as u32))).then(|| address.wrapping_add(8))
    })
}
