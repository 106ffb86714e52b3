//! How old each partition is, by the time since boot, which nobody can set.
//!
//! An age never exceeds the time that has passed, whatever the wall clock did. So time that cannot
//! be measured, as while the host is off, does not count. `DATA_DIR/history-ages` carries the ages
//! across restarts, and losing it only keeps partitions for longer.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::extent::uptime;
use super::folder::Folder;
use super::state::SharedState;
use crate::private;

#[derive(Default, Deserialize, Serialize)]
struct Saved {
    boot_id: Option<String>,
    uptime: i64,
    /// For each partition, the number of its last window and the uptime at which that was stored.
    partitions: BTreeMap<u64, (i64, i64)>,
}

fn path(folder: &Folder) -> PathBuf {
    folder.root().with_file_name("history-ages")
}

fn boot_id() -> Option<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
}

/// Gives the partitions that were found at the start their ages.
pub fn restore(folder: &Folder, catalog: &mut Catalog) {
    let bytes = fs::read(path(folder)).unwrap_or_default();
    let (saved, now): (Saved, _) = (serde_json::from_slice(&bytes).unwrap_or_default(), uptime());
    let is_same_boot = saved.boot_id.is_some() && saved.boot_id == boot_id() && saved.uptime <= now;
    let shift = match is_same_boot {
        true => 0,
        false => now.saturating_sub(saved.uptime),
    };
    // A partition that the file lacks, or that has grown since, ended before the next one began.
    let mut next_began = now;
    for (number, partition) in catalog.partitions.iter_mut().rev() {
        let extent = partition.extent;
        partition.stored_at = match saved.partitions.get(number) {
            Some(&(last, stored_at)) if last == extent.last => stored_at.saturating_add(shift),
            _ => next_began,
        };
        next_began =
            (partition.stored_at).saturating_sub(extent.until.saturating_sub(extent.start));
    }
}

pub fn save(shared: &SharedState) -> io::Result<()> {
    let partitions = (shared.lock().catalog.partitions.iter())
        .map(|(&number, partition)| (number, (partition.extent.last, partition.stored_at)))
        .collect();
    let saved = Saved {
        boot_id: boot_id(),
        uptime: uptime(),
        partitions,
    };
    // A file that is half written is not JSON, and so is as good as none.
    let mut file = private::file().truncate(true).open(path(&shared.folder))?;
    file.write_all(&serde_json::to_vec(&saved)?)
}
