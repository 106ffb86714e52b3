//! One SQLite file of windows or roll-ups.
//!
//! Only a file that is being appended to is in WAL mode. The others can be read without creating
//! anything beside them, and so on a full disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};

use super::extent::{WindowExtent, nanoseconds};
use super::format::{Damage, StoredBlock, StoredTimeline};
use super::omissions::Omissions;
use crate::private;
use crate::profile::{Event, Header};

/// SQLite's `user_version`. Files are never rewritten, so every release reads all earlier versions.
pub const VERSION: u32 = 2;
/// SQLite's `application_id`.
const MAGIC: [u8; 4] = *b"prof";

/// Whether an error lies in the file's contents, and not in the state of the system.
pub fn is_damage(error: &anyhow::Error) -> bool {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    match error.downcast_ref::<rusqlite::Error>() {
        Some(rusqlite::Error::SqliteFailure(failure, _)) => {
            matches!(failure.code, DatabaseCorrupt | NotADatabase | Unknown)
        }
        Some(_) => true,
        None => error.is::<Damage>() || error.is::<serde_json::Error>(),
    }
}

/// Reads the schema version without SQLite, which might write to a newer release's file. Call it
/// only while the file is not open: closing any descriptor drops all of a process's locks on it.
pub fn version(path: &Path) -> Result<u32> {
    let mut header = [0; 72];
    match File::open(path)?.read_exact(&mut header) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Damage("it is cut short"))?,
        read => read?,
    }
    let version = u32::from_be_bytes([header[60], header[61], header[62], header[63]]);
    let ours = header.starts_with(b"SQLite format 3\0") && header[68..] == MAGIC && version > 0;
    ensure!(ours, Damage("its header is not ours"));
    Ok(version)
}

/// A stored window, without its samples.
pub struct WindowRow {
    pub segment: i64,
    pub event: String,
    pub extent: WindowExtent,
}

/// A stored roll-up, without its samples.
pub struct Rollup {
    pub event: String,
    pub extent: WindowExtent,
    pub omissions: Omissions,
}

pub struct Database(Connection);

impl Database {
    pub fn read(path: &Path) -> Result<Self> {
        let file = Self::write(path)?;
        file.0.execute_batch("PRAGMA query_only = ON")?;
        Ok(file)
    }

    /// SQLite usually keeps the index of its log in a mapped file. On a full disk, a write to that
    /// can end the process with SIGBUS. `unix-excl` keeps it on the heap, but only if the file is
    /// opened for writing, and then no other process can open the file.
    pub fn write(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags_and_vfs(path, flags, c"unix-excl")?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.execute_batch("PRAGMA cache_size = -128; PRAGMA synchronous = NORMAL")?;
        Ok(Self(connection))
    }

