//! Reads ELF files in the child: headers, symbols, DWARF, thread-local variables and places for
//! probes. An address here is a file's own virtual address, never one in a running process.

mod allocators;
mod cheap_entry;
mod content;
mod dwarf;
mod extract;
mod functions;
mod headers;
mod image;
mod mapping;
mod returns;
mod stubs;
mod symbol_table;
mod symbols;
pub mod table;
pub mod thread_locals;

pub use allocators::find as find_allocators;
pub use content::{Digests, is_untouched};
pub use dwarf::{Dwarf, DwarfFile, Images, Position, SplitFile, unpack};
pub use functions::find;
pub use headers::{Headers, Section, build_id};
#[cfg(any(all(test, feature = "kernel"), feature = "internals"))]
pub use image::memory_file;
pub use image::{Image, number};
pub use stubs::{Stubs, is_stub};
pub use symbol_table::SymbolTable;
pub use symbols::Symbols;
