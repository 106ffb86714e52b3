//! Made-up windows, and a plain model of what a query over them must answer.

mod events;
mod faults;
mod fixture;
mod processes;
mod pruning;
mod retention;
mod symbols;
mod totals;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;

use super::{History, HistoryLimits};
use crate::profile::{Builder, Frame, FrameKind, Header, Ledger, Line, Module, Profile, Sample};
use crate::query::{Detail, Keys, Matcher, Query, StackDetail, Storage, Weight};

/// 2027-01-15 08:00:00 UTC. The times of the tests are seconds after it.
const EPOCH: i64 = 1_800_000_000;
const HOUR: i64 = 3600;

const FUNCTIONS: Detail = Detail {
    stacks: StackDetail::Functions,
    labels: Keys::Only(Vec::new()),
};

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(EPOCH + second).unwrap()
}

fn always() -> Query {
    Query::all(Timestamp::MIN..Timestamp::MAX)
}

fn matcher(key: &str, pattern: &str) -> Matcher {
    let pattern = Regex::new(&format!("^(?:{pattern})$")).unwrap();
    Matcher {
        only_value: None,
        text: String::new(),
        key: key.to_owned(),
        pattern,
        negated: false,
    }
}

/// SplitMix64. The committed store holds what it gave, so it and `window` must never change.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }
}

fn frame(function: u64, position: u64) -> Arc<Frame> {
    let line = |name: String| Line {
        function: name.into(),
        file: format!("src/{}.c", function % 3).into(),
        line: (function * 100 + position) as u32,
        start_line: 0,
    };
    let module = |path: &str, id: &str| {
        Some(Arc::new(Module {
            path: path.into(),
            build_id: id.into(),
        }))
    };
    let own = line(format!("f{function}"));
    let (kind, module, lines) = match function % 8 {
        0 => return Arc::new(Frame::truncated()),
        1 => (FrameKind::Kernel, module("[kernel]", ""), vec![own]),
        2 => (
            FrameKind::User,
            None,
            vec![line("'); DROP TABLE windows;--\0<é>".into())],
        ),
        3 => (
            FrameKind::User,
            module("/lib/a.so", "0a"),
            vec![own, line("inlined".into())],
        ),
        _ => (FrameKind::User, module("/bin/b", "0b1c"), vec![own]),
    };
    let offset = (function << 12).wrapping_sub(position << 61) + position;
    Arc::new(Frame {
        kind,
        module,
        offset,
        lines: lines.into(),
    })
}

/// Ten seconds from `second`, with up to `rows` rows over `functions` functions.
fn window_of(second: i64, rows: u64, functions: u64) -> Arc<Profile> {
    let mut random = Random(second as u64);
    let period = [52_631_578, 10_101_010][random.below(2) as usize];
    let (mut builder, mut ledger) = (Builder::default(), Ledger::default());
    for _ in 0..rows {
        let frames: Vec<_> = (0..random.below(6))
            .map(|_| builder.frame(frame(random.below(functions), random.below(3))))
            .collect();
        let pid = random.below(6);
        let labels = [
            ("comm", ["db", "web", ""][pid as usize % 3].to_owned()),
            ("pid", pid.to_string()),
            ("tid", (pid + random.below(2)).to_string()),
        ];
        let (stack, labels) = (
            builder.stack(&frames),
            builder.labels(labels.into_iter().collect()),
        );
        let count = 1 + random.below(3);
        builder.add(Sample {
            stack,
            labels,
            count,
            value: count * period + random.below(3) - 1,
        });
        ledger.recorded += count;
    }
    (ledger.idle, ledger.out_of_scope) = (random.below(100), random.below(5));
    ledger.missed_ticks = random.below(2);
    ledger.lose("map_full", random.below(3));
    ledger.walks.cut("no_rule", ledger.recorded / 8);
    ledger.walks.kernel_only = ledger.recorded / 4;
    ledger.walks.whole = ledger.recorded - ledger.recorded / 8 - ledger.recorded / 4;
    ledger.fired = ledger.recorded + ledger.idle + ledger.out_of_scope + ledger.total_lost();
    let duration = Duration::from_secs(10) - Duration::from_nanos(random.below(1000));
    Arc::new(builder.finish(Header {
        period,
        start: time(second),
        duration,
        ledger,
        ..Header::default()
    }))
}

