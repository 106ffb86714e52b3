use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::{ADVISED_NODES, EmbeddedStore, fair_share};
use crate::fleet::push::Outcome;
use crate::fleet::store::FleetStore;
use crate::fleet::store::tests::{busy, push, query, store_all, time, totals};
use crate::history::HistoryLimits;
use crate::query::synthetic::{profile_of, starting};
use crate::query::{Query, Storage};

impl EmbeddedStore {
    /// Nothing is stored until what this returns is dropped.
    pub fn hang(self: &Arc<Self>) -> impl Sized + use<> {
        let (store, (hanging, started), (end, ended)) =
            (self.clone(), mpsc::channel(), mpsc::channel::<()>());
        thread::spawn(move || {
            let _turn = store.membership.lock();
            hanging.send(()).unwrap();
            let _ = ended.recv();
        });
        started.recv().unwrap();
        end
    }
}

fn open(folder: &Path) -> Arc<EmbeddedStore> {
    EmbeddedStore::open(folder, HistoryLimits::default()).unwrap()
}

#[test]
fn a_window_counts_once_across_restarts_and_roll_ups() {
    let folder = tempfile::tempdir().unwrap();
    let windows = || push("a", (0..60).map(|number| busy(10 * number, 2)));
    for _ in 0..3 {
        let store = open(folder.path());
        store_all(&*store, [windows()]);
        store.tidy();
        assert_eq!(totals(&*store, &query(&[])), (120, 600, 120));
    }
    // It is remembered as of the end of its last window.
    let status = open(folder.path()).fleet_status();
    let silent = Vec::from_iter(status.silent().map(|it| (&*it.name, &*it.version)));
    assert_eq!(silent, [("a", "1.2.3")]);
}

#[test]
fn a_push_that_cannot_be_stored_is_to_be_sent_again() {
    let folder = tempfile::tempdir().unwrap();
    let (store, nodes) = (open(folder.path()), folder.path().join("nodes"));
    fs::write(&nodes, "").unwrap();
    let outcomes = store.store(&[push("a", [busy(0, 1)])]);
    assert!(matches!(outcomes[..], [Outcome::Retry(_)]));
    assert!(store.status().problems[0].contains("cannot store a push"));
    fs::remove_file(nodes).unwrap();
    store_all(&*store, [push("a", [busy(0, 1)])]);
    assert!(store.status().problems.is_empty());
}

#[test]
fn a_node_whose_description_is_damaged_has_its_history_again_once_it_pushes() {
    let folder = tempfile::tempdir().unwrap();
    store_all(&*open(folder.path()), [push("a", [busy(0, 1)])]);
    let node = fs::read_dir(folder.path().join("nodes")).unwrap().next();
    fs::write(node.unwrap().unwrap().path().join("node.json"), "{").unwrap();
    let store = open(folder.path());
    assert!(store.status().problems[0].contains("left out"));
    store_all(&*store, [push("a", [busy(10, 2)])]);
    assert_eq!(totals(&*store, &query(&[])).0, 3);
    assert!(store.status().problems.is_empty());
}

#[test]
fn the_largest_node_gives_way_to_the_limit_on_size() {
    assert_eq!(fair_share(vec![10, 500, 20, 400], 100), 35);
    assert_eq!(fair_share(vec![10, 20], 100), 90);

    let folder = tempfile::tempdir().unwrap();
    let limits = HistoryLimits {
        max_disk: 1 << 20,
        ..HistoryLimits::default()
    };
    let store = EmbeddedStore::open(folder.path(), limits).unwrap();
    for number in 0..30 {
        let names =
            Vec::from_iter((0..200).map(|_| {
                String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(500))
            }));
        let large = profile_of(names.iter().map(|name| ("shop", [name.as_str()], 1)));
        let large = push("large", [starting(large, time(10 * number))]);
        store_all(&*store, [large, push("small", [busy(10 * number, 1)])]);
        store.tidy();
    }
    assert!(store.status().bytes < 5 << 18, "{:?}", store.status());
    assert_eq!(totals(&*store, &query(&[("node", "small")])).0, 30);
    assert!((200..6000).contains(&totals(&*store, &query(&[("node", "large")])).0));
}

#[test]
fn a_node_goes_with_its_last_window() {
    let folder = tempfile::tempdir().unwrap();
    let limits = HistoryLimits {
        retention: Duration::from_millis(1),
        ..HistoryLimits::default()
    };
    let store = EmbeddedStore::open(folder.path(), limits).unwrap();
    store_all(&*store, [push("a", [busy(0, 1)])]);
    thread::sleep(2 * limits.retention);
    store.tidy();
    assert_eq!(
        fs::read_dir(folder.path().join("nodes")).unwrap().count(),
        0
    );
    assert_eq!(totals(&*store, &Query::all(time(0)..time(10))), (0, 0, 0));
}

#[test]
fn a_node_that_has_left_ages_across_restarts() {
    let (folder, retention) = (tempfile::tempdir().unwrap(), Duration::from_millis(200));
    let store = open(folder.path());
    store_all(&*store, [push("a", [busy(0, 1), busy(10, 1)])]);
    store.tidy();
    drop(store);
    thread::sleep(2 * retention);
    let limits = HistoryLimits {
        retention,
        ..HistoryLimits::default()
    };
    let store = EmbeddedStore::open(folder.path(), limits).unwrap();
    store.tidy();
    assert!(store.all().is_empty());
}

#[test]
fn status_says_when_it_is_time_for_clickhouse() {
    let advises = |store: &EmbeddedStore| {
        store
            .fleet_status()
            .warnings
            .join("")
            .contains("ClickHouse")
    };
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [busy_fleet, large_fleet] = folders.each_ref().map(|folder| open(folder.path()));
    for (second, samples) in [(0, 1000), (10, 100_000_000)] {
        assert!(!advises(&busy_fleet));
        store_all(&*busy_fleet, [push("a", [busy(second, samples)])]);
    }
    for number in 0..=ADVISED_NODES {
        assert!(!advises(&large_fleet));
        store_all(&*large_fleet, [push(&number.to_string(), [busy(0, 1)])]);
    }
    assert!(advises(&busy_fleet) && advises(&large_fleet));
}
