//! Finds the generated code that is read-only, whose rules can be derived from a copy. Such code may
//! keep no frame pointer, as LLVM's does not. It cannot change without a new record of its mapping.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use profiler_common::tables::Mapping;
use profiler_common::{FileId, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::side_band::Map;
use crate::process::{CODE_OFFSET, Files, procfs};
use crate::rate_limiter::RateLimiter;

/// What lies past any of these limits is walked by frame pointer.
const MAX_REGION_BYTES: u64 = 4 << 20;
const MAX_REGIONS: usize = 2048;
const MAX_COPIES: usize = 16_384;
/// Each region can add two mappings, and the kernel's table has room for 8,192.
const MAX_MAPPINGS: usize = 8192 - 2 * MAX_REGIONS;
/// How often one process gets rules for code that has taken the place of other code.
const REWRITES: RateLimiter = RateLimiter::new(32, Duration::from_secs(1));
/// A sample that was under way when its code was replaced is in one of the next windows.
const SEALS_OF_GRACE: u8 = 2;

struct Region {
    end: u64,
    since: u64,
    is_rewritten: bool,
    file: Option<FileId>,
}

struct ProcessRegions {
    /// By start. They do not overlap.
    regions: BTreeMap<u64, Region>,
    rewrites: RateLimiter,
}

struct CopiedRegion {
    /// Of its first byte, in generated code.
    place: Place,
    /// The last that has samples in it.
    window: u64,
    /// How many more seals it is kept for, once its region is gone.
    seals_left: Option<u8>,
}

#[derive(Default)]
pub struct Regions {
    /// By slot, from the first sample on.
    processes: FxHashMap<u16, ProcessRegions>,
    copies: FxHashMap<FileId, CopiedRegion>,
    /// Those whose regions have gone, until [`Files`] is told.
    retired: Vec<FileId>,
    unneeded: Vec<FileId>,
    /// The processes with rewritten code that has no rules yet. They are prepared again after a seal.
    put_off: FxHashSet<u32>,
    /// The processes whose mappings must be prepared again.
    changed: Vec<u32>,
}

fn is_read_only_code(map: &Map) -> bool {
    let name = map.path.as_os_str().as_encoded_bytes();
    let is_special = name.starts_with(b"[") && !name.starts_with(b"[anon:");
    map.inode.number == 0
        && !is_special
        && !map.is_writable
        && map.end - map.start <= MAX_REGION_BYTES
}

impl Regions {
    /// Takes the record of a mapping of generated code.
    pub fn on_side_band(&mut self, slot: u16, time: u64, map: &Map) {
        let Some(ProcessRegions { regions, .. }) = self.processes.get_mut(&slot) else {
            return;
        };
        let (mut is_rewritten, mut had_file) = (false, false);
        while let Some((&start, old)) = regions.range(..map.end).next_back()
            && old.end > map.start
        {
            retire(&mut self.copies, &mut self.retired, old);
            had_file |= old.file.is_some();
            regions.remove(&start);
            is_rewritten = true;
        }
        let is_region = is_read_only_code(map);
        if is_region {
            regions.insert(map.start, Region::new(map, time, is_rewritten));
        }
        if had_file || is_region && !is_rewritten {
            self.changed.push(map.pid);
        } else if is_region {
            // The kernel's table has no outdated rules, and some compilers rewrite all the time.
            self.put_off.insert(map.pid);
        }
        if regions.len() > MAX_REGIONS {
            // Many of them may be unmapped by now, which only `/proc` can tell.
            self.forget(slot);
        }
    }

    /// Its regions are read anew at its next sample.
    pub fn forget(&mut self, slot: u16) {
        let regions = self.processes.remove(&slot).map(|it| it.regions);
        for region in regions.unwrap_or_default().values() {
            retire(&mut self.copies, &mut self.retired, region);
        }
    }

    /// Gives the regions among a process's mappings of this time their places in copies.
    pub fn prepare(
        &mut self,
        (slot, pid, time): (u16, u32, u64),
        mappings: &mut Vec<Mapping>,
        files: &mut Files,
    ) {
        let process = (self.processes.entry(slot)).or_insert_with(|| ProcessRegions::read(pid));
        if process.regions.is_empty() || mappings.len() > MAX_MAPPINGS {
            return;
        }
        for mut rest in std::mem::take(mappings) {
            let before = process.regions.range(..=rest.start).next_back();
            let first = before.map_or(rest.start, |(&start, _)| start);
            let is_fileless = rest.place.file().is_fileless();
            let overlapping = process.regions.range_mut(first..rest.end);
            for (&start, region) in overlapping.take_while(|_| is_fileless) {
                if region.end <= rest.start || time < region.since {
                    continue;
                }
                if region.file.is_none()
                    && self.copies.len() < MAX_COPIES
                    && (!region.is_rewritten || process.rewrites.admits(Instant::now()))
                    && let Some(file) = files.add_code(pid, time, start..region.end)
                {
                    region.file = Some(file);
                    self.copies.insert(file, CopiedRegion::of(slot, start));
                    self.changed.extend(region.is_rewritten.then_some(pid));
                }
                let Some(file) = region.file else {
                    self.put_off.extend(region.is_rewritten.then_some(pid));
                    continue;
                };
                let copied = Mapping {
                    start,
                    end: region.end,
                    place: Place::new(file, CODE_OFFSET),
                };
                let end = region.end.min(rest.end);
                mappings.extend(rest.part(rest.start, start));
                mappings.extend(copied.part(start.max(rest.start), end));
                rest = rest
                    .part(end, rest.end)
                    .unwrap_or(Mapping { start: end, ..rest });
            }
            mappings.extend(rest.part(rest.start, rest.end));
        }
    }

    /// The place in generated code that a place in a copy stands for. Any other stays as it is.
    pub fn original(&self, place: Place) -> Place {
        let offset = place.offset().saturating_sub(CODE_OFFSET);
        (self.copies.get(&place.file())).map_or(place, |copy| copy.place.plus(offset.into()))
    }

    /// A window has a sample at this place.
    pub fn keep(&mut self, place: Place, window: u64) {
        if let Some(copy) = self.copies.get_mut(&place.file()) {
            copy.window = copy.window.max(window);
        }
    }

    pub fn release_window(&mut self, window: u64) {
        let over = self.copies.extract_if(|_, copy| {
            copy.seals_left = copy.seals_left.map(|left| left.saturating_sub(1));
            copy.seals_left == Some(0) && copy.window <= window
        });
        self.unneeded.extend(over.map(|(file, _)| file));
        self.changed.extend(self.put_off.drain());
    }

    /// Keeps the regions that have gone from being copied.
    pub fn report_retired(&mut self, files: &mut Files) {
        (self.retired.drain(..)).for_each(|file| files.retire_code(file));
    }

    /// Returns the processes whose mappings must be prepared again.
    pub fn work(&mut self, files: &mut Files) -> Vec<u32> {
        self.report_retired(files);
        (self.unneeded.drain(..)).for_each(|file| files.forget_code(file));
        std::mem::take(&mut self.changed)
    }
}

impl ProcessRegions {
    /// Room is left for new regions, or each would have the process read again.
    fn read(pid: u32) -> Self {
        let maps = procfs::maps(pid, procfs::live_thread(pid).unwrap_or(pid));
        let code = maps.iter().filter(|map| is_read_only_code(map));
        let regions = code.map(|map| (map.start, Region::new(map, 0, false)));
        Self {
            regions: regions.take(MAX_REGIONS * 3 / 4).collect(),
            rewrites: REWRITES,
        }
    }
}

impl Region {
    fn new(map: &Map, since: u64, is_rewritten: bool) -> Self {
        Self {
            end: map.end,
            since,
            is_rewritten,
            file: None,
        }
    }
}

impl CopiedRegion {
    fn of(slot: u16, start: u64) -> Self {
        Self {
            place: Place::generated(slot, start),
            window: 0,
            seals_left: None,
        }
    }
}

fn retire(
    copies: &mut FxHashMap<FileId, CopiedRegion>,
    retired: &mut Vec<FileId>,
    region: &Region,
) {
    retired.extend(region.file);
    if let Some(copy) = region.file.and_then(|file| copies.get_mut(&file)) {
        copy.seals_left = Some(SEALS_OF_GRACE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_rewrites_leave_the_table_alone_and_the_last_is_tried_after_a_seal() {
        // No process has such an id.
        const PID: u32 = 1 << 23;
        let (mut regions, mut files) = (Regions::default(), Files::new(8, Default::default()));
        let map = procfs::parse_map(PID, PID, b"1000-2000 r-xp 0 00:00 0").unwrap();
        let gets_copy = |regions: &mut Regions, files: &mut Files| {
            let mut mappings = vec![Mapping {
                start: map.start,
                end: map.end,
                place: Place::ANONYMOUS,
            }];
            regions.prepare((0, PID, 1), &mut mappings, files);
            mappings[0].place != Place::ANONYMOUS
        };
        assert!(!gets_copy(&mut regions, &mut files));
        let is_refused = (0..1000).any(|_| {
            regions.on_side_band(0, 1, &map);
            !gets_copy(&mut regions, &mut files)
        });
        assert!(is_refused);
        regions.work(&mut files);
        regions.release_window(0);
        assert_eq!(regions.work(&mut files), [PID]);

        (0..100).for_each(|_| regions.on_side_band(0, 1, &map));
        assert!(regions.work(&mut files).is_empty());
        regions.release_window(1);
        assert_eq!(regions.work(&mut files), [PID]);
    }
}
