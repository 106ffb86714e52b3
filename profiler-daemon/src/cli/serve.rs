//! `profiler serve`: it takes the nodes' pushes, and has the API and the page over all of them. With
//! ClickHouse, it keeps nothing but its tokens and grants.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use clap::parser::ValueSource;
use jiff::Timestamp;
use tracing::info;

use super::config::Config;
use super::exit::BadSetting;
use super::listening::{self, Listening, ListeningArgs};
use super::logging::LogArgs;
use super::main_thread::block_on;
use super::remote::ClickHouseArgs;
use super::settings::{DEFAULT_DATA_DIR, DEFAULT_WINDOW};
use super::signals::Signals;
use super::{data_dir, supervisor, values};
use crate::budget::MemoryLimit;
use crate::fleet::clickhouse::{Margin, Store, StoreSettings};
use crate::fleet::embedded::{DEFAULT_MAX_DISK, EmbeddedStore};
use crate::fleet::store::FleetStore;
use crate::history::HistoryLimits;
use crate::private;
use crate::server::{Daemon, DaemonIdentity, Fleet, Grants, Listeners, Server, Token};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// A TOML file with any of these settings, named as their flags are
    #[arg(long, env = "PROFILER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The cluster of ClickHouse to spread the tables over [default: only the server of the URL]
    #[arg(long, env = "PROFILER_CLUSTER", value_name = "NAME", value_parser = cluster)]
    cluster: Option<String>,

    /// How long the fleet's windows are kept; older ones are deleted [default: 7d; with ClickHouse, as last set or 30d]
    #[arg(long, env = "PROFILER_RETENTION", value_name = "DURATION", value_parser = values::duration)]
    retention: Option<Duration>,

    /// How far a share may be off where ClickHouse's answer is an estimate; a wider one is quicker [default: 0.2%]
    #[arg(long, env = "PROFILER_MARGIN", value_name = "PERCENT", value_parser = margin)]
    margin: Option<Margin>,

    /// The most that the fleet takes on disk, without ClickHouse [default: 20GiB]
    #[arg(long, env = "PROFILER_MAX_DISK", value_name = "SIZE", value_parser = values::size)]
    max_disk: Option<u64>,

    /// The token that can push and add symbols, and cannot read; made if missing [default: DATA_DIR/push-token]
    #[arg(long, env = "PROFILER_PUSH_TOKEN_FILE", value_name = "FILE")]
    push_token_file: Option<PathBuf>,

    /// Where the tokens and grants are and, without ClickHouse, the fleet [default: /var/lib/profiler]
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// A debuginfod server to fetch source files from
    #[arg(long, env = "PROFILER_DEBUGINFOD", hide_env_values = true, value_name = "URL", value_parser = values::url)]
    debuginfod: Option<String>,

    /// Add the cores of the N largest services to /metrics, which needs no token [default: 0]
    #[arg(long, env = "PROFILER_SERVICE_METRICS", value_name = "N", value_parser = values::series)]
    service_metrics: Option<usize>,

    #[command(flatten)]
    log: LogArgs,

    #[command(flatten)]
    listening: ListeningArgs,

    #[command(flatten)]
    clickhouse: ClickHouseArgs,
}

