//! The gRPC services. Each call only reads its request, asks, and puts the answer in a message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use jiff::{Timestamp, ZonedDateTime};
use tokio_stream::StreamExt;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};
use tonic_health::server::HealthReporter;

use super::caller::Caller;
use super::download::{self, Contents};
use super::file_samples::{FileSamples, detail_of};
use super::limits::REQUEST_BYTES;
use super::page::links::{self, LINK_TIME};
use super::questions::Question;
use super::refusal::Refusal;
use super::stream::Items;
use super::token::Token;
use super::view::Profiles;
use super::wire::DiffOptions;
use super::wire::profiler_server::{Profiler, ProfilerServer};
use super::wire::requests::{known, limit_of, selection_of, sort_of};
use super::{answer, capture, explain, memory, source, symbols, timeline, watch, wire};
use crate::query::{self, Base, Measure, Query};

/// For the services that take no token.
const OPEN_REQUEST_BYTES: usize = 2 << 10;

pub fn routes(token: Arc<Token>) -> Result<(Router, HealthReporter)> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (v1, v1alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
    let profiler = ProfilerServer::new(Service { token });
    let routes = Routes::new(profiler.max_decoding_message_size(REQUEST_BYTES))
        .add_service(health.max_decoding_message_size(OPEN_REQUEST_BYTES))
        .add_service(v1.max_decoding_message_size(OPEN_REQUEST_BYTES))
        .add_service(v1alpha.max_decoding_message_size(OPEN_REQUEST_BYTES));
    Ok((routes.into_axum_router(), reporter))
}

struct Service {
    token: Arc<Token>,
}

type CallResult<T> = Result<Response<T>, Status>;

/// Parts a request into who made it, as the guard found, and its message.
fn open<T>(request: Request<T>) -> Result<(Caller, T), Refusal> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or(Refusal::NoToken)?, message))
}

fn is_exact(selection: &Option<wire::Selection>) -> bool {
    selection.as_ref().is_some_and(|selection| selection.exact)
}

async fn ask_with<T: Send + 'static>(
    caller: &Caller,
    selection: Option<wire::Selection>,
    answer: impl FnOnce(&Profiles, &Query) -> Result<T> + Send + 'static,
) -> CallResult<T> {
    let caller = caller.asking(is_exact(&selection));
    let answered = caller.query(move |profiles| {
        let query = selection_of(selection).resolve(&ZonedDateTime::now())?;
        Ok(answer(profiles, &query)?)
    });
    Ok(Response::new(answered.await?))
}

async fn ask<Q: Question>(request: Request<Q>) -> CallResult<Q::Answer> {
    let (caller, mut question) = open(request)?;
    let selection = question.selection();
    ask_with(&caller, selection, |profiles, query| {
        question.answer(profiles, query)
    })
    .await
}

#[tonic::async_trait]
impl Profiler for Service {
    async fn hot_stacks(
        &self,
        request: Request<wire::HotStacksRequest>,
    ) -> CallResult<wire::HotStacksResponse> {
        ask(request).await
    }

    async fn hot_functions(
        &self,
        request: Request<wire::HotFunctionsRequest>,
    ) -> CallResult<wire::HotFunctionsResponse> {
        ask(request).await
    }

    async fn hot_lines(
        &self,
        request: Request<wire::HotLinesRequest>,
    ) -> CallResult<wire::HotLinesResponse> {
        ask(request).await
    }

    async fn source(
        &self,
        request: Request<wire::SourceRequest>,
    ) -> CallResult<wire::SourceResponse> {
        let (caller, request) = open(request)?;
        let caller = caller.asking(is_exact(&request.selection));
        let query = || selection_of(request.selection).resolve(&ZonedDateTime::now());
        Ok(Response::new(
            source::answer(&caller, request.function, query).await?,
        ))
    }

    type ExportProfileStream = Items<wire::ExportProfileResponse>;

    async fn export_profile(
        &self,
        request: Request<wire::ExportProfileRequest>,
    ) -> CallResult<Self::ExportProfileStream> {
        let (caller, request) = open(request)?;
        let format = known::<wire::Format>("format", request.format)?;
        if format == wire::Format::Jsonl {
            let why = "format: JSONL has single samples, which only a Capture keeps";
            return Err(Refusal::Invalid(why.to_owned()).into());
        }
        let request = wire::DiffRequest::from(request);
        let caller = caller.asking(is_exact(&request.selection));
        let options = DiffOptions::of(&request, Measure::Cores)?;
        let (selection, by) = (selection_of(request.selection), options.by.clone());
        let base = request.base.map(|base| (base.into(), options.measure));
        let contents = move || Contents::resolve(&selection, base, &ZonedDateTime::now());
        let first = move |found: &FileSamples| wire::ExportProfileResponse {
            summary: Some(found.own.summary.clone().into()),
            diff: found.diff(&options),
            data: Vec::new(),
        };
        let file = (format.into(), by.as_deref());
        let (first, pieces) = download::start(&caller, file, contents, first).await?;
        let rest = pieces.map(|data| {
            Ok(wire::ExportProfileResponse {
                data: data?,
                ..Default::default()
            })
        });
        let all = tokio_stream::once(Ok(first)).chain(rest);
        Ok(Response::new(Box::pin(all)))
    }

