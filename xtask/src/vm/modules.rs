//! The kernel modules that a guest gets, with those that they depend on.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// What tests load with `guest::load_module`. One that a kernel has built in is left out.
const WANTED: &[&str] = &[
    // A slow hash, and what lets a program call it through an `AF_ALG` socket.
    "wp512",
    "algif_hash",
    // A disk in memory, and file systems for it. They ask for their checksum only once they run.
    "brd",
    "ext4",
    "crc32c_generic",
];

/// `tree` is a kernel's `lib/modules/RELEASE`.
pub fn read_all(tree: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let [loadable, built_in] =
        ["modules.order", "modules.builtin"].map(|list| fs::read_to_string(tree.join(list)));
    let (loadable, built_in) = (loadable?, built_in?);
    let mut modules = BTreeMap::new();
    let mut wanted = Vec::from_iter(WANTED.iter().map(|&name| name.to_owned()));
    while let Some(name) = wanted.pop() {
        if modules.contains_key(&name) || find(&built_in, &name).is_some() {
            continue;
        }
        let path = find(&loadable, &name).with_context(|| format!("there is no {name}"))?;
        let content = read(&tree.join(path))?;
        wanted.extend(dependencies(&content));
        modules.insert(name, content);
    }
    Ok(modules)
}

/// The text of `modules.dep`, which busybox's `depmod` leaves empty on arm64. Each line has all that
/// a module needs, and the last of those is loaded first.
pub fn dependency_list(modules: &BTreeMap<String, Vec<u8>>) -> String {
    let line = |name: &String| {
        let (mut line, mut needed) = (format!("{name}.ko:"), dependencies(&modules[name]));
        while let Some(next) = needed.pop() {
            if let Some(content) = modules.get(&next) {
                line += &format!(" {next}.ko");
                needed.extend(dependencies(content));
            }
        }
        line + "\n"
    };
    modules.keys().map(line).collect()
}

/// In the name of a module, `-` and `_` are the same.
fn find<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    let file = format!("/{name}.ko").replace('-', "_");
    (list.lines()).find(|path| path.replace('-', "_").ends_with(&file))
}

fn dependencies(module: &[u8]) -> Vec<String> {
    let mut strings = module.split(|&byte| byte == 0);
    let list = strings.find_map(|string| string.strip_prefix(b"depends="));
    let list = String::from_utf8_lossy(list.unwrap_or_default());
    list.split_terminator(',').map(String::from).collect()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    if path.exists() {
        return Ok(fs::read(path)?);
    }
    let output = Command::new("xzcat")
        .arg(path.with_extension("ko.xz"))
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
