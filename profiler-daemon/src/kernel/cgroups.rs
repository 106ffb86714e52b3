//! `/proc/PID/cgroup`, which has a line for each hierarchy of cgroups.

use std::fmt::Display;

/// The file's text. It is empty if the process is gone.
pub fn of(process: impl Display) -> String {
    let bytes = std::fs::read(format!("/proc/{process}/cgroup")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The path in the hierarchy of cgroup v1 that has this controller. The empty name stands for cgroup v2.
pub fn path_in<'a>(text: &'a str, controller: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let has_it = controllers.split(',').any(|name| name == controller);
        has_it.then(|| path.trim_end_matches(" (deleted)"))
    })
}
