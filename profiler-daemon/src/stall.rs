//! Keeps a file system whose server does not answer, such as NFS or FUSE, from holding up a thread
//! that others depend on. No signal ends such a call, so it is made on a thread that can be left.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::fs::{AtFlags, StatxFlags};

use crate::mutex::Mutex;
use crate::proc_status::ProcStatus;

/// How often a call is looked at.
pub const LOOK: Duration = Duration::from_millis(50);
/// It is left once this many looks have found it asleep.
const MAX_ASLEEP: u32 = 10;
/// For one that lacks only a CPU, as on a busy host or under a quota.
const MAX_LOOKS: u32 = 100;
/// With this many calls on devices left behind, no more are made.
const MAX_STUCK: usize = 64;
/// The same for lookups, whose paths anyone can choose: those of one owner, and all.
const MAX_STUCK_LOOKUPS_OF_OWNER: usize = 4;
const MAX_STUCK_LOOKUPS: usize = 256;
/// No real major number has this bit.
const LOOKUP: u32 = 1 << 31;

/// A file system's major and minor number.
pub type Device = (u32, u32);

#[derive(Debug)]
pub struct Stalled;

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("its file system does not answer")
    }
}

impl std::error::Error for Stalled {}

static STUCK: Mutex<Vec<(Device, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// From the kernel's cache.
pub fn device_of(file: impl AsFd) -> Device {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = rustix::fs::statx(file, "", flags, StatxFlags::empty());
    status.map_or((0, 0), |s| (s.stx_dev_major, s.stx_dev_minor))
}

/// Stands in for a device in the lookup of a path, which may cross mounts. A stall then counts
/// against that owner's lookups alone, and at first only against those of the same place.
pub fn lookup_key(owner: impl Hash, place: impl Hash) -> Device {
    let hasher = rustc_hash::FxBuildHasher;
    (
        LOOKUP | hasher.hash_one(owner) as u32,
        hasher.hash_one(place) as u32,
    )
}

fn is_lookup(device: Device) -> bool {
    device.0 & LOOKUP != 0
}

/// Whether it is known to be FUSE or NFS. Each has a backing device that is named after it, and
/// looking there asks its server nothing.
pub fn has_server((major, minor): Device) -> bool {
    let suffix = if major == 0 { "" } else { "-fuseblk" };
    Path::new(&format!("/sys/class/bdi/{major}:{minor}{suffix}")).exists()
}

/// One without a block device of its own may be, or lie over, a file system with a server.
pub fn may_hang(device: Device) -> bool {
    device.0 == 0 || is_lookup(device) || has_server(device)
}

/// Whether an earlier call has yet to return.
pub fn is_stalled(device: Device) -> bool {
    let mut stuck = STUCK.lock();
    stuck.retain(|(_, thread)| !thread.is_finished());
    is_shut_out(device, stuck.iter().map(|(device, _)| *device))
}

fn is_shut_out(device: Device, stuck: impl Iterator<Item = Device> + Clone) -> bool {
    let mut alike = stuck.filter(|&other| is_lookup(other) == is_lookup(device));
    let count = alike.clone().count();
    let is_full = if is_lookup(device) {
        let owners = alike.clone().filter(|other| other.0 == device.0);
        count >= MAX_STUCK_LOOKUPS || owners.count() >= MAX_STUCK_LOOKUPS_OF_OWNER
    } else {
        count >= MAX_STUCK && may_hang(device)
    };
    is_full || alike.any(|other| other == device)
}

/// The device counts as stalled until the thread ends.
pub fn leave(device: Device, thread: JoinHandle<()>) {
    let mut stuck = STUCK.lock();
    stuck.push((device, thread));
}

/// Does not wait for a server, which is told of every close.
pub fn close<F: AsFd + Send + 'static>(files: impl IntoIterator<Item = F>) {
    let served = Vec::from_iter(files.into_iter().filter(|it| has_server(device_of(it))));
    if !served.is_empty() {
        let thread = thread::Builder::new().name("files".into());
        let _ = thread.spawn(|| drop(served));
    }
}

