//! Gives a capture's recording loop and its rules a high priority.
//!
//! Until a program's rules are loaded, every sample is a copy of a stack. Beside a hundred busy
//! threads, a fair share of the CPU would be too little to keep up with those.

use rustix::process::{getpriority_process, setpriority_process};

const RAISED_BY: i32 = 20;

/// While this lives, the threads and processes that this thread starts have that priority. Without
/// `CAP_SYS_NICE` nothing changes.
pub struct Haste(Option<i32>);

impl Haste {
    pub fn when(is_wanted: bool) -> Self {
        let before = getpriority_process(None).ok().filter(|_| is_wanted);
        Self(before.filter(|before| setpriority_process(None, before - RAISED_BY).is_ok()))
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            let _ = setpriority_process(None, before);
        }
    }
}
