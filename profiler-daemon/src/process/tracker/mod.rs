//! Which program each process id ran at each moment. It takes events in time order, returns what
//! they change, and reads nothing itself.

use std::ops::Range;

use profiler_common::FileId;
use profiler_common::tables::Mapping;
use rustc_hash::FxHashMap;

use super::AddressSpace;
use crate::budget::MemoryLimit;

/// Beyond this weight of images that have ended, the older half is forgotten early. The unit is one
/// mapping, 40 bytes.
const MAX_WEIGHT: usize = 1 << 19;
const EMPTY_WEIGHT: usize = 8;

/// One process from its fork or exec until its next exec or its exit.
#[derive(Debug, Default)]
pub struct ProcessImage {
    pub since: u64,
    parent: u32,
    pub exe: Option<FileId>,
    pub space: AddressSpace,
    /// The addresses of the latest code that it has mapped with no file, and shares with its forks.
    pub shared_code: Range<u64>,
    /// As its samples give it, or 0. An exec moves it.
    pub start_stack: u64,
    /// False if it has mappings from before we saw it.
    has_start: bool,
    /// From when records of it may be missing.
    doubted: Option<u64>,
    life: Life,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Life {
    #[default]
    Running,
    /// Its main thread has ended.
    Exiting,
    /// All of its threads had ended by this time.
    Gone(u64),
}

impl ProcessImage {
    fn weight(&self) -> usize {
        EMPTY_WEIGHT + self.space.weight()
    }

    /// Whether the mappings that it has for this moment are right.
    pub fn is_trusted_at(&self, time: u64) -> bool {
        self.doubted.is_none_or(|since| time < since)
    }

    /// Whether they are all of them, too.
    pub fn is_whole_at(&self, time: u64) -> bool {
        self.has_start && self.is_trusted_at(time)
    }

