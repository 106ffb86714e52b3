//! The inspector's questions, as the daemon asks them.
//!
//! A file is blamed for a child's death only if it had that child to itself.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lru::LruCache;
use profiler_common::allocations::Call;
use profiler_common::page::Row;
use profiler_common::thread_labels::Layout;
use rustc_hash::FxHashMap;

use super::answer::{self, Found};
use super::cache::Cache;
use super::connection::{Failure, failure_in};
use super::debuginfod::{Debuginfod, Fetcher};
use super::lookup::{Lookup, NotCached, Reads};
use super::protocol::{Depth, IlPlace, MAX_TEXT, Recognised, Request};
use super::session::{Identity, Opened, Session};
use crate::budget::MemoryLimit;
use crate::handle::MappedFile;
use crate::profile::{Frame, FrameKind, Line, Module};
use crate::stall::Stalled;

/// What the child may spend on one request.
const CPU_TIME: Duration = Duration::from_secs(10);
/// A child ends after this long without work. A new one may need a tenth of a second to catch up.
const IDLE_TIME: Duration = Duration::from_mins(3);
const MAX_IDENTITIES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_BLAMED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum QuestionKind {
    Rules,
    Names(Depth),
    Method,
    Find,
    Allocators,
    Labels,
    Runtime,
}

/// The names of some offsets in one file.
#[derive(Debug)]
pub struct Named {
    pub module: Arc<Module>,
    /// One for each offset, in the order asked.
    pub frames: Vec<Frame>,
    /// Whether no debug file could add to the DWARF that it has.
    pub has_all_dwarf: bool,
    /// Whether a package could bring its debug file.
    pub awaits_debug_file: bool,
    /// Whether [`Depth::Dwarf`] can say more.
    pub deeper: bool,
    /// Why the names are poorer than they could be, if the file or its debug file is at fault.
    pub flaw: Option<Arc<str>>,
}

/// Answers questions about files, through a child that starts on first use. Calls block.
pub struct Inspector {
    session: Option<Session>,
    /// The files of a child that ended for lack of work. The cache answers for them without another.
    remembered: FxHashMap<u32, Opened>,
    fetcher: Option<Fetcher>,
    cache: Option<Arc<Cache>>,
    reads: Arc<Reads>,
    /// Questions that cost a child, and so are not asked twice.
    blamed: LruCache<(u32, QuestionKind), Failure>,
    identities: LruCache<u32, Identity>,
    restarts: u64,
    memory: MemoryLimit,
    pub(super) cpu_time: Duration,
    pub(super) idle_time: Duration,
}

impl Inspector {
    pub fn new(debuginfod: Option<Debuginfod>) -> Self {
        Self {
            session: None,
            remembered: FxHashMap::default(),
            fetcher: debuginfod.map(Fetcher::new),
            cache: None,
            reads: Arc::default(),
            blamed: LruCache::sparse(MAX_BLAMED),
            identities: LruCache::sparse(MAX_IDENTITIES),
            restarts: 0,
            memory: MemoryLimit::default(),
            cpu_time: CPU_TIME,
            idle_time: IDLE_TIME,
        }
    }

    /// Keeps one request from taking most of what `cores` allow in a minute, and the child
    /// within its share of `memory`.
    #[must_use]
    pub fn within(mut self, cores: Option<f64>, memory: MemoryLimit) -> Self {
        self.memory = memory;
        if let Some(cores) = cores {
            self.cpu_time = CPU_TIME.min(Duration::from_secs_f64((50.0 * cores).max(1.0)));
        }
        self
    }

    /// Has it share its answers, and its counts, with other inspectors.
    #[must_use]
    pub fn sharing(mut self, cache: Option<Arc<Cache>>, reads: Arc<Reads>) -> Self {
        (self.cache, self.reads) = (cache, reads);
        self
    }

    /// The rows of each page, in the order asked.
    pub fn rules(&mut self, source: &MappedFile, pages: &[u32]) -> Result<Vec<Vec<Row>>> {
        self.inquire(source, QuestionKind::Rules, true, |it| it.rules(pages))
    }

    /// A frame for each file offset. Without offsets, no symbol is read, and a debug file that
    /// was missing is looked for again.
    ///
    /// [`Depth::Dwarf`] fails where the DWARF is too large; [`Depth::Symbols`] still works then.
    pub fn names(&mut self, source: &MappedFile, offsets: &[u32], depth: Depth) -> Result<Named> {
        let is_outdated = |opened: &Opened| offsets.is_empty() && opened.has_new_debug_file(source);
        if self.known(source.id).is_some_and(is_outdated) {
            self.close(source.id);
        }
        let mut downloaded = self
            .known(source.id)
            .is_some_and(|opened| opened.downloaded);
        // In order of address, each part of the DWARF is read for one batch only.
        let mut sorted = offsets.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let uses_cache = !offsets.is_empty();
        let names = self.inquire(source, QuestionKind::Names(depth), uses_cache, |lookup| {
            let opened = lookup.opened;
            downloaded = opened.downloaded;
            let is_waiting = opened.passed_over.is_some();
            ensure!(depth == Depth::Symbols || !is_waiting, Stalled);
            let (lines, is_deep) = lookup.lines(&sorted, depth)?;
            let frame = |&offset: &u32| Frame {
                kind: FrameKind::User,
                module: Some(opened.module.clone()),
                offset: offset.into(),
                lines: lines[sorted.partition_point(|&other| other < offset)].clone(),
            };
            Ok(Named {
                frames: offsets.iter().map(frame).collect(),
                module: opened.module.clone(),
                has_all_dwarf: opened.has_all_dwarf,
                awaits_debug_file: opened.awaited.is_some(),
                deeper: (opened.has_dwarf && !is_deep) || is_waiting,
                flaw: opened.flaw.clone(),
            })
        });
        if names.is_err() && depth == Depth::Dwarf && downloaded {
            // No inspector without debuginfod has seen the symbols of that debug file.
            return self.names(source, offsets, Depth::Symbols);
        }
        names
    }

