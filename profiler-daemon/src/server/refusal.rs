//! Why a request gets no answer, in the terms of gRPC and of HTTP.

use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tonic::Code;

use crate::query::{BadQuery, shorten};

#[derive(Debug)]
pub enum Refusal {
    Invalid(String),
    NoToken,
    Forbidden(String),
    Busy(String),
    TooLarge(String),
    /// It failed for a reason that may pass.
    Unavailable(String),
    /// The request is sound, but this server or its host cannot do it.
    Unable(String),
    /// The caller stopped reading, or read too slowly.
    Stalled,
    Stopping,
    Failed(anyhow::Error),
}

impl Refusal {
    /// For the log.
    pub fn reason(&self) -> String {
        match self {
            Self::Invalid(why)
            | Self::Forbidden(why)
            | Self::Busy(why)
            | Self::TooLarge(why)
            | Self::Unavailable(why)
            | Self::Unable(why) => shorten(why),
            Self::Failed(error) => format!("{error:#}"),
            Self::NoToken | Self::Stalled | Self::Stopping => format!("{self:?}"),
        }
    }

    fn explain(self) -> (Code, StatusCode, String) {
        match self {
            Self::Invalid(why) => (Code::InvalidArgument, StatusCode::BAD_REQUEST, why),
            Self::NoToken => (
                Code::Unauthenticated,
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong; send what is in the daemon's token file in the \
                 header `authorization: Bearer TOKEN`. For pprof, write a file with `profiler \
                 export`; for the page, run `profiler open`"
                    .to_owned(),
            ),
            Self::Forbidden(why) => (Code::PermissionDenied, StatusCode::FORBIDDEN, why),
            Self::Busy(why) => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS, why),
            Self::TooLarge(why) => (Code::InvalidArgument, StatusCode::PAYLOAD_TOO_LARGE, why),
            Self::Unavailable(why) => (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE, why),
            Self::Unable(why) => (Code::FailedPrecondition, StatusCode::CONFLICT, why),
            Self::Stalled => (
                Code::DeadlineExceeded,
                StatusCode::REQUEST_TIMEOUT,
                "the answer was not read in time".to_owned(),
            ),
            Self::Stopping => (
                Code::Unavailable,
                StatusCode::SERVICE_UNAVAILABLE,
                "the daemon has stopped sampling".to_owned(),
            ),
            Self::Failed(error) => {
                tracing::warn!("a request failed: {error:#}");
                let why = format!("{error:#}");
                (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR, why)
            }
        }
    }
}

impl From<BadQuery> for Refusal {
    fn from(BadQuery(why): BadQuery) -> Self {
        Self::Invalid(why)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error
            .downcast::<BadQuery>()
            .map_or_else(Self::Failed, Self::from)
    }
}

impl From<Refusal> for tonic::Status {
    fn from(refusal: Refusal) -> Self {
        let (code, _, why) = refusal.explain();
        Self::new(code, why)
    }
}

impl From<BadQuery> for tonic::Status {
    fn from(error: BadQuery) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (_, status, why) = self.explain();
        // pprof shows the text of an error only with its own header.
        let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
        let mut response = (status, headers, why + "\n").into_response();
        if status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
