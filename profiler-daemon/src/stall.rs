//! Keeps a file system whose server does not answer, such as NFS or FUSE, from holding up a thread
//! that others depend on. No signal ends such a call, so it is made on a thread that can be left.

use std::fmt;
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::fs::{AtFlags, StatxFlags};

const PATIENCE: Duration = Duration::from_millis(500);
/// With this many calls left behind, no more are made.
const MAX_STUCK: usize = 64;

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

/// One with a block device of its own is taken to have no server behind it, though `fuseblk` has.
fn is_local(device: Device) -> bool {
    device.0 != 0
}

/// Whether an earlier call has yet to return.
pub fn is_stalled(device: Device) -> bool {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck.retain(|(_, thread)| !thread.is_finished());
    !is_local(device) && (stuck.len() >= MAX_STUCK || stuck.iter().any(|(d, _)| *d == device))
}

/// The result of `call`, unless the file system takes too long, now or since an earlier call.
pub fn guard<T: Send + 'static>(
    device: Device,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if is_local(device) {
        return Some(call());
    }
    if is_stalled(device) {
        return None;
    }
    let (sender, result) = mpsc::channel();
    let thread = thread::Builder::new().name("files".into());
    let thread = thread.spawn(move || drop(sender.send(call()))).ok()?;
    let result = result.recv_timeout(PATIENCE).ok();
    if result.is_none() {
        let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
        stuck.push((device, thread));
    }
    result
}

#[cfg(test)]
mod tests {
    use profiler_tests::wait_for;

    use super::*;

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
