//! What the daemon uses, and what `--max-memory` and `--max-cpu` leave it.
//! `docs/reference/limits.md` describes how each is kept.

mod captures;
mod children;
pub mod memory;
pub mod priority;
mod rest;
mod throttle;
mod usage;

pub use captures::ActiveCapture;
pub use children::Child;
pub use memory::MemoryLimit;
pub use rest::MemoryTrimmer;
pub use throttle::Throttle;
pub use usage::{Charge, Cost, Meter};

/// The name of threads that work for callers, whose time no lower rate would save.
pub const SERVING_THREAD: &str = "query";
/// The folder of the data folder that counts against `--max-disk` beside history.
pub const SYMBOL_CACHE: &str = "symbol-cache";
/// The name of the files in memory that inspectors make.
pub const MEMORY_FILE: &str = "inspector";
