//! Takes what the kernel has sent through its rings, and gives samples to their windows.

use anyhow::Result;
use profiler_common::WalkEnd;
use profiler_common::counts::{Count, CountKey};
use profiler_common::records::{NO_GENERATION, SampleRecord};

use super::account::items_of;
use super::copies::Unfinished;
use super::intake;
use super::moment::Moment;
use super::pacing::Reading;
use super::stacks::Stack;
use super::state::{Output, Recorder};
use super::waits::Stretch;
use super::window::{New, RawSample};
use crate::kernel::plan::Kind;
use crate::kernel::{Record, StackCopy, now, side_band};
use crate::process::Change;
use crate::runtimes::weave;

/// In one window.
const MAX_KERNEL_CODE_CHANGES: usize = 65_536;

impl Recorder {
    /// Samples are read before side-band records, so that every mapping that a sample ran in is known
    /// by the time it is looked at.
    pub(super) fn read_kernel(&mut self) -> Result<()> {
        self.sampler.flush_log();
        let (mut samples, mut has_launches) = (Vec::new(), false);
        for record in self.sampler.ring.read() {
            match record {
                Record::Stack { id, frames } => self.stacks.insert(id, frames),
                Record::Cgroup { id, path } => self.cgroups.insert(id, &path, now()),
                Record::Labels(set, labels) => self.label_sets.insert(&set, &labels, now()),
                Record::Code(..) | Record::Frame(_) => self.runtimes.receive(&record),
                Record::Resumed(end) => self.waits.end(end.thread, end.time),
                Record::Release(release) => self.blocks.release(&release),
                Record::Launch(program) => {
                    self.pacing.launched(program, now());
                    has_launches = true;
                }
                Record::Sample(record, copy) => {
                    if record.key.probe.begins_wait() {
                        let is_scanned = record.generation == NO_GENERATION;
                        self.waits.begin(record.thread, &record.count, is_scanned);
                    }
                    let kind = self.sampler.sampling.plan.kind(record.key.probe);
                    let is_held = matches!(kind, Some(Kind::Heap));
                    let (pid, time) = (record.key.task.process.pid, record.count.last_time);
                    let block = is_held.then(|| self.blocks.hold(&record.block, pid, time));
                    samples.push((record, copy, block.unwrap_or(0)));
                }
            }
        }
        let (seen, openings) = (self.sampler.side_band.seen, self.processes.files.openings);
        let fill = self.sampler.side_band.fill();
        let events = self.sampler.side_band.read();
        let has_side_band = self.sampler.side_band.seen > seen || !events.is_empty();
        for (time, event) in events {
            let change = self.processes.apply(time, &event);
            self.withdraw(change);
            self.runtimes
                .on_side_band(time, &event, &mut self.processes);
            if let Some(finder) = &mut self.finder {
                finder.follow(&event, &self.processes);
            }
            if let Some(prober) = &self.prober {
                prober.follow(&event, &mut self.processes);
                if let side_band::Event::Exec { pid } = event
                    && !self.schedule.is_stopping
                {
                    self.blocks.release_all(pid, time);
                }
            }
            if let side_band::Event::Symbol(symbol) = event
                && let Some(window) =
                    (self.windows.iter_mut()).find(|it| it.ended.is_none_or(|end| time <= end))
                && window.kernel_code.len() < MAX_KERNEL_CODE_CHANGES
            {
                window.kernel_code.push(symbol);
            }
        }
        if let Some(window) = self.windows.back_mut().filter(|_| self.prober.is_some()) {
            window.releases.append(&mut self.blocks.released);
            self.sampler.set_heap_doublings(self.blocks.doublings());
        }
        let change = self.processes.renew_changed_files();
        self.withdraw(change);
        let has_samples = has_launches || !samples.is_empty();
        for (record, copy, block) in samples {
            self.take_sample(&record, copy, block)?;
        }
        let reading = Reading {
            has_samples,
            has_side_band,
            fill,
            has_new_files: self.processes.files.openings > openings,
        };
        self.pacing.has_read(reading, now());
        Ok(())
    }

