//! The thread of one destination.
//!
//! Its cursor passes a window only once that is delivered or counted. It holds one batch at a
//! time, and none between tries, so a backlog costs no memory.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::cursor::Cursor;
use super::destination::{Destination, Outcome, StoredWindow};
use super::status::SharedStatus;
use crate::budget::MemoryLimit;
use crate::history::{Next, Replay, WindowPosition};

/// A batch takes no more windows once it has about this much memory.
const BATCH_BYTES: usize = 8 << 20;
/// Each window has frames of its own, but shares their names with the decoder.
const FRAME_BYTES: usize = 150;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// Short enough that a backend has its first window within 15 s of recovering.
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub struct Pusher {
    pub destination: Box<dyn Destination>,
    pub replay: Replay,
    pub cursor: Cursor,
    pub status: SharedStatus,
    pub memory: MemoryLimit,
    /// Its sender is dropped when the daemon stops.
    pub running: Receiver<()>,
}

impl Pusher {
    /// All hosts end their windows on the multiples of `window`, so each waits until its own share of
    /// `spread` has passed since then.
    pub fn run(mut self, spread: Duration, window: Duration) {
        let delay = spread.mul_f64(fastrand::f64());
        while self.replay.wait(self.cursor.position()) {
            let passed = Timestamp::now().as_nanosecond() % window.as_nanos().max(1) as i128;
            self.pause(delay.saturating_sub(Duration::from_nanos(passed as u64)));
            if !self.catch_up() {
                return;
            }
        }
    }

    /// Sends until no window is left. False if it gave up, because the daemon is stopping.
    fn catch_up(&mut self) -> bool {
        let mut backoff = None;
        // Up to here, windows go one by one, to find the one for which a batch was rejected.
        let mut suspects = WindowPosition::default();
        // Follows what the backend can take within its time.
        let mut limit = self.destination.max_windows();
        loop {
            let is_last_try = self.running.try_recv() == Err(TryRecvError::Disconnected);
            let most = match backoff.is_some() || self.cursor.position() < suspects {
                true => 1,
                false => limit,
            };
            let (batch, outcome) = match self.read(most) {
                Ok(batch) if batch.is_empty() => return true,
                Ok(batch) => {
                    let outcome = self.destination.send(&batch);
                    (batch, outcome)
                }
                Err(error) => (Vec::new(), Outcome::Retry(format!("{error:#}"))),
            };
            match (outcome, &batch[..]) {
                (Outcome::Delivered, [.., last]) => {
                    self.delivered(batch.len(), last);
                    limit = self.destination.max_windows().min(limit + 1);
                }
                (Outcome::Rejected(why), [only]) => self.rejected(only, why),
                (Outcome::Rejected(_), [.., last]) => suspects = last.position,
                (Outcome::Retry(why), _) => {
                    if batch.len() > 1 {
                        limit = batch.len() / 2;
                    }
                    drop(batch);
                    self.failed(why);
                    if is_last_try {
                        return false;
                    }
                    let longer = |last: Duration| LONGEST_BACKOFF.min(last * 2);
                    let wait = *backoff.insert(backoff.map_or(FIRST_BACKOFF, longer));
                    self.pause(wait.mul_f64(0.5 + fastrand::f64() / 2.0));
                    continue;
                }
                (_, []) => {}
            }
            backoff = None;
        }
    }

    /// The next windows in a row, after counting and passing those that cannot be sent.
    fn read(&mut self, most: usize) -> Result<Vec<StoredWindow>> {
        let max_age = self.destination.max_age();
        let (mut batch, mut bytes) = (Vec::<StoredWindow>::new(), 0);
        while batch.is_empty() || (batch.len() < most && bytes < self.memory.share(BATCH_BYTES)) {
            let after = batch.last().map_or(self.cursor.position(), |w| w.position);
            match self.replay.next(after, max_age) {
                Ok(Some((position, Next::Window(profile))))
                    if profile.header.event.is_resident()
                        && !self.destination.takes_resident_memory() =>
                {
                    if !batch.is_empty() {
                        break;
                    }
                    self.cursor.advance(position);
                }
                Ok(Some((position, Next::Window(profile)))) => {
                    let profile = *profile;
                    let window = StoredWindow { position, profile };
                    bytes += window.bytes() + FRAME_BYTES * window.profile.frames.len();
                    batch.push(window);
                }
                _ if !batch.is_empty() => break,
                Ok(Some((position, Next::Gone(count)))) => {
                    let name = self.destination.name();
                    warn!("{count} windows left history before they were pushed to {name}");
                    self.cursor.advance(position);
                    self.status.lock().expired += count;
                }
                Ok(Some((position, Next::TooOld(count)))) => {
                    self.cursor.advance(position);
                    self.status.lock().too_old += count;
                }
                Ok(None) => break,
                Err(error) => {
                    (self.status.lock().waiting_since).get_or_insert_with(Timestamp::now);
                    return Err(error);
                }
            }
        }
        self.status.lock().waiting_since = batch.first().map(end);
        Ok(batch)
    }

    fn delivered(&mut self, count: usize, last: &StoredWindow) {
        self.cursor.advance(last.position);
        let mut status = self.status.lock();
        status.delivered += count as u64;
        status.last_window = Some(end(last));
        let (name, has_recovered) = (status.name, status.error.take().is_some());
        drop(status);
        if has_recovered {
            info!("{name} takes windows again");
        }
    }

    fn rejected(&mut self, window: &StoredWindow, why: String) {
        self.cursor.advance(window.position);
        // History's ages leave out the time in which the host was off, and the wall clock alone
        // may be wrong. So such a window is tried, and is too old once the backend agrees.
        let age = Timestamp::now().duration_since(window.profile.header.start);
        let age = Duration::try_from(age).unwrap_or_default();
        if self.destination.max_age().is_some_and(|most| age > most) {
            self.status.lock().too_old += 1;
            return;
        }
        self.report(format!("it rejected a window: {why}"));
        self.status.lock().rejected += 1;
    }

    fn failed(&self, why: String) {
        self.report(why);
        self.status.lock().failures += 1;
    }

    /// Comes before the count, so that no status has one without its cause. Only the first error in
    /// a row is logged.
    fn report(&self, why: String) {
        let is_news = self.status.lock().error.replace(why.clone()).is_none();
        if is_news {
            warn!("cannot push to {}: {why}", self.destination.name());
        }
    }

    /// Ends early when the daemon stops.
    fn pause(&self, time: Duration) {
        let _ = self.running.recv_timeout(time);
    }
}

fn end(window: &StoredWindow) -> Timestamp {
    window.profile.header.span().end
}
