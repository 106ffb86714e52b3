//! Gives a window up once its walks have ended and its runtimes have answered, or it can wait for
//! them no longer.

use std::ops::Range;

use profiler_common::Place;

use super::state::{Output, Recorder};
use super::window::{AddressWindow, Origin};
use crate::kernel::now;
use crate::process::procfs;
use crate::runtimes::Progress;

/// The most windows that wait for rules without a deadline.
const MAX_WAITING: usize = 120;
/// The most that wait for what a process has yet to write, and their most bytes with a memory limit
/// and without.
const MAX_WAITING_FOR_EXIT: usize = 3600;
const MAX_BYTES_WAITING_FOR_EXIT: (usize, usize) = (16 << 20, 256 << 20);
/// A file is closed, and a process leaves the kernel's table, after this many windows unsampled.
const IDLE_WINDOWS: u64 = 5;

impl Recorder {
    pub(super) fn finish_windows(&mut self, deadline: Option<u64>) {
        for window in self.windows.iter_mut().filter(|window| window.is_drained) {
            if !window.is_walked && !self.copies.has_waiting(window.number) {
                window.is_walked = true;
                let tasks = window
                    .tasks
                    .iter()
                    .filter_map(|it| Some((&it.task, it.exe?)));
                self.runtimes.want_services(tasks, &self.processes);
            }
        }
        self.let_runtimes_work(deadline.is_none());
        while let Some(window) = self.windows.front().filter(|window| window.is_drained) {
            let most = MAX_WAITING
                + if window.is_walked {
                    MAX_WAITING_FOR_EXIT
                } else {
                    0
                };
            let is_late =
                (window.due(deadline)).map_or(self.windows.len() > most, |due| now() >= due);
            if !is_late && (!window.is_walked || self.runtimes.has_questions(window.number)) {
                break;
            }
            self.copies.give_up(window.number, &self.sampler.tables);
            self.add_finished();
            if let Some(window) = self.windows.pop_front() {
                self.finish(window);
            }
        }
    }

    fn let_runtimes_work(&mut self, waits_for_names: bool) {
        let walked = self.windows.iter().take_while(|window| window.is_walked);
        let progress = Progress {
            last_walked: walked.last().map(|window| window.number),
            waits_for_names,
            can_wait_for_exit: waits_for_names && self.can_wait_for_exit(),
        };
        let changed = self.runtimes.work(progress, &mut self.processes);
        if !changed.is_empty() {
            (self.waits)
                .retake(|sample| sample.is_none_or(|it| changed.contains(&it.task.process.pid)));
        }
        for pid in changed {
            self.sampler.tables.withdraw(pid);
        }
    }

    /// Samples that are listed one by one are waited for by whoever reads them. And since dead
    /// processes are forgotten only with a window, a whole host cannot wait.
    fn can_wait_for_exit(&self) -> bool {
        let (memory, (limited, unlimited)) = (self.governor.memory, MAX_BYTES_WAITING_FOR_EXIT);
        let most = memory.bytes().map_or(unlimited, |_| memory.share(limited));
        let bytes = |window: &AddressWindow| window.bytes() + window.places.len() * 100;
        !self.schedule.is_stopping
            && !self.sampler.sampling.keeps_hits
            && self.sampler.marks.is_some()
            && self.windows.len() < MAX_WAITING_FOR_EXIT
            && self.windows.iter().map(bytes).sum::<usize>() < most
    }

    fn finish(&mut self, mut window: AddressWindow) {
        let (number, ended) = (window.number, window.span().end);
        let frame = |&place: &Place| Some((place, self.runtimes.frame(place, number)?));
        window.runtime_frames = window.places.iter().filter_map(frame).collect();
        let service =
            |it: &Origin| Some((it.task.process, self.runtimes.service(&it.task, it.exe)?));
        window.services = window.tasks.iter().filter_map(service).collect();
        self.runtimes.release_window(number, &self.processes);
        let cgroups = window.tasks.iter().map(|origin| origin.task.cgroup);
        window.cgroups = self.cgroups.find(cgroups, ended);
        self.cgroups.release(ended);
        if let Some(finder) = &mut self.finder {
            for origin in window.tasks.iter().filter(|it| it.thread_labels.is_none()) {
                finder.want(origin.task.process.pid);
            }
            finder.release();
            self.label_sets.release(now(), procfs::is_running);
        }
        self.copies.rules.end_window(&self.sampler.tables);
        self.outputs.push(Output::Window(window.into()));
    }

    /// Lets go of the processes and files that only windows up to the one of this `span` needed.
    /// Until then they stay, so that its files can be opened again.
    pub fn release(&mut self, span: Range<u64>) {
        let idle = (span.end).saturating_sub(IDLE_WINDOWS * self.schedule.window());
        self.sampler.tables.withdraw_idle(idle);
        self.sampler.tables.unload_unreadable_pages();
        // From its beginning, since a mapping replaced in this window can cast doubt on the next.
        self.processes.release(span.start, idle);
        (self.sampler.tables).keep_pages_of(self.processes.files_in_use());
    }
}
