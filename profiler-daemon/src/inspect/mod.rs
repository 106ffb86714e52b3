//! Everything that parses a profiled process's files. It runs in a child without privileges,
//! because those files are untrusted.
//!
//! The daemon's side is `client`, `lookup`, `cache`, `session`, `attach`, `connection`, `spawn`,
//! `answer`, `search`, `debug_file` and `debuginfod`: it opens files, and checks and keeps answers. The
//! child's side is `child`, `elf`, `labels`, `rules` and `runtimes`. The two share `protocol` and `spelling`.

mod answer;
mod attach;
mod cache;
mod child;
mod client;
mod connection;
mod debug_file;
mod debuginfod;
mod elf;
#[cfg(feature = "internals")]
pub mod fuzz;
mod labels;
mod lookup;
mod protocol;
mod rules;
mod runtimes;
mod search;
mod session;
mod spawn;
pub mod spelling;
#[cfg(test)]
mod tests;

pub use answer::Found;
pub use cache::Cache;
pub use child::child_main;
pub use client::{Inspector, Named, may_pass};
pub use debug_file::DebugFile;
pub use debuginfod::{Debuginfod, MAX_SOURCE_BYTES, fetch_source};
pub use elf::{Image, build_id, number, table, thread_locals};
pub use lookup::Reads;
#[cfg(feature = "internals")]
pub use protocol::MAX_TEXT;
pub use protocol::{Depth, IlPlace, Recognised, Recognition};
pub use rules::eh_frame_gaps::{described_function, longest_bare_code};
pub use runtimes::dotnet;
