//! Reads stacks and frames by their ids, and keeps them for later queries.
//!
//! Ids are spread evenly over their tables, so looking up some thousands costs as much as reading a
//! whole day's. What an id stands for never changes, so nothing that is kept goes stale.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::connection::SqlConnection;
use super::{ids, sql};
use crate::mutex::Mutex;
use crate::profile::{Frame, Line, Module};

/// Past this, all is forgotten.
const MAX_BYTES: usize = 256 << 20;
/// What an allocation and its entry in a table take beside its content.
const OVERHEAD_BYTES: usize = 64;

/// Callers: their path and, if positions are wanted, their id. One answer has only one kind.
pub type Chain = (u64, Option<u64>);
/// The ids of each chain's frames, root first.
pub type Chains = FxHashMap<Chain, Arc<[u64]>>;

/// The columns of a frame from `kind` to `lines`.
pub type FrameRow = (u8, String, String, u64, Vec<String>, Vec<String>, Vec<u32>);

#[derive(Clone)]
pub struct StoredFrame {
    pub frame: Arc<Frame>,
    /// As [`ids::function_of`] gives it, and its id.
    pub function: Arc<Frame>,
    pub function_id: u64,
}

#[derive(Default)]
pub struct LookupCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    chains: Chains,
    frames: FxHashMap<u64, StoredFrame>,
    /// These three let frames share their parts.
    functions: FxHashMap<u64, Arc<Frame>>,
    modules: HashSet<Arc<Module>>,
    texts: HashSet<Arc<str>>,
    bytes: usize,
}

impl LookupCache {
    /// `days` is a condition from [`sql::days`].
    pub fn chains(
        &self,
        connection: &SqlConnection,
        days: &str,
        wanted: &[Chain],
    ) -> Result<Chains> {
        let (mut found, missing) = split(&self.0.lock().chains, wanted);
        let read = read_chains(connection, days, &missing)?;
        let mut kept = self.0.lock();
        for (&chain, frames) in &read {
            kept.make_room(OVERHEAD_BYTES + size_of_val(&**frames));
            kept.chains.insert(chain, frames.clone());
        }
        found.extend(read);
        Ok(found)
    }

    pub fn frames(
        &self,
        connection: &SqlConnection,
        days: &str,
        wanted: &[u64],
    ) -> Result<FxHashMap<u64, StoredFrame>> {
        let (mut found, missing) = split(&self.0.lock().frames, wanted);
        for ids in missing.chunks(sql::IDS_AT_ONCE) {
            let sql = format!(
                "SELECT id, any(kind), any(module), any(build_id), any(file_offset), any(names), \
                 any(files), any(lines), max(start_lines) FROM profiler.frames \
                 WHERE {days} AND {} GROUP BY id",
                sql::among_ids("id", ids)
            );
            connection.each(&sql, None, |(id, row, start_lines): (_, _, Vec<u32>)| {
                let mut frame = frame(row);
                for (line, start_line) in frame.lines.iter_mut().zip(start_lines) {
                    line.start_line = start_line;
                }
                found.insert(id, self.0.lock().add(id, frame));
            })?;
        }
        Ok(found)
    }
}

/// What is kept of the wanted, and what is missing.
fn split<K: Copy + Eq + std::hash::Hash, V: Clone>(
    kept: &FxHashMap<K, V>,
    wanted: &[K],
) -> (FxHashMap<K, V>, Vec<K>) {
    let found = wanted
        .iter()
        .filter_map(|&key| Some((key, kept.get(&key)?.clone())));
    let found = FxHashMap::from_iter(found);
    let missing = wanted.iter().filter(|key| !found.contains_key(key));
    let missing = missing.copied().collect();
    (found, missing)
}

impl Kept {
    fn make_room(&mut self, bytes: usize) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
    }

    fn add(&mut self, id: u64, mut frame: Frame) -> StoredFrame {
        self.make_room(2 * OVERHEAD_BYTES + size_of::<Frame>() + size_of_val(&*frame.lines));
        for line in &mut frame.lines {
            for text in [&mut line.function, &mut line.file] {
                let bytes = text.len();
                self.bytes += share(&mut self.texts, text) * (OVERHEAD_BYTES + bytes);
            }
        }
        if let Some(module) = &mut frame.module {
            let bytes = module.path.len() + module.build_id.len();
            self.bytes += share(&mut self.modules, module) * (3 * OVERHEAD_BYTES + bytes);
        }
        let mut stored = StoredFrame::of(frame);
        let known = self.functions.entry(stored.function_id);
        stored.function = known.or_insert(stored.function).clone();
        self.frames.insert(id, stored.clone());
        stored
    }
}

/// Replaces `own` by its equal in `all`, or adds it there. Returns how many were added.
fn share<T: Eq + std::hash::Hash + ?Sized>(all: &mut HashSet<Arc<T>>, own: &mut Arc<T>) -> usize {
    match all.get(own) {
        Some(known) => {
            *own = known.clone();
            0
        }
        None => usize::from(all.insert(own.clone())),
    }
}

impl StoredFrame {
    pub fn of(frame: Frame) -> Self {
        let function = ids::function_of(&frame);
        Self {
            function_id: ids::of_frame(&function),
            function: Arc::new(function),
            frame: Arc::new(frame),
        }
    }
}

/// Without positions, any stack with a path stands for it.
pub fn read_chains(connection: &SqlConnection, days: &str, wanted: &[Chain]) -> Result<Chains> {
    let mut chains = Chains::default();
    for wanted in wanted.chunks(sql::IDS_AT_ONCE) {
        let exact = Vec::from_iter(wanted.iter().filter_map(|&(_, id)| id));
        let paths = distinct(wanted.iter().map(|&(path, _)| path));
        let mut conditions = vec![days.to_owned(), sql::among_ids("path", &paths)];
        let has_positions = !exact.is_empty();
        conditions.extend(has_positions.then(|| sql::among_ids("id", &exact)));
        let (id, key) = match has_positions {
            true => ("id", "path, id"),
            false => ("any(id)", "path"),
        };
        let sql = format!(
            "SELECT path, {id}, any(frames) FROM profiler.stacks WHERE {} GROUP BY {key}",
            conditions.join(" AND ")
        );
        connection.each(&sql, None, |(path, id, frames): (u64, u64, Vec<u64>)| {
            chains.insert((path, has_positions.then_some(id)), frames.into());
        })?;
    }
    Ok(chains)
}

pub fn frame((kind, path, build_id, offset, names, files, lines): FrameRow) -> Frame {
    if names.is_empty() {
        return unknown();
    }
    let line = |(at, name): (usize, String)| Line {
        function: name.into(),
        file: files.get(at).map_or("", String::as_str).into(),
        line: lines.get(at).copied().unwrap_or(0),
        start_line: 0,
    };
    let has_module = !path.is_empty() || !build_id.is_empty();
    let (path, build_id) = (path.into(), build_id.into());
    Frame {
        kind: ids::kind_of(kind),
        module: has_module.then(|| Arc::new(Module { path, build_id })),
        offset,
        lines: names.into_iter().enumerate().map(line).collect(),
    }
}

pub fn unknown() -> Frame {
    Frame::marker("[unknown]")
}

pub fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
