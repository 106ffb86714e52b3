//! The inspector's questions, as the daemon asks them.
//!
//! The client decides which files the child holds, so a new child is brought up to date simply by
//! opening a file again. A file is blamed for a child's death only if it had that child to itself.

use std::fs::{File, Metadata};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use lru::LruCache;
use profiler_common::page::Row;
use profiler_common::thread_labels::Layout;

use super::connection::{Connection, Failure};
use super::debuginfod::{Debuginfod, Fetcher};
use super::protocol::{Description, MAX_BATCH, MAX_TEXT, Request, Role};
use super::{Depth, Found, Names, Python, Source, answer, hex, search};
use crate::profile::{Frame, FrameKind, Module};
use crate::stall::{self, Stalled};

/// Each takes at most six of the child's 256 descriptors.
const MAX_OPEN_FILES: usize = 40;
/// What the child may spend on one request.
const CPU_TIME: Duration = Duration::from_secs(10);
const MAX_IDENTITIES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_BLAMED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Rules,
    Names(Depth),
    Find,
    Labels,
    Python,
}

/// What the child has told us of a file that it holds.
#[derive(Clone)]
struct Opened {
    module: Arc<Module>,
    length: u64,
    has_dwarf: bool,
    /// Its debug file came from debuginfod.
    downloaded: bool,
    flaw: Option<Arc<str>>,
}

/// What a file was when it was first opened. A child that opens it later cannot know that.
#[derive(Clone, PartialEq, Eq)]
struct Identity {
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
struct Session {
    connection: Connection,
    open: LruCache<u32, Opened>,
    rested: bool,
}

/// Answers questions about files, through a child that starts on first use. Calls block.
pub struct Inspector {
    session: Option<Session>,
    fetcher: Option<Fetcher>,
    /// Questions that cost a child, and so are not asked twice.
    blamed: LruCache<(u32, Question), Failure>,
    identities: LruCache<u32, Identity>,
    restarts: u64,
    pub(super) cpu_time: Duration,
}

impl Inspector {
    pub fn new(debuginfod: Option<Debuginfod>) -> Self {
        Self {
            session: None,
            fetcher: debuginfod.map(Fetcher::new),
            blamed: LruCache::sparse(MAX_BLAMED),
            identities: LruCache::sparse(MAX_IDENTITIES),
            restarts: 0,
            cpu_time: CPU_TIME,
        }
    }

    /// Keeps one request from taking most of what `cores` allow in a minute.
    #[must_use]
    pub fn within(mut self, cores: Option<f64>) -> Self {
        if let Some(cores) = cores {
            self.cpu_time = CPU_TIME.min(Duration::from_secs_f64((50.0 * cores).max(1.0)));
        }
        self
    }

    /// The rows of each page, in the order asked.
    pub fn rules(&mut self, source: &Source, pages: &[u32]) -> Result<Vec<Vec<Row>>> {
        self.inquire(source, Question::Rules, |connection, _| {
            in_batches(pages, |pages| {
                let request = Request::Rules {
                    id: source.id,
                    pages: pages.to_vec(),
                };
                Ok(answer::pages(connection.ask(&request, None)?, pages.len())?)
            })
        })
    }

    /// A frame for each file offset. Without offsets, no symbol is read.
    ///
    /// [`Depth::Dwarf`] fails where the DWARF is too large; [`Depth::Symbols`] still works then.
    pub fn names(&mut self, source: &Source, offsets: &[u32], depth: Depth) -> Result<Names> {
        let held = self.session.as_ref().and_then(|s| s.open.peek(&source.id));
        let mut downloaded = held.is_some_and(|opened| opened.downloaded);
        let names = self.inquire(source, Question::Names(depth), |connection, opened| {
            downloaded = opened.downloaded;
            Ok(Names {
                frames: ask_frames(connection, source.id, &opened.module, offsets, depth)?,
                module: opened.module.clone(),
                deeper: opened.has_dwarf,
                flaw: opened.flaw.clone(),
            })
        });
        if names.is_err() && depth == Depth::Dwarf && downloaded {
            // No inspector without debuginfod has seen the symbols of that debug file.
            return self.names(source, offsets, Depth::Symbols);
        }
        names
    }

    /// Where calls of `function` begin. The name may be mangled or not, and may have a C++
    /// function's parameters or a symbol's `@VERSION`.
    ///
    /// Fails for an IFUNC, and if too many functions have the name.
    pub fn find(&mut self, source: &Source, function: &str) -> Result<Found> {
        ensure!(
            (1..=MAX_TEXT).contains(&function.len()),
            "a function's name has 1 to {MAX_TEXT} bytes"
        );
        let request = Request::Find {
            id: source.id,
            function: function.into(),
        };
        self.inquire(source, Question::Find, |connection, opened| {
            Ok(answer::found(
                connection.ask(&request, None)?,
                opened.length,
            )?)
        })
    }

    /// Where a program or a library keeps the labels of its threads, if it has any.
    pub fn labels(&mut self, source: &Source) -> Result<Option<Layout>> {
        let request = Request::Labels { id: source.id };
        self.inquire(source, Question::Labels, |connection, _| {
            Ok(answer::layout(connection.ask(&request, None)?)?)
        })
    }

    pub fn python(&mut self, source: &Source) -> Result<Python> {
        let request = Request::Python { id: source.id };
        self.inquire(source, Question::Python, |connection, _| {
            Ok(answer::python(connection.ask(&request, None)?)?)
        })
    }

