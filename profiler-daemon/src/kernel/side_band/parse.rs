//! Decodes one side-band record. Each ends with its time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use perf_event_open_sys::bindings as abi;

/// Process ids are those of the daemon's PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A new process; new threads are not reported.
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    /// The main thread has ended. Others may run on.
    Exit {
        pid: u32,
    },
    Map(Map),
    Symbol(Symbol),
    /// The kernel's own count of records that did not fit.
    Dropped(u64),
    /// Records may be missing from `since` up to this event.
    Gap {
        since: u64,
    },
}

/// An executable mapping. No record tells of its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    pub pid: u32,
    /// The thread that made it.
    pub tid: u32,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub is_writable: bool,
    pub inode: Inode,
    /// Or a name such as `[vdso]` or `//anon`.
    pub path: PathBuf,
}

impl Map {
    /// Its path, without the mark that the kernel adds once the file is deleted.
    pub fn original_path(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).as_ref()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode {
    pub device: (u32, u32),
    /// 0 for memory without a file.
    pub number: u64,
    /// 0 where it is unknown.
    pub generation: u32,
}

/// Kernel code that was made at run time, such as a BPF program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symbol {
    Added {
        address: u64,
        length: u32,
        name: String,
    },
    Removed {
        address: u64,
    },
}

/// `None` for a record that is of no use: another type, a thread's, or an invisible process's.
pub fn parse(record: &[u8]) -> Option<(u64, Event)> {
    let (record, time) = record.split_last_chunk()?;
    let mut fields = Fields(record);
    let (kind, misc, _size) = (
        fields.next::<u32>()?,
        fields.next::<u16>()?,
        fields.next::<u16>()?,
    );
    let event = match kind {
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let [pid, parent, tid, _] = fields.next::<[u32; 4]>()?;
            let event = match kind {
                abi::PERF_RECORD_FORK => Event::Fork { pid, parent },
                _ => Event::Exit { pid },
            };
            (is_visible(pid) && pid == tid).then_some(event)?
        }
        abi::PERF_RECORD_COMM => {
            let pid = fields.next()?;
            let is_exec = u32::from(misc) & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            (is_visible(pid) && is_exec).then_some(Event::Exec { pid })?
        }
        // We never ask for build ids, so the flag for them is not looked at: some kernels leak it
        // into our records when another reader does.
        abi::PERF_RECORD_MMAP2 => {
            let [pid, tid] = fields.next::<[u32; 2]>().filter(|ids| is_visible(ids[0]))?;
            let [start, length, offset] = fields.next::<[u64; 3]>()?;
            let inode = Inode {
                device: fields.next::<[u32; 2]>()?.into(),
                number: fields.next()?,
                generation: fields.next::<u64>()? as u32,
            };
            let [protection, _flags] = fields.next::<[i32; 2]>()?;
            Event::Map(Map {
                pid,
                tid,
                start,
                end: start.checked_add(length)?,
                offset,
                is_writable: protection & libc::PROT_WRITE != 0,
                inode,
                path: OsStr::from_bytes(fields.text()).into(),
            })
        }
        abi::PERF_RECORD_KSYMBOL => {
            let (address, length) = (fields.next()?, fields.next()?);
            let [_kind, flags] = fields.next::<[u16; 2]>()?;
            Event::Symbol(
                match u32::from(flags) & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER {
                    0 => Symbol::Added {
                        address,
                        length,
                        name: String::from_utf8_lossy(fields.text()).into(),
                    },
                    _ => Symbol::Removed { address },
                },
            )
        }
        abi::PERF_RECORD_LOST => Event::Dropped(fields.next::<[u64; 2]>()?[1]),
        _ => return None,
    };
    Some((u64::from_ne_bytes(*time), event))
}

/// A task outside our namespace is reported as 0, and one that is already reaped as -1.
fn is_visible(pid: u32) -> bool {
    pid as i32 > 0
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn next<T: Pod>(&mut self) -> Option<T> {
        self.0
            .split_off(..size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
    }

    fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
