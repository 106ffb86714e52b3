//! One inspector child, seen from the daemon. No call here waits without a limit, and a child
//! outlives its `Connection` only while a file system holds it up.

use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::protocol::{self, CHILD_NAME, Depth, Reply, Request};
use crate::budget::{self, MemoryLimit};
use crate::stall::{self, Device, Stalled, Watch};

/// The child limits its own CPU time. This catches one that is stopped, or stuck on a local disk.
const TIMEOUT: Duration = Duration::from_secs(90);
/// How long a child gets to exit before we stop waiting for it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one that a file system holds up is left to finish its read. Meanwhile no other child
/// is sent to that file system.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the memory is looked at while a child does work that can be done without.
const MEMORY_POLL: Duration = Duration::from_millis(10);

/// Why a child is of no more use. Any other error leaves it ready for the next request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Died(Option<ExitStatus>),
    TimedOut,
    /// It waits for this file system.
    Stalled(Device),
    Malformed,
    /// It was ended to keep the daemon within its memory.
    Evicted {
        was_greedy: bool,
    },
}

impl Failure {
    /// Whether the child was killed, stopped, starved or failed by a read, which says nothing about
    /// its file.
    pub fn is_from_outside(self) -> bool {
        match self {
            Self::Died(Some(status)) => {
                matches!(status.signal(), Some(libc::SIGKILL | libc::SIGBUS))
            }
            Self::Died(None) | Self::TimedOut | Self::Stalled(_) => true,
            Self::Evicted { was_greedy } => !was_greedy,
            Self::Malformed => false,
        }
    }

    /// Whether something other than the request at hand can have been the cause.
    pub fn may_be_inherited(self) -> bool {
        match self {
            Self::Died(Some(status)) => status.signal() != Some(libc::SIGPROF),
            Self::Evicted { was_greedy } => was_greedy,
            Self::Died(None) | Self::Malformed => true,
            Self::TimedOut | Self::Stalled(_) => false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the inspector ")?;
        match self {
            Self::Died(Some(status)) => match status.signal() {
                Some(libc::SIGPROF) => f.write_str("reached its limit on CPU time"),
                Some(libc::SIGABRT) => f.write_str("reached its limit on memory"),
                Some(libc::SIGBUS) => f.write_str("found the file truncated or unreadable"),
                _ => write!(f, "crashed ({status})"),
            },
            Self::Died(None) => f.write_str("closed its connection"),
            Self::TimedOut => f.write_str("did not answer in time"),
            Self::Stalled(_) => write!(f, "was left waiting: {Stalled}"),
            Self::Evicted { .. } => f.write_str("would have passed --max-memory"),
            Self::Malformed => f.write_str("gave a malformed answer"),
        }
    }
}

impl std::error::Error for Failure {}

/// Why the child is of no more use, if that is the error.
pub fn failure_in<T>(result: &Result<T>) -> Option<Failure> {
    result.as_ref().err()?.downcast_ref().copied()
}

pub struct Connection {
    socket: UnixStream,
    /// Taken only by `drop`.
    child: Option<Child>,
    counted: Arc<budget::Child>,
    memory: MemoryLimit,
    pub timeout: Duration,
    /// The file system to blame if the next request hangs.
    pub suspect: Option<Device>,
    is_stalled: bool,
    /// When it was last given work, which closing a file is not.
    pub last_worked: Instant,
}

impl Connection {
    /// `cpu_time` is what the child may spend on one request.
    pub fn start(cpu_time: Duration, memory: MemoryLimit) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair().context("cannot connect to an inspector")?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(CHILD_NAME)
            .arg(cpu_time.as_millis().to_string())
            .args(memory.bytes().map(|bytes| bytes.to_string()))
            .env_clear()
            .current_dir("/")
            // Ctrl-C goes to a whole group, and the last window is named after it.
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        crate::failpoint::check("start an inspector")?;
        let child = super::spawn::spawn(command, &OwnedFd::from(theirs))
            .context("cannot start an inspector")?;
        Ok(Self {
            socket,
            counted: budget::Child::count(child.id()),
            child: Some(child),
            memory,
            timeout: TIMEOUT,
            suspect: None,
            is_stalled: false,
            last_worked: Instant::now(),
        })
    }

    /// Sends a request that has no reply.
    pub fn tell(&mut self, request: &Request) -> Result<()> {
        protocol::send(&self.socket, request, None).map_err(|error| self.explain(&error).into())
    }

