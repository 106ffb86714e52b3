//! The symbols that name stored frames: one SQLite file for each build id.
//!
//! A file appears whole or not at all. Queries look up single rows, so no table is ever in memory.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use lru::LruCache;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use crate::mutex::Mutex;
use crate::private;
use crate::profile::{Frame, Symbol};
use crate::query::{BuildOffset, LateNames, Matches, Query};

/// SQLite's `user_version`.
const VERSION: u32 = 1;
const SCHEMA: &str = "CREATE TABLE symbols \
                      (start INTEGER PRIMARY KEY, size INTEGER NOT NULL, name TEXT NOT NULL)";
const MAX_OPEN_BUILDS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// Where symbols came from, which decides what happens when there are too many.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// A user gave them, and may have no other copy. They are never deleted, and more are refused.
    Added,
    /// The daemon found them on the host. The oldest make room for new ones.
    Found,
}

pub struct SymbolTables {
    added: PathBuf,
    found: PathBuf,
    /// The most bytes in each of those folders.
    pub(super) limits: [u64; 2],
    writing: Mutex<()>,
}

impl SymbolTables {
    pub fn new(data_dir: &Path) -> Result<Self> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        let folder = std::path::absolute(data_dir.join("symbols"))?;
        Ok(Self {
            added: folder.join("added"),
            found: folder.join("found"),
            limits: [4 << 30, 512 << 20],
            writing: Mutex::default(),
        })
    }

    fn paths(&self, build_id: &str) -> [PathBuf; 2] {
        [&self.added, &self.found].map(|folder| folder.join(format!("{build_id}.db")))
    }

    pub fn has(&self, build_id: &str) -> bool {
        self.paths(build_id).iter().any(|path| path.exists())
    }

    /// It replaces the build's table unless that has more symbols.
    pub fn store(
        &self,
        provenance: Provenance,
        build_id: &str,
        symbols: &mut dyn Iterator<Item = Result<Symbol>>,
    ) -> Result<()> {
        let _alone = self.writing.lock();
        let folder = [&self.added, &self.found][provenance as usize];
        let path = &self.paths(build_id)[provenance as usize];
        let limit = self.limits[provenance as usize];
        // Under one name, so that what a crash leaves is replaced.
        let partial = folder.join("partial");
        let mut store = || {
            private::make_folder(folder)?;
            let file = File::create(&partial)?;
            let count = fill(&partial, symbols)?;
            let sql = "SELECT count(*) FROM symbols";
            let before = open(path).and_then(|old| Ok(old.query_one(sql, [], |row| row.get(0))?));
            if before.is_ok_and(|before: u32| before > count) {
                return Ok(());
            }
            let room = limit.saturating_sub(file.metadata()?.len());
            make_room(provenance, folder, [path, &partial], room)
                .with_context(|| format!("it may hold {}", ByteSize(limit).display().iec()))?;
            file.sync_all()?;
            fs::rename(&partial, path)?;
            anyhow::Ok(File::open(folder)?.sync_all()?)
        };
        let stored = store();
        let _ = fs::remove_file(&partial);
        stored.with_context(|| format!("cannot store the symbols in {}", folder.display()))
    }

    pub fn late_names(self: &Arc<Self>, wanted: &BTreeSet<BuildOffset>) -> LateNames {
        let mut lookup = NameLookup::new(self.clone());
        let named = |at: &BuildOffset| Some((at.clone(), lookup.name(at)?));
        LateNames {
            names: wanted.iter().filter_map(named).collect(),
            notes: lookup.notes(),
        }
    }
}

/// Returns the number of symbols.
fn fill(path: &Path, symbols: &mut dyn Iterator<Item = Result<Symbol>>) -> Result<u32> {
    let table = Connection::open(path)?;
    table.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -128;
         PRAGMA user_version = {VERSION}; {SCHEMA}; BEGIN"
    ))?;
    let (mut insert, mut count) = (table.prepare("INSERT INTO symbols VALUES (?, ?, ?)")?, 0);
    for symbol in symbols {
        let Symbol { offsets, name } = symbol?;
        insert.execute((offsets.start, offsets.end - offsets.start, name))?;
        count += 1;
    }
    table.execute_batch("COMMIT")?;
    Ok(count)
}

/// Leaves at most `room` bytes in the folder, beside the files that are `exempt`.
fn make_room(provenance: Provenance, folder: &Path, exempt: [&Path; 2], room: u64) -> Result<()> {
    let mut tables = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (metadata, path) = (entry.metadata()?, entry.path());
        if metadata.len() > 0 && !exempt.contains(&&*path) {
            tables.push((metadata.modified()?, metadata.len(), path));
        }
    }
    tables.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in tables.iter().rev() {
        total += bytes;
        if total > room {
            ensure!(
                provenance == Provenance::Found,
                "delete the files of build ids that you no longer need there"
            );
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let table = Connection::open_with_flags(path, flags)?;
    let version: u32 = table.query_one("PRAGMA user_version", [], |row| row.get(0))?;
    ensure!(version == VERSION, "its format is not this release's");
    table.execute_batch("PRAGMA cache_size = -64; BEGIN")?;
    Ok(table)
}

fn name_at(table: &Connection, offset: u32) -> Result<Option<String>> {
    let sql = "SELECT name FROM (SELECT * FROM symbols WHERE start <= ?1 \
               ORDER BY start DESC LIMIT 1) WHERE ?1 < start + size";
    let mut select = table.prepare_cached(sql)?;
    Ok(select.query_one([offset], |row| row.get(0)).optional()?)
}

/// Looks up names for the length of one query.
pub struct NameLookup {
    tables: Arc<SymbolTables>,
    /// The files of each build that has been met, less those that cannot be read.
    paths: HashMap<Arc<str>, Vec<PathBuf>>,
    open: LruCache<PathBuf, Connection>,
    has_failed: bool,
}

impl NameLookup {
    pub fn new(tables: Arc<SymbolTables>) -> Self {
        Self {
            tables,
            paths: HashMap::new(),
            open: LruCache::sparse(MAX_OPEN_BUILDS),
            has_failed: false,
        }
    }

    /// [`Query::matches`], for the frame as an answer would name it.
    pub fn matches(&mut self, query: &Query, frame: &Frame) -> Matches {
        let name = BuildOffset::of(frame).and_then(|at| self.name(&at));
        let named = name.map(|name| frame.renamed(name));
        query.matches(named.as_ref().unwrap_or(frame))
    }

    fn name(&mut self, at: &BuildOffset) -> Option<Arc<str>> {
        let present = || {
            let paths = self.tables.paths(&at.build_id).into_iter();
            paths.filter(|path| path.exists()).collect()
        };
        let known = self.paths.entry(at.build_id.clone());
        let mut name = None;
        known.or_insert_with(present).retain(|path| {
            let table = self.open.try_get_or_insert_ref(path, || open(path));
            match table.and_then(|table| name_at(table, at.offset)) {
                Ok(found) => name = name.take().or(found),
                Err(error) => {
                    let path = path.display();
                    tracing::warn!("cannot read {path}, so add its debug file again: {error}");
                    self.has_failed = true;
                    return false;
                }
            }
            true
        });
        name.map(Arc::from)
    }

    /// The notes give no build id, because that could reveal another user's program.
    pub fn notes(&self) -> Vec<String> {
        let note = "Some symbols that were added cannot be read; the daemon's log says which.";
        Vec::from_iter(self.has_failed.then(|| note.to_owned()))
    }
}
