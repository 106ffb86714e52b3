//! What history says of itself.

use super::extent::WindowExtent;
use super::state::SharedState;
use crate::query::{Span, StorageStatus};

pub fn problems(shared: &SharedState) -> Vec<String> {
    let folder = shared.folder.root().display();
    let state = shared.lock();
    let (catalog, queue) = (&state.catalog, &state.queue);

    let mut problems = Vec::new();
    if let Some(error) = &state.write_error {
        problems.push(format!(
            "Cannot store windows in {folder}: {error}. The latest wait in memory, and a \
                 restart would lose them. Free space on that disk, or repair it."
        ));
    }
    if state.writer_ended && !state.closing {
        problems.push("Windows are no longer being stored. Restart the daemon.".to_owned());
    }
    if queue.dropped > 0 {
        let dropped = queue.dropped;
        problems.push(format!(
            "Windows lost while they waited for the disk: {dropped}."
        ));
    }
    if state.lost_without_rollup > 0 {
        problems.push(format!(
            "Windows lost because --max-disk was reached and their roll-up failed: {}.",
            state.lost_without_rollup
        ));
    }
    problems.extend((state.upkeep_error.iter()).map(|error| format!("In {folder}: {error}.")));
    for (name, fault) in &catalog.damaged {
        problems.push(format!(
            "{folder}/{name} is damaged, and left out: {fault}."
        ));
    }
    for (name, error) in &catalog.unreadable {
        problems.push(format!(
            "Cannot read {folder}/{name}, so it is left out: {error}."
        ));
    }
    if let Some(first) = catalog.newer.first() {
        problems.push(format!(
            "Files of a newer release in {folder} are left untouched and are not queried \
                 ({} in all, the first is {first}). Upgrade to read them, or delete them.",
            catalog.newer.len(),
        ));
    }
    drop(state);

    // A damaged file is moved before it leaves the catalog, so only this order cannot miss it.
    let (aside, damaged) = shared.folder.damaged();
    if let Some((first, _)) = damaged.iter().min() {
        problems.push(format!(
            "Damaged files were set aside in {} ({} in all, the first is {first}). \
                 Check the disk, and delete them when you no longer want them.",
            aside.display(),
            damaged.len(),
        ));
    }
    problems
}

pub fn of(shared: &SharedState) -> StorageStatus {
    let (foreign, problems) = (shared.foreign_bytes(), problems(shared));
    let state = shared.lock();
    let (catalog, queue) = (&state.catalog, &state.queue);
    let unstored = || {
        queue
            .unstored()
            .map(|window| WindowExtent::of(0, window).span())
    };
    let kept = catalog.partitions.values();
    let fine = kept.clone().rev().take_while(|p| p.windows.is_some());
    let (kept, fine) = (kept.map(|p| p.extent.span()), fine.map(|p| p.extent.span()));
    StorageStatus {
        kept: kept.chain(unstored()).reduce(Span::join),
        fine: fine.chain(unstored()).reduce(Span::join),
        bytes: catalog.bytes() + foreign,
        partitions: catalog.partitions.len() as u64,
        unstored_windows: queue.unstored().count() as u64,
        dropped_windows: queue.dropped + state.lost_without_rollup,
        problems,
    }
}
