//! Runs the program that finds threads which are waiting already.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

use super::programs::Programs;

/// How long the recording loop gets to empty the ring.
const PAUSE: Duration = Duration::from_millis(2);

/// A scan has a thread of its own, since reading a stack may wait for a disk. Nobody waits for that
/// thread: once the recording is off, the program passes over every task.
#[derive(Default)]
pub struct Scanner(Option<JoinHandle<()>>);

impl Scanner {
    /// Scans share their scratch space, so only one may run.
    pub fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|scan| !scan.is_finished())
    }

    pub fn start(&mut self, programs: &mut Programs) -> Result<()> {
        let tasks = programs
            .iterate()
            .context("cannot look for waiting threads")?;
        crate::failpoint::check("start a thread")?;
        let scan = thread::Builder::new()
            .name("scan".into())
            .spawn(|| run(tasks));
        self.0 = Some(scan.context("cannot start a thread")?);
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
