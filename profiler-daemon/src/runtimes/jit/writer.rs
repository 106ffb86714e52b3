//! Finds the perf map or jitdump of a process, and decides whether to trust it. Anyone can put a
//! file in `/tmp`, and we can read every file, so it must be shown to be that process's own.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, ResolveFlags, StatxFlags};

use super::flaw::Flaw;
use super::listing::Listing;
use crate::kernel::now;
use crate::kernel::side_band::Map;
use crate::process::procfs;
use crate::{handle, stall};

/// The times of files and of the starts of processes are each up to 10 ms behind.
pub const SLACK: Duration = Duration::from_millis(20);

/// A runtime maps its jitdump as code, for the one purpose of being seen to.
pub fn is_dump(map: &Map) -> bool {
    let name = map.original_path().file_name().unwrap_or_default();
    let name = name.as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

/// The moment by the wall clock, from that of samples.
pub fn wall_time(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time))
}

/// What is needed of a process to find its files, even once it is gone.
pub struct Writer {
    pid: u32,
    /// In its own PID namespace.
    inner_pid: u32,
    pub uid: u32,
    pub started: SystemTime,
    start_ticks: u64,
    /// Its own `/tmp`, which may be unmounted when it ends.
    folder: Result<Arc<OwnedFd>, Flaw>,
    pub is_jvm: bool,
    pub dump: Option<Map>,
}

impl Writer {
    /// `None` if it is gone.
    pub fn of(pid: u32) -> Option<Self> {
        let tid = procfs::live_thread(pid)?;
        let (inner_pid, uid) = procfs::inner_pid_and_uid(tid)?;
        let started = SystemTime::now().checked_sub(procfs::age(pid)?)?;
        let start_ticks = procfs::start_ticks(pid)?;
        let folder = under_root(tid, uid, "tmp".into()).map(Arc::new);
        let maps = procfs::maps(pid, tid);
        let is_jvm = |map: &Map| map.path.to_string_lossy().contains("/libjvm.so");
        Some(Self {
            pid,
            inner_pid,
            uid,
            started,
            start_ticks,
            folder,
            is_jvm: maps.iter().any(is_jvm),
            dump: maps.into_iter().rfind(is_dump),
        })
    }

    /// As the process sees it.
    pub fn path(&self, of_dump: bool) -> PathBuf {
        match self.dump.as_ref().filter(|_| of_dump) {
            Some(dump) => dump.path.clone(),
            None => Path::new("/tmp").join(self.map_name()),
        }
    }

    fn map_name(&self) -> String {
        format!("perf-{}.map", self.inner_pid)
    }

    pub fn open_map(&self) -> Result<Listing, Flaw> {
        let folder = match &self.folder {
            Ok(folder) => Arc::clone(folder),
            Err(Flaw::Stalled) => return Err(Flaw::Stalled),
            Err(_) => return Err(Flaw::Missing),
        };
        self.open(find(self.uid, folder, self.map_name().into())?, false)
    }

    pub fn open_dump(&self) -> Result<Listing, Flaw> {
        let map = self.dump.as_ref().ok_or(Flaw::Missing)?;
        let mapped = handle::of_mapping(self.pid, map.start..map.end);
        let handle = mapped.or_else(|_| under_root(self.pid, self.uid, map.path.clone()))?;
        self.open(handle, true)
    }

    fn open(&self, handle: OwnedFd, is_dump: bool) -> Result<Listing, Flaw> {
        let (process, started) = (self.uid, self.started);
        let open = move |handle: File| {
            let status = handle.metadata()?;
            let file = status.uid();
            if !status.is_file() {
                return Err(Flaw::Irregular);
            } else if status.modified()? + SLACK < started && !is_dump {
                return Err(Flaw::LeftOver);
            } else if file != process {
                return Err(Flaw::Owner { file, process });
            } else if status.nlink() > 1 {
                return Err(Flaw::Linked);
            }
            let identity = (status.dev(), status.ino());
            Ok(Listing::new(handle::open(handle)?, identity, is_dump))
        };
        stall::guard(stall::device_of(&handle), move || open(handle.into())).ok_or(Flaw::Stalled)?
    }

    /// A process may change its user after it has first generated code.
    pub fn follow_user(&mut self) {
        if let Some((_, uid)) = procfs::inner_pid_and_uid(self.pid)
            && self.has_its_id()
        {
            self.uid = uid;
        }
    }

    /// A stall may pass.
    pub fn retry_folder(&mut self) {
        if matches!(self.folder, Err(Flaw::Stalled))
            && let Some(tid) = procfs::live_thread(self.pid)
            && self.has_its_id()
        {
            self.folder = under_root(tid, self.uid, "tmp".into()).map(Arc::new);
        }
    }

    fn has_its_id(&self) -> bool {
        procfs::start_ticks(self.pid) == Some(self.start_ticks)
    }
}

fn under_root(tid: u32, uid: u32, path: PathBuf) -> Result<OwnedFd, Flaw> {
    find(uid, handle::of_root(tid)?.into(), path)
}

/// A lookup may cross mounts, so a stall says nothing of the device where it starts. It counts against
/// that user's lookups from that mount alone, and those of dumps, whose paths are absolute, apart.
fn find(uid: u32, folder: Arc<OwnedFd>, path: PathBuf) -> Result<OwnedFd, Flaw> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let mount = fs::statx(&*folder, "", flags, StatxFlags::MNT_ID).map_or(0, |it| it.stx_mnt_id);
    let device = stall::lookup_key(("generated code", uid), (mount, path.is_absolute()));
    let find = move || handle::under(&folder, &path, ResolveFlags::NO_SYMLINKS);
    Ok(stall::guard(device, find).ok_or(Flaw::Stalled)??)
}
