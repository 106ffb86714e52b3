//! Waiting for a condition, which is how tests stay steady on a busy machine.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Calls `attempt` until it gives a value. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(
            start.elapsed() < PATIENCE,
            "gave up waiting for {what} after {PATIENCE:?}"
        );
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
