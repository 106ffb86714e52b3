//! Pushes to Pyroscope, within the limits that it has by default.

mod series;
#[cfg(test)]
mod tests;

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::parts::{self, Outbox};
use super::push::{Destination, Outcome, StoredWindow};
use crate::http_client::{HttpAnswer, HttpClient, MAX_CONNECTIONS, Remote};

const PATH: &str = "/push.v1.PusherService/Push";
/// The server refuses a profile that began over an hour ago. The rest is for the clocks.
const MAX_AGE: Duration = Duration::from_mins(59);

pub struct Pyroscope {
    client: HttpClient,
    outbox: Outbox<Vec<u8>>,
}

impl Pyroscope {
    pub fn new(remote: &Remote) -> Result<Self> {
        Ok(Self {
            client: HttpClient::new(remote)?,
            outbox: Outbox::new(MAX_CONNECTIONS),
        })
    }
}

impl Destination for Pyroscope {
    fn name(&self) -> &'static str {
        "pyroscope"
    }

    fn address(&self) -> String {
        self.client.url().to_string()
    }

    fn max_age(&self) -> Option<Duration> {
        Some(MAX_AGE)
    }

    fn takes_resident_memory(&self) -> bool {
        false
    }

    fn send(&mut self, windows: &[StoredWindow]) -> Outcome {
        let post = |bodies: &[Vec<u8>]| post_all(&self.client, bodies);
        self.outbox.send(&windows[0], series::requests, post)
    }
}

/// Side by side, since a host may have a hundred series and the server may take its time over each.
fn post_all(client: &HttpClient, bodies: &[Vec<u8>]) -> Vec<Outcome> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(bodies.iter().skip(1).map(|body| {
            let thread = thread::Builder::new().spawn_scoped(scope, || post(client, body));
            (body, thread.ok())
        }));
        let first = bodies.first().map(|body| post(client, body));
        let others = threads.into_iter().map(|(body, thread)| {
            let outcome = thread.and_then(|thread| thread.join().ok());
            outcome.unwrap_or_else(|| post(client, body))
        });
        first.into_iter().chain(others).collect()
    })
}

/// A unary call of the Connect protocol, whose answer is an empty message.
fn post(client: &HttpClient, body: &[u8]) -> Outcome {
    let request = (client.request(PATH))
        .header("content-type", "application/proto")
        .header("connect-protocol-version", "1");
    (parts::reply(request.post(body), HttpAnswer::is_final).err()).unwrap_or(Outcome::Delivered)
}
