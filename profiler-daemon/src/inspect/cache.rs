//! Keeps the inspectors' answers in the data folder, by the content that they are about.
//!
//! It is only a cache. Each answer has a checksum, and whatever cannot be read or written is thrown
//! away. There are two files: when the newer has half of the room, it replaces the older. An answer
//! that is found in the older is copied to the newer, so what is in use stays.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OptionalExtension};

use super::protocol::{Content, Depth};
use crate::mutex::Mutex;

const NEWER: &str = "newer.db";
const OLDER: &str = "older.db";
/// Without a journal, a crash can damage a file. That costs less than writing everything twice.
const SETUP: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA cache_size = 32;
    CREATE TABLE IF NOT EXISTS answers (id INTEGER PRIMARY KEY, last INTEGER, checksum BLOB, bytes BLOB)";
/// How long the cache is left alone after it has failed twice, as on a full disk.
const PAUSE: Duration = Duration::from_mins(1);
/// What SQLite may take beyond the bytes of an answer, as it splits pages.
const SLACK_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy)]
pub enum EntryKind {
    /// By page.
    Rules,
    /// By offset.
    Names(Depth),
}

/// An answer that holds for a range of pages or offsets.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub first: u32,
    pub last: u32,
    pub bytes: Vec<u8>,
}

pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
    /// Another build of the daemon may answer differently, so its answers are not ours.
    build: Vec<u8>,
    state: Mutex<CacheState>,
}

#[derive(Default)]
struct CacheState {
    files: Option<CacheFiles>,
    paused_until: Option<Instant>,
    last_failure: Option<Instant>,
}

struct CacheFiles {
    newer: Connection,
    older: Connection,
    /// The newer file has at most this many. Asking SQLite costs more than storing an answer.
    most_bytes: u64,
}

/// Leads to the answers of one kind about one content.
struct CacheKey([u8; 32]);

impl CacheKey {
    /// Keys may share their ids. Their checksums then tell them apart.
    fn id(&self, number: u32) -> i64 {
        i64::from(i32::from_le_bytes(std::array::from_fn(|at| self.0[at]))) << 32
            | i64::from(number)
    }

