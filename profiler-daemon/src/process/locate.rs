//! Opens the very file that a process mapped. A path is only a hint: whatever it leads to must be
//! the same inode, and must not have been written since.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FileType, ResolveFlags, Statx, StatxFlags, StatxTimestamp};

use super::procfs;
use crate::handle;
use crate::kernel::side_band::{Inode, Map};
use crate::kernel::{inode_generation, now};
use crate::stall::Device;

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

    /// Whether the file was last written over an hour ago.
    pub fn is_old(self) -> bool {
        self.modified.0 < jiff::Timestamp::now().as_second() - 3600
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

/// The device that `stat` gives for what a process maps. On btrfs each subvolume has its own, while
/// mappings give one device for all.
pub fn volume_of(map: &Map) -> Option<Device> {
    let status = status(handle::of_mapping(map.tid, map.start..map.end).ok()?)?;
    Some((status.stx_dev_major, status.stx_dev_minor))
}

/// When a file was made. On overlayfs, that is when it was copied up.
pub fn birth(file: &File) -> Option<SystemTime> {
    let time = status(file)?.stx_btime;
    UNIX_EPOCH.checked_add(Duration::new(
        time.tv_sec.try_into().ok()?,
        time.tv_nsec.min(999_999_999),
    ))
}

/// A process's root folder.
pub struct Root {
    pub folder: OwnedFd,
    /// Its mount and inode.
    pub identity: (u64, u64),
    pub volume: Device,
}

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        let folder = handle::of_root(pid).ok()?;
        let status = status(&folder)?;
        let identity = (status.stx_mnt_id, status.stx_ino);
        let volume = (status.stx_dev_major, status.stx_dev_minor);
        Some(Self {
            folder,
            identity,
            volume,
        })
    }
}

/// Empty if the thread is gone.
fn root_path(tid: u32) -> PathBuf {
    std::fs::read_link(format!("/proc/{tid}/root")).unwrap_or_default()
}

/// What is known of a mapped file.
#[derive(Clone)]
pub struct WantedFile {
    pub inode: Inode,
    pub path: Arc<Path>,
    /// As [`volume_of`] gives it, if it is known and matters.
    pub volume: Option<Device>,
    /// When it was mapped, by the clock of samples.
    pub mapped: Option<u64>,
}

/// How a candidate was reached, and so how much it has to prove.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// Of this thread.
    Mapping(u32),
    /// The root of the process, or of its nearest parent.
    TheirRoot,
    OurRoot,
}

impl WantedFile {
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
            .or_else(|| self.under(root.as_ref()?, Route::TheirRoot))
            .or_else(|| self.under(own_root?, Route::OurRoot))
            .or_else(|| self.in_process(*lineage.first()?))?;
        Some((file, root))
    }

    /// Through the mapping itself, which works for deleted files too.
    fn in_mapping(&self, map: &Map) -> Option<File> {
        let handle = handle::of_mapping(map.tid, map.start..map.end).ok()?;
        self.open(handle, Route::Mapping(map.tid))
    }

    /// Through any mapping that the process has of it now.
    fn in_process(&self, pid: u32) -> Option<File> {
        let tid = procfs::live_thread(pid)?;
        let (maps, root) = (procfs::maps(pid, tid), root_path(tid));
        let mut same = maps
            .iter()
            .filter(|map| map.inode.number == self.inode.number || self.is_at(&map.path, &root));
        same.find_map(|map| self.in_mapping(map))
    }

    /// By its path.
    fn under(&self, root: &Root, route: Route) -> Option<File> {
        let found = handle::under(&root.folder, &self.path, ResolveFlags::NO_MAGICLINKS);
        self.open(found.ok()?, route)
    }

    fn open(&self, handle: OwnedFd, route: Route) -> Option<File> {
        let status = status(&handle)?;
        let is_regular = FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile;
        let volume = (status.stx_dev_major, status.stx_dev_minor);
        let is_exact = volume == self.inode.device && status.stx_ino == self.inode.number;
        let is_same = is_exact
            || (route != Route::OurRoot && self.is_disguised_as(&handle, &status))
            || matches!(route, Route::Mapping(tid) if self.is_copied_up_to(&handle, tid));
        let is_elsewhere = self.volume.is_some_and(|wanted| wanted != volume);
        if !is_regular || !is_same || is_elsewhere || self.was_written_since(&status) {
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

    /// Before Linux 6.18, a record gives the number of overlayfs's upper copy of a file, while `stat`
    /// keeps giving that of the lower one.
    fn is_copied_up_to(&self, handle: &OwnedFd, tid: u32) -> bool {
        let path = std::fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        path.is_ok_and(|path| self.is_at(&path, &root_path(tid)))
            && fs::fstatfs(handle).is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
    }

    /// A record's path starts at its process's root, and one from `/proc` at ours.
    fn is_at(&self, path: &Path, root: &Path) -> bool {
        *path == *self.path
            || (self.path.strip_prefix("/")).is_ok_and(|relative| path == root.join(relative))
    }

    fn was_written_since(&self, status: &Statx) -> bool {
        let Some(mapped) = self.mapped else {
            return false;
        };
        // In this order, a pause between the two readings cannot make an earlier write seem later.
        let age = Duration::from_nanos(now().saturating_sub(mapped));
        let wall = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let since = wall.saturating_sub(age);
        // A time in the future is another machine's, or was set by hand, and proves nothing.
        let is_recent = |time: StatxTimestamp| {
            let time = Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec.min(999_999_999));
            since < time && time <= wall
        };
        is_recent(status.stx_mtime) || is_recent(status.stx_btime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_only_ends_like_the_wanted_one_is_another_file() {
        let map = procfs::parse_map(1, 1, b"1000-2000 r-xp 0 00:20 7 /lib/a.so").unwrap();
        let wanted = WantedFile {
            inode: map.inode,
            path: map.path.into(),
            volume: None,
            mapped: None,
        };
        let is_at = |path: &str, root: &str| wanted.is_at(path.as_ref(), root.as_ref());
        assert!(is_at("/lib/a.so", "/") && is_at("/jail/lib/a.so", "/jail"));
        assert!(!is_at("/opt/lib/a.so", "/") && !is_at("/jail/opt/lib/a.so", "/jail"));
    }
}
