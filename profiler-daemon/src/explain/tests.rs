//! `cargo xtask bench explain` measures the same over more and longer histories.

use std::time::Duration;

use jiff::Timestamp;

use super::simulation::{Plant, Scenario, WINDOW};
use super::*;
use crate::profile::{Labels, Profile};
use crate::query::InMemory;
use crate::query::synthetic::{profile_of, starting};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn explained(scenario: &Scenario) -> Explanation {
    let mut windows = Vec::new();
    scenario.run(|_, window| windows.push(window));
    explain(
        &InMemory(windows),
        &Query::all(scenario.range()),
        WINDOW,
        10,
    )
    .unwrap()
}

/// Windows of 10 s at 100 Hz, from lines like `service;root;leaf` with their counts.
fn history(windows: u32, lines: impl Fn(u32) -> Vec<(&'static str, u64)>) -> InMemory {
    let window = |number: u32| {
        let rows = lines(number).into_iter().filter(|&(_, count)| count > 0);
        let mut window: Profile = profile_of(rows.map(|(line, count)| {
            let mut names = line.split(';');
            (names.next().unwrap(), names, count)
        }));
        for labels in &mut window.labels {
            *labels = [("service", labels.get("comm"))].into_iter().collect();
        }
        starting(window, START + WINDOW * number)
    };
    InMemory((0..windows).map(window).collect())
}

fn of_windows(history: &InMemory, windows: Range<u32>) -> Explanation {
    let range = START + WINDOW * windows.start..START + WINDOW * windows.end;
    explain(history, &Query::all(range), WINDOW, 10).unwrap()
}

#[test]
fn each_kind_of_planted_change_is_named_first() {
    for seed in 0..8 {
        let scenario = Scenario::planted(seed, START, 180);
        let (changes, plant) = (
            explained(&scenario).changes,
            scenario.plant.as_ref().unwrap(),
        );
        let first = changes.first().filter(|first| scenario.is_planted(first));
        let first = first.unwrap_or_else(|| panic!("{scenario:?} {changes:?}"));
        let has_new_build = first
            .labels
            .iter()
            .any(|it| it.key == "build_id" && it.is_new);
        assert_eq!(
            (first.shape, has_new_build),
            (plant.shape, plant.is_deploy),
            "{seed}"
        );
    }
}

#[test]
fn a_quiet_history_has_no_change() {
    for seed in 8..16 {
        let changes = explained(&Scenario::quiet(seed, START, 180)).changes;
        assert!(changes.is_empty(), "{seed}: {changes:?}");
    }
}

#[test]
fn the_path_goes_as_deep_as_the_growth_stays_together() {
    let path = |grown: &'static [&'static str]| {
        let usual = [("a;main;serve;x", 300), ("a;main;serve;y", 300)];
        let lines = |at| {
            usual
                .into_iter()
                .chain(grown.iter().map(move |&it| (it, 300 * u64::from(at >= 30))))
        };
        let cause = of_windows(&history(60, |at| lines(at).collect()), 0..60)
            .changes
            .remove(0)
            .cause;
        format!(
            "{} in {}{}{}",
            cause.function,
            cause.path.join(" "),
            if cause.is_even { ", even" } else { "" },
            String::from_iter(
                cause
                    .branches
                    .iter()
                    .map(|it| format!(", {} {:.1}", it.0, it.1))
            )
        )
    };
    assert_eq!(
        path(&["a;main;serve;f;f;p", "a;main;serve;f;q"]),
        "f in main serve f, p 0.5, q 0.5"
    );
    assert_eq!(
        path(&["a;main;serve;f;g;p;a+0x1", "a;main;serve;f;a+0x2"]),
        "f in main serve f, p 0.5"
    );
    assert_eq!(
        path(&["a;main;serve;x;log;k:write", "a;main;serve;y;log;k:write"]),
        "log in main serve … log write_[k]"
    );
    assert_eq!(
        path(&["a;main;serve;x", "a;main;serve;y"]),
        "serve in main serve, even"
    );
}

#[test]
fn a_function_that_takes_the_place_of_another_is_a_change() {
    let swapped = |at| {
        vec![
            (
                if at < 25 {
                    "a;main;fast"
                } else {
                    "a;main;slow"
                },
                200,
            ),
            ("a;main;rest", 800),
        ]
    };
    let changes = of_windows(&history(60, swapped), 0..60).changes;
    let [change] = &changes[..] else {
        panic!("{changes:?}")
    };
    assert_eq!(
        (&*change.cause.function, (change.growth() / 1e7).round()),
        ("slow", 20.0)
    );
    assert!(change.during.contains(&(START + WINDOW * 25)));
}

