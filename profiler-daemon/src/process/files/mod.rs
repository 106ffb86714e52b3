//! Gives each version of each mapped file an id, and holds open those in use.
//!
//! An id stands for one version of one file. A file that cannot be shown to be the one behind an existing id
//! gets a new one, and an id whose file has changed is never read again.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use profiler_common::FileId;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::MemfdFlags;

use super::Tracker;
use super::locate::{Root, Stamp, WantedFile};
use crate::budget::MemoryLimit;
use crate::handle::MappedFile;
use crate::kernel::side_band::{Inode, Map};
use crate::kernel::{now, own_vdso};
use crate::stall::{self, Device};

mod by_address;
mod code;
mod copy_up;
mod generated;
mod identify;
mod roots;
#[cfg(test)]
mod tests;

pub use by_address::DataMapping;
pub use identify::is_anonymous;

const VDSO: FileId = FileId::FIRST;
/// How many files are remembered beyond those mapped or open, so that a program that comes back
/// finds its rules and names.
const SPARE_ENTRIES: usize = 512;

/// A file that can be read, with the root of a process that maps it unless that is ours.
#[derive(Clone)]
struct OpenFile {
    file: Arc<File>,
    root: Option<Arc<OwnedFd>>,
}

struct KnownFile {
    key: FileKey,
    generation: u32,
    /// `None` until it is first opened.
    stamp: Option<Stamp>,
    /// That of the file that was opened, which the key's may only be a guess at.
    volume: Option<Device>,
    /// Its content is out of reach for good.
    is_lost: bool,
    used: u64,
    /// When its stamp was last found unchanged.
    checked: u64,
}

/// btrfs and overlayfs repeat inode numbers on one device, and snapshots repeat paths too.
#[derive(Clone, PartialEq, Eq, Hash)]
struct FileKey {
    device: Device,
    number: u64,
    path: Arc<Path>,
    /// See [`volume_of`](super::locate::volume_of). It is the device, unless that [`has_volumes`].
    volume: Device,
}

/// File systems with subvolumes or layers have no block device for their own.
fn has_volumes(device: Device) -> bool {
    device.0 == 0
}

pub struct Files {
    entries: FxHashMap<FileId, KnownFile>,
    ids: std::collections::HashMap<FileKey, FileId>,
    next: u32,
    open: FxHashMap<FileId, OpenFile>,
    capacity: usize,
    memory: MemoryLimit,
    /// The number of entries at which the unneeded ones are next dropped.
    sweep_at: usize,
    vdso: Option<OpenFile>,
    /// The ids that stand for generated code.
    code: FxHashMap<FileId, generated::GeneratedCode>,
    own_root: Option<Arc<Root>>,
    roots: FxHashMap<(u64, u64), Weak<OwnedFd>>,
    closed: Vec<FileId>,
    /// Closing a file can hang too, so [`Self::take_closed`] does it under a guard, once nobody else holds it.
    closing: Vec<Arc<File>>,
    renewed: Vec<(FileId, FileId)>,
    /// How many times a file has been opened.
    pub openings: u64,
}

