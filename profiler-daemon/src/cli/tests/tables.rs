//! What the commands print.

use std::io::Write;

use clap::Parser;

use crate::cli::exit::BadSetting;
use crate::cli::{Cli, dispatch, status, table, timeline, top};
use crate::query::Limit;
use crate::query::synthetic::{HOSTILE, losing, profile, profile_of, valued};
use crate::server::tests::queries::with_history;
use crate::server::tests::{Running, ago};
use crate::server::wire;

fn shown(print: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    print(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_recording_is_summed_up_with_its_losses() {
    let recorded = losing(profile(&[("a;main;f", 750), ("a;main;g", 250)]), 3);
    let expected = "\
1000 samples in 10.0 s, 1.000 cores
Lost samples: 3 (map_full 3), beside 1000 recorded

   SELF    CORES    TOTAL    CORES  FUNCTION
 75.00%    0.750   75.00%    0.750  f
 25.00%    0.250                    (2 more)
";
    let sources = wire::hot_functions_of(&[recorded], Limit::rows(1));
    assert_eq!(shown(|out| table::results(&sources, out)), expected);
}

#[test]
fn a_table_with_an_unnamed_function_says_how_to_name_it() {
    for (stack, says) in [
        ("a;db+0x5d2c90", true),
        ("a;[vdso]+0x7a0;operator+0xz", false),
    ] {
        let sources = wire::hot_functions_of(&[profile(&[(stack, 1)])], Limit::rows(5));
        let table = shown(|out| table::results(&sources, out));
        assert_eq!(table.contains("--debuginfod"), says, "{table}");
    }
}

#[tokio::test]
async fn no_table_passes_a_control_character_to_the_terminal() {
    let mut running = Running::start().await;
    running.seal(ago(1000), profile(&[("a;f", 1)]));
    running.seal(ago(20), profile_of(HOSTILE.map(|name| (name, [name], 9))));
    let mut api = running.local().await;
    let functions = api
        .hot_functions(wire::HotFunctionsRequest::default())
        .await
        .unwrap();
    let stacks = api
        .hot_stacks(wire::HotStacksRequest::default())
        .await
        .unwrap();
    let labels = api.labels(wire::LabelsRequest::default()).await.unwrap();
    let changes = api.diff(wire::DiffRequest::default()).await.unwrap();
    let by_comm = wire::TimelineRequest {
        by: "comm".into(),
        ..Default::default()
    };
    let steps = api.timeline(by_comm).await.unwrap();
    let mut state = api
        .status(wire::StatusRequest {})
        .await
        .unwrap()
        .into_inner();
    state.warnings = HOSTILE.map(str::to_owned).into();
    for table in [
        shown(|out| top::functions(functions.get_ref(), out)),
        shown(|out| top::stacks(stacks.get_ref(), out)),
        shown(|out| top::labels(labels.get_ref(), out)),
        shown(|out| table::changes(changes.get_ref(), out)),
        shown(|out| timeline::bars(steps.get_ref(), out)),
        shown(|out| status::report(&state, out)),
    ] {
        assert!(table.contains(r"\u{1b}[2J"), "{table}");
        assert!(
            !table.contains(|c: char| c.is_control() && c != '\n'),
            "{table}"
        );
    }
}

#[tokio::test]
async fn a_timeline_draws_bars_to_scale_and_shows_gaps() {
    let running = with_history().await;
    let request = wire::TimelineRequest {
        by: "comm".into(),
        ..Default::default()
    };
    let answer = running.local().await.timeline(request).await.unwrap();
    let table = shown(|out| timeline::bars(answer.get_ref(), out));
    let first = format!("0.100  {}==\n(not sampled)\n", "#".repeat(22));
    let second = format!("0.207  {}..  (7 lost)\n\n#  db\n=  web\n", "#".repeat(48));
    assert!(
        table.contains(&first) && table.ends_with(&second),
        "{table}"
    );
}

#[test]
fn each_source_has_a_table_in_its_own_unit_with_its_counters() {
    let timer = profile(&[("a;f", 750), ("a;g", 250)]);
    let mut faults = valued(profile(&[("a;h", 2)]), "page-faults", &[50]);
    faults.header.ledger.multiplexed = 2;
    let profiles = [
        timer.clone(),
        faults,
        valued(
            profile(&[("a;read;k:schedule", 2)]),
            "off-cpu",
            &[25_000_000_000],
        ),
        valued(timer.clone(), "instructions@cpu-clock", &[6000, 10]),
        valued(timer.clone(), "cycles@cpu-clock", &[4000, 0]),
        valued(timer, "cache-misses@cpu-clock", &[3, 1]),
    ];
    let expected = "\
cpu-clock: 1000 samples in 10.0 s, 1.000 cores

   SELF    CORES    TOTAL    CORES    INSTRUCTIONS          CYCLES    CACHE-MISSES     IPC  CACHE-MISSES/1000 INSTR  FUNCTION
 75.00%    0.750   75.00%    0.750            6000            4000               3    1.50                     0.50  f
 25.00%    0.250   25.00%    0.250              10               0               1       -                   100.00  g

page-faults: 2 samples in 10.0 s, 50 events, 5.0 a second
Counters were multiplexed: the values of 2 samples are scaled by enabled over running time

   SELF          COUNT    TOTAL          COUNT  FUNCTION
100.00%             50  100.00%             50  h

off-cpu: 2 samples in 10.0 s, 2.500 threads
Self includes the kernel's frames below a function.

   SELF  THREADS    TOTAL  THREADS  FUNCTION
100.00%    2.500  100.00%    2.500  read
  0.00%    0.000  100.00%    2.500  schedule_[k]
";
    let answers = wire::hot_functions_of(&profiles, Limit::rows(5));
    assert_eq!(shown(|out| table::results(&answers, out)), expected);
}

#[tokio::test]
async fn history_answers_for_its_events_and_counters_and_names_them() {
    let mut running = Running::start().await;
    let timer = profile(&[("a;f", 4)]);
    for event in ["page-faults", "instructions@cpu-clock"] {
        running.seal(ago(20), valued(timer.clone(), event, &[600]));
    }
    running.seal(ago(20), timer);
    let mut api = running.local().await;
    let mut top = async |event: &str, counters: &[&str]| {
        let request = wire::HotFunctionsRequest {
            selection: Some(wire::Selection {
                event: event.into(),
                ..Default::default()
            }),
            counters: counters.iter().map(|&name| name.into()).collect(),
            ..Default::default()
        };
        api.hot_functions(request)
            .await
            .map(tonic::Response::into_inner)
    };
    let plain = serde_json::to_string(&top("", &[]).await.unwrap()).unwrap();
    assert!(
        !plain.contains("counters") && !plain.contains("ratios"),
        "{plain}"
    );
    let counted = top("", &["instructions"])
        .await
        .unwrap()
        .functions
        .remove(0);
    assert_eq!(
        (
            counted.counters["instructions"],
            counted.ratios["instructions_per_sample"]
        ),
        (600, 150.0)
    );
    let faults = top("page-faults", &[]).await.unwrap().summary.unwrap();
    let total = faults.total.unwrap();
    assert_eq!(
        (&*faults.unit, total.value, total.per_second, total.cores),
        ("count", 600, 60.0, 0.0)
    );
    for (refused, known) in [
        (
            top("cycles", &[]).await,
            "has cpu-clock, instructions@cpu-clock, page-faults",
        ),
        (top("", &["cycles"]).await, "has instructions"),
    ] {
        let refused = refused.unwrap_err();
        assert_eq!(refused.code(), tonic::Code::InvalidArgument);
        assert!(
            refused.message().contains("\"cycles\"") && refused.message().ends_with(known),
            "{refused}"
        );
    }
    for command in ["export", "diff"] {
        let file = running.dir.path().join("a.jsonl");
        let line = ["profiler", command, "-o", file.to_str().unwrap()];
        let refused = dispatch(
            Cli::try_parse_from(line).unwrap().command,
            &Default::default(),
        )
        .unwrap_err();
        assert!(refused.is::<BadSetting>() && refused.to_string().contains("profiler record"));
    }
}
