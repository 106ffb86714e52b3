//! The files that one child holds, each with the debug files that were found for it.
//!
//! The daemon decides which those are, so a new child is brought up to date simply by opening a
//! file again.

use std::fs::{File, Metadata};
use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use lru::LruCache;
use rustix::process::{Resource, getrlimit};

use super::connection::{Connection, Failure};
use super::debuginfod::Fetcher;
use super::protocol::{Description, MAX_DESCRIPTORS, Request, Role};
use super::{Source, answer, hex, search};
use crate::profile::Module;
use crate::stall::{self, Stalled};

/// How many files a child can hold. Each takes at most six of its descriptors, and it needs a few
/// for itself.
fn most_open_files() -> usize {
    let ceiling = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    ceiling.min(MAX_DESCRIPTORS).saturating_sub(16) as usize / 6
}

/// What the child has told us of a file that it holds.
#[derive(Clone)]
pub struct Opened {
    pub module: Arc<Module>,
    pub length: u64,
    pub has_dwarf: bool,
    /// Its debug file came from debuginfod.
    pub downloaded: bool,
    pub flaw: Option<Arc<str>>,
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
    rested: bool,
}

impl Session {
    pub fn start(cpu_time: Duration) -> Result<Self> {
        Ok(Self {
            connection: Connection::start(cpu_time)?,
            open: LruCache::unbounded(),
            rested: true,
        })
    }

    /// Has the child open a file, with the best debug files to be had.
    pub fn open(
        &mut self,
        source: &Source,
        identities: &mut LruCache<u32, Identity>,
        mut fetcher: Option<&mut Fetcher>,
    ) -> Result<Opened> {
        let id = source.id;
        self.rested = false;
        if let Some(opened) = self.open.get(&id) {
            return Ok(opened.clone());
        }
        if self.open.len() >= most_open_files()
            && let Some((id, _)) = self.open.pop_lru()
        {
            self.connection.tell(&Request::Close { id })?;
        }
        let file = Arc::clone(&source.file);
        let device = stall::device_of(&file);
        let metadata = stall::guard(device, move || file.metadata()).ok_or(Stalled)??;
        let file = Some(source.file.as_fd());
        let mut known = answer::description(self.connection.ask(&Request::Open { id }, file)?)?;
        let build_id = known.build_id.clone();
        let identity = Identity::of(&metadata, &build_id);
        let unchanged = *identities.get_or_insert(id, || identity.clone()) == identity;
        if !unchanged {
            self.connection.tell(&Request::Close { id })?;
        }
        ensure!(unchanged, "the file changed after it was mapped");

        let mut holder = source.path.to_path_buf();
        let mut flaw = known
            .is_damaged
            .then(|| "it is truncated or corrupt".into());
        if !known.has_dwarf {
            for (path, file) in search::files(source, search::debug_paths(&source.path, &known)) {
                match self.attach(id, Role::Debug, file, &mut known)? {
                    Ok(()) if known.has_dwarf => {
                        holder = path;
                        break;
                    }
                    Err(why) if flaw.is_none() => {
                        flaw = Some(format!("{} is ignored: {why:#}", path.display()).into());
                    }
                    _ => {}
                }
            }
        }
        let downloaded = !known.has_dwarf
            && self.attach_download(id, Role::Debug, &build_id, &mut fetcher, &mut known)?;

        if let Some(link) = known.shared_link.clone() {
            for (_, file) in search::files(source, search::shared_paths(&holder, &link)) {
                if self.attach(id, Role::Shared, file, &mut known)?.is_ok() {
                    break;
                }
            }
            if known.shared_link.is_some() {
                self.attach_download(id, Role::Shared, &link.build_id, &mut fetcher, &mut known)?;
            }
        }

        if stall::is_stalled(device) {
            // A debug file may have been passed over.
            self.connection.tell(&Request::Close { id })?;
            return Err(Stalled.into());
        }

        let opened = Opened {
            module: Arc::new(Module {
                path: source.path.to_string_lossy().into(),
                build_id: hex(&build_id).into(),
            }),
            length: metadata.len(),
            has_dwarf: known.has_dwarf,
            downloaded,
            flaw: flaw.filter(|_| !known.has_dwarf),
        };
        self.open.put(id, opened.clone());
        Ok(opened)
    }

    pub fn held(&self, id: u32) -> Option<&Opened> {
        self.open.peek(&id)
    }

    pub fn close(&mut self, id: u32) -> Result<()> {
        match self.open.pop(&id) {
            Some(_) => self.connection.tell(&Request::Close { id }),
            None => Ok(()),
        }
    }

    /// Lets the child give back memory, unless no file was used since the last time.
    pub fn rest(&mut self) -> Result<()> {
        if mem::replace(&mut self.rested, true) {
            return Ok(());
        }
        self.connection.tell(&Request::Rest)
    }

    /// Offers a candidate, and says why it was not taken, if so. The outer error is the child's end.
    fn attach(
        &mut self,
        id: u32,
        role: Role,
        file: Result<File>,
        known: &mut Description,
    ) -> Result<Result<()>> {
        let request = Request::Attach { id, role };
        let reply = file.and_then(|file| self.connection.ask(&request, Some(file.as_fd())));
        if reply.is_err() && failure_in(&reply).is_none() {
            return Ok(reply.map(drop));
        }
        *known = answer::description(reply?)?;
        Ok(Ok(()))
    }

    /// Offers what debuginfod has delivered for a build id, or else orders it.
    fn attach_download(
        &mut self,
        id: u32,
        role: Role,
        build_id: &[u8],
        fetcher: &mut Option<&mut Fetcher>,
        known: &mut Description,
    ) -> Result<bool> {
        let Some(fetcher) = fetcher else {
            return Ok(false);
        };
        let Some(file) = fetcher.get_or_order(id, build_id) else {
            return Ok(false);
        };
        let attached = self.attach(id, role, Ok(file), known)?.is_ok();
        if !attached {
            fetcher.reject(build_id);
        }
        Ok(attached)
    }
}

/// Why the child is of no more use, if that is the error.
pub fn failure_in<T>(result: &Result<T>) -> Option<Failure> {
    result.as_ref().err()?.downcast_ref().copied()
}
