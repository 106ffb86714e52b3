//! What `serve` needs of the place where a fleet's windows are kept.

#[cfg(test)]
pub mod tests;

use std::time::Duration;

use anyhow::Result;

use super::push::{Outcome, StoredWindow};
use super::reported::{LatestWindow, OVERDUE};
use crate::profile::Event;
use crate::query::Storage;

/// A node is listed for this long after it was last heard from.
pub const LISTED_FOR: Duration = Duration::from_hours(24);
/// A node's losses are counted over this time.
pub const LOSSES_OF: Duration = Duration::from_hours(1);
/// A node counts as present for this long after it was last heard from.
const RECENT: Duration = Duration::from_mins(5);

/// Every call blocks, except for [`Self::fleet_status`].
pub trait FleetStore: Storage {
    /// Gives an outcome for each push. A window that is stored already changes nothing.
    fn store(&self, pushes: &[Push]) -> Vec<Outcome>;

    /// The least time between two calls of [`Self::store`], if it gains from large batches.
    fn batch_interval(&self) -> Option<Duration>;

    fn fleet_status(&self) -> FleetStatus;

    /// The nodes of [`Self::fleet_status`], each with its losses.
    fn nodes(&self) -> Result<Vec<(Node, Losses)>>;

    /// For each node that may still be awaited, its name and its latest window of an event.
    fn latest_windows(&self, event: &Event) -> Result<Vec<(String, LatestWindow)>>;
}

/// The windows of one request, in the order in which their node sealed them.
pub struct Push {
    pub node: String,
    /// The node's release.
    pub version: String,
    pub windows: Vec<StoredWindow>,
}

#[derive(Clone, Debug, Default)]
pub struct FleetStatus {
    /// `None` for the embedded history.
    pub clickhouse: Option<ClickHouseServer>,
    /// Those that were heard from within [`LISTED_FOR`].
    pub nodes: Vec<Node>,
    /// Whether the store fails or hangs.
    pub is_unreachable: bool,
    pub warnings: Vec<String>,
}

impl FleetStatus {
    /// The nodes that were heard from in the last five minutes.
    pub fn present(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.silence < RECENT)
    }

    pub fn silent(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_silent())
    }
}

#[derive(Clone, Debug, Default)]
pub struct ClickHouseServer {
    pub address: String,
    pub cluster: Option<String>,
    pub version: String,
    pub schema_version: u32,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// Empty for the first release, which did not send it.
    pub version: String,
    /// The time since its latest window arrived.
    pub silence: Duration,
    /// From the end of that window until it arrived.
    pub lag: Duration,
    /// The length of its windows.
    pub window: Duration,
}

impl Node {
    /// An idle node still sends its windows, so a silent one has stopped or is cut off.
    pub fn is_silent(&self) -> bool {
        self.silence > self.window.saturating_add(OVERDUE)
    }
}

/// Of the timer's samples within [`LOSSES_OF`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub lost: u64,
    pub recorded: u64,
}