/// Tells a process that is stuck in one wait from one that computes, or that reads bit by bit.
#[derive(Default)]
pub struct Watch {
    waits: String,
    asleep: u32,
}

impl Watch {
    /// Call it once every [`LOOK`].
    pub fn is_stuck(&mut self, pid: u32) -> bool {
        let status = ProcStatus::read(pid);
        let field = |key| status.as_ref().and_then(|it| it.field(key));
        let is_asleep = field("State").is_some_and(|state| state.starts_with(['D', 'S']));
        let waits = field("voluntary_ctxt_switches").unwrap_or_default();
        if !is_asleep || waits != self.waits {
            (self.waits, self.asleep) = (waits.into(), 0);
        }
        self.asleep += u32::from(is_asleep);
        self.asleep >= MAX_ASLEEP
    }
}

/// The result of `call`, unless the file system takes too long, now or since an earlier call.
pub fn guard<T: Send + 'static>(
    device: Device,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if !may_hang(device) {
        return Some(call());
    }
    if is_stalled(device) {
        return None;
    }
    let ((sender, results), id) = (mpsc::channel(), Arc::new(OnceLock::new()));
    let own_id = Arc::clone(&id);
    let thread = thread::Builder::new().name("files".into()).spawn(move || {
        own_id.get_or_init(rustix::thread::gettid);
        drop(sender.send(call()));
    });
    let thread = thread.ok()?;
    let mut asleep = 0;
    for _ in 0..MAX_LOOKS {
        if let Ok(result) = results.recv_timeout(LOOK) {
            return Some(result);
        }
        asleep += u32::from(id.get().is_some_and(|&id| !is_runnable(id)));
        if asleep == MAX_ASLEEP {
            break;
        }
    }
    leave(device, thread);
    None
}

/// Whether a thread is on a CPU, or lacks only that.
pub fn is_runnable(tid: impl fmt::Display) -> bool {
    ProcStatus::read(tid).is_some_and(|it| it.field("State") == Some("R (running)"))
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use profiler_tests::wait_for;

    use super::*;

    #[test]
    fn a_call_that_only_needs_more_cpu_is_waited_for() {
        let (device, start) = ((0, u32::MAX - 2), Instant::now());
        let spin = move || {
            while start.elapsed() < 2 * MAX_ASLEEP * LOOK {
                std::hint::spin_loop();
            }
        };
        assert_eq!(guard(device, spin), Some(()));
        assert!(!is_stalled(device));
    }

    #[test]
    fn lookups_that_hang_shut_out_only_their_owners() {
        let (mut stuck, device) = (Vec::new(), (0, 50));
        for key in (0..1000).map(|place| lookup_key("one", place)) {
            if !is_shut_out(key, stuck.iter().copied()) {
                stuck.push(key);
            }
        }
        assert_eq!(stuck.len(), MAX_STUCK_LOOKUPS_OF_OWNER);
        assert!(!is_shut_out(lookup_key("another", 0), stuck.into_iter()));

        let of_many = (0..MAX_STUCK_LOOKUPS).map(|owner| lookup_key(owner, 0));
        assert!(is_shut_out(lookup_key("another", 0), of_many.clone()));
        assert!(!is_shut_out(device, of_many));
    }

    #[test]
    fn a_call_that_hangs_shuts_out_its_file_system_alone_until_it_returns() {
        let (hung, other) = ((0, u32::MAX), (0, u32::MAX - 1));
        let (server, request) = mpsc::channel::<()>();
        assert_eq!(guard(hung, move || request.recv()), None);
        assert_eq!(guard(hung, || 1), None);
        assert_eq!(wait_for("another to answer", || guard(other, || 2)), 2);
        drop(server);
        assert_eq!(wait_for("it to answer", || guard(hung, || 3)), 3);
    }
}
