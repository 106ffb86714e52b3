//! Tells whether a mapping is of a file that has an id already, or needs a new one.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use profiler_common::FileId;

use super::{FileKey, Files, VDSO, has_volumes};
use crate::kernel::now;
use crate::kernel::side_band::Map;
use crate::process::Tracker;
use crate::process::locate::{self, Root, Stamp, WantedFile};
use crate::{handle, stall};

impl Files {
    /// The id of what a mapping maps. `mapped` is the time of its record, and then the file is
    /// opened at once, since its process may be gone in a millisecond. Mappings read from `/proc`
    /// have none, and their files wait until they are sampled.
    pub fn identify(&mut self, map: &Map, mapped: Option<u64>, tracker: &Tracker) -> FileId {
        let name = map.original_path().as_os_str().as_bytes();
        if let Some(id) = fileless(map, name) {
            return id;
        }
        let path: Arc<Path> = map.original_path().into();
        let (mut key, generation) = (self.key(map, &path, tracker), map.inode.generation);
        let known = self.known(&key, generation);
        if let Some(id) = known {
            // Its inode number cannot go to another file while we hold it.
            if self.is_held_untouched(id, mapped) {
                return self.touch(id);
            }
            // If it was written, it gets a new id here.
            self.is_unchanged(id);
        }
        match known {
            Some(id) if mapped.is_none() && self.entries[&id].stamp.is_none() => return id,
            None if mapped.is_none() && !name.starts_with(b"/memfd:") => {
                return self.add(key, generation, true);
            }
            _ => {}
        }

        let wanted = WantedFile {
            inode: map.inode,
            path,
            volume: None,
            mapped,
        };
        let Some(found) = self.find(&wanted, Some(map), map.pid, tracker) else {
            // A file system that is only slow gets another chance when the file is sampled.
            return match (stall::is_stalled(map.inode.device), known) {
                (true, Some(id)) if self.entries[&id].stamp.is_none() => id,
                (is_stalled, _) => self.add(key, generation, is_stalled),
            };
        };
        if name.starts_with(b"/memfd:") && !handle::is_elf(&found.file) {
            // How some JITs get a writable and an executable view of their code.
            return FileId::ANONYMOUS;
        }
        let stamp = Stamp::of(&found.file);
        if has_volumes(key.device) {
            key.volume = stall::device_of(&found.file);
        }
        // Looked up again, since a change that was noticed above has made a new id.
        let same = self.known(&key, generation);
        let same = same.filter(|id| self.entries[id].stamp.is_none_or(|old| Some(old) == stamp));
        if let Some(id) = same {
            return self.adopt(id, found, tracker);
        }
        let id = self.add(key, generation, true);
        self.hold(id, found)
    }

    fn key(&self, map: &Map, path: &Arc<Path>, tracker: &Tracker) -> FileKey {
        let mut key = FileKey {
            device: map.inode.device,
            number: map.inode.number,
            path: Arc::clone(path),
            volume: map.inode.device,
        };
        if has_volumes(key.device) {
            // Once the mapping is gone, the file is looked for under this root.
            let of_root = || {
                Some(
                    self.sharing_root(map.pid, tracker)
                        .into_iter()
                        .find_map(Root::of)?
                        .volume,
                )
            };
            let guess = || (!self.ids.contains_key(&key)).then(of_root)?;
            key.volume = locate::volume_of(map).or_else(guess).unwrap_or(key.device);
        }
        key
    }

    fn known(&self, key: &FileKey, generation: u32) -> Option<FileId> {
        self.ids.get(key).copied().filter(|id| {
            let generations = [self.entries[id].generation, generation];
            generations.contains(&0) || generations[0] == generations[1]
        })
    }

    /// One look at a file does for all the records that had been written by then.
    fn is_held_untouched(&mut self, id: FileId, mapped: Option<u64>) -> bool {
        let (Some(entry), Some(open)) = (self.entries.get_mut(&id), self.open.get(&id)) else {
            return false;
        };
        if mapped.is_some_and(|mapped| mapped < entry.checked) {
            return true;
        }
        let (time, is_untouched) = (now(), entry.stamp == Stamp::of(&open.file));
        entry.checked = if is_untouched { time } else { 0 };
        is_untouched
    }
}

/// The id for a mapping that needs no file opened, if it is one.
fn fileless(map: &Map, name: &[u8]) -> Option<FileId> {
    // The last is where .NET keeps its code, which it maps a few pages at a time.
    const SHARED_MEMORY: [&[u8]; 4] = [
        b"/dev/zero",
        b"/SYSV",
        b"/anon_hugepage",
        b"/memfd:doublemapper",
    ];
    if name == b"[vdso]" {
        // A 32-bit process has another one.
        Some(if map.start >> 32 == 0 {
            FileId::UNKNOWN
        } else {
            VDSO
        })
    } else if map.inode.number == 0 || SHARED_MEMORY.iter().any(|start| name.starts_with(start)) {
        Some(FileId::ANONYMOUS)
    } else {
        // A place has 32 bits for its offset.
        let last = map.offset.saturating_add(map.end.saturating_sub(map.start));
        (last > u32::MAX.into()).then_some(FileId::UNKNOWN)
    }
}

/// Whether a mapping's code has no file of its own, as far as the mapping alone can tell.
pub fn is_anonymous(map: &Map) -> bool {
    let name = map.original_path().as_os_str().as_bytes();
    let is_special = name.starts_with(b"[") && !name.starts_with(b"[anon");
    !is_special && (fileless(map, name) == Some(FileId::ANONYMOUS) || name.starts_with(b"/memfd:"))
}
