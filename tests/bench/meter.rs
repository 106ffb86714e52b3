//! The CPU time of a command and all that it starts, to the microsecond, also of those that ended.

use std::fs;
use std::process::Command;

use profiler_tests::Cgroup;

pub struct Meter(Cgroup);

impl Meter {
    pub fn new() -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount = (mounts.lines()).find_map(|line| {
            let [_, folder, kind] = *Vec::from_iter(line.split(' ')).first_chunk()?;
            (kind == "cgroup2").then_some(folder)
        });
        let ours = fs::read_to_string("/proc/self/cgroup").unwrap();
        let ours = ours.lines().find_map(|line| line.strip_prefix("0::"));
        let (mount, ours) = mount.zip(ours).expect("cgroup v2 must be mounted");
        Self(Cgroup::create_in(mount, ours))
    }

    pub fn command(&self, command: &Command) -> Command {
        self.0.command("metered", command)
    }

    pub fn seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.0.folder.join("cpu.stat")).unwrap();
        let used = (stat.lines()).find_map(|line| line.strip_prefix("usage_usec "));
        used.unwrap().parse::<f64>().unwrap() / 1e6
    }
}
