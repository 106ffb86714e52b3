//! Builds the executables that tasks run. Cargo always runs as the user, never through sudo.

use std::env;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::{cargo, read};

pub const MESSAGES: &str = "--message-format=json-render-diagnostics";

/// The binary named by `PROFILER_BIN`, or else a fresh release build.
pub fn profiler() -> Result<PathBuf> {
    match env::var_os("PROFILER_BIN") {
        Some(path) => fs::canonicalize(&path)
            .with_context(|| format!("cannot find PROFILER_BIN, {}", path.display())),
        // The same selection as `cargo build --release`, so that neither redoes the other's work.
        None => executable("profiler", &["build", "--release", "--bin=profiler"]),
    }
}

/// One test target of the `tests` crate: `host`, `guest` or `soak`.
pub fn test_binary(name: &str) -> Result<PathBuf> {
    let package = "--package=profiler-tests";
    let args = ["test", "--no-run", package, "--features=kernel", "--test"];
    executable(name, &[&args[..], &[name]].concat())
}

/// `cargo test` for the unit tests, on the dependencies of the release build. Our own crates keep
/// their checks for overflow, and are optimized less, which is quicker to build.
pub fn unit_tests() -> Command {
    let mut command = cargo();
    command.args(["test", "--release", "--workspace", "--lib"]);
    command.arg("--features=profiler-daemon/kernel");
    // They are what checks the definitions of flags.
    command.arg("--config=profile.release.package.clap_builder.debug-assertions=true");
    // These are built for the tests alone, or with other features than for the release.
    for package in ["blazesym", "clap_builder", "inferno", "proptest"] {
        command.arg(format!(
            "--config=profile.release.package.{package}.opt-level=1"
        ));
    }
    for package in ["profiler-common", "profiler-daemon", "profiler-tests"] {
        for setting in [
            "opt-level=1",
            "debug-assertions=true",
            "overflow-checks=true",
        ] {
            command.arg(format!(
                "--config=profile.release.package.{package}.{setting}"
            ));
        }
    }
    command
}

/// The executable of the daemon's unit tests.
pub fn daemon_tests() -> Result<PathBuf> {
    product("profiler_daemon", unit_tests().args(["--no-run", MESSAGES]))
}

fn executable(name: &str, args: &[&str]) -> Result<PathBuf> {
    product(name, cargo().args(args).arg(MESSAGES))
}

/// The executable that a cargo command with [`MESSAGES`] builds.
pub fn product(name: &str, cargo: &mut Command) -> Result<PathBuf> {
    read(cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable named {name}"))
}