    /// A refusal is an error, but not a [`Failure`].
    pub fn ask(&mut self, request: &Request, file: Option<BorrowedFd>) -> Result<Reply> {
        if !matches!(request, Request::Close { .. }) {
            self.last_worked = Instant::now();
        }
        let reply = protocol::send(&self.socket, request, file).and_then(|()| {
            protocol::receive_reply(DeadlineReader {
                socket: &self.socket,
                deadline: Instant::now() + self.timeout,
                memory: match request {
                    Request::Names {
                        depth: Depth::Dwarf,
                        ..
                    }
                    | Request::Split { .. } => self.memory,
                    _ => MemoryLimit::default(),
                },
                watched: self
                    .suspect
                    .and(self.pid())
                    .map(|pid| (pid, Watch::default())),
                next_look: Instant::now() + stall::LOOK,
            })
        });
        match reply {
            Ok(Reply::Refused(reason)) => {
                let printable = reason.chars().filter(|c| !c.is_control());
                Err(anyhow!(printable.take(300).collect::<String>()))
            }
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.explain(&error).into()),
        }
    }

    fn explain(&mut self, error: &io::Error) -> Failure {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Failure::TimedOut,
            ErrorKind::ResourceBusy if let Some(device) = self.suspect => {
                self.is_stalled = true;
                Failure::Stalled(device)
            }
            ErrorKind::OutOfMemory => Failure::Evicted {
                was_greedy: self.memory.is_greedy(&self.counted),
            },
            ErrorKind::InvalidData => Failure::Malformed,
            _ => Failure::Died(self.child.as_mut().and_then(cause_of_death)),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else {
            return;
        };
        // Without CAP_KILL the signal is refused, and the end of its input stops the child.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let stalled = self.suspect.filter(|_| self.is_stalled);
        if stalled.is_none() {
            let _ = child.kill();
            if await_exit(&mut child, EXIT_TIMEOUT).is_some() {
                return;
            }
        }
        // It is stuck in the kernel, on a file system that does not answer.
        let counted = Arc::clone(&self.counted);
        let waiter = thread::Builder::new().spawn(move || {
            await_exit(&mut child, STALL_TIMEOUT);
            let _ = (child.kill(), child.wait());
            drop(counted);
        });
        if let Some((device, waiter)) = stalled.zip(waiter.ok()) {
            stall::leave(device, waiter);
        }
    }
}

/// A child closes its socket before it can be reaped, and on a busy host may wait for a CPU in between.
fn cause_of_death(child: &mut Child) -> Option<ExitStatus> {
    let start = Instant::now();
    loop {
        let is_runnable = stall::is_runnable(child.id());
        let exit = await_exit(child, EXIT_TIMEOUT);
        if exit.is_some() || !is_runnable || start.elapsed() >= TIMEOUT {
            return exit;
        }
    }
}

fn await_exit(child: &mut Child, timeout: Duration) -> Option<ExitStatus> {
    let start = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if start.elapsed() < timeout => {
                thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), stall::LOOK));
            }
            result => return result.ok().flatten(),
        }
    }
}

/// Reads with one deadline for all calls, so that a trickle of bytes cannot extend it.
struct DeadlineReader<'a> {
    socket: &'a UnixStream,
    deadline: Instant,
    /// It gives up once this has no room left. Only work that can be done without has one.
    memory: MemoryLimit,
    /// The child, if it reads a file system that may hang.
    watched: Option<(u32, Watch)>,
    next_look: Instant,
}

impl Read for DeadlineReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_watched = self.memory.bytes().is_some();
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                // What has already arrived still counts: we may have been stopped ourselves.
                let flags = rustix::net::RecvFlags::DONTWAIT;
                return Ok(rustix::net::recv(self.socket, buffer, flags)?.0);
            }
            let wait = if is_watched {
                left.min(MEMORY_POLL)
            } else if self.watched.is_some() {
                left.min(stall::LOOK)
            } else {
                left
            };
            self.socket.set_read_timeout(Some(wait))?;
            match self.socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.memory.is_short() {
                return Err(ErrorKind::OutOfMemory.into());
            }
            if let Some((pid, watch)) = &mut self.watched
                && Instant::now() >= self.next_look
            {
                self.next_look = Instant::now() + stall::LOOK;
                if watch.is_stuck(*pid) {
                    return Err(ErrorKind::ResourceBusy.into());
                }
            }
        }
    }
}
