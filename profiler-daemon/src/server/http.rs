//! The HTTP routes: the URL that pprof reads, and those for monitoring.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use jiff::ZonedDateTime;
use serde::Deserialize;

use super::caller::Caller;
use super::daemon::Daemon;
use super::download::{self, Contents};
use super::refusal::Refusal;
use super::{limits, metrics, watch};
use crate::export::Format;
use crate::query::{Selection, shorten};

/// As Go's servers have it.
const DEFAULT_PROFILE_TIME: Duration = Duration::from_secs(30);

pub fn routes(daemon: Arc<Daemon>) -> Router {
    Router::new()
        .route("/debug/pprof/profile", get(pprof))
        .merge(monitoring(daemon))
}

pub fn monitoring(daemon: Arc<Daemon>) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .with_state(daemon)
}

pub async fn not_found(request: Request) -> Response {
    if is_grpc(&request) {
        return tonic::Status::unimplemented("no such service").into_http();
    }
    let text = "not found; there are /, /debug/pprof/profile, /metrics and /healthz\n";
    (StatusCode::NOT_FOUND, [("x-go-pprof", "1")], text).into_response()
}

async fn health(State(daemon): State<Arc<Daemon>>) -> Result<&'static str, Refusal> {
    match daemon.is_healthy() {
        true => Ok("ok\n"),
        false => Err(Refusal::Stopping),
    }
}

async fn scrape(State(daemon): State<Arc<Daemon>>) -> Result<impl IntoResponse, Refusal> {
    let (status, cores) = daemon.metrics().await?;
    let text = metrics::render(&status, &cores);
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((headers, text))
}

async fn pprof(
    Extension(caller): Extension<Caller>,
    Query(Parameters { selection, others }): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    let (caller, mut length) = (caller.asking(selection.exact), None);
    for (name, value) in others {
        if name != "seconds" {
            return Err(Refusal::Invalid(format!(
                "there is no parameter {:?}; there are seconds, since, until, event, where, focus, \
                 ignore, frames, show, hide, exact and token",
                shorten(&name)
            )));
        }
        length = Some(seconds(&value)?);
    }
    let ((), pieces) = if length.is_none() && selection.has_range() {
        let contents = move || Contents::resolve(&selection, None, &ZonedDateTime::now());
        download::start(&caller, (Format::Pprof, None), contents, |_| ()).await?
    } else {
        let mut query = watch::resolve(&caller, selection).await?;
        query.range = watch::next(&caller, length.unwrap_or(DEFAULT_PROFILE_TIME)).await?;
        query.ends_where_reported = false;
        let contents = || Ok(Contents { query, base: None });
        download::start(&caller, (Format::Pprof, None), contents, |_| ()).await?
    };
    let attachment = "attachment; filename=\"profile.pb.gz\"";
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, attachment),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Body::from_stream(pieces)))
}

/// The parameters of a URL, without the token.
#[derive(Deserialize)]
#[serde(from = "Vec<(String, String)>")]
pub struct Parameters {
    pub selection: Selection,
    others: Vec<(String, String)>,
}

impl From<Vec<(String, String)>> for Parameters {
    fn from(pairs: Vec<(String, String)>) -> Self {
        let (mut selection, mut others) = (Selection::default(), Vec::new());
        for (name, value) in pairs {
            match &*name {
                "since" => selection.since = value,
                "until" => selection.until = value,
                "event" => selection.event = value,
                "where" => selection.matchers.push(value),
                "focus" => selection.focus.push(value),
                "ignore" => selection.ignore.push(value),
                "frames" => selection.frames = value,
                "show" => selection.show.push(value),
                "hide" => selection.hide.push(value),
                "exact" => selection.exact = !matches!(&*value, "0" | "false"),
                "token" => {}
                _ => others.push((name, value)),
            }
        }
        Self { selection, others }
    }
}

impl Parameters {
    /// The values of one that is no part of the selection.
    pub fn values(&self, name: &str) -> impl Iterator<Item = String> {
        let named = self.others.iter().filter(move |(key, _)| key == name);
        named.map(|(_, value)| value.clone())
    }
}

fn seconds(text: &str) -> Result<Duration, Refusal> {
    let most = limits::PROFILE_TIME.as_secs();
    match text.parse() {
        Ok(seconds) if (1..=most).contains(&seconds) => Ok(Duration::from_secs(seconds)),
        _ => Err(Refusal::Invalid(format!(
            "seconds: {:?} is not a whole number from 1 to {most}; for longer, use since",
            shorten(text)
        ))),
    }
}

pub fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
