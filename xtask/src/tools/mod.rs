//! Fetches the programs that builds and tests need, skipping what is already there.
//!
//! A folder under `.tools/` exists only once it is complete, so an interrupted fetch is redone.

pub mod apt;
pub mod conda;
mod fetch;
pub mod node;
mod source;
pub mod table;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::paths;

/// Returns `.tools/NAME`, first having `fill` make it if it is absent.
pub fn folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let tools = paths::tools();
    let folder = tools.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(&tools).with_context(|| format!("cannot create {}", tools.display()))?;
    // Several checkouts may share the tools.
    let lock = File::create(tools.join(format!(".{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        eprintln!("Fetching {name} into {}", folder.display());
        let partial = tools.join(format!(".{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fill(&partial).with_context(|| format!("cannot fetch {name}"))?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}
