//! One turn of the recorder, and what it then sleeps on.

use std::os::fd::BorrowedFd;

use anyhow::Result;

use super::allocations::Prober;
use super::state::{Output, Recorder};
use crate::kernel::now;

impl Recorder {
    /// Does all that is due. Without a `deadline`, windows wait for their rules however long those
    /// take; with one, for so many nanoseconds after their end.
    pub fn turn(&mut self, deadline: Option<u64>) -> Result<Vec<Output>> {
        if self.pacing.may_read(now()) {
            self.read_kernel()?;
        }
        if let Some(passed) = self.barriers.passed() {
            passed.and_then(|()| self.drain())?;
        }
        self.check_if_due()?;
        if self.next_scan().is_some_and(|due| now() >= due) {
            self.schedule.scanned();
            self.waits.rescan.get_or_insert_default();
            self.scan_if_wanted();
        }
        self.flip_if_due()?;
        self.find_layouts()?;
        let is_ending = self.windows.front().is_some_and(|it| it.ended.is_some());
        self.copies.rules.gathers =
            self.gathers && !is_ending && now() < self.schedule.last_stretch();
        self.resume_walks()?;
        self.add_finished();
        self.finish_windows(deadline);
        let news = self.processes.files.openings
            + self.runtimes.detections()
            + self.sampler.side_band.lost;
        for program in self.pacing.follow(news, now()) {
            self.sampler.tables.unmark(program);
        }
        Ok(std::mem::take(&mut self.outputs))
    }

    /// When the next turn is due at the latest, and the rings that bring it forward.
    pub fn next_turn(&self, deadline: Option<u64>) -> (Option<u64>, Vec<BorrowedFd<'_>>) {
        let (sampler, time) = (&self.sampler, now());
        let [ring_pause, side_band_pause] = self.pacing.pauses();
        let is_ring_paused = time < ring_pause;
        let is_side_band_paused = time < side_band_pause || sampler.side_band.holds_records();
        let oldest = self.windows.front().filter(|window| window.is_drained);
        let times = [
            self.can_flip().then(|| self.schedule.next_flip()),
            self.next_check(),
            self.next_scan(),
            self.runtimes.next_turn(),
            oldest.and_then(|window| window.due(deadline)),
            (self.copies.rules.is_holding()).then(|| self.schedule.last_stretch()),
            is_ring_paused.then_some(ring_pause),
            is_side_band_paused.then_some(side_band_pause),
        ];
        let side_band = (sampler.side_band.descriptors()).filter(|_| !is_side_band_paused);
        let rings = side_band.chain((!is_ring_paused).then(|| sampler.ring.descriptor()));
        (times.into_iter().flatten().min(), rings.collect())
    }

    fn next_scan(&self) -> Option<u64> {
        (self.schedule.next_scan()).filter(|_| self.sampler.chooses_off_cpu())
    }

    pub fn end_window(&mut self) {
        match self.next_scan() {
            Some(_) => self.schedule.scan_and_end_window(now()),
            None => self.schedule.end_window_early(),
        }
    }

    /// Stops sampling. The last, partial window comes with a later turn.
    pub fn stop(&mut self) -> Result<()> {
        self.schedule.is_stopping = true;
        self.prober.iter().for_each(Prober::stop);
        self.sampler.stop()
    }

    /// Whether it has stopped, and has given its last window.
    pub fn has_ended(&self) -> bool {
        self.windows.is_empty()
    }
}
