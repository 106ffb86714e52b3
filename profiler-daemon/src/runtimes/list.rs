//! The runtimes. Each is a folder beside this file.

use super::description::RuntimeDescription;
use super::{dotnet, go, hotspot, jit, perl, php, python, ruby, v8};

/// They prepare a process's mappings in this order, so generated code that none of the others
/// takes is left to the files of JIT compilers.
pub const RUNTIMES: [RuntimeDescription; 9] = [
    go::DESCRIPTION,
    python::DESCRIPTION,
    php::DESCRIPTION,
    ruby::DESCRIPTION,
    perl::DESCRIPTION,
    hotspot::DESCRIPTION,
    v8::DESCRIPTION,
    dotnet::DESCRIPTION,
    jit::DESCRIPTION,
];

/// What `cargo xtask fuzz` runs.
#[cfg(feature = "internals")]
pub fn fuzz_target(name: &str) -> Option<fn(&[u8])> {
    match name {
        "dotnet" => Some(dotnet::fuzz),
        "hotspot" => Some(hotspot::fuzz),
        "jit" => Some(jit::fuzz),
        "v8" => Some(v8::fuzz),
        _ => None,
    }
}
