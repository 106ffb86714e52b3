//! The commands' connection to a daemon. Each way in which it can fail has its own advice.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::runtime::{self, Runtime};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use super::exit::BadSetting;
use super::listening::DEFAULT_SOCKET;
use crate::server::read_token;
use crate::server::wire::profiler_client::ProfilerClient;
use crate::tls::{CertificateFiles, Connector};

/// How long a daemon may be silent, even to pings, before it is given up on.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ServerArgs {
    /// The daemon: unix:PATH, http://HOST:PORT or https://HOST:PORT [default: the local socket]
    #[arg(
        long,
        env = "PROFILER_SERVER",
        hide_env_values = true,
        value_name = "URL"
    )]
    server: Option<String>,

    /// The file with the daemon's token, which http:// and https:// need
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The certificate authorities to trust for https://, in PEM [default: the host's]
    #[arg(long, env = "PROFILER_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Our certificate, for a daemon that asks for one
    #[arg(
        long,
        env = "PROFILER_CERT_FILE",
        value_name = "FILE",
        requires = "key_file"
    )]
    cert_file: Option<PathBuf>,

    /// That certificate's private key
    #[arg(
        long,
        env = "PROFILER_KEY_FILE",
        value_name = "FILE",
        requires = "cert_file"
    )]
    key_file: Option<PathBuf>,
}

pub type Api = ProfilerClient<InterceptedService<Channel, Bearer>>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", token.clone());
        }
        Ok(request)
    }
}

pub struct DaemonClient {
    api: Api,
    url: String,
    runtime: Runtime,
}

impl ServerArgs {
    pub fn is_given(&self) -> bool {
        self.server.is_some()
    }

    /// What another command needs to reach the same daemon, each flag after a space. What the
    /// environment says is left to it.
    pub fn as_flags(&self) -> Result<String> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|it| it.display().to_string());
        let mut flags = String::new();
        for (flag, value) in [
            ("server", self.server.clone()),
            ("token-file", path(&self.token_file)),
            ("ca-file", path(&self.ca_file)),
            ("cert-file", path(&self.cert_file)),
            ("key-file", path(&self.key_file)),
        ] {
            let variable = format!("PROFILER_{}", flag.to_uppercase().replace('-', "_"));
            if let Some(value) = value.filter(|it| std::env::var(variable).as_ref() != Ok(it)) {
                flags += &format!(" --{flag} {}", shlex::try_quote(&value)?);
            }
        }
        Ok(flags)
    }

    pub fn connect(&self) -> Result<DaemonClient> {
        let url = self.url()?;
        let token = match &self.token_file {
            Some(path) if !url.starts_with("unix:") => {
                let mut value =
                    AsciiMetadataValue::try_from(format!("Bearer {}", read_token(path)?))?;
                value.set_sensitive(true);
                Some(value)
            }
            _ => None,
        };
        let endpoint = Endpoint::from_shared(url.clone())
            .map_err(|_| BadSetting(format!("--server: {url:?} is not a URL")))?
            .connect_timeout(TIMEOUT)
            .http2_keep_alive_interval(TIMEOUT / 3)
            .keep_alive_timeout(TIMEOUT);
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let channel = match url.starts_with("https:") {
            true => runtime.block_on(self.connector()?.connect(&endpoint)),
            false => runtime.block_on(endpoint.connect()),
        };
        let channel = channel.map_err(|e| unreachable(&url, e.into()))?;
        Ok(DaemonClient {
            api: ProfilerClient::with_interceptor(channel, Bearer(token)),
            url,
            runtime,
        })
    }

    fn connector(&self) -> Result<Connector> {
        let files = self.cert_file.clone().zip(self.key_file.clone());
        let identity = files.map(|(cert_file, key_file)| CertificateFiles {
            cert_file,
            key_file,
        });
        Connector::new(self.ca_file.as_deref(), identity.as_ref())
    }

    fn url(&self) -> Result<String> {
        let Some(url) = self.server.as_ref().filter(|url| !url.is_empty()) else {
            // So that one environment serves both `run` and the commands that ask it.
            let socket = std::env::var("PROFILER_SOCKET").ok();
            let socket = socket.filter(|path| !path.is_empty());
            let socket = socket.as_deref().unwrap_or(DEFAULT_SOCKET);
            return Ok(format!("unix:{socket}"));
        };
        let refuse = |why| bail!(BadSetting(format!("--server: {why}")));
        match url.split_once("://") {
            _ if url.starts_with("unix:") => Ok(url.clone()),
            // It would end up in messages, and would not be sent.
            _ if url.contains(['?', '@']) => {
                refuse("give the token with --token-file, not in the URL")
            }
            Some(("http" | "https", _)) => Ok(url.clone()),
            Some(_) => refuse("write unix:PATH, http://HOST:PORT or https://HOST:PORT"),
            None if url.starts_with(['/', '.']) => Ok(format!("unix:{url}")),
            None => Ok(format!("http://{url}")),
        }
    }
}

fn unreachable(url: &str, error: Error) -> Error {
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => anyhow!(
            "no daemon listens at {url}; start one with `profiler run`, or name it with --server"
        ),
        Some(ErrorKind::PermissionDenied) => anyhow!("no permission to open {url}; use sudo"),
        _ => anyhow!("cannot connect to {url}: {}", with_advice(url, &error)),
    }
}

/// A server that wants TLS, or a certificate, may just hang up.
fn with_advice(url: &str, error: &Error) -> String {
    let cause = error.root_cause().to_string();
    let advice = match url.split_once(':').unwrap_or_default().0 {
        "http" => "; if it serves TLS, write https://",
        "https" if cause.contains("UnknownIssuer") => "; name its authority with --ca-file",
        "https" if cause.contains("CaUsedAsEndEntity") => {
            "; the server's certificate says that it is an authority, so make it again with \
             `-addext basicConstraints=CA:FALSE`"
        }
        "https" if cause.contains("invalid peer certificate") => "",
        "https" if cause.contains("corrupt message") => "; if it serves no TLS, write http://",
        "https" => "; if it asks for a client certificate, check --cert-file and --key-file",
        _ => "",
    };
    cause + advice
}

impl DaemonClient {
    /// `None` on the Unix socket.
    pub fn tcp_url(&self) -> Option<&str> {
        (!self.url.starts_with("unix:")).then_some(&self.url)
    }

    pub fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Api) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let answer = self.runtime.block_on(call(&mut self.api));
        Ok(answer.map_err(|status| self.explain(status))?.into_inner())
    }

    /// The next message of a stream, or nothing once it has ended well.
    pub fn next<T>(&self, stream: &mut tonic::Streaming<T>) -> Result<Option<T>> {
        (self.runtime.block_on(stream.message())).map_err(|status| self.explain(status))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn explain(&self, status: Status) -> Error {
        let url = &self.url;
        match status.code() {
            Code::InvalidArgument => BadSetting(status.message().to_owned()).into(),
            Code::Unauthenticated => anyhow!(
                "{url} refused the call as unauthenticated: the token is missing or wrong; \
                 give --token-file the daemon's own, by default DATA_DIR/token"
            ),
            Code::Unimplemented => {
                anyhow!("{url} lacks this call; is it a profiler's --listen address?")
            }
            _ if std::error::Error::source(&status).is_some() => {
                anyhow!("no answer from {url}: {}", with_advice(url, &status.into()))
            }
            _ => anyhow!("{url}: {}", status.message()),
        }
    }
}
