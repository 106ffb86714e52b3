//! Sends sealed windows to backends. History is the queue, and each destination is a cursor over it
//! with a thread of its own, so none can hold up sampling, queries or another.

mod cursor;
mod destination;
mod pusher;
mod status;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

pub use destination::{Destination, Outcome, StoredWindow};
pub use pusher::LONGEST_BACKOFF;
pub use status::{PushMonitor, PushStatus};

use crate::history::History;
use crate::mutex::Mutex;
use cursor::Cursor;
use pusher::Pusher;

/// The longest that a window is held back, to spread a fleet's requests over time.
const LONGEST_DELAY: Duration = Duration::from_secs(4);
/// From a window's end until it has been delivered, where all is well.
pub const LONGEST_ARRIVAL: Duration = LONGEST_DELAY.saturating_add(Duration::from_secs(2));
/// What the destinations get, together, when the daemon stops.
const SHUTDOWN_TIME: Duration = Duration::from_secs(3);

pub struct Pushers {
    monitor: PushMonitor,
    running: Vec<Sender<()>>,
    /// Each thread holds a sender until it ends.
    ended: Receiver<()>,
}

impl Pushers {
    /// Call it before the first window is appended. `window` is how long windows are.
    pub fn start(
        destinations: Vec<Box<dyn Destination>>,
        history: Arc<History>,
        data_dir: &Path,
        window: Duration,
    ) -> Result<Self> {
        let (alive, ended) = mpsc::channel();
        let (mut statuses, mut senders) = (Vec::new(), Vec::new());
        for destination in destinations {
            let (name, address) = (destination.name(), destination.address());
            tracing::info!("pushing to {name} at {address}");
            let cursor = Cursor::open(data_dir, name, history.end());
            let status = Arc::new(Mutex::new(PushStatus {
                name,
                address,
                ..PushStatus::default()
            }));
            let (sender, running) = mpsc::channel();
            statuses.push(status.clone());
            senders.push(sender);
            let pusher = Pusher {
                destination,
                replay: history.replay(),
                cursor,
                status,
                memory: history.memory_limit(),
                running,
            };
            let alive = alive.clone();
            let push = move || {
                pusher.run(LONGEST_DELAY.min(window / 2), window);
                drop(alive);
            };
            (thread::Builder::new().name(name.to_owned()).spawn(push))
                .with_context(|| format!("cannot start the thread that pushes to {name}"))?;
        }
        Ok(Self {
            monitor: PushMonitor {
                history,
                destinations: statuses,
            },
            running: senders,
            ended,
        })
    }

    pub fn monitor(&self) -> PushMonitor {
        self.monitor.clone()
    }

    /// Call it once history has closed. What a last try does not deliver waits for the next start.
    pub fn stop(self) {
        self.stop_within(SHUTDOWN_TIME);
    }

    fn stop_within(self, time: Duration) {
        drop(self.running);
        let _ = self.ended.recv_timeout(time);
    }
}
