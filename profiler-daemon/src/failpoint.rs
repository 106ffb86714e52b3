//! Steps that a test can make fail, or hold up. Outside unit tests they compile to nothing.

use std::io;

#[cfg(all(test, feature = "kernel"))]
pub use armed::{arm, fires, has_fired, take_passed, wait_if_armed};

/// Fails where a test has asked for it.
#[inline]
pub fn check(step: &'static str) -> io::Result<()> {
    match fires(step) {
        true => Err(io::Error::other(format!("the failpoint {step} fired"))),
        false => Ok(()),
    }
}

#[cfg(not(all(test, feature = "kernel")))]
#[inline]
pub fn fires(_step: &'static str) -> bool {
    false
}

#[cfg(not(all(test, feature = "kernel")))]
#[inline]
pub fn wait_if_armed(_step: &'static str) {}

#[cfg(all(test, feature = "kernel"))]
mod armed {
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    /// A step, and how many passes of it succeed first.
    static ARMED: Mutex<Option<(&str, usize)>> = Mutex::new(None);
    static PASSED: Mutex<BTreeMap<&str, usize>> = Mutex::new(BTreeMap::new());

    /// Arms one step for the whole process, or none.
    pub fn arm(step: Option<(&'static str, usize)>) {
        *ARMED.lock().unwrap() = step;
    }

    /// How often each step was reached since the last call.
    pub fn take_passed() -> BTreeMap<&'static str, usize> {
        std::mem::take(&mut PASSED.lock().unwrap())
    }

    /// Whether the armed pass has been reached.
    pub fn has_fired() -> bool {
        let passed = PASSED.lock().unwrap();
        let armed = *ARMED.lock().unwrap();
        armed.is_some_and(|(step, pass)| passed.get(step) > Some(&pass))
    }

    pub fn fires(step: &'static str) -> bool {
        let mut passed = PASSED.lock().unwrap();
        let count = passed.entry(step).or_default();
        *count += 1;
        *ARMED.lock().unwrap() == Some((step, *count - 1))
    }

    /// Holds the thread until the step is disarmed.
    pub fn wait_if_armed(step: &'static str) {
        let has_fired = fires(step);
        while has_fired && ARMED.lock().unwrap().is_some() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
