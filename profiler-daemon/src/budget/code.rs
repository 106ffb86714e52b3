//! Keeps only the code that every window needs in our resident size.
//!
//! The kernel maps code 64 KiB at a time and never unmaps it, so the start and each kind of query
//! would add megabytes for good.

use super::usage::Resident;
use crate::kernel::release_code;

/// Less growth than this is not worth the page faults that a release causes.
const SLACK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Code {
    /// The resident bytes of files, one window after the last release.
    needed: u64,
    was_released: bool,
}

impl Code {
    /// Call it after each window.
    pub fn release_if_grown(&mut self) {
        let bytes = Resident::of(std::process::id()).of_files;
        if std::mem::take(&mut self.was_released) {
            self.needed = bytes;
        } else if bytes > self.needed + SLACK_BYTES {
            release_code();
            self.was_released = true;
        }
    }
}
