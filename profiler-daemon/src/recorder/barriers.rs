//! Waits at the kernel's barrier on a thread of its own, since that takes some milliseconds.

use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};

use crate::kernel::Barrier;
use crate::waker::{Inbox, Waker};

pub struct Barriers {
    requests: mpsc::Sender<()>,
    passed: Inbox<Result<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Barriers {
    pub fn start(barrier: Barrier, waker: &Waker) -> Result<Self> {
        let ((requests, inbox), passed) = (mpsc::channel(), Inbox::new(waker));
        let send = passed.sender();
        let wait = move || inbox.iter().for_each(|()| send(barrier.wait()));
        let thread = thread::Builder::new().name("barrier".into()).spawn(wait);
        Ok(Self {
            requests,
            passed,
            thread: Some(thread.context("cannot start a thread")?),
        })
    }

    pub fn begin(&self) -> Result<()> {
        (self.requests.send(())).context("the thread that waits at barriers has ended")
    }

    /// Present once for each [`Self::begin`], when no tick from before it is running any more.
    pub fn passed(&self) -> Option<Result<()>> {
        self.passed.next()
    }
}

/// The barrier's maps are closed by the time that the recording has ended.
impl Drop for Barriers {
    fn drop(&mut self) {
        self.requests = mpsc::channel().0;
        self.thread.take().map(thread::JoinHandle::join);
    }
}