    /// The file appears with its schema and what `fill` adds, or not at all.
    pub fn create(path: &Path, fill: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let draft = path.with_extension("draft");
        let make = || {
            // SQLite gives its own files beside a database the mode of that database.
            let file = private::file().truncate(true).open(&draft)?;
            let database = Self::write(&draft)?;
            database.0.execute_batch(&format!(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
                 PRAGMA application_id = {}; PRAGMA user_version = {VERSION}; {}",
                i32::from_be_bytes(MAGIC),
                include_str!("schema.sql"),
            ))?;
            fill(&database)?;
            drop(database);
            file.sync_all()?;
            Ok(fs::rename(&draft, path)?)
        };
        make().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// From here on a commit is a plain write, which outlives the process. Only a checkpoint,
    /// once the log has about `log_bytes`, waits for the disk.
    pub fn start_log(&self, log_bytes: u64) -> Result<()> {
        Ok(self.0.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = {};
             PRAGMA journal_size_limit = {log_bytes}",
            log_bytes / 4096,
        ))?)
    }

    /// From here on a commit waits for the disk, and so outlives a power cut.
    pub fn sync_commits(&self) -> Result<()> {
        Ok(self.0.execute_batch("PRAGMA synchronous = FULL")?)
    }

    /// Fails at once while a query has the file open.
    pub fn end_log(&self) -> Result<()> {
        self.0.busy_timeout(Duration::ZERO)?;
        Ok(self.0.execute_batch("PRAGMA journal_mode = DELETE")?)
    }

    /// It replaces what a commit that seemed to fail may have left under this number.
    pub fn add_window(
        &self,
        segment: i64,
        extent: &WindowExtent,
        header: &Header,
        block: &StoredBlock,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.0.prepare_cached(sql)?.execute(params![
            extent.first,
            segment,
            header.event.name(),
            extent.start,
            nanoseconds(header.duration.as_nanos() as i128),
            header.period as i64,
            extent.count,
            serde_json::to_string(&header.ledger)?,
            block.labels,
            block.stacks,
            block.samples,
        ])?;
        Ok(())
    }

    pub fn add_rollup(&self, rollup: &Rollup, header: &Header, block: &StoredBlock) -> Result<()> {
        let (extent, omissions) = (&rollup.extent, &rollup.omissions);
        self.0.execute(
            "INSERT OR REPLACE INTO rollups VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                extent.first,
                extent.last,
                rollup.event,
                extent.start,
                extent.last_start,
                extent.until,
                nanoseconds(header.duration.as_nanos() as i128),
                header.period as i64,
                extent.count,
                serde_json::to_string(&header.ledger)?,
                serde_json::to_string(&omissions.keys)?,
                omissions.callers_below as i64,
                omissions.stacks_below as i64,
                block.labels,
                block.stacks,
                block.samples,
            ],
        )?;
        Ok(())
    }

    pub fn add_timeline(
        &self,
        event: &Event,
        partial_keys: &BTreeSet<String>,
        timeline: &StoredTimeline,
    ) -> Result<()> {
        let keys = serde_json::to_string(partial_keys)?;
        let row = params![event.name(), keys, timeline.labels, timeline.windows];
        (self.0).execute("INSERT INTO timelines VALUES (?, ?, ?, ?)", row)?;
        Ok(())
    }

    /// With the labels that it lacks.
    pub fn timeline(&self, event: &Event) -> Result<Option<(BTreeSet<String>, StoredTimeline)>> {
        if self.version()? == 1 {
            return Ok(None);
        }
        let sql = "SELECT partial_keys, labels, windows FROM timelines WHERE event = ?";
        let row = self.0.query_one(sql, [event.name()], |row| row.try_into());
        let read = |(keys, labels, windows): (String, _, _)| {
            let timeline = StoredTimeline { labels, windows };
            Ok((serde_json::from_str(&keys)?, timeline))
        };
        row.optional()?.map(read).transpose()
    }

    pub fn version(&self) -> Result<u32> {
        Ok((self.0).query_one("PRAGMA user_version", [], |row| row.get(0))?)
    }

    /// The windows from number `first` to `last`, in order.
    pub fn windows(&self, first: i64, last: i64) -> Result<Vec<WindowRow>> {
        let mut select = self.0.prepare(
            "SELECT number, segment, event, start, duration, count FROM windows
             WHERE number BETWEEN ? AND ? ORDER BY number",
        )?;
        let mut windows = Vec::new();
        let mut rows = select.query([first, last])?;
        while let Some(row) = rows.next()? {
            let extent = WindowExtent::window(row.get(0)?, row.get(3)?, row.get(4)?, row.get(5)?);
            let expected = first + windows.len() as i64;
            ensure!(extent.first == expected, Damage("a window is missing"));
            windows.push(WindowRow {
                segment: row.get(1)?,
                event: row.get(2)?,
                extent,
            });
        }
        Ok(windows)
    }

    /// Whether one of the windows up to number `last` has this header.
    pub fn has_window(&self, header: &Header, last: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM windows
                   WHERE number <= ? AND start = ? AND duration = ? AND event = ? AND ledger = ?";
        Ok(self.0.prepare(sql)?.exists(params![
            last,
            nanoseconds(header.start.as_nanosecond()),
            nanoseconds(header.duration.as_nanos() as i128),
            header.event.name(),
            serde_json::to_string(&header.ledger)?,
        ])?)
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        let sql = "SELECT event FROM windows UNION SELECT event FROM rollups";
        let event = |row: &Row| Ok(Event::named(&row.get::<_, String>(0)?));
        self.0.prepare(sql)?.query_and_then([], event)?.collect()
    }

    pub fn rollups(&self) -> Result<Vec<Rollup>> {
        let mut select = self.0.prepare(
            "SELECT event, first, last, start, last_start, until, count,
                    partial_keys, callers_below, stacks_below FROM rollups",
        )?;
        let rollup = |row: &Row| {
            let mut omissions = Omissions::default();
            omissions.keys = serde_json::from_str(&row.get::<_, String>(7)?)?;
            omissions.callers_below = row.get::<_, i64>(8)? as u64;
            omissions.stacks_below = row.get::<_, i64>(9)? as u64;
            let extent = WindowExtent {
                first: row.get(1)?,
                last: row.get(2)?,
                start: row.get(3)?,
                last_start: row.get(4)?,
                until: row.get(5)?,
                count: row.get(6)?,
            };
            Ok(Rollup {
                event: row.get(0)?,
                extent,
                omissions,
            })
        };
        select.query_and_then([], rollup)?.collect()
    }

    pub fn window(
        &self,
        number: i64,
        event: &Event,
        with_stacks: bool,
    ) -> Result<(Header, StoredBlock)> {
        self.block("windows WHERE number = ?1", &[&number], event, with_stacks)
    }

    pub fn rollup(
        &self,
        first: i64,
        event: &Event,
        with_stacks: bool,
    ) -> Result<(Header, StoredBlock)> {
        let from = "rollups WHERE first = ?1 AND event = ?2";
        self.block(from, &[&first, &event.name()], event, with_stacks)
    }

    /// One short read for each block, so that a long query never holds up a checkpoint.
    fn block(
        &self,
        from: &str,
        key: &[&dyn rusqlite::ToSql],
        event: &Event,
        with_stacks: bool,
    ) -> Result<(Header, StoredBlock)> {
        let stacks = match with_stacks {
            true => "stacks, samples",
            false => "x'', x''",
        };
        let sql = format!("SELECT start, duration, period, ledger, labels, {stacks} FROM {from}");
        let mut select = self.0.prepare_cached(&sql)?;
        let mut rows = select.query(key)?;
        let row = rows
            .next()?
            .ok_or(Damage("a window or roll-up is missing"))?;
        let header = Header {
            event: event.clone(),
            start: Timestamp::from_nanosecond(row.get::<_, i64>(0)?.into())?,
            duration: Duration::from_nanos(row.get::<_, i64>(1)? as u64),
            period: row.get::<_, i64>(2)? as u64,
            ledger: serde_json::from_str(&row.get::<_, String>(3)?)?,
            thinning: 0,
        };
        let block = StoredBlock {
            labels: row.get(4)?,
            stacks: row.get(5)?,
            samples: row.get(6)?,
        };
        Ok((header, block))
    }
}