    fn checksum(&self, entry: &Entry) -> [u8; 16] {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        hasher.update(bytemuck::bytes_of(&[entry.first, entry.last]));
        let hash = hasher.update(&entry.bytes).finalize();
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

impl Cache {
    /// Touches no file until it is used.
    pub fn new(folder: &Path, max_bytes: u64) -> Result<Self> {
        let program = fs::metadata("/proc/self/exe")?;
        let version = env!("CARGO_PKG_VERSION");
        Ok(Self {
            // SQLite would take a relative path that starts with `file:` for a URI.
            folder: std::path::absolute(folder)?,
            max_bytes,
            build: format!("{version} {} {}", program.len(), program.mtime()).into(),
            state: Mutex::default(),
        })
    }

    /// The entry that covers a page or an offset.
    pub fn get(&self, content: &Content, kind: EntryKind, number: u32) -> Option<Entry> {
        let key = self.key(content, kind);
        let found = self.with_files(|files| {
            if let Some(entry) = select(&files.newer, &key, number)? {
                return Ok(Some(entry));
            }
            let entry = select(&files.older, &key, number)?;
            (entry.iter()).try_for_each(|entry| self.insert(files, &key, entry))?;
            Ok(entry)
        });
        found.flatten()
    }

    pub fn put(&self, content: &Content, kind: EntryKind, entries: &[Entry]) {
        let key = self.key(content, kind);
        self.with_files(|files| (entries.iter()).try_for_each(|it| self.insert(files, &key, it)));
    }

    /// Writes out what has been put.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        // If they have been deleted, they are made anew.
        state.files.take_if(|_| !self.folder.join(NEWER).exists());
        if let Some(Err(error)) = state.files.as_ref().map(|files| commit(&files.newer)) {
            state.files = None;
            self.fail(&mut state, &error.into());
        }
    }

    fn key(&self, content: &Content, kind: EntryKind) -> CacheKey {
        let kind = match kind {
            EntryKind::Rules => 0,
            EntryKind::Names(depth) => 1 + depth as u8,
        };
        CacheKey(blake3::keyed_hash(content, &[&self.build[..], &[kind]].concat()).into())
    }

    fn with_files<T>(&self, work: impl FnOnce(&mut CacheFiles) -> Result<T>) -> Option<T> {
        let mut state = self.state.lock();
        if state.paused_until.is_some_and(|end| Instant::now() < end) {
            return None;
        }
        let files = state.files.take().map_or_else(|| self.open(), Ok);
        match files.and_then(|mut files| Ok((work(&mut files)?, files))) {
            Ok((result, files)) => {
                state.files = Some(files);
                Some(result)
            }
            Err(error) => {
                self.fail(&mut state, &error);
                None
            }
        }
    }

    fn open(&self) -> Result<CacheFiles> {
        crate::private::make_folder(&self.folder)?;
        let open = |name| {
            let file = Connection::open(self.folder.join(name))?;
            file.execute_batch(SETUP)?;
            anyhow::Ok(file)
        };
        let (newer, older) = (open(NEWER)?, open(OLDER)?);
        let most_bytes = bytes(&newer)?;
        let is_within = most_bytes + bytes(&older)? <= self.max_bytes;
        ensure!(is_within, "it is larger than its limit");
        Ok(CacheFiles {
            newer,
            older,
            most_bytes,
        })
    }

    /// Starts afresh, which mends damage. If that did not help the last time, it pauses first.
    fn fail(&self, state: &mut CacheState, error: &anyhow::Error) {
        tracing::debug!("the cache of symbols is emptied: {error:#}");
        for name in [NEWER, OLDER] {
            let _ = fs::remove_file(self.folder.join(name));
        }
        let before = state.last_failure.replace(Instant::now());
        let is_again = before.is_some_and(|it| it.elapsed() < 2 * PAUSE);
        state.paused_until = is_again.then(|| Instant::now() + PAUSE);
    }

    fn insert(&self, files: &mut CacheFiles, key: &CacheKey, entry: &Entry) -> Result<()> {
        let (needed, room) = (entry.bytes.len() as u64 + SLACK_BYTES, self.max_bytes / 2);
        if needed > room / 2 {
            return Ok(());
        }
        if files.most_bytes + needed > room {
            files.most_bytes = bytes(&files.newer)?;
        }
        if files.most_bytes + needed > room {
            commit(&files.newer)?;
            // Each holds a lock on its file until it is closed.
            files.newer = Connection::open_in_memory()?;
            files.older = Connection::open_in_memory()?;
            fs::rename(self.folder.join(NEWER), self.folder.join(OLDER))?;
            *files = self.open()?;
        }
        files.most_bytes += needed;
        if files.newer.is_autocommit() {
            files.newer.execute_batch("BEGIN")?;
        }
        let mut insert =
            (files.newer).prepare_cached("REPLACE INTO answers VALUES (?, ?, ?, ?)")?;
        let checksum = key.checksum(entry);
        insert.execute((key.id(entry.first), entry.last, checksum, &entry.bytes))?;
        Ok(())
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}

fn select(file: &Connection, key: &CacheKey, number: u32) -> Result<Option<Entry>> {
    let mut select = file.prepare_cached(
        "SELECT id, last, checksum, bytes FROM answers \
         WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
    )?;
    let found = select.query_row((key.id(0), key.id(number)), |row| {
        let entry = Entry {
            first: row.get::<_, i64>(0)? as u32,
            last: row.get(1)?,
            bytes: row.get(3)?,
        };
        let is_right = (entry.first..=entry.last).contains(&number)
            && row.get::<_, [u8; 16]>(2)? == key.checksum(&entry);
        Ok(is_right.then_some(entry))
    });
    Ok(found.optional()?.flatten())
}

fn bytes(file: &Connection) -> Result<u64> {
    const PAGE_BYTES: u64 = 4096;
    let mut count = file.prepare_cached("PRAGMA page_count")?;
    Ok(u64::from(count.query_row((), |row| row.get::<_, u32>(0))?) * PAGE_BYTES)
}

fn commit(file: &Connection) -> rusqlite::Result<()> {
    match file.is_autocommit() {
        true => Ok(()),
        false => file.execute_batch("COMMIT"),
    }
}
