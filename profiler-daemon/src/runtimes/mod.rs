//! Code that no file's symbols can name: what a JIT compiler generates, and what an interpreter
//! runs. Each runtime is one folder here, and one line in `list`.
//!
//! The recording loop calls them on its own thread, so they leave slow work to another.

mod all;
mod allocators;
mod description;
mod diagnose;
mod dotnet;
mod files;
mod go;
mod hotspot;
mod idle;
mod interface;
mod interpreted;
mod jit;
mod kinds;
mod list;
mod managed;
mod perl;
mod php;
mod python;
mod ruby;
mod services;
mod v8;

pub use all::{RuntimeFrames, Runtimes};
pub use allocators::only_allocates;
pub use diagnose::diagnose;
pub use files::recognise;
pub use idle::waits_for_work;
pub use interface::{ManagedWalk, Progress, Resources, Walked};
pub use interpreted::weave;
pub use kinds::{classify, is_trampoline};
#[cfg(feature = "internals")]
pub use list::fuzz_target;
pub use services::read_service;
