//! The files of history: their names, their sizes and what each covers.
//!
//! A file that this release cannot read is never changed or deleted.

use std::fmt;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::database::{self, Database, VERSION};
use super::extent::WindowExtent;
use super::format::Damage;
use crate::private;

/// A database, after the files that SQLite keeps beside it.
const SUFFIXES: [&str; 4] = ["-shm", "-wal", "-journal", ""];
const DAMAGED: &str = "damaged";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Rollup,
    Windows,
}

/// One of the two files of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub partition: u64,
    pub kind: FileKind,
}

impl Name {
    pub fn windows(partition: u64) -> Self {
        Self {
            partition,
            kind: FileKind::Windows,
        }
    }

    pub fn rollup(partition: u64) -> Self {
        Self {
            partition,
            kind: FileKind::Rollup,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FileKind::Rollup => write!(f, "{:010}-rollup.db", self.partition),
            FileKind::Windows => write!(f, "{:010}-windows.db", self.partition),
        }
    }
}

pub struct Folder(PathBuf);

impl Folder {
    pub fn new(data_dir: &Path) -> Result<Self> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        Ok(Self(std::path::absolute(data_dir.join("history"))?))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.0.join(name.to_string())
    }

    pub fn create(&self) -> io::Result<()> {
        private::make_folder(&self.0)?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))
    }

    pub fn bytes(&self, name: Name) -> u64 {
        let size = |suffix| fs::metadata(self.0.join(format!("{name}{suffix}")));
        SUFFIXES.into_iter().flat_map(size).map(|m| m.len()).sum()
    }

    pub fn remove(&self, name: Name) -> io::Result<()> {
        let remove = |suffix| if_present(fs::remove_file(self.0.join(format!("{name}{suffix}"))));
        SUFFIXES.into_iter().try_for_each(remove)
    }

    pub fn set_aside(&self, name: Name) -> io::Result<()> {
        let damaged = self.0.join(DAMAGED);
        private::make_folder(&damaged)?;
        // A roll-up is made anew under its old name, and may be damaged again.
        let mut target = name.to_string();
        while damaged.join(&target).exists() {
            target.push('~');
        }
        SUFFIXES.into_iter().try_for_each(|suffix| {
            let from = self.0.join(format!("{name}{suffix}"));
            if_present(fs::rename(from, damaged.join(format!("{target}{suffix}"))))
        })
    }

    /// The folder of what was set aside, and the names and sizes of its files.
    pub fn damaged(&self) -> (PathBuf, Vec<(String, u64)>) {
        let folder = self.0.join(DAMAGED);
        let files = list(&folder).unwrap_or_default();
        (folder, files)
    }

    pub fn symbol_cache(&self) -> Vec<(String, u64)> {
        list(&self.0.with_file_name(crate::budget::SYMBOL_CACHE)).unwrap_or_default()
    }

    /// The extent and the size of a file. If its roll-up has given the extent, only the last of a
    /// partition's windows is read.
    pub fn inspect(&self, name: Name, known: Option<WindowExtent>) -> Result<(WindowExtent, u64)> {
        let version = database::version(&self.path(name))?;
        ensure!(version <= VERSION, "a newer release wrote it");
        // Only a connection that may write can undo a commit that was interrupted.
        let file = Database::write(&self.path(name))?;
        let extents: Vec<WindowExtent> = match name.kind {
            FileKind::Rollup => file.rollups()?.iter().map(|r| r.extent).collect(),
            FileKind::Windows => {
                let windows = file.windows(known.map_or(1, |known| known.last), i64::MAX)?;
                windows.iter().map(|window| window.extent).collect()
            }
        };
        drop(file);
        let extent = extents.into_iter().reduce(WindowExtent::join);
        Ok((extent.ok_or(Damage("it is empty"))?, self.bytes(name)))
    }
}

pub fn list(folder: &Path) -> io::Result<Vec<(String, u64)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let file = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let size = entry.metadata().map_or(0, |metadata| metadata.len());
        Ok((entry.file_name().to_string_lossy().into_owned(), size))
    };
    entries.map(file).collect()
}

pub fn if_present(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
