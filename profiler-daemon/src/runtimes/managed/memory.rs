//! Reads a process's memory from outside. It is untrusted, so every read is bounded and may fail.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use profiler_common::Place;
use profiler_common::runtimes::{ReadMemory, ReadStack};
use profiler_common::tables::Mapping;

use crate::kernel::StackCopy;
use crate::process::procfs;
use crate::rate_limiter::RateLimiter;

/// A read takes a microsecond or two, and a new frame some tens of reads. So one process may take
/// a few seconds at once, and then about a millisecond for each tick of the recording.
const READS_AT_ONCE: u32 = 2 << 20;
const READS_FOR_EACH_SAMPLE: u64 = 512;
/// For a recording that does not know its rate.
const LEAST_RATE: u64 = 100;
/// A longer read counts as several.
const BYTES_OF_A_READ: usize = 4096;

/// The memory of one program. After an exec or an exit, nothing can be read.
pub struct ProcessMemory {
    file: File,
    allowance: RefCell<RateLimiter>,
    /// Set when a read is refused for want of allowance.
    pub was_refused: Cell<bool>,
}

impl ProcessMemory {
    /// `start_stack` tells the sampled program from a later one. `rate` is the recording's.
    pub fn open(pid: u32, start_stack: u64, rate: u64) -> io::Result<Self> {
        let tid = procfs::live_thread(pid).ok_or(io::ErrorKind::NotFound)?;
        // It stays with the program that runs as it is opened, so the check comes after.
        let file = File::open(format!("/proc/{tid}/mem"))?;
        if procfs::start_stack(tid) != Some(start_stack) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let pause = 1_000_000_000 / (READS_FOR_EACH_SAMPLE * rate.max(LEAST_RATE));
        let allowance = RateLimiter::new(READS_AT_ONCE, Duration::from_nanos(pause.max(1))).into();
        Ok(Self {
            file,
            allowance,
            was_refused: Cell::new(false),
        })
    }
}

impl ReadMemory for ProcessMemory {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        let (mut allowance, now) = (self.allowance.borrow_mut(), Instant::now());
        let is_allowed = (0..=bytes.len() / BYTES_OF_A_READ).all(|_| allowance.admits(now));
        self.was_refused.update(|was| was || !is_allowed);
        is_allowed && self.file.read_exact_at(bytes, address).is_ok()
    }
}

/// Typed reads. A field is given by its structure's address and its offset.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub &'a dyn ReadMemory);

impl Memory<'_> {
    pub fn get<T: bytemuck::Pod>(self, address: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        let address = address.checked_add(offset.into())?;
        (self.0.fill(address, bytemuck::bytes_of_mut(&mut value))).then_some(value)
    }

    /// A pointer that is not null.
    pub fn pointer(self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.get(address, offset).filter(|&pointer| pointer != 0)
    }

    /// The caller bounds the length.
    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.fill(address, &mut bytes).then_some(bytes)
    }

    /// Up to `most` bytes, of which those in a page that cannot be read are left out.
    pub fn some_bytes(self, address: u64, most: usize) -> Option<Vec<u8>> {
        let in_page = 4096 - address as usize % 4096;
        (self.bytes(address, most)).or_else(|| self.bytes(address, most.min(in_page)))
    }

    /// A text that ends with a NUL. It is cut at `most` bytes.
    pub fn c_string(self, address: u64, most: usize) -> Option<String> {
        let bytes = self.some_bytes(address, most)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }
}

impl ReadMemory for Memory<'_> {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.0.fill(address, bytes)
    }
}

/// For the parts of a step that read only the runtime's tables.
impl ReadStack for Memory<'_> {
    fn stack(&self, _address: u64) -> u64 {
        0
    }
}

/// What a step sees in the daemon: the stack as it was, and the runtime's tables as they are.
pub struct CopiedStack<'a> {
    pub memory: Memory<'a>,
    pub copy: &'a StackCopy,
    pub mappings: &'a [Mapping],
}

impl ReadMemory for CopiedStack<'_> {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.memory.0.fill(address, bytes)
    }
}

impl ReadStack for CopiedStack<'_> {
    fn stack(&self, address: u64) -> u64 {
        self.copy.word(address).unwrap_or(0)
    }

    fn is_copy(&self) -> bool {
        true
    }

    fn noted(&self, fp: u64) -> Option<u64> {
        self.copy.note(fp)
    }

    fn locate(&self, address: u64) -> Place {
        Mapping::find(self.mappings, address).unwrap_or(Place::UNKNOWN)
    }
}
