//! Pushes the profiles signal of OpenTelemetry, by gRPC or by HTTP.

mod failures;
mod grpc;
mod request;
#[cfg(test)]
mod tests;

use anyhow::Result;
use prost::Message;

use super::parts::{self, Outbox};
use super::push::{Destination, Outcome, StoredWindow};
use crate::http_client::{HttpClient, Remote};
use request::{Export, HTTP_PATH, Reply};

pub struct Otlp {
    remote: Remote,
    transport: Transport,
    outbox: Outbox<Export>,
}

enum Transport {
    Grpc(Box<grpc::GrpcClient>),
    Http(HttpClient),
}

impl Otlp {
    pub fn new(remote: &Remote) -> Result<Self> {
        let transport = match remote.url.ends_with(HTTP_PATH) {
            true => Transport::Http(HttpClient::new(remote)?),
            false => Transport::Grpc(grpc::GrpcClient::new(remote)?.into()),
        };
        Ok(Self {
            remote: remote.clone(),
            transport,
            outbox: Outbox::new(1),
        })
    }

    /// What is wrong with a URL that is neither for HTTP nor for gRPC.
    pub fn check(remote: &Remote) -> Result<(), String> {
        match remote.url.ends_with(HTTP_PATH) || remote.url.is_bare() {
            true => Ok(()),
            false => Err(format!(
                "write HOST:PORT alone for gRPC, or a path that ends in {HTTP_PATH} for HTTP"
            )),
        }
    }
}

impl Destination for Otlp {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn address(&self) -> String {
        self.remote.url.to_string()
    }

    fn takes_resident_memory(&self) -> bool {
        false
    }

    fn send(&mut self, windows: &[StoredWindow]) -> Outcome {
        let mut post = |export: &Export| {
            let reply = match &mut self.transport {
                Transport::Grpc(client) => client.export(export),
                Transport::Http(client) => post(client, export),
            };
            match reply.map(|reply| reply.partial_success.unwrap_or_default()) {
                Ok(partial) if partial.rejected_profiles == 0 => Outcome::Delivered,
                Ok(partial) => Outcome::Rejected(format!(
                    "{} profiles were refused: {}",
                    partial.rejected_profiles,
                    self.remote.scrub(&partial.error_message)
                )),
                Err(outcome) => outcome,
            }
        };
        let post = |exports: &[Export]| exports.iter().map(&mut post).collect();
        self.outbox.send(&windows[0], request::requests, post)
    }
}

fn post(client: &HttpClient, export: &Export) -> Result<Reply, Outcome> {
    let request = (client.request(""))
        .header("content-type", "application/x-protobuf")
        .header("content-encoding", "gzip");
    let answer = request.post(&parts::gzip(&export.encode_to_vec()));
    let reply = parts::reply(answer, |answer| failures::is_final_by_http(answer.status()))?;
    Ok(Reply::decode(reply.as_slice()).unwrap_or_default())
}
