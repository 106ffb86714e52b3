use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use proptest::prelude::*;
use prost::Message;
use regex::Regex;

use super::pprof::wire;
use super::{Format, Lines, Sides};
use crate::profile::{Hit, LabelsId, Profile, StackId, Window};
use crate::query::synthetic::{HOSTILE, PERIOD, any_profile, losing, profile, profile_of, valued};
use crate::query::{Measure, Weight, add_losses};

fn bytes(format: Format, profile: &Profile) -> Vec<u8> {
    let mut out = Vec::new();
    format
        .write_sides(Sides::single(profile), Default::default(), &mut out)
        .unwrap();
    out
}

fn text(format: Format, profile: &Profile) -> String {
    String::from_utf8(bytes(format, profile)).unwrap()
}

fn compared(format: Format, own: &Profile, base: &Profile, measure: Measure) -> Vec<u8> {
    let mut out = Vec::new();
    let base = Some((base, measure.scale(own, base)));
    format
        .write_sides(
            Sides {
                base,
                ..Sides::single(own)
            },
            Default::default(),
            &mut out,
        )
        .unwrap();
    out
}

/// Decodes a file, and holds it to the rules that pprof and Parca enforce.
fn read_pprof(file: &[u8]) -> wire::Profile {
    let mut raw = Vec::new();
    GzDecoder::new(file).read_to_end(&mut raw).unwrap();
    let pprof = wire::Profile::decode(&*raw).unwrap();
    let is_text = |index: i64| (1..pprof.string_table.len()).contains(&(index as usize));
    let is_id = |id: &u64, count: usize| (1..=count as u64).contains(id);
    assert_eq!(pprof.string_table[0], "");
    assert!((pprof.mapping.iter().zip(1..)).all(|(m, id)| m.id == id));
    assert!((pprof.function.iter().zip(1..)).all(|(f, id)| f.id == id));
    for (location, id) in pprof.location.iter().zip(1..) {
        assert_eq!(location.id, id);
        assert!(
            location
                .line
                .iter()
                .all(|line| is_id(&line.function_id, pprof.function.len()))
        );
        if location.mapping_id != 0 {
            let mapping = pprof.mapping[location.mapping_id as usize - 1];
            assert!((mapping.memory_start..mapping.memory_limit).contains(&location.address));
        }
    }
    for sample in &pprof.sample {
        assert_eq!(sample.value.len(), pprof.sample_type.len());
        assert!(
            sample
                .location_id
                .iter()
                .all(|id| is_id(id, pprof.location.len()))
        );
        assert!(
            sample
                .label
                .iter()
                .all(|label| is_text(label.key) && is_text(label.str))
        );
    }
    pprof
}

pub fn pprof_comments(file: &[u8]) -> Vec<String> {
    let pprof = read_pprof(file);
    (pprof
        .comment
        .iter()
        .map(|&at| pprof.string_table[at as usize].clone()))
    .collect()
}

/// Samples and nanoseconds.
pub fn pprof_totals(file: &[u8]) -> [i64; 2] {
    let samples = read_pprof(file).sample;
    [0, 1].map(|at| samples.iter().map(|sample| sample.value[at]).sum())
}

pub fn folded_total(folded: &str) -> u64 {
    let count = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
    folded.lines().map(count).sum()
}

#[test]
fn a_flame_graph_has_a_date_only_if_its_profile_has() {
    let mut profile = profile(&[("app;main", 3)]);
    let date = format!("{:.0}", profile.header.start);
    assert!(text(Format::Svg, &profile).contains(&date));
    profile.header.duration = std::time::Duration::ZERO;
    assert!(!text(Format::Svg, &profile).contains(&date));
}

