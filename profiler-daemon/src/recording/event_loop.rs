//! The loop that passes values from the recorder to naming, and from there to delivery.

use std::time::Duration;

use anyhow::Result;

use super::delivery::{Delivery, OnWindow};
use super::options::Options;
use crate::kernel::plan::Kind;
use crate::kernel::{Sampling, ThreadLabels, host, now};
use crate::naming::{EventLimits, KernelNames, Labeller, Naming, ProfileBuilder};
use crate::recorder::{Pacing, Recorder, Settings, Status};
use crate::symbols::Client;
use crate::waker::{Inbox, Waker};

/// How long after its end a window waits for rules and names, in nanoseconds.
const DEADLINE: u64 = 750_000_000;

pub enum LoopRequest {
    EndWindow,
    Hurry,
    Stop,
}

pub struct EventLoop {
    pub recorder: Recorder,
    symbols: Client,
    naming: Naming,
    delivery: Delivery,
    pub requests: Inbox<LoopRequest>,
    waker: Waker,
    /// A capture has none, until it is hurried.
    deadline: Option<u64>,
    is_capture: bool,
    /// What this host lacks.
    warnings: Vec<String>,
}

impl EventLoop {
    pub fn start(options: Options, on_window: OnWindow) -> Result<Self> {
        let (waker, has_priority) = (Waker::new()?, options.has_priority());
        let Options {
            is_capture,
            max_cores,
            memory,
            ..
        } = options;
        let symbols = (options.symbols).connect(&waker, (is_capture, has_priority), max_cores)?;
        let (kernel, labeller) = (
            KernelNames::new(),
            Labeller::new(options.labels, options.pods),
        );
        let throttling = host::throttling(options.plan.frequency);
        let diagnostics = host::survey().into_iter().chain(throttling);
        let warnings = Vec::from_iter(diagnostics.map(|it| it.to_string()).chain(kernel.warning()));
        let settings = Settings {
            max_cores,
            memory,
            program: options.program,
            reserved_labels: labeller.reserved(),
        };
        // Thread labels are looked for in every process that starts.
        let announces_launches = !is_capture
            && options.thread_labels == ThreadLabels::None
            && options.plan.kinds().all(|kind| matches!(kind, Kind::Timer))
            && Pacing::is_lazy_at(options.plan.timer_period(options.plan.frequency));
        let mut limits = EventLimits::new(options.limits, &options.plan);
        let sampling = Sampling {
            announces_launches,
            limited_sources: limits.sources(),
            plan: options.plan.into(),
            scope: options.scope,
            owner: options.owner,
            window: options.window,
            keeps_hits: options.keeps_hits,
            flood_rate: match is_capture {
                true => Sampling::BRIEF_RATE,
                false => Sampling::LASTING_RATE,
            },
            thread_labels: options.thread_labels,
        };
        let mut recorder = Recorder::start(sampling, settings, &symbols.quick, &waker)?;
        limits.kernel = recorder.sampler.exclusions.take();
        // It reads the kernel's symbols, which by now have those of our own programs.
        let delivery = Delivery::start(
            ProfileBuilder::new(kernel, labeller, limits),
            (is_capture, memory),
            on_window,
        )?;
        warnings.iter().for_each(|it| tracing::warn!("{it}"));
        Ok(Self {
            recorder,
            naming: Naming::new(symbols.clone(), &waker, (!is_capture, max_cores), memory),
            symbols,
            delivery,
            requests: Inbox::new(&waker),
            waker,
            deadline: (!is_capture).then_some(DEADLINE),
            is_capture,
            warnings,
        })
    }

    pub fn run(mut self) -> Result<()> {
        let outcome = self.turn_until_ended();
        let stopped = self.recorder.stop();
        let probed = self.recorder.finish_probes();
        self.delivery.finish().and(outcome).and(stopped).and(probed)
    }

    fn turn_until_ended(&mut self) -> Result<()> {
        loop {
            while let Some(request) = self.requests.next() {
                match request {
                    LoopRequest::EndWindow => self.recorder.end_window(),
                    LoopRequest::Hurry => self.deadline = Some(DEADLINE),
                    LoopRequest::Stop => self.recorder.stop()?,
                }
            }
            for output in self.recorder.turn(self.deadline)? {
                self.naming.receive(output);
            }
            self.naming.turn(&mut self.recorder.processes);
            while let Some(named) = self.naming.next(self.deadline, &self.recorder.processes) {
                for (&place, frame) in &named.frames {
                    self.recorder.runtimes.on_named_frame(place, frame);
                }
                self.follow_delay(now().saturating_sub(named.window.span().end));
                self.recorder.release(named.window.span());
                self.delivery.send(named, self.status())?;
            }
            for file in self.recorder.processes.files.take_closed() {
                self.symbols.forget(file);
            }
            if self.recorder.has_ended() && self.naming.is_empty() {
                return Ok(());
            }
            self.sleep();
        }
    }

    /// Questions that are put off leave more to be done by a window's deadline. So they are put off only
    /// while windows get their names with time to spare, as they may not on a saturated host.
    fn follow_delay(&mut self, delay: u64) {
        self.recorder.gathers = !self.is_capture && delay < DEADLINE / 3;
        self.naming.gather(self.recorder.gathers);
    }

    fn sleep(&self) {
        let (turn, rings) = self.recorder.next_turn(self.deadline);
        let due = turn
            .into_iter()
            .chain(self.naming.next_turn(self.deadline))
            .min();
        let left = |due: u64| Duration::from_nanos(due.saturating_sub(now()));
        (self.waker).wait(rings.into_iter(), due.map_or(Duration::MAX, left));
    }

    pub fn status(&self) -> Status {
        let mut status = self.recorder.status();
        status.warnings.splice(..0, self.warnings.clone());
        status.inspector_restarts = self.symbols.restarts();
        status
    }
}