    async fn status(
        &self,
        request: Request<wire::StatusRequest>,
    ) -> CallResult<wire::StatusResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(caller.status().await?.into()))
    }

    async fn open_page(
        &self,
        request: Request<wire::OpenPageRequest>,
    ) -> CallResult<wire::OpenPageResponse> {
        let (caller, _) = open(request)?;
        // A session has the token's view, and would outlast a grant.
        if caller.is_ordinary() {
            let why = "the page shows every user's processes, so a link to it needs sudo or the \
                       token; `profiler export -o FILE.html` writes a page of what you may see";
            return Err(Refusal::Forbidden(why.to_owned()).into());
        }
        let code = caller.daemon.links.issue(&self.token, Instant::now());
        let path = format!("/?login={}", code.map_err(Refusal::from)?);
        Ok(Response::new(wire::OpenPageResponse {
            url: links::origin(&caller.daemon.identity.addresses) + &path,
            path,
            expires: wire::time(Timestamp::now() + LINK_TIME),
        }))
    }

    type WatchStream = Items<wire::WatchResponse>;

    async fn watch(&self, request: Request<wire::WatchRequest>) -> CallResult<Self::WatchStream> {
        let (caller, request) = open(request)?;
        let (sort, limit) = (sort_of(request.sort)?, limit_of(request.limit));
        let selection = selection_of(request.selection);
        let windows = watch::hot_functions(caller, selection, sort, limit).await?;
        Ok(Response::new(windows))
    }

    async fn diff(&self, request: Request<wire::DiffRequest>) -> CallResult<wire::DiffResponse> {
        let (caller, request) = open(request)?;
        let caller = caller.asking(is_exact(&request.selection));
        let answered = caller.query(move |profiles| {
            let options = DiffOptions::of(&request, Measure::Cores)?;
            let (selection, now) = (selection_of(request.selection), ZonedDateTime::now());
            let own = selection.resolve(&now)?;
            let base = Base::from(request.base.unwrap_or_default()).resolve(&selection, &now)?;
            let detail = detail_of(None, options.by.as_deref());
            let [own, base] = answer::select_pair([(profiles, &own), (profiles, &base)], detail)?;
            Ok(options.answer(&own, &base))
        });
        Ok(Response::new(answered.await?))
    }

    async fn labels(
        &self,
        request: Request<wire::LabelsRequest>,
    ) -> CallResult<wire::LabelsResponse> {
        ask(request).await
    }

    async fn timeline(
        &self,
        request: Request<wire::TimelineRequest>,
    ) -> CallResult<wire::TimelineResponse> {
        let (caller, request) = open(request)?;
        let by = Some(request.by).filter(|by| !by.is_empty());
        if let Some(key) = &by {
            query::check_key(key)?;
        }
        let step = Some(Duration::from_secs(request.step_seconds.into())).filter(|s| !s.is_zero());
        let window = caller.daemon.identity.window;
        ask_with(&caller, request.selection, move |profiles, query| {
            let steps = timeline::DEFAULT_STEPS;
            timeline::timeline(profiles, query, by.as_deref(), step, window, steps)
        })
        .await
    }

    async fn explain(
        &self,
        request: Request<wire::ExplainRequest>,
    ) -> CallResult<wire::ExplainResponse> {
        let (caller, request) = open(request)?;
        let (selection, window) = (
            selection_of(request.selection.clone()),
            caller.daemon.identity.window,
        );
        ask_with(&caller, request.selection, move |profiles, query| {
            let mut answer =
                explain::explain(profiles, (&selection, query), window, request.limit)?;
            (answer.summary.get_or_insert_default().notes)
                .extend(memory::explanation(profiles, query)?);
            Ok(answer)
        })
        .await
    }

    async fn missing_symbols(
        &self,
        request: Request<wire::MissingSymbolsRequest>,
    ) -> CallResult<wire::MissingSymbolsResponse> {
        ask(request).await
    }

    async fn add_symbols(
        &self,
        request: Request<Streaming<wire::AddSymbolsRequest>>,
    ) -> CallResult<wire::AddSymbolsResponse> {
        let (caller, pieces) = open(request)?;
        Ok(Response::new(symbols::add(caller, pieces).await?))
    }

    type CaptureStream = Items<wire::CaptureResponse>;

    async fn capture(
        &self,
        request: Request<Streaming<wire::CaptureRequest>>,
    ) -> CallResult<Self::CaptureStream> {
        let (caller, requests) = open(request)?;
        Ok(Response::new(capture::start(caller, requests)))
    }
}
