//! Hands files to the inspectors, and keeps a bad file from costing more than its own frames: it is
//! logged once, and tried again ever more rarely.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use profiler_common::FileId;

use crate::inspect::Source;
use crate::process::Processes;
use crate::profile::printable;
use crate::stall::Stalled;

/// How many bad files are remembered.
const MAX_FAILURES: NonZero<usize> = NonZero::new(4096).unwrap();
const FIRST_RETRY: Duration = Duration::from_secs(30);

pub struct Sources {
    /// When each may be tried again, and the wait that led there.
    failures: lru::LruCache<FileId, (Instant, Duration)>,
    /// Those that the log has told of. A file that is out of reach has a new id with each mapping.
    logged: lru::LruCache<Arc<Path>, ()>,
}

impl Sources {
    pub fn new() -> Self {
        let failures = lru::LruCache::sparse(MAX_FAILURES);
        let logged = lru::LruCache::sparse(MAX_FAILURES);
        Self { failures, logged }
    }

    pub fn get(&mut self, id: FileId, processes: &mut Processes) -> Option<Source> {
        if self.is_resting(id) {
            return None;
        }
        let was_stalled = processes.files.is_stalled(id);
        let Some(open) = processes.files.get(id, &processes.tracker) else {
            let why = "it is gone or has been rewritten, or its file system refuses or hangs";
            match was_stalled {
                // Nothing was tried, so this file is not to blame, and need not rest.
                true => self.log(id, processes, &Stalled.into()),
                false => self.fail(id, processes, &anyhow!(why)),
            }
            return None;
        };
        Some(Source {
            id: id.0,
            file: open.file,
            path: processes.files.path(id),
            root: open.root,
        })
    }

    /// An inspector's answer, unless it failed or the file changed while it was being read.
    pub fn accept<T>(
        &mut self,
        id: FileId,
        answer: Result<T>,
        processes: &mut Processes,
    ) -> Option<T> {
        let answer = match answer {
            Ok(_) if !processes.files.is_unchanged(id) => {
                Err(anyhow!("it was rewritten while in use"))
            }
            answer => answer,
        };
        answer
            .inspect_err(|error| self.fail(id, processes, error))
            .ok()
    }

    /// Tells of a fault that leaves a file readable.
    pub fn report(&mut self, source: &Source, flaw: &str) {
        if self.logged.put(Arc::clone(&source.path), ()).is_none() {
            let line = format!("names may be missing in {}: {flaw}", source.path.display());
            tracing::warn!("{}", printable(&line));
        }
    }

    fn is_resting(&mut self, id: FileId) -> bool {
        self.failures
            .get(&id)
            .is_some_and(|(retry, _)| Instant::now() < *retry)
    }

    fn fail(&mut self, id: FileId, processes: &Processes, error: &anyhow::Error) {
        if self.is_resting(id) {
            return;
        }
        self.log(id, processes, error);
        let waited = self.failures.get(&id).map(|(_, wait)| *wait);
        let wait = waited.map_or(FIRST_RETRY, |wait| (wait * 4).min(Duration::from_hours(24)));
        self.failures.put(id, (Instant::now() + wait, wait));
    }

    fn log(&mut self, id: FileId, processes: &Processes, error: &anyhow::Error) {
        let path = processes.files.path(id);
        if self.logged.put(Arc::clone(&path), ()).is_none() {
            let line = format!("cannot read {}: {error:#}", path.display());
            tracing::warn!("{}; its frames are cut or unnamed", printable(&line));
        }
    }
}
