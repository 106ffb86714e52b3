//! Finds out which files hold a runtime, and remembers it.
//!
//! A file is looked at if its name or the size of its code says that it may, or once it is seen to
//! run an interpreter's loop. The question gets an inspector of its own, so that a short script
//! does not wait behind its own rules.

use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use indexmap::IndexMap;
use lru::LruCache;
use profiler_common::FileId;

use super::description::LibraryDescription;
use super::interface::Resources;
use super::list::RUNTIMES;
use crate::handle::MappedFile;
use crate::inspect::{Image, Inspector, Recognised, may_pass};
use crate::kernel::host::{Diagnostic, diagnostic};
use crate::process::Processes;
use crate::profile::printable;

const MAX_FILES: NonZero<usize> = NonZero::new(4096).unwrap();
/// Each holds a file open.
const MAX_ASKED: usize = 8;
const MAX_WARNINGS: usize = 8;
/// Usual builds of the runtimes have 2.2 MiB of code or more. Most other files have less than this,
/// glibc among them.
const LEAST_CODE_BYTES: u64 = 1664 << 10;

type Answers = Vec<(MappedFile, anyhow::Result<Recognised>)>;

#[derive(Clone)]
pub enum Holds {
    /// It is being asked about for the first time.
    Undecided,
    /// The question has failed, and is asked again when the file is next wanted.
    Failed,
    /// No runtime that can be read, as far as is known.
    Nothing,
    /// The runtime with this index in the list, and what the inspector has found.
    Runtime(usize, Arc<[u64]>),
}

pub struct RuntimeFiles {
    known: LruCache<FileId, Holds>,
    due: Vec<FileId>,
    asked: Option<(Vec<FileId>, mpsc::Receiver<Answers>)>,
    resources: Resources,
    pub warnings: IndexMap<Arc<Path>, String>,
}

fn libraries() -> impl Iterator<Item = (usize, &'static LibraryDescription)> {
    let all = RUNTIMES.iter().enumerate();
    all.filter_map(|(index, runtime)| Some((index, runtime.library.as_ref()?)))
}

/// Runs in the inspector.
pub fn recognise(image: &Image, debug: Option<&Image>) -> Recognised {
    libraries().find_map(|(index, library)| Some((index, (library.recognise)(image, debug)?)))
}

pub fn is_named_as_runtime(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let mut starts = libraries().flat_map(|(_, library)| library.file_names);
    starts.any(|start| name.starts_with(start.as_bytes()))
}

pub fn is_function_of_runtime(name: &str) -> bool {
    libraries().any(|(_, library)| library.functions.contains(&name))
}

/// Whether a mapping of code is worth a look at the symbols of its file.
pub fn may_hold_runtime(path: &Path, bytes: u64) -> bool {
    bytes >= LEAST_CODE_BYTES || is_named_as_runtime(path)
}

pub fn unreadable(runtime: usize, path: &Path, why: &str) -> Option<Diagnostic> {
    let LibraryDescription { name, fix, .. } = RUNTIMES.get(runtime)?.library.as_ref()?;
    let path = path.display();
    let problem = format!("the {name} in {path} keeps its native frames: {why}");
    Some(diagnostic(false, printable(&problem), *fix))
}

impl RuntimeFiles {
    pub fn new(resources: Resources) -> Self {
        Self {
            known: LruCache::sparse(MAX_FILES),
            due: Vec::new(),
            asked: None,
            resources,
            warnings: IndexMap::new(),
        }
    }

    pub fn get(&mut self, file: FileId) -> Option<&Holds> {
        self.known.get(&file)
    }

    /// The last to be wanted is the first to be asked about.
    pub fn want(&mut self, file: FileId) {
        let meanwhile = match self.known.peek(&file) {
            None => Holds::Undecided,
            Some(Holds::Failed) => Holds::Nothing,
            Some(_) => return,
        };
        if file.is_real() && self.due.len() < MAX_FILES.get() {
            self.known.put(file, meanwhile);
            self.due.push(file);
        }
    }

    /// Asks about those that are wanted, and waits this long for an answer. Returns the files of
    /// which more is known now.
    pub fn work(&mut self, timeout: Duration, processes: &mut Processes) -> Vec<FileId> {
        let mut decided = self.ask(processes);
        let answers = match self.asked.as_ref().map(|(_, it)| it.recv_timeout(timeout)) {
            None | Some(Err(mpsc::RecvTimeoutError::Timeout)) => return decided,
            Some(answers) => answers.unwrap_or_default(),
        };
        for file in self.asked.take().map_or(Vec::new(), |(files, _)| files) {
            self.known.put(file, Holds::Failed);
            decided.push(file);
        }
        for (source, answer) in answers {
            let holds = match answer {
                Ok(Some((runtime, Ok(words)))) => Holds::Runtime(runtime, words.into()),
                Ok(Some((runtime, Err(why)))) => {
                    self.warn(runtime, source.path, &why);
                    Holds::Nothing
                }
                Err(error) if may_pass(&error) => Holds::Failed,
                Ok(None) | Err(_) => Holds::Nothing,
            };
            self.known.put(FileId(source.id), holds);
        }
        decided.extend(self.ask(processes));
        decided
    }

    /// Returns the files that are out of reach.
    fn ask(&mut self, processes: &mut Processes) -> Vec<FileId> {
        let (mut sources, mut failed) = (Vec::new(), Vec::new());
        while self.asked.is_none()
            && sources.len() < MAX_ASKED
            && let Some(file) = self.due.pop()
        {
            match processes.files.get(file, &processes.tracker) {
                Some(source) => sources.push(source),
                None => failed.push(file),
            }
        }
        if !sources.is_empty() {
            let files = Vec::from_iter(sources.iter().map(|source| FileId(source.id)));
            let ((sender, answers), wake) = (mpsc::channel(), self.resources.wake.clone());
            let mut inspector = Inspector::new(None).within(None, self.resources.memory);
            let ask = move || {
                let answer = |source| (MappedFile::clone(&source), inspector.runtime(&source));
                let _ = sender.send(sources.into_iter().map(answer).collect());
                wake();
            };
            match thread::Builder::new().name("runtimes".into()).spawn(ask) {
                Ok(_) => self.asked = Some((files, answers)),
                Err(_) => failed.extend(files),
            }
        }
        for &file in &failed {
            self.known.put(file, Holds::Failed);
        }
        failed
    }

    fn warn(&mut self, runtime: usize, path: Arc<Path>, why: &str) {
        if self.warnings.len() < MAX_WARNINGS
            && !self.warnings.contains_key(&path)
            && let Some(warning) = unreadable(runtime, &path, why)
        {
            tracing::warn!("{warning}");
            self.warnings.insert(path, warning.to_string());
        }
    }
}
