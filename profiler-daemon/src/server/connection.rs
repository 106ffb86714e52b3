//! Serves a listener's connections, within a limit that idle and slow callers cannot use up.
//!
//! A connection is busy only while an admitted caller is waiting for us. Whenever we are waiting
//! for the caller, to send or to read, it is idle: it times out, and it makes room for a new one.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::ServiceExt;

use super::limits;
use super::listen::{Listener, Opening, Peer};
use crate::mutex::Mutex;

/// At most `most` are open, and as many again of ordinary users.
pub async fn accept_all(
    listener: Listener,
    routes: Router,
    most: usize,
    mut stopping: watch::Receiver<bool>,
) {
    let mut tasks = JoinSet::new();
    let mut open: Vec<Open> = Vec::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
            _ = stopping.changed() => break,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not mend.
                tracing::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        open.retain(|open| !open.task.is_finished());
        let user = peer.ordinary_user();
        if !make_room(&mut open, most, user) {
            continue;
        }
        let activity = Activity::new();
        let (routes, stopping) = (routes.clone(), stopping.clone());
        let connection = serve(stream, peer, activity.clone(), routes, stopping);
        let task = tasks.spawn(connection);
        open.push(Open {
            user,
            activity,
            task,
        });
        // Lets it read its request before a flood of others can push it out.
        tokio::task::yield_now().await;
    }
    drop(listener);
    // Dropping the set ends those that are left.
    let finished = async { while tasks.join_next().await.is_some() {} };
    let _ = timeout(limits::SHUTDOWN_TIME, finished).await;
}

struct Open {
    /// Ordinary users have places of their own, so they can take none from anyone else.
    user: Option<u32>,
    activity: Activity,
    task: AbortHandle,
}

fn make_room(open: &mut Vec<Open>, most: usize, user: Option<u32>) -> bool {
    let is_alike = |other: Option<u32>| other.is_some() == user.is_some();
    (user.is_none() || keep_below(open, limits::CONNECTIONS_OF_A_USER, |other| other == user))
        && keep_below(open, most, is_alike)
}

/// Closes the idlest of those that count, if there are too many. Connections on which no caller was
/// ever admitted go first.
fn keep_below(open: &mut Vec<Open>, most: usize, counts: impl Fn(Option<u32>) -> bool) -> bool {
    let counted = || (open.iter().enumerate()).filter(|(_, open)| counts(open.user));
    if counted().count() < most {
        return true;
    }
    let idle = counted().filter_map(|(at, open)| {
        let state = open.activity.0.lock();
        (state.busy == 0).then_some((state.admitted, state.deadline, at))
    });
    let idlest = idle.min();
    idlest
        .inspect(|&(.., at)| open.swap_remove(at).task.abort())
        .is_some()
}

async fn serve(
    stream: Opening,
    peer: Peer,
    activity: Activity,
    routes: Router,
    mut stopping: watch::Receiver<bool>,
) {
    let opened = tokio::select! {
        opened = stream => opened,
        () = activity.expired() => return,
        _ = stopping.changed() => return,
    };
    let stream = match opened {
        Ok(stream) => stream,
        Err(error) => return tracing::debug!("a TLS handshake failed: {error}"),
    };
    let calls = match peer.ordinary_user() {
        Some(_) => limits::CALLS_PER_CONNECTION_OF_A_USER,
        None => limits::CALLS_PER_CONNECTION,
    };
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        activity.0.lock().deadline = Instant::now() + limits::IDLE_TIME;
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(activity.clone());
        routes.clone().oneshot(request)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(limits::HEADER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(calls)
        .max_header_list_size(limits::HEADER_BYTES as u32)
        .initial_connection_window_size(2 * limits::REQUEST_BYTES as u32)
        .keep_alive_interval(limits::IDLE_TIME / 2);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = activity.expired() => {}
        _ = stopping.changed() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(limits::SHUTDOWN_TIME, connection).await;
}

/// Whether a connection is busy, and if not, how long it has left.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<ActivityState>>);

struct ActivityState {
    busy: usize,
    admitted: bool,
    deadline: Instant,
}

impl Activity {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(ActivityState {
            busy: 0,
            admitted: false,
            deadline: Instant::now() + limits::FIRST_REQUEST_TIME,
        })))
    }

    /// Keeps the connection busy while the response, or the next piece of its body, is made.
    pub async fn serve(self, response: impl Future<Output = Response>) -> Response {
        let _busy = self.busy();
        let response = response.await;
        response.map(|body| {
            Body::new(TrackedBody {
                body,
                activity: self,
                busy: None,
            })
        })
    }

    fn busy(&self) -> Busy {
        let mut state = self.0.lock();
        state.busy += 1;
        state.admitted = true;
        Busy(self.clone())
    }

    async fn expired(&self) {
        loop {
            let deadline = match &*self.0.lock() {
                state if state.busy == 0 => state.deadline,
                _ => Instant::now() + limits::IDLE_TIME,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

struct Busy(Activity);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.busy -= 1;
        state.deadline = Instant::now() + limits::IDLE_TIME;
    }
}

/// A body is polled only when the caller has room for more, so it is busy exactly while pending.
struct TrackedBody {
    body: Body,
    activity: Activity,
    busy: Option<Busy>,
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let busy = self.activity.busy();
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.busy = polled.is_pending().then_some(busy);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
