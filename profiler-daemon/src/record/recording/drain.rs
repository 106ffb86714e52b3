//! Flips the kernel's generations, and takes the old one's counts into its window.

use std::thread;

use anyhow::{Context, Result};

use super::Recording;
use crate::kernel::now;
use crate::record::draft::Draft;
use crate::record::inbox::Message;
use crate::record::intake;

/// What one of the kernel's two generations is collecting.
#[derive(Clone, Copy, Default)]
pub struct Generation {
    pub window: u64,
    /// Copies read so far, to compare with the number that the kernel sent.
    pub copies: u64,
    /// Flipped, and waiting for the barrier.
    is_closing: bool,
    /// [`Files::openings`](crate::process::Files) when it began.
    openings: u64,
}

impl Recording {
    pub(super) fn can_flip(&self) -> bool {
        let is_sampling = self
            .drafts
            .back()
            .is_some_and(|draft| draft.ended.is_none());
        is_sampling
            && !self
                .generations
                .iter()
                .any(|generation| generation.is_closing)
    }

    pub(super) fn flip_if_due(&mut self) -> Result<()> {
        let (time, old) = (now(), self.sampler.generations.current() as usize);
        let Generation {
            window, openings, ..
        } = self.generations[old];
        if !self.can_flip() {
            return Ok(());
        }
        let ends_window =
            self.is_stopping || self.schedule.is_window_over(time) || self.draft(window).is_full();
        // Leaves are learned only by draining, and must be named before their files are closed.
        let files = &self.processes.files;
        let is_churning = files.openings - openings > files.capacity() as u64 / 2;
        if !(ends_window
            || is_churning
            || self.stacks.wants_drain()
            || time >= self.schedule.next_flip())
        {
            return Ok(());
        }

        // A window has one period, so the frequency changes only between two.
        let (frequency, cpus) = (
            self.sampler.timers.frequency,
            self.sampler.timers.cpus().len(),
        );
        let has_next = ends_window && !self.is_stopping;
        if has_next && self.governor.frequency != frequency {
            // Only its old timer can tell that a CPU has been offline.
            self.follow_cpus()?;
        }
        self.sampler.flip(if has_next {
            self.governor.frequency
        } else {
            frequency
        })?;
        let time = now();
        self.schedule.flipped(time, ends_window);
        self.generations[old].is_closing = true;
        self.generations[old ^ 1] = Generation {
            window: window + u64::from(ends_window),
            openings: self.processes.files.openings,
            ..Generation::default()
        };
        if ends_window {
            let sampled = (time - self.draft(window).began) * cpus as u64;
            self.draft(window).ledger.throttled_ticks =
                self.governor.ticks_given_up(sampled, frequency);
            self.draft(window).ended = Some(time);
        }
        if has_next {
            (self.drafts).push_back(Draft::new(window + 1, time, self.sampler.timers.period()));
            self.follow_rate();
        }
        let (barrier, sender) = (self.sampler.tables.barrier().clone(), self.sender());
        let wait = move || sender.send(Message::BarrierPassed(barrier.wait()));
        thread::Builder::new()
            .spawn(wait)
            .map(drop)
            .context("cannot start a thread")
    }

    pub(super) fn drain(&mut self) -> Result<()> {
        crate::failpoint::wait_if_armed("pause the drain");
        let old = self.sampler.generations.current() as usize ^ 1;
        let (ticks, counts) = self.sampler.generations.drain()?;
        self.read_kernel()?;
        // Its records are all written, but may lie behind one that a newer tick is still writing.
        while self.generations[old].copies < ticks.copied {
            self.sampler.tables.barrier().wait()?;
            let read = self.generations[old].copies;
            self.read_kernel()?;
            anyhow::ensure!(
                self.generations[old].copies > read,
                "the kernel's ring lost a record"
            );
        }

        let window = self.generations[old].window;
        self.generations[old].is_closing = false;
        for (key, count) in counts {
            let Some(mut sample) = intake::sample(&key, count, &mut self.stacks) else {
                self.draft(window).ledger.lose("stacks_full", count.samples);
                continue;
            };
            let image = self
                .processes
                .tracker
                .image(key.task.process.pid, count.last_time);
            let doubted =
                image.and_then(|image| intake::check(&mut sample, key.mappings_time, image));
            doubted
                .into_iter()
                .chain([sample])
                .for_each(|sample| self.add(window, sample));
        }
        self.stacks.after_drain(&self.sampler.tables);
        let draft = self.draft(window);
        draft.add_ticks(&ticks);
        draft.is_drained = draft.ended.is_some();
        Ok(())
    }
}
