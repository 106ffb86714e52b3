//! Builds the profiles of a named window and hands them over, on a thread of its own: kernel symbols
//! are slow to read, and what the caller does with a window is not the loop's concern. Being the last
//! to work on a window, it also gives back the memory that this took.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::budget::{MemoryLimit, MemoryTrimmer};
use crate::kernel::trim_heap;
use crate::naming::{NamedWindow, ProfileBuilder};
use crate::profile::{Ledger, Window};
use crate::recorder::Status;

pub type OnWindow = Box<dyn FnMut(Window, Status) + Send>;

/// Windows that may wait here. If the caller is slower still, the loop waits and ticks are lost.
const MAX_WAITING: usize = 4;
/// By then, a window has usually been stored too.
const REST_AFTER: Duration = Duration::from_millis(250);
const LABELS_POLL: Duration = Duration::from_millis(50);
const PANICKED: &str = "the thread that builds profiles panicked";

pub struct Delivery {
    windows: mpsc::SyncSender<(NamedWindow, Status)>,
    thread: JoinHandle<()>,
}

impl Delivery {
    pub fn start(
        mut builder: ProfileBuilder,
        (is_capture, memory): (bool, MemoryLimit),
        mut on_window: OnWindow,
    ) -> Result<Self> {
        let (windows, receiver) = mpsc::sync_channel::<(NamedWindow, Status)>(MAX_WAITING);
        let deliver_all = move || {
            // The daemon's first window has no time to wait for the kernel's symbols.
            if !is_capture {
                builder.prepare();
            }
            let mut ledgers: Vec<Ledger> = Vec::new();
            let mut rest = MemoryTrimmer::within(memory);
            let mut next = receiver.recv().ok();
            while let Some((named, mut status)) = next {
                next = None;
                // Neither the next window nor the end of the recording is kept waiting.
                while next.is_none() && builder.awaits_labels(&named) {
                    match receiver.recv_timeout(LABELS_POLL) {
                        Err(RecvTimeoutError::Disconnected) => break,
                        received => next = received.ok(),
                    }
                }
                let window = builder.build(&named);
                ledgers.resize(named.window.plan.sources.len(), Ledger::default());
                let each = ledgers.iter_mut().zip(&window.profiles);
                let mut sums = each.map(|(ledger, profile)| {
                    ledger.add(&profile.header.ledger);
                    (profile.header.event.to_string(), ledger.clone())
                });
                status.ledger = sums.next().unwrap_or_default().1;
                status.other_ledgers = sums.collect();
                status.warnings.extend(builder.warning());
                on_window(window, status);
                drop(named);
                if is_capture {
                    trim_heap();
                } else if rest.is_due() {
                    next = next.or_else(|| receiver.recv_timeout(REST_AFTER).ok());
                    rest.give_back();
                }
                next = next.or_else(|| receiver.recv().ok());
            }
        };
        crate::failpoint::check("start a thread")?;
        let thread = thread::Builder::new()
            .name("profiles".into())
            .spawn(deliver_all);
        let thread = thread.context("cannot start the thread that builds profiles")?;
        Ok(Self { windows, thread })
    }

    /// The status comes without its ledgers.
    pub fn send(&self, window: NamedWindow, status: Status) -> Result<()> {
        (self.windows.send((window, status))).map_err(|_| anyhow!(PANICKED))
    }

    /// Returns once every window has been handed over.
    pub fn finish(self) -> Result<()> {
        drop(self.windows);
        self.thread.join().map_err(|_| anyhow!(PANICKED))
    }
}
