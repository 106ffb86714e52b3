//! `cargo xtask lint`: rustfmt, clippy and the page's checkers, with warnings denied.

use anyhow::Result;

use crate::command::{cargo, run};
use crate::ebpf::toolchain::{MACHINES, cargo_for_bpf};
use crate::tools::node;

pub fn all() -> Result<()> {
    let deny_warnings = ["--locked", "--", "--deny=warnings"];
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["fmt", "--check", "--manifest-path=profiler-ebpf/Cargo.toml"]))?;
    node::install()?;
    run(node::npm().args(["run", "--silent", "lint"]))?;
    // The release build has already made the macros and C libraries that clippy needs.
    run(cargo()
        .args(["clippy", "--release", "--workspace"])
        .args(["--all-targets", "--all-features"])
        .args(deny_warnings))?;
    run(cargo_for_bpf("clippy", MACHINES[0])?.args(deny_warnings))
}
