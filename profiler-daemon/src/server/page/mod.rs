//! The page at `/`, and the routes under `/page/` that feed it.
//!
//! Those routes are private to the page of the same release. They take a selection as the pprof
//! URL does, and ask through the same code and slots as gRPC.

mod freshness;
pub mod links;
mod nodes;
pub mod session;

use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};
use serde::Serialize;
use serde_json::json;

use super::answer::{self, Selected};
use super::caller::Caller;
use super::download::{self, Contents, ReadOptions};
use super::file_samples::FileSamples;
use super::http::Parameters;
use super::refusal::Refusal;
use super::token::Token;
use super::{explain, source, timeline, wire};
use crate::export::{Format, PageData, SERVED_PAGE};
use crate::query::{self, BadQuery, Base, Detail, Keys, Limit, Measure, Selection, StackDetail};
use crate::server::Profiles;

const TIMELINE_STEPS: u64 = 240;
/// For each key, to complete from.
const LABEL_VALUES: usize = 500;

pub fn routes(token: Arc<Token>) -> Router {
    Router::new()
        .route("/", get(Html(SERVED_PAGE.as_str())))
        .route("/page/session", get(session::open).with_state(token))
        .route("/page/status", get(status))
        .route("/page/nodes", get(nodes::list))
        .route("/page/choices", get(choices))
        .route("/page/timeline", get(timeline))
        .route("/page/explain", get(explain))
        .route("/page/source", get(source))
        .route("/page/labels", get(labels))
        .route("/page/profile", get(profile))
        .route("/page/pprof", get(pprof))
        .layer(map_response(async |response| guarded(response)))
}

/// The page holds no data, so a caller without the token gets it too, and it says what to do.
pub fn unauthorized() -> Response {
    let scheme = [(header::WWW_AUTHENTICATE, "Bearer")];
    guarded((StatusCode::UNAUTHORIZED, scheme, Html(SERVED_PAGE.as_str())).into_response())
}

/// The document carries the rest of its policy itself.
fn guarded(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", "frame-ancestors 'none'"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Serialize)]
struct PageStatus {
    #[serde(flatten)]
    status: wire::StatusResponse,
    stale: Option<&'static str>,
}

async fn status(Extension(caller): Extension<Caller>) -> Result<Json<PageStatus>, Refusal> {
    let status = caller.status().await?;
    let stale = freshness::why_stale(&status);
    let status = status.into();
    Ok(Json(PageStatus { status, stale }))
}

/// Answers about the selection in the parameters.
async fn ask<T: Send + 'static>(
    caller: &Caller,
    parameters: Parameters,
    answer: impl FnOnce(&Profiles, &Selection, &query::Query) -> anyhow::Result<T> + Send + 'static,
) -> Result<Json<T>, Refusal> {
    let caller = caller.asking(parameters.selection.exact);
    let answered = caller.query(move |profiles| {
        let query = parameters.selection.resolve(&browser_time(&parameters))?;
        Ok(answer(profiles, &parameters.selection, &query)?)
    });
    answered.await.map(Json)
}

/// The events that the range has, and the keys of the selection's labels.
async fn choices(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    ask(&caller, parameters, |profiles, _, query| {
        let keys = profiles.view(query)?.reader.keys()?;
        let mut events = profiles.storage.events(&query.range)?;
        // The name of an event may hold a path, which status does not show to every user either.
        events.retain(|e| !profiles.is_own() && !e.is_cpu_clock() && e.as_counter().is_none());
        let events = Vec::from_iter(events.iter().map(|event| event.name()));
        Ok(json!({ "events": events, "keys": keys }))
    })
    .await
}

