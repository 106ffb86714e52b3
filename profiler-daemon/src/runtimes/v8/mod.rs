//! V8, the JavaScript engine of Node.

mod code;
mod engine;
mod functions;
#[cfg(any(test, feature = "internals"))]
mod fuzz;
mod heap;
mod kinds;
mod launch;
mod offsets;
mod package;
mod positions;
mod safepoints;
mod source;

use super::description::{LibraryDescription, RuntimeDescription};
use super::interface::Library;
use super::managed::{Decoder, Managed, diagnose};
use crate::kernel::host::Diagnostic;
use engine::Engine;
#[cfg(feature = "internals")]
pub use fuzz::fuzz;
pub use kinds::is_node;

const FIX: &str = "Use Node 20, 22, 24 or 26";

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: Some(LibraryDescription {
        name: Engine::NAME,
        fix: FIX,
        recognise: offsets::recognise,
        file_names: &["libnode.so"],
        functions: &[],
    }),
    start: Some(|resources| Box::new(Managed::<Engine>::new(resources))),
    diagnose: diagnose_node,
    classify: kinds::classify,
    application: |_| None,
};

fn diagnose_node(pid: u32, library: Option<&Library>) -> Vec<Diagnostic> {
    match launch::Launch::of(pid).has_jit_file() {
        true => super::jit::diagnose(pid),
        false => diagnose::<Engine>(pid, library, FIX),
    }
}
