//! Which windows there are, on disk and on their way to it.
//!
//! One lock guards both, and is never held across I/O. A window leaves the queue and enters its
//! partition in one step, so a query sees it exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::age;
use super::database::{self, VERSION, is_damage};
use super::extent::{WindowExtent, uptime};
use super::folder::{FileKind, Folder, Name, list};
use crate::budget::MemoryLimit;
use crate::mutex::Mutex;
use crate::profile::Profile;

/// The memory of the windows that wait for the disk. The newest one always stays.
const MAX_QUEUE_BYTES: usize = 16 << 20;
const LEAST_QUEUE_BYTES: usize = 4 << 20;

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

pub struct Queued {
    pub ticket: u64,
    pub window: Arc<Profile>,
    bytes: usize,
}

#[derive(Default)]
pub struct WindowQueue {
    pub windows: VecDeque<Queued>,
    /// The ticket of the latest window.
    pub appended: u64,
    /// Windows up to this ticket can be queried: they are stored, or storing them has failed.
    pub visible: u64,
    pub dropped: u64,
}

impl WindowQueue {
    pub fn push(&mut self, window: Arc<Profile>, memory: MemoryLimit) {
        let (start, event) = (window.header.start, window.header.event.clone());
        self.appended += 1;
        self.windows.push_back(Queued {
            ticket: self.appended,
            bytes: bytes(&window),
            window,
        });
        // It is small, and follows a window that may be about to be stored.
        if event.is_resident() {
            return;
        }
        let mut total: usize = self.windows.iter().map(|queued| queued.bytes).sum();
        // It does not push out the other events of its own window.
        let is_older = |queued: &Queued| {
            let header = &queued.window.header;
            queued.ticket < self.appended && (header.start != start || header.event == event)
        };
        let room = memory.share(MAX_QUEUE_BYTES).max(LEAST_QUEUE_BYTES);
        while total > room && self.windows.front().is_some_and(is_older) {
            total -= self.windows.pop_front().map_or(0, |queued| queued.bytes);
            self.dropped += 1;
        }
    }

    pub fn stored(&mut self, ticket: u64) {
        self.visible = self.visible.max(ticket);
        let stored = self.windows.pop_front_if(|queued| queued.ticket == ticket);
        if stored.is_none() {
            // It was pushed out while it was being written.
            self.dropped -= 1;
        }
    }

    /// The windows that queries read from memory.
    pub fn unstored(&self) -> impl Iterator<Item = &Arc<Profile>> {
        let visible = self.windows.iter().take_while(|q| q.ticket <= self.visible);
        visible.map(|queued| &queued.window)
    }
}

/// An estimate. Frames count little, because windows share them.
fn bytes(window: &Profile) -> usize {
    let stacks: usize = window.stacks.iter().map(|stack| 32 + 4 * stack.len()).sum();
    let rows = 24 * window.samples.len() + 64 * window.frames.len() + 400 * window.labels.len();
    1024 + stacks + rows
}

#[derive(Default)]
pub struct HistoryState {
    pub catalog: Catalog,
    pub queue: WindowQueue,
    /// Why the latest window could not be stored.
    pub write_error: Option<String>,
    /// Why the latest roll-up or deletion failed.
    pub upkeep_error: Option<String>,
    /// Windows that the limit on size deleted, although they could not be rolled up.
    pub lost_without_rollup: u64,
    /// Whether there is something for the writer to do.
    pub has_work: bool,
    pub closing: bool,
    pub writer_ended: bool,
}

/// What the writer and the queries share.
pub struct SharedState {
    pub folder: Folder,
    pub memory: MemoryLimit,
    state: Mutex<HistoryState>,
    changed: Condvar,
}

impl SharedState {
    pub fn open(data_dir: &Path, memory: MemoryLimit) -> Result<Self> {
        let folder = Folder::new(data_dir)?;
        let mut catalog = Catalog::load(&folder)?;
        age::restore(&folder, &mut catalog);
        let state = Mutex::new(HistoryState {
            catalog,
            ..HistoryState::default()
        });
        Ok(Self {
            folder,
            memory,
            state,
            changed: Condvar::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, HistoryState> {
        self.state.lock()
    }

    pub fn has(&self, name: Name) -> bool {
        self.lock().catalog.has(name)
    }

    pub fn partition(&self, number: u64) -> Option<Partition> {
        self.lock().catalog.partitions.get(&number).copied()
    }

    /// Tells the writer of a file that a reader failed on. Returns whether the catalog had it, which
    /// it has not once retention has deleted it.
    pub fn reject(&self, name: Name, error: &anyhow::Error) -> bool {
        self.update(|state| {
            let was_there = state.catalog.has(name);
            if was_there {
                state.catalog.reject(name, error);
                state.has_work = true;
            }
            was_there
        })
    }

    /// The size of the files that retention may not delete.
    pub fn foreign_bytes(&self) -> u64 {
        let newer = self.lock().catalog.newer.clone();
        let newer = newer.into_iter().map(|name| self.folder.bytes(name));
        let others = [self.folder.damaged().1, self.folder.symbol_cache()].concat();
        newer.chain(others.iter().map(|(_, bytes)| *bytes)).sum()
    }

    /// Changes the state, and wakes those who wait on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut HistoryState) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    pub fn wait_until(
        &self,
        holds: impl Fn(&HistoryState) -> bool,
    ) -> MutexGuard<'_, HistoryState> {
        let waited = self.changed.wait_while(self.lock(), |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}
