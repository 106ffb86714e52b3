//! The event `rss`: each service's resident memory, read from `/proc` once a minute.
//!
//! A reading stands for the windows of the timer that have passed since the last. Its values are
//! KiB times the seconds of those, so that they add up over time and over nodes like any others,
//! and their rate is the mean size.

mod cgroups;
mod processes;
mod sums;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::naming::Labeller;
use crate::profile::{Event, Header, Profile};
use crate::recording::Options;
use processes::{Processes, SampledServices};

/// Windows end on the multiples of their length, but not to the nanosecond.
const SLACK: Duration = Duration::from_millis(100);

pub struct ResidentMemory {
    interval: Duration,
    /// The windows that no reading stands for yet.
    unread: Option<Header>,
    services: SampledServices,
    readings: mpsc::SyncSender<(Header, SampledServices)>,
}

impl ResidentMemory {
    /// Reading has a thread of its own, since a process's command line may block.
    pub fn start(options: &Options, store: impl Fn(Arc<Profile>) + Send + 'static) -> Result<Self> {
        let labeller = Labeller::new(options.labels.clone(), options.pods.clone());
        let (readings, due) = mpsc::sync_channel(2);
        let read_all = move || {
            let mut processes = Processes::default();
            for (header, services) in due {
                store(sums::profile(header, processes.read(services), &labeller).into());
            }
        };
        let thread = thread::Builder::new().name("resident".into());
        (thread.spawn(read_all)).context("cannot start the thread that reads resident memory")?;
        Ok(Self {
            interval: Event::resident().window(options.window),
            unread: None,
            services: SampledServices::default(),
            readings,
        })
    }

    /// Takes each window of the timer, once that is on its way to history. Never waits.
    pub fn follow(&mut self, window: &Profile) {
        self.services.learn(&window.labels);
        let span = window.header.span();
        let unread = self.unread.get_or_insert_with(|| Header {
            event: Event::resident(),
            start: span.start,
            ..Header::default()
        });
        unread.duration += window.header.duration;
        // All nodes read on the same multiples, so that a fleet's sums are of the same time.
        let number =
            |time: Timestamp| (time + SLACK).as_nanosecond() / self.interval.as_nanos() as i128;
        if let Some(header) = (self.unread).take_if(|it| number(it.start) != number(span.end)) {
            // A reading that is left out is a gap, like a time in which the daemon did not run.
            let _ = (self.readings).try_send((header, std::mem::take(&mut self.services)));
        }
    }
}
