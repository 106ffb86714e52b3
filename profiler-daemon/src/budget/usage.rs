//! What this process and its children use. What `/proc` will not tell counts as nothing.

use std::collections::HashMap;
use std::mem::take;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, process};

use rustix::param::page_size;

use super::{Child, SERVING_THREAD, captures};
use crate::kernel::cpu_time;
use crate::mutex::Mutex;

/// The most of a capture's inspector that is taken for code, which it shares with the daemon.
const MOST_CODE_BYTES: u64 = 20 << 20;

static INHERITED: OnceLock<Duration> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// User and system time, with that of children that have ended.
    pub cpu: Duration,
    pub resident_bytes: u64,
    /// What counts against the limit on memory.
    pub memory_bytes: u64,
}

impl Cost {
    /// CPU time survives an exec. So that of a launcher, and of all that it waited for, would be ours.
    pub fn count_from_now() {
        INHERITED.get_or_init(Self::cpu_since_fork);
    }

    fn cpu_since_fork() -> Duration {
        Duration::from_secs_f64(Spent::in_all().all())
    }

    pub fn measure() -> Self {
        let inherited = INHERITED.get().copied().unwrap_or_default();
        let pids = Child::all().into_iter().map(|child| child.pid);
        let sizes = pids.chain([process::id()]).map(|pid| Resident::of(pid).all);
        Self {
            cpu: Self::cpu_since_fork().saturating_sub(inherited),
            resident_bytes: sizes.sum(),
            memory_bytes: used(),
        }
    }
}

/// CPU seconds since the start.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    /// Without the time that went to callers and their captures.
    pub own: f64,
    pub inspectors: f64,
}

impl Spent {
    pub fn all(self) -> f64 {
        self.own + self.inspectors
    }

    /// Callers' time too. A child that is reaped meanwhile is missed once, and never counted twice.
    fn in_all() -> Self {
        let reaped = cpu_time::of_reaped();
        let running: Duration = Child::all().iter().map(|child| child.time()).sum();
        Self {
            own: (cpu_time::of_process(process::id()).unwrap_or_default()).as_secs_f64(),
            inspectors: (reaped + running).as_secs_f64(),
        }
    }
}

/// Tells the time that goes to callers from the rest.
///
/// Their queries' threads end only after ten idle seconds, so readings that come more often than
/// that can take all of it from the total. The threads and inspectors of a capture come and go
/// unseen. So around a capture, what is known to be ours is added up instead, which misses only our
/// own threads that end between two readings.
#[derive(Default)]
pub struct Meter {
    /// The time of each thread and child at the last reading.
    times: HashMap<u32, Duration>,
    /// That of the whole process and of all its children then.
    totals: Spent,
    spent: Spent,
}

impl Meter {
    pub fn read(&mut self) -> Spent {
        let before = take(&mut self.times);
        let mut growth = |id, time: Duration| {
            self.times.insert(id, time);
            (time.saturating_sub(before.get(&id).copied().unwrap_or_default())).as_secs_f64()
        };
        let (mut served, mut always_on) = (0.0, Spent::default());
        for thread in captures::threads() {
            let grown = growth(thread, cpu_time::of_thread(thread).unwrap_or_default());
            if grown > 0.0 && serves_callers(thread) {
                served += grown;
            } else if captures::is_always_on(thread) {
                always_on.own += grown;
            }
        }
        for child in Child::all().iter().filter(|child| child.is_always_on) {
            always_on.inspectors += growth(child.pid, child.time());
        }
        let totals = Spent::in_all();
        if captures::ran_lately() {
            self.spent.own += always_on.own;
            self.spent.inspectors += always_on.inspectors;
        } else {
            self.spent.own += totals.own - self.totals.own - served;
            self.spent.inspectors += totals.inspectors - self.totals.inspectors;
        }
        self.totals = totals;
        self.spent
    }
}

fn serves_callers(thread: u32) -> bool {
    let name = || fs::read_to_string(format!("/proc/self/task/{thread}/comm"));
    thread == process::id() || name().is_ok_and(|name| name.trim_end() == SERVING_THREAD)
}

/// The part of our resident size that is BPF maps and perf rings. It shows as files, like our code.
///
/// Only `smaps` tells the two apart, and reading that walks all our page tables. So it is read again
/// only when their sum, or the size of the maps, has changed.
fn mapped_from_kernel(of_files: u64) -> u64 {
    static LAST: Mutex<((u64, u64), u64)> = Mutex::new(((0, 0), 0));
    let mut last = LAST.lock();
    let sizes = (of_files / (256 << 10), IN_KERNEL.load(Relaxed));
    if last.0 != sizes {
        let smaps = fs::read("/proc/self/smaps").unwrap_or_default();
        let is_kernels = |mapping: &&str| {
            mapping.contains("anon_inode:bpf-map") || mapping.contains("anon_inode:[perf_event]")
        };
        let resident_kib = |mapping: &str| {
            let (_, rest) = mapping.split_once("\nRss:")?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        let smaps = String::from_utf8_lossy(&smaps);
        let mappings = smaps.split("\nVmFlags:").filter(is_kernels);
        *last = (sizes, mappings.filter_map(resident_kib).sum::<u64>() << 10);
    }
    last.1
}

/// The code of a capture's inspector is left out, as it is in memory for the others anyway.
pub(super) fn memory_of(child: &Child) -> u64 {
    let size = Resident::of(child.pid);
    size.all + child.file_bytes() - if child.is_always_on { 0 } else { size.code() }
}

/// In bytes.
struct Resident {
    all: u64,
    of_files: u64,
}

impl Resident {
    fn of(pid: u32) -> Self {
        let statm = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap_or_default();
        let pages = |field| statm.split(' ').nth(field)?.parse::<u64>().ok();
        let [all, of_files] = [1, 2].map(|field| pages(field).unwrap_or(0) * page_size() as u64);
        Self {
            all,
            of_files: of_files.min(all),
        }
    }

    fn code(&self) -> u64 {
        self.of_files.min(MOST_CODE_BYTES)
    }
}

static IN_KERNEL: AtomicU64 = AtomicU64::new(0);

/// All that counts against the limit. It takes about a millisecond.
pub(super) fn used() -> u64 {
    let own = Resident::of(process::id());
    own.all.saturating_sub(mapped_from_kernel(own.of_files)) + elsewhere()
}

/// The same as comparing with [`used`], but cheaper while far below.
pub(super) fn is_over(bytes: u64) -> bool {
    Resident::of(process::id()).all + elsewhere() > bytes && used() > bytes
}

/// In the children, their files in memory and the kernel's maps.
fn elsewhere() -> u64 {
    let children = Child::all();
    IN_KERNEL.load(Relaxed) + children.iter().map(|child| memory_of(child)).sum::<u64>()
}

/// Our own resident bytes: those of files, which are code and the kernel's maps, and the rest.
pub(super) fn own_resident() -> (u64, u64) {
    let Resident { all, of_files } = Resident::of(process::id());
    (of_files, all - of_files)
}

/// Memory that the kernel holds for us. It counts until this is dropped.
#[derive(Default)]
pub struct Charge(u64);

impl Charge {
    pub fn set(&mut self, bytes: u64) {
        IN_KERNEL.fetch_add(bytes, Relaxed);
        IN_KERNEL.fetch_sub(std::mem::replace(&mut self.0, bytes), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
