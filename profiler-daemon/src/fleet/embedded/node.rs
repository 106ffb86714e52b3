//! One node of an embedded fleet: its folder, and when it was heard from.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::push::StoredWindow;
use crate::fleet::reported::LatestWindow;
use crate::fleet::store::{Node, Push};
use crate::history::{HistoryLimits, PushedHistory, WindowPosition};
use crate::mutex::Mutex;
use crate::private;
use crate::profile::{Event, Header};

const DESCRIPTION: &str = "node.json";
/// After this long without a push, a node's file and dictionaries are given up.
const IDLE_TIME: Duration = Duration::from_mins(5);
/// The most events whose windows are awaited.
const MAX_EVENTS: usize = 64;

pub struct EmbeddedNode {
    pub name: String,
    pub history: PushedHistory,
    pub folder: PathBuf,
    arrivals: Mutex<Arrivals>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Description {
    name: String,
    version: String,
    /// The length of its windows.
    window_seconds: u64,
}

struct Arrivals {
    description: Description,
    /// After a restart, the end of the latest window stands in for it.
    heard: Timestamp,
    lag: Duration,
    latest: BTreeMap<Event, LatestWindow>,
    /// The furthest that the node has come in its own history.
    position: WindowPosition,
    /// The start of the last window, and the lengths of the last two.
    start: Timestamp,
    lengths: [Duration; 2],
}

impl EmbeddedNode {
    /// Nothing, for a folder that a crash has left without a description and a history.
    pub fn open(folder: PathBuf, limits: HistoryLimits) -> Result<Option<Self>> {
        let description = match fs::read(folder.join(DESCRIPTION)) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && !folder.join("history").exists() =>
            {
                return Ok(None);
            }
            read => serde_json::from_slice(&read?)?,
        };
        Self::new(folder, description, limits).map(Some)
    }

    pub fn create(parent: &Path, push: &Push, limits: HistoryLimits) -> Result<Self> {
        let folder = parent.join(&blake3::hash(push.node.as_bytes()).to_hex()[..32]);
        let description = Description {
            name: push.node.clone(),
            version: push.version.clone(),
            window_seconds: 0,
        };
        private::make_folder(&folder)?;
        description.write(&folder)?;
        for made in folder.ancestors().skip(1).take(2) {
            File::open(made)?.sync_all()?;
        }
        Self::new(folder, description, limits)
    }

    fn new(folder: PathBuf, description: Description, limits: HistoryLimits) -> Result<Self> {
        let history = PushedHistory::open(&folder, limits)?;
        let kept = history.status().kept;
        Ok(Self {
            name: description.name.clone(),
            history,
            folder,
            arrivals: Mutex::new(Arrivals {
                description,
                heard: kept.map(|kept| kept.until).unwrap_or_default(),
                lag: Duration::ZERO,
                latest: BTreeMap::new(),
                position: WindowPosition::default(),
                start: Timestamp::MIN,
                lengths: [Duration::ZERO; 2],
            }),
        })
    }

    pub fn store(&self, push: &Push) -> Result<()> {
        let mut description = self.arrivals.lock().description.clone();
        let before = description.clone();
        self.arrivals.lock().heard = Timestamp::now();
        description.version.clone_from(&push.version);
        for StoredWindow { position, profile } in &push.windows {
            let is_resent = *position <= self.arrivals.lock().position;
            self.history.store(profile, is_resent)?;
            description.window_seconds = self.arrivals.lock().note(*position, &profile.header);
        }
        if description != before {
            description.write(&self.folder)?;
            self.arrivals.lock().description = description;
        }
        Ok(())
    }

    pub fn describe(&self) -> Node {
        let arrivals = self.arrivals.lock();
        Node {
            name: self.name.clone(),
            version: arrivals.description.version.clone(),
            silence: since(arrivals.heard),
            lag: arrivals.lag,
            window: Duration::from_secs(arrivals.description.window_seconds),
        }
    }

    pub fn latest(&self, event: &Event) -> Option<LatestWindow> {
        self.arrivals.lock().latest.get(event).copied()
    }

    pub fn tidy(&self, max_disk: u64) {
        if self.describe().silence > IDLE_TIME {
            self.history.close_file();
        }
        self.history.tidy(max_disk);
    }

    /// The description goes last, so that a crash leaves a folder that can be opened.
    pub fn remove(&self) -> io::Result<()> {
        self.history.remove()?;
        fs::remove_dir_all(&self.folder)
    }
}

impl Arrivals {
    /// Returns the length of the node's windows in seconds. The last may have been cut short.
    fn note(&mut self, position: WindowPosition, header: &Header) -> u64 {
        self.position = self.position.max(position);
        let is_usual = !header.event.is_resident();
        if is_usual && std::mem::replace(&mut self.start, header.start) != header.start {
            self.lengths = [self.lengths[1], header.duration];
        }
        self.lag = since(header.span().end);
        let window = LatestWindow::of(header);
        let latest = self.latest.entry(header.event.clone()).or_insert(window);
        *latest = latest.followed_by(window);
        if self.latest.len() > MAX_EVENTS {
            self.latest.clear();
        }
        self.lengths[0].max(self.lengths[1]).as_secs_f64().round() as u64
    }
}

impl Description {
    fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(DESCRIPTION);
        let draft = path.with_extension("draft");
        let mut file = private::file().truncate(true).open(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        Ok(File::open(folder)?.sync_all()?)
    }
}

fn since(time: Timestamp) -> Duration {
    (Timestamp::now().duration_since(time).try_into()).unwrap_or_default()
}
