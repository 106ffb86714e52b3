//! A small fleet in the data folder of `serve`: one history for each node, as the node itself has.
//!
//! `DATA_DIR/nodes/ID` has the file `node.json` and a node's `history`. `ID` is a hash of the name,
//! which is the node's to choose.

mod node;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracing::{info, warn};

use self::node::EmbeddedNode;
use super::push::Outcome;
use super::reported::{self, LatestWindow};
use super::store::{FleetStatus, FleetStore, LISTED_FOR, LOSSES_OF, Losses, Node, Push};
use crate::history::{HistoryLimits, Provenance, PushedHistory, SymbolTables};
use crate::mutex::Mutex;
use crate::profile::{Event, Symbol};
use crate::query::{
    BuildOffset, Detail, LateNames, Query, Span, Storage, StorageReader, StorageStatus,
};

pub const DEFAULT_MAX_DISK: u64 = 20 << 30;
/// Each takes a folder until its windows have expired, and a few descriptors while it pushes.
const MAX_NODES: usize = 2000;
/// Past either of these, the last hour takes too long to query. `docs/reference/performance.md`
/// has the figures.
const ADVISED_NODES: usize = 100;
const ADVISED_SAMPLES_PER_SECOND: f64 = 2500.0;
const TIDY_EVERY: Duration = Duration::from_secs(10);
/// The most problems that are told of the nodes' histories.
const MAX_PROBLEMS: usize = 20;

pub struct EmbeddedStore {
    folder: PathBuf,
    limits: HistoryLimits,
    symbols: Arc<SymbolTables>,
    nodes: Mutex<BTreeMap<String, Arc<EmbeddedNode>>>,
    /// Held while a push is stored and while a node is removed, so that no push goes to one that is being deleted.
    membership: Mutex<()>,
    /// The folders that could not be opened, and why.
    unopened: Vec<(PathBuf, String)>,
    /// Why the latest push could not be stored.
    error: Mutex<Option<String>>,
}

impl EmbeddedStore {
    /// The caller has locked `data_dir`. `limits` are for all nodes together.
    pub fn open(data_dir: &Path, limits: HistoryLimits) -> Result<Arc<Self>> {
        let folder = data_dir.join("nodes");
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect),
        };
        let (mut nodes, mut unopened) = (BTreeMap::new(), Vec::new());
        for entry in entries.with_context(|| format!("cannot list {}", folder.display()))? {
            match EmbeddedNode::open(entry.path(), limits) {
                Ok(node) => nodes.extend(node.map(|it| (it.name.clone(), Arc::new(it)))),
                Err(error) => unopened.push((entry.path(), format!("{error:#}"))),
            }
        }
        let store = Arc::new(Self {
            folder,
            limits,
            symbols: Arc::new(SymbolTables::new(data_dir)?),
            nodes: Mutex::new(nodes),
            membership: Mutex::default(),
            unopened,
            error: Mutex::default(),
        });
        let weak = Arc::downgrade(&store);
        let thread = thread::Builder::new().name("history".to_owned());
        (thread.spawn(move || keep_tidy(&weak)))
            .context("cannot start the thread that applies retention")?;
        Ok(store)
    }

    fn all(&self) -> Vec<Arc<EmbeddedNode>> {
        self.nodes.lock().values().cloned().collect()
    }

    fn store_one(&self, push: &Push) -> Result<()> {
        let _turn = self.membership.lock();
        let known = self.nodes.lock().get(&push.node).cloned();
        let node = match known {
            Some(node) => node,
            None => {
                ensure!(
                    self.nodes.lock().len() < MAX_NODES,
                    "it has {MAX_NODES} nodes, which is the limit; use --clickhouse for more"
                );
                let node = Arc::new(EmbeddedNode::create(&self.folder, push, self.limits)?);
                self.nodes.lock().insert(push.node.clone(), node.clone());
                node
            }
        };
        node.store(push)
    }

    /// Makes roll-ups, and applies the limits on age and size.
    fn tidy(&self) {
        let nodes = self.all();
        let sizes = nodes.iter().map(|node| node.history.bytes()).collect();
        let max_disk = fair_share(sizes, self.limits.max_disk);
        for node in nodes {
            node.tidy(max_disk);
            let _turn = self.membership.lock();
            if node.history.has_expired() {
                self.nodes.lock().remove(&node.name);
                if let Err(error) = node.remove() {
                    warn!("cannot delete the history of {:?}: {error}", node.name);
                }
            }
        }
    }
}

fn keep_tidy(store: &Weak<EmbeddedStore>) {
    loop {
        thread::sleep(TIDY_EVERY);
        match store.upgrade() {
            Some(store) => store.tidy(),
            None => return,
        }
    }
}

/// The most that one node may keep, so that the largest give way and the others lose nothing.
fn fair_share(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    let mut share = room;
    for (size, left) in sizes.iter().zip((1..=sizes.len() as u64).rev()) {
        share = room / left;
        if *size > share {
            break;
        }
        room -= size;
    }
    share
}

