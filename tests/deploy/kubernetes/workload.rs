//! Workloads that run tests/programs/chain.c, each in a namespace of its own.

use std::fs;

use profiler_tests::{Folded, run};
use serde_json::{Value, json};

use super::cluster::{Fleet, kubectl, pod_of, text, wait_for_rollout};

const IMAGE: &str = "images.test/shop:1.2";

/// It is deleted when dropped.
pub struct Workload {
    name: &'static str,
    namespace: String,
    pod: Value,
}

impl Workload {
    /// Returns once its pod runs.
    pub fn deployment(name: &'static str) -> Self {
        let mut template = template(name, "100000");
        template["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "100m"}});
        let selector = json!({"matchLabels": {"app.kubernetes.io/name": name}});
        let spec = json!({"selector": selector, "template": template});
        let namespace = create(("apps/v1", "Deployment"), name, &spec);
        wait_for_rollout(&namespace, &format!("deployment/{name}"));
        Self::found(name, namespace)
    }

    /// Returns once its pod has run for 2 s and ended.
    pub fn job(name: &'static str) -> Self {
        let mut template = template(name, "2");
        template["spec"]["restartPolicy"] = json!("Never");
        let namespace = create(("batch/v1", "Job"), name, &json!({"template": template}));
        let wait = format!("wait --timeout=1h --for=condition=Complete job/{name}");
        run(&mut kubectl(&namespace, &wait)).success();
        Self::found(name, namespace)
    }

    fn found(name: &'static str, namespace: String) -> Self {
        let pod = pod_of(&namespace, name);
        Self {
            name,
            namespace,
            pod,
        }
    }

    /// The daemon has this from the container's cgroup, whatever Kubernetes tells it.
    pub fn container_id(&self) -> &str {
        let id = text(&self.pod["status"]["containerStatuses"][0]["containerID"]);
        id.strip_prefix("containerd://").unwrap()
    }

    /// Every label that Kubernetes should give its container.
    fn labels(&self) -> [(&str, &str); 8] {
        [
            ("container_id", self.container_id()),
            ("service", self.name),
            ("pod", text(&self.pod["metadata"]["name"])),
            ("namespace", &self.namespace),
            ("container", "app"),
            ("image", IMAGE),
            ("version", "1.2"),
            ("node", "guest"),
        ]
    }

    /// The samples that have them all.
    pub fn labelled(&self, fleet: &Fleet) -> Folded {
        fleet.export(&self.labels())
    }

    /// Whether a reading of resident memory has them all.
    pub fn has_resident_memory(&self, fleet: &Fleet) -> bool {
        let matchers = self
            .labels()
            .map(|(key, value)| format!("--where={key}={value}"));
        let table = run(fleet.client("top").arg("-e=rss").args(matchers)).stdout;
        table.contains(&format!("iB  {}\n", self.name))
    }

    /// Fails unless it has samples, with whole stacks, and not one of them lacks a label.
    #[track_caller]
    pub fn assert_labelled(&self, fleet: &Fleet) {
        let all = fleet.export(&[("container_id", self.container_id())]);
        let labelled = self.labelled(fleet);
        assert_eq!(labelled.total(), all.total(), "{}", self.name);
        labelled.assert_share(0.5, |stack| {
            stack.calls(&["main", "outer", "middle", "inner"])
        });
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        run(&mut kubectl(
            &self.namespace,
            "delete --wait=false deployments,jobs --all",
        ));
    }
}

fn template(name: &str, seconds: &str) -> Value {
    json!({
        "metadata": {"labels": {"app.kubernetes.io/name": name, "app.kubernetes.io/version": "1.2"}},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "app", "image": IMAGE, "args": [seconds]}],
        },
    })
}

/// Returns the namespace.
fn create((version, kind): (&str, &str), name: &str, spec: &Value) -> String {
    let namespace = format!("of-{name}");
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec},
    ]});
    fs::write("/tmp/workload.json", objects.to_string()).unwrap();
    run(&mut kubectl(&namespace, "create -f /tmp/workload.json")).success();
    namespace
}
