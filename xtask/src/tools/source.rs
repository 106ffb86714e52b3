//! Builds that no registry has, made from Debian's sources.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::apt;
use crate::command::run;

/// Runs `script` in the upstream source of a package. It is to install into `$PREFIX`.
pub fn build(package: &str, script: &str, folder: &Path) -> Result<()> {
    apt::install(&["make", "pkg-config", "xz-utils"])?;
    let scratch = TempDir::new()?;
    apt::download_source(package, scratch.path())?;
    let script = format!(
        "tar xf *.orig.tar.xz --one-top-level=tree --strip-components=1; cd tree; {script}"
    );
    run(Command::new("sh")
        .args(["-ec", &format!("{{ {script}; }} >/dev/null")])
        .env("PREFIX", folder)
        .env(
            "MAKEFLAGS",
            format!("-sj{}", std::thread::available_parallelism()?),
        )
        .current_dir(&scratch))
}