#[test]
fn another_caller_of_the_same_work_is_no_change_and_hides_none() {
    let found = |after: &'static [(&'static str, u64)]| {
        let before = [
            ("a;main;start;serve;x;sum", 400),
            ("a;main;start;serve;y", 600),
        ];
        let lines = |at| {
            if at < 25 {
                before.to_vec()
            } else {
                after.to_vec()
            }
        };
        let changes = of_windows(&history(60, lines), 0..60).changes.into_iter();
        Vec::from_iter(changes.map(|it| it.cause.function))
    };
    let reloaded = &[
        ("a;main;reload;serve;x;sum", 400),
        ("a;main;reload;serve;y", 600),
    ];
    let renamed = &[
        ("a;main;start;serve;z;sum", 400),
        ("a;main;start;serve;y", 600),
    ];
    let deployed = &[
        ("a;main;reload;serve;x;sum", 280),
        ("a;main;reload;serve;y", 420),
        ("a;main;reload;serve;z;copy", 150),
        ("a;main;reload;serve;z;sort", 150),
    ];
    assert_eq!(found(reloaded), [""; 0]);
    assert_eq!(found(renamed), [""; 0]);
    assert_eq!(found(deployed), ["z"]);
}

#[test]
fn an_hourly_job_is_periodic_and_hides_no_spike() {
    let history = history(4 * 360, |at| {
        let [job, spike] = [at % 360 / 6 == 20, at / 6 == 100].map(u64::from);
        vec![
            ("a;main;serve", 500),
            ("a;main;vacuum", 1000 * job),
            ("a;main;sort", 900 * spike),
        ]
    });
    let told = |windows| {
        let found = of_windows(&history, windows);
        let period = |it: &Change| it.recurrence.and_then(|it| it.period);
        let all = found.changes.iter().chain(&found.recurring);
        Vec::from_iter(all.map(|it| (it.cause.function.clone(), period(it))))
    };
    let job = ("vacuum".to_owned(), Some(Duration::from_hours(1)));
    assert_eq!(told(0..4 * 360), [("sort".to_owned(), None), job.clone()]);
    // Earlier hours tell it of a range that has it only once, and nothing can of the first hour.
    assert_eq!(told(1160..1250), [job]);
    assert_eq!(told(80..170), [("vacuum".to_owned(), None)]);
}

#[test]
fn a_service_that_has_ended_is_not_set_apart_by_every_label_that_it_had() {
    let lines = |at| vec![("a;main", 900 * u64::from(at < 30)), ("b;main", 500)];
    let mut history = history(60, lines);
    for labels in history.0.iter_mut().flat_map(|it| &mut it.labels) {
        let service = labels.get("service").to_owned();
        *labels = Labels::from_iter([("service", &*service), ("pod", &service), ("uid", "0")]);
    }
    let change = of_windows(&history, 0..60).changes.remove(0);
    let keys = Vec::from_iter(change.labels.iter().map(|it| &*it.key));
    assert_eq!((&*change.service, keys), ("a", vec!["pod"]));
}

#[test]
fn a_range_of_few_windows_says_so() {
    let found = of_windows(
        &history(5, |at| vec![("a;main", 1 + 500 * u64::from(at))]),
        0..5,
    );
    assert!(found.changes.is_empty() && found.notes[0].contains("the range has 5"));
    assert!(
        of_windows(&history(0, |_| Vec::new()), 0..5)
            .notes
            .is_empty()
    );
}

#[test]
fn a_spike_on_one_node_is_set_apart_by_it() {
    let plant = Plant {
        shape: Shape::Spike,
        service: 0,
        handler: 2,
        during: 30..36,
        size: 6.0,
        is_deploy: false,
        node: Some(2),
    };
    let (nodes, cores) = (4, vec![2.0]);
    let scenario = Scenario {
        nodes,
        cores,
        plant: Some(plant),
        ..Scenario::quiet(1, START, 60)
    };
    let changes = explained(&scenario).changes;
    assert!(scenario.is_planted(&changes[0]), "{changes:?}");
    assert_eq!(
        Vec::from_iter(changes[0].labels.iter().map(|it| (&*it.key, &*it.value))),
        [("node", "node-2")]
    );
}

