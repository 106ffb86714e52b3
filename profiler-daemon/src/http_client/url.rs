//! The address of a server, which can be printed without giving a secret away.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

/// `http[s]://[USER[:PASSWORD]@]HOST[:PORT][/PATH][?QUERY]`. The user, the password and the query
/// are sent, but never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// The part that may be shown, with no slash at its end.
    pub(super) base: String,
    pub(super) query: String,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) is_loopback: bool,
}

impl Url {
    pub fn is_https(&self) -> bool {
        self.base.starts_with("https:")
    }

    /// Whether what is sent there cannot be read on the way.
    pub fn is_private(&self) -> bool {
        self.is_https() || self.is_loopback
    }

    pub fn ends_with(&self, path: &str) -> bool {
        self.base.ends_with(path)
    }

    /// Whether it has neither a path nor a query.
    pub fn is_bare(&self) -> bool {
        self.query.is_empty() && self.base.matches('/').count() == 2
    }

    /// The values in the query that are named like secrets, as they are sent and as they are meant.
    pub(super) fn query_secrets(&self) -> impl Iterator<Item = String> {
        let pairs = self.query.split('&').filter_map(|p| p.split_once('='));
        pairs
            .filter(|(key, _)| is_named_like_a_secret(key))
            .flat_map(|(_, value)| [value.to_owned(), decode(value)])
    }
}

fn is_named_like_a_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let words = ["auth", "key", "pass", "secret", "sig", "token"];
    words.iter().any(|word| key.contains(word))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl FromStr for Url {
    /// Quotes no part of the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text.trim()).ok_or_else(|| {
            "write one URL: http:// or https://, then [USER@]HOST[:PORT][/PATH]; \
             in a user or password, write / ? # as %2F %3F %23"
                .to_owned()
        })
    }
}

fn parse(text: &str) -> Option<Url> {
    let (scheme, rest) = text.split_once("://")?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // An `@` further on means that a password with a slash in it has been taken for the host.
    if !matches!(scheme, "http" | "https") || rest.contains('@') || text.contains('#') {
        return None;
    }
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = match login.split_once(':') {
        Some((user, password)) => (Some(user), Some(password)),
        None => (Some(login).filter(|user| !user.is_empty()), None),
    };
    let uri: Uri = format!("{scheme}://{address}{rest}").parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    if address != host && uri.port_u16().is_none() {
        return None;
    }
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    Some(Url {
        base: format!("{scheme}://{address}{}", uri.path().trim_end_matches('/')),
        query: uri.query().unwrap_or_default().to_owned(),
        user: user.map(decode),
        password: password.map(decode),
        is_loopback: host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback()),
    })
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.base)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.base)
    }
}
