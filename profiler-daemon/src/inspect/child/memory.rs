//! The child's view of its own size. Staying small is its own job; the limit that the sandbox
//! sets is only the backstop.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

/// How much the child grows, while it works, before it stops to give memory back.
pub const STEP_BYTES: u64 = 4 << 20;

pub struct MemoryUsage {
    statm: File,
    page_size: u64,
}

impl MemoryUsage {
    /// Call it before entering the sandbox, in which the page size cannot be found out.
    pub fn open() -> Result<Self> {
        let statm = File::open("/proc/self/statm").context("cannot open /proc/self/statm")?;
        let page_size = rustix::param::page_size() as u64;
        Ok(Self { statm, page_size })
    }

    /// Resident bytes, mapped files included.
    pub fn resident(&self) -> u64 {
        self.resident_and_heap().0
    }

    /// Those, and the part of them that no file backs.
    pub fn resident_and_heap(&self) -> (u64, u64) {
        let mut buffer = [0; 128];
        let length = self.statm.read_at(&mut buffer, 0).unwrap_or(0);
        let text = str::from_utf8(&buffer[..length]).unwrap_or_default();
        let field = |n| {
            let pages = text.split(' ').nth(n).and_then(|f| f.parse::<u64>().ok());
            pages.unwrap_or(0) * self.page_size
        };
        (field(1), field(1).saturating_sub(field(2)))
    }
}
