//! The list of runtimes, and what the BPF programs are told of each process that has one.

pub mod dotnet;
pub mod go;
pub mod hotspot;
pub mod interpreted;
mod managed;
mod object;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
pub mod v8;
mod walkers;

use bytemuck::{Pod, Zeroable};

use crate::counts::ProcessKey;
/// The stacks of a thread whose runtime [switches](crate::switch) between several.
pub use go::Stacks;
pub use managed::{FrameRecord, ManagedFrame, ReadMemory, ReadStack};
pub use object::Object;
pub use walkers::Walker;

/// The names of a sample's frames were sent at most 2 to this power nanoseconds before it: 34 seconds.
pub const RESEND_BITS: u32 = 35;
/// One and a half of those periods, by when the kernel has sent again whatever is still in use.
pub const KEPT_NANOSECONDS: u64 = 3 << (RESEND_BITS - 1);

/// The numbers of the runtimes whose frames have [places](crate::Place::of_runtime) of their own.
pub mod id {
    pub const PYTHON: u8 = 0;
    pub const HOTSPOT: u8 = 1;
    pub const V8: u8 = 2;
    pub const DOTNET: u8 = 3;
    pub const PHP: u8 = 4;
    pub const RUBY: u8 = 5;
    pub const PERL: u8 = 6;
    /// No runtime, but a [`LoopMark`](super::interpreted::LoopMark).
    pub const LOOP_MARK: u8 = 15;
}

walkers::walkers! {
    hotspot: id::HOTSPOT,
    v8: id::V8,
    dotnet: id::DOTNET,
}

/// The layout of each runtime in one process. That of a runtime which it lacks is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeEntry {
    /// The layouts of generated code hold only for this program, and not for a fork or the next one.
    pub process: ProcessKey,
    pub python: python::Interpreter,
    pub php: php::Interpreter,
    pub ruby: ruby::Interpreter,
    pub perl: perl::Interpreter,
    pub managed: Layouts,
}
