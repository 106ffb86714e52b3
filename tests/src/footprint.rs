//! A daemon's memory as the kernel reports it, measured apart from the daemon's own account.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::{Daemon, profiler};

pub const MIB: u64 = 1 << 20;

/// A file that has just been written is cached in pieces of up to 2 MiB, which some kernels map
/// whole. Its resident size would then say little of the code that runs.
pub fn load_as_after_a_boot() {
    let binary = fs::File::open(profiler().get_program()).unwrap();
    binary.sync_data().unwrap();
    fadvise(&binary, 0, None, Advice::DontNeed).unwrap();
}

/// The ids, in the test's own `/proc`, of the daemon's children.
pub fn children(daemon: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{daemon}/task"))
        .unwrap()
        .flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let lists = lists.collect::<Vec<_>>().join(" ");
    lists
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .collect()
}

/// In KiB. The total comes first, so that it decides the order.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Footprint {
    total: u64,
    /// Those of the children, then the daemon's.
    peaks: Vec<u64>,
    maps_and_rings: u64,
    files: u64,
    counted_twice: u64,
}

/// The number after `key` on a line of a `/proc` file.
fn number(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// One `size` in the status of the daemon and of each child, plus the BPF maps, perf rings and files in memory
/// that they hold now. A map or ring that is mapped counts once; a file's mapped pages count twice.
fn footprint(daemon: u32, size: &str) -> Footprint {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let (mut peaks, mut maps, mut files) = (Vec::new(), HashMap::new(), HashMap::new());
    for process in children(daemon).into_iter().chain([daemon]) {
        let status = read(format!("/proc/{process}/status"));
        // Until its exec, a child shows the daemon's memory.
        if process == daemon || status.contains("profiler-child") {
            peaks.extend(number(&status, size));
        }
        let descriptors = fs::read_dir(format!("/proc/{process}/fd"));
        for entry in descriptors.into_iter().flatten().flatten() {
            let target = fs::read_link(entry.path()).unwrap_or_default();
            if target.as_os_str() == "anon_inode:bpf-map" {
                let info = read(format!(
                    "/proc/{process}/fdinfo/{}",
                    entry.file_name().display()
                ));
                if let Some((id, bytes)) = number(&info, "map_id:").zip(number(&info, "memlock:")) {
                    maps.insert(id, bytes >> 10);
                }
            } else if target.to_string_lossy().starts_with("/memfd:")
                && let Ok(file) = fs::metadata(entry.path())
            {
                files.insert(file.ino(), file.blocks() / 2);
            }
        }
    }
    let (mut rings, mut mapped) = (0, 0);
    for mapping in read(format!("/proc/{daemon}/smaps")).split("VmFlags:") {
        let is_ring = mapping.contains("anon_inode:[perf_event]");
        // The daemon keeps no descriptor of an array that it has mapped.
        let is_array = mapping.contains("anon_inode:bpf-map") && mapping.contains(" rw-s ");
        if is_ring || is_array {
            rings += number(mapping, "Size:").unwrap();
        }
        if is_ring || mapping.contains("anon_inode:bpf-map") {
            mapped += number(mapping, "Rss:").unwrap();
        }
    }
    assert!(!maps.is_empty());
    let (maps_and_rings, files) = (rings + maps.values().sum::<u64>(), files.values().sum());
    Footprint {
        total: peaks.iter().sum::<u64>() + maps_and_rings + files - mapped,
        peaks,
        maps_and_rings,
        files,
        counted_twice: mapped,
    }
}

/// In bytes, with what is resident now.
pub fn present_footprint(daemon: &Daemon) -> u64 {
    footprint(daemon.process().outer_pid(), "VmRSS:").total << 10
}

/// The part of that in files in memory, which hold unpacked DWARF.
pub fn footprint_of_files(daemon: &Daemon) -> u64 {
    footprint(daemon.process().outer_pid(), "VmRSS:").files << 10
}

/// In bytes, with each process at its own peak so far.
pub fn peak_footprint(daemon: &Daemon) -> u64 {
    footprint(daemon.process().outer_pid(), "VmHWM:").total << 10
}

/// Fails if the daemon's footprint, with each process at its peak, passes `limit` during `work`.
pub fn assert_within<T: Send>(limit: u64, daemon: &Daemon, work: impl FnOnce() -> T + Send) -> T {
    let (pid, mut peak) = (daemon.process().outer_pid(), Footprint::default());
    let result = thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            peak = footprint(pid, "VmHWM:").max(std::mem::take(&mut peak));
            thread::sleep(Duration::from_millis(50));
        }
        work.join().unwrap()
    });
    peak = peak.max(footprint(pid, "VmHWM:"));
    eprintln!("{} MiB at the peak: {peak:?}", peak.total.div_ceil(1024));
    assert!(peak.total << 10 < limit, "the limit is {} MiB", limit / MIB);
    result
}
