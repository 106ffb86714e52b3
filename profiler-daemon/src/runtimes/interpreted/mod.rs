//! What all interpreters share. The kernel reads their frames and sends their names, so what is left
//! here is to tell it where each process has its interpreter, and to keep those names.

mod absent;
mod codes;
pub mod command;
mod exports;
mod references;
mod runtime;
mod weave;

pub use codes::Code;
pub use exports::{Exports, relocate, to_words};
pub use references::Reference;
pub use runtime::{Dialect, Interpreted, layout_of};
pub use weave::weave;