    /// Makes the child drop every descriptor and mapping of a file.
    pub fn forget(&mut self, id: u32) {
        if let Some(fetcher) = &mut self.fetcher {
            fetcher.forget(id);
        }
        self.identities.pop(&id);
        self.close(id);
    }

    /// Lets the child give back memory. It costs nothing if nothing was asked since the last call.
    pub fn rest(&mut self) {
        if let Some(session) = self.session.as_mut().filter(|session| !session.rested) {
            session.rested = true;
            self.tell(&Request::Rest);
        }
    }

    /// Ends the child. The next question starts another.
    pub fn release(&mut self) {
        self.session = None;
    }

    /// How many children have failed.
    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    /// Whether a download is under way, as of the last call of [`Self::fetched`].
    pub fn is_fetching(&self) -> bool {
        self.fetcher
            .as_ref()
            .is_some_and(|fetcher| fetcher.under_way() > 0)
    }

    /// Gives downloads `pause` to go on, and says whether they are worth waiting for any longer.
    pub fn wait(&mut self, pause: Duration) -> bool {
        self.fetcher
            .as_mut()
            .is_some_and(|fetcher| fetcher.wait(pause))
    }

    /// The files for which debuginfod has delivered since the last call.
    pub fn fetched(&mut self) -> Vec<u32> {
        let ids = self.fetcher.as_mut().map_or(Vec::new(), Fetcher::arrived);
        for &id in &ids {
            self.close(id);
        }
        ids
    }

    fn close(&mut self, id: u32) {
        if let Some(session) = &mut self.session
            && session.open.pop(&id).is_some()
        {
            self.tell(&Request::Close { id });
        }
    }

    fn tell(&mut self, request: &Request) {
        if let Some(session) = &mut self.session
            && session.connection.tell(request).is_err()
        {
            self.abandon();
        }
    }

    fn abandon(&mut self) {
        self.session = None;
        self.restarts += 1;
    }

    /// Runs `ask` against a child that holds the file; twice, if a used child dies of it.
    fn inquire<T>(
        &mut self,
        source: &Source,
        question: Question,
        mut ask: impl FnMut(&mut Connection, &Opened) -> Result<T>,
    ) -> Result<T> {
        if let Some(&failure) = self.blamed.get(&(source.id, question)) {
            return Err(failure.into());
        }
        loop {
            let used = self.session.is_some();
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(Session::start(self.cpu_time)?),
            };
            session.rested = false;
            let result = session
                .open(source, &mut self.identities, self.fetcher.as_mut())
                .and_then(|opened| ask(&mut session.connection, &opened));
            let Some(failure) = failure_in(&result) else {
                return result;
            };
            self.abandon();
            if !(used && failure.may_be_inherited()) {
                if !failure.is_from_outside() {
                    self.blamed.put((source.id, question), failure);
                }
                return result;
            }
        }
    }
}

#[cfg(test)]
impl Inspector {
    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        Some(&mut self.session.as_mut()?.connection)
    }

    pub(super) fn downloads_under_way(&self) -> usize {
        self.fetcher.as_ref().map_or(0, Fetcher::under_way)
    }
}

impl Session {
    fn start(cpu_time: Duration) -> Result<Self> {
        Ok(Self {
            connection: Connection::start(cpu_time)?,
            open: LruCache::unbounded(),
            rested: true,
        })
    }

    /// Has the child open a file, with the best debug files to be had.
    fn open(
        &mut self,
        source: &Source,
        identities: &mut LruCache<u32, Identity>,
        mut fetcher: Option<&mut Fetcher>,
    ) -> Result<Opened> {
        let id = source.id;
        if let Some(opened) = self.open.get(&id) {
            return Ok(opened.clone());
        }
        if self.open.len() >= MAX_OPEN_FILES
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

/// Whether a question that failed with this error may well succeed later.
pub fn may_pass(error: &anyhow::Error) -> bool {
    error.is::<Stalled>() || (error.downcast_ref().copied()).is_some_and(Failure::is_from_outside)
}

fn failure_in<T>(result: &Result<T>) -> Option<Failure> {
    result.as_ref().err()?.downcast_ref().copied()
}

fn ask_frames(
    connection: &mut Connection,
    id: u32,
    module: &Arc<Module>,
    offsets: &[u32],
    depth: Depth,
) -> Result<Vec<Frame>> {
    // In order of address, each part of the DWARF is read for one batch only.
    let mut sorted = offsets.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let lines = in_batches(&sorted, |offsets| {
        let request = Request::Names {
            id,
            offsets: offsets.to_vec(),
            depth,
        };
        let reply = connection.ask(&request, None)?;
        Ok(answer::frames(reply, offsets.len(), module.base_name())?)
    })?;
    let frame = |&offset: &u32| Frame {
        kind: FrameKind::User,
        module: Some(module.clone()),
        offset: offset.into(),
        lines: lines[sorted.partition_point(|&other| other < offset)].clone(),
    };
    Ok(offsets.iter().map(frame).collect())
}

/// Asks until every item has its answer. `ask` answers the first few, and at least one.
fn in_batches<T>(items: &[u32], mut ask: impl FnMut(&[u32]) -> Result<Vec<T>>) -> Result<Vec<T>> {
    let mut answers = Vec::with_capacity(items.len());
    while answers.len() < items.len() {
        let rest = &items[answers.len()..];
        answers.extend(ask(&rest[..rest.len().min(MAX_BATCH)])?);
    }
    Ok(answers)
}
