//! What a backend must offer to be pushed to.

use std::time::Duration;

use crate::history::WindowPosition;
use crate::profile::{Labels, Profile};

/// A sealed window in full detail. It may have no samples.
pub struct StoredWindow {
    /// The same at every try, also after a restart.
    pub position: WindowPosition,
    pub profile: Profile,
}

impl StoredWindow {
    /// An estimate of the memory held. Frames may be shared, and count only as pointers.
    pub fn bytes(&self) -> usize {
        let window = &self.profile;
        let stacks: usize = window.stacks.iter().map(|stack| 32 + 4 * stack.len()).sum();
        let pairs = window.labels.iter().flat_map(Labels::iter).count();
        1024 + stacks
            + 24 * window.samples.len()
            + 8 * window.frames.len()
            + 32 * (pairs + window.labels.len())
    }
}

/// The texts go to status and the log, so they must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// The backend will never take these windows.
    Rejected(String),
    /// They may or may not have arrived, and are to be sent again.
    Retry(String),
}

pub trait Destination: Send + 'static {
    /// Names its cursor's file and its metrics.
    fn name(&self) -> &'static str;

    /// Its URL, without secrets.
    fn address(&self) -> String;

    /// Blocks for a bounded time. There is at least one window, and they are in sealing order.
    fn send(&mut self, windows: &[StoredWindow]) -> Outcome;

    /// Windows that started longer ago are skipped, and counted.
    fn max_age(&self) -> Option<Duration> {
        None
    }

    /// Whether it takes `rss`, which is of no use to a backend that keeps only stacks.
    fn takes_resident_memory(&self) -> bool {
        true
    }

    /// The most windows for one call of [`Self::send`].
    fn max_windows(&self) -> usize {
        1
    }
}
