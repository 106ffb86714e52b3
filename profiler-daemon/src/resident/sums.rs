//! Makes a profile of one reading, in which each stack is only the name of its service.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use super::processes::Process;
use crate::naming::Labeller;
use crate::profile::{Builder, Frame, Header, Labels, Profile, Sample};

/// Only so many of the largest processes keep their `pid`, and only from this size on, in KiB.
/// Thousands of small ones would take more room in history than their samples do.
const MAX_WITH_PID: usize = 100;
const LEAST_WITH_PID: u64 = 8 << 10;

pub fn profile<'a>(
    mut header: Header,
    processes: impl Iterator<Item = &'a Process>,
    labeller: &Labeller,
) -> Profile {
    let mut builder = Builder::default();
    let mut add = |labels: Labels, kibibytes: u64| {
        let frame = builder.frame(Frame::marker(labels.get("service")).into());
        let sample = Sample {
            stack: builder.stack(&[frame]),
            labels: builder.labels(labels),
            count: 1,
            value: (kibibytes as f64 * header.duration.as_secs_f64()).round() as u64,
        };
        builder.add(sample);
    };
    let mut processes = Vec::from_iter(processes);
    processes.sort_unstable_by_key(|it| (Reverse(it.anonymous), it.pid));
    let mut shared = Vec::new();
    for (rank, process) in processes.into_iter().enumerate() {
        let labels = labels_of(process, labeller);
        let has_pid = rank < MAX_WITH_PID && process.anonymous >= LEAST_WITH_PID;
        let pid = has_pid.then(|| ("pid".into(), process.pid.to_string().into()));
        add(
            labels.iter().cloned().chain(pid).collect(),
            process.anonymous,
        );
        shared.push((process.shared, labels));
    }
    // The workers of a server share their files and their shared memory. Which pages each has is
    // costly to learn, so the one that has most stands for all.
    shared.sort_by_key(|&(kibibytes, _)| Reverse(kibibytes));
    let mut counted = HashSet::new();
    for (kibibytes, labels) in &shared {
        if counted.insert(["service", "cgroup", "exe", "uid"].map(|key| labels.get(key))) {
            add(labels.clone(), *kibibytes);
        }
    }
    let mut profile = builder.finish(Header::default());
    profile.samples.iter_mut().for_each(|it| it.count = 1);
    let count = profile.samples.len() as u64;
    let ledger = &mut header.ledger;
    (ledger.fired, ledger.recorded, ledger.walks.whole) = (count, count, count);
    Profile { header, ..profile }
}

fn labels_of(process: &Process, labeller: &Labeller) -> Labels {
    let own = [
        ("comm", Arc::clone(&process.comm)),
        ("uid", process.uid.to_string().into()),
        (
            "private",
            if process.is_private { "true" } else { "" }.into(),
        ),
    ];
    let program = (Some(&process.program), process.service());
    let labels = labeller.with_process(own, program, Some(&process.cgroup));
    // Without the right to see its program, its name is all there is.
    let fallback = ("service".into(), Arc::clone(&process.comm));
    labels.into_iter().chain([fallback]).collect()
}
