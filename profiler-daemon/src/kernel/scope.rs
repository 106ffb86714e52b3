//! Which processes are sampled. The BPF program decides, before it reads anything else of a task.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use profiler_common::config::{MARKED, MARKED_AS_PARENT, MARKED_FROM_EXEC};

use super::Sizes;
use super::memory::Shared;
use super::programs::Programs;

/// Always within what the daemon's PID namespace can see.
#[derive(Clone, Debug, Default)]
pub enum Scope {
    #[default]
    All,
    /// These processes and their descendants, present and future.
    Processes(Vec<u32>),
    /// The commands that this process starts from now on, from their exec, with their descendants.
    Children(u32),
    /// A folder of the cgroup v2 hierarchy, and those below it.
    Cgroup(PathBuf),
}

/// Narrows a scope to the processes that the kernel would let this user and group trace.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Scope {
    /// The caller marks the processes that exist already.
    pub(super) fn apply(&self, programs: &mut Programs, sizes: &Sizes) -> Result<Option<Marks>> {
        if !self.has_marks() {
            return Ok(None);
        }
        let marks = Shared::array(&programs.take("SCOPE")?, sizes.marks.div_ceil(8))?;
        let marks = Marks(Arc::new(marks));
        if let Self::Children(parent) = self {
            marks.store(*parent, MARKED_AS_PARENT);
        }
        Ok(Some(marks))
    }

    pub(super) fn has_marks(&self) -> bool {
        matches!(self, Self::Processes(_) | Self::Children(_))
    }

    /// The inode number of a cgroup's folder is its id.
    pub(super) fn cgroup_id(&self) -> Result<Option<u64>> {
        match self {
            Self::Cgroup(path) => Ok(Some(Self::open_cgroup(path)?.metadata()?.ino())),
            _ => Ok(None),
        }
    }

    pub fn open_cgroup(path: &Path) -> Result<std::fs::File> {
        let advice =
            "give a folder of the cgroup v2 hierarchy, such as /sys/fs/cgroup/system.slice";
        let failed = || format!("cannot open the cgroup {} ({advice})", path.display());
        let kind = rustix::fs::statfs(path).with_context(failed)?.f_type;
        ensure!(
            kind == libc::CGROUP2_SUPER_MAGIC && path.is_dir(),
            "{} is not a cgroup: {advice}",
            path.display()
        );
        std::fs::File::open(path).with_context(failed)
    }
}

/// The process ids that are targets. The kernel passes a mark on at each fork.
#[derive(Clone)]
pub struct Marks(Arc<Shared>);

impl Marks {
    pub fn has(&self, pid: u32) -> bool {
        let mark = self.0.bytes().get(pid as usize);
        mark.is_some_and(|mark| matches!(mark.load(Relaxed), MARKED | MARKED_FROM_EXEC))
    }

    pub fn set(&self, pid: u32) {
        self.store(pid, MARKED);
    }

    fn store(&self, pid: u32, value: u8) {
        if let Some(mark) = self.0.bytes().get(pid as usize) {
            mark.store(value, Relaxed);
        }
    }

    /// Makes a command a target from its exec on.
    pub fn adopt(&self, command: &mut Command) {
        let marks = self.clone();
        let mark_self = move || {
            marks.store(std::process::id(), MARKED_FROM_EXEC);
            Ok(())
        };
        // SAFETY: one system call and one store to memory that the fork shares, with no
        // allocation or lock.
        unsafe { command.pre_exec(mark_self) };
    }
}
