//! The files that one child holds, each with the debug files that were found for it.
//!
//! The daemon decides which those are, so a new child is brought up to date simply by opening a
//! file again.

use std::fs::Metadata;
use std::mem;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use lru::LruCache;
use rustix::process::{Resource, getrlimit};

use super::answer;
use super::attach::Attacher;
use super::connection::{Connection, failure_in};
use super::debuginfod::Fetcher;
use super::protocol::{Content, MAX_DESCRIPTORS, MAX_SPLIT_UNITS, Request, Role};
use super::search::{self, Candidate};
use super::spelling::hex;
use crate::budget::MemoryLimit;
use crate::handle::MappedFile;
use crate::profile::Module;
use crate::stall::{self, Device, Stalled};

/// How many files a child can hold. Each takes at most six of its descriptors, and it needs a few
/// for itself and for split DWARF.
fn most_open_files() -> usize {
    let ceiling = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    (ceiling.min(MAX_DESCRIPTORS) as usize).saturating_sub(16 + MAX_SPLIT_UNITS) / 6
}

/// What the child has told us of a file that it holds.
#[derive(Clone)]
pub struct Opened {
    pub module: Arc<Module>,
    pub metadata: Metadata,
    pub has_dwarf: bool,
    /// The file with its DWARF, if that may be split.
    pub skeletons: Option<Arc<Path>>,
    /// A better debug file may be here, where nothing answered.
    pub passed_over: Option<Device>,
    /// The file system to blame if a request about it hangs.
    suspect: Option<Device>,
    /// Its debug file came from debuginfod.
    pub downloaded: bool,
    pub flaw: Option<Arc<str>>,
    /// Where a package would install the debug file that it lacks.
    pub awaited: Option<PathBuf>,
    /// Whether it has DWARF, and any shared DWARF that this refers to.
    pub has_all_dwarf: bool,
    /// `None` until it is asked for, and `Some(None)` if it cannot be trusted.
    content: Option<Option<Content>>,
}

impl Opened {
    /// What it held, if that has been asked for and can be told.
    pub fn content(&self) -> Option<Content> {
        self.content.flatten()
    }

    /// Whether the debug file that it lacked has been installed since.
    pub fn has_new_debug_file(&self, file: &MappedFile) -> bool {
        self.awaited.clone().is_some_and(|path| {
            search::files(file.root.as_ref(), &self.metadata, vec![path])
                .any(|it| matches!(it, Candidate::Found(..)))
        })
    }
}

/// What a file was when it was first opened. A child that opens it later cannot know that.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    length: u64,
    build_id: Vec<u8>,
    /// Only without a build id, so that a `touch` does no harm.
    modified: Option<SystemTime>,
}

impl Identity {
    fn of(metadata: &Metadata, build_id: &[u8]) -> Self {
        Self {
            length: metadata.len(),
            build_id: build_id.to_vec(),
            modified: metadata.modified().ok().filter(|_| build_id.is_empty()),
        }
    }
}

/// A running child, and the files it holds.
pub struct Session {
    pub connection: Connection,
    open: LruCache<u32, Opened>,
    rested: Instant,
}

impl Session {
    pub fn start(cpu_time: Duration, memory: MemoryLimit) -> Result<Self> {
        Ok(Self {
            connection: Connection::start(cpu_time, memory)?,
            open: LruCache::unbounded(),
            rested: Instant::now(),
        })
    }

