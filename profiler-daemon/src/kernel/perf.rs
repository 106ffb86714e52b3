//! Opens perf events. aya's own way hides their descriptors and cannot ask for side-band records.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::Result;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::perf_event_open;

use super::host;
use crate::failpoint;

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| {
        anyhow::anyhow!("cannot list the CPUs in {path}: {error}. Mount sysfs at /sys")
    })
}

/// The attributes of one of the kernel's software events.
pub fn software(event: u32) -> perf_event_attr {
    perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: event.into(),
        ..Default::default()
    }
}

/// Opens an event for everything that runs on one CPU, unless that has just gone offline.
pub fn open(attributes: &mut perf_event_attr, cpu: u32) -> Result<Option<OwnedFd>> {
    failpoint::check("open a perf event")?;
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid and hold their own size.
    match unsafe { perf_event_open(attributes, -1, cpu as i32, -1, flags) } {
        ..0 => match io::Error::last_os_error() {
            error if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            error => Err(host::explain_perf(cpu, error)),
        },
        // SAFETY: the descriptor is new, and nothing else owns it.
        event => Ok(Some(unsafe { OwnedFd::from_raw_fd(event) })),
    }
}
