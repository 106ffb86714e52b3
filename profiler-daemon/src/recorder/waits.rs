//! The threads that are off their CPUs, each with its stacks and the time not yet accounted for.
//!
//! A wait's stacks, its end and the end of a window arrive in any order. Each stretch of its time
//! is handed on exactly once, as soon as both it and the stacks are known.

use std::ops::Range;

use profiler_common::WalkEnd;
use profiler_common::counts::Count;
use rustc_hash::FxHashMap;

use super::window::RawSample;
use crate::kernel::Retake;

struct Wait {
    /// Absent while its walk is unfinished.
    sample: Option<RawSample>,
    from: u64,
    until: Option<u64>,
    start: Start,
}

/// What only the first stretch of a wait has.
#[derive(Default)]
pub struct Start {
    /// False if it was going on before we looked, or has been counted already.
    pub is_new: bool,
    /// Its time in windows that were closed before it was found.
    pub overdue: u64,
}

pub struct Stretch {
    pub sample: RawSample,
    pub time: Range<u64>,
    pub start: Start,
}

/// The kernel's table of waiting threads bounds it.
#[derive(Default)]
pub struct Waits {
    /// By thread and start.
    all: FxHashMap<(u32, u64), Wait>,
    /// The start of each thread's wait that has not ended.
    open: FxHashMap<u32, u64>,
    /// The end of the last window of which every record has been read.
    closed: u64,
    /// For the caller to take.
    pub ready: Vec<Stretch>,
    /// Present if a scan is due.
    pub rescan: Option<Retake>,
    pub has_rescanned: bool,
}

impl Waits {
    /// A scan can be overtaken by a later wait of the same thread, which then stands.
    pub fn begin(&mut self, thread: u32, record: &Count, is_scanned: bool) {
        let (began, time) = (record.first_time, record.last_time);
        let is_new = !is_scanned || began < time;
        // What the first scan finds has not run since the start, however long the scan took.
        let is_from_start = !is_new && !self.has_rescanned;
        self.end(thread, time);
        if *self.open.entry(thread).or_insert(time) == time {
            let wait = Wait {
                sample: None,
                from: if is_from_start {
                    self.closed
                } else {
                    began.max(self.closed)
                },
                until: None,
                start: Start {
                    is_new,
                    overdue: self.closed.saturating_sub(began),
                },
            };
            self.all.insert((thread, time), wait);
        }
    }

    pub fn walked(&mut self, thread: u32, sample: RawSample) {
        let key = (thread, sample.count.last_time);
        if let Some(wait) = self.all.get_mut(&key) {
            wait.sample = Some(sample);
            self.hand_on(key);
        }
    }

    pub fn end(&mut self, thread: u32, time: u64) {
        if let Some(&start) = self.open.get(&thread).filter(|&&start| start <= time) {
            self.open.remove(&thread);
            // An end at the wait's own start cancels it. A scan sends that when the stack that it read may be torn.
            let time = if time == start { 0 } else { time };
            (self.all.entry((thread, start))).and_modify(|wait| wait.until = Some(time));
            self.hand_on((thread, start));
        }
    }

    /// Any of them may have ended unseen, so all are ended and looked for again.
    pub fn end_all(&mut self, time: u64) {
        for thread in Vec::from_iter(self.open.keys().copied()) {
            self.end(thread, time);
        }
        self.rescan.get_or_insert_default().before = time;
    }

    /// Has the next scan take again the waits that go on and are `wanted`. The sample is absent
    /// while its walk is unfinished. Such a thread may never run again.
    pub fn retake(&mut self, wanted: impl Fn(Option<&RawSample>) -> bool) {
        let open = self.all.iter().filter(|(_, wait)| wait.until.is_none());
        for (&(thread, _), _) in open.filter(|(_, wait)| wanted(wait.sample.as_ref())) {
            self.rescan.get_or_insert_default().threads.push(thread);
        }
        if let Some(Retake { threads, .. }) = &mut self.rescan {
            threads.sort_unstable();
            threads.dedup();
            threads.retain(|thread| self.open.contains_key(thread));
        }
    }

    /// Call it with a window's end, once all of its records have been read.
    pub fn close(&mut self, time: u64) {
        self.closed = time;
        for key in Vec::from_iter(self.all.keys().copied()) {
            self.hand_on(key);
        }
        // A wait can last for days, and must not stay cut for a shortage that has passed.
        let is_short = |it: &RawSample| {
            matches!(
                it.walk_end,
                WalkEnd::RulesLate | WalkEnd::CopyBudget | WalkEnd::RingFull
            )
        };
        self.retake(|sample| sample.is_some_and(is_short));
    }

    fn hand_on(&mut self, key: (u32, u64)) {
        let Some(Wait {
            sample: Some(sample),
            from,
            until,
            start,
        }) = self.all.get_mut(&key)
        else {
            return;
        };
        let to = until.unwrap_or(self.closed);
        if to > *from {
            self.ready.push(Stretch {
                sample: sample.clone(),
                time: std::mem::replace(from, to)..to,
                start: std::mem::take(start),
            });
        }
        if until.is_some() {
            self.all.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(start: u64) -> RawSample {
        let mut sample = RawSample::default();
        sample.count.last_time = start;
        sample
    }

    fn at(first_time: u64, last_time: u64) -> Count {
        Count {
            first_time,
            last_time,
            ..Count::default()
        }
    }

    fn taken(waits: &mut Waits) -> Vec<(u64, u64)> {
        let ready = waits.ready.drain(..);
        ready.map(|it| (it.time.start, it.time.end)).collect()
    }

    #[test]
    fn each_stretch_is_handed_on_once_whatever_comes_first() {
        let mut waits = Waits::default();
        waits.begin(1, &at(10, 10), false);
        waits.close(100);
        assert_eq!(taken(&mut waits), []);
        waits.walked(1, sample(10));
        waits.close(200);
        waits.end(1, 250);
        assert_eq!(taken(&mut waits), [(10, 100), (100, 200), (200, 250)]);

        waits.begin(1, &at(260, 260), false);
        waits.end(1, 270);
        waits.begin(1, &at(280, 280), false);
        waits.walked(1, sample(260));
        assert_eq!(taken(&mut waits), [(260, 270)]);
        assert_eq!(waits.all.len(), 1);
    }

    #[test]
    fn a_wait_that_a_scan_finds_late_keeps_all_of_its_time_and_counts_once() {
        let mut waits = Waits::default();
        waits.close(100);
        waits.begin(1, &at(70, 190), true);
        waits.walked(1, sample(190));
        waits.close(200);
        waits.end(1, 250);
        let parts = |it: &Stretch| (it.time.clone(), it.start.overdue, it.start.is_new);
        let parts = Vec::from_iter(waits.ready.iter().map(parts));
        assert_eq!(parts, [(100..200, 30, true), (200..250, 0, false)]);
    }

    #[test]
    fn a_scan_that_was_overtaken_changes_nothing() {
        let mut waits = Waits::default();
        waits.begin(1, &at(50, 50), false);
        waits.walked(1, sample(50));
        waits.begin(1, &at(40, 40), false);
        waits.walked(1, sample(40));
        waits.end(1, 40);
        waits.end(1, 90);
        assert_eq!(taken(&mut waits), [(50, 90)]);
        assert!(waits.all.is_empty() && waits.open.is_empty());
    }
}