async fn timeline(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<wire::TimelineResponse>, Refusal> {
    let by = parameters.values("by").last().filter(|by| !by.is_empty());
    by.as_deref().map_or(Ok(()), query::check_key)?;
    let window = caller.daemon.identity.window;
    ask(&caller, parameters, move |profiles, _, query| {
        timeline::timeline(profiles, query, by.as_deref(), None, window, TIMELINE_STEPS)
    })
    .await
}

async fn explain(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<wire::ExplainResponse>, Refusal> {
    let window = caller.daemon.identity.window;
    ask(&caller, parameters, move |profiles, selection, query| {
        explain::explain(profiles, (selection, query), window, 0)
    })
    .await
}

async fn source(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<wire::SourceResponse>, Refusal> {
    let caller = caller.asking(parameters.selection.exact);
    let function = parameters.values("function").last().unwrap_or_default();
    let query = move || parameters.selection.resolve(&browser_time(&parameters));
    source::answer(&caller, function, query).await.map(Json)
}

async fn labels(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<wire::Label>>, Refusal> {
    ask(&caller, parameters, |profiles, _, query| {
        let (_, labels) =
            answer::labels(&profiles.view(query)?, Keys::All, Limit::rows(LABEL_VALUES))?;
        Ok(labels.into_iter().map(Into::into).collect())
    })
    .await
}

async fn profile(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    #[derive(Serialize)]
    struct PageProfile<'a> {
        data: PageData<'a>,
        summaries: Vec<wire::Summary>,
    }
    let caller = caller.asking(parameters.selection.exact);
    let detail = Detail {
        stacks: StackDetail::Full,
        labels: Keys::Only(vec!["comm".to_owned()]),
    };
    let status = caller.status().await?;
    let fleet = caller
        .daemon
        .fleet
        .as_ref()
        .map(|fleet| fleet.store.clone());
    let sealed = caller.query(move |_| {
        let mut contents = contents(&parameters)?;
        freshness::end_at_sealed(&mut contents, fleet.as_deref(), &status)?;
        Ok(contents)
    });
    let sealed = sealed.await?;
    let write = |found: &FileSamples, out: &mut dyn Write| {
        let base = found.base.as_ref().map(|(base, _)| &base.profile);
        let summaries = found.sides().map(|side| side.summary.clone().into());
        let answer = PageProfile {
            data: PageData::new(&found.own.profile, base, found.waits.as_ref()),
            summaries: summaries.collect(),
        };
        Ok(serde_json::to_writer(out, &answer)?)
    };
    let ((), pieces) = download::start_with(
        &caller,
        ReadOptions {
            detail,
            waits: true,
        },
        || Ok(sealed),
        |_| (),
        write,
    )
    .await?;
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((headers, Body::from_stream(pieces)))
}

/// The page gives the ranges of the profile that it shows. The header `x-samples` lets it check
/// that history has not changed in them.
async fn pprof(
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    let caller = caller.asking(parameters.selection.exact);
    let contents = move || contents(&parameters);
    let samples_of = |side: &Selected| side.summary.whole.total.count;
    let count = move |found: &FileSamples| found.sides().map(samples_of).sum::<u64>();
    let (samples, pieces) =
        download::start(&caller, (Format::Pprof, None), contents, count).await?;
    let headers = [(header::CONTENT_TYPE, "application/octet-stream")];
    let samples = [("x-samples", samples.to_string())];
    Ok((headers, samples, Body::from_stream(pieces)))
}

/// With `compare`, the base is given as `profiler diff`'s flags give it.
fn contents(parameters: &Parameters) -> Result<Contents, BadQuery> {
    let last = |name| parameters.values(name).last();
    let base = Base {
        since: last("base-since").unwrap_or_default(),
        until: last("base-until").unwrap_or_default(),
        matchers: parameters.values("base-where").collect(),
    };
    let measure = last("absolute").map_or(Measure::Share, |_| Measure::Cores);
    let base = last("compare").map(|_| (base, measure));
    Contents::resolve(&parameters.selection, base, &browser_time(parameters))
}

/// Now, where the browser is, so that a typed time means what the page's axis shows. The offset
/// serves a host that does not know the zone by name.
fn browser_time(parameters: &Parameters) -> ZonedDateTime {
    let last = |name| parameters.values(name).last();
    let named = last("zone").and_then(|name| TimeZone::get(&name).ok());
    let fixed = || Offset::from_seconds(last("offset")?.parse().ok()?).ok();
    let zone = named.or_else(|| fixed().map(TimeZone::fixed));
    ZonedDateTime::new(Timestamp::now(), zone.unwrap_or_else(TimeZone::system))
}
