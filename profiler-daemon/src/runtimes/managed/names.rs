//! The frames of managed code, by place, for as long as the kernel would not ask about them again.

use std::sync::Arc;

use profiler_common::Place;
use profiler_common::runtimes::KEPT_NANOSECONDS;
use rustc_hash::FxHashMap;

use crate::budget::MemoryLimit;
use crate::profile::{Frame, Line};

/// Past these, new frames have no names: what all processes may take, and what one may.
const MAX_BYTES: usize = 32 << 20;
const MAX_BYTES_OF_PROCESS: usize = 12 << 20;
const ENTRY_BYTES: usize = 64;

struct KnownFrame {
    pid: u32,
    frame: Option<Arc<Frame>>,
    is_asked: bool,
    /// When it was last sent or sampled, and the last window that has it.
    time: u64,
    window: u64,
}

/// An entry's share of what its frame takes.
fn bytes_of(frame: &Arc<Frame>) -> usize {
    let text = |text: &Arc<str>| (16 + text.len()) / Arc::strong_count(text);
    let line = |line: &Line| size_of::<Line>() + text(&line.function) + text(&line.file);
    let whole = 16 + size_of::<Frame>() + frame.lines.iter().map(line).sum::<usize>();
    // The reader may have one reference too.
    whole / (Arc::strong_count(frame) - 1).max(1)
}

#[derive(Default)]
pub struct FrameNames {
    entries: FxHashMap<Place, KnownFrame>,
    /// The places of unfinished windows whose answers are still to come.
    awaited: Vec<(u64, Place)>,
    bytes: usize,
    bytes_of_process: FxHashMap<u32, usize>,
    memory: MemoryLimit,
    /// Whether a frame has found no room since the last window.
    pub is_full: bool,
}

impl FrameNames {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            memory,
            ..Self::default()
        }
    }

    /// Returns whether there was room.
    fn charge(&mut self, pid: u32, bytes: usize) -> bool {
        let own = self.bytes_of_process.entry(pid).or_default();
        let has_room = *own + bytes <= self.memory.share(MAX_BYTES_OF_PROCESS)
            && self.bytes + bytes <= self.memory.share(MAX_BYTES);
        if has_room {
            (*own, self.bytes) = (*own + bytes, self.bytes + bytes);
        }
        self.is_full |= !has_room;
        has_room
    }

    /// Notes that a place is in use. Returns whether its name is to be asked for.
    pub fn announce(&mut self, pid: u32, place: Place, time: u64) -> bool {
        if !self.entries.contains_key(&place) && !self.charge(pid, ENTRY_BYTES) {
            return false;
        }
        let entry = self.entries.entry(place).or_insert(KnownFrame {
            pid,
            frame: None,
            is_asked: false,
            time,
            window: 0,
        });
        entry.time = entry.time.max(time);
        entry.frame.is_none() && !std::mem::replace(&mut entry.is_asked, true)
    }

    pub fn answer(&mut self, pid: u32, place: Place, frame: Option<Arc<Frame>>, time: u64) {
        self.announce(pid, place, time);
        let is_wanted = (self.entries.get(&place)).is_some_and(|entry| entry.frame.is_none());
        let frame = frame.filter(|frame| is_wanted && self.charge(pid, bytes_of(frame)));
        if let Some(entry) = self.entries.get_mut(&place) {
            (entry.frame, entry.is_asked) = (entry.frame.take().or(frame), false);
        }
    }

    /// No more answers will come for a process.
    pub fn give_up(&mut self, pid: u32) {
        for entry in self.entries.values_mut().filter(|entry| entry.pid == pid) {
            entry.is_asked = false;
        }
    }

    /// A thread that only waits never has its frames sent again, so a sample counts as that.
    pub fn keep(&mut self, place: Place, window: u64, time: u64) {
        if let Some(entry) = self.entries.get_mut(&place) {
            (entry.window, entry.time) = (entry.window.max(window), entry.time.max(time));
            self.awaited
                .extend(entry.is_asked.then_some((window, place)));
        }
    }

    pub fn drop_answered(&mut self) {
        let is_asked = |place: &Place| self.entries.get(place).is_some_and(|it| it.is_asked);
        self.awaited.retain(|(_, place)| is_asked(place));
    }

    pub fn is_awaited(&self, window: u64) -> bool {
        self.awaited.iter().any(|&(its, _)| its <= window)
    }

    pub fn frame(&self, place: Place) -> Option<&Arc<Frame>> {
        self.entries.get(&place)?.frame.as_ref()
    }

    /// Forgets those that no window after `sealed` has, and that the kernel would send again.
    pub fn release(&mut self, sealed: u64, now: u64) {
        let oldest = now.saturating_sub(KEPT_NANOSECONDS);
        (self.entries).retain(|_, entry| entry.window > sealed || entry.time >= oldest);
        self.entries.shrink_to(2 * self.entries.len());
        self.awaited.retain(|&(window, _)| window > sealed);
        self.bytes_of_process.clear();
        for entry in self.entries.values() {
            let bytes = ENTRY_BYTES + entry.frame.as_ref().map_or(0, bytes_of);
            *self.bytes_of_process.entry(entry.pid).or_default() += bytes;
        }
        let before = std::mem::replace(&mut self.bytes, self.bytes_of_process.values().sum());
        self.is_full &= self.bytes >= before / 2 && self.bytes > 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_new_code_costs_only_its_own_process_its_names() {
        let mut names = FrameNames::default();
        let add = |names: &mut FrameNames, pid, place| {
            let frame = Frame::marker(&format!("{place:0>500}"));
            names.answer(pid, Place(place), Some(frame.into()), 0);
            names.frame(Place(place)).is_some()
        };
        let named = (0..100_000).filter(|&place| add(&mut names, 1, place));
        assert!((10_000..MAX_BYTES_OF_PROCESS / 500).contains(&named.count()));
        assert!(names.is_full && add(&mut names, 2, 1 << 40));

        names.keep(Place(7), 1, 0);
        names.release(0, KEPT_NANOSECONDS + 1);
        assert_eq!(names.entries.len(), 1);
        assert!(!names.is_full && add(&mut names, 1, 1 << 41));
    }

    #[test]
    fn a_window_waits_only_for_its_own_frames() {
        let mut names = FrameNames::default();
        assert!(names.announce(1, Place(5), 0) && !names.announce(1, Place(5), 0));
        names.keep(Place(5), 3, 0);
        assert!(names.is_awaited(3) && !names.is_awaited(2));
        names.answer(1, Place(5), None, 0);
        names.drop_answered();
        assert!(!names.is_awaited(3));
        assert!(names.announce(1, Place(5), 0), "it may succeed now");
    }
}
