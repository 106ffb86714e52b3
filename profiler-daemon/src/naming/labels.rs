//! Decides a task's labels, from what is known when its window is sealed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use profiler_common::probe;

use crate::kernel::plan::Plan;
use crate::process::{Cgroup, Pods};
use crate::profile::{IDLE, Labels, Module, THROTTLED};
use crate::recorder::Origin;

/// The labels that say who a sample belongs to, which no fixed value or program may stand in for.
pub const OWN_LABELS: [&str; 19] = [
    "comm",
    "thread",
    "pid",
    "tid",
    "uid",
    "exe",
    "build_id",
    "cgroup",
    "unit",
    "container",
    "container_id",
    "image",
    "pod",
    "namespace",
    "service",
    "event",
    "private",
    IDLE,
    THROTTLED,
];
/// The name of the host, and what backends call some of the above.
const ALSO_RESERVED: [&str; 7] = [
    "node",
    "container.image.name",
    "host.name",
    "k8s.container.name",
    "k8s.namespace.name",
    "k8s.pod.name",
    "service.name",
];

/// How long a cgroup that Kubernetes has not reported is remembered after its last sample.
const UNREPORTED_FOR: Duration = Duration::from_hours(1);

/// A process's file, and the application that it runs if that has a name of its own.
type Program<'a> = (Option<&'a Module>, Option<&'a Arc<str>>);

pub struct Labeller {
    fixed: Labels,
    pods: Pods,
    /// The cgroups that a window has waited for in vain, and when each last had a sample.
    unreported: HashMap<Arc<str>, Instant>,
}

impl Labeller {
    pub fn new(fixed: Vec<(String, String)>, pods: Pods) -> Self {
        let fixed = fixed.into_iter().collect();
        Self {
            fixed,
            pods,
            unreported: HashMap::new(),
        }
    }

    /// Whether Kubernetes may be about to report one of these. A kubelet reports a container a second
    /// or more after its start, by when a short one has had most of its samples.
    pub fn awaits<'a>(&self, mut cgroups: impl Iterator<Item = &'a Cgroup>) -> bool {
        cgroups.any(|it| self.pods.lacks(it) && !self.unreported.contains_key(&it.path))
    }

    /// No later window awaits those of them that are still unreported.
    pub fn stop_awaiting<'a>(&mut self, cgroups: impl Iterator<Item = &'a Cgroup>) {
        let lacking = cgroups.filter(|cgroup| self.pods.lacks(cgroup));
        (self.unreported).extend(lacking.map(|cgroup| (cgroup.path.clone(), Instant::now())));
        (self.unreported).retain(|_, seen| seen.elapsed() < UNREPORTED_FOR);
    }

    /// The keys that no program may set, whether a sample has them or not.
    pub fn reserved(&self) -> Vec<String> {
        let fixed = self.fixed.iter().map(|(key, _)| &**key);
        let keys = OWN_LABELS.into_iter().chain(ALSO_RESERVED).chain(fixed);
        keys.map(String::from).chain(self.pods.keys()).collect()
    }

    /// Why labels may be missing.
    pub fn warning(&self) -> Option<String> {
        self.pods.trouble()
    }

    pub fn labels(
        &self,
        (origin, plan): (&Origin, &Plan),
        program: Program,
        cgroup: Option<&Cgroup>,
    ) -> Labels {
        let task = &origin.task;
        let flag = |is_set: bool| Arc::from(if is_set { "true" } else { "" });
        let source = &plan.sources[usize::from(origin.probe.source)];
        // Only a pattern needs it.
        let tracepoint = (plan.tracepoint(origin.probe)).filter(|it| ***it != *source.event.name());
        let own = [
            ("comm", text(&task.comm)),
            ("thread", text(&task.thread)),
            ("pid", task.process.pid.to_string().into()),
            ("tid", task.tid.to_string().into()),
            ("uid", task.uid.to_string().into()),
            ("private", flag(task.is_private != 0)),
            (THROTTLED, flag(origin.probe.has(probe::THROTTLED))),
            ("event", tracepoint.cloned().unwrap_or_default()),
        ];
        let labels = self.with_process(own, program, cgroup).into_iter();
        let of_thread = origin.thread_labels.iter().flat_map(|own| own.iter());
        labels.chain(of_thread.cloned()).collect()
    }

    /// Adds to `own` the labels of a process's program, its cgroup and its pod, and the fixed ones.
    pub fn with_process(
        &self,
        own: impl IntoIterator<Item = (&'static str, Arc<str>)>,
        (program, service): Program,
        cgroup: Option<&Cgroup>,
    ) -> Vec<(Arc<str>, Arc<str>)> {
        let mut labels = Vec::new();
        // The first value of a key wins, so `service` is offered from the best source down.
        let mut offer = |key: &str, value: Arc<str>| {
            if !value.is_empty() {
                labels.push((key.into(), value));
            }
        };
        own.into_iter().for_each(|(key, value)| offer(key, value));
        let pod = cgroup.and_then(|cgroup| self.pods.get(&cgroup.pod_uid));
        if let Some((pod, cgroup)) = pod.as_ref().zip(cgroup) {
            offer("pod", pod.name.clone());
            offer("namespace", pod.namespace.clone());
            offer("service", pod.workload.clone());
            if let Some(container) = pod.container(&cgroup.pod_container_id) {
                offer("container", container.name.clone());
                offer("image", container.image.clone());
            }
        }
        if let Some(cgroup) = cgroup {
            offer("cgroup", cgroup.path.clone());
            offer("unit", cgroup.unit.clone());
            offer("container_id", cgroup.container_id.clone());
            offer("service", cgroup.service.clone());
        }
        if let Some(service) = service {
            offer("service", Arc::clone(service));
        }
        if let Some(program) = program {
            offer("exe", program.path.clone());
            offer("build_id", program.build_id.clone());
            offer("service", program.base_name().into());
        }
        let chosen = pod.iter().flat_map(|pod| pod.labels.iter());
        labels.extend(chosen.chain(self.fixed.iter()).cloned());
        labels
    }
}

