//! What a browser holds in place of the token: a cookie and a key, both derived from it.
//!
//! A browser sends a cookie to every port of a host, and on behalf of the pages of every port. So
//! the cookie is not the token, and opens nothing without the key, which the page keeps in its own
//! origin's storage and sends in a header that no other origin can make a browser send. Together
//! they open only the page's routes. A new token ends every session.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::{COOKIE, HOST, SET_COOKIE};
use axum::response::IntoResponse;
use subtle::ConstantTimeEq;

use crate::server::caller::Caller;
use crate::server::refusal::Refusal;
use crate::server::token::Token;

const KEY_HEADER: &str = "x-page-key";
const COOKIE_SECONDS: u32 = 30 * 86_400;

/// Sets the cookie and answers with the key, for a caller who has been admitted.
pub(super) async fn open(
    State(token): State<Arc<Token>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    // A session has the token's view, and would outlast a grant.
    if caller.is_ordinary() {
        let why = "a session needs the token; on the socket the page works without one";
        return Err(Refusal::Forbidden(why.to_owned()));
    }
    let derived = token.derive("cookie").zip(token.derive("key"));
    let (cookie, key) = derived.ok_or(Refusal::NoToken)?;
    let name = cookie_name(&request);
    let mut cookie =
        format!("{name}={cookie}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Strict");
    // Over TLS a browser speaks HTTP/2, whose requests name their scheme.
    if request.uri().scheme_str() == Some("https") {
        cookie += "; Secure";
    }
    Ok(([(SET_COOKIE, cookie)], key))
}

pub fn admits(request: &Request, token: &Token) -> bool {
    let is = |purpose, offered: &[u8]| {
        (token.derive(purpose)).is_some_and(|own| own.as_bytes().ct_eq(offered).into())
    };
    let (path, headers) = (request.uri().path(), request.headers());
    let has_key = || (headers.get(KEY_HEADER)).is_some_and(|key| is("key", key.as_bytes()));
    let prefix = cookie_name(request) + "=";
    // As bytes, since another server's cookie on this host may hold anything.
    let cookie = (headers.get_all(COOKIE).iter())
        .flat_map(|header| header.as_bytes().split(|&byte| byte == b';'))
        .find_map(|pair| pair.trim_ascii().strip_prefix(prefix.as_bytes()));
    request.method() == Method::GET
        && cookie.is_some_and(|cookie| is("cookie", cookie))
        && (path == "/" || path.starts_with("/page/") && has_key())
}

/// Named for the port as the browser sees it, so that tunnels to two daemons keep their own.
fn cookie_name(request: &Request) -> String {
    let host = (request.headers().get(HOST)).and_then(|host| host.to_str().ok());
    let port = host.and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    let port = port.or(request.uri().port_u16());
    port.map_or("profiler".to_owned(), |port| format!("profiler-{port}"))
}
