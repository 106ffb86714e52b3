//! What holds for several nodes in any store. `server/tests/storages.rs` has what holds for one.

use std::any::Any;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;

use super::{FleetStore, Push};
use crate::fleet::embedded::EmbeddedStore;
use crate::fleet::push::{Outcome, StoredWindow};
use crate::history::WindowPosition;
use crate::profile::Profile;
use crate::query::synthetic::{losing, profile, starting};
use crate::query::{Detail, Grid, Keys, Matcher, Query, Weight};

/// The start of a minute, long enough ago that no window after it is awaited.
static EPOCH: LazyLock<Timestamp> = LazyLock::new(|| {
    Timestamp::from_second((Timestamp::now().as_second() / 60 - 30) * 60).unwrap()
});

pub fn time(second: u64) -> Timestamp {
    *EPOCH + Duration::from_secs(second)
}

/// A window of ten seconds.
pub fn busy(second: u64, samples: u64) -> Profile {
    starting(profile(&[("shop;main;parse", samples)]), time(second))
}

pub fn push(node: &str, windows: impl IntoIterator<Item = Profile>) -> Push {
    let window = |(number, mut profile): (i64, Profile)| {
        for labels in &mut profile.labels {
            *labels = labels
                .iter()
                .cloned()
                .chain([("node".into(), node.into())])
                .collect();
        }
        let partition = profile.header.start.as_second() as u64;
        let position = WindowPosition { partition, number };
        StoredWindow { position, profile }
    };
    Push {
        node: node.to_owned(),
        version: "1.2.3".to_owned(),
        windows: (1..).zip(windows).map(window).collect(),
    }
}

#[track_caller]
pub fn store_all<const N: usize>(store: &dyn FleetStore, pushes: [Push; N]) {
    assert_eq!(store.store(&pushes), [const { Outcome::Delivered }; N]);
}

pub fn query(matchers: &[(&str, &str)]) -> Query {
    let matcher = |&(key, value)| Matcher::exactly(key, value).unwrap();
    Query {
        matchers: matchers.iter().map(matcher).collect(),
        ..Query::all(time(0)..time(600))
    }
}

/// The samples, the seconds sampled and the ticks that fired.
pub fn totals(store: &dyn FleetStore, query: &Query) -> (u64, u64, u64) {
    let reader = store.reader(query).unwrap();
    let profile = reader.answer(Detail::functions_and(&[])).unwrap().profile;
    let (header, samples) = (&profile.header, Weight::of(&profile).count);
    (samples, header.duration.as_secs(), header.ledger.fired)
}

type Opened = (Arc<dyn FleetStore>, Box<dyn Any>);

fn embedded() -> Opened {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(folder.path(), Default::default()).unwrap();
    (store, Box::new(folder))
}

#[cfg(feature = "kernel")]
fn clickhouse() -> Opened {
    let server = profiler_tests::ClickHouse::start(1);
    let url = server.url(0).parse::<crate::http_client::Url>().unwrap();
    let store = crate::fleet::clickhouse::Store::open(&url.into(), &Default::default()).unwrap();
    (store, Box::new(server))
}

#[test]
fn the_embedded_store_adds_nodes_up() {
    assert_nodes_add_up(&*embedded().0);
}

#[test]
#[cfg(feature = "kernel")]
fn clickhouse_adds_nodes_up() {
    assert_nodes_add_up(&*clickhouse().0);
}

fn assert_nodes_add_up(store: &dyn FleetStore) {
    let of_a = || push("a", [busy(0, 100), busy(10, 100), busy(20, 400)]);
    let mut other = starting(profile(&[("db;main;read", 300)]), time(20));
    other = losing(other, 5);
    let lag = || time(70).duration_until(Timestamp::now()).as_secs() as u64;
    let least_lag = lag();
    store_all(store, [of_a(), push("../b", [other, busy(60, 7)]), of_a()]);
    // Another host of the same name.
    store_all(store, [push("a", [busy(1, 1)])]);

    assert_eq!(totals(store, &query(&[])), (908, 40, 913));
    assert_eq!(totals(store, &query(&[("node", "../b")])), (307, 20, 312));
    assert_eq!(totals(store, &query(&[("comm", "db")])), (300, 40, 913));
    let sampled = |matchers| {
        store
            .reader(&query(matchers))
            .unwrap()
            .sampled_by_node()
            .unwrap()
    };
    assert_eq!(sampled(&[("comm", "db")]), [Duration::from_secs(20)]);
    assert_eq!(sampled(&[]).iter().sum::<Duration>().as_secs(), 60);

    let reader = store.reader(&query(&[])).unwrap();
    let by_node = reader
        .answer(Detail::labels(Keys::only(&["node"])))
        .unwrap()
        .profile;
    assert_eq!(Weight::by_label(&by_node, "node")["a"].count, 601);
    let grid = Grid {
        wants_peaks: true,
        ..Grid::new(Duration::from_mins(1), None)
    };
    let steps = reader.timeline(grid).unwrap().buckets;
    let steps = Vec::from_iter(steps.iter().map(|it| {
        (
            it.weights[0].count,
            it.duration.as_secs(),
            it.peak.weight.count,
            it.lost,
        )
    }));
    assert_eq!(steps, [(901, 30, 700, 5), (7, 10, 7, 0)]);

    let nodes = store.nodes().unwrap();
    let (node, losses) = &nodes[0];
    assert_eq!(
        (nodes.len(), &*node.name, &*node.version),
        (2, "../b", "1.2.3")
    );
    assert_eq!((losses.lost, losses.recorded), (5, 307));
    assert!(
        (least_lag..=lag()).contains(&node.lag.as_secs()),
        "{node:?}"
    );
}

#[test]
fn the_embedded_store_finds_peaks_among_uneven_windows() {
    assert_peaks_of_uneven_windows(&*embedded().0);
}

#[test]
#[cfg(feature = "kernel")]
fn clickhouse_finds_peaks_among_uneven_windows() {
    assert_peaks_of_uneven_windows(&*clickhouse().0);
}

fn assert_peaks_of_uneven_windows(store: &dyn FleetStore) {
    let early =
        |second, samples| starting(busy(0, samples), time(second) - Duration::from_micros(100));
    let mut long = busy(120, 90);
    long.header.duration = Duration::from_secs(30);
    let of_a = push("a", [busy(10, 100), early(20, 400), busy(30, 100), long]);
    store_all(store, [of_a, push("b", [busy(20, 300)])]);
    let first_peak = |query: Query| {
        let grid = Grid {
            wants_peaks: true,
            ..Grid::new(Duration::from_mins(1), None)
        };
        let peak = store
            .reader(&query)
            .unwrap()
            .timeline(grid)
            .unwrap()
            .buckets[0]
            .peak;
        (peak.weight.count, peak.duration.as_secs())
    };
    assert_eq!(first_peak(query(&[("node", "a")])), (400, 10));
    assert_eq!(first_peak(Query::all(time(0)..time(60))), (700, 10));
}
