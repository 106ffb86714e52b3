//! Where separate debug files may be, and how the daemon opens one.
//!
//! A profiled process chooses these paths and what lies there, and we are root. So only ordinary
//! ELF files are handed on, and only those that the program's owner could read.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::fs::ResolveFlags;

use super::protocol::{Description, SharedLink};
use super::{Source, hex};
use crate::{handle, stall};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// Their files look regular, but reading one can block or have effects: proc, sysfs, debugfs,
/// tracefs.
const KERNEL_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];

/// The places that GDB searches for the debug file of the program at `path`.
pub fn debug_paths(path: &Path, description: &Description) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(build_id_path(&description.build_id));
    if let Some(name) = &description.debug_link
        && !name.contains(&b'/')
        && let Some(folder) = path.parent()
        && let Ok(relative) = folder.strip_prefix("/")
    {
        let debug = Path::new(DEBUG_FOLDER);
        let mut folders = vec![folder.into(), folder.join(".debug"), debug.join(relative)];
        // Where /lib is a link to /usr/lib, packages may still file theirs under /lib.
        folders.extend(relative.strip_prefix("usr").map(|rest| debug.join(rest)));
        let name = OsStr::from_bytes(name);
        paths.extend(folders.iter().map(|folder| folder.join(name)));
    }
    paths
}

/// The places for the shared DWARF to which the file at `holder` links.
pub fn shared_paths(holder: &Path, link: &SharedLink) -> Vec<PathBuf> {
    let named = holder.with_file_name(OsStr::from_bytes(&link.path));
    let named = named.is_absolute().then_some(named);
    Vec::from_iter(build_id_path(&link.build_id).into_iter().chain(named))
}

fn build_id_path(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

/// The candidates at `paths`: those in the process's root, then those in ours. Each is opened
/// only when the one before has been turned down. One that is not to be read comes with the reason.
pub fn files(
    source: &Source,
    paths: Vec<PathBuf>,
) -> impl Iterator<Item = (PathBuf, Result<File>)> {
    let roots = source.root.as_ref().map(Some).into_iter().chain([None]);
    roots
        .flat_map(move |root| paths.clone().into_iter().map(move |path| (root, path)))
        .filter_map(|(root, path)| {
            let (program, root) = (Arc::clone(&source.file), root.cloned());
            stall::guard(stall::device_of(&program), move || {
                let (place, program) = (locate(root.as_deref(), &path)?, program.metadata().ok()?);
                let found = place.metadata().ok()?;
                let is_itself = (found.dev(), found.ino()) == (program.dev(), program.ino());
                (!is_itself).then(|| (path, open_if_harmless(&place, &found, &program)))
            })?
        })
}

fn locate(root: Option<&OwnedFd>, path: &Path) -> Option<File> {
    let found = match root {
        None => handle::at(path),
        Some(root) => handle::under(root, path, ResolveFlags::NO_MAGICLINKS),
    };
    found.ok().map(File::from)
}

fn open_if_harmless(place: &File, found: &Metadata, program: &Metadata) -> Result<File> {
    let file_system = rustix::fs::fstatfs(place)?.f_type as u32;
    let ordinary = found.is_file() && !KERNEL_FILE_SYSTEMS.contains(&file_system);
    ensure!(ordinary, "it is not a regular file");
    let permitted = found.mode() & libc::S_IROTH != 0 || [0, found.uid()].contains(&program.uid());
    ensure!(permitted, "it is another user's, and not readable by all");
    let file = handle::open(place)?;
    ensure!(handle::is_elf(&file), "it is not an ELF file");
    Ok(file)
}
