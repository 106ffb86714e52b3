//! The backends that `run` pushes to.

use anyhow::{Context, Result};

use super::config::Config;
use super::exit::BadSetting;
use super::remote::{ClickHouseArgs, OtlpArgs, PushArgs, PyroscopeArgs};
use crate::fleet::clickhouse::Sink;
use crate::fleet::otlp::Otlp;
use crate::fleet::push::Destination;
use crate::fleet::pyroscope::Pyroscope;
use crate::fleet::serve_client::ServeClient;
use crate::http_client::Remote;

#[derive(clap::Args)]
pub struct BackendArgs {
    #[command(flatten)]
    push: PushArgs,

    #[command(flatten)]
    clickhouse: ClickHouseArgs,

    #[command(flatten)]
    pyroscope: PyroscopeArgs,

    #[command(flatten)]
    otlp: OtlpArgs,
}

#[derive(Debug)]
pub struct Backends {
    push: Option<Remote>,
    clickhouse: Option<Remote>,
    pyroscope: Option<Remote>,
    otlp: Option<Remote>,
}

impl BackendArgs {
    pub fn resolve(
        self,
        file: &mut Config,
        allows_plaintext: bool,
    ) -> Result<Backends, BadSetting> {
        let push = self.push.resolve(file)?;
        (push
            .iter()
            .try_for_each(|it| check_push(it, allows_plaintext)))
        .map_err(|why| BadSetting(format!("push: {why}")))?;
        let otlp = self.otlp.resolve(file)?;
        (otlp.iter().try_for_each(Otlp::check))
            .map_err(|why| BadSetting(format!("otlp: {why}")))?;
        Ok(Backends {
            push,
            clickhouse: self.clickhouse.resolve(file)?,
            pyroscope: self.pyroscope.resolve(file)?,
            otlp,
        })
    }
}

fn check_push(remote: &Remote, allows_plaintext: bool) -> Result<(), &'static str> {
    if remote.token_file.is_none() {
        Err("give --push-token-file, with a copy of DATA_DIR/push-token of `profiler serve`")
    } else if !remote.url.is_private() && !allows_plaintext {
        Err(
            "beyond loopback, the token and every stack would travel in the clear; use https://, or give --allow-plaintext",
        )
    } else {
        Ok(())
    }
}

impl Backends {
    /// Reads their files, but makes no connection.
    pub fn open(&self, node: &str) -> Result<Vec<Box<dyn Destination>>> {
        let mut all: Vec<Box<dyn Destination>> = Vec::new();
        if let Some(remote) = &self.push {
            all.push(Box::new(ServeClient::new(remote, node).context("push")?));
        }
        if let Some(remote) = &self.clickhouse {
            all.push(Box::new(Sink::new(remote, node).context("clickhouse")?));
        }
        if let Some(remote) = &self.pyroscope {
            all.push(Box::new(Pyroscope::new(remote).context("pyroscope")?));
        }
        if let Some(remote) = &self.otlp {
            all.push(Box::new(Otlp::new(remote).context("otlp")?));
        }
        Ok(all)
    }
}
