//! A token bucket: it allows a burst, and then one event for each interval.

use std::time::{Duration, Instant};

pub struct RateLimiter {
    burst: u32,
    pause: Duration,
    /// When all that has passed will have been earned back.
    full_at: Option<Instant>,
}

impl RateLimiter {
    pub const fn new(burst: u32, pause: Duration) -> Self {
        Self {
            burst,
            pause,
            full_at: None,
        }
    }

    pub fn admits(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + self.pause;
        let admits = full_at <= now + self.burst * self.pause;
        if admits {
            self.full_at = Some(full_at);
        }
        admits
    }
}
