//! The thread of `serve` that stores pushes. A node is answered only once its windows are stored.

use std::iter;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::push::Outcome;
use super::store::{FleetStore, Push};

/// Its queue has no limit of its own. What a push holds while it waits is the limit.
pub struct Batcher(mpsc::Sender<Waiting>);

struct Waiting {
    push: Push,
    answer: oneshot::Sender<Outcome>,
    held: Box<dyn Send>,
}

impl Batcher {
    pub fn start(store: Arc<dyn FleetStore>) -> Result<Self> {
        let (sender, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("batcher".to_owned());
        (thread.spawn(move || run(&*store, &queue)))
            .context("cannot start the thread that stores pushes")?;
        Ok(Self(sender))
    }

    /// `held` is dropped when the push is, also if the caller has left by then.
    pub async fn store(&self, push: Push, held: impl Send + 'static) -> Outcome {
        let ((answer, answered), held) = (oneshot::channel(), Box::new(held));
        // If the thread has ended, the answer is dropped with the rest.
        let _ = self.0.send(Waiting { push, answer, held });
        let ended = |_| Outcome::Retry("pushes are no longer stored; restart the server".into());
        answered.await.unwrap_or_else(ended)
    }
}

fn run(store: &dyn FleetStore, queue: &Receiver<Waiting>) {
    let interval = store.batch_interval();
    for first in queue {
        let started = Instant::now();
        let others = queue.try_iter().take(interval.map_or(0, |_| usize::MAX));
        // A node that has given up sends its windows again.
        let batch = (iter::once(first).chain(others)).filter(|it| !it.answer.is_closed());
        let (pushes, callers): (Vec<_>, Vec<_>) =
            batch.map(|it| (it.push, (it.answer, it.held))).unzip();
        let outcomes = store.store(&pushes);
        drop(pushes);
        for ((answer, held), outcome) in callers.into_iter().zip(outcomes) {
            // First, since the node may push again as soon as it has its answer.
            drop(held);
            let _ = answer.send(outcome);
        }
        thread::sleep((interval.unwrap_or_default()).saturating_sub(started.elapsed()));
    }
}
