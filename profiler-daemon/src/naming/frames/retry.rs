//! When a file's DWARF is read again, after that has failed. Times are in windows.

/// A file whose DWARF failed is tried again in the next window, and then ever more rarely. One that
/// seems to be at fault itself starts at the longer wait.
const WINDOWS_AFTER_A_LASTING_FAULT: u64 = 64;
const MAX_RETRY_WINDOWS: u64 = 4096;

#[derive(Default)]
pub struct Retry {
    from: u64,
    wait: u64,
    is_logged: bool,
}

impl Retry {
    /// Returns whether the fault is one to tell of.
    pub fn fail(&mut self, window: u64, may_pass: bool) -> bool {
        let least = if may_pass {
            1
        } else {
            WINDOWS_AFTER_A_LASTING_FAULT
        };
        self.wait = (4 * self.wait).clamp(least, MAX_RETRY_WINDOWS);
        self.from = window + self.wait;
        !may_pass && !std::mem::replace(&mut self.is_logged, true)
    }

    pub fn is_due(&self, window: u64) -> bool {
        window >= self.from
    }
}
