//! Running other programs. A failure names the command that failed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::paths;

/// Cargo, in the root of the repository.
pub fn cargo() -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(paths::root());
    // `cargo run` describes the xtask package in the environment. Build scripts that watch these
    // variables would rerun whenever a build by hand follows a build by a task.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0)
}

/// `program` as root, with `variables`, which sudo would otherwise drop.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, &OsStr)]) -> Result<Command> {
    let mut command = Command::new(&program);
    if !is_root() {
        command = Command::new(paths::on_path("sudo").context(
            "this step needs root and sudo is not installed: install sudo, or run the task as root",
        )?);
        command.args(
            variables
                .iter()
                .map(|(name, _)| format!("--preserve-env={name}")),
        );
        command.arg(program);
    }
    command.envs(variables.iter().copied());
    Ok(command)
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        "`{}` failed ({})",
        spell(command),
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn spell(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    words
        .map(OsStr::to_string_lossy)
        .collect::<Vec<_>>()
        .join(" ")
}

/// Announces and times a part of a task. Its error begins with `name`.
pub fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("==> {name}");
    let start = Instant::now();
    work().context(name.to_owned())?;
    eprintln!("==> {name}: done in {} s", start.elapsed().as_secs());
    Ok(())
}