fn window(second: i64) -> Arc<Profile> {
    window_of(second, 20, 8)
}

fn windows(seconds: impl IntoIterator<Item = i64>) -> Vec<Arc<Profile>> {
    seconds.into_iter().map(window).collect()
}

impl History {
    /// Appends a made-up window, as if time had passed from the end of the last one to its end.
    pub fn append_in_time(&self, window: Arc<Profile>) {
        let until = super::extent::WindowExtent::of(0, &window).until;
        let mut state = self.shared.lock();
        let partitions = &mut state.catalog.partitions;
        let last = partitions.values().next_back();
        let passed = last.map_or(0, |last| (until - last.extent.until).max(0));
        partitions.values_mut().for_each(|p| p.stored_at -= passed);
        drop(state);
        self.append(window);
        self.flush();
    }

    pub fn select(&self, query: &Query, detail: Detail) -> anyhow::Result<Profile> {
        Ok(self.reader(query)?.answer(detail)?.profile)
    }
}

/// Opens the history, stores the windows, and lets the writer finish.
fn store(data_dir: &Path, limits: HistoryLimits, windows: &[Arc<Profile>]) -> History {
    let history = History::open(data_dir, limits).unwrap();
    for window in windows {
        history.append_in_time(window.clone());
    }
    history.close();
    history
}

fn reopen(data_dir: &Path) -> History {
    store(data_dir, HistoryLimits::default(), &[])
}

/// The files of history whose names end in this, oldest first.
fn files(data_dir: &Path, suffix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(data_dir.join("history")).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_str().unwrap().ends_with(suffix));
    paths.sort();
    paths
}

/// A profile without its numbering: the weight of each stack and label set, spelled out.
#[derive(Debug, Default, PartialEq)]
struct Content(Header, BTreeMap<String, Weight>);

fn content(profile: &Profile) -> Content {
    let mut content = Content(profile.header.clone(), BTreeMap::new());
    for sample in &profile.samples {
        let stack: Vec<_> = profile.stack(sample.stack).collect();
        let key = format!("{stack:?} {:?}", profile.labels(sample.labels));
        assert!(
            content.1.insert(key, sample.into()).is_none(),
            "a sample repeats"
        );
    }
    content
}

fn expected(windows: &[Arc<Profile>], query: &Query, detail: &Detail) -> Content {
    let mut content = Content::default();
    content.0.event = query.event.clone();
    for window in windows
        .iter()
        .filter(|w| w.header.event == query.event && query.range.contains(&w.header.start))
    {
        content.0.add(&window.header);
        for sample in &window.samples {
            let mut stack: Vec<_> = window
                .stack(sample.stack)
                .map(|f| Frame::clone(f))
                .collect();
            let labels = window.labels(sample.labels);
            let matches = stack.iter().fold(0, |all, f| all | query.matches(f));
            if !query.accepts(labels) || !query.keeps(matches) {
                continue;
            }
            stack.retain(|_| detail.stacks != StackDetail::None);
            for frame in stack
                .iter_mut()
                .filter(|_| detail.stacks == StackDetail::Functions)
            {
                frame.offset = 0;
                frame
                    .lines
                    .iter_mut()
                    .for_each(|line| (line.line, line.start_line) = (0, 0));
            }
            let key = format!("{stack:?} {:?}", detail.labels.keep(labels));
            *content.1.entry(key).or_default() += sample.into();
        }
    }
    content
}

/// Checks that history holds these windows with all their detail, and nothing else.
#[track_caller]
fn assert_holds(history: &History, windows: &[Arc<Profile>]) {
    for detail in [Detail::FULL, FUNCTIONS] {
        let found = content(&history.select(&always(), detail.clone()).unwrap());
        let wanted = expected(windows, &always(), &detail);
        assert_eq!(found.0, wanted.0);
        assert!(found.1 == wanted.1, "the samples differ at {detail:?}");
    }
}

#[track_caller]
fn assert_reports(history: &History, words: &str) {
    let problems = history.status().problems;
    assert!(problems.iter().any(|p| p.contains(words)), "{problems:?}");
}
