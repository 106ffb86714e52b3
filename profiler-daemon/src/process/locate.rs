//! Opens the very file that a process mapped. A path is only a hint: whatever it leads to must be
//! the same inode, and must not have been written since.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FileType, ResolveFlags, Statx, StatxFlags, StatxTimestamp};

use super::procfs;
use crate::handle;
use crate::kernel::side_band::{Inode, Map};
use crate::kernel::{inode_generation, now};

/// Equal stamps show that a file was not written in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    modified: (i64, u32),
    /// Cannot be set back, but also moves when the file is renamed or deleted.
    changed: (i64, u32),
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let status = status(file)?;
        Some(Self {
            size: status.stx_size,
            modified: (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec),
            changed: (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
        })
    }

    /// Differs only if the file was written.
    pub fn written(self) -> (u64, (i64, u32)) {
        (self.size, self.modified)
    }
}

/// From the kernel's cache, so that a dead file server cannot hold us up.
fn status(file: impl AsFd) -> Option<Statx> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
    fs::statx(
        file,
        "",
        AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
        wanted,
    )
    .ok()
}

/// A process's root folder.
pub struct Root {
    pub folder: OwnedFd,
    /// Its mount and inode.
    pub identity: (u64, u64),
}

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        let folder = handle::of_root(pid).ok()?;
        let status = status(&folder)?;
        let identity = (status.stx_mnt_id, status.stx_ino);
        Some(Self { folder, identity })
    }
}

/// What is known of a mapped file.
#[derive(Clone)]
pub struct Wanted {
    pub inode: Inode,
    pub path: Arc<Path>,
    /// When it was mapped, by the clock of samples.
    pub mapped: Option<u64>,
}

impl Wanted {
    /// Tries every way. `lineage` is the process and its ancestors, nearest first, since one that
    /// is gone most likely had the root of its parent. Also returns that root.
    pub fn find(
        &self,
        map: Option<&Map>,
        lineage: &[u32],
        own_root: Option<&Root>,
    ) -> Option<(File, Option<Root>)> {
        let direct = map.and_then(|map| self.in_mapping(map));
        let root = lineage.iter().copied().find_map(Root::of);
        let file = direct
            .or_else(|| self.under(root.as_ref()?, true))
            .or_else(|| self.under(own_root?, false))
            .or_else(|| self.in_process(*lineage.first()?))?;
        Some((file, root))
    }

    /// Through the mapping itself, which works for deleted files too.
    fn in_mapping(&self, map: &Map) -> Option<File> {
        self.open(handle::of_mapping(map.tid, map.start..map.end).ok()?, true)
    }

    /// Through any mapping that the process has of it now.
    fn in_process(&self, pid: u32) -> Option<File> {
        let maps = procfs::maps(pid, procfs::live_thread(pid)?);
        let mut same = maps
            .iter()
            .filter(|map| map.inode.number == self.inode.number);
        same.find_map(|map| self.in_mapping(map))
    }

    /// By its path. `is_theirs` says that this is the root of the process or of its nearest parent.
    fn under(&self, root: &Root, is_theirs: bool) -> Option<File> {
        let found = handle::under(&root.folder, &self.path, ResolveFlags::NO_MAGICLINKS);
        self.open(found.ok()?, is_theirs)
    }

    fn open(&self, handle: OwnedFd, is_theirs: bool) -> Option<File> {
        let status = status(&handle)?;
        let is_regular = FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile;
        let is_exact = (status.stx_dev_major, status.stx_dev_minor) == self.inode.device
            && status.stx_ino == self.inode.number;
        let is_same = is_exact || (is_theirs && self.is_disguised_as(&handle, &status));
        if !is_regular || !is_same || self.was_written_since(&status) {
            return None;
        }
        let file = handle::open(handle).ok()?;
        // ext4 and others give a deleted file's number to the very next one.
        let is_reused = self.inode.generation != 0
            && inode_generation(file.as_fd()).is_some_and(|found| found != self.inode.generation);
        (!is_reused).then_some(file)
    }

    /// These file systems give `stat` another device than they give mappings, and overlayfs may put
    /// its layer in the high bits of the inode number.
    fn is_disguised_as(&self, handle: &OwnedFd, status: &Statx) -> bool {
        let disguises = [
            libc::OVERLAYFS_SUPER_MAGIC,
            libc::BTRFS_SUPER_MAGIC,
            libc::BCACHEFS_SUPER_MAGIC,
        ];
        status.stx_ino as u32 == self.inode.number as u32
            && fs::fstatfs(handle).is_ok_and(|system| disguises.contains(&system.f_type))
    }

    fn was_written_since(&self, status: &Statx) -> bool {
        let Some(mapped) = self.mapped else {
            return false;
        };
        let wall = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let since = wall.saturating_sub(Duration::from_nanos(now().saturating_sub(mapped)));
        // A time in the future is another machine's, or was set by hand, and proves nothing.
        let is_recent = |time: StatxTimestamp| {
            let time = Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec.min(999_999_999));
            since < time && time <= wall
        };
        is_recent(status.stx_mtime) || is_recent(status.stx_btime)
    }
}
