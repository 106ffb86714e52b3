//! The kernel's running report of forks, execs, exits and executable mappings.
//!
//! Each CPU has its own ring. A record is handed on only once everything that could have caused it
//! is visible too, and so records come out in an order that is true to each process.

mod parse;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as abi;

pub use parse::{Event, Inode, Map, Symbol, parse};

use super::memory::Shared;
use super::{now, perf};

/// The words of a ring's first page that say how much has been written and read.
const HEAD: usize = 128;
const TAIL: usize = 129;
/// A mapping with the longest path.
const LARGEST_RECORD: u64 = 4096 + 128;

pub struct SideBand {
    rings: Vec<CpuRing>,
    ring_bytes: usize,
    /// Records that were read, but are later than the horizon.
    held: Vec<(u64, Event)>,
    horizon: u64,
    /// Records that the kernel dropped.
    pub lost: u64,
    /// Records that were read, also those of no use, since they wake the reader too.
    pub seen: u64,
}

struct CpuRing {
    cpu: u32,
    event: OwnedFd,
    memory: Shared,
}

impl SideBand {
    pub(super) fn open(cpus: &[u32], ring_bytes: usize) -> Result<Self> {
        let mut side_band = Self {
            rings: Vec::new(),
            ring_bytes,
            held: Vec::new(),
            horizon: now(),
            lost: 0,
            seen: 0,
        };
        cpus.iter().try_for_each(|&cpu| side_band.add(cpu))?;
        Ok(side_band)
    }

    pub(super) fn keep_only(&mut self, cpus: &[u32]) {
        self.rings.retain(|ring| cpus.contains(&ring.cpu));
    }

    /// Says that records may be missing from a time until now.
    pub(super) fn note_gap(&mut self, since: u64) {
        self.held.push((now(), Event::Gap { since }));
    }

    pub(super) fn add(&mut self, cpu: u32) -> Result<()> {
        let mut attributes = perf::software(abi::PERF_COUNT_SW_DUMMY);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_ksymbol(1);
        attributes.set_sample_id_all(1);
        attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
        attributes.set_use_clockid(1);
        attributes.clockid = libc::CLOCK_MONOTONIC;
        // Wake at once: a file must be opened before its short-lived process takes it away.
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = 1;

        let Some(event) = perf::open(&mut attributes, cpu)? else {
            return Ok(());
        };
        let words = (rustix::param::page_size() + self.ring_bytes) / 8;
        let memory = Shared::new(event.as_fd(), words).context(
            "cannot map a perf ring. Raise the limit on locked memory (ulimit -l), or grant CAP_IPC_LOCK",
        )?;
        self.rings.push(CpuRing { cpu, event, memory });
        Ok(())
    }

    /// Readable when a record has arrived.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.event.as_fd())
    }

    /// The time up to which [`SideBand::read`] has returned every record.
    pub fn horizon(&self) -> u64 {
        self.horizon
    }

    /// Whether the next [`SideBand::read`] has records, though no descriptor may say so.
    pub fn holds_records(&self) -> bool {
        !self.held.is_empty()
    }

    /// The part of the fullest ring that is in use.
    pub fn fill(&self) -> f64 {
        let unread = self.rings.iter().map(|ring| {
            let control = ring.memory.words();
            control[HEAD].load(Relaxed) - control[TAIL].load(Relaxed)
        });
        unread.max().unwrap_or(0) as f64 / self.ring_bytes as f64
    }

    /// Every record up to now, with its time, in order.
    pub fn read(&mut self) -> Vec<(u64, Event)> {
        let previous = std::mem::replace(&mut self.horizon, now());
        let mut events = std::mem::take(&mut self.held);
        for ring in &self.rings {
            let mut last = previous;
            let overflowed = ring.read(|record| {
                self.seen += 1;
                match parse(record) {
                    Some((_, Event::Dropped(count))) => self.lost += count,
                    Some((time, event)) => {
                        last = time;
                        events.push((time, event));
                    }
                    None => {}
                }
            });
            // The kernel reports a loss only with that CPU's next record, which may be long in
            // coming. The gap is stated for this batch, and again for the time that reading took.
            if overflowed {
                let since = last.min(self.horizon);
                events.extend([self.horizon, now()].map(|time| (time, Event::Gap { since })));
            }
        }
        events.sort_by_key(|(time, _)| *time);
        self.held = events.split_off(events.partition_point(|(time, _)| *time <= self.horizon));
        events
    }
}

impl CpuRing {
    /// Returns whether the ring was so full that a record may not have fitted.
    fn read(&self, mut each: impl FnMut(&[u8])) -> bool {
        let (control, data) = self.memory.words().split_at(rustix::param::page_size() / 8);
        let word = |position: u64| data[(position / 8) as usize % data.len()].load(Relaxed);
        let (first, head) = (control[TAIL].load(Relaxed), control[HEAD].load(Acquire));
        let (mut tail, mut record) = (first, Vec::new());
        while tail < head {
            let size = (word(tail) >> 48).max(8);
            record.clear();
            record.extend((tail..tail + size).step_by(8).map(word));
            each(bytemuck::cast_slice(&record));
            tail += size;
        }
        if head == first {
            return false;
        }
        control[TAIL].store(head, Release);
        control[HEAD].load(Acquire) - first + LARGEST_RECORD > 8 * data.len() as u64
    }
}
