//! Made-up hosts that run the same programs.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use profiler_daemon::internals::fleet::push::StoredWindow;
use profiler_daemon::internals::history::WindowPosition;
use rustc_hash::{FxHashMap, FxHasher};

use crate::host::{Host, WINDOW};
use crate::program::PLACES;

pub const WINDOWS_AN_HOUR: u32 = 360;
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
            number: number.into(),
        };
        StoredWindow { position, profile }
    }
}

pub fn name_of(node: usize) -> String {
    format!("host-{node}")
}
