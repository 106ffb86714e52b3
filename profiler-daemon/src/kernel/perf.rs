//! Opens and controls perf events. aya's own way hides their descriptors, and knows no groups, cookies
//! or side-band records.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::Result;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::diagnostic::explain_perf;
use super::plan::Counter;
use crate::failpoint;

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| {
        anyhow::anyhow!("cannot list the CPUs in {path}: {error}. Mount sysfs at /sys")
    })
}

/// The type of the events of a source such as `uprobe`, if the kernel has it.
pub fn type_of(source: &str) -> Option<u32> {
    let path = format!("/sys/bus/event_source/devices/{source}/type");
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub fn attributes(type_: u32, config: u64) -> perf_event_attr {
    perf_event_attr {
        type_,
        size: size_of::<perf_event_attr>() as u32,
        config,
        ..Default::default()
    }
}

/// The attributes of one of the kernel's software events.
pub fn software(event: u32) -> perf_event_attr {
    attributes(abi::PERF_TYPE_SOFTWARE, event.into())
}

pub fn counting(counter: Counter) -> perf_event_attr {
    match counter.is_hardware {
        true => attributes(abi::PERF_TYPE_HARDWARE, counter.config.into()),
        false => software(counter.config),
    }
}

/// Opens an event for everything that runs on one CPU, unless that has just gone offline.
pub fn open(attributes: &mut perf_event_attr, cpu: u32) -> Result<Option<OwnedFd>> {
    match open_in(None, attributes, cpu) {
        Err(error) if is_offline(&error) => Ok(None),
        opened => Ok(Some(opened.map_err(|error| explain_perf(cpu, error))?)),
    }
}

pub fn is_offline(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENODEV)
}

/// The same as a member of a group, with the kernel's own error.
pub fn open_in(
    leader: Option<BorrowedFd>,
    attributes: &mut perf_event_attr,
    cpu: u32,
) -> io::Result<OwnedFd> {
    open_for((-1, cpu as i32), leader, attributes)
}

/// It counts for this thread alone, but runs its program for every thread. Only a function that the
/// kernel lacks gives `NotFound`.
pub fn open_kprobe(function: &CStr) -> io::Result<OwnedFd> {
    let type_ = type_of("kprobe").ok_or(io::Error::other("it has none"))?;
    let mut attributes = attributes(type_, 0);
    attributes.__bindgen_anon_3.kprobe_func = function.as_ptr() as u64;
    open_for((0, -1), None, &mut attributes)
}

/// Either may be -1, for any.
pub fn open_for(
    (thread, cpu): (i32, i32),
    leader: Option<BorrowedFd>,
    attributes: &mut perf_event_attr,
) -> io::Result<OwnedFd> {
    failpoint::check("open a perf event")?;
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid and hold their own size.
    match unsafe { perf_event_open(attributes, thread, cpu, leader, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        event => Ok(unsafe { OwnedFd::from_raw_fd(event) }),
    }
}

/// Whether this machine can count something. The event never runs. Where the kernel does not say,
/// opening it for real will.
pub fn can_count(counter: Counter) -> bool {
    let cpu = online_cpus().ok().and_then(|cpus| cpus.first().copied());
    let mut attributes = counting(counter);
    attributes.set_disabled(1);
    let error = open_in(None, &mut attributes, cpu.unwrap_or(0)).err();
    let code = error.and_then(|error| error.raw_os_error());
    !matches!(code, Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV))
}

pub fn enable(event: BorrowedFd, is_on: bool) -> io::Result<()> {
    let request = if is_on {
        ioctls::ENABLE
    } else {
        ioctls::DISABLE
    };
    // SAFETY: both requests take flags, by value.
    match unsafe { request(event.as_raw_fd(), 0) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// A timer starts again at once, and drops the period in progress.
pub fn set_period(event: BorrowedFd, period: u64) -> io::Result<()> {
    // SAFETY: the request reads the number that the pointer is to.
    match unsafe { libc::ioctl(event.as_raw_fd(), abi::PERIOD as _, &raw const period) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// For an event with no `read_format`.
pub fn count(event: BorrowedFd) -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::io::read(event, &mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

/// In nanoseconds, for an event whose `read_format` has that alone.
pub fn time_running(event: BorrowedFd) -> io::Result<u64> {
    let mut words = [0u64; 2];
    File::from(event.try_clone_to_owned()?).read_exact(bytemuck::bytes_of_mut(&mut words))?;
    let [_count, running] = words;
    Ok(running)
}

/// Has the event run a program for as long as it is open.
pub fn set_program(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: the request takes a descriptor, by value.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