    /// Also has the waits taken again that began before their program's layout of thread labels was
    /// known: such a thread may never run again.
    pub(super) fn find_layouts(&mut self) -> Result<()> {
        while let Some(finder) = &mut self.finder {
            finder.work(&mut self.processes);
            let late = finder.take_late();
            if late.is_empty() || !self.sampler.sampling.plan.has(Kind::takes_waits) {
                break;
            }
            self.read_kernel()?;
            let is_unlabelled =
                |it: &RawSample| it.thread_labels.is_none() && late.contains(&it.task.process.pid);
            self.waits.retake(|sample| sample.is_none_or(is_unlabelled));
            self.scan_if_wanted();
        }
        Ok(())
    }

    fn withdraw(&mut self, change: Option<Change>) {
        match change {
            Some(Change::Process(pid)) => self.sampler.tables.withdraw(pid),
            Some(Change::All) => self.sampler.tables.withdraw_idle(u64::MAX),
            None => {}
        }
    }

    fn take_sample(
        &mut self,
        record: &SampleRecord,
        copy: Option<StackCopy>,
        block: u64,
    ) -> Result<()> {
        let is_scanned = record.generation == NO_GENERATION;
        let window = if is_scanned {
            let open = self.windows.iter().find(|window| !window.is_drained);
            let Some(open) = open else { return Ok(()) };
            open.number
        } else {
            let generation = &mut self.generations[record.generation as usize & 1];
            generation.sent += 1;
            generation.window
        };
        let Some(mut sample) = self.with_stacks(window, &record.key, record.count) else {
            return Ok(());
        };
        let sampling = &self.sampler.sampling;
        if sampling.streams() || record.key.probe.is_wait() {
            sample.moment = Some(Moment::of(record, block, &sampling.plan).into());
        }
        let Some(copy) = copy else {
            self.add_checked(window, sample, record.key.mappings_time);
            return Ok(());
        };
        let tables = &mut self.sampler.tables;
        let (process, time) = (record.key.task.process, record.count.last_time);
        (self.runtimes).want_service_if_new(&record.key.task, time, &self.processes);
        let mut unfinished =
            intake::unfinished(window, sample, (record, copy), &mut self.processes);
        if let Ok(Unfinished { mappings, .. }) = unfinished.as_deref_mut() {
            (self.runtimes).prepare((process, time), mappings, &mut self.processes);
        }
        match unfinished {
            Ok(unfinished) if self.sampler.only_frame_pointers => {
                self.copies.finished.push(unfinished.follow_addresses());
                return Ok(());
            }
            Ok(unfinished) => self.copies.walk(*unfinished, tables),
            Err(cut) => self.copies.finished.push((window, *cut)),
        }
        let horizon = self.sampler.side_band.horizon();
        let image = (self.processes.tracker).current(process.pid, time);
        // Most processes that a scan finds will not run soon, and would push out those that do.
        // And one that is younger than a period will most likely be gone by the next tick.
        let is_brief = matches!(
            self.sampler.sampling.plan.kind(record.key.probe),
            Some(Kind::Timer)
        ) && time.saturating_sub(process.start_time) < record.count.period;
        let Some(image) = image.filter(|_| !is_scanned && !is_brief) else {
            return Ok(());
        };
        let mut mappings = image.space.settled(horizon);
        (self.runtimes).prepare((process, time), &mut mappings, &mut self.processes);
        tables.publish(process, horizon, &mappings)
    }

    /// Goes on with the walks whose rules have come, and with those that runtimes have given back.
    pub(super) fn resume_walks(&mut self) -> Result<()> {
        loop {
            (self.copies).resume(&mut self.sampler.tables, &mut self.processes)?;
            let walks = std::mem::take(&mut self.copies.for_runtimes);
            let done = self.runtimes.walk(walks, &mut self.processes);
            if done.is_empty() {
                return Ok(());
            }
            for (ticket, walked) in done {
                let prepare = |sampled, mappings: &mut _| {
                    (self.runtimes).prepare(sampled, mappings, &mut self.processes)
                };
                (self.copies).take_back((ticket, walked), prepare, &mut self.sampler.tables);
            }
        }
    }

