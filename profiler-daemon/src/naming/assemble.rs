//! Makes a window out of a window of addresses whose stacks and labels have been named.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use crate::profile::{Builder, Header, Hit, LabelsId, Profile, StackId, Window};
use crate::recorder::{AddressWindow, Counts, wall_tick};

/// Where one of a window's samples went in the builder of its source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Placed {
    pub source: usize,
    pub stack: StackId,
    pub labels: LabelsId,
}

/// `placed` is in the order of the window's samples. `epoch` is when the clock of samples began.
pub fn assemble(
    window: &AddressWindow,
    builders: Vec<Builder>,
    placed: &[Placed],
    epoch: Timestamp,
) -> Window {
    let plan = &window.plan;
    let sources = plan.sources.iter().zip(&window.accounts).zip(builders);
    let finished = sources.map(|((source, account), builder)| {
        let (period, ledger) = account.close(&source.kind, window.period, plan.period);
        builder.finish(Header {
            event: source.event.clone(),
            period,
            start: window.start,
            duration: Duration::from_nanos(window.span().end - window.began),
            ledger,
            thinning: 0,
        })
    });
    let mut profiles: Vec<_> = finished.collect();
    profiles.extend(of_counters(window, &profiles, placed));
    let hits = hits(window, placed, epoch);
    Window { profiles, hits }
}

fn of_counters(window: &AddressWindow, sources: &[Profile], placed: &[Placed]) -> Vec<Profile> {
    let mut sums = FxHashMap::<Placed, Counts>::default();
    for (&sample, counts) in &window.counts {
        let sum = sums.entry(placed[sample]).or_default();
        *sum = std::array::from_fn(|at| sum[at] + counts[at]);
    }
    let mut profiles = Vec::new();
    for (source, profile) in sources.iter().enumerate() {
        for (member, counter) in window.plan.group.iter().enumerate() {
            let mut counted = profile.clone();
            counted.header.event = profile.header.event.counter(counter.name);
            (counted.header.period, counted.header.ledger.lost_surplus) = (0, 0);
            for sample in &mut counted.samples {
                let (stack, labels) = (sample.stack, sample.labels);
                let sum = sums.get(&Placed {
                    source,
                    stack,
                    labels,
                });
                sample.value = sum.map_or(0, |sum| sum[member]);
            }
            profiles.push(counted);
        }
    }
    profiles
}

fn hits(window: &AddressWindow, placed: &[Placed], epoch: Timestamp) -> Vec<Hit> {
    let (plan, mut hits) = (&window.plan, Vec::new());
    let events: Vec<Arc<str>> = plan.events().iter().map(|it| it.name().into()).collect();
    for run in &window.runs {
        let (
            Placed {
                source,
                stack,
                labels,
            },
            moment,
        ) = (placed[run.sample], &run.moment);
        let Some((key, _)) = window.samples.get_index(run.sample) else {
            continue;
        };
        let origin = &window.tasks[key.task];
        let tracepoint = plan.tracepoint(origin.probe);
        let value = run.count.period / run.count.samples;
        let registers = plan.registers.iter().map(|(name, _)| *name);
        let counters = plan.group.iter().map(|counter| counter.name);
        hits.extend((0..run.count.samples).map(|before| {
            let time = match before {
                0 => run.count.last_time,
                _ => wall_tick(run.count.last_time / value - before, value),
            };
            Hit {
                time: epoch + SignedDuration::from_nanos(time as i64),
                event: Arc::clone(tracepoint.unwrap_or(&events[source])),
                profile: source,
                stack,
                labels,
                thread_labels: origin.thread_labels.as_deref().cloned().unwrap_or_default(),
                cpu: moment.cpu,
                value,
                registers: registers
                    .clone()
                    .zip(moment.registers.iter().copied())
                    .collect(),
                counters: counters.clone().zip(moment.counts).collect(),
            }
        }));
    }
    hits.sort_by_key(|hit| hit.time);
    hits
}