    /// The name and the line of a place in a .NET method.
    pub fn method(&mut self, source: &MappedFile, place: IlPlace) -> Result<Box<[Line]>> {
        let request = Request::Method {
            id: source.id,
            place,
        };
        self.inquire(source, QuestionKind::Method, false, |it| {
            let blocks = answer::blocks(it.ask(&request)?)?;
            let (mut lines, _) = answer::lines(&blocks.bytes, &[0], it.opened.module.base_name())?;
            Ok(lines.pop().ok_or(Failure::Malformed)?)
        })
    }

    /// Where calls of `function` begin. The name may be mangled or not, and may have a C++
    /// function's parameters or a symbol's `@VERSION`.
    ///
    /// Fails for an IFUNC, and if too many functions have the name.
    pub fn find(&mut self, source: &MappedFile, function: &str) -> Result<Found> {
        ensure!(
            (1..=MAX_TEXT).contains(&function.len()),
            "a function's name has 1 to {MAX_TEXT} bytes"
        );
        let request = Request::Find {
            id: source.id,
            function: function.into(),
        };
        self.inquire(source, QuestionKind::Find, false, |it| {
            let reply = it.ask(&request)?;
            Ok(answer::found(reply, it.opened.metadata.len())?)
        })
    }

    /// Where `heap` and `alloc` must put their probes, if it has an allocator.
    pub fn allocators(&mut self, source: &MappedFile) -> Result<Vec<(u64, Call)>> {
        let request = Request::Allocators { id: source.id };
        self.inquire(source, QuestionKind::Allocators, false, |it| {
            Ok(answer::allocators(
                it.ask(&request)?,
                it.opened.metadata.len(),
            )?)
        })
    }

    /// Where a program or a library keeps the labels of its threads, if it has any.
    pub fn labels(&mut self, source: &MappedFile) -> Result<Option<Layout>> {
        let request = Request::Labels { id: source.id };
        self.inquire(source, QuestionKind::Labels, false, |it| {
            Ok(answer::layout(it.ask(&request)?)?)
        })
    }

    /// Which runtime a program or a library holds, if any.
    pub fn runtime(&mut self, source: &MappedFile) -> Result<Recognised> {
        let request = Request::Runtime { id: source.id };
        self.inquire(source, QuestionKind::Runtime, false, |it| {
            Ok(answer::runtime(it.ask(&request)?)?)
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

    /// Lets the child give back memory, or ends it if it has long been idle.
    pub fn rest(&mut self) {
        if self.idle_end().is_some_and(|end| Instant::now() >= end) {
            (self.remembered).extend(self.session.take().into_iter().flat_map(Session::end));
        }
        self.tell(Session::rest);
        self.cache.as_deref().map(Cache::flush);
    }

    /// From when [`Self::rest`] would end the child, if one runs.
    pub fn idle_end(&self) -> Option<Instant> {
        Some(self.session.as_ref()?.connection.last_worked + self.idle_time)
    }

    pub fn downloads(&self) -> bool {
        self.fetcher.is_some()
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

    fn known(&self, id: u32) -> Option<&Opened> {
        let held = self.session.as_ref().and_then(|session| session.held(id));
        held.or_else(|| self.remembered.get(&id))
    }

    fn close(&mut self, id: u32) {
        self.remembered.remove(&id);
        self.tell(|session| session.close(id));
    }

    /// Does something whose outcome is of no interest, if a child runs.
    fn tell(&mut self, tell: impl FnOnce(&mut Session) -> Result<()>) {
        if let Some(session) = &mut self.session
            && tell(session).is_err()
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
        source: &MappedFile,
        question: QuestionKind,
        uses_cache: bool,
        mut ask: impl FnMut(&mut Lookup) -> Result<T>,
    ) -> Result<T> {
        // Generated code has no path, and does not come back.
        let cache = (self.cache.clone()).filter(|_| uses_cache && source.path.is_absolute());
        if let Some(&failure) = self.blamed.get(&(source.id, question)) {
            return Err(failure.into());
        }
        if let Some(opened) = self.remembered.get(&source.id) {
            let result = ask(&mut Lookup {
                cache: cache.as_deref().zip(opened.content()),
                connection: None,
                file: source,
                opened,
                reads: &self.reads,
            });
            if !result.as_ref().is_err_and(|error| error.is::<NotCached>()) {
                return result;
            }
            self.remembered.remove(&source.id);
        }
        loop {
            let used = self.session.is_some();
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(Session::start(self.cpu_time, self.memory)?),
            };
            let result = session
                .open(source, &mut self.identities, self.fetcher.as_mut())
                .and_then(|opened| {
                    let content = cache.as_ref().map(|_| session.content(source.id));
                    ask(&mut Lookup {
                        cache: cache.as_deref().zip(content.transpose()?.flatten()),
                        connection: Some(&mut session.connection),
                        file: source,
                        opened: &opened,
                        reads: &self.reads,
                    })
                });
            let Some(failure) = failure_in(&result) else {
                return result;
            };
            self.abandon();
            if let Failure::Stalled(_) = failure {
                return Err(Stalled.into());
            }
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
    pub(super) fn connection(&mut self) -> Option<&mut super::connection::Connection> {
        Some(&mut self.session.as_mut()?.connection)
    }
}

/// Whether a question that failed with this error may well succeed later.
pub fn may_pass(error: &anyhow::Error) -> bool {
    error.is::<Stalled>() || (error.downcast_ref().copied()).is_some_and(Failure::is_from_outside)
}
