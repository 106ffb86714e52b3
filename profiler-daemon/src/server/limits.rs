//! What callers may hold, and for how long. `docs/reference/api.md` states the same figures.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;
use crate::budget::MemoryLimit;
use crate::capture;
use crate::kernel::raise_descriptor_limit;
use crate::rate_limiter::RateLimiter;

/// On each listener, and again for ordinary users together. Past this, a new connection takes the
/// place of the longest idle.
pub const CONNECTIONS: usize = 128;
pub const CONNECTIONS_OF_A_USER: usize = 32;
pub const CALLS_PER_CONNECTION: u32 = 32;
/// Each can hold an unfinished request or an unread answer in memory.
pub const CALLS_PER_CONNECTION_OF_A_USER: u32 = 3;
pub const HEADER_BYTES: usize = 16 << 10;
pub const REQUEST_BYTES: usize = 128 << 10;
/// For `AddSymbols`. It is on disk until its symbols are read.
pub const DEBUG_FILE_BYTES: u64 = 4 << 30;
/// For a new connection's first request.
pub const FIRST_REQUEST_TIME: Duration = Duration::from_secs(10);
pub const IDLE_TIME: Duration = Duration::from_secs(120);
/// How long a stream waits for its caller to take the next message.
pub const STALL_TIME: Duration = Duration::from_secs(15);
pub const DOWNLOAD_TIME: Duration = Duration::from_mins(5);
/// What calls in progress get when the server stops.
pub const SHUTDOWN_TIME: Duration = Duration::from_secs(3);
/// The most for `seconds` in the pprof URL.
pub const PROFILE_TIME: Duration = Duration::from_hours(1);

/// Of ordinary users' requests that end windows early, and so make history grow faster.
pub const WINDOW_CUTS: RateLimiter = RateLimiter::new(10, Duration::from_secs(10));

/// At once: in all, of ordinary users together, and of one.
pub const CAPTURES: usize = 4;
pub const CAPTURES_OF_USERS: usize = 3;
pub const CAPTURES_OF_A_USER: usize = 2;
pub const CAPTURE_TIME: Duration = Duration::from_hours(1);
pub const CAPTURE_PIDS: usize = 1024;
/// What a capture of the timer takes on a small host, with its maps and inspectors.
pub const CAPTURE_BYTES: u64 = 32 << 20;
pub const CAPTURED: capture::CaptureLimits = capture::CaptureLimits {
    samples: 250_000,
    stack_frames: 4_000_000,
    line_bytes: 1 << 30,
};
/// How long a capture that has ended waits for the names of its frames.
pub const NAMING_TIME: Duration = Duration::from_secs(30);

/// On the TCP listener of `serve`, where every node keeps one. Descriptors must be left for the store.
pub fn connections_of_a_fleet() -> usize {
    (raise_descriptor_limit() / 2).clamp(CONNECTIONS as u64, 20_000) as usize
}

/// Each kind of work has its own slots, so none can starve another.
pub struct CallLimits {
    pub queries: Slots,
    /// Those that read all of a fleet. One may take hours, also after its caller has left.
    pub exact_queries: Slots,
    /// A download holds its profile in memory for as long as its caller takes to read it.
    pub downloads: Slots,
    /// Calls that wait for windows to come.
    pub streams: Slots,
    /// Short work, which should not queue behind a query over a week.
    pub quick: Slots,
}

impl CallLimits {
    pub fn within(memory: MemoryLimit) -> Self {
        let at_once = if memory.is_tight() { 1 } else { 2 };
        Self {
            queries: Slots::new("queries", at_once, 32),
            exact_queries: Slots::new("exact queries", 1, 4),
            downloads: Slots::new("downloads", 2 * at_once, 16),
            streams: Slots::new("streams", 32, 0),
            quick: Slots::new("requests", 2, 128),
        }
    }

    /// Ordinary users share these, and so take nothing from root or the token.
    pub fn of_users() -> Self {
        Self {
            queries: Slots::new("queries of users", 1, 32),
            exact_queries: Slots::new("exact queries of users", 1, 4),
            downloads: Slots::new("downloads of users", 2, 16),
            streams: Slots::new("streams of users", 16, 0),
            quick: Slots::new("requests of users", 1, 64),
        }
    }
}

/// Lets so many run and so many wait, and refuses the rest at once.
pub struct Slots {
    what: &'static str,
    most: usize,
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

/// Free again when dropped.
pub struct WorkSlot {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Slots {
    pub fn new(what: &'static str, running: usize, waiting: usize) -> Self {
        Self {
            what,
            most: running + waiting,
            admitted: Arc::new(Semaphore::new(running + waiting)),
            running: Arc::new(Semaphore::new(running)),
        }
    }

    pub async fn take(&self) -> Result<WorkSlot, Refusal> {
        let Self { what, most, .. } = self;
        let busy = || Refusal::Busy(format!("{most} {what} are in progress; try again shortly"));
        let admitted = self.admitted.clone().try_acquire_owned();
        let admitted = admitted.map_err(|_| busy())?;
        let running = self.running.clone().acquire_owned().await;
        let _permits = [running.map_err(|_| busy())?, admitted];
        Ok(WorkSlot { _permits })
    }

    /// Runs work off the async thread. The work holds the slot, so a caller who leaves and comes
    /// back cannot have more running than the limit.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let slot = self.take().await?;
        let done = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            work()
        });
        done.await.map_err(anyhow::Error::from)?
    }
}
