//! One suite that feeds every storage the same windows, and holds each to the same answers.

mod filled;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::explain::simulation::{Scenario, WINDOW, service_name, stage_name};
use crate::profile::{Event, Frame, FrameKind, Module, Profile};
use crate::query::synthetic::{HOSTILE, PERIOD, losing, profile, profile_of, valued};
use crate::query::{self, Detail, Keys, Limit, Selection, Sort};
use crate::server::{Question, answer, explain, timeline, wire};
use filled::Filled;

const HOUR: i64 = 3600;

/// Makes a test of each function for each storage. Those after the `;` are not for a file's.
macro_rules! suite {
    ($($test:ident)*; $($lasting:ident)*) => {
        mod history {
            $(#[test] fn $test() { super::$test(&super::filled::history) })*
            $(#[test] fn $lasting() { super::$lasting(&super::filled::history) })*
        }
        mod embedded {
            $(#[test] fn $test() { super::$test(&super::filled::embedded) })*
            $(#[test] fn $lasting() { super::$lasting(&super::filled::embedded) })*
        }
        #[cfg(feature = "kernel")]
        mod clickhouse {
            $(#[test] fn $test() { super::$test(&super::filled::clickhouse) })*
            $(#[test] fn $lasting() { super::$lasting(&super::filled::clickhouse) })*
        }
        mod in_memory {
            $(#[test] fn $test() { super::$test(&super::filled::in_memory) })*
        }
    };
}

suite! {
    ranges_and_filters_select_the_same_samples
    details_keep_what_was_asked_for
    rankings_and_timelines_add_up_to_the_total
    each_event_is_kept_apart
    frames_are_dropped_and_their_time_is_kept
    lines_and_combinations_of_labels_are_ranked
    a_burst_of_one_window_is_the_peak_of_its_step
    a_planted_spike_is_explained;
    added_symbols_name_stored_frames_of_their_build_only
}

type Open = dyn Fn(Vec<(i64, Profile)>) -> Filled;

fn shop() -> Vec<(i64, Profile)> {
    vec![
        (
            0,
            profile(&[("db;main;read;k:copy", 7), ("web;main;parse>>scan", 3)]),
        ),
        (
            10,
            losing(profile(&[("db;main;read;k:copy", 5), ("db;main", 1)]), 2),
        ),
        (
            HOUR,
            profile(&[("web;main;parse>>scan", 6), ("web;main;render", 4)]),
        ),
    ]
}

fn ranges_and_filters_select_the_same_samples(open: &Open) {
    let shop = open(shop());
    let (read, parse) = ("db;main;read;copy_[k] 12", "web;main;parse;scan 9");
    let (render, lost, main) = ("web;main;render 4", ";[lost: map_full] 2", "db;main 1");
    let second_window = ["db;main;read;copy_[k] 5", lost, main];
    for (flags, stacks) in [
        (&[][..], &[read, parse, render, lost, main][..]),
        (&["since 10", "until 3600"], &second_window),
        // A range inside a window stands for that window.
        (&["since 13", "until 14"], &second_window),
        (&["since 100", "until 200"], &[]),
        (&["where comm=db"], &[read, main]),
        (&["where comm!~d.", "where absent="], &[parse, render]),
        (&["where node=b"], &[]),
        (&["focus scan|_[k]"], &[read, parse]),
        (&["focus main", "focus ^re", "ignore copy"], &[render]),
    ] {
        assert_eq!(shop.stacks(flags), stacks, "{flags:?}");
    }
    let header = shop
        .select(&["where comm=web"], Detail::totals())
        .summary
        .header;
    assert_eq!((header.start, header.duration.as_secs()), (shop.epoch, 30));
    assert_eq!((header.ledger.fired, header.ledger.recorded), (28, 26));
    let kept = shop.profiles.kept().unwrap();
    assert_eq!(
        (kept.since, kept.until.duration_since(kept.since).as_secs()),
        (shop.epoch, HOUR + 10)
    );
}

fn details_keep_what_was_asked_for(open: &Open) {
    let window = profile_of(HOSTILE.map(|name| (name, ["main", name], 2)));
    let filled = open(vec![(0, window.clone())]);
    let spelled = |profile: &Profile| {
        let sample = |it: &crate::profile::Sample| {
            let (stack, labels) = (
                Vec::from_iter(profile.stack(it.stack)),
                profile.labels(it.labels),
            );
            format!(
                "{stack:?} {:?} {} {}",
                labels.get("comm"),
                it.count,
                it.value
            )
        };
        std::collections::BTreeSet::from_iter(profile.samples.iter().map(sample))
    };
    assert_eq!(
        spelled(&filled.select(&[], Detail::FULL).profile),
        spelled(&window)
    );
    let functions = filled.select(&[], Detail::functions_and(&["uid"])).profile;
    assert!(functions.frames.iter().all(|frame| frame.offset == 0));
    assert_eq!(
        (functions.samples.len(), query::label_keys(&functions)),
        (12, vec!["uid".into()])
    );
    let totals = spelled(&filled.select(&[], Detail::totals()).profile);
    assert_eq!(
        Vec::from_iter(totals),
        [format!("[] \"\" 24 {}", 24 * PERIOD)]
    );
}

fn rankings_and_timelines_add_up_to_the_total(open: &Open) {
    let shop = open(shop());
    let view = shop.profiles.view(&shop.query(&[])).unwrap();
    assert_eq!(view.reader.keys().unwrap(), ["comm", "node", "uid"]);
    let (summary, labels) = answer::labels(&view, Keys::All, Limit::rows(1)).unwrap();
    let heaviest = labels.iter().map(|(key, values)| {
        let row = &values.rows[0];
        format!(
            "{key}={} {} + {}",
            row.value, row.amount.samples, values.rest.samples
        )
    });
    assert_eq!(
        Vec::from_iter(heaviest),
        ["comm=db 13 + 15", "node=a 26 + 2", "uid=0 26 + 2"]
    );
    let (_, stacks) = answer::hot_stacks(&view, Limit::rows(2)).unwrap();
    assert_eq!(
        (
            summary.whole.total.count,
            stacks.omitted,
            stacks.rest.samples
        ),
        (28, 3, 7)
    );
    let (series, hours) = shop.hours(&[]);
    assert_eq!(
        (series, hours),
        (
            vec!["db".into(), "web".into()],
            vec![vec![18, 13, 3], vec![10, 0, 10]]
        )
    );
    assert_eq!(shop.hours(&["focus scan"]).1, [[3, 3], [6, 6]]);
}

/// A frame of a Python function, from `NAME FILE LINE`.
fn python(place: &str) -> Arc<Frame> {
    let [name, file, line] = Vec::from_iter(place.split(' '))[..] else {
        return query::synthetic::frame(place);
    };
    let mut frame = Frame::clone(&query::synthetic::frame(&format!("{name} of /x ")));
    let (path, build_id) = ("[python]".into(), Arc::default());
    frame.module = Some(Arc::new(Module { path, build_id }));
    (frame.lines[0].file, frame.lines[0].line) = (file.into(), line.parse().unwrap());
    frame.lines[0].start_line = 1;
    Arc::new(frame)
}

/// The application and a library each have a function called `get`.
fn web() -> Vec<(i64, Profile)> {
    let (serve, library) = ("serve /site-packages/a.py 3", "get /site-packages/a.py 9");
    let stacks: [(&str, &[&str], u64); 4] = [
        ("web", &[serve, "view /app/v.py 5", library, "k:read"], 8),
        ("web", &[serve, "view /app/v.py 6", "get /app/v.py 20"], 4),
        ("web", &[serve, "view /app/v.py 7"], 2),
        ("cron", &[serve, library], 1),
    ];
    let mut window =
        profile_of(stacks.map(|(comm, frames, count)| (comm, frames.iter().copied(), count)));
    for frame in window
        .frames
        .iter_mut()
        .filter(|it| it.kind == FrameKind::User)
    {
        *frame = python(&frame.lines[0].function);
    }
    vec![(0, window)]
}

fn frames_are_dropped_and_their_time_is_kept(open: &Open) {
    let web = open(web());
    for (flags, stacks) in [
        (
            &["frames app"][..],
            &["web;view 10", "web;view;get 4", "cron;[hidden] 1"][..],
        ),
        (
            &["show ^get$"],
            &["web;get 12", "web;[hidden] 2", "cron;get 1"],
        ),
        (
            &["hide site-packages", "hide _[k]", "where comm=web"],
            &["web;view 10", "web;view;get 4"],
        ),
        // A stack is selected by all of its frames.
        (&["frames app", "focus read"], &["web;view 8"]),
    ] {
        assert_eq!(web.stacks(flags), stacks, "{flags:?}");
    }
}

fn lines_and_combinations_of_labels_are_ranked(open: &Open) {
    let web = open(web());
    let lines = wire::HotLinesRequest::default().answer(&web.profiles, &web.query(&["frames app"]));
    let lines = lines.unwrap().lines.into_iter().map(|it| {
        let [own, total] = [it.self_, it.total].map(|amount| amount.unwrap().samples);
        format!("{} {}:{} {own} {total}", it.function, it.file, it.line)
    });
    let expected = [
        "view /app/v.py:5 8 8",
        "get /app/v.py:20 4 4",
        "view /app/v.py:7 2 2",
        "[hidden] :0 1 1",
        "view /app/v.py:6 0 4",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
    let frames = web.select(&[], Detail::FULL).profile.frames;
    assert!(
        (frames.iter()).all(|it| it.lines[0].start_line == u32::from(it.kind == FrameKind::User))
    );

    let request = wire::LabelsRequest {
        keys: vec!["uid".into(), "comm".into()],
        together: true,
        ..Default::default()
    };
    let label = request
        .answer(&web.profiles, &web.query(&[]))
        .unwrap()
        .labels
        .remove(0);
    let rows = label
        .values
        .iter()
        .map(|it| (it.parts.join(" "), it.amount.unwrap().samples));
    assert_eq!(
        (&*label.key, Vec::from_iter(rows)),
        ("uid,comm", vec![("0 web".into(), 14), ("0 cron".into(), 1)])
    );
}

fn a_burst_of_one_window_is_the_peak_of_its_step(open: &Open) {
    let window = |second| {
        let burst = if [1230, HOUR + 20].contains(&second) {
            3000
        } else {
            100
        };
        (
            second,
            profile(&[("db;main;scan", burst), ("web;main", 500)]),
        )
    };
    let filled = open(
        (1200..1300)
            .chain(HOUR..HOUR + 100)
            .step_by(10)
            .map(window)
            .collect(),
    );
    for (flags, mean, peak) in [
        (&[][..], 0.89, 3.5),
        (&["where comm=db"], 0.39, 3.0),
        (&["focus scan"], 0.39, 3.0),
    ] {
        let (query, hour) = (filled.query(flags), Duration::from_hours(1));
        let found = timeline::timeline(&filled.profiles, &query, None, Some(hour), hour, 60);
        let steps = found.unwrap().steps.into_iter();
        let steps = steps.map(|it| {
            (
                it.total.unwrap().cores,
                it.peak.unwrap().cores,
                it.peak_seconds,
            )
        });
        assert_eq!(Vec::from_iter(steps), [(mean, peak, 10.0); 2], "{flags:?}");
    }
}

fn a_planted_spike_is_explained(open: &Open) {
    let (scenario, mut windows) = (Scenario::planted(4, Timestamp::UNIX_EPOCH, 120), Vec::new());
    scenario.run(|_, window| windows.push((window.header.start.as_second(), window)));
    let (filled, plant) = (open(windows), scenario.plant.unwrap());
    let selection = (&Selection::default(), &filled.query(&["until 1200"]));
    let changes = explain::explain(&filled.profiles, selection, WINDOW, 0)
        .unwrap()
        .changes;
    let [change] = &changes[..] else {
        panic!("{changes:?}")
    };
    let (handler, stage) = (
        format!("handler_{}", plant.handler),
        stage_name(plant.handler, 1),
    );
    assert_eq!(
        (&*change.kind, &change.service),
        ("spike", &service_name(plant.service))
    );
    assert_eq!(
        (&change.function, &change.path),
        (
            &stage,
            &["main", "serve", &handler, &stage].map(String::from).into()
        )
    );
    let range = change.range.unwrap();
    let [since, until] = [range.since, range.until]
        .map(|it| (it.unwrap().seconds - filled.epoch.as_second()) as usize / 10);
    assert_eq!(since..until, plant.during);
}

fn each_event_is_kept_apart(open: &Open) {
    let faults = valued(profile(&[("db;main;touch", 2)]), "page-faults", &[900]);
    let filled = open(vec![(0, profile(&[("db;main", 5)])), (0, faults)]);
    assert_eq!(filled.stacks(&[]), ["db;main 5"]);
    assert_eq!(filled.stacks(&["event page-faults"]), ["db;main;touch 2"]);
    let total = filled
        .select(&["event page-faults"], Detail::totals())
        .summary
        .whole
        .total;
    assert_eq!(total.value, 900);
    let events = filled
        .profiles
        .storage
        .events(&filled.query(&[]).range)
        .unwrap();
    assert_eq!(
        Vec::from_iter(events.iter().map(Event::name)),
        ["cpu-clock", "page-faults"]
    );
}

fn added_symbols_name_stored_frames_of_their_build_only(open: &Open) {
    let filled = open(vec![
        // The second is a function's cold part, and the third lies between two functions.
        (
            0,
            profile(&[
                ("a;app+0x1000;app+0x1ff0", 9),
                ("a;app+0x1000;app+0x9010", 4),
                ("a;app+0x1020", 2),
            ]),
        ),
        (
            10,
            profile(&[
                ("b;app+0x1000 of /bin/app cd34", 3),
                ("c;lib+0x10 of /lib ", 1),
            ]),
        ),
        // Without unwind data a frame has its own offset. The last was sealed with its names.
        (
            HOUR,
            profile(&[("a;app+0x1000;app+0x3004", 5), ("a;main;work", 7)]),
        ),
    ]);
    let missing = || {
        let view = filled.profiles.view(&filled.query(&[])).unwrap();
        let files = answer::unnamed_files(&view, Limit::rows(9)).unwrap().1.rows;
        let file = |it: &query::UnnamedFile| {
            format!(
                "{} {} {} {}",
                it.path, it.build_id, it.own.samples, it.total.samples
            )
        };
        Vec::from_iter(files.iter().map(file))
    };
    assert_eq!(
        missing(),
        ["/bin/app ab12 20 20", "/bin/app cd34 3 3", "/lib  1 1"]
    );
    assert_eq!(filled.stacks(&["focus ^work$"]), ["a;main;work 7"]);

    filled.add_symbols("ab12", &[(0x1000..0x1020, "mistaken")]);
    let symbols = [
        (0x1000..0x1020, "main"),
        (0x1ff0..0x3008, "work"),
        (0x9010..0x9011, "work"),
    ];
    filled.add_symbols("ab12", &symbols);
    // A file with fewer symbols takes none away.
    filled.add_symbols("ab12", &symbols[..1]);

    let rest = ["b;app@cd34+0x1000 3", "a;app@ab12+0x1020 2", "c;lib+0x10 1"];
    assert_eq!(
        filled.stacks(&[]),
        [&["a;main;work 25"], &rest[..]].concat()
    );
    assert_eq!(filled.stacks(&["focus ^work$"]), ["a;main;work 25"]);
    assert_eq!(filled.stacks(&["ignore ^main$"]), rest);
    assert_eq!(filled.stacks(&[r"focus \+"]), rest);
    assert_eq!(filled.hours(&["focus ^work$"]).1, [[13, 13], [12, 12]]);
    let found = filled.select(&[], Detail::functions_and(&[]));
    let top = query::hot_functions(&found.profile, Sort::Own, Limit::rows(1)).rows;
    assert_eq!(
        (
            &*top[0].name,
            top[0].own.samples,
            found.summary.whole.total.count
        ),
        ("work", 25, 31)
    );
    assert_eq!(found.summary.notes, [""; 0]);
    assert_eq!(
        missing(),
        ["/bin/app cd34 3 3", "/bin/app ab12 2 2", "/lib  1 1"]
    );
}
