//! A process's cgroup as the host sees it, which is how samples have it.
//!
//! `/proc` gives paths from the root of the reader's cgroup namespace. In a container, that root is
//! found by looking for the daemon's own cgroup in the host's file system.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::kernel::cgroups;
use crate::process::Cgroup;

/// The kernel gives the first cgroup namespace this number.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFB;
const HOST_CGROUPS: &str = "/proc/1/root/sys/fs/cgroup";

#[derive(Clone, Copy)]
enum Hierarchy {
    /// That of the controller `pids` in cgroup v1.
    Pids,
    Unified,
}

impl Hierarchy {
    /// From the text of `/proc/PID/cgroup`.
    fn path(self, text: &str) -> Option<&str> {
        match self {
            Self::Pids => cgroups::path_in(text, "pids"),
            Self::Unified => cgroups::path_in(text, ""),
        }
    }

    /// The root of our namespace.
    fn root(self) -> Option<PathBuf> {
        if fs::metadata("/proc/self/ns/cgroup").ok()?.ino() == HOST_NAMESPACE {
            return Some("/".into());
        }
        let depth = Path::new(self.path(&cgroups::of("self"))?).iter().count() - 1;
        let folders: &[&str] = match self {
            Self::Pids => &["pids"],
            Self::Unified => &["unified", ""],
        };
        let mut mounts = folders.iter().map(|it| Path::new(HOST_CGROUPS).join(it));
        let mount = mounts.find(|it| it.join("cgroup.procs").exists())?;
        let own_id = std::process::id().to_string();
        let has_us = |folder: &PathBuf| {
            let members = fs::read_to_string(folder.join("cgroup.procs"));
            members.is_ok_and(|all| all.lines().any(|id| id == own_id))
        };
        let all = WalkDir::new(&mount).into_iter();
        let folders = all.filter_entry(|it| it.file_type().is_dir()).flatten();
        let own = folders.map(walkdir::DirEntry::into_path).find(has_us)?;
        let root = own.strip_prefix(mount).ok()?.ancestors().nth(depth)?;
        Some(Path::new("/").join(root))
    }
}

/// The hierarchies in order of preference, each with the root of our namespace if that was found.
pub struct CgroupPaths([(Hierarchy, Option<PathBuf>); 2]);

impl Default for CgroupPaths {
    fn default() -> Self {
        Self([Hierarchy::Pids, Hierarchy::Unified].map(|it| (it, it.root())))
    }
}

impl CgroupPaths {
    pub fn of(&self, tid: u32) -> Cgroup {
        self.parse(&cgroups::of(tid))
    }

    fn parse(&self, text: &str) -> Cgroup {
        let mut all = self.0.iter().filter_map(|(hierarchy, root)| {
            let path = resolve(
                root.as_deref().unwrap_or("/".as_ref()),
                hierarchy.path(text)?,
            );
            let says_nothing = matches!(hierarchy, Hierarchy::Pids) && path.parent().is_none();
            (!says_nothing).then_some((path, root.is_some()))
        });
        let (path, is_whole) = all.next().unwrap_or_default();
        let mut cgroup = Cgroup::parse(&path.to_string_lossy());
        if !is_whole {
            // Its last names still tell the unit and the container.
            cgroup.path = "".into();
        }
        cgroup
    }
}

fn resolve(root: &Path, relative: &str) -> PathBuf {
    let mut path = root.to_owned();
    for part in Path::new(relative).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::Normal(name) => path.push(name),
            _ => {}
        }
    }
    path
}

#[test]
fn a_path_is_the_hosts_or_absent() {
    let paths = |root: Option<&str>| {
        let unified = (Hierarchy::Unified, root.map(PathBuf::from));
        CgroupPaths([(Hierarchy::Pids, Some("/".into())), unified])
    };
    let inside = Some("/system.slice/docker-1.scope");
    for (root, text, path, service) in [
        (
            Some("/"),
            "0::/a.slice/db.service\n",
            "/a.slice/db.service",
            "db",
        ),
        (Some("/"), "7:pids:/db.service\n0::/\n", "/db.service", "db"),
        (Some("/"), "7:pids:/\n0::/db.service\n", "/db.service", "db"),
        (
            inside,
            "0::/../db.service\n",
            "/system.slice/db.service",
            "db",
        ),
        (inside, "0::/../..\n", "/", ""),
        (None, "0::/../db.service\n", "", "db"),
    ] {
        let cgroup = paths(root).parse(text);
        assert_eq!((&*cgroup.path, &*cgroup.service), (path, service), "{text}");
    }
}
