//! The few system calls that no crate of ours wraps.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bytemuck::Pod;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROGRAM_LOAD: u32 = 5;
const PROGRAM_RUN: u32 = 10;
const MAP_LOOKUP_AND_DELETE_BATCH: u32 = 25;
const LINK_CREATE: u32 = 28;

const ARRAY: u32 = 2;

/// # Safety
///
/// `attributes` must be the command's, and every pointer in it valid for what the command does.
unsafe fn bpf<T>(command: u32, attributes: &mut T) -> io::Result<i32> {
    let pointer = std::ptr::from_mut(attributes);
    // SAFETY: by the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Empties a hash map.
///
/// # Safety
///
/// `K` and `V` must be the map's key and value.
pub unsafe fn take_all<K: Pod, V: Pod>(map: BorrowedFd) -> io::Result<Vec<(K, V)>> {
    #[repr(C)]
    struct Batch {
        in_batch: *const u64,
        out_batch: *mut u64,
        keys: *mut u8,
        values: *mut u8,
        count: u32,
        map: i32,
        flags: [u64; 2],
    }
    // A tick that falls inside the call is skipped, so each call is kept short.
    const CHUNK: usize = 256;
    let (mut keys, mut values) = (vec![K::zeroed(); CHUNK], vec![V::zeroed(); CHUNK]);
    let (mut entries, mut position) = (Vec::new(), 0);
    loop {
        let position = &raw mut position;
        let mut batch = Batch {
            in_batch: position,
            out_batch: position,
            keys: keys.as_mut_ptr().cast(),
            values: values.as_mut_ptr().cast(),
            count: CHUNK as u32,
            map: map.as_raw_fd(),
            flags: [0; 2],
        };
        // SAFETY: both buffers hold `count` entries of the map's sizes.
        let take = || unsafe { bpf(MAP_LOOKUP_AND_DELETE_BATCH, &mut batch) };
        let result = super::preemption::without(take);
        // The call that reports the end may still have returned entries.
        let done = match result {
            Ok(_) => false,
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
            Err(error) => return Err(error),
        };
        let taken = keys.iter().copied().zip(values.iter().copied());
        entries.extend(taken.take(batch.count as usize));
        if done {
            return Ok(entries);
        }
    }
}

/// The size of a map's values, and their number.
const ONE_WORD: (u32, u32) = (4, 1);

fn create_map(
    kind: u32,
    (value_size, entries): (u32, u32),
    flags: u32,
    inner: u32,
) -> io::Result<OwnedFd> {
    let key_size = 4;
    let mut attributes = [kind, key_size, value_size, entries, flags, inner];
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    unsafe { bpf(MAP_CREATE, &mut attributes).map(|map| OwnedFd::from_raw_fd(map)) }
}

/// Makes an array with one word in it; with `inner`, an array of maps like that one.
pub fn create_array(inner: Option<BorrowedFd>) -> io::Result<OwnedFd> {
    const ARRAY_OF_MAPS: u32 = 12;
    let (kind, inner) = inner.map_or((ARRAY, 0), |map| (ARRAY_OF_MAPS, map.as_raw_fd() as u32));
    create_map(kind, ONE_WORD, 0, inner)
}

/// Makes an array in memory that the kernel has from `vmalloc`.
pub fn create_mappable_array(value_size: u32, entries: u32) -> io::Result<OwnedFd> {
    const MAPPABLE: u32 = 1 << 10;
    create_map(ARRAY, (value_size, entries), MAPPABLE, 0)
}

/// The kernel empties it when the result is closed.
pub fn create_program_array() -> io::Result<OwnedFd> {
    const ARRAY_OF_PROGRAMS: u32 = 3;
    create_map(ARRAY_OF_PROGRAMS, ONE_WORD, 0, 0)
}

/// Makes a hash map that is not preallocated.
pub fn create_hash_on_demand() -> io::Result<OwnedFd> {
    const HASH: u32 = 1;
    const NO_PREALLOCATION: u32 = 1;
    create_map(HASH, ONE_WORD, NO_PREALLOCATION, 0)
}

/// The kernel's types of programs.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgramKind {
    Probe = 2,
    Tracepoint = 5,
    PerfEvent = 7,
    RawTracepoint = 17,
    /// It may sleep, and only [`run_program`] can run it.
    SystemCall = 31,
}

pub fn load(kind: ProgramKind, instructions: &[u64]) -> io::Result<OwnedFd> {
    const SLEEPABLE: u32 = 1 << 4;
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: *const u64,
        license: *const std::ffi::c_char,
        log_and_version: [u32; 5],
        flags: u32,
    }
    let mut load = Load {
        kind: kind as u32,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr(),
        license: c"Dual MIT/GPL".as_ptr(),
        log_and_version: [0; 5],
        flags: SLEEPABLE * u32::from(kind == ProgramKind::SystemCall),
    };
    // SAFETY: both pointers are valid and only read, and the result is a new descriptor.
    unsafe { bpf(PROGRAM_LOAD, &mut load).map(|program| OwnedFd::from_raw_fd(program)) }
}

/// Stores a descriptor in an array of maps, programs or perf events.
pub fn store(array: BorrowedFd, index: u32, descriptor: BorrowedFd) -> io::Result<()> {
    let value = descriptor.as_raw_fd();
    let (key, value) = (&raw const index as u64, &raw const value as u64);
    // SAFETY: the key and the value are both of the map's 4 bytes.
    unsafe { bpf(MAP_UPDATE, &mut [array.as_raw_fd() as u64, key, value, 0]) }.map(drop)
}

/// Has a perf event run a program, which can ask for the cookie, until the result is closed.
pub fn link(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    const PERF_EVENT: u32 = 41;
    #[repr(C)]
    struct Link([i32; 2], u32, u32, u64);
    let descriptors = [program.as_raw_fd(), event.as_raw_fd()];
    let mut attributes = Link(descriptors, PERF_EVENT, 0, cookie);
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    unsafe { bpf(LINK_CREATE, &mut attributes).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// Runs a raw tracepoint's program on this thread, and returns what it does. A sleepable program
/// must get no arguments, since the kernel would write them back.
pub fn run_program(program: BorrowedFd, arguments: &[u64]) -> io::Result<u32> {
    #[derive(Default)]
    #[repr(C)]
    struct Run {
        program: i32,
        returned: u32,
        for_packets: [u32; 8],
        context_bytes: [u32; 2],
        contexts: [u64; 2],
    }
    let mut run = Run {
        program: program.as_raw_fd(),
        context_bytes: [size_of_val(arguments) as u32, 0],
        contexts: [
            arguments.first().map_or(0, |_| arguments.as_ptr() as u64),
            0,
        ],
        ..Run::default()
    };
    // SAFETY: the one pointer is to that many bytes, which are only read.
    unsafe { bpf(PROGRAM_RUN, &mut run) }?;
    Ok(run.returned)
}

/// The number that tells a regular file from an earlier one with its inode number, where the file
/// system has one to give.
pub fn inode_generation(file: BorrowedFd) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: this request writes at most a `long`.
    let failed = unsafe {
        libc::ioctl(
            file.as_raw_fd(),
            libc::FS_IOC_GETVERSION,
            &raw mut generation,
        )
    };
    (failed == 0).then_some(generation as u32)
}
