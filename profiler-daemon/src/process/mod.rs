//! What each process had mapped at each moment, and the files behind those mappings; and the
//! cgroups and pods that processes run in.

mod cgroup;
mod files;
mod huge_pages;
mod locate;
mod memory;
mod pods;
pub mod procfs;
mod space;
mod tracker;
mod unreadable;

use std::time::Instant;

use anyhow::Result;
use profiler_common::FileId;
use profiler_common::tables::Mapping;
use rustc_hash::FxHashSet;

pub use cgroup::{Cgroup, Cgroups};
pub use files::{DataMapping, Files, is_anonymous};
pub use memory::{CODE_OFFSET, stall_key};
pub use pods::{Container, Pod, Pods};
pub use space::AddressSpace;
pub use tracker::{Change, ProcessImage, Tracker};

use crate::budget::MemoryLimit;
use crate::failpoint;
use crate::handle::MappedFile;
use crate::kernel::side_band::{Event, Map};
use crate::kernel::{Marks, now};
use crate::rate_limiter::RateLimiter;

/// Feeds the tracker from side-band records and from `/proc`, turning paths into file ids.
pub struct Processes {
    pub tracker: Tracker,
    pub files: Files,
    pub unreadable: unreadable::Unreadable,
    marks: Option<Marks>,
    huge_page_searches: RateLimiter,
}

impl Processes {
    /// Reads the processes that exist already. Side-band records must be flowing by now, so that
    /// nothing falls between the two. With `marks`, only `targets` and their descendants count.
    pub fn scan(
        marks: Option<Marks>,
        targets: &[u32],
        open_files: usize,
        memory: MemoryLimit,
    ) -> Result<Self> {
        let mut processes = Self {
            tracker: Tracker::within(memory),
            files: Files::new(open_files, memory),
            unreadable: unreadable::Unreadable::new(),
            marks,
            huge_page_searches: huge_pages::SEARCHES,
        };
        if let Some(marks) = &processes.marks {
            mark_descendants(marks, targets)?;
        }
        for pid in procfs::processes()? {
            if processes.in_scope(pid) {
                processes.read(pid, pid, 0, None);
            }
        }
        Ok(processes)
    }

    fn in_scope(&self, pid: u32) -> bool {
        self.marks.as_ref().is_none_or(|marks| marks.has(pid))
    }

    pub fn apply(&mut self, time: u64, event: &Event) -> Option<Change> {
        match *event {
            Event::Fork { pid, parent } if self.in_scope(pid) => {
                self.tracker.fork(time, pid, parent)
            }
            Event::Exec { pid } if self.in_scope(pid) => self.tracker.exec(time, pid),
            Event::Exit { pid } => self.tracker.exit(pid),
            Event::Map(ref map) if self.in_scope(map.pid) => {
                let file = self.files.identify(map, Some(time), &self.tracker);
                let mut mapped = mapping(map, file);
                if let Some(image) = self.tracker.latest(map.pid)
                    && file == FileId::ANONYMOUS
                    && huge_pages::is_aligned(map)
                    && image.space.has_had_file_at(map.start)
                {
                    if huge_pages::is_inside_program(map, image) {
                        return None;
                    }
                    if self.huge_page_searches.admits(Instant::now()) {
                        let found = huge_pages::originals(&[map], &mut self.files, &self.tracker);
                        mapped = (found.first()).map_or(mapped, |(map, file)| mapping(map, *file));
                    }
                }
                if is_shared(map, file) {
                    self.tracker.note_shared_code(map.pid, map.start..map.end);
                }
                self.tracker.map(time, map.pid, mapped)
            }
            Event::Gap { since } => self.tracker.gap(since),
            _ => None,
        }
    }

    /// The image that a copied stack belongs to. If records of it are missing, `/proc` fills in,
    /// provided that the process there still has the sample's `start_stack`.
    pub fn recall(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        start_stack: u64,
    ) -> Option<&ProcessImage> {
        let image = self.tracker.image(pid, time);
        if !image.is_some_and(|image| image.is_whole_at(time)) {
            let since = image.map_or(0, ProcessImage::first_doubt);
            self.read(pid, tid, since, Some(start_stack));
        }
        self.tracker.note_stack(pid, time, start_stack);
        self.tracker
            .image(pid, time)
            .filter(|image| image.is_trusted_at(time))
    }

