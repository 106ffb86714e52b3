//! The pods of this node. A watcher writes them and the thread that builds profiles reads them, and neither holds the
//! lock across anything slow.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use super::Cgroup;
use crate::mutex::Mutex;
use crate::profile::Labels;

const MAX_PODS: usize = 4096;
/// Counting each restart.
const MAX_CONTAINERS: usize = 64;

#[derive(Debug, Default)]
pub struct Pod {
    /// As it stands in the pod's cgroup.
    pub uid: Arc<str>,
    pub name: Arc<str>,
    pub namespace: Arc<str>,
    pub workload: Arc<str>,
    /// Only the chosen ones.
    pub labels: Labels,
    pub containers: Vec<Container>,
    /// Whether a container may be running that the kubelet has yet to report.
    pub is_starting: bool,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub id: Arc<str>,
    pub name: Arc<str>,
    pub image: Arc<str>,
}

impl Pod {
    pub fn container(&self, id: &str) -> Option<&Container> {
        self.containers.iter().find(|found| &*found.id == id)
    }
}

#[derive(Clone, Default)]
pub struct Pods(Arc<Mutex<PodTable>>);

#[derive(Default)]
struct PodTable {
    /// Each with the time when it was deleted.
    pods: HashMap<Arc<str>, (Arc<Pod>, Option<Instant>)>,
    trouble: Option<String>,
    /// Our keys for the chosen labels of pods.
    keys: Vec<String>,
    is_watched: bool,
}

impl Pods {
    /// For a watcher to fill. `keys` are ours for the chosen labels of pods.
    pub fn watched(keys: Vec<String>) -> Self {
        let pods = Self::default();
        pods.table().keys = keys;
        pods.table().is_watched = true;
        pods
    }

    pub fn keys(&self) -> Vec<String> {
        self.table().keys.clone()
    }

    pub fn get(&self, uid: &str) -> Option<Arc<Pod>> {
        Some(self.table().pods.get(uid)?.0.clone())
    }

    /// Whether the watcher may soon tell more about the cgroup. A pod's sandbox is never reported.
    pub fn lacks(&self, cgroup: &Cgroup) -> bool {
        let lacks_container = |(pod, deleted): &(Arc<Pod>, Option<Instant>)| {
            let id = &cgroup.pod_container_id;
            pod.is_starting && deleted.is_none() && !id.is_empty() && pod.container(id).is_none()
        };
        let table = self.table();
        table.is_watched
            && table.trouble.is_none()
            && !cgroup.pod_uid.is_empty()
            && table.pods.get(&cgroup.pod_uid).is_none_or(lacks_container)
    }

    /// Containers that the pod has stopped listing stay, since their samples may not be sealed yet.
    /// At the limit, the pod that was deleted first makes room; without one, the new pod is ignored.
    pub fn put(&self, mut pod: Pod) {
        let pods = &mut self.table().pods;
        if let Some((before, _)) = pods.get(&pod.uid) {
            let earlier = before.containers.iter();
            let earlier = earlier.filter(|old| pod.container(&old.id).is_none());
            let earlier: Vec<_> = earlier.cloned().collect();
            pod.containers.extend(earlier);
        } else if pods.len() >= MAX_PODS {
            let deleted = (pods.iter()).filter_map(|(uid, (_, at))| Some(((*at)?, uid.clone())));
            let Some((_, uid)) = deleted.min() else {
                return;
            };
            pods.remove(&uid);
        }
        pod.containers.truncate(MAX_CONTAINERS);
        pods.insert(pod.uid.clone(), (pod.into(), None));
    }

    /// The pod still labels samples, until it is released.
    pub fn delete(&self, uid: &str) {
        if let Some((_, deleted)) = self.table().pods.get_mut(uid) {
            deleted.get_or_insert_with(Instant::now);
        }
    }

    /// Takes in a full list, and deletes the pods that are not in it.
    pub fn replace(&self, pods: Vec<Pod>) {
        let listed: HashSet<_> = pods.iter().map(|pod| pod.uid.clone()).collect();
        for (uid, (_, deleted)) in &mut self.table().pods {
            if !listed.contains(uid) {
                deleted.get_or_insert_with(Instant::now);
            }
        }
        pods.into_iter().for_each(|pod| self.put(pod));
    }

    /// Forgets the pods that were deleted longer ago than `age`.
    pub fn release(&self, age: Duration) {
        let pods = &mut self.table().pods;
        pods.retain(|_, (_, deleted)| deleted.is_none_or(|at| at.elapsed() < age));
    }

    /// Why the pods may be out of date.
    pub fn trouble(&self) -> Option<String> {
        self.table().trouble.clone()
    }

    /// Returns whether there was trouble before.
    pub fn set_trouble(&self, trouble: Option<String>) -> bool {
        std::mem::replace(&mut self.table().trouble, trouble).is_some()
    }

    fn table(&self) -> MutexGuard<'_, PodTable> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(uid: usize, container: usize) -> Pod {
        let container = Container {
            id: container.to_string().into(),
            name: "app".into(),
            image: "app:1".into(),
        };
        Pod {
            uid: uid.to_string().into(),
            containers: vec![container],
            ..Pod::default()
        }
    }

    #[test]
    fn a_pod_keeps_its_latest_containers() {
        let pods = Pods::default();
        (0..100).for_each(|restart| pods.put(pod(1, restart)));
        let pod = pods.get("1").unwrap();
        assert_eq!(pod.containers.len(), MAX_CONTAINERS);
        assert!(pod.container("99").is_some() && pod.container("98").is_some());
    }

    #[test]
    fn a_deleted_pod_stays_until_it_is_released_or_in_the_way() {
        let pods = Pods::default();
        pods.replace((0..=MAX_PODS).map(|uid| pod(uid, 0)).collect());
        assert_eq!(pods.table().pods.len(), MAX_PODS);

        pods.delete("5");
        pods.release(Duration::from_hours(1));
        assert!(pods.get("5").is_some());
        pods.put(pod(MAX_PODS, 0));
        assert!(pods.get("5").is_none() && pods.get(&MAX_PODS.to_string()).is_some());

        pods.replace(vec![pod(1, 0)]);
        pods.release(Duration::ZERO);
        assert_eq!(pods.table().pods.len(), 1);
    }
}
