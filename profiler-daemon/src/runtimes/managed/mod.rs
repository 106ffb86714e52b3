//! What all runtimes share whose generated code is described by tables in their own memory. Such a
//! runtime is a [`Decoder`], and [`Managed`] runs one for each process, on a thread of its own.

mod decoder;
mod diagnose;
#[cfg(any(test, feature = "internals"))]
mod fuzz_memory;
mod inspector;
mod memory;
mod names;
mod reader;
mod runtime;

pub use decoder::{Decoder, claim_generated};
pub use diagnose::diagnose;
#[cfg(any(test, feature = "internals"))]
pub use fuzz_memory::FuzzMemory;
pub use inspector::{JoinedInspector, SharedInspector};
pub use memory::{Memory, ProcessMemory};
pub use runtime::Managed;
