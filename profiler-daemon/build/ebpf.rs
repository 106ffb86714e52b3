//! Ties the committed BPF objects to their sources.
//!
//! `cargo xtask ebpf` stores a hash of the sources beside the objects, and the daemon's build script
//! compares it with the sources as they are now. Both include this file, so they hash alike.

use std::fs;
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

/// Where the hash is stored, from the root of the repository.
pub const HASH_FILE: &str = "profiler-daemon/bpf/sources.sha256";

/// The files and folders that the objects are built from.
const SOURCES: [&str; 5] = [
    "profiler-common/Cargo.toml",
    "profiler-common/src",
    "profiler-ebpf/Cargo.lock",
    "profiler-ebpf/Cargo.toml",
    "profiler-ebpf/src",
];

/// Fails, naming the fix, unless the stored hash is that of the sources.
pub fn ensure_fresh(root: &Path) -> io::Result<()> {
    // Cargo sets this for build scripts only.
    if std::env::var_os("NUM_JOBS").is_some() {
        for input in SOURCES.iter().chain([&HASH_FILE]) {
            println!("cargo::rerun-if-changed={}", root.join(input).display());
        }
    }
    let stored = fs::read_to_string(root.join(HASH_FILE)).unwrap_or_default();
    if stored.trim() == hash_sources(root)? {
        return Ok(());
    }
    Err(io::Error::other(
        "the BPF objects were not built from the present profiler-ebpf and profiler-common: \
         run `cargo xtask ebpf` and commit profiler-daemon/bpf",
    ))
}

/// SHA-256, in hex, over the name and content of every source.
pub fn hash_sources(root: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    for source in SOURCES {
        hash_path(root, Path::new(source), &mut hash)
            .map_err(|error| io::Error::other(format!("cannot read {source}: {error}")))?;
    }
    Ok(hash
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

fn hash_path(root: &Path, path: &Path, hash: &mut Sha256) -> io::Result<()> {
    let full = root.join(path);
    if full.is_dir() {
        let mut children = fs::read_dir(&full)?
            .map(|entry| Ok(path.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()?;
        children.retain(|child| root.join(child).is_dir() || is_compiled(child));
        children.sort();
        return children
            .iter()
            .try_for_each(|child| hash_path(root, child, hash));
    }
    let content = fs::read(full)?;
    hash.update(format!("{} {}\n", path.display(), content.len()));
    hash.update(content);
    Ok(())
}

/// Unit tests and an editor's leftovers never reach the object.
fn is_compiled(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "rs") && !file.ends_with("tests.rs")
}
