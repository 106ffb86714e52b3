//! The settings of a server that we call: the same five for each, after its name.
//!
//! URLs and headers may hold secrets. They reach us as plain text, since clap and the file's
//! reader would quote a value that they refuse.

use std::path::PathBuf;

use super::config::Config;
use super::exit::BadSetting;
use super::values;
use crate::http_client::{ExtraHeader, Remote};

macro_rules! backend {
    ($Args:ident, $name:literal, $variable:literal, $heading:literal, $help:literal) => {
        #[derive(clap::Args)]
        pub struct $Args {
            #[arg(id = $name, long = $name, env = $variable, hide_env_values = true)]
            #[arg(value_name = "URL", help_heading = $heading, help = $help)]
            url: Option<String>,

            /// The password of the user in the URL
            #[arg(id = concat!($name, "-password-file"), long = concat!($name, "-password-file"))]
            #[arg(env = concat!($variable, "_PASSWORD_FILE"))]
            #[arg(value_name = "FILE", help_heading = $heading)]
            password_file: Option<PathBuf>,

            /// A bearer token
            #[arg(id = concat!($name, "-token-file"), long = concat!($name, "-token-file"))]
            #[arg(env = concat!($variable, "_TOKEN_FILE"))]
            #[arg(value_name = "FILE", help_heading = $heading)]
            token_file: Option<PathBuf>,

            /// The certificate authorities to trust, in PEM [default: the host's]
            #[arg(id = concat!($name, "-ca-file"), long = concat!($name, "-ca-file"))]
            #[arg(env = concat!($variable, "_CA_FILE"))]
            #[arg(value_name = "FILE", help_heading = $heading)]
            ca_file: Option<PathBuf>,

            /// A header for every request; repeatable, or one on each line
            #[arg(id = concat!($name, "-header"), long = concat!($name, "-header"))]
            #[arg(env = concat!($variable, "_HEADER"), hide_env_values = true)]
            #[arg(value_name = "KEY=VALUE", value_delimiter = '\n', help_heading = $heading)]
            headers: Vec<String>,
        }

        impl $Args {
            /// Nothing, if the backend has no URL.
            pub fn resolve(self, file: &mut Config) -> Result<Option<Remote>, BadSetting> {
                let files = [self.password_file, self.token_file, self.ca_file];
                resolve($name, self.url, files, self.headers, file)
            }
        }
    };
}

backend!(
    PushArgs,
    "push",
    "PROFILER_PUSH",
    "A fleet",
    "Push to the --listen address of `profiler serve`, like https://HOST:7171"
);
backend!(
    ClickHouseArgs,
    "clickhouse",
    "PROFILER_CLICKHOUSE",
    "ClickHouse",
    "The HTTP interface of ClickHouse, like http://USER@HOST:8123"
);
backend!(
    PyroscopeArgs,
    "pyroscope",
    "PROFILER_PYROSCOPE",
    "Pyroscope (experimental)",
    "Push to Pyroscope, like http://HOST:4040"
);
backend!(
    OtlpArgs,
    "otlp",
    "PROFILER_OTLP",
    "OpenTelemetry (experimental)",
    "Push OTLP profiles by gRPC, like http://HOST:4317; or by HTTP, to a URL that ends in \
     /v1development/profiles"
);

backend!(
    ApiServerArgs,
    "kubernetes",
    "PROFILER_KUBERNETES",
    "Kubernetes",
    "Label samples with the pods of --node, from this API server"
);

fn resolve(
    name: &str,
    url: Option<String>,
    [password_file, token_file, ca_file]: [Option<PathBuf>; 3],
    headers: Vec<String>,
    file: &mut Config,
) -> Result<Option<Remote>, BadSetting> {
    let mut path = |key, given| file.one(&format!("{name}-{key}"), given, values::path);
    let password_file = path("password-file", password_file)?;
    let token_file = path("token-file", token_file)?;
    let ca_file = path("ca-file", ca_file)?;
    let headers = file.many(&format!("{name}-header"), headers, |text| Ok(text.into()))?;
    let url = file.one(name, url, |text| Ok(text.into()))?;

    let wrong = |why: &str| BadSetting(format!("{name}: {why}"));
    let headers = headers.iter().filter(|line| !line.trim().is_empty());
    let headers: Vec<_> = (headers.map(|text| ExtraHeader::parse(text)))
        .collect::<Result<_, _>>()
        .map_err(|why| BadSetting(format!("{name}-header: {why}")))?;
    let has_files = password_file.is_some() || token_file.is_some() || ca_file.is_some();
    let url = match url.as_deref() {
        None if has_files || !headers.is_empty() => {
            return Err(wrong("it has settings, but no URL"));
        }
        // An empty URL turns off a backend that a setting of lower precedence names.
        None | Some("") => return Ok(None),
        Some(url) => url.parse().map_err(|why: String| wrong(&why))?,
    };
    let remote = Remote {
        url,
        ca_file,
        password_file,
        token_file,
        headers,
    };
    match remote.conflict() {
        Some(why) => Err(wrong(why)),
        None => Ok(Some(remote)),
    }
}