fn svg_total(svg: &str) -> u64 {
    let found = Regex::new(r#"total_samples="(\d+)""#)
        .unwrap()
        .captures(svg);
    found.map_or(0, |found| found[1].parse().unwrap())
}

#[test]
fn the_extension_chooses_the_format() {
    let of = |name| Format::of(Path::new(name));
    assert_eq!(
        [of("a.pb.gz"), of("x.svg/a.pprof")],
        [Some(Format::Pprof); 2]
    );
    assert_eq!(
        [of("a.folded"), of("A.SVG")],
        [Some(Format::Folded), Some(Format::Svg)]
    );
    assert_eq!([of("a.gz"), of("svg")], [None; 2]);
}

#[test]
fn folded_stacks_have_the_process_inlined_functions_kernel_marks_and_losses() {
    let mut profile = losing(
        profile(&[
            ("db;main>>loop;k:read", 3),
            ("db;main;loop;k:read", 1),
            ("a;f", 2),
        ]),
        5,
    );
    add_losses(&mut profile);
    let expected = "[lost: map_full] 5\na;f 2\ndb;main;loop;read_[k] 4\n";
    assert_eq!(text(Format::Folded, &profile), expected);
}

#[test]
fn pprof_is_leaf_first_with_the_program_as_its_first_mapping() {
    let mut profile = profile(&[("kthread;k:idle", 1), ("db;main>>loop;k:read", 3)]);
    profile.header.start = "2026-01-01T00:00:00Z".parse().unwrap();
    let pprof = read_pprof(&bytes(Format::Pprof, &profile));
    let text = |index: i64| &*pprof.string_table[index as usize];
    let sample = &pprof.sample[1];
    let lines = sample
        .location_id
        .iter()
        .flat_map(|&id| &pprof.location[id as usize - 1].line);
    let names = lines.map(|line| text(pprof.function[line.function_id as usize - 1].name));
    assert_eq!(names.collect::<Vec<_>>(), ["read", "loop", "main"]);
    let labels: Vec<_> = sample
        .label
        .iter()
        .map(|l| (text(l.key), text(l.str)))
        .collect();
    assert_eq!(labels, [("comm", "db"), ("uid", "0")]);
    let main = pprof.mapping[0];
    assert_eq!(
        [text(main.filename), text(main.build_id)],
        ["/bin/app", "ab12"]
    );
    assert!(main.has_inline_frames && pprof.mapping.iter().all(|m| m.has_functions));
    let types = pprof.sample_type.iter().chain(&pprof.period_type);
    let types: Vec<_> = types
        .map(|t| format!("{}/{}", text(t.r#type), text(t.unit)))
        .collect();
    assert_eq!(
        types,
        ["samples/count", "cpu/nanoseconds", "cpu/nanoseconds"]
    );
    assert_eq!(pprof.period, PERIOD as i64);
    assert_eq!(pprof.time_nanos, 1_767_225_600_000_000_000);
    assert_eq!(pprof.duration_nanos, 10_000_000_000);
}

#[test]
fn hostile_names_stay_text() {
    let profile = profile_of(HOSTILE.map(|name| (name, [name, name], 1)));
    let folded = text(Format::Folded, &profile);
    assert_eq!(folded.lines().count(), HOSTILE.len());
    for line in folded.lines() {
        assert_eq!(line.split(';').count(), 3, "{line}");
        assert!(
            !line.contains(char::is_control) && !line.starts_with("# "),
            "{line}"
        );
    }
    let svg = text(Format::Svg, &profile);
    assert!(svg.contains("&lt;script&gt;alert(1)") && !svg.contains("<script>alert"));
    assert!(!svg.contains(['\x1b', '\0', '\u{ffff}']) && !svg.contains("]]>&"));
    assert!(svg.contains("pool_12 (1 samples"));
    let strings = read_pprof(&bytes(Format::Pprof, &profile)).string_table;
    assert!(strings.contains(&r"two\nlines".to_owned()) && strings.contains(&"[u8; 4]".to_owned()));
}

#[test]
fn a_flame_graph_draws_a_function_once_and_counts_narrow_frames_under_their_caller() {
    let lines = [
        ("a;f", 10_000),
        ("a;f.cold", 10_000),
        ("a;f;g", 10_000),
        ("a;f;narrow", 1),
    ];
    let svg = text(Format::Svg, &profile(&lines));
    assert_eq!(svg.matches("<title>f (").count(), 1);
    assert!(svg.contains("<title>f (20,001 samples") && !svg.contains("narrow"));
}

#[test]
fn a_flame_graph_of_too_much_text_gets_coarser_and_keeps_its_total() {
    let (long, leaves) = ("x".repeat(4000), (0..200).map(|n| format!("leaf{n}")));
    let leaves: Vec<_> = leaves.collect();
    let stack = |leaf| [&*long; 50].into_iter().chain([leaf]);
    let narrow = leaves.iter().map(|leaf| ("a", stack(&**leaf), 1));
    let svg = text(
        Format::Svg,
        &profile_of(narrow.chain([("a", stack("wide"), 2)])),
    );
    assert_eq!(svg_total(&svg), 202);
    assert!(svg.contains("wide (2 samples") && !svg.contains("leaf1"));
}

#[test]
fn a_comparison_scales_its_base() {
    let own = profile(&[("a;f", 80), ("a;g", 20)]);
    let base = profile(&[("a;f", 100), ("a;g", 50), ("a;gone", 50)]);
    let folded =
        |measure| String::from_utf8(compared(Format::Folded, &own, &base, measure)).unwrap();
    assert_eq!(
        folded(Measure::Share),
        "a;f 50 80\na;g 25 20\na;gone 25 0\n"
    );
    assert_eq!(
        folded(Measure::Cores),
        "a;f 100 80\na;g 50 20\na;gone 50 0\n"
    );
    let pprof = |measure| pprof_totals(&compared(Format::Pprof, &own, &base, measure));
    assert_eq!(pprof(Measure::Share), [0, 0]);
    assert_eq!(pprof(Measure::Cores), [-100, -100 * PERIOD as i64]);
    let svg = String::from_utf8(compared(Format::Svg, &own, &base, Measure::Share)).unwrap();
    assert!(svg.contains("f (80 samples, 64.00%; +24.00%)"));
    assert!(svg.contains("g (20 samples, 16.00%; -4.00%)"));
    assert!(svg.contains("[only in the base] (25 samples"));
    assert!(svg.contains("gone (25 samples, 20.00%; -20.00%)"));
}

#[test]
fn a_comparison_with_nothing_left_draws_what_has_gone() {
    let base = profile(&[("exited;f", 7)]);
    let svg = compared(Format::Svg, &profile(&[]), &base, Measure::Cores);
    assert!(str::from_utf8(&svg).unwrap().contains("exited (7 samples"));
}

#[test]
fn only_a_stripped_file_is_left_for_pprof_to_name_and_not_from_itself() {
    let profile = profile(&[(
        "a;app+0x10 of /app 11;f of /app 11;libc+0x10 of /libc 22;g of /libc 22;\
         lib+0x10 of /lib 33;old+0x10 of /old ",
        1,
    )]);
    let pprof = read_pprof(&bytes(Format::Pprof, &profile));
    let to_be_named = pprof.mapping.iter().filter(|m| !m.has_functions);
    let files = to_be_named.map(|m| &pprof.string_table[m.filename as usize]);
    assert_eq!(Vec::from_iter(files), ["[stripped]/app", "[stripped]/lib"]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn every_format_holds_every_sample(profile in any_profile()) {
        let total = Weight::of(&profile);
        prop_assert_eq!(folded_total(&text(Format::Folded, &profile)), total.count);
        prop_assert_eq!(svg_total(&text(Format::Svg, &profile)), total.count);
        let expected = [total.count as i64, total.value as i64];
        prop_assert_eq!(pprof_totals(&bytes(Format::Pprof, &profile)), expected);
    }

    #[test]
    fn a_comparison_of_shares_nets_to_nothing(own in any_profile(), base in any_profile()) {
        prop_assume!(!own.samples.is_empty() && !base.samples.is_empty());
        prop_assert_eq!(pprof_totals(&compared(Format::Pprof, &own, &base, Measure::Share)), [0, 0]);
        let svg = String::from_utf8(compared(Format::Svg, &own, &base, Measure::Share)).unwrap();
        let folded = String::from_utf8(compared(Format::Folded, &own, &base, Measure::Share)).unwrap();
        let gone = folded.lines().filter_map(|line| line.strip_suffix(" 0"));
        let gone: u64 = gone.map(folded_total).sum();
        prop_assert_eq!(svg_total(&svg), Weight::of(&own).count + gone);
    }
}

/// The timer with a counter, and waits.
fn captured() -> [Profile; 3] {
    let timer = profile(&[("a;main;f", 3), ("a;main;g", 1)]);
    let waits = valued(profile(&[("a;main;read", 2)]), "off-cpu", &[7_500_000]);
    let counter = valued(timer.clone(), "cycles@cpu-clock", &[900, 50]);
    [timer, waits, counter]
}

fn all(format: Format, profiles: &[Profile]) -> Vec<u8> {
    let mut out = Vec::new();
    format
        .write_all(profiles, Default::default(), &mut out)
        .unwrap();
    out
}

#[test]
fn pprof_has_a_column_for_each_event_and_counts_a_sample_once() {
    let mut profiles = captured();
    let pprof = read_pprof(&all(Format::Pprof, &profiles));
    let text = |at: i64| &*pprof.string_table[at as usize];
    let types = pprof
        .sample_type
        .iter()
        .map(|kind| [text(kind.r#type), text(kind.unit)].join("/"));
    assert_eq!(
        Vec::from_iter(types),
        [
            "samples/count",
            "cpu/nanoseconds",
            "cycles@cpu-clock/count",
            "off-cpu/nanoseconds"
        ]
    );
    assert_eq!(text(pprof.default_sample_type), "cpu");
    let rows = pprof.sample.iter().map(|sample| {
        let event = sample.label.iter().find(|label| text(label.key) == "event");
        (text(event.unwrap().str), &sample.value[..])
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("cpu-clock", &[3, 30_000_000, 900, 0][..]),
            ("cpu-clock", &[1, 10_000_000, 50, 0]),
            ("off-cpu", &[2, 0, 0, 7_500_000]),
        ]
    );

    profiles[2].samples.reverse();
    let rows = read_pprof(&all(Format::Pprof, &profiles)).sample;
    let total = |at: usize| rows.iter().map(|row| row.value[at]).sum::<i64>();
    assert_eq!([0, 1, 2, 3].map(total), [6, 40_000_000, 950, 7_500_000]);
}

#[test]
fn one_column_holds_samples_or_the_microseconds_of_waits() {
    let [timer, waits, counter] = captured();
    let shown = |format, profiles: &[Profile]| String::from_utf8(all(format, profiles)).unwrap();
    assert_eq!(
        shown(Format::Folded, &captured()),
        "a;[cpu-clock];main;f 3\na;[cpu-clock];main;g 1\na;[off-cpu];main;read 7500\n"
    );
    assert_eq!(svg_total(&shown(Format::Svg, &captured())), 47_500);
    assert_eq!(
        shown(Format::Folded, &[timer.clone(), counter]),
        "a;main;f 3\na;main;g 1\n"
    );
    let base = valued(waits.clone(), "off-cpu", &[2_000_000]);
    assert_eq!(
        compared(Format::Folded, &waits, &base, Measure::Cores),
        b"a;main;read 2000 7500\n"
    );
    let faults = valued(timer, "page-faults", &[100, 300]);
    assert_eq!(text(Format::Folded, &faults), "a;main;f 1\na;main;g 3\n");
}

#[test]
fn lines_are_in_time_order_across_windows() {
    let mut timer = profile(&[("a\n;main>>f;k:write", 1)]);
    timer.labels[0] = [("comm", "a\n"), ("pid", "7"), ("tid", "8"), ("thread", "t")]
        .into_iter()
        .collect();
    let hit = |millisecond: i64| Hit {
        time: jiff::Timestamp::from_millisecond(millisecond).unwrap(),
        event: "cpu-clock".into(),
        profile: 0,
        stack: StackId(0),
        labels: LabelsId(0),
        thread_labels: (millisecond == 1)
            .then_some(("user", "x"))
            .into_iter()
            .collect(),
        cpu: 2,
        value: 5,
        registers: Vec::from_iter((millisecond == 1).then_some(("di", u64::MAX))),
        counters: Vec::new(),
    };
    let (mut lines, mut out) = (Lines::default(), Vec::new());
    for times in [&[1, 990, 1003][..], &[995, 1001, 1050], &[], &[1040, 3000]] {
        let window = Window {
            profiles: vec![timer.clone()],
            hits: times.iter().copied().map(hit).collect(),
            ..Window::default()
        };
        lines.add(&window, &mut out).unwrap();
        assert!(!out.is_empty());
    }
    lines.finish(&mut out).unwrap();
    let text = String::from_utf8(out).unwrap();
    let common = r#""event":"cpu-clock","pid":7,"tid":8,"comm":"a\n","thread":"t","cpu":2,"value":5,"stack":["main","f","write_[k]"]"#;
    let more = r#""regs":{"di":18446744073709551615},"labels":{"user":"x"}"#;
    let plain = |ms: u64| format!("{{\"time\":{ms}000000,{common}}}\n");
    let rest = [990, 995, 1001, 1003, 1040, 1050, 3000].map(plain).concat();
    assert_eq!(
        text,
        format!("{{\"time\":1000000,{common},{more}}}\n{rest}")
    );
}
