//! Each storage, filled with a test's windows, and the ways in which the tests ask it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};

use super::HOUR;
use crate::fleet::embedded::EmbeddedStore;
use crate::fleet::push::Outcome;
use crate::fleet::store::FleetStore;
use crate::fleet::store::tests::push;
use crate::history::History;
use crate::profile::{Profile, Symbol};
use crate::query::synthetic::starting;
use crate::query::{self, Detail, Limit, Query, Selection, Storage};
use crate::server::view::Profiles;
use crate::server::{answer, timeline, wire};

pub struct Filled {
    pub profiles: Profiles,
    /// The start of an hour. The times of the tests are seconds after it.
    pub epoch: Timestamp,
    _holder: Box<dyn Any>,
}

/// As the node `a` would seal them, long enough ago that a fleet waits for no more.
fn sealed(windows: Vec<(i64, Profile)>) -> (Timestamp, Vec<Profile>) {
    let epoch = (Timestamp::now().as_second() / HOUR - 4) * HOUR;
    let time = |second| Timestamp::from_second(epoch + second).unwrap();
    let seal = |(second, mut window): (i64, Profile)| {
        for labels in &mut window.labels {
            let node = ("node".into(), "a".into());
            *labels = labels.iter().cloned().chain([node]).collect();
        }
        starting(window, time(second))
    };
    (time(0), windows.into_iter().map(seal).collect())
}

/// Every hour but the last has its roll-up.
pub fn history(windows: Vec<(i64, Profile)>) -> Filled {
    let (folder, (epoch, windows)) = (tempfile::tempdir().unwrap(), sealed(windows));
    let history = History::open(folder.path(), Default::default()).unwrap();
    (windows.into_iter()).for_each(|window| history.append_in_time(window.into()));
    history.close();
    Filled::of(Arc::new(history), epoch, folder)
}

pub fn in_memory(windows: Vec<(i64, Profile)>) -> Filled {
    let (epoch, windows) = sealed(windows);
    Filled::of(Arc::new(query::InMemory(windows)), epoch, ())
}

pub fn embedded(windows: Vec<(i64, Profile)>) -> Filled {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(folder.path(), Default::default()).unwrap();
    pushed_to(store, windows, folder)
}

#[cfg(feature = "kernel")]
pub fn clickhouse(windows: Vec<(i64, Profile)>) -> Filled {
    let server = profiler_tests::ClickHouse::start(1);
    let url = server.url(0).parse::<crate::http_client::Url>().unwrap();
    let store = crate::fleet::clickhouse::Store::open(&url.into(), &Default::default()).unwrap();
    pushed_to(store, windows, server)
}

/// All is pushed twice.
fn pushed_to(store: Arc<dyn FleetStore>, windows: Vec<(i64, Profile)>, holder: impl Any) -> Filled {
    let (epoch, windows) = sealed(windows);
    let pushes = [push("a", windows)];
    for _ in 0..2 {
        assert_eq!(store.store(&pushes), [Outcome::Delivered]);
    }
    Filled::of(store, epoch, holder)
}

impl Filled {
    fn of(storage: Arc<dyn Storage>, epoch: Timestamp, holder: impl Any) -> Self {
        let only_uid = None;
        Self {
            profiles: Profiles { storage, only_uid },
            epoch,
            _holder: Box::new(holder),
        }
    }

    /// From flags like `where comm=db`. The range is two hours, unless `since` or `until` say.
    pub fn query(&self, flags: &[&str]) -> Query {
        let time = |seconds: &str| {
            (self.epoch + Duration::from_secs(seconds.parse().unwrap())).to_string()
        };
        let mut selection = Selection::default();
        for flag in ["since 0", "until 7200"].iter().chain(flags) {
            match flag.split_once(' ').unwrap() {
                ("since", seconds) => selection.since = time(seconds),
                ("until", seconds) => selection.until = time(seconds),
                ("event", name) => selection.event = name.into(),
                ("where", matcher) => selection.matchers.push(matcher.into()),
                ("focus", pattern) => selection.focus.push(pattern.into()),
                ("ignore", pattern) => selection.ignore.push(pattern.into()),
                ("frames", which) => selection.frames = which.into(),
                ("show", pattern) => selection.show.push(pattern.into()),
                ("hide", pattern) => selection.hide.push(pattern.into()),
                _ => panic!("{flag}"),
            }
        }
        selection.resolve(&ZonedDateTime::now()).unwrap()
    }

    pub fn select(&self, flags: &[&str], detail: Detail) -> answer::Selected {
        answer::select(&self.profiles, &self.query(flags), detail).unwrap()
    }

    /// Lines like `comm;root;leaf COUNT`, hottest first. Every way of asking must give them.
    #[track_caller]
    pub fn stacks(&self, flags: &[&str]) -> Vec<String> {
        let (view, all) = (
            self.profiles.view(&self.query(flags)).unwrap(),
            Limit::rows(100),
        );
        let ranked = answer::hot_stacks(&view, all).unwrap().1.rows;
        for detail in [Detail::FULL, Detail::functions_and(&["comm"])] {
            assert_eq!(
                query::hot_stacks(&self.select(flags, detail).profile, all).rows,
                ranked
            );
        }
        let line = |it: &query::HotStack| {
            format!("{};{} {}", it.comm, it.frames.join(";"), it.amount.samples)
        };
        ranked.iter().map(line).collect()
    }

    /// The samples of each step of an hour, in all and by `comm`.
    pub fn hours(&self, flags: &[&str]) -> (Vec<String>, Vec<Vec<u64>>) {
        let (query, hour) = (self.query(flags), Duration::from_hours(1));
        let found =
            timeline::timeline(&self.profiles, &query, Some("comm"), Some(hour), hour, 60).unwrap();
        let samples = |step: &wire::TimelineStep| {
            [step.total.as_ref().unwrap()]
                .into_iter()
                .chain(&step.series)
                .map(|it| it.samples)
                .collect()
        };
        (found.series, found.steps.iter().map(samples).collect())
    }

    pub fn add_symbols(&self, build_id: &str, symbols: &[(std::ops::Range<u32>, &str)]) {
        let symbol = |(offsets, name): &(std::ops::Range<u32>, &str)| {
            Ok(Symbol {
                offsets: offsets.clone(),
                name: (*name).into(),
            })
        };
        let storage = &self.profiles.storage;
        storage
            .add_symbols(build_id, &mut symbols.iter().map(symbol))
            .unwrap();
    }
}
