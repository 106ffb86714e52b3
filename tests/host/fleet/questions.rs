//! Every kind of question, asked of a node and of the fleet, on the oldest engine and the newest.

use profiler_tests::{ClickHouse, Daemon, Pprof, Program, grpcurl, run, tool};
use tempfile::TempDir;

use super::{
    HOSTILE, Node, ask, assert_same, assert_same_stacks, json, large, samples, serve, settle,
    work_together,
};
use crate::callers::{ALICE, Host, ROOT, assert_refused};

#[test]
fn debians_server_answers_as_a_node_does() {
    let clickhouse = ClickHouse::start(2);
    let fleet = serve(&clickhouse, 2, &["--cluster", "fleet"]);
    let mut watch = tool("grpcurl");
    watch.args([
        "-plaintext",
        "-H",
        &format!("authorization: Bearer {}", fleet.token()),
    ]);
    let watch = profiler_tests::Process::spawn(
        watch.args([&fleet.address(), "profiler.v1.Profiler/Watch"]),
    );
    let asked = ask_everything(&clickhouse, &fleet);
    profiler_tests::wait_for("a stretch of the fleet to be watched", || {
        watch.stdout().contains("\"parse\"").then_some(())
    });
    let host = Host::of(fleet);
    assert_needs_a_grant_and_captures_nothing(&host);
    host.daemon.stop(profiler_tests::Signal::TERM).success();
    watch.wait().success();
    large::ask_about_copies(&clickhouse, asked, Some(1.0));
}

fn assert_needs_a_grant_and_captures_nothing(fleet: &Host) {
    let top = || fleet.profiler(ALICE, "top", &[]).wait();
    top().assert_fails(1, &["profiler grant"]);
    (fleet.change(ROOT, "grant", &["--user", &ALICE.uid.to_string()])).success();
    assert!(top().success().contains("parse"));
    let refused = fleet.call(ROOT, "Capture", &serde_json::json!({})).wait();
    assert_refused(&refused, "FailedPrecondition", "fleet");
}

#[test]
fn a_further_engine_the_current_one_answers_as_a_node_does() {
    let clickhouse = ClickHouse::start_current();
    let fleet = serve(&clickhouse, 1, &["--cluster", "fleet", "--retention", "2d"]);
    let asked = ask_everything(&clickhouse, &fleet);
    drop(fleet);
    large::ask_about_copies(&clickhouse, asked, None);

    let tables = || clickhouse.sql(0, "SHOW CREATE TABLE profiler.stacks_local");
    let day = |days: u64| format!("toIntervalSecond({})", days * 86_400);
    assert!(tables().contains("CODEC(ZSTD(3))") && tables().contains(&day(3)));
    let before = clickhouse.sql(0, "SELECT count() FROM system.mutations");
    drop(serve(
        &clickhouse,
        1,
        &["--cluster", "fleet", "--retention", "2d"],
    ));
    assert_eq!(
        clickhouse.sql(0, "SELECT count() FROM system.mutations"),
        before
    );
    drop(serve(&clickhouse, 1, &["--cluster", "fleet"]));
    assert!(tables().contains(&day(3)));
    drop(serve(
        &clickhouse,
        1,
        &["--cluster=fleet", "--retention=30d"],
    ));
    assert!(tables().contains(&day(31)));
}

