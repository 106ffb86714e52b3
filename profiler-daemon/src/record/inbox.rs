//! What other threads tell the recording loop, and how the loop sleeps.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use profiler_common::FileId;
use profiler_common::page::Row;
use profiler_common::thread_labels::Layout;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::lane::{NamesJob, RulesJob};
use super::thread_labels::Question;
use crate::inspect::Names;

pub enum Message {
    Rules(RulesJob, Result<Vec<Vec<Row>>>),
    Names(NamesJob, Result<Names>),
    Labels(Question, Result<Option<Layout>>),
    /// debuginfod has delivered this file's debug file.
    Fetched(FileId),
    /// No tick writes to the old generation any more.
    BarrierPassed(Result<()>),
    /// A runtime has an answer to take.
    Wake,
    EndWindow,
    Stop,
    /// Wait for rules and names no longer than the daemon does.
    Hurry,
}

#[derive(Clone)]
pub struct Sender {
    messages: mpsc::Sender<Message>,
    bell: Arc<OwnedFd>,
}

impl Sender {
    /// Does nothing once the loop has ended.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}

/// It needs no limit of its own: each message answers a job, and jobs are limited.
pub struct Inbox {
    messages: mpsc::Receiver<Message>,
    pub sender: Sender,
}

impl Inbox {
    pub fn new() -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = Arc::new(bell.context("cannot create an eventfd")?);
        let (messages, receiver) = mpsc::channel();
        Ok(Self {
            messages: receiver,
            sender: Sender { messages, bell },
        })
    }

    pub fn next(&self) -> Option<Message> {
        self.messages.try_recv().ok()
    }

    /// Sleeps until a message comes, one of `others` is readable, or the time is up.
    pub fn wait<'a>(&'a self, others: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) {
        let all = [self.sender.bell.as_fd()].into_iter().chain(others);
        let mut polled: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // A signal only makes the loop look around early.
        let _ = poll(&mut polled, timeout.try_into().ok().as_ref());
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(&self.sender.bell, &mut [0; 8]);
        }
    }
}