fn text(name: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{Container, Pod};

    fn cgroup(container: &str) -> Cgroup {
        Cgroup {
            path: container.into(),
            pod_uid: "pod".into(),
            pod_container_id: container.into(),
            ..Cgroup::default()
        }
    }

    fn pod(is_starting: bool, containers: &[&str]) -> Pod {
        let container = |&id: &&str| Container {
            id: id.into(),
            name: "app".into(),
            image: "app:1".into(),
        };
        Pod {
            uid: "pod".into(),
            containers: containers.iter().map(container).collect(),
            is_starting,
            ..Pod::default()
        }
    }

    #[test]
    fn containers_are_awaited_until_their_pod_has_started() {
        let pods = Pods::watched(Vec::new());
        let labeller = Labeller::new(Vec::new(), pods.clone());
        let cgroups = [cgroup("app"), cgroup("sandbox"), Cgroup::default()];
        assert!(labeller.awaits(cgroups.iter()));
        pods.put(pod(true, &[]));
        assert!(labeller.awaits(cgroups.iter()));
        pods.put(pod(false, &["app"]));
        assert!(!labeller.awaits(cgroups.iter()));
    }

    #[test]
    fn nothing_is_awaited_without_kubernetes_or_twice() {
        let (cgroups, pods) = ([cgroup("app")], Pods::watched(Vec::new()));
        assert!(!Labeller::new(Vec::new(), Pods::default()).awaits(cgroups.iter()));
        let mut labeller = Labeller::new(Vec::new(), pods.clone());
        pods.set_trouble(Some("refused".into()));
        assert!(!labeller.awaits(cgroups.iter()));
        pods.set_trouble(None);
        labeller.stop_awaiting(cgroups.iter());
        labeller.stop_awaiting([].iter());
        assert!(!labeller.awaits(cgroups.iter()));
        assert!(labeller.awaits([cgroup("other")].iter()));
    }
}