    /// From when a fresh reading of `/proc` should stand in for this image.
    pub(super) fn first_doubt(&self) -> u64 {
        self.doubted
            .filter(|_| self.has_start)
            .unwrap_or(0)
            .max(self.since)
    }
}

#[derive(Default)]
pub struct Tracker {
    /// By process id, oldest first, never empty.
    images: FxHashMap<u32, Vec<ProcessImage>>,
    /// The most weight that can have been added since the last count.
    added: usize,
    memory: MemoryLimit,
}

impl Tracker {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            memory,
            ..Self::default()
        }
    }

    pub fn image(&self, pid: u32, time: u64) -> Option<&ProcessImage> {
        self.images
            .get(&pid)?
            .iter()
            .rev()
            .find(|image| image.since <= time)
    }

    pub fn latest(&self, pid: u32) -> Option<&ProcessImage> {
        self.images.get(&pid)?.last()
    }

    /// The image that was running at `time`, if it still is and its mappings can be trusted.
    pub fn current(&self, pid: u32, time: u64) -> Option<&ProcessImage> {
        self.latest(pid)
            .filter(|image| image.since <= time && image.doubted.is_none())
    }

    fn latest_mut(&mut self, pid: u32) -> Option<&mut ProcessImage> {
        self.images.get_mut(&pid)?.last_mut()
    }

    pub fn note_stack(&mut self, pid: u32, time: u64, start_stack: u64) {
        if let Some(image) = self.latest_mut(pid).filter(|image| image.since <= time) {
            image.start_stack = start_stack;
        }
    }

    pub(super) fn note_shared_code(&mut self, pid: u32, addresses: Range<u64>) {
        if let Some(image) = self.latest_mut(pid) {
            image.shared_code = addresses;
        }
    }

    pub fn count(&self) -> usize {
        self.images.len()
    }

    /// Of the latest image of each process.
    pub fn mapping_count(&self) -> usize {
        let latest = self.images.values().filter_map(|images| images.last());
        latest.map(|image| image.space.count()).sum()
    }

    /// A process, its parent, and so on, as far as they are known.
    pub fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> {
        const FURTHEST: usize = 8;
        let parent = |&pid: &u32| {
            self.latest(pid)
                .map(|image| image.parent)
                .filter(|&id| id != 0)
        };
        std::iter::successors(Some(pid), parent).take(FURTHEST)
    }

    /// The programs that a process is remembered to have run, its parent's first.
    pub fn programs_of(&self, pid: u32) -> impl Iterator<Item = FileId> {
        let parent = self.latest(pid).map(|image| image.parent);
        let images = self.images.get(&pid).into_iter().flatten();
        (images.filter(move |image| Some(image.parent) == parent)).filter_map(|image| image.exe)
    }

    /// The processes that map a file, those that are still running first.
    pub fn mappers(&self, file: FileId) -> impl Iterator<Item = u32> {
        [true, false].into_iter().flat_map(move |running| {
            let maps = move |image: &ProcessImage| {
                (image.life == Life::Running) == running && image.space.files().any(|id| id == file)
            };
            let found = self
                .images
                .iter()
                .filter(move |(_, images)| images.iter().any(maps));
            found.map(|(&pid, _)| pid)
        })
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.images
            .values()
            .flatten()
            .flat_map(|image| image.space.files().chain(image.exe))
    }

    /// The program of each process, with the size of each of its mappings.
    pub fn programs(&self) -> impl Iterator<Item = (FileId, u64)> {
        let latest = self.images.values().filter_map(|images| images.last());
        latest.flat_map(|image| {
            let mappings = image.space.at(u64::MAX).into_iter();
            let sizes = mappings.map(|it| (it.place.file(), it.end - it.start));
            sizes.filter(|(file, _)| Some(*file) == image.exe)
        })
    }

    pub fn fork(&mut self, time: u64, pid: u32, parent: u32) -> Option<Change> {
        let inherited = self.image(parent, time).map(|image| ProcessImage {
            exe: image.exe,
            space: image.space.fork(),
            shared_code: image.shared_code.clone(),
            has_start: image.has_start,
            doubted: image.doubted,
            ..ProcessImage::default()
        });
        let child = ProcessImage {
            since: time,
            parent,
            ..inherited.unwrap_or_default()
        };
        self.begin(pid, child)
    }

    pub fn exec(&mut self, time: u64, pid: u32) -> Option<Change> {
        let image = ProcessImage {
            since: time,
            parent: self.latest(pid).map_or(0, |image| image.parent),
            has_start: true,
            ..ProcessImage::default()
        };
        self.begin(pid, image)
    }

    /// Takes a reading of `/proc` as the truth from `since` on.
    pub fn found(
        &mut self,
        since: u64,
        pid: u32,
        parent: u32,
        exe: Option<FileId>,
        mappings: &[Mapping],
    ) {
        let mut image = ProcessImage {
            since,
            parent,
            exe,
            has_start: true,
            life: self.latest(pid).map_or(Life::Running, |image| image.life),
            ..ProcessImage::default()
        };
        for &mapping in mappings {
            image.space.map(since, mapping);
        }
        self.begin(pid, image);
    }

    pub fn map(&mut self, time: u64, pid: u32, mapping: Mapping) -> Option<Change> {
        if self.latest(pid).is_none() {
            self.begin(pid, ProcessImage::default());
        }
        let image = self.latest_mut(pid)?;
        if image.space.is_full() {
            // Many of them may be unmapped by now, which only `/proc` can tell.
            image.doubted.get_or_insert(time);
            return Some(Change::Process(pid));
        }
        // Exec maps the program before its interpreter, and after a stack that is executable.
        let is_file = |file| file != FileId::ANONYMOUS;
        if image.has_start && image.exe.is_none() && !image.space.files().any(is_file) {
            image.exe = Some(mapping.place.file()).filter(|&file| is_file(file));
        }
        let before = image.weight();
        let is_changed = image.space.map(time, mapping);
        self.added += image.weight().saturating_sub(before);
        is_changed.then_some(Change::Process(pid))
    }

    pub fn exit(&mut self, pid: u32) -> Option<Change> {
        self.latest_mut(pid)?.life = Life::Exiting;
        Some(Change::Process(pid))
    }

    pub fn gap(&mut self, since: u64) -> Option<Change> {
        for image in self.images.values_mut().flatten() {
            image.doubted = Some(image.doubted.map_or(since, |earlier| earlier.min(since)));
        }
        Some(Change::All)
    }

    /// A file has changed in place: what runs from now on is the new content, but in `spared`.
    pub fn renew(&mut self, old: FileId, new: FileId, spared: &[u32]) {
        let latest = (self.images.iter_mut())
            .filter(|(pid, _)| !spared.contains(pid))
            .filter_map(|(_, images)| images.last_mut());
        for image in latest.filter(|image| image.life == Life::Running) {
            image.space.renew(old, new);
            image.exe = image.exe.map(|exe| if exe == old { new } else { exe });
        }
    }

    /// Forgets all that ended before `sealed`. No record says that a process's last thread has
    /// gone, so `is_running` is asked about those whose first has, or whose exit may be lost.
    pub fn release(&mut self, sealed: u64, now: u64, is_running: impl Fn(u32) -> bool) {
        self.images.retain(|&pid, images| {
            drop_ended(images, sealed);
            images
                .iter_mut()
                .for_each(|image| image.space.forget_before(sealed));
            images.last_mut().is_some_and(|latest| match latest.life {
                Life::Gone(time) => time >= sealed,
                Life::Running if latest.is_whole_at(now) => true,
                Life::Running | Life::Exiting => {
                    if !is_running(pid) {
                        latest.life = Life::Gone(now);
                    }
                    true
                }
            })
        });
    }

    fn begin(&mut self, pid: u32, image: ProcessImage) -> Option<Change> {
        self.added += image.weight();
        if self.added >= self.memory.share(MAX_WEIGHT) / 4 {
            self.added = 0;
            self.shed();
        }
        self.images
            .entry(pid)
            .or_insert_with(|| Vec::with_capacity(1))
            .push(image);
        Some(Change::Process(pid))
    }

    /// Their copied stacks were resolved long ago, so this costs their samples a label at most.
    fn shed(&mut self) {
        let ended = self.images.values().flat_map(|images| {
            let is_running = images.last().is_some_and(|i| i.life == Life::Running);
            &images[..images.len() - usize::from(is_running)]
        });
        let mut ended: Vec<_> = ended.map(|image| (image.since, image.weight())).collect();
        if ended.iter().map(|(_, weight)| weight).sum::<usize>() > self.memory.share(MAX_WEIGHT) {
            ended.sort_unstable();
            let (mut middle, mut kept) = (0, 0);
            while let Some((since, weight)) = ended
                .pop()
                .filter(|_| kept < self.memory.share(MAX_WEIGHT) / 2)
            {
                (middle, kept) = (since, kept + weight);
            }
            self.images.retain(|_, images| {
                drop_ended(images, middle);
                images
                    .last()
                    .is_some_and(|image| image.life == Life::Running || image.since >= middle)
            });
        }
    }
}

/// Drops the images that another had followed before `time`.
fn drop_ended(images: &mut Vec<ProcessImage>, time: u64) {
    let running = images.iter().rposition(|image| image.since < time);
    images.drain(..running.unwrap_or(0));
}

/// The kernel's copy of some mappings is out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Process(u32),
    All,
}

#[cfg(test)]
mod tests;