/// Returns its two nodes, and the time up to which it has asked.
fn ask_everything(clickhouse: &ClickHouse, fleet: &Daemon) -> ([Node; 2], String) {
    let (shop, team) = (Program::build("shop"), format!("team={HOSTILE}"));
    let canary = Node::start("a", &clickhouse.url(0), &["-F", "499", "--label", &team]);
    let events = ["-F", "499", "-e", "off-cpu", "--counters", "page-faults"];
    let other = Node::start("e", &clickhouse.url(0), &events);
    work_together(&shop, [&canary, &other], ["rendering", "parsing"]);
    for id in ["11111111", "22222222"] {
        let flags = ["-O2", "-s", &format!("-Wl,--build-id=0x{id}"), "chain.c"];
        let stripped = Program::compile("stripped", "gcc", &flags);
        let _running = canary.daemon.spawn(&stripped.command(&["600"]));
        let focus = format!("--focus=stripped@{id}+0x");
        profiler_tests::wait_for("the build to be known", || {
            canary.daemon.wait_for_windows(1);
            (samples(&canary.daemon.top(&[&focus])) > 0).then_some(())
        });
    }
    let until = &settle(&[&canary, &other]);

    assert_same_stacks(fleet, &canary, until);
    let top = assert_same(fleet, &canary, &["top", "-n0"], until);
    assert!(top.to_string().contains("stripped@11111111+0x"), "{top}");
    let all = samples(&top);

    // A moment stands for its window.
    let moment = until.parse::<jiff::Timestamp>().unwrap() - std::time::Duration::from_nanos(1);
    let moment = [
        "--since",
        &moment.to_string(),
        "--until",
        until,
        "--where=node=a",
    ];
    let [own, fleets] = [&canary.daemon, fleet].map(|d| d.top(&moment)["summary"].take());
    for field in ["range", "total", "sampled_seconds"] {
        assert_eq!(fleets[field], own[field]);
    }
    assert_same(
        fleet,
        &canary,
        &["top", "--by=team", "--where", &team],
        until,
    );
    assert_same(
        fleet,
        &canary,
        &["timeline", "--by=comm", "--step=2s"],
        until,
    );
    for filters in [
        // Unicode classes and `\d` are where the server's own patterns would differ.
        &["--where", r"comm=~(?i)\p{Latin}+", "--where=comm!=dd"][..],
        &[
            "--where",
            r"comm!~<b>.*",
            "--where",
            r"pid=~\d+",
            "--where=absent=",
        ],
        &["--focus", r"_\[k\]$"],
        &["--focus=stripped@22222222+0x"],
        &["--focus=^serve$", "--ignore=^copy$|'"],
        &[
            "--focus=^serve$",
            "--focus=^copy$",
            "--ignore=^absent$",
            "--ignore=_[k]",
        ],
    ] {
        let some = samples(&assert_same(
            fleet,
            &canary,
            &[&["top", "-n0"], filters].concat(),
            until,
        ));
        assert!(0 < some && some < all, "{filters:?}: {some} of {all}");
    }
    assert_same(
        fleet,
        &canary,
        &["timeline", "--focus=render", "--step=1s"],
        until,
    );
    assert_eq!(
        samples(&assert_same(
            fleet,
            &canary,
            &["top", "--focus", "'; DROP TABLE profiler.windows; --"],
            until
        )),
        0
    );
    let nobody = run(&mut ask(fleet, &["top", "--where=node=nobody"], until));
    assert!((nobody.stdout + &nobody.stderr).contains("Values of node that have samples"));

    // With positions, inlined functions and all labels, as pprof reads them.
    let folder = TempDir::new().unwrap();
    let [own, fleets] = [&canary.daemon, fleet].map(|daemon| {
        let file = folder.path().join("profile.pb.gz");
        run(ask(daemon, &["export", "--where=node=a"], until)
            .args(["-o".as_ref(), file.as_os_str()]))
        .success();
        let profile = Pprof::read(&file);
        let mut lines = Vec::from_iter(profile.samples.iter().map(|s| format!("{s:?}")));
        lines.extend(
            profile
                .locations
                .iter()
                .map(|location| format!("{location:?}")),
        );
        lines.sort();
        (profile.period, lines)
    });
    assert_eq!(fleets, own);
    let url = fleet.url(&format!(
        "/debug/pprof/profile?until={until}&where=node%3Da"
    ));
    assert_eq!(Pprof::read(url).total(), all);
    let request = format!(r#"{{"selection": {{"until": "{until}", "where": ["node=a"]}}}}"#);
    let [own, fleets] = [&canary.daemon, fleet].map(|d| grpcurl(d, "Labels", &request).json());
    assert_eq!(fleets["labels"], own["labels"]);
    for route in [
        "/",
        "/page/profile",
        "/page/labels",
        "/page/timeline?by=node",
    ] {
        let page = run(tool("curl").args(["-sf", &fleet.url(route)])).success();
        assert!(
            route == "/" || page.contains("shop") || page.contains("\"e\""),
            "{page}"
        );
    }

    // Once a later window has arrived, so has every event of those before.
    settle(&[&other]);
    for question in [
        &["top", "--stacks", "--event=off-cpu"][..],
        &["timeline", "--step=2s", "--event=off-cpu"],
        &["top", "--counters=page-faults"],
    ] {
        assert!(samples(&assert_same(fleet, &other, question, until)) > 0);
    }
    run(&mut ask(fleet, &["top", "--event=wall"], until)).assert_fails(2, &["wall", "off-cpu"]);
    let next_hour = fleet.url("/debug/pprof/profile?seconds=3600&event=wall");
    let refusal = run(tool("curl").args(["-s", &next_hour])).success();
    assert!(refusal.contains("is not recorded"), "{refusal}");

    let rest = team.replacen('=', "!=", 1);
    let diff = json(
        fleet,
        &[
            "diff",
            "--where=comm=shop",
            "--where",
            &team,
            "--base-where",
            &rest,
        ],
        until,
    );
    assert_eq!(diff["functions"][0]["name"], "render");

    let recipes = include_str!("../../../docs/reference/clickhouse.md")
        .split("```sql\n")
        .skip(2);
    for recipe in recipes.map(|text| text.split_once("```").unwrap().0) {
        assert!(clickhouse.sql(0, recipe).contains('\t'), "{recipe}");
    }

    // Both nodes run one program, so they give its stacks and frames the same ids.
    for column in ["row_stack", "row_leaf"] {
        let shared = format!(
            "SELECT count() FROM (SELECT arrayJoin(arrayJoin({column})) AS shared \
             FROM profiler.windows GROUP BY shared HAVING uniqExact(node) > 1 AND shared > 1)"
        );
        assert!(clickhouse.number(0, &shared) > 0, "{column}");
    }
    let mains =
        "SELECT uniqExact(id) FROM profiler.frames WHERE names = ['serve'] AND id = function";
    assert_eq!(clickhouse.number(0, mains), 1);

    ([canary, other], until.clone())
}
