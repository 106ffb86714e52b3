//! A caller who was admitted. It is the only way from a route to history and status, so that no
//! route can show more than the caller's role allows.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::confine;
use super::daemon::{Daemon, DaemonStatus};
use super::limits::CallLimits;
use super::listen::Peer;
use super::refusal::Refusal;
use super::view::Profiles;

/// How often a call that waits looks whether its grant still holds.
const GRANT_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallerRole {
    /// Root or the daemon's own user, on the socket.
    Root,
    /// Anyone with the token, on TCP.
    Token,
    /// Anyone with the push token. The guard lets them reach no route that reads.
    Pusher,
    /// A user with the full view, for as long as a grant covers them.
    Granted,
    /// A user who sees only their own processes.
    User(u32),
}

#[derive(Clone)]
pub struct Caller {
    pub daemon: Arc<Daemon>,
    pub peer: Peer,
    pub role: CallerRole,
    /// Whether its queries take the slots of exact ones.
    pub is_exact: bool,
}

impl Caller {
    /// Whether it shares the slots of ordinary users.
    pub fn is_ordinary(&self) -> bool {
        matches!(self.role, CallerRole::Granted | CallerRole::User(_))
    }

    pub fn limits(&self) -> &CallLimits {
        match self.is_ordinary() {
            true => &self.daemon.limits_of_users,
            false => &self.daemon.limits,
        }
    }

    /// The same caller, for a request whose selection may be exact.
    #[must_use]
    pub fn asking(&self, exact: bool) -> Self {
        Self {
            is_exact: exact && self.daemon.fleet.is_some(),
            ..self.clone()
        }
    }

    pub fn profiles(&self) -> Profiles {
        let only_uid = match self.role {
            CallerRole::User(uid) => Some(uid),
            CallerRole::Root | CallerRole::Token | CallerRole::Granted => None,
            // No process has this id.
            CallerRole::Pusher => Some(u32::MAX),
        };
        let storage = self.daemon.storage.clone();
        Profiles { storage, only_uid }
    }

    /// The server that it may have source files from. What that serves is not every user's to read.
    pub fn debuginfod(&self) -> Option<String> {
        let url = self.daemon.identity.debuginfod.clone();
        url.filter(|_| !matches!(self.role, CallerRole::User(_)))
    }

    /// Reads history, in a query's slot.
    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Profiles) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let profiles = self.profiles();
        let work = move || {
            // So that a window which status or a stream has announced is always found.
            profiles.storage.flush();
            work(&profiles)
        };
        let slots = match self.is_exact {
            true => &self.limits().exact_queries,
            false => &self.limits().queries,
        };
        let answer = slots.run(work).await;
        self.confirm().and(answer)
    }

    pub async fn status(&self) -> Result<DaemonStatus, Refusal> {
        let mut status = self.daemon.status(&self.limits().quick).await?;
        if let CallerRole::User(_) = self.role {
            confine::confine_status(&mut status);
        }
        Ok(status)
    }

    /// Fails if the caller was admitted by a grant that no longer holds.
    pub fn confirm(&self) -> Result<(), Refusal> {
        match (self.role, &self.peer) {
            (CallerRole::Granted, Peer::Local(caller)) if !self.daemon.grants.cover(caller) => Err(
                Refusal::Forbidden("the grant that this call relied on was revoked".to_owned()),
            ),
            _ => Ok(()),
        }
    }

    /// The outcome of `work`, which is given up as soon as [`Self::confirm`] fails.
    pub async fn unless_revoked<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let revoked = async {
            loop {
                tokio::time::sleep(GRANT_POLL).await;
                self.confirm()?;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            refusal = revoked, if self.role == CallerRole::Granted => refusal,
        }
    }
}

/// For the log.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.peer {
            Peer::Remote(address) if self.role == CallerRole::Pusher => {
                write!(f, "the push token from {address}")
            }
            Peer::Remote(address) => write!(f, "the token from {address}"),
            Peer::Local(caller) => {
                write!(f, "uid {}", caller.uid)?;
                (caller.pid).map_or(Ok(()), |pid| write!(f, " (pid {pid})"))
            }
        }
    }
}
