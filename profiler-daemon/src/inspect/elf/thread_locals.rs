//! Where a thread finds a file's thread-local variables.

use memchr::memmem;
use object::elf;
use profiler_common::runtimes::interpreted::ThreadLocal;

use super::image::Image;
use super::table::{self, relocations};

/// For so many bytes at an offset in the file's block of them. A slot is an address of the file.
pub fn locate(image: &Image, offset: u64, bytes: u64) -> Option<ThreadLocal> {
    let is_own = |it: &table::Symbol| it.is_defined && it.kind == elf::STT_TLS;
    let own = Vec::from_iter(table::named(image, ".dynsym", is_own).map(|it| it.0));
    let is_glibc = memmem::find(image.contents(".dynstr")?, b"GLIBC_2").is_some();
    // Any one of its variables leads to the others. A main program has no relocations for its own.
    let relocated = relocations(image).find_map(|it| {
        let variable = match it.symbol {
            0 => it.addend,
            _ => (own.iter().find(|own| own.index == it.symbol)?.address).wrapping_add(it.addend),
        };
        let from_it = offset.wrapping_sub(variable);
        Some(match (image.machine, it.kind) {
            (elf::EM_X86_64, elf::R_X86_64_DTPMOD64) => match is_glibc {
                true => (ThreadLocal::IN_GLIBC_VECTOR, it.address, offset),
                false => (ThreadLocal::IN_MUSL_VECTOR, it.address, offset),
            },
            (elf::EM_X86_64, elf::R_X86_64_TPOFF64) | (_, elf::R_AARCH64_TLS_TPREL) => {
                (ThreadLocal::RELOCATED, it.address, from_it)
            }
            _ => (ThreadLocal::RELOCATED, descriptor_argument(&it)?, from_it),
        })
    });
    let fixed = || {
        Some((
            ThreadLocal::FIXED,
            0,
            offset_in_program(image, offset)? as u64,
        ))
    };
    let (kind, slot, offset) = relocated.or_else(fixed)?;
    Some(ThreadLocal {
        kind,
        bytes: bytes.try_into().ok()?,
        slot,
        offset,
    })
}

/// A main program's variables end at the thread pointer on x86-64. On arm64 they follow two words
/// there. Either way they keep the alignment that they have in the file.
pub fn offset_in_program(image: &Image, variable: u64) -> Option<i64> {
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

/// If the relocation is of a descriptor, the address at which the loader writes its variable's offset
/// from the thread pointer. Only a library has descriptors: in a program, the linker replaces them.
pub fn descriptor_argument(relocation: &table::Relocation) -> Option<u64> {
    let kinds = [elf::R_X86_64_TLSDESC, elf::R_AARCH64_TLSDESC];
    // A descriptor is a function, and then its argument.
    (kinds.contains(&relocation.kind)).then(|| relocation.address.wrapping_add(8))
}
