//! Keeps a bad file from costing more than its own frames: it is logged once, and tried again ever
//! more rarely.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use profiler_common::FileId;

use super::files::Files;
use super::tracker::Tracker;
use crate::handle::MappedFile;
use crate::profile::printable;
use crate::stall::Stalled;

/// How many bad files are remembered.
const MAX_FAILURES: NonZero<usize> = NonZero::new(4096).unwrap();
const FIRST_RETRY: Duration = Duration::from_secs(30);
/// A file system that hangs is left alone until it answers, so its files need little rest.
const FIRST_RETRY_AFTER_STALL: Duration = Duration::from_secs(1);

pub struct Unreadable {
    /// When each may be tried again, and the wait that led there.
    failures: lru::LruCache<FileId, (Instant, Duration)>,
    /// Those that the log has told of. A file that is out of reach has a new id with each mapping.
    logged: lru::LruCache<Arc<Path>, ()>,
}

impl Unreadable {
    pub fn new() -> Self {
        let failures = lru::LruCache::sparse(MAX_FAILURES);
        let logged = lru::LruCache::sparse(MAX_FAILURES);
        Self { failures, logged }
    }

    pub(super) fn open(
        &mut self,
        id: FileId,
        files: &mut Files,
        tracker: &Tracker,
    ) -> Option<MappedFile> {
        if self.is_backing_off(id, Instant::now()) {
            return None;
        }
        let was_stalled = files.is_stalled(id);
        let file = files.get(id, tracker);
        if file.is_none() {
            let why = "it is gone or has been rewritten, or its file system refuses or hangs";
            match was_stalled {
                // Nothing was tried, so this file is not to blame, and need not rest.
                true => self.log(id, files, &Stalled.into()),
                false => self.fail(id, files, &anyhow!(why)),
            }
        }
        file
    }

    pub(super) fn accept<T>(
        &mut self,
        id: FileId,
        answer: Result<T>,
        files: &mut Files,
    ) -> Option<T> {
        let answer = match answer {
            Ok(_) if !files.is_unchanged(id) => Err(anyhow!("it was rewritten while in use")),
            answer => answer,
        };
        match &answer {
            Ok(_) => self.recover(id, Instant::now()),
            Err(error) => self.fail(id, files, error),
        }
        answer.ok()
    }

    /// Tells of a fault that leaves a file readable.
    pub fn report(&mut self, file: &MappedFile, flaw: &str) {
        if self.logged.put(Arc::clone(&file.path), ()).is_none() {
            let line = format!("names may be missing in {}: {flaw}", file.path.display());
            tracing::warn!("{}", printable(&line));
        }
    }

    fn is_backing_off(&mut self, id: FileId, now: Instant) -> bool {
        (self.failures.get(&id)).is_some_and(|(retry, _)| now < *retry)
    }

    /// An answer that comes during a rest was asked for before the failure, and proves nothing.
    fn recover(&mut self, id: FileId, now: Instant) {
        if !self.is_backing_off(id, now) {
            self.failures.pop(&id);
        }
    }

    fn fail(&mut self, id: FileId, files: &Files, error: &anyhow::Error) {
        self.log(id, files, error);
        let is_stall = error.is::<Stalled>() || files.is_stalled(id);
        self.back_off(id, is_stall, Instant::now());
    }

    fn back_off(&mut self, id: FileId, is_stall: bool, now: Instant) {
        if self.is_backing_off(id, now) {
            return;
        }
        let (least, most) = match is_stall {
            true => (FIRST_RETRY_AFTER_STALL, FIRST_RETRY),
            false => (FIRST_RETRY, Duration::from_hours(24)),
        };
        let waited = self.failures.get(&id).map(|(_, wait)| *wait);
        let wait = (4 * waited.unwrap_or_default()).clamp(least, most);
        self.failures.put(id, (now + wait, wait));
    }

    fn log(&mut self, id: FileId, files: &Files, error: &anyhow::Error) {
        let path = files.path(id);
        if self.logged.put(Arc::clone(&path), ()).is_none() {
            let line = format!("cannot read {}: {error:#}", path.display());
            tracing::warn!("{}; its frames are cut or unnamed", printable(&line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_grow_until_the_file_has_been_read() {
        let (mut unreadable, id, mut now) = (Unreadable::new(), FileId(5), Instant::now());
        let mut seconds_of_rest = |is_stall, is_read| {
            if is_read {
                unreadable.recover(id, now);
            }
            unreadable.back_off(id, is_stall, now);
            unreadable.recover(id, now);
            let mut seconds = 0;
            while unreadable.is_backing_off(id, now) {
                (now, seconds) = (now + Duration::from_secs(1), seconds + 1);
            }
            seconds
        };
        let rests = [false, false, false, true].map(|is_read| seconds_of_rest(false, is_read));
        assert_eq!(rests, [30, 120, 480, 30]);
        let rests =
            [true, false, false, false, false].map(|is_read| seconds_of_rest(true, is_read));
        assert_eq!(rests, [1, 4, 16, 30, 30]);
    }
}