impl FleetStore for EmbeddedStore {
    fn store(&self, pushes: &[Push]) -> Vec<Outcome> {
        let store = |push: &Push| {
            let error = self.store_one(push).err().map(|error| {
                let folder = self.folder.display();
                format!("cannot store a push in {folder}: {error:#}")
            });
            match (
                std::mem::replace(&mut *self.error.lock(), error.clone()),
                &error,
            ) {
                (None, Some(error)) => warn!("{error}"),
                (Some(_), None) => info!("pushes are being stored again"),
                _ => {}
            }
            error.map_or(Outcome::Delivered, Outcome::Retry)
        };
        pushes.iter().map(store).collect()
    }

    fn batch_interval(&self) -> Option<Duration> {
        None
    }

    fn fleet_status(&self) -> FleetStatus {
        let all = self.all();
        let nodes = all.iter().map(|node| node.describe());
        let mut status = FleetStatus {
            nodes: nodes.filter(|node| node.silence < LISTED_FOR).collect(),
            ..FleetStatus::default()
        };
        let now = Timestamp::now();
        let samples = all
            .iter()
            .map(|it| it.history.samples_in(&(now - LOSSES_OF..now)));
        let rate = samples.sum::<f64>() / LOSSES_OF.as_secs_f64();
        let nodes = status.present().count();
        if nodes > ADVISED_NODES || rate > ADVISED_SAMPLES_PER_SECOND {
            status.warnings.push(format!(
                "It is time for ClickHouse: {nodes} nodes push {rate:.0} samples a second, and \
                 queries are slow past {ADVISED_NODES} nodes or {ADVISED_SAMPLES_PER_SECOND} \
                 samples. Start `profiler serve` with --clickhouse; the nodes need no change."
            ));
        }
        status
    }

    fn nodes(&self) -> Result<Vec<(Node, Losses)>> {
        let query = Query::all(Timestamp::now() - LOSSES_OF..Timestamp::MAX);
        let mut listed = Vec::new();
        for node in self.all() {
            let described = node.describe();
            if described.silence < LISTED_FOR {
                let reader = PushedHistory::reader([&node.history], &self.symbols, query.clone());
                let ledger = reader.answer(Detail::totals())?.profile.header.ledger;
                let (lost, recorded) = (ledger.total_lost(), ledger.recorded);
                listed.push((described, Losses { lost, recorded }));
            }
        }
        Ok(listed)
    }

    fn latest_windows(&self, event: &Event) -> Result<Vec<(String, LatestWindow)>> {
        let latest = |node: Arc<EmbeddedNode>| Some((node.name.clone(), node.latest(event)?));
        Ok(self.all().into_iter().filter_map(latest).collect())
    }
}

impl Storage for EmbeddedStore {
    fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>> {
        let (mut query, mut nodes) = (query.clone(), self.all());
        query.range.end = reported::end(self, &query)?;
        nodes.retain(|node| query.accepts_value("node", &node.name));
        // Choosing nodes picks no rare samples, so their roll-ups serve as they do without a filter.
        query.matchers.retain(|matcher| matcher.key != "node");
        let histories = nodes.iter().map(|node| &node.history);
        let reader = PushedHistory::reader(histories, &self.symbols, query);
        Ok(Box::new(reader))
    }

    fn events(&self, range: &Range<Timestamp>) -> Result<BTreeSet<Event>> {
        let nodes = self.all();
        let histories = nodes.iter().map(|node| &node.history);
        Ok(PushedHistory::reader(histories, &self.symbols, Query::all(range.clone())).events())
    }

    fn status(&self) -> StorageStatus {
        let mut all = StorageStatus::default();
        let refused = self.error.lock().clone().map(|why| {
            format!("Nodes keep their windows and try again, because the server {why}.")
        });
        let nodes = self.all();
        let unopened = (self.unopened.iter())
            .filter(|(folder, _)| nodes.iter().all(|node| node.folder != *folder));
        all.problems
            .extend(refused.into_iter().chain(unopened.map(|(folder, why)| {
                let folder = folder.display();
                format!(
                    "Cannot open {folder}, so its node is left out until it pushes again: {why}."
                )
            })));
        let join = |a: Option<Span>, b: Option<Span>| a.into_iter().chain(b).reduce(Span::join);
        for status in nodes.iter().map(|node| node.history.status()) {
            (all.kept, all.fine) = (join(all.kept, status.kept), join(all.fine, status.fine));
            all.bytes += status.bytes;
            all.partitions += status.partitions;
            all.dropped_windows += status.dropped_windows;
            all.problems.extend(status.problems);
        }
        all.problems.truncate(MAX_PROBLEMS);
        all
    }

    fn add_symbols(
        &self,
        build_id: &str,
        symbols: &mut dyn Iterator<Item = Result<Symbol>>,
    ) -> Result<()> {
        self.symbols.store(Provenance::Added, build_id, symbols)
    }

    fn late_names(&self, wanted: &BTreeSet<BuildOffset>) -> LateNames {
        self.symbols.late_names(wanted)
    }
}
