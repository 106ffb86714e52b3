//! What `run` and `serve` do on the main thread: move messages until a signal comes.

use anyhow::Result;
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::budget;

pub fn block_on(server: impl Future<Output = Result<()>>) -> Result<()> {
    // One thread is enough to move messages. Queries get others, which end when they are idle.
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name(budget::SERVING_THREAD)
        .build()?;
    let outcome = runtime.block_on(server);
    // A query over a week, whose caller is gone by now, must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// SIGINT and SIGTERM. Any after the first change nothing: a terminal and sudo each send their
/// own, and the last window is worth the moment it takes.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