    fn read(&mut self, pid: u32, tid: u32, since: u64, start_stack: Option<u64>) {
        let Some(process) = procfs::read(pid, tid) else {
            return;
        };
        if start_stack.is_some_and(|expected| expected != process.start_stack) {
            return;
        }
        let (mut exe, mut mappings, mut shared) = (None, Vec::new(), 0..0);
        let identify = |map| (map, self.files.identify(map, None, &self.tracker));
        let maps = Vec::from_iter(process.maps.iter().map(identify));
        let aligned = (maps.iter())
            .filter(|(map, file)| *file == FileId::ANONYMOUS && huge_pages::is_aligned(map));
        let aligned = Vec::from_iter(aligned.map(|&(map, _)| map));
        let originals = huge_pages::originals(&aligned, &mut self.files, &self.tracker);
        for (map, file) in maps {
            let original = originals.iter().find(|(it, _)| it.start == map.start);
            let (map, file) = original.map_or((map, file), |(map, file)| (map, *file));
            exe = exe.or((map.path == process.exe).then_some(file));
            mappings.push(mapping(map, file));
            if is_shared(map, file) {
                shared = map.start..map.end;
            }
        }
        self.tracker
            .found(since, pid, process.parent, exe, &mappings);
        self.tracker.note_shared_code(pid, shared);
    }

    /// A file to ask an inspector about, unless it is out of reach or has failed lately.
    pub fn open(&mut self, id: FileId) -> Option<MappedFile> {
        self.unreadable.open(id, &mut self.files, &self.tracker)
    }

    /// An inspector's answer, unless it failed or the file changed while it was being read.
    pub fn accept<T>(&mut self, id: FileId, answer: Result<T>) -> Option<T> {
        self.unreadable.accept(id, answer, &mut self.files)
    }

    /// Moves running processes over to the new ids of files that changed under them.
    pub fn renew_changed_files(&mut self) -> Option<Change> {
        let renewed = self.files.take_renewed();
        for &(old, new) in &renewed {
            let spared = self.files.outdated_mappers(old, new, &self.tracker);
            self.tracker.renew(old, new, &spared);
        }
        (!renewed.is_empty()).then_some(Change::All)
    }

    /// Tells whether a file is mapped, or has been used lately.
    pub fn files_in_use(&self) -> impl Fn(FileId) -> bool + use<> {
        let files: FxHashSet<_> = self.tracker.files().chain(self.files.open_ids()).collect();
        move |file| files.contains(&file)
    }

    /// Forgets what no sample after `sealed` can need, and closes files unused since `idle`.
    pub fn release(&mut self, sealed: u64, idle: u64) {
        self.tracker.release(sealed, now(), procfs::is_running);
        self.files.release(idle, &self.tracker);
    }
}

/// Shared memory has an inode, though it has no file.
fn is_shared(map: &Map, file: FileId) -> bool {
    file == FileId::ANONYMOUS && map.inode.number != 0
}

fn mapping(map: &Map, file: FileId) -> Mapping {
    let offset = if file.is_real() { map.offset as u32 } else { 0 };
    Mapping {
        start: map.start,
        end: map.end,
        place: profiler_common::Place::new(file, offset),
    }
}

/// The kernel marks the children of a marked process as they are born. Those born earlier are found
/// here, until a pass finds no more.
fn mark_descendants(marks: &Marks, targets: &[u32]) -> Result<()> {
    targets.iter().for_each(|&pid| marks.set(pid));
    let mut found = !targets.is_empty();
    while std::mem::take(&mut found) {
        for pid in procfs::processes()? {
            if !marks.has(pid) && procfs::parent(pid).is_some_and(|parent| marks.has(parent)) {
                failpoint::check("mark a descendant")?;
                marks.set(pid);
                found = true;
            }
        }
    }
    Ok(())
}