/// The larger fleet is read from its sketch.
#[cfg(feature = "kernel")]
#[test]
fn a_function_that_grew_by_a_hundredth_of_a_service_is_found_on_a_fleet() {
    use crate::fleet::clickhouse::{Sink, Store};
    use crate::fleet::push::{Destination, Outcome, StoredWindow};
    use crate::history::WindowPosition;

    let server = profiler_tests::ClickHouse::start(1);
    let remote = server
        .url(0)
        .parse::<crate::http_client::Url>()
        .unwrap()
        .into();
    let store = Store::open(&remote, &Default::default()).unwrap();
    for (hours_ago, cores) in [(4, 16.0), (3, 1024.0)] {
        let plant = Plant {
            shape: Shape::Step,
            service: 0,
            handler: 3,
            during: 80..80,
            size: 0.01,
            is_deploy: true,
            node: None,
        };
        let start =
            Timestamp::from_second((Timestamp::now().as_second() / 3600 - hours_ago) * 3600);
        let quiet = Scenario::quiet(1, start.unwrap(), 180);
        let scenario = Scenario {
            nodes: 4,
            cores: vec![cores],
            plant: Some(plant),
            ..quiet
        };
        let mut nodes = std::collections::BTreeMap::<String, Vec<_>>::new();
        scenario.run(|node, profile| {
            let windows = nodes.entry(node.to_owned()).or_default();
            let (partition, number) = (hours_ago as u64, windows.len() as i64);
            windows.push(StoredWindow {
                position: WindowPosition { partition, number },
                profile,
            });
        });
        for (node, windows) in nodes {
            let outcome = Sink::new(&remote, &node).unwrap().send(&windows);
            assert_eq!(outcome, Outcome::Delivered);
        }
        let changes = explain(&*store, &Query::all(scenario.range()), WINDOW, 10)
            .unwrap()
            .changes;
        let [change] = &changes[..] else {
            panic!("{changes:?}")
        };
        assert!(scenario.is_planted(change), "{change:?}");
        assert_eq!(
            (change.during.start, &*change.labels[0].key),
            (scenario.time(80), "build_id")
        );
        assert!(
            (0.7..1.3).contains(&(100.0 * change.growth() / change.to)),
            "{change:?}"
        );
    }
}

#[test]
fn a_step_in_few_and_even_samples_is_found() {
    let storage = history(38, |at| {
        let steady = ("shop;main;serve", 13 + u64::from(at % 3));
        vec![
            steady,
            ("shop;main;discounts", if at < 21 { 0 } else { 10 }),
        ]
    });
    let range = START..START + 38 * WINDOW;
    let found = explain(&storage, &Query::all(range), WINDOW, 10).unwrap();
    let told = found
        .changes
        .iter()
        .map(|it| (it.shape, &*it.cause.function));
    assert_eq!(Vec::from_iter(told), [(Shape::Step, "discounts")]);
}

#[test]
fn a_small_service_is_searched_although_its_host_loses_a_few_samples() {
    let changes = |lost_in: fn(usize) -> u64| {
        let mut history = history(120, |at| {
            vec![
                ("large;main", 20_000),
                ("small;main", if at < 60 { 150 } else { 400 }),
            ]
        });
        for (at, window) in history.0.iter_mut().enumerate() {
            window.header.ledger.lose("ring_full", lost_in(at));
        }
        let query = Query {
            matchers: vec![crate::query::Matcher::exactly("service", "small").unwrap()],
            ..Query::all(START..START + WINDOW * 120)
        };
        explain(&history, &query, WINDOW, 10).unwrap().changes.len()
    };
    assert_eq!(changes(|_| 50), 1);
    assert_eq!(changes(|at| if at < 60 { 10_000 } else { 50 }), 0);
}

#[test]
fn nor_does_the_rest_of_a_fleet_hide_the_losses_of_a_services_own_node() {
    let on = |node: &str, mut history: InMemory| {
        for labels in history.0.iter_mut().flat_map(|it| &mut it.labels) {
            *labels = [("service", labels.get("service")), ("node", node)]
                .into_iter()
                .collect();
        }
        history.0
    };
    let halved = |at| vec![("small;main", if at < 60 { 1000 } else { 500 })];
    let mut windows = on("a", history(120, halved));
    (windows[60..].iter_mut()).for_each(|it| it.header.ledger.lose("ring_full", 500));
    windows.extend(on("b", history(120, |_| vec![("large;main", 20_000)])));
    let query = Query {
        matchers: vec![crate::query::Matcher::exactly("service", "small").unwrap()],
        ..Query::all(START..START + WINDOW * 120)
    };
    let changes = explain(&InMemory(windows), &query, WINDOW, 10)
        .unwrap()
        .changes;
    assert!(changes.is_empty(), "{changes:?}");
}
