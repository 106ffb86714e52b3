//! What the server answers from, and the one way in which the recorder feeds it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{broadcast, watch};

use super::capture;
use super::grants::Grants;
use super::limits::{CallLimits, SHUTDOWN_TIME, Slots, WINDOW_CUTS};
use super::listen::Addresses;
use super::page::links::Links;
use super::refusal::Refusal;
use super::service_cores::{Cores, ServiceCores};
use super::token::Token;
use crate::budget::{Cost, MemoryLimit};
use crate::fleet::push;
use crate::fleet::store::{FleetStatus, FleetStore};
use crate::history::History;
use crate::mutex::Mutex;
use crate::profile::{Profile, Window};
use crate::query::{Storage, StorageStatus};
use crate::rate_limiter::RateLimiter;
use crate::recording;

/// How many windows a stream may fall behind before it skips some.
const BACKLOG: usize = 8;

/// What stays the same for as long as the daemon runs.
#[derive(Clone, Debug)]
pub struct DaemonIdentity {
    pub node: String,
    pub data_dir: PathBuf,
    pub addresses: Addresses,
    pub frequency: u32,
    pub window: Duration,
    pub memory: MemoryLimit,
    pub started: Timestamp,
    /// How many services `/metrics` names.
    pub service_metrics: usize,
    /// The server that has source files.
    pub debuginfod: Option<String>,
}

/// How far recording has come.
#[derive(Clone, Debug, Default)]
pub struct RecordingProgress {
    pub recorder: recording::Status,
    pub windows: u64,
    pub last_window: Option<Range<Timestamp>>,
    /// When that was sealed, or sampling began. `None` where nothing samples.
    sealed: Option<Instant>,
}

pub struct DaemonStatus {
    pub identity: DaemonIdentity,
    pub sampling: bool,
    pub progress: RecordingProgress,
    pub history: StorageStatus,
    pub destinations: Vec<push::PushStatus>,
    pub fleet: Option<FleetStatus>,
    pub cost: Cost,
    /// See [`SymbolService::reads`](crate::symbols::SymbolService::reads).
    pub reads: (u64, u64),
}

/// What only `serve` has.
pub struct Fleet {
    /// The same as the daemon's storage.
    pub store: Arc<dyn FleetStore>,
    /// It admits pushes and symbols, and nothing else.
    pub push_token: Token,
}

pub struct Daemon {
    pub(super) identity: DaemonIdentity,
    pub(super) storage: Arc<dyn Storage>,
    pub(super) fleet: Option<Fleet>,
    pub(super) grants: Grants,
    pub(super) links: Links,
    pub(super) limits: CallLimits,
    pub(super) limits_of_users: CallLimits,
    /// Anyone may ask for metrics, so they must take nothing from callers who were admitted.
    scrapes: Slots,
    service_cores: ServiceCores,
    /// Each holds a debug file on disk, and an inspector.
    pub(super) uploads: Slots,
    window_cuts: Mutex<RateLimiter>,
    pub(super) captures: capture::CaptureSlots,
    /// Those of the always-on recording, from which a capture takes its labels and debuginfod.
    options: OnceLock<recording::Options>,
    progress: watch::Receiver<RecordingProgress>,
    windows: broadcast::WeakSender<Sealed>,
    /// The most ever measured, in nanoseconds, since a counter must not fall.
    cpu: AtomicU64,
    /// The recorder's status until it has sealed a window.
    initial: OnceLock<recording::Status>,
    window_ender: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pushing: OnceLock<push::PushMonitor>,
}

/// Takes in sealed windows, and never waits. Dropping it says that sampling has ended, which ends
/// each stream after the windows it has yet to send.
pub struct Publisher {
    history: Arc<History>,
    progress: watch::Sender<RecordingProgress>,
    windows: broadcast::Sender<Sealed>,
}

impl Publisher {
    pub fn publish(&self, window: Window, status: recording::Status) -> Sealed {
        let profiles: Sealed = window.profiles.into_iter().map(Arc::new).collect();
        for profile in profiles.iter() {
            self.history.append(profile.clone());
        }
        self.progress.send_modify(|progress| {
            progress.recorder = status;
            progress.windows += 1;
            progress.sealed = Some(Instant::now());
            progress.last_window = profiles.first().map(|first| first.header.span());
        });
        // It fails when nobody is watching.
        let _ = self.windows.send(profiles.clone());
        profiles
    }
}

/// A window's profiles, of which the first is the timer's.
pub type Sealed = Arc<[Arc<Profile>]>;

impl Daemon {
    pub fn new(
        identity: DaemonIdentity,
        history: Arc<History>,
        grants: Grants,
    ) -> (Arc<Self>, Publisher) {
        let publisher = Publisher {
            history: history.clone(),
            progress: watch::Sender::new(RecordingProgress {
                sealed: Some(Instant::now()),
                ..RecordingProgress::default()
            }),
            windows: broadcast::Sender::new(BACKLOG),
        };
        let (progress, windows) = (&publisher.progress, &publisher.windows);
        let daemon = Self::with(identity, history, None, grants, progress, windows);
        (daemon, publisher)
    }

