//! Has an inspector name the methods in one process's assemblies.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::FxHashMap;

use crate::handle::MappedFile;
use crate::inspect::{IlPlace, may_pass};
use crate::process::DataMapping;
use crate::profile::Line;
use crate::rate_limiter::RateLimiter;
use crate::runtimes::managed::{JoinedInspector, SharedInspector};

const MAX_ASSEMBLIES: NonZero<usize> = NonZero::new(512).unwrap();
/// What a reader holds open during a question.
const MAX_OPEN_FILES: usize = 8;
/// A limit on searches for an assembly's file, since each reads the list of the process's mappings.
const SEARCHES: RateLimiter = RateLimiter::new(1024, Duration::from_millis(10));
/// About what a cached line takes.
const LINE_BYTES: usize = 384;

/// The address of an assembly, and its time stamp.
type AssemblyKey = (u64, u64);

struct KnownAssembly {
    id: u32,
    mapping: DataMapping,
}

pub struct Assemblies {
    pid: u32,
    inspector: Arc<JoinedInspector>,
    known: LruCache<AssemblyKey, KnownAssembly>,
    open: FxHashMap<u32, MappedFile>,
    lines: LruCache<(u32, IlPlace), Box<[Line]>>,
    searches: RateLimiter,
    has_asked: bool,
}

impl Assemblies {
    pub fn new(pid: u32, inspector: &SharedInspector) -> Self {
        Self {
            pid,
            inspector: inspector.join(),
            known: LruCache::sparse(MAX_ASSEMBLIES),
            open: FxHashMap::default(),
            lines: LruCache::unbounded(),
            searches: SEARCHES,
            has_asked: false,
        }
    }

    /// Nothing if a later try may succeed.
    pub fn lines(
        &mut self,
        assembly: AssemblyKey,
        row: u32,
        il_offset: Option<u32>,
    ) -> Option<Box<[Line]>> {
        let known = self.ask(assembly, row, il_offset);
        // An assembly that was unloaded may be back at the same address, from another file.
        known.or_else(|| {
            self.find(assembly)
                .and_then(|()| self.ask(assembly, row, il_offset))
        })
    }

    fn find(&mut self, assembly: AssemblyKey) -> Option<()> {
        self.searches.admits(Instant::now()).then_some(())?;
        let mapping = DataMapping::at(self.pid, assembly.0)?;
        let id = self.inspector.new_id();
        if let Some((_, old)) = self.known.push(assembly, KnownAssembly { id, mapping }) {
            self.inspector.lock().forget(old.id);
        }
        Some(())
    }

    fn ask(
        &mut self,
        assembly: AssemblyKey,
        row: u32,
        il_offset: Option<u32>,
    ) -> Option<Box<[Line]>> {
        let KnownAssembly { id, mapping } = self.known.get(&assembly)?;
        let assembly = mapping.offset.try_into().ok()?;
        let place = IlPlace {
            assembly,
            row,
            il_offset,
        };
        if let Some(lines) = self.lines.get(&(*id, place)) {
            return Some(lines.clone());
        }
        if !self.open.contains_key(id) {
            if self.open.len() >= MAX_OPEN_FILES {
                self.open.clear();
            }
            self.open.insert(*id, mapping.open(*id)?);
        }
        self.has_asked = true;
        let lines = match self.inspector.lock().method(self.open.get(id)?, place) {
            Ok(lines) => lines,
            Err(error) if may_pass(&error) => return None,
            Err(_) => [Line::function(format!(
                "[{}]",
                mapping.path.file_name()?.display()
            ))]
            .into(),
        };
        self.lines.put((*id, place), lines.clone());
        Some(lines)
    }

    /// Its cache may keep so many bytes.
    pub fn end_question(&mut self, cache_bytes: usize) {
        self.open.clear();
        while self.lines.len() > cache_bytes / LINE_BYTES {
            self.lines.pop_lru();
        }
        if std::mem::take(&mut self.has_asked) {
            self.inspector.lock().rest();
        }
    }
}

impl Drop for Assemblies {
    fn drop(&mut self) {
        for (_, assembly) in &self.known {
            self.inspector.lock().forget(assembly.id);
        }
    }
}
