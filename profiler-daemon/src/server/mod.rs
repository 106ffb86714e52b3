//! gRPC and HTTP, on a Unix socket and on TCP.
//!
//! A request passes through `listen`, `connection` and `access` to `grpc` or `http`, which ask
//! `answer` through the `caller`, on a blocking thread. Nothing here can make the recorder wait: it only hands windows
//! to a [`daemon::Publisher`], and everything that a caller can hold is counted in `limits`.

mod access;
mod answer;
mod caller;
mod capture;
mod confine;
mod connection;
mod daemon;
mod download;
mod explain;
mod file_samples;
mod fleet_watch;
mod grants;
mod grpc;
mod hints;
mod http;
mod limits;
mod listen;
mod memory;
mod metrics;
mod page;
mod push;
mod questions;
mod refusal;
mod service_cores;
mod source;
mod stream;
mod symbols;
#[cfg(test)]
pub mod tests;
mod timeline;
mod token;
mod view;
mod waits;
mod watch;
mod window;
pub mod wire;

use std::sync::Arc;

use anyhow::Result;
use axum::middleware::from_fn_with_state;
use tokio::task::JoinSet;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::fleet::batcher::Batcher;

pub use capture::CAPTURE_LOG;
pub use daemon::{Daemon, DaemonIdentity, Fleet};
pub use file_samples::{FileSamples, detail_of};
pub use grants::{Grant, Grantee, Grants};
pub use limits::CAPTURE_TIME;
pub use listen::{Addresses, Listeners};
pub use questions::Question;
pub use token::{Token, read_token};
pub use view::Profiles;

/// Serves until it is stopped or dropped.
pub struct Server {
    listeners: JoinSet<()>,
    stopping: tokio::sync::watch::Sender<bool>,
    health: HealthReporter,
}

impl Server {
    pub async fn start(listeners: Listeners, token: Token, daemon: Arc<Daemon>) -> Result<Self> {
        let token = Arc::new(token);
        let (grpc, health) = grpc::routes(token.clone())?;
        let batcher = (daemon.fleet.as_ref()).map(|fleet| Batcher::start(fleet.store.clone()));
        let pushes = batcher.transpose()?.map(push::routes);
        let connections = pushes
            .as_ref()
            .map_or(limits::CONNECTIONS, |_| limits::connections_of_a_fleet());
        let routes = (http::routes(daemon.clone()).merge(grpc))
            .merge(pushes.unwrap_or_default())
            .merge(page::routes(token.clone()))
            .fallback(http::not_found)
            .layer(from_fn_with_state((daemon.clone(), token), access::guard));
        let (stopping, stopped) = tokio::sync::watch::channel(false);
        let mut tasks = JoinSet::new();
        let loopback = (listeners.loopback).map(|it| (it, routes.clone(), limits::CONNECTIONS));
        let public = [
            (listeners.socket, routes.clone(), limits::CONNECTIONS),
            (listeners.tcp, routes, connections),
        ];
        let metrics =
            (listeners.metrics).map(|it| (it, http::monitoring(daemon), limits::CONNECTIONS));
        for (listener, routes, most) in public.into_iter().chain(loopback).chain(metrics) {
            tasks.spawn(connection::accept_all(
                listener,
                routes,
                most,
                stopped.clone(),
            ));
        }
        let server = Self {
            listeners: tasks,
            stopping,
            health,
        };
        server.report(ServingStatus::Serving).await;
        Ok(server)
    }

    /// Takes no more connections, and gives the calls in progress a moment to finish.
    pub async fn stop(self) {
        self.report(ServingStatus::NotServing).await;
        self.stopping.send_replace(true);
        self.listeners.join_all().await;
    }

    async fn report(&self, status: ServingStatus) {
        for service in ["", wire::profiler_server::SERVICE_NAME] {
            self.health.set_service_status(service, status).await;
        }
    }
}
