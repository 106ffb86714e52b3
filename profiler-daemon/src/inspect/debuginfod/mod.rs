//! Decides which debug files to ask debuginfod for, when to ask again, and how long to wait.
//!
//! A download is as untrusted as any other file: the child verifies it before use.

mod download;
mod source;

use std::collections::HashMap;
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use lru::LruCache;

use super::spelling::hex;
use download::{DownloadOutcome, Downloads, cache_path};

pub use download::Debuginfod;
pub use source::{MAX_SOURCE_BYTES, fetch_source};

/// The most files that wait for a download.
const MAX_WAITING: usize = 1024;
const MAX_MISSES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// How long until we ask again for a file that the server lacks.
const MISS_MEMORY: Duration = Duration::from_secs(3600);
/// How long until we ask again after a failure that may pass.
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a caller may wait for a server that sends nothing, and for all downloads together.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// How long a caller has waited.
#[derive(Default)]
struct Waited {
    in_all: Duration,
    in_silence: Duration,
    progress: u64,
    too_long: bool,
}

pub struct Fetcher {
    settings: Debuginfod,
    downloads: Option<Downloads>,
    /// The build id that each file waits for.
    waiting: HashMap<u32, String>,
    /// Every order without a final outcome: `None` while the thread has it, else when to repeat it.
    orders: HashMap<String, Option<Instant>>,
    misses: LruCache<String, Instant>,
    failing: bool,
    waited: Waited,
}

impl Fetcher {
    pub fn new(settings: Debuginfod) -> Self {
        Self {
            settings,
            downloads: None,
            waiting: HashMap::new(),
            orders: HashMap::new(),
            misses: LruCache::sparse(MAX_MISSES),
            failing: false,
            waited: Waited::default(),
        }
    }

    /// The cached file. If there is none, `id` is reported by [`Self::arrived`] once there is.
    pub fn get_or_order(&mut self, id: u32, build_id: &[u8]) -> Option<File> {
        let build_id = Some(hex(build_id)).filter(|text| !text.is_empty())?;
        if let Ok(file) = File::open(cache_path(&self.settings.cache, &build_id)) {
            // Eviction goes by this time.
            let _ = file.set_modified(SystemTime::now());
            return Some(file);
        }
        let missed = self.misses.get(&build_id);
        if missed.is_some_and(|at| at.elapsed() < MISS_MEMORY)
            || self.waiting.len().max(self.orders.len()) >= MAX_WAITING
        {
            return None;
        }
        self.waiting.insert(id, build_id.clone());
        self.orders.entry(build_id).or_insert(Some(Instant::now()));
        self.send_due_orders();
        None
    }

    /// Removes a download that is not what was asked for.
    pub fn reject(&mut self, build_id: &[u8]) {
        let build_id = hex(build_id);
        tracing::warn!("debuginfod delivered the wrong file for build id {build_id}");
        let _ = fs::remove_file(cache_path(&self.settings.cache, &build_id));
        self.misses.put(build_id, Instant::now());
    }

    pub fn forget(&mut self, id: u32) {
        self.waiting.remove(&id);
    }

    /// The files whose download has been stored since the last call.
    pub fn arrived(&mut self) -> Vec<u32> {
        let mut arrived = Vec::new();
        while let Some(downloads) = &self.downloads
            && let Ok((build_id, outcome)) = downloads.outcomes.try_recv()
        {
            if let DownloadOutcome::Failed(error) = &outcome {
                if !std::mem::replace(&mut self.failing, true) {
                    tracing::warn!("cannot download from debuginfod, and will retry: {error:#}");
                }
                self.orders
                    .insert(build_id, Some(Instant::now() + RETRY_DELAY));
                continue;
            }
            self.failing = false;
            self.orders.remove(&build_id);
            let served = self.waiting.extract_if(|_, wanted| *wanted == build_id);
            let served: Vec<u32> = served.map(|(id, _)| id).collect();
            if matches!(outcome, DownloadOutcome::Stored) {
                arrived.extend(served);
            } else {
                self.misses.put(build_id, Instant::now());
            }
        }
        self.send_due_orders();
        arrived
    }

    pub fn under_way(&self) -> usize {
        self.orders.values().filter(|due| due.is_none()).count()
    }

    /// Sleeps for `pause`, and says whether to wait any longer. Once it has said no, it never
    /// sleeps again, though downloads go on.
    pub fn wait(&mut self, pause: Duration) -> bool {
        let waited = &mut self.waited;
        let Some(downloads) = self.downloads.as_ref().filter(|_| !waited.too_long) else {
            return false;
        };
        thread::sleep(pause);
        waited.in_all += pause;
        waited.in_silence += pause;
        let progress = downloads.progress.load(Relaxed);
        if std::mem::replace(&mut waited.progress, progress) != progress {
            waited.in_silence = Duration::ZERO;
        }
        let (what, limit) = match waited {
            _ if waited.in_silence >= MAX_SILENCE => ("has sent nothing", MAX_SILENCE),
            _ if waited.in_all >= MAX_WAIT => ("has been downloading", MAX_WAIT),
            _ => return true,
        };
        let seconds = limit.as_secs();
        tracing::warn!(
            "debuginfod {what} for {seconds} s; going on without the remaining debug files"
        );
        (waited.too_long, self.failing) = (true, true);
        false
    }

    fn send_due_orders(&mut self) {
        let now = Instant::now();
        self.orders.retain(|build_id, due| {
            if due.is_none_or(|due| due > now) {
                return true;
            }
            if !self.waiting.values().any(|wanted| wanted == build_id) {
                return false;
            }
            if self.downloads.is_none() {
                self.downloads = Downloads::start(self.settings.clone()).ok();
            }
            if let Some(downloads) = &self.downloads
                && downloads.orders.send(build_id.clone()).is_ok()
            {
                *due = None;
            }
            true
        });
    }
}
