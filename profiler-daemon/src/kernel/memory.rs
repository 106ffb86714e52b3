//! Memory that the daemon shares with the kernel.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU64};

use anyhow::{Context, Result};
use aya::maps::Map;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::maps::map_data;

/// A mapped BPF array or perf ring. The kernel uses it at the same time, so it is seen as atomics.
pub struct Shared {
    start: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached only through atomics.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn new(descriptor: BorrowedFd, words: usize) -> std::io::Result<Self> {
        crate::failpoint::check("map shared memory")?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that is not in use.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                words * 8,
                access,
                MapFlags::SHARED,
                descriptor,
                0,
            )
        }?;
        let start = NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM)?;
        Ok(Self { start, words })
    }

    /// Maps an array of this many 8-byte values.
    pub fn array(map: &Map, words: u32) -> Result<Self> {
        Self::new(map_data(map)?.fd().as_fd(), words as usize).context("cannot map a BPF array")
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is this long, aligned to a page, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    /// For an array that is used by the byte only.
    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: as for `words`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.words * 8) }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our own mapping, and no borrow of it is left.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.words * 8) };
    }
}

/// The image of the vDSO, which is the same in every 64-bit process and is in no file.
pub fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let line = maps
        .split(|&byte| byte == b'\n')
        .find(|line| line.ends_with(b" [vdso]"))?;
    let (start, rest) = std::str::from_utf8(line).ok()?.split_once('-')?;
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    let (start, end) = (address(start)?, address(rest.split_once(' ')?.0)?);
    // SAFETY: the call has no preconditions.
    let expected = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    // SAFETY: the kernel says twice that this is the vDSO: readable, constant and never unmapped.
    (start as u64 == expected)
        .then(|| unsafe { std::slice::from_raw_parts(start as _, end - start) })
}

/// The bits of a return address in which this machine keeps a pointer authentication code.
pub fn signature_bits() -> u64 {
    #[cfg(target_arch = "aarch64")]
    {
        // Bit 55 tells a user's address from the kernel's.
        const ALL: u64 = (1 << 55) - 1;
        let mut address = ALL;
        // SAFETY: `xpaclri` only clears those bits in `lr`, and is a no-op where there are none.
        unsafe { std::arch::asm!("hint #7", inout("lr") address, options(nomem, nostack)) };
        ALL & !address
    }
    #[cfg(not(target_arch = "aarch64"))]
    0
}
