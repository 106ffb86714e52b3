//! Runs the program that finds threads which are waiting already.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::maps::HashMap;
use super::programs::Programs;

/// How long the recording loop gets to empty the ring.
const PAUSE: Duration = Duration::from_millis(2);
/// A scan that takes longer is probably stuck.
const TIMEOUT: Duration = Duration::from_secs(10);
/// In the whole process. One that is stuck keeps the maps of its recording after that has ended.
const MAX_SCANS: usize = 8;

/// Each running scan holds a clone, so its count of references tells how many there are.
static SCANS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// The waits whose stacks a scan takes once more.
#[derive(Debug, Default)]
pub struct Retake {
    /// All that began before this time.
    pub before: u64,
    pub threads: Vec<u32>,
}

/// A scan has a thread of its own, since reading a stack may wait for a file system. Nobody waits
/// for that thread: once the recording is off, the program passes over every task.
pub struct Scanner {
    scan: Option<(JoinHandle<()>, Instant)>,
    retake: HashMap<u32, u8>,
    retaken: Vec<u32>,
}

impl Scanner {
    pub(super) fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            scan: None,
            retake: programs.take("RETAKE")?.try_into()?,
            retaken: Vec::new(),
        })
    }

    /// Scans share their scratch space, so only one may run.
    pub fn is_busy(&self) -> bool {
        self.scan
            .as_ref()
            .is_some_and(|(scan, _)| !scan.is_finished())
    }

    pub fn warning(&self) -> Option<String> {
        let is_old = self
            .scan
            .as_ref()
            .is_some_and(|(_, start)| start.elapsed() > TIMEOUT);
        let why = "threads that were waiting already may be missing: reading a stack has not \
                   returned, as when it lies in a file of a file system that hangs";
        (is_old && self.is_busy()).then(|| why.to_owned())
    }

    pub(super) fn start(&mut self, retake: &[u32], programs: &mut Programs) -> Result<()> {
        let place = Arc::clone(&SCANS);
        // Only a start is refused, so that stuck captures cannot end a recording in progress.
        ensure!(
            self.scan.is_some() || Arc::strong_count(&place) <= MAX_SCANS + 1,
            "{MAX_SCANS} searches for waiting threads are stuck, probably in a file system that hangs"
        );
        for thread in std::mem::replace(&mut self.retaken, retake.to_vec()) {
            self.retake.remove(thread);
        }
        for &thread in retake {
            // A failure leaves that thread with the stacks that it has.
            let _ = self.retake.insert(thread, 1);
        }
        let tasks = programs
            .iterate()
            .context("cannot look for waiting threads")?;
        crate::failpoint::check("start a thread")?;
        let scan = thread::Builder::new().name("scan".into()).spawn(|| {
            run(tasks);
            drop(place);
        });
        self.scan = Some((scan.context("cannot start a thread")?, Instant::now()));
        Ok(())
    }
}

/// The program writes to the ring, so there is nothing to read but the end.
fn run(mut tasks: File) {
    while let Err(error) = tasks.read(&mut [0]) {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
            return tracing::warn!("threads that were waiting already may be missing: {error}");
        }
        thread::sleep(PAUSE);
    }
}