    /// Counts it as lost if its frames were dropped. A wait has no value yet, so it is cut instead.
    pub(super) fn with_stacks(
        &mut self,
        window: u64,
        key: &CountKey,
        count: Count,
    ) -> Option<RawSample> {
        let mut sample = intake::sample(key, count, &mut self.stacks);
        if sample.is_none() && key.probe.is_wait() {
            sample = Some(intake::without_stacks(key, count));
        }
        if let Some(sample) = &mut sample {
            sample.thread_labels = self.label_sets.get(std::mem::take(&mut sample.task.labels));
        } else {
            for probe in self.sampler.sampling.plan.fired_by(key.probe) {
                self.window(window)
                    .account(probe)
                    .lose("stacks_full", count);
            }
        }
        sample
    }

    /// For a sample that the kernel has walked, with the mappings of `mappings_time`.
    pub(super) fn add_checked(&mut self, window: u64, mut sample: RawSample, mappings_time: u64) {
        let image = (self.processes.tracker).image(sample.task.process.pid, sample.count.last_time);
        let kind = self.sampler.sampling.plan.kind(sample.probe);
        let is_timed = kind.is_some_and(|kind| kind.has_timer());
        let check = |image| intake::check(&mut sample, mappings_time, image, is_timed);
        for sample in image.and_then(check).into_iter().chain([sample]) {
            self.add(window, sample);
        }
    }

    /// Adds the walks that have ended, and the stretches of waits that are known by now.
    pub(super) fn add_finished(&mut self) {
        for (window, sample) in std::mem::take(&mut self.copies.finished) {
            self.add(window, sample);
        }
        for stretch in std::mem::take(&mut self.waits.ready) {
            self.add_stretch(stretch);
        }
    }

    fn add(&mut self, window: u64, sample: RawSample) {
        if sample.count.samples == 0 {
            return;
        }
        (self.sampler.tables).note_sample(sample.task.process.pid, sample.count.last_time);
        let first = self.windows[0].number;
        let index = || (window - first) as usize;
        let kind = self.sampler.sampling.plan.kind(sample.probe);
        match sample.moment.as_ref().filter(|_| sample.probe.is_wait()) {
            Some(moment) if sample.probe.begins_wait() => self.waits.walked(moment.thread, sample),
            Some(moment) => {
                for sample in self.windows[index()].samples_of_chosen(&sample, moment.chosen) {
                    self.add_to(index(), sample);
                }
            }
            None if kind.is_some_and(Kind::is_memory) => self.add_allocation(index(), sample),
            None => self.add_to(index(), sample),
        }
    }

    fn add_allocation(&mut self, index: usize, mut sample: RawSample) {
        if let Some(moment) = &sample.moment {
            sample.items = items_of(sample.count.period, moment.block.1, sample.count.last_time);
        }
        for probe in self.sampler.sampling.plan.fired_by(sample.probe) {
            self.add_to(
                index,
                RawSample {
                    probe,
                    ..sample.clone()
                },
            );
        }
    }

    fn add_stretch(&mut self, mut stretch: Stretch) {
        for index in 0..self.windows.len() {
            for sample in self.windows[index].samples_of_stretch(&mut stretch) {
                self.add_to(index, sample);
            }
        }
    }

    fn add_to(&mut self, index: usize, mut sample: RawSample) {
        // Where only the kernel's stack is cut, the user's has its root.
        let is_cut = sample.walk_end.is_cut() && sample.walk_end != WalkEnd::KernelStack;
        if let Some(frames) = weave(sample.user.frames(), is_cut) {
            sample.user = Stack::from_frames(&frames);
        }
        let (window, time) = (self.windows[index].number, sample.count.last_time);
        let (user, count) = (sample.user.clone(), sample.count);
        self.windows[index].add(sample, |new| match new {
            New::Program(file) => self.outputs.push(Output::Program(file, window)),
            New::Place(place) => {
                self.processes.files.touch(place.file());
                self.runtimes.want(place, window, time);
                // Generated code has a file only for its rules.
                if place.file().is_real() && self.runtimes.frame(place, window).is_none() {
                    self.outputs.push(Output::Place(place, window));
                }
            }
        });
        for places in [&[user.leaf], &*user.callers] {
            self.runtimes.note_sample_times(places, window, &count);
        }
    }
}
