//! The Capture call: a recording of the caller's own, beside the always-on one.
//!
//! One task sees a capture through. It is never cancelled, and hands all that blocks to other
//! threads, so a capture's slot is free only once its recorder is gone.

mod order;
mod permit;
mod slots;

use std::io::BufWriter;
use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, interval_at, sleep, sleep_until, timeout};
use tonic::Streaming;
use tracing::info;

pub use slots::CaptureSlots;

use super::caller::{Caller, CallerRole};
use super::download::Pieces;
use super::limits;
use super::refusal::Refusal;
use super::stream::{Feed, Items, Sender, channel};
use super::wire::capture_response::Kind;
use super::wire::{self, CaptureEnding as Ending, CaptureResponse as Response};
use crate::capture::{Capture, CaptureOutcome, Halt, Targets};
use crate::export::Format;
use crate::query::shorten;
use crate::recording::{Options, Scope};
use crate::source::BadSource;
use order::CaptureSpec;
use slots::CaptureSlot;

/// The target of the log's lines about captures that ran, of which none may be left out.
pub const CAPTURE_LOG: &str = "profiler::captures";
/// How often the targets and the memory are looked at, and how often progress is told.
const POLL: Duration = Duration::from_millis(100);
const PROGRESS: Duration = Duration::from_secs(1);
/// How long the last window waits for names when the daemon is stopping.
const NAMING_AT_SHUTDOWN: Duration = Duration::from_secs(1);

type Requests = Streaming<wire::CaptureRequest>;
type File = BufWriter<Pieces<Response>>;

pub fn start(caller: Caller, mut requests: Requests) -> Items<Response> {
    let (sender, responses) = channel();
    tokio::spawn(async move {
        let outcome = serve(&caller, &mut requests, &sender).await;
        sender.finish(outcome);
    });
    responses
}

async fn serve(
    caller: &Caller,
    requests: &mut Requests,
    sender: &Sender<Response>,
) -> Result<(), Refusal> {
    let Some(options) = caller.daemon.capture_options().cloned() else {
        let why = "this server answers for a fleet and samples nothing; ask a node's own daemon";
        return Err(Refusal::Unable(why.to_owned()));
    };
    let first = timeout(limits::FIRST_REQUEST_TIME, requests.message()).await;
    let first = first.map_err(|_| Refusal::Invalid("no request came in time".to_owned()))?;
    // A client that has nothing to say may send no request at all.
    let order = CaptureSpec::try_from(first.map_err(unreadable)?.unwrap_or_default())?;
    let description = order.to_string();
    let opening = (caller.clone(), sender.feed());
    let opened = off_thread(move || open(&opening.0, order, options, opening.1)).await;
    let mut running = opened.inspect_err(|refusal| {
        let (description, why) = (shorten(&description), refusal.reason());
        info!("refused {caller} a capture of {description}: {why:?}");
    })?;
    info!(target: CAPTURE_LOG, "{caller} captures {description}");

    let ending = tokio::select! {
        () = sender.caller_gone() => Err(Refusal::Stalled),
        ending = caller.unless_revoked(running.watch(caller, requests, sender)) => ending,
    };
    let outcome = finish(running.capture, ending.is_ok(), caller, requests, sender).await;
    let (caller, feed) = (caller.clone(), sender.feed());
    let result = off_thread(move || {
        let _slot = running.slot;
        deliver(&caller, &feed, &running.order, ending?, outcome?)
    });
    sender.send(Kind::Result(result.await?).into()).await
}

fn unreadable(status: tonic::Status) -> Refusal {
    Refusal::Invalid(format!("cannot read the request: {}", status.message()))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    spawn_blocking(work).await.map_err(anyhow::Error::from)?
}

struct RunningCapture {
    capture: Capture<File>,
    slot: CaptureSlot,
    order: CaptureSpec,
    targets: Targets,
    started: wire::CaptureStarted,
}

/// Blocks until sampling runs.
fn open(
    caller: &Caller,
    order: CaptureSpec,
    options: Options,
    feed: Feed<Response>,
) -> Result<RunningCapture, Refusal> {
    let checked = order.wanted.check();
    checked.map_err(|BadSource(why)| Refusal::Invalid(why))?;
    let permit = permit::permit(caller, &order)?;
    if !caller.daemon.is_running() {
        return Err(Refusal::Stopping);
    }
    let slot = caller.daemon.captures.take(caller.peer.ordinary_user())?;
    let plan = order.wanted.resolve().map_err(bad_source_or_failure)?;
    let events = plan.events().iter().map(ToString::to_string).collect();
    let targets = match &permit.scope {
        Scope::Processes(pids) => Targets::new(pids),
        _ => Targets::new(&[]),
    };
    let options = Options {
        plan,
        scope: permit.scope,
        owner: permit.owner,
        thread_labels: order.thread_labels.clone(),
        ..options
    };
    let deadline = Instant::now() + order.duration + limits::NAMING_TIME + limits::DOWNLOAD_TIME;
    let lines = (order.formats.contains(&Format::Jsonl))
        .then(|| file(caller, feed, Format::Jsonl, deadline));
    let start = || Capture::start(options, limits::CAPTURED, lines).map_err(bad_source_or_failure);
    let capture = slot.start(start)?;
    let mut warnings = capture.recording().status().warnings;
    if caller.role == CallerRole::Granted && permit.owner.is_some() {
        warnings.push("with registers, a grant covers only your own processes".to_owned());
    }
    let started = wire::CaptureStarted {
        events,
        own_processes_only: permit.owner.is_some(),
        warnings,
    };
    Ok(RunningCapture {
        capture,
        slot,
        order,
        targets,
        started,
    })
}