    /// Dropping what comes with it ends the calls that wait.
    pub fn of_fleet(
        identity: DaemonIdentity,
        fleet: Fleet,
        grants: Grants,
    ) -> (Arc<Self>, impl Sized) {
        let (serving, windows) = (watch::Sender::default(), broadcast::Sender::new(1));
        let store = fleet.store.clone();
        let daemon = Self::with(identity, store, Some(fleet), grants, &serving, &windows);
        (daemon, serving)
    }

    fn with(
        identity: DaemonIdentity,
        storage: Arc<dyn Storage>,
        fleet: Option<Fleet>,
        grants: Grants,
        progress: &watch::Sender<RecordingProgress>,
        windows: &broadcast::Sender<Sealed>,
    ) -> Arc<Self> {
        let memory = identity.memory;
        Arc::new(Self {
            identity,
            storage,
            fleet,
            grants,
            links: Links::default(),
            limits: CallLimits::within(memory),
            limits_of_users: CallLimits::of_users(),
            scrapes: Slots::new("scrapes", 1, 16),
            service_cores: ServiceCores::default(),
            uploads: Slots::new("uploads of symbols", 1, 16),
            window_cuts: Mutex::new(WINDOW_CUTS),
            captures: capture::CaptureSlots::within(memory),
            options: OnceLock::new(),
            progress: progress.subscribe(),
            windows: windows.downgrade(),
            cpu: AtomicU64::new(0),
            initial: OnceLock::new(),
            window_ender: OnceLock::new(),
            pushing: OnceLock::new(),
        })
    }

    pub fn started(&self, recorder: &recording::Recording) {
        self.initial.get_or_init(|| recorder.status());
        self.window_ender.get_or_init(|| recorder.window_ender());
    }

    pub fn allow_captures(&self, options: recording::Options) {
        self.options.get_or_init(|| options);
    }

    /// `None` where nothing samples.
    pub(super) fn capture_options(&self) -> Option<&recording::Options> {
        self.options.get()
    }

    /// Once sampling has ended, gives the captures a moment to deliver what they have.
    pub async fn captures_ended(&self) {
        let _ = tokio::time::timeout(SHUTDOWN_TIME, self.captures.all_free()).await;
    }

    pub fn pushes(&self, monitor: push::PushMonitor) {
        self.pushing.get_or_init(|| monitor);
    }

    /// Whether an ordinary user may have windows ended now. Asking counts as doing so.
    pub(super) fn admits_window_cut(&self) -> bool {
        self.window_cuts.lock().admits(Instant::now())
    }

    pub(super) fn end_window(&self) {
        self.window_ender.get().inspect(|end| end());
    }

    pub(super) fn is_running(&self) -> bool {
        self.progress.has_changed().is_ok()
    }

    pub fn is_healthy(&self) -> bool {
        let overdue = 3 * self.identity.window + Duration::from_mins(1);
        let sealed = self.progress.borrow().sealed;
        self.is_running() && sealed.is_none_or(|at| at.elapsed() < overdue)
    }

    pub async fn sampling_ended(&self) {
        let mut progress = self.progress.clone();
        while progress.changed().await.is_ok() {}
    }

    /// The windows sealed from now on.
    pub(super) fn subscribe(&self) -> Result<broadcast::Receiver<Sealed>, Refusal> {
        Ok(self.windows.upgrade().ok_or(Refusal::Stopping)?.subscribe())
    }

    #[cfg(test)]
    pub(super) fn watchers(&self) -> usize {
        (self.windows.upgrade()).map_or(0, |windows| windows.receiver_count())
    }

    pub(super) async fn status(self: &Arc<Self>, slots: &Slots) -> Result<DaemonStatus, Refusal> {
        let daemon = self.clone();
        slots.run(move || Ok(daemon.read_status())).await
    }

    /// What `/metrics` has.
    pub(super) async fn metrics(self: &Arc<Self>) -> Result<(DaemonStatus, Cores), Refusal> {
        let daemon = self.clone();
        let read = move || {
            let cores = match daemon.identity.service_metrics {
                0 => Cores::new(),
                most => (daemon.service_cores).get(&*daemon.storage, most, daemon.identity.window),
            };
            Ok((daemon.read_status(), cores))
        };
        self.scrapes.run(read).await
    }

    fn read_status(&self) -> DaemonStatus {
        let mut progress = self.progress.borrow().clone();
        if let (0, Some(initial)) = (progress.windows, self.initial.get()) {
            progress.recorder = initial.clone();
        }
        progress.recorder.live.captures = self.captures.count() as u64;
        let mut fleet = None;
        if let Some(Fleet { store, .. }) = &self.fleet {
            // A fleet seals no windows, but the page asks again whenever this number changes.
            let age = Timestamp::now().duration_since(self.identity.started);
            progress.windows = age.unsigned_abs().as_secs() / self.identity.window.as_secs();
            fleet = Some(store.fleet_status());
        }
        let mut cost = Cost::measure();
        let most = self.cpu.fetch_max(cost.cpu.as_nanos() as u64, Relaxed);
        cost.cpu = cost.cpu.max(Duration::from_nanos(most));
        DaemonStatus {
            identity: self.identity.clone(),
            sampling: self.is_running() && fleet.is_none(),
            progress,
            history: self.storage.status(),
            fleet,
            destinations: self
                .pushing
                .get()
                .map_or(Vec::new(), push::PushMonitor::read),
            cost,
            reads: (self.options.get()).map_or((0, 0), |options| options.symbols.reads()),
        }
    }
}
