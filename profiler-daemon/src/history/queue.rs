//! The windows that wait for the disk, within a bound on their memory.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::budget::MemoryLimit;
use crate::profile::Profile;

/// The memory of the windows that wait for the disk. The newest one always stays.
const MAX_QUEUE_BYTES: usize = 16 << 20;
const LEAST_QUEUE_BYTES: usize = 4 << 20;

pub struct Queued {
    pub ticket: u64,
    pub window: Arc<Profile>,
    bytes: usize,
}

#[derive(Default)]
pub struct WindowQueue {
    pub windows: VecDeque<Queued>,
    /// The ticket of the latest window.
    pub appended: u64,
    /// Windows up to this ticket can be queried: they are stored, or storing them has failed.
    pub visible: u64,
    pub dropped: u64,
}

impl WindowQueue {
    pub fn push(&mut self, window: Arc<Profile>, memory: MemoryLimit) {
        let (start, event) = (window.header.start, window.header.event.clone());
        self.appended += 1;
        self.windows.push_back(Queued {
            ticket: self.appended,
            bytes: bytes(&window),
            window,
        });
        // It is small, and follows a window that may be about to be stored.
        if event.is_resident() {
            return;
        }
        let mut total: usize = self.windows.iter().map(|queued| queued.bytes).sum();
        // It does not push out the other events of its own window.
        let is_older = |queued: &Queued| {
            let header = &queued.window.header;
            queued.ticket < self.appended && (header.start != start || header.event == event)
        };
        let room = memory.share(MAX_QUEUE_BYTES).max(LEAST_QUEUE_BYTES);
        while total > room && self.windows.front().is_some_and(is_older) {
            total -= self.windows.pop_front().map_or(0, |queued| queued.bytes);
            self.dropped += 1;
        }
    }

    pub fn stored(&mut self, ticket: u64) {
        self.visible = self.visible.max(ticket);
        let stored = self.windows.pop_front_if(|queued| queued.ticket == ticket);
        if stored.is_none() {
            // It was pushed out while it was being written.
            self.dropped -= 1;
        }
    }

    /// The windows that queries read from memory.
    pub fn unstored(&self) -> impl Iterator<Item = &Arc<Profile>> {
        let visible = self.windows.iter().take_while(|q| q.ticket <= self.visible);
        visible.map(|queued| &queued.window)
    }
}

/// An estimate. Frames count little, because windows share them.
fn bytes(window: &Profile) -> usize {
    let stacks: usize = window.stacks.iter().map(|stack| 32 + 4 * stack.len()).sum();
    let rows = 24 * window.samples.len() + 64 * window.frames.len() + 400 * window.labels.len();
    1024 + stacks + rows
}

#[test]
fn only_a_later_window_pushes_one_out_and_not_a_reading_of_memory() {
    use crate::query::synthetic::{profile, starting, valued};

    let window = |event, second, label_sets| {
        let mut window = valued(profile(&[("app;main", 1)]), event, &[]);
        window.labels.resize(label_sets, Default::default());
        starting(window, jiff::Timestamp::from_second(second).unwrap()).into()
    };
    let (mut queue, too_many) = (WindowQueue::default(), MAX_QUEUE_BYTES / 400);
    for (window, dropped) in [
        (window("cpu-clock", 50, too_many), 0),
        (window("off-cpu", 50, 1), 0),
        (window("rss", 0, 1), 0),
        (window("cpu-clock", 60, 1), 1),
    ] {
        queue.push(window, MemoryLimit::default());
        assert_eq!(queue.dropped, dropped);
    }
}
