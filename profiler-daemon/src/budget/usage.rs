//! What this process and its children use. What `/proc` will not tell counts as nothing.

use std::collections::HashMap;
use std::fs;
use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::time::{ClockId, clock_gettime};

use super::{MEMORY_FILE, SERVING_THREAD, guests};

const MOST_CODE_BYTES: u64 = 20 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// User and system time, with that of children that have ended.
    pub cpu: Duration,
    pub resident_bytes: u64,
    /// What counts against the limit on memory.
    pub memory_bytes: u64,
}

impl Cost {
    pub fn measure() -> Self {
        let (own, children) = Stat::of_family();
        let resident = children
            .iter()
            .chain([&own])
            .map(|stat| stat.resident_bytes);
        Self {
            cpu: process_time() + time_of_children(&own, &children),
            resident_bytes: resident.sum(),
            memory_bytes: super::memory::used(),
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
}

/// Tells the time that goes to callers from the rest.
///
/// Their queries' threads end only after ten idle seconds, so readings that come more often than
/// that can take all of it from the total. The threads and inspectors of a capture come and go
/// unseen. So around a capture, what is known to be ours is added up instead, which misses only our
/// own threads that end between two readings.
#[derive(Default)]
pub struct Meter {
    /// The time of each thread, and of their children, at the last reading.
    threads: HashMap<u32, Duration>,
    inspectors: HashMap<PathBuf, Duration>,
    /// That of the whole process and of all its children then.
    totals: Spent,
    spent: Spent,
}

impl Meter {
    pub fn read(&mut self) -> Spent {
        let (threads_before, inspectors_before) =
            (take(&mut self.threads), take(&mut self.inspectors));
        let since = |before: Option<&Duration>, time: Duration| {
            (time.saturating_sub(before.copied().unwrap_or_default())).as_secs_f64()
        };
        let (mut served, mut resident) = (0.0, Spent::default());
        for thread in threads() {
            let folder = folder_of(thread);
            let Some(Stat { name, time, .. }) = Stat::read(&folder) else {
                continue;
            };
            self.threads.insert(thread, time);
            let grown = since(threads_before.get(&thread), time);
            if name == SERVING_THREAD || thread == std::process::id() {
                served += grown;
            } else if guests::is_resident(thread) {
                resident.own += grown;
                for child in children_of(&folder) {
                    let time = Stat::read(&child).unwrap_or_default().time;
                    resident.inspectors += since(inspectors_before.get(&child), time);
                    self.inspectors.insert(child, time);
                }
            }
        }
        let (own, children) = Stat::of_family();
        let totals = Spent {
            own: process_time().as_secs_f64(),
            inspectors: time_of_children(&own, &children).as_secs_f64(),
        };
        if guests::were_present() {
            self.spent.own += resident.own;
            self.spent.inspectors += resident.inspectors;
        } else {
            self.spent.own += totals.own - self.totals.own - served;
            self.spent.inspectors += totals.inspectors - self.totals.inspectors;
        }
        self.totals = totals;
        self.spent
    }
}

fn process_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

/// Resident sizes and the children's files in memory, without the kernel's maps. The code of a
/// capture's inspectors is left out, as it is in memory for the others anyway.
pub(super) fn memory() -> u64 {
    let of_children = |thread| {
        let of = |child: &PathBuf| match guests::is_resident(thread) {
            true => memory_of(child),
            false => memory_of(child).saturating_sub(code_bytes(child)),
        };
        children_of(&folder_of(thread)).iter().map(of).sum::<u64>()
    };
    own_memory().unwrap_or(0) + threads().map(of_children).sum::<u64>()
}

/// Of the child with this folder in `/proc`.
pub(super) fn memory_of(child: &Path) -> u64 {
    Stat::read(child).map_or(0, |stat| stat.resident_bytes) + memory_files(child)
}

/// The maps that we have mapped show as files, so no more of those count than our code can take.
fn own_memory() -> Option<u64> {
    let [resident, of_files] = resident_bytes(Path::new("/proc/self"))?;
    Some(resident.saturating_sub(of_files.saturating_sub(MOST_CODE_BYTES)))
}

fn code_bytes(process: &Path) -> u64 {
    resident_bytes(process).map_or(0, |[_, of_files]| of_files.min(MOST_CODE_BYTES))
}

/// In all, and of files.
fn resident_bytes(process: &Path) -> Option<[u64; 2]> {
    let statm = fs::read_to_string(process.join("statm")).ok()?;
    let bytes =
        |field| Some(statm.split(' ').nth(field)?.parse::<u64>().ok()? * page_size() as u64);
    Some([bytes(1)?, bytes(2)?])
}

fn memory_files(process: &Path) -> u64 {
    // The link comes first, since a look at any other file may hang.
    let name = PathBuf::from(format!("/memfd:{MEMORY_FILE} (deleted)"));
    let ours =
        entries(process.join("fd")).filter(|fd| fs::read_link(fd).is_ok_and(|to| to == name));
    let files = ours.filter_map(|fd| fs::metadata(fd).ok());
    let mut sizes = Vec::from_iter(files.map(|file| (file.ino(), 512 * file.blocks())));
    sizes.sort_unstable();
    sizes.dedup_by_key(|(inode, _)| *inode);
    sizes.iter().map(|(_, bytes)| bytes).sum()
}

fn time_of_children(own: &Stat, children: &[Stat]) -> Duration {
    let running = children.iter().map(|child| child.time + child.reaped_time);
    own.reaped_time + running.sum::<Duration>()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    listed.map(|entry| entry.path())
}

pub(super) fn threads() -> impl Iterator<Item = u32> {
    entries("/proc/self/task").filter_map(|thread| thread.file_name()?.to_str()?.parse().ok())
}

fn folder_of(thread: u32) -> PathBuf {
    format!("/proc/self/task/{thread}").into()
}

/// Their folders in `/proc`.
fn children() -> impl Iterator<Item = PathBuf> {
    threads().flat_map(|thread| children_of(&folder_of(thread)))
}

fn children_of(thread: &Path) -> Vec<PathBuf> {
    let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
    let ids = list.split_whitespace();
    ids.map(|id| Path::new("/proc").join(id)).collect()
}

#[derive(Default)]
struct Stat {
    name: String,
    time: Duration,
    reaped_time: Duration,
    resident_bytes: u64,
}

impl Stat {
    /// Ours is read first, so a child reaped meanwhile is missed once, and never counted twice.
    fn of_family() -> (Self, Vec<Self>) {
        let own = Self::read(Path::new("/proc/self")).unwrap_or_default();
        (own, children().filter_map(|at| Self::read(&at)).collect())
    }

    fn read(task: &Path) -> Option<Self> {
        let stat = fs::read(task.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The second field is the name, which may hold anything. Numbers are those of proc(5).
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let time = |ticks| Duration::from_millis(ticks * 1000 / clock_ticks_per_second().max(1));
        Some(Self {
            name: name.to_owned(),
            time: time(field(14)? + field(15)?),
            reaped_time: time(field(16)? + field(17)?),
            resident_bytes: field(24)? * page_size() as u64,
        })
    }
}
