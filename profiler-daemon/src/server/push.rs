//! The route that nodes push to.
//!
//! A push takes room for its bytes from a fixed budget, and keeps it until it is stored. So a slow store makes
//! nodes wait or come back later, and never makes this process grow. A node has one push at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_stream::StreamExt;

use super::caller::Caller;
use super::refusal::Refusal;
use crate::fleet::batcher::Batcher;
use crate::fleet::protocol::{
    self, BadPush, Dictionaries, MAX_BODY_BYTES, MAX_CLOCK_ERROR, Parameters,
};
use crate::fleet::push::Outcome;
use crate::fleet::store::Push;
use crate::mutex::Mutex;

/// For the bodies that are being read or wait to be decoded.
const BODIES_BYTES: usize = 128 << 20;
/// For the windows that wait to be stored.
const WINDOWS_BYTES: usize = 256 << 20;
/// What a request takes beside its content.
const REQUEST_BYTES: usize = 8 << 10;
const BODY_TIME: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 256;

struct PushReceiver {
    /// The nodes that have a push under way.
    pushing: Mutex<HashSet<String>>,
    bodies: Arc<Semaphore>,
    windows: Arc<Semaphore>,
    /// Pushes get it in the order in which they came.
    dictionaries: Arc<tokio::sync::Mutex<Dictionaries>>,
    batcher: Batcher,
}

/// A node's place in [`PushReceiver::pushing`]. Free again when dropped.
struct NodeLock(Arc<PushReceiver>, String);

pub fn routes(batcher: Batcher) -> Router {
    let intake = PushReceiver::new(batcher, BODIES_BYTES, WINDOWS_BYTES);
    Router::new().route(protocol::PATH, post(push).with_state(intake))
}

async fn push(
    State(intake): State<Arc<PushReceiver>>,
    Extension(caller): Extension<Caller>,
    parameters: Result<Query<Parameters>, QueryRejection>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    if caller.is_ordinary() {
        return Err(Refusal::Forbidden("pushing needs a token".to_owned()));
    }
    let Query(parameters) = parameters.map_err(|why| Refusal::Invalid(why.body_text()))?;
    take(intake, parameters, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns once the windows are stored.
async fn take(
    intake: Arc<PushReceiver>,
    parameters: Parameters,
    body: Body,
) -> Result<(), Refusal> {
    check_names(&parameters)?;
    check_clock(&parameters)?;
    check_length(body.size_hint().lower() as usize)?;
    let turn = intake.turn_of(&parameters.node)?;
    let (body, room) = timeout(BODY_TIME, intake.read(body))
        .await
        .map_err(|_| broke_off())??;

    let mut dictionaries = intake.dictionaries.clone().lock_owned().await;
    let decoding = spawn_blocking(move || {
        let decoded = dictionaries.decode(&parameters, &body);
        drop((body, room));
        (decoded, parameters, dictionaries)
    });
    let (decoded, parameters, dictionaries) = decoding.await.map_err(anyhow::Error::from)?;
    let decoded = decoded?;
    // No other push is decoded until this one has its room.
    let room = intake.room_for(decoded.bytes).await?;
    drop(dictionaries);
    let push = Push {
        node: parameters.node,
        version: parameters.version,
        windows: decoded.windows,
    };
    match intake.batcher.store(push, (turn, room)).await {
        Outcome::Delivered => Ok(()),
        Outcome::Rejected(why) => Err(Refusal::Invalid(why)),
        Outcome::Retry(why) => Err(Refusal::Unavailable(why)),
    }
}

fn check_names(Parameters { node, version, .. }: &Parameters) -> Result<(), Refusal> {
    let is_name =
        |text: &str| (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    let why = "node and version are each 1 to 256 bytes, with no control characters";
    (is_name(node) && is_name(version))
        .then_some(())
        .ok_or_else(|| Refusal::Invalid(why.to_owned()))
}

/// Either side may be wrong. The node keeps its windows until that is mended.
fn check_clock(parameters: &Parameters) -> Result<(), Refusal> {
    let (ours, theirs) = (Timestamp::now().as_second().max(0) as u64, parameters.time);
    match Duration::from_secs(ours.abs_diff(theirs)) <= MAX_CLOCK_ERROR {
        true => Ok(()),
        false => Err(Refusal::Unavailable(
            "the clocks of the node and the server are over a day apart".to_owned(),
        )),
    }
}

fn check_length(bytes: usize) -> Result<(), BadPush> {
    (bytes <= MAX_BODY_BYTES)
        .then_some(())
        .ok_or(BadPush::TooLarge("its body is over 16 MiB"))
}

/// Not as a fault of the push, since the node would then drop its windows.
fn broke_off() -> Refusal {
    Refusal::Unavailable("the push broke off, or came too slowly".to_owned())
}

impl PushReceiver {
    fn new(batcher: Batcher, bodies_bytes: usize, windows_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            pushing: Mutex::default(),
            bodies: Arc::new(Semaphore::new(bodies_bytes)),
            windows: Arc::new(Semaphore::new(windows_bytes)),
            dictionaries: Arc::default(),
            batcher,
        })
    }

    fn turn_of(self: &Arc<Self>, node: &str) -> Result<NodeLock, Refusal> {
        match self.pushing.lock().insert(node.to_owned()) {
            true => Ok(NodeLock(self.clone(), node.to_owned())),
            false => Err(Refusal::Busy(
                "a push of this node is under way; each host needs a --node of its own".to_owned(),
            )),
        }
    }

    /// Takes room only for what has come, so a request cannot hold any by merely announcing it.
    async fn read(&self, body: Body) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let room_for = |bytes: usize| {
            let room = self.bodies.clone().try_acquire_many_owned(bytes as u32);
            room.map_err(|_| Refusal::Busy("the store is behind; try again shortly".to_owned()))
        };
        let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut room = room_for(REQUEST_BYTES)?;
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|_| broke_off())?;
            check_length(bytes.len() + piece.len())?;
            room.merge(room_for(piece.len())?);
            bytes.extend_from_slice(&piece);
        }
        Ok((bytes, room))
    }

    async fn room_for(&self, bytes: usize) -> anyhow::Result<OwnedSemaphorePermit> {
        let bytes = (REQUEST_BYTES + bytes).min(WINDOWS_BYTES) as u32;
        Ok(self.windows.clone().acquire_many_owned(bytes).await?)
    }
}

