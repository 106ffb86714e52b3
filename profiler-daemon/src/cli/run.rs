//! `profiler run`: the daemon.
//!
//! It takes all that another daemon could hold before it samples, and answers only once it does.
//! It stops in the order of the flow, so the last partial window reaches history and callers.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tracing::info;

use super::main_thread::block_on;
use super::settings::{RunArgs, RunSettings};
use super::signals::Signals;
use super::{data_dir, listening, supervisor};
use crate::debug_search;
use crate::fleet::push::Pushers;
use crate::history::History;
use crate::inspect::Debuginfod;
use crate::kernel::{keep_heap_trim, release_code};
use crate::recording::{Options, Recording, Scope};
use crate::resident::ResidentMemory;
use crate::server::{Daemon, DaemonIdentity, Grants, Listeners, Server, Token};
use crate::source::Plan;
use crate::symbols::SymbolService;

/// The cache of debuginfod, in the data folder.
const DOWNLOADS: &str = "debuginfod";

pub fn run(args: RunArgs) -> Result<()> {
    let settings = args.resolve()?;
    keep_heap_trim();
    let plan = settings.wanted().resolve()?;
    let _lock = data_dir::claim(&settings.data_dir)?;
    block_on(serve(settings, plan))
}

async fn serve(settings: RunSettings, plan: Plan) -> Result<()> {
    let mut signals = Signals::catch()?;
    let token = Token::open(&settings.token_file, "--token-file")?;
    let listeners = Listeners::bind(&settings.addresses).await?;
    let history = Arc::new(History::open(&settings.data_dir, settings.history)?);
    let identity = DaemonIdentity {
        node: settings.node.clone(),
        data_dir: settings.data_dir.clone(),
        addresses: listeners.addresses.clone(),
        frequency: settings.frequency,
        window: settings.window,
        memory: settings.history.memory,
        started: Timestamp::now(),
        service_metrics: settings.service_metrics,
        debuginfod: settings.debuginfod.clone(),
    };
    let grants = Grants::in_folder(&settings.data_dir);
    let addresses = identity.addresses.clone();
    let (daemon, publisher) = Daemon::new(identity, history.clone(), grants);
    let destinations = settings.backends.open(&settings.node)?;
    let (data_dir, window) = (&settings.data_dir, settings.window);
    let pushers = Pushers::start(destinations, history.clone(), data_dir, window)?;
    daemon.pushes(pushers.monitor());
    debug_search::start(&history, settings.data_dir.join(DOWNLOADS))?;
    let options = options(&settings, plan)?;
    let store = history.clone();
    let mut resident = ResidentMemory::start(&options, move |reading| store.append(reading))?;
    let publish = move |window, status| resident.follow(&publisher.publish(window, status)[0]);
    let recording = Recording::start(options.clone(), publish)?;
    daemon.started(&recording);
    let symbols = options.symbols.clone();
    daemon.allow_captures(options);
    let server = Server::start(listeners, token, daemon.clone()).await?;
    let (frequency, data_dir) = (settings.frequency, data_dir.display());
    info!("sampling at {frequency} Hz into {data_dir}, a window every {window:?}");
    listening::announce(&addresses, &settings.token_file);
    // Much of the code that has run so far never runs again.
    release_code();
    supervisor::ready(daemon.clone());

    let asked = tokio::select! {
        () = signals.next() => true,
        () = daemon.sampling_ended() => false,
    };
    supervisor::stopping();
    let stopped = spawn_blocking(move || {
        let stopped = recording.stop();
        history.close();
        symbols.flush();
        pushers.stop();
        stopped
    });
    let stopped = stopped.await;
    daemon.captures_ended().await;
    server.stop().await;
    stopped?.context("sampling failed")?;
    ensure!(asked, "sampling ended unasked");
    Ok(())
}

fn options(settings: &RunSettings, plan: Plan) -> Result<Options> {
    let node = ("node".to_owned(), settings.node.clone());
    let cache = settings.data_dir.join(DOWNLOADS);
    let debuginfod = (settings.debuginfod.clone()).map(|url| Debuginfod { url, cache });
    let symbols = SymbolService::new(debuginfod, settings.history.memory);
    let kubernetes = settings.kubernetes.as_ref();
    let pods = kubernetes.map(|kubernetes| kubernetes.watch(&settings.node, settings.window));
    Ok(Options {
        pods: pods.transpose().context("kubernetes")?.unwrap_or_default(),
        plan,
        limits: super::event_limits::limits(&settings.events),
        thread_labels: settings.thread_labels(),
        max_cores: settings.max_cores,
        memory: settings.history.memory,
        window: settings.window,
        scope: Scope::All,
        labels: settings.labels.iter().cloned().chain([node]).collect(),
        symbols: symbols.kept_in(&settings.data_dir, settings.history.max_disk)?,
        ..Options::default()
    })
}
