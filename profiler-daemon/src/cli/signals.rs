//! The signals that end a server or a recording, and keep what it has.

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::proc_status::ProcStatus;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl Signals {
    /// SIGINT and SIGTERM. For a server, any after the first change nothing: a terminal and sudo
    /// each send their own, and the last window is worth the moment it takes.
    pub fn catch() -> Result<Self> {
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hangup: None,
        })
    }

    /// SIGHUP too, except under `nohup`.
    pub fn with_hangup() -> Result<Self> {
        let hangup = (!is_ignored(libc::SIGHUP)).then(|| catch(SignalKind::hangup()));
        let hangup = hangup.transpose()?;
        Ok(Self {
            hangup,
            ..Self::catch()?
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }
}

pub fn catch(kind: SignalKind) -> Result<Signal> {
    signal(kind).context("cannot catch signals")
}

fn is_ignored(signal: i32) -> bool {
    let mask = ProcStatus::read("self").and_then(|status| status.mask("SigIgn"));
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