impl Drop for NodeLock {
    fn drop(&mut self) {
        self.0.pushing.lock().remove(&self.1);
    }
}

impl From<BadPush> for Refusal {
    fn from(error: BadPush) -> Self {
        let why = error.to_string();
        match error {
            BadPush::Malformed(_) | BadPush::FromTheFuture => Self::Invalid(why),
            BadPush::TooLarge(_) => Self::TooLarge(why),
            BadPush::UnknownDictionary => Self::Unable(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::JoinSet;

    use super::*;
    use crate::fleet::embedded::EmbeddedStore;
    use crate::fleet::protocol::Encoder;
    use crate::fleet::store::FleetStore;
    use crate::fleet::store::tests::{busy, push};

    #[tokio::test]
    async fn while_the_store_hangs_a_few_pushes_wait_and_the_rest_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = EmbeddedStore::open(folder.path(), Default::default()).unwrap();
        // Each has room for three of these pushes.
        let room = 4 * REQUEST_BYTES;
        let intake = PushReceiver::new(Batcher::start(store.clone()).unwrap(), room, room);
        let (hang, mut pushes) = (store.hang(), JoinSet::new());
        let mut send = |node: String| {
            let windows = push(&node, [busy(0, 1)]).windows;
            let body = Encoder::default().encode(&windows).unwrap().body.into();
            let parameters = Parameters {
                node,
                version: "1".to_owned(),
                time: Timestamp::now().as_second() as u64,
                dictionary: 1,
                sequence: 0,
            };
            pushes.spawn(take(intake.clone(), parameters, body));
        };
        // The last of these is decoded, takes what room is left, and waits for more.
        let mut decoded = 0;
        while let left @ 1.. = intake.windows.available_permits() {
            send(format!("node-{decoded}"));
            decoded += 1;
            while intake.windows.available_permits() == left {
                tokio::task::yield_now().await;
            }
        }
        send("node-0".to_owned());
        (0..20).for_each(|number| send(format!("late-{number}")));

        let (waiting, mut refusals) = (decoded + 3, Vec::new());
        while pushes.len() > waiting {
            let ended = timeout(Duration::from_mins(1), pushes.join_next()).await;
            let answer = ended.expect("too many pushes wait").unwrap().unwrap();
            refusals.push(answer.unwrap_err().reason());
        }
        assert!(
            refusals
                .remove(0)
                .contains("a push of this node is under way")
        );
        assert!(
            refusals.iter().all(|it| it.contains("behind")),
            "{refusals:?}"
        );
        drop(hang);
        assert!(pushes.join_all().await.iter().all(Result::is_ok));
        assert_eq!(store.fleet_status().nodes.len(), waiting);
        let free = [&intake.bodies, &intake.windows].map(|it| it.available_permits());
        assert_eq!(free, [room; 2]);
    }
}
