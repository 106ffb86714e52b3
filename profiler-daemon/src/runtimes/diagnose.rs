//! What a running process lacks for its frames to be named.

use profiler_common::FileId;

use super::files::{may_hold_runtime, unreadable};
use super::interface::Library;
use super::list::RUNTIMES;
use crate::handle::{self, MappedFile};
use crate::inspect::Inspector;
use crate::kernel::host::Diagnostic;
use crate::process::procfs;

/// Blocks.
pub fn diagnose(pid: u32) -> Vec<Diagnostic> {
    let mut maps = procfs::read(pid, pid).map_or(Vec::new(), |process| process.maps);
    maps.retain(|map| may_hold_runtime(&map.path, map.end - map.start));
    // The first part of a file gives its origin. Bundled code may be mapped anywhere.
    maps.sort_by_key(|map| (map.inode.device, map.inode.number, map.offset));
    maps.dedup_by_key(|map| (map.inode.device, map.inode.number));
    let (mut inspector, mut diagnostics) = (Inspector::new(None), Vec::new());
    let mut libraries = RUNTIMES.each_ref().map(|_| None);
    for (map, id) in maps.iter().zip(0..) {
        let mut recognise = || {
            let mapped = handle::of_mapping(map.tid, map.start..map.end);
            let source = MappedFile {
                id,
                file: mapped.and_then(handle::open_if_regular).ok()?.into(),
                path: map.path.as_path().into(),
                root: None,
            };
            inspector.runtime(&source).ok()?
        };
        match recognise() {
            Some((runtime, Err(why))) => diagnostics.extend(unreadable(runtime, &map.path, &why)),
            Some((runtime, Ok(words))) if runtime < RUNTIMES.len() => {
                let (origin, words) = (map.start.wrapping_sub(map.offset), words.into());
                libraries[runtime] = Some(Library {
                    file: FileId(id),
                    origin,
                    words,
                });
            }
            _ => {}
        }
    }
    let has_runtime = libraries.iter().any(Option::is_some);
    for (runtime, library) in RUNTIMES.iter().zip(&libraries) {
        // What is said of generated code in general would only mislead for a known runtime.
        if library.is_some() || (runtime.library.is_none() && !has_runtime) {
            diagnostics.extend((runtime.diagnose)(pid, library.as_ref()));
        }
    }
    diagnostics
}