fn bad_source_or_failure(error: anyhow::Error) -> Refusal {
    let is_bad = error.is::<BadSource>() || error.chain().any(|cause| cause.is::<BadSource>());
    match is_bad {
        true => Refusal::Invalid(format!("{error:#}")),
        false => Refusal::Unable(format!("{error:#}")),
    }
}

fn file(caller: &Caller, feed: Feed<Response>, format: Format, deadline: Instant) -> File {
    let format = wire::Format::from(format).into();
    Pieces::new(caller, feed, deadline, move |data| {
        Kind::Piece(wire::CapturePiece { format, data }).into()
    })
}

impl RunningCapture {
    /// Returns when it is time to stop. After an error, nothing more is delivered.
    async fn watch(
        &mut self,
        caller: &Caller,
        requests: &mut Requests,
        sender: &Sender<Response>,
    ) -> Result<Ending, Refusal> {
        let (began, started) = (Instant::now(), std::mem::take(&mut self.started));
        sender.send(Kind::Started(started).into()).await?;
        let mut stop = pin!(stop_requested(requests));
        let mut progress = interval_at(began + PROGRESS, PROGRESS);
        loop {
            tokio::select! {
                stop = &mut stop => return stop.map(|()| Ending::Stopped),
                () = sleep_until(began + self.order.duration) => return Ok(Ending::Duration),
                () = caller.daemon.sampling_ended() => return Ok(Ending::Shutdown),
                () = sleep(POLL) => {}
                _ = progress.tick() => {
                    let progress = Kind::Progress(wire::CaptureProgress {
                        seconds: began.elapsed().as_secs_f64(),
                        samples: self.capture.samples(),
                    });
                    sender.offer(progress.into());
                }
            }
            match self.capture.halt() {
                Some(Halt::Full) => return Ok(Ending::Full),
                // Delivering it ends in the error.
                Some(Halt::Failed) => return Ok(Ending::Unspecified),
                None if self.targets.have_exited() => return Ok(Ending::Exited),
                None if caller.daemon.identity.memory.ends_captures() => return Ok(Ending::Memory),
                None => {}
            }
        }
    }
}

/// A caller who has closed their side of the call never asks.
async fn stop_requested(requests: &mut Requests) -> Result<(), Refusal> {
    match requests.message().await.map_err(unreadable)? {
        Some(request) if request.stop => Ok(()),
        Some(_) => Err(Refusal::Invalid(
            "a call has one capture; a request after the first can only stop it".to_owned(),
        )),
        None => std::future::pending().await,
    }
}

/// Waits for the last names only while someone will get them, and has not asked to stop meanwhile.
async fn finish(
    capture: Capture<File>,
    is_wanted: bool,
    caller: &Caller,
    requests: &mut Requests,
    sender: &Sender<Response>,
) -> Result<CaptureOutcome<File>, Refusal> {
    let hurry = capture.recording().hurrier();
    let mut finished = pin!(off_thread(|| Ok(capture.finish()?)));
    let shutdown = async {
        caller.daemon.sampling_ended().await;
        sleep(NAMING_AT_SHUTDOWN).await;
    };
    if is_wanted {
        tokio::select! {
            outcome = &mut finished => return outcome,
            () = sender.caller_gone() => {}
            _ = stop_requested(requests) => {}
            () = shutdown => {}
            () = sleep(limits::NAMING_TIME) => {}
        }
    }
    hurry();
    finished.await
}

/// Sends the files, and returns the last message's content. Blocks.
fn deliver(
    caller: &Caller,
    feed: &Feed<Response>,
    order: &CaptureSpec,
    ending: Ending,
    outcome: CaptureOutcome<File>,
) -> Result<wire::CaptureResult, Refusal> {
    let (profiles, lines, recorded) = (outcome.profiles, outcome.lines, outcome.recorded);
    lines.map_or(Ok(()), |(out, written)| Pieces::finish(out, written))?;
    recorded.map_err(|error| anyhow!("the capture failed: {error:#}"))?;
    let deadline = Instant::now() + limits::DOWNLOAD_TIME;
    for &format in order.formats.iter().filter(|&&it| it != Format::Jsonl) {
        let mut out = file(caller, feed.clone(), format, deadline);
        let written = format.write_all(&profiles, caller.daemon.identity.memory, &mut out);
        Pieces::finish(out, written)?;
    }
    caller.confirm()?;
    Ok(wire::CaptureResult {
        ending: ending.into(),
        events: wire::hot_functions_of(&profiles, order.limit),
    })
}
