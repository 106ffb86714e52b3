//! `profiler serve` as a node's destination.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::protocol::{self, Encoder, MAX_WINDOWS, Request};
use super::push::{Destination, Outcome, StoredWindow};
use crate::http_client::{HttpAnswer, HttpClient, Remote, is_about_port};

/// A store that is slower than this gets the windows again.
const PUSH_TIME: Duration = Duration::from_secs(60);
const STORED: u16 = 204;
const UNKNOWN_DICTIONARY: u16 = 409;

pub struct ServeClient {
    client: HttpClient,
    node: String,
    encoder: Encoder,
}

impl ServeClient {
    pub fn new(remote: &Remote, node: &str) -> Result<Self> {
        Ok(Self {
            client: HttpClient::new(remote)?,
            node: node.to_owned(),
            encoder: Encoder::default(),
        })
    }

    /// Sends a request that was encoded for this node.
    pub fn post(&self, request: &Request) -> Result<HttpAnswer> {
        (self.client.request(protocol::PATH))
            .query("node", &self.node)
            .query("version", env!("CARGO_PKG_VERSION"))
            .query("time", &Timestamp::now().as_second().max(0).to_string())
            .query("dictionary", &request.dictionary.to_string())
            .query("sequence", &request.sequence.to_string())
            .timeout(PUSH_TIME)
            .post(&request.body)
    }
}

impl Destination for ServeClient {
    fn name(&self) -> &'static str {
        "serve"
    }

    fn address(&self) -> String {
        self.client.url().to_string()
    }

    fn send(&mut self, windows: &[StoredWindow]) -> Outcome {
        // The dictionary goes on only from a push that is known to have arrived.
        let mut encoder = std::mem::take(&mut self.encoder);
        let request = match encoder.encode(windows) {
            Ok(request) => request,
            Err(error) => return Outcome::Rejected(error.to_string()),
        };
        let answer = match self.post(&request) {
            Ok(answer) => answer,
            Err(error) => return Outcome::Retry(format!("{error:#}")),
        };
        match answer.status() {
            STORED => {
                self.encoder = encoder;
                Outcome::Delivered
            }
            UNKNOWN_DICTIONARY if request.sequence > 0 => self.send(windows),
            _ if answer.is_success() => {
                Outcome::Retry("the answer is not that of `profiler serve`; check the URL".into())
            }
            400 | 413 => match answer.complaint() {
                why if is_about_port(&why) => Outcome::Retry(why),
                why => Outcome::Rejected(why),
            },
            _ => Outcome::Retry(answer.complaint()),
        }
    }

    fn max_windows(&self) -> usize {
        MAX_WINDOWS
    }
}
