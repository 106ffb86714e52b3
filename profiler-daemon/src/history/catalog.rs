//! Which partitions are on disk, and which files cannot be used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result};

use super::database::{self, VERSION, is_damage};
use super::extent::{WindowExtent, uptime};
use super::folder::{FileKind, Folder, Name, list};

/// How many partitions are remembered once their windows are gone.
const MAX_GONE: usize = 1024;

/// The windows of up to an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub extent: WindowExtent,
    /// The size of the file of windows, while there is one.
    pub windows: Option<u64>,
    /// The size of the file that sums them all up, once there is one.
    pub rollup: Option<u64>,
    /// The [`uptime`] by which its last window had been stored. Its age counts from there.
    pub stored_at: i64,
}

impl Partition {
    pub fn new(extent: WindowExtent) -> Self {
        Self {
            extent,
            windows: None,
            rollup: None,
            stored_at: uptime(),
        }
    }

    /// How long ago the window with this start began, in nanoseconds.
    pub fn age_of(&self, start: i64) -> i64 {
        let since_end = uptime().saturating_sub(self.stored_at);
        since_end.saturating_add(self.extent.until.saturating_sub(start))
    }

    pub fn file(&mut self, kind: FileKind) -> &mut Option<u64> {
        match kind {
            FileKind::Rollup => &mut self.rollup,
            FileKind::Windows => &mut self.windows,
        }
    }
}

#[derive(Default)]
pub struct Catalog {
    pub partitions: BTreeMap<u64, Partition>,
    /// The highest that any partition has had, readable or not.
    pub last_number: u64,
    pub newer: Vec<Name>,
    /// The last window of each partition that went since the start, for readers that are behind.
    pub gone: BTreeMap<u64, i64>,
    /// Files that are yet to be set aside, each with its fault.
    pub damaged: BTreeMap<Name, String>,
    /// Files that could not be read at the last try, for a reason that may pass.
    pub unreadable: BTreeMap<Name, String>,
}

impl Catalog {
    /// What is in the folder at the start.
    pub fn load(folder: &Folder) -> Result<Self> {
        // A full disk must not stop the daemon. The writer tries again, and reports it.
        let _ = folder.create();
        let files = list(folder.root())
            .with_context(|| format!("cannot list {}", folder.root().display()))?;
        let mut catalog = Self::default();
        let mut names = BTreeSet::new();
        for (file, _) in files.iter().chain(&folder.damaged().1) {
            // Numbers stay within what SQLite and arithmetic on them can hold.
            let number = file.split('-').next().and_then(|n| n.parse::<i64>().ok());
            catalog.last_number = catalog.last_number.max(number.unwrap_or(0) as u64);
        }
        for (file, _) in &files {
            let Some(Ok(number)) = file.split('-').next().map(str::parse) else {
                continue;
            };
            for name in [Name::rollup(number), Name::windows(number)] {
                if *file == name.to_string() {
                    names.insert(name);
                } else if folder.root().join(file) == folder.path(name).with_extension("draft") {
                    // Nothing in it was ever visible, and it is replaced if it stays.
                    let _ = fs::remove_file(folder.root().join(file));
                }
            }
        }
        // One newer file puts its whole partition out of bounds.
        let is_newer =
            |name: &&Name| database::version(&folder.path(**name)).is_ok_and(|v| v > VERSION);
        let newer: BTreeSet<u64> = names.iter().filter(is_newer).map(|n| n.partition).collect();
        for name in names {
            if newer.contains(&name.partition) {
                catalog.newer.push(name);
            } else {
                let known = catalog.partitions.get(&name.partition).map(|p| p.extent);
                catalog.enter(name, folder.inspect(name, known));
            }
        }
        Ok(catalog)
    }

    pub fn bytes(&self) -> u64 {
        let files = self.partitions.values().flat_map(|p| [p.windows, p.rollup]);
        files.flatten().sum()
    }

    pub fn has(&mut self, name: Name) -> bool {
        (self.partitions.get_mut(&name.partition)).is_some_and(|p| p.file(name.kind).is_some())
    }

    /// Whether a partition's roll-up is neither there nor waiting to be read or set aside.
    pub fn lacks_rollup(&self, number: u64) -> bool {
        let name = Name::rollup(number);
        (self.partitions.get(&number)).is_some_and(|partition| partition.rollup.is_none())
            && !self.damaged.contains_key(&name)
            && !self.unreadable.contains_key(&name)
    }

    pub fn forget(&mut self, name: Name) {
        self.unreadable.remove(&name);
        if let Some(partition) = self.partitions.get_mut(&name.partition) {
            *partition.file(name.kind) = None;
            if partition.windows.or(partition.rollup).is_none() {
                self.gone.insert(name.partition, partition.extent.last);
                self.partitions.remove(&name.partition);
                if self.gone.len() > MAX_GONE {
                    self.gone.pop_first();
                }
            }
        }
    }

    /// Takes in what [`Folder::inspect`] found.
    pub fn enter(&mut self, name: Name, found: Result<(WindowExtent, u64)>) {
        self.unreadable.remove(&name);
        match found {
            Ok((extent, bytes)) => {
                let partition = self.partitions.entry(name.partition);
                *partition.or_insert(Partition::new(extent)).file(name.kind) = Some(bytes);
            }
            Err(error) => self.reject(name, &error),
        }
    }

    /// Takes note of a file that could not be read.
    pub fn reject(&mut self, name: Name, error: &anyhow::Error) {
        if is_damage(error) {
            self.forget(name);
            self.damaged.insert(name, error.to_string());
        } else {
            self.unreadable.insert(name, error.to_string());
        }
    }
}
