//! Version 1 of the ABI of the `custom-labels` crate: a thread-local pointer to a set of labels,
//! and a variable with the version.

use object::elf;
use profiler_common::thread_labels::{CUSTOM, CUSTOM_LIBRARY, Layout};

use crate::inspect::elf::table::{self, Symbol};
use crate::inspect::elf::thread_locals::{descriptor_argument, offset_in_program};
use crate::inspect::elf::{Image, number};

const SET: &str = "custom_labels_current_set";
const VERSION: &str = "custom_labels_abi_version";

/// The addresses of a library's layout count from where its code's mapping would have offset 0.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Layout> {
    image.thread_locals.as_ref()?;
    // The ABI wants them exported, which takes a linker's flag that is easily forgotten.
    let find = |name, kind, size| {
        let is_alike = |it: &Symbol| it.is_defined && (it.kind, it.size) == (kind, size);
        let within = |holder, table| table::named(holder, table, is_alike).find(|it| it.1 == name);
        match within(image, ".dynsym") {
            Some((symbol, _)) => Some((symbol.address, Some(symbol.index))),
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
            thread_offset: offset_in_program(image, set)?,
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

/// The address at which the loader writes a variable's offset from the thread pointer.
fn relocated_offset(image: &Image, variable: u64, exported: Option<usize>) -> Option<u64> {
    let is_ours = |it: &table::Relocation| match it.symbol {
        0 => it.addend == variable,
        symbol => Some(symbol) == exported && it.addend == 0,
    };
    (table::relocations(image).filter(is_ours)).find_map(|it| descriptor_argument(&it))
}
