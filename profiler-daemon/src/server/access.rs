//! Who may call what. Every path is closed but the few listed here, which show no stacks.
//!
//! A role is given anew for each request, so a change of the token or the grants holds on open
//! connections too.

use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::extract::{Query, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::caller::{Caller, CallerRole};
use super::connection::Activity;
use super::daemon::Daemon;
use super::http::is_grpc;
use super::listen::Peer;
use super::page;
use super::refusal::Refusal;
use super::token::Token;
use crate::fleet::protocol;

const OPEN_PATHS: [&str; 2] = ["/healthz", "/metrics"];
const OPEN_SERVICES: [&str; 3] = [
    "/grpc.health.v1.Health/",
    "/grpc.reflection.v1.ServerReflection/",
    "/grpc.reflection.v1alpha.ServerReflection/",
];

/// All that the push token admits to.
const PUSHERS_PATHS: [&str; 2] = [protocol::PATH, "/profiler.v1.Profiler/AddSymbols"];

pub async fn guard(
    State((daemon, token)): State<(Arc<Daemon>, Arc<Token>)>,
    Extension(peer): Extension<Peer>,
    Extension(activity): Extension<Activity>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    if OPEN_PATHS.contains(&path) || OPEN_SERVICES.iter().any(|open| path.starts_with(open)) {
        return next.run(request).await;
    }
    match admit(&peer, &request, &daemon, &token) {
        Ok(role) => {
            (request.extensions_mut()).insert(Caller {
                daemon,
                peer,
                role,
                is_exact: false,
            });
            // Only a caller who was admitted can keep a connection from being closed as idle.
            activity.serve(next.run(request)).await
        }
        Err(refusal) if is_grpc(&request) => tonic::Status::from(refusal).into_http(),
        Err(Refusal::NoToken) if path == "/" => page::unauthorized(),
        Err(refusal) => refusal.into_response(),
    }
}

pub(super) fn admit(
    peer: &Peer,
    request: &Request,
    daemon: &Daemon,
    token: &Token,
) -> Result<CallerRole, Refusal> {
    crate::failpoint::check("authorize a caller").map_err(anyhow::Error::from)?;
    let Peer::Local(caller) = peer else {
        let is_offered = |token: &Token| offered(request).is_some_and(|it| token.admits(&it));
        let has_push_token = (daemon.fleet.as_ref()).is_some_and(|it| is_offered(&it.push_token));
        if has_push_token && PUSHERS_PATHS.contains(&request.uri().path()) {
            return Ok(CallerRole::Pusher);
        }
        let has_token = is_offered(token);
        // A link comes before a session, so that a browser with both uses the link up.
        let is_admitted =
            has_token || has_link(request, daemon, token) || page::session::admits(request, token);
        return match (is_admitted, has_push_token) {
            (true, _) => Ok(CallerRole::Token),
            (false, true) => Err(Refusal::Forbidden(
                "the push token can only push and add symbols; reading needs the other token"
                    .to_owned(),
            )),
            (false, false) => Err(Refusal::NoToken),
        };
    };
    match peer.ordinary_user() {
        None => Ok(CallerRole::Root),
        Some(_) if daemon.grants.cover(caller) => Ok(CallerRole::Granted),
        // A number stands for different users on different nodes.
        Some(uid) if daemon.fleet.is_some() => Err(Refusal::Forbidden(format!(
            "a fleet's socket admits only root and users with a grant; \
             use sudo or the token, or have root run `profiler grant --user {uid}`"
        ))),
        Some(uid) => Ok(CallerRole::User(uid)),
    }
}

/// A link opens the page, which holds no data, and then one session. So whatever fetches a link
/// without running the page, as a chat's preview does, leaves it unused.
fn has_link(request: &Request, daemon: &Daemon, token: &Token) -> bool {
    let (links, now) = (&daemon.links, Instant::now());
    match request.uri().path() {
        "/" => parameter(request, "login").is_some_and(|code| links.holds(token, &code, now)),
        "/page/session" => offered(request).is_some_and(|code| links.redeem(token, &code, now)),
        _ => false,
    }
}

fn offered(request: &Request) -> Option<String> {
    let in_header = || {
        let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
        let (scheme, token) = header.split_once(' ')?;
        (scheme.eq_ignore_ascii_case("bearer")).then(|| token.trim().to_owned())
    };
    in_header().or_else(|| parameter(request, "token"))
}

fn parameter(request: &Request, name: &str) -> Option<String> {
    let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).ok()?;
    (pairs.into_iter()).find_map(|(key, value)| (key == name).then_some(value))
}
