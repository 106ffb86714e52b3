//! Made-up hosts that run the same programs.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use profiler_daemon::internals::fleet::push::StoredWindow;
use profiler_daemon::internals::history::WindowPosition;
use profiler_daemon::internals::profile::{Builder, Event, Frame, Header, Sample};
use rustc_hash::{FxHashMap, FxHasher};

use crate::host::{Host, WINDOW};
use crate::program::PLACES;

pub const WINDOWS_AN_HOUR: u32 = 360;
/// Those whose memory a host reports.
const SERVICES: usize = 40;
/// A stack that is not among so many first samples is not among the hottest, and is not counted.
const FIRST_SAMPLES: u64 = 200_000;

pub struct Hosts {
    pub start: Timestamp,
    pub samples: u64,
    /// It goes on drawing, so every host has samples of its own.
    generator: Host,
    stacks: FxHashMap<u64, u64>,
}

impl Hosts {
    /// Their windows begin about so long ago, at the start of a minute.
    pub fn new(cpus: f64, ago: Duration) -> Self {
        let start = (Timestamp::now() - ago).as_second() / 60 * 60;
        Self {
            start: Timestamp::from_second(start).unwrap_or_default(),
            samples: 0,
            generator: Host::new(cpus),
            stacks: FxHashMap::default(),
        }
    }

    /// The samples of the hottest stacks, by function.
    pub fn hottest(&self, count: usize) -> Vec<u64> {
        let mut counts = Vec::from_iter(self.stacks.values().copied());
        counts.sort_unstable_by(|a, b| b.cmp(a));
        counts.truncate(count);
        counts
    }

    pub fn window(&mut self, node: usize, number: u32) -> StoredWindow {
        // Each host's timer is a little late.
        let late = Duration::from_micros((node as u64 * 7919 + u64::from(number) * 104_729) % 3000);
        let start = self.start + WINDOW * number + late;
        let mut profile = self.generator.window(start, |program, stack| {
            let mut hasher = FxHasher::with_seed(program);
            (stack.iter()).for_each(|place| (place / PLACES + 1).hash(&mut hasher));
            match self.stacks.get_mut(&hasher.finish()) {
                Some(count) => *count += 1,
                None if self.samples < FIRST_SAMPLES => _ = self.stacks.insert(hasher.finish(), 1),
                None => {}
            }
        });
        self.samples += profile.header.ledger.recorded;
        for labels in &mut profile.labels {
            let service = labels.get("comm");
            let more = [
                ("node", name_of(node)),
                ("unit", format!("{service}.service")),
                ("cgroup", format!("/system.slice/{service}.service")),
            ];
            let more = more.map(|(key, value)| (key.into(), value.into()));
            *labels = more.into_iter().chain(labels.iter().cloned()).collect();
        }
        let position = WindowPosition {
            partition: 1,
            number: 2 * i64::from(number),
        };
        StoredWindow { position, profile }
    }

    /// What a node sends when this window has ended: with every sixth, its resident memory too.
    pub fn push(&mut self, node: usize, number: u32) -> Vec<StoredWindow> {
        let window = self.window(node, number);
        if number % 6 < 5 {
            return vec![window];
        }
        let mut builder = Builder::default();
        for service in 0..SERVICES {
            let name = format!("service-{service}");
            let labels = [
                ("node", name_of(node)),
                ("exe", format!("/usr/bin/{name}")),
                ("unit", format!("{name}.service")),
                ("cgroup", format!("/system.slice/{name}.service")),
                ("pid", (1000 + node + service).to_string()),
                ("comm", name.clone()),
                ("service", name.clone()),
            ];
            let frame = builder.frame(Frame::marker(&name).into());
            let sample = Sample {
                stack: builder.stack(&[frame]),
                labels: builder.labels(labels.into_iter().collect()),
                count: 1,
                value: fastrand::u64(1 << 20..1 << 26),
            };
            builder.add(sample);
        }
        let mut header = Header {
            event: Event::resident(),
            start: window.profile.header.start - 5 * WINDOW,
            duration: 6 * WINDOW,
            ..Header::default()
        };
        let (ledger, count) = (&mut header.ledger, SERVICES as u64);
        (ledger.fired, ledger.recorded, ledger.walks.whole) = (count, count, count);
        let mut position = window.position;
        position.number += 1;
        let profile = builder.finish(header);
        vec![window, StoredWindow { position, profile }]
    }
}

pub fn name_of(node: usize) -> String {
    format!("host-{node}")
}
