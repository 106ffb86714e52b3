//! The files that the tarball and the Debian package share.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::run;
use crate::paths;

pub const LICENCES: [&str; 3] = ["NOTICE", "LICENSE-APACHE", "LICENSE-MIT"];
/// What the docs link to and their readers need. Each keeps its path, so that the links work.
const LINKED: [&str; 4] = [
    "deploy/kubernetes.yaml",
    "deploy/prometheus-rules.yaml",
    "proto/profiler/v1/frozen.txt",
    "proto/profiler/v1/profiler.proto",
];

/// A tree to unpack over `/usr/local`. `runnable` writes its manuals.
pub fn assemble(binary: &Path, runnable: &Path, tree: &Path) -> Result<()> {
    let root = paths::root();
    // Its symbols stay, so that it can profile itself.
    install(binary, &tree.join("bin/profiler"))?;
    run(Command::new(runnable)
        .arg("manuals")
        .arg(tree.join("share")))?;
    let unit = tree.join("lib/systemd/system/profiler.service");
    install(&root.join("deploy/profiler.service"), &unit)?;

    let user = tree.join("lib/sysusers.d/profiler.conf");
    install(&root.join("deploy/profiler.sysusers"), &user)?;

    let documents = tree.join("share/doc/profiler");
    for name in ["README.md", "CHANGELOG.md"].iter().chain(&LICENCES) {
        install(&root.join(name), &documents.join(name))?;
    }
    run(Command::new("cp")
        .arg("-R")
        .args([&root.join("docs"), &documents]))?;
    install(
        &root.join("deploy/profiler.toml"),
        &documents.join("profiler.toml"),
    )?;
    for name in LINKED {
        install(&root.join(name), &documents.join(name))?;
    }
    open_to_all(tree)
}

pub fn install(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    (fs::copy(source, target).map(drop))
        .with_context(|| format!("cannot copy {}", source.display()))
}

/// Whatever the umask is.
pub fn open_to_all(tree: &Path) -> Result<()> {
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))
}