impl Files {
    /// Holds at most `capacity` files open.
    pub fn new(capacity: usize, memory: MemoryLimit) -> Self {
        Self {
            entries: FxHashMap::default(),
            ids: Default::default(),
            next: VDSO.0 + 1,
            open: FxHashMap::default(),
            capacity,
            memory,
            sweep_at: 2 * SPARE_ENTRIES,
            vdso: vdso_file(),
            code: FxHashMap::default(),
            own_root: Root::of(std::process::id()).map(Arc::new),
            roots: FxHashMap::default(),
            closed: Vec::new(),
            closing: Vec::new(),
            renewed: Vec::new(),
            openings: 0,
        }
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub(super) fn open_ids(&self) -> impl Iterator<Item = FileId> {
        self.open.keys().copied()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn path(&self, id: FileId) -> Arc<Path> {
        match (id, self.entries.get(&id)) {
            (_, Some(entry)) => Arc::clone(&entry.key.path),
            (VDSO, _) => Path::new("[vdso]").into(),
            (FileId::ANONYMOUS, _) => Path::new("[anonymous]").into(),
            _ => Path::new("[unknown]").into(),
        }
    }

    /// Whether its file system has yet to answer an earlier call.
    pub fn is_stalled(&self, id: FileId) -> bool {
        (self.entries.get(&id)).is_some_and(|entry| stall::is_stalled(entry.key.device))
    }

    /// The file behind an id, opened again if need be. `None` if it is gone or has changed.
    pub fn get(&mut self, id: FileId, tracker: &Tracker) -> Option<MappedFile> {
        let OpenFile { file, root } = self.open(id, tracker)?;
        Some(MappedFile {
            id: id.0,
            file,
            path: self.path(id),
            root,
        })
    }

    fn open(&mut self, id: FileId, tracker: &Tracker) -> Option<OpenFile> {
        if id == VDSO {
            return self.vdso.clone();
        }
        self.open_if_code(id, tracker)?;
        if !self.open.contains_key(&id) {
            let entry = self.entries.get(&id).filter(|entry| !entry.is_lost)?;
            let wanted = WantedFile {
                inode: Inode {
                    device: entry.key.device,
                    number: entry.key.number,
                    generation: entry.generation,
                },
                path: Arc::clone(&entry.key.path),
                volume: entry.volume.filter(|_| has_volumes(entry.key.device)),
                mapped: None,
            };
            const ATTEMPTS: usize = 4;
            // A question can wait for longer than any mapper is remembered. Then only our own root
            // is left to try, and the stamp to tell whether the file there is still the same.
            const NO_PROCESS: u32 = 0;
            let ours = entry.stamp.map(|_| NO_PROCESS);
            let mut mappers = tracker.mappers(id).take(ATTEMPTS).chain(ours);
            let found = mappers.find_map(|pid| self.find(&wanted, None, pid, tracker));
            let Some(found) = found else {
                // A later file of this number and path must not answer for the frames taken so far.
                if self.entries[&id].stamp.is_none() {
                    self.unlist(id);
                }
                return None;
            };
            self.adopt(id, found, tracker);
        }
        self.touch(id);
        self.is_unchanged(id).then(|| self.open.get(&id).cloned())?
    }

    /// Whether what was read through an id is its content. A file that has been written in place
    /// gets a new id, for the processes that run on with it.
    pub fn is_unchanged(&mut self, id: FileId) -> bool {
        let (Some(entry), Some(open)) = (self.entries.get(&id), self.open.get(&id)) else {
            return self.entries.get(&id).is_none_or(|entry| !entry.is_lost);
        };
        if entry.stamp.map(Stamp::written) == Stamp::of(&open.file).map(Stamp::written) {
            return true;
        }
        self.renew(id);
        false
    }

    /// Passes an open file on to a new id, and returns that.
    fn renew(&mut self, id: FileId) -> FileId {
        let (Some(entry), Some(open)) = (self.entries.get_mut(&id), self.open.remove(&id)) else {
            return id;
        };
        entry.is_lost = true;
        let (key, generation) = (entry.key.clone(), entry.generation);
        self.closed.push(id);
        let new = self.add(key, generation, true);
        self.renewed.push((id, new));
        self.hold(new, open)
    }

    /// Whether questions about a file can wait. One that is not open has to be found while its process
    /// runs, and one that was written lately may well be written again.
    pub fn will_keep(&self, id: FileId) -> bool {
        let stamp = self.entries.get(&id).and_then(|entry| entry.stamp);
        id == VDSO || (self.open.contains_key(&id) && stamp.is_some_and(Stamp::is_old))
    }

    /// Keeps a file open for a while longer.
    pub fn touch(&mut self, id: FileId) -> FileId {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.used = now();
        }
        id
    }

    pub fn take_closed(&mut self) -> Vec<FileId> {
        let can_close = |file: &mut Arc<File>| {
            Arc::strong_count(file) == 1 && !stall::is_stalled(stall::device_of(&*file))
        };
        let mut by_device = FxHashMap::<_, Vec<_>>::default();
        for file in self.closing.extract_if(.., can_close) {
            (by_device.entry(stall::device_of(&file)).or_default()).push(file);
        }
        for (device, files) in by_device {
            stall::guard(device, || drop(files));
        }
        std::mem::take(&mut self.closed)
    }

    pub(super) fn take_renewed(&mut self) -> Vec<(FileId, FileId)> {
        std::mem::take(&mut self.renewed)
    }

    /// Closes files that were last used before `idle`. No record tells of an unmapping, so going by
    /// use is the one way to let go of a library that a running process has closed.
    pub(super) fn release(&mut self, idle: u64, tracker: &Tracker) {
        let open = self.open.keys().copied();
        for id in open
            .filter(|id| self.entries[id].used < idle)
            .collect::<Vec<_>>()
        {
            self.close(id);
        }
        self.roots.retain(|_, root| root.strong_count() > 0);
        if self.entries.len() >= self.sweep_at {
            let needed: FxHashSet<_> = tracker.files().chain(self.open.keys().copied()).collect();
            let mut spare: Vec<_> = self
                .entries
                .keys()
                .filter(|id| !needed.contains(id) && !self.code.contains_key(id))
                .copied()
                .collect();
            spare.sort_by_key(|id| self.entries[id].used);
            for id in &spare[..spare.len().saturating_sub(SPARE_ENTRIES)] {
                self.unlist(*id);
                self.entries.remove(id);
            }
            self.sweep_at = self.entries.len() + SPARE_ENTRIES;
        }
    }

    fn find(
        &mut self,
        wanted: &WantedFile,
        map: Option<&Map>,
        pid: u32,
        tracker: &Tracker,
    ) -> Option<OpenFile> {
        let (wanted, map, own_root) = (wanted.clone(), map.cloned(), self.own_root.clone());
        let lineage = self.sharing_root(pid, tracker);
        let (file, root) = stall::guard(wanted.inode.device, move || {
            wanted.find(map.as_ref(), &lineage, own_root.as_deref())
        })??;
        let ours = self.own_root.as_ref().map(|root| root.identity);
        let root = root.filter(|root| Some(root.identity) != ours).map(|root| {
            let shared = self.roots.entry(root.identity).or_default();
            let folder = shared.upgrade().unwrap_or_else(|| Arc::new(root.folder));
            *shared = Arc::downgrade(&folder);
            folder
        });
        let file = Arc::new(file);
        Some(OpenFile { file, root })
    }

    /// An entry that is not `reachable` serves one mapping only, to give its frames a path.
    fn add(&mut self, key: FileKey, generation: u32, reachable: bool) -> FileId {
        let id = FileId(self.next);
        if !id.is_real() {
            return FileId::UNKNOWN;
        }
        self.next += 1;
        if reachable {
            self.ids.insert(key.clone(), id);
        }
        let entry = KnownFile {
            key,
            generation,
            stamp: None,
            volume: None,
            is_lost: !reachable,
            used: now(),
            checked: 0,
        };
        self.entries.insert(id, entry);
        id
    }

    fn unlist(&mut self, id: FileId) {
        let key = &self.entries[&id].key;
        if self.ids.get(key) == Some(&id) {
            self.ids.remove(key);
        }
    }

    fn hold(&mut self, id: FileId, open: OpenFile) -> FileId {
        let Some(entry) = self.entries.get_mut(&id) else {
            return id;
        };
        entry.stamp = entry.stamp.or_else(|| Stamp::of(&open.file));
        entry.volume = Some(stall::device_of(&open.file));
        if self.open.len() >= self.capacity {
            let coldest = self
                .open
                .keys()
                .min_by_key(|id| self.entries[id].used)
                .copied();
            coldest.into_iter().for_each(|id| self.close(id));
        }
        self.open.insert(id, open);
        self.openings += 1;
        self.touch(id)
    }

    fn close(&mut self, id: FileId) {
        self.closing
            .extend(self.open.remove(&id).map(|open| open.file));
        self.closed.push(id);
    }
}

impl Drop for Files {
    /// A recording must be able to end while a file's server hangs.
    fn drop(&mut self) {
        let open = self.open.drain().map(|(_, open)| open.file);
        stall::close(open.chain(self.closing.drain(..)));
    }
}

fn vdso_file() -> Option<OpenFile> {
    let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(own_vdso()?).ok()?;
    let file = Arc::new(file);
    Some(OpenFile { file, root: None })
}