/// `matches` are those of the whole command line.
pub fn run(args: ServeArgs, matches: &ArgMatches) -> Result<()> {
    let mut file = Config::read(args.config.as_deref())?;
    args.log.apply(&mut file)?;
    let data_dir = file.one("data-dir", args.data_dir, values::path)?;
    let data_dir = data_dir.unwrap_or(DEFAULT_DATA_DIR.into());
    let Listening {
        addresses,
        token_file,
        ..
    } = args.listening.resolve(&mut file, &data_dir)?;
    let push_token_file = file.one("push-token-file", args.push_token_file, values::path)?;
    let cluster = file.one("cluster", args.cluster, cluster)?;
    let margin = file.one("margin", args.margin, margin)?;
    let retention = file.one("retention", args.retention, values::duration)?;
    let service_metrics = file.one("service-metrics", args.service_metrics, values::series)?;
    let debuginfod = file.one("debuginfod", args.debuginfod, values::url)?;
    let remote = args.clickhouse.resolve(&mut file)?;
    // With ClickHouse, the variable may be meant for a `run` that shares this environment.
    let source = (matches.subcommand()).and_then(|(_, own)| own.value_source("max_disk"));
    let applies = remote.is_none() || source != Some(ValueSource::EnvVariable);
    let max_disk = file.one("max-disk", args.max_disk.filter(|_| applies), values::size)?;
    file.finish()?;
    let needs_clickhouse = |name| BadSetting(format!("{name}: it needs --clickhouse"));
    let (store, _lock): (Arc<dyn FleetStore>, _) = match &remote {
        Some(_) if max_disk.is_some() => bail!(BadSetting(
            "max-disk: it does not apply to ClickHouse; use --retention".to_owned()
        )),
        Some(remote) => {
            let settings = StoreSettings {
                cluster,
                retention,
                margin: margin.unwrap_or_default(),
            };
            (Store::open(remote, &settings)?, None)
        }
        None if cluster.is_some() => bail!(needs_clickhouse("cluster")),
        None if margin.is_some() => bail!(needs_clickhouse("margin")),
        None => {
            let lock = data_dir::claim(&data_dir)?;
            let limits = HistoryLimits {
                retention: retention.unwrap_or(HistoryLimits::default().retention),
                max_disk: max_disk.unwrap_or(DEFAULT_MAX_DISK),
                memory: MemoryLimit::default(),
            };
            (EmbeddedStore::open(&data_dir, limits)?, Some(lock))
        }
    };
    let token = open_token(&token_file, "--token-file", &data_dir)?;
    let push_token_file = push_token_file.unwrap_or(data_dir.join("push-token"));
    let push_token = open_token(&push_token_file, "--push-token-file", &data_dir)?;
    block_on(async {
        let mut signals = Signals::catch()?;
        let listeners = Listeners::bind(&addresses).await?;
        let addresses = listeners.addresses.clone();
        match store.fleet_status().clickhouse {
            Some(it) => info!("answering from ClickHouse {} at {}", it.version, it.address),
            None => info!("keeping the fleet in {}", data_dir.display()),
        }
        let grants = Grants::in_folder(&data_dir);
        let identity = DaemonIdentity {
            node: String::new(),
            data_dir,
            addresses: addresses.clone(),
            frequency: 0,
            window: DEFAULT_WINDOW,
            memory: MemoryLimit::default(),
            started: Timestamp::now(),
            service_metrics: service_metrics.unwrap_or(0),
            debuginfod,
        };
        let (daemon, serving) = Daemon::of_fleet(identity, Fleet { store, push_token }, grants);
        let server = Server::start(listeners, token, daemon.clone()).await?;
        listening::announce(&addresses, &token_file);
        info!(
            "nodes push there with the token in {}",
            push_token_file.display()
        );
        supervisor::ready(daemon);
        signals.next().await;
        supervisor::stopping();
        drop(serving);
        server.stop().await;
        Ok(())
    })
}

fn open_token(path: &Path, flag: &str, data_dir: &Path) -> Result<Token> {
    if path.starts_with(data_dir) {
        let (made, shown) = (private::make_folder(data_dir), data_dir.display());
        made.with_context(|| format!("cannot make {shown} (choose another {flag})"))?;
    }
    Token::open(path, flag)
}

/// An estimate takes four times the memory for half the margin.
fn margin(text: &str) -> Result<Margin, String> {
    match values::percent(text) {
        Ok(points @ 0.1..=2.0) => Ok(Margin(points)),
        _ => Err("a margin is from 0.1% to 2%, written with its sign".to_owned()),
    }
}

fn cluster(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err("a cluster's name has letters, digits, _ and -".to_owned()),
    }
}