    /// Has the child open a file, with the best debug files to be had.
    pub fn open(
        &mut self,
        source: &MappedFile,
        identities: &mut LruCache<u32, Identity>,
        mut fetcher: Option<&mut Fetcher>,
    ) -> Result<Opened> {
        let id = source.id;
        if let Some(opened) = self.open.get(&id) {
            if opened.passed_over.is_none_or(stall::is_stalled) {
                self.connection.suspect = opened.suspect;
                return Ok(opened.clone());
            }
            self.close(id)?;
        }
        if self.open.len() >= most_open_files()
            && let Some((&id, _)) = self.open.peek_lru()
        {
            self.close(id)?;
        }
        let file = Arc::clone(&source.file);
        let device = stall::device_of(&file);
        let metadata = stall::guard(device, move || file.metadata()).ok_or(Stalled)??;
        let file = Some(source.file.as_fd());
        self.connection.suspect = Some(device).filter(|&device| stall::may_hang(device));
        let known = answer::description(self.connection.ask(&Request::Open { id }, file)?)?;
        let build_id = known.build_id.clone();
        let identity = Identity::of(&metadata, &build_id);
        let unchanged = *identities.get_or_insert(id, || identity.clone()) == identity;
        if !unchanged {
            self.connection.ask(&Request::Close { id }, None)?;
        }
        ensure!(unchanged, "the file changed after it was mapped");

        let mut attacher = Attacher::new(&mut self.connection, source, &metadata);
        attacher.flaw = (known.is_damaged).then(|| "it is truncated or corrupt".into());
        attacher.known = known;
        let mut holder = Arc::clone(&source.path);
        if !attacher.known.has_dwarf {
            let paths = search::debug_paths(&source.path, &attacher.known);
            holder = attacher
                .search(Role::Debug, paths)?
                .map_or(holder, Arc::from);
        }
        let downloaded = !attacher.known.has_dwarf
            && attacher.download(Role::Debug, &build_id, fetcher.as_deref_mut())?;
        if let Some(link) = attacher.known.shared_link.clone()
            && (attacher.search(Role::Shared, search::shared_paths(&holder, &link))?).is_none()
        {
            attacher.download(Role::Shared, &link.build_id, fetcher)?;
        }

        let known = attacher.known;
        let is_complete = known.has_dwarf && known.shared_link.is_none();
        let opened = Opened {
            module: Arc::new(Module {
                path: source.path.to_string_lossy().into(),
                build_id: hex(&build_id).into(),
            }),
            has_dwarf: known.has_dwarf,
            skeletons: known.may_be_split.then_some(holder),
            passed_over: attacher.passed_over.filter(|_| !is_complete),
            suspect: attacher.connection.suspect,
            downloaded,
            flaw: attacher.flaw.filter(|_| !known.has_dwarf).map(Arc::from),
            awaited: (search::build_id_path(&build_id))
                .filter(|_| !known.has_dwarf && !attacher.has_found),
            has_all_dwarf: is_complete,
            // A server may give other bytes at each read.
            content: (attacher.connection.suspect)
                .filter(|&device| stall::has_server(device))
                .map(|_| None),
            metadata,
        };
        self.open.put(id, opened.clone());
        Ok(opened)
    }

    /// What an open file held when this was first called, if that can be told.
    pub fn content(&mut self, id: u32) -> Result<Option<Content>> {
        let Some(opened) = self.open.peek_mut(&id) else {
            return Ok(None);
        };
        if opened.content.is_none() {
            let reply = self.connection.ask(&Request::Identify { id }, None);
            opened.content = Some(match reply {
                // The parts that an answer needs may still be readable.
                Err(_) if failure_in(&reply).is_none() => None,
                reply => answer::content(reply?)?,
            });
        }
        Ok(opened.content())
    }

    /// Ends the child, and keeps what it has told of its files.
    pub fn end(self) -> impl Iterator<Item = (u32, Opened)> {
        (self.open.into_iter()).filter(|(_, opened)| opened.passed_over.is_none())
    }

    pub fn held(&self, id: u32) -> Option<&Opened> {
        self.open.peek(&id)
    }

    pub fn close(&mut self, id: u32) -> Result<()> {
        if let Some(opened) = self.open.pop(&id) {
            self.connection.suspect = opened.suspect;
            self.connection.ask(&Request::Close { id }, None)?;
        }
        Ok(())
    }

    /// Lets the child give back memory, unless it has had no work since the last time.
    pub fn rest(&mut self) -> Result<()> {
        if mem::replace(&mut self.rested, Instant::now()) > self.connection.last_worked {
            return Ok(());
        }
        self.connection.tell(&Request::Rest)
    }
}
