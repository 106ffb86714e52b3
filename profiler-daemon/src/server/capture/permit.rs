//! Decides what a caller may capture, before anything that they named is opened.
//!
//! The checks of processes here only turn a capture that would be empty into a clear refusal. What
//! keeps a user to their own is [`Permit::owner`], which the BPF program tests at every sample.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::order::{CaptureSpec, CaptureTarget};
use crate::capture::check_process;
use crate::proc_status::ProcStatus;
use crate::process::procfs;
use crate::recording::{Owner, Scope};
use crate::server::caller::{Caller, CallerRole};
use crate::server::listen::Peer;
use crate::server::refusal::Refusal;

/// How the tracepoints begin that fire only for what the running thread itself does.
const OWN_EVENTS: [&str; 6] = [
    "syscalls:",
    "raw_syscalls:",
    "exceptions:",
    "task:",
    "sched:sched_process_",
    "sched:sched_switch",
];

pub struct Permit {
    pub scope: Scope,
    /// The only user whose processes are sampled.
    pub owner: Option<Owner>,
}

/// Blocks.
pub fn permit(caller: &Caller, order: &CaptureSpec) -> Result<Permit, Refusal> {
    crate::failpoint::check("authorize a capture").map_err(anyhow::Error::from)?;
    let (wanted, user) = (&order.wanted, caller.peer.ordinary_user());
    if caller.role == CallerRole::Token && !wanted.only_measures_time() {
        return forbidden(
            "the token allows only cpu-clock, wall, off-cpu and run-queue, without counters or registers; \
             other captures need the daemon's socket",
        );
    }
    if caller.role != CallerRole::Root && wanted.has_uprobes() {
        return forbidden(
            "only root may use uprobes, heap and alloc, which change the code that others run",
        );
    }
    // A grant shows where time goes, and not the data that registers hold.
    let owner = user.filter(|_| caller.role != CallerRole::Granted || !wanted.registers.is_empty());
    let owner = owner.map(|uid| Owner {
        uid,
        gid: caller.peer.group(),
    });
    let is_theirs = |event: &String| OWN_EVENTS.iter().any(|start| event.starts_with(start));
    let is_tracepoint = |event: &&String| event.contains(':');
    if matches!(caller.role, CallerRole::User(_))
        && !wanted.events.iter().filter(is_tracepoint).all(is_theirs)
    {
        return forbidden(format!(
            "without a grant, only tracepoints that begin with {} are allowed: \
             others also fire in interrupts, for the work of other users",
            OWN_EVENTS.join(" ")
        ));
    }
    let scope = match &order.target {
        CaptureTarget::All => Scope::All,
        CaptureTarget::Processes(pids) => Scope::Processes(pids.clone()),
        CaptureTarget::Caller => Scope::Processes(vec![pid_of(&caller.peer)?]),
        CaptureTarget::Children => Scope::Children(pid_of(&caller.peer)?),
        CaptureTarget::Cgroup(path) => {
            check_cgroup(caller.role, path)?;
            Scope::Cgroup(path.clone())
        }
    };
    if let Scope::Processes(pids) = &scope {
        (pids.iter()).try_for_each(|&pid| check_target(caller.role, owner, pid))?;
    }
    Ok(Permit { scope, owner })
}

fn forbidden<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Forbidden(why.into()))
}

fn pid_of(peer: &Peer) -> Result<u32, Refusal> {
    let why = match peer {
        Peer::Local(caller) => match caller.pid {
            Some(pid) => return Ok(pid),
            None => "the caller is outside the daemon's PID namespace",
        },
        Peer::Remote(_) => "only the daemon's socket tells which process is calling",
    };
    Err(Refusal::Invalid(format!(
        "cannot capture the caller or its command: {why}"
    )))
}

fn check_target(role: CallerRole, owner: Option<Owner>, pid: u32) -> Result<(), Refusal> {
    if owner.is_some_and(|owner| is_open_to(owner, pid) == Some(false)) {
        let advice = match role {
            CallerRole::Granted => "its registers need sudo",
            _ => "it needs sudo, or a grant from root",
        };
        return forbidden(format!(
            "process {pid} is another user's or group's, has capabilities, or is set-uid or undumpable; {advice}"
        ));
    }
    check_process(pid).map_err(Refusal::Invalid)
}

/// `None` if it has ended.
fn is_open_to(Owner { uid, gid }: Owner, pid: u32) -> Option<bool> {
    let status = ProcStatus::read(procfs::live_thread(pid)?)?;
    // In a user namespace, what counts is who made that, which is left to the BPF program.
    let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/user")).ok();
    let has_capabilities =
        status.mask("CapPrm")? != 0 && namespace(&pid.to_string()) == namespace("self");
    let has_ids = [status.only_id("Uid"), status.only_id("Gid")] == [Some(uid), Some(gid)];
    Some(status.owner == uid && has_ids && !has_capabilities)
}

/// The daemon can look anywhere. So for anyone but root it looks only inside a cgroup hierarchy,
/// which has no links, and gives one answer for what is missing and what is closed to them.
fn check_cgroup(role: CallerRole, path: &Path) -> Result<(), Refusal> {
    if role == CallerRole::Root && path.is_absolute() {
        let opened = Scope::open_cgroup(path);
        return (opened.map(drop)).map_err(|error| Refusal::Invalid(format!("{error:#}")));
    }
    let may_enter = |folder: &Path| match role {
        CallerRole::User(uid) => {
            fs::metadata(folder).is_ok_and(|it| it.uid() == uid || it.mode() & 0o001 != 0)
        }
        _ => true,
    };
    let is_below = |mount: PathBuf| {
        let mut folders = path.ancestors().take_while(|it| it.starts_with(&mount));
        path.starts_with(&mount) && folders.all(may_enter)
    };
    let is_plain = !path.components().any(|part| part == Component::ParentDir);
    if is_plain && cgroup_mounts().into_iter().any(is_below) && Scope::open_cgroup(path).is_ok() {
        return Ok(());
    }
    Err(Refusal::Invalid(format!(
        "{path:?} is not a cgroup that you can see: give the whole path of a folder of the \
         cgroup v2 hierarchy, such as /sys/fs/cgroup/system.slice"
    )))
}

fn cgroup_mounts() -> Vec<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let of_line = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let folder = fields.next()?;
        (fields.next()? == "cgroup2").then(|| folder.into())
    };
    (String::from_utf8_lossy(&mounts).lines().filter_map(of_line)).collect()
}
