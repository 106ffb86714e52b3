//! A selection too large to be read in full: one node's windows under many names, as the first
//! release would have stored them. Each name draws its own samples for the tiers.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use profiler_tests::{ClickHouse, Daemon, Fault, Proxy, Signal, run, wait_for};
use serde_json::Value;

use super::{Node, ask, json, samples};

/// Past this many rows, an exact answer picks the hot stacks first.
const MANY_ROWS: u64 = 3_000_000;
/// With more nodes than this, totals come from the sums.
const FEW_NODES: u64 = 50;

/// Copies lie this far back, in minutes that no node is still sending.
const EARLIER: Duration = Duration::from_mins(3);

/// Stores copies, named with a number after `name`, until they have so many rows. Returns how many.
fn copy(
    clickhouse: &ClickHouse,
    name: &str,
    (node, event): (&Node, &str),
    rows: u64,
    until: Timestamp,
) -> u64 {
    let mut from = format!(
        "FROM profiler.windows FINAL WHERE node = '{}' AND event = '{event}' AND recorded > 0 \
         AND start < {}",
        node.name,
        until.as_nanosecond()
    );
    // Windows of waits are so unlike each other that the margin of several could be anything.
    if event == "off-cpu" {
        let largest = format!("SELECT argMax(id, arraySum(set_rows)) {from}");
        from += &format!(" AND id = {}", clickhouse.sql(0, &largest));
    }
    let each = clickhouse.number(0, &format!("SELECT sum(arraySum(set_rows)) {from}"));
    let copies = (rows / each).max(FEW_NODES.min(rows)) + 1;
    let kept = columns(
        clickhouse,
        "windows",
        "'node', 'time', 'start', 'version', 'tiered', 'received', 'precedence'",
    );
    clickhouse.sql(0, &format!(
        "INSERT INTO profiler.windows_local (node, start, time, day, {kept}) \
         SELECT concat('{name}', toString(arrayJoin(range({copies})))), toUInt64(start - {}) AS moved, \
         toDateTime(intDiv(moved, 1000000000)), toDate(intDiv(moved, 86400000000000)), {kept} {from}",
        EARLIER.as_nanos()
    ));
    copies
}

/// All of a table's but `day` and these.
fn columns(clickhouse: &ClickHouse, table: &str, others: &str) -> String {
    let sql = format!(
        "SELECT name FROM system.columns WHERE database = 'profiler' AND table = '{table}' \
         AND name NOT IN ('day', {others})"
    );
    clickhouse.sql(0, &sql).replace('\n', ", ")
}

/// The nodes go on pushing. The second records waits. Without a `margin`, `serve` has its default.
pub fn ask_about_copies(
    clickhouse: &ClickHouse,
    ([canary, waiting], until): ([Node; 2], String),
    margin: Option<f64>,
) {
    let (canary, waiting, until) = (&canary, &waiting, &*until);
    let flag = margin.map(|points| format!("--margin={points}%"));
    let settings = ["--clickhouse", &clickhouse.url(0), "--cluster=fleet"];
    let settings = Vec::from_iter(settings.into_iter().chain(flag.as_deref()));
    let margin = margin.unwrap_or(0.2);
    let estimated_rows = (8.0 * (100.0 / margin).powi(2)).round() as u64;
    // In case the copies lie before midnight.
    for table in ["frames", "stacks"] {
        let kept = columns(clickhouse, table, "''");
        let select = format!("SELECT day - 1, {kept} FROM profiler.{table}");
        clickhouse.sql(
            0,
            &format!("INSERT INTO profiler.{table}_local (day, {kept}) {select}"),
        );
    }
    let end: Timestamp = until.parse().unwrap();
    let copies = copy(
        clickhouse,
        "copy",
        (canary, "cpu-clock"),
        estimated_rows * 3 / 2,
        end,
    );
    copy(
        clickhouse,
        "copy",
        (waiting, "off-cpu"),
        estimated_rows,
        end,
    );

    // The migration is killed when it has stored tiers, and not yet heard so.
    let proxy = Proxy::start(clickhouse.port(0));
    proxy.arm(Fault::HoldAnswer, "profiler%2Etiers");
    let fleet = Daemon::serve(&[&["--clickhouse", &proxy.url], &settings[2..]].concat());
    proxy.wait_for_faults(1);
    let drawn = "SELECT count() FROM profiler.tiers WHERE node LIKE 'copy%'";
    assert!(clickhouse.number(0, drawn) > 0 && !is_summarized(clickhouse, end - EARLIER));
    let fleet = fleet.restart(Signal::KILL, &settings);
    wait_for_summaries(clickhouse, end - EARLIER);

    let questions = Questions {
        fleet: &fleet,
        until,
        margin,
    };
    questions.assert_estimates("cpu-clock");
    questions.assert_estimates("off-cpu");
    questions.assert_exact(canary, copies);
    questions.assert_sums_are_exact();
    questions.assert_patterns_are_estimated(canary, copies);

    // A window that comes late counts at once.
    let before = samples(&json(&fleet, &["top"], until));
    copy(clickhouse, "late", (canary, "cpu-clock"), 0, end);
    let late = samples(&json(&fleet, &["top", "--where=node=late0"], until));
    assert!(late > 0);
    assert_eq!(
        samples(&json(&fleet, &["top"], until)),
        before + late,
        "{late}"
    );

    let more = copy(clickhouse, "copy-", (canary, "cpu-clock"), MANY_ROWS, end);
    questions.assert_exact(canary, copies + more);
}

/// Of every minute up to that of `until`.
pub fn wait_for_summaries(clickhouse: &ClickHouse, until: Timestamp) {
    wait_for("the minutes to be summarized", || {
        is_summarized(clickhouse, until).then_some(())
    });
}

fn is_summarized(clickhouse: &ClickHouse, until: Timestamp) -> bool {
    let last = until.as_second() / 60;
    let of = |value: &str, table: &str, minute: &str| {
        let sql = format!(
            "SELECT {minute} AS m, {value} FROM profiler.{table} WHERE m <= {last} GROUP BY m ORDER BY m"
        );
        clickhouse.sql(0, &sql)
    };
    let stamps = of("max(stamp)", "sums", "intDiv(toUInt32(time), 60)");
    !stamps.is_empty() && stamps == of("sum(arrivals)", "arrivals", "minute")
}

struct Questions<'a> {
    fleet: &'a Daemon,
    until: &'a str,
    margin: f64,
}

impl Questions<'_> {
    /// The node's own answer, and the fleet's for its copies.
    fn both(&self, node: &Node, args: &[&str]) -> [Value; 2] {
        [
            (&node.daemon, "--where=node!="),
            (self.fleet, "--where=node=~copy.*"),
        ]
        .map(|(daemon, nodes)| json(daemon, &[args, &[nodes]].concat(), self.until))
    }

    fn assert_estimates(&self, event: &str) {
        let question = ["top", "-n0", "--where=node=~copy.*", "--event", event];
        let [estimate, exact] = [&[][..], &["--exact"]]
            .map(|flag| json(self.fleet, &[&question, flag].concat(), self.until));
        assert_eq!(estimate["summary"]["total"], exact["summary"]["total"]);
        assert!(
            (self.margin / 4.0..=self.margin).contains(&margin(&estimate)),
            "{}",
            estimate["summary"]
        );
        assert_shares_within_margin(&exact, &estimate);
    }

    fn assert_exact(&self, node: &Node, copies: u64) {
        let times = |amount: &Value| amount["samples"].as_u64().unwrap() * copies;
        let [own, all] = self.both(node, &["top", "-n0", "--exact"]);
        let functions = by_name(&all);
        for (name, own) in by_name(&own) {
            for kind in ["self", "total"] {
                assert_eq!(functions[name][kind]["samples"], times(&own[kind]), "{own}");
            }
        }

        let [own, all] = self.both(node, &["top", "--stacks", "-n2", "--exact"]);
        assert_eq!((samples(&all), margin(&all)), (samples(&own) * copies, 0.0));
        let [hottest, own] = [&all, &own].map(|answer| &answer["stacks"][0]);
        assert_eq!(hottest["frames"], own["frames"]);
        assert_eq!(hottest["amount"]["samples"], times(&own["amount"]));
        let listed = all["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stack| &stack["amount"]);
        let parts = listed
            .chain([&all["rest"]])
            .map(|amount| amount["samples"].as_u64().unwrap());
        assert_eq!(parts.sum::<u64>(), samples(&all));
    }

    /// With no condition on nodes, these come from the sums.
    fn assert_sums_are_exact(&self) {
        for question in [
            &["top", "--by=service"][..],
            &["top", "--by=comm", "--where=service=~sho.*"],
            &["timeline", "--by=comm", "--step=2s"],
        ] {
            let [summed, exact] = [&[][..], &["--exact"]].map(|flag| {
                let mut answer = json(self.fleet, &[question, flag].concat(), self.until);
                let seconds = answer["summary"]["sampled_seconds"].as_f64().unwrap();
                drop_rates(&mut answer);
                (seconds, answer)
            });
            assert_eq!(summed.1, exact.1, "{question:?}");
            assert!(
                (summed.0 / exact.0 - 1.0).abs() < 0.01,
                "{} {}",
                summed.0,
                exact.0
            );
        }
        let table = run(&mut ask(self.fleet, &["top"], self.until)).success();
        assert!(
            table.contains("This is an estimate") && table.contains("--exact"),
            "{table}"
        );
        let keys = run(&mut ask(self.fleet, &["top", "--by=absent"], self.until)).success();
        assert!(
            keys.contains("node, pid") && keys.contains("team"),
            "{keys}"
        );
    }

    fn assert_patterns_are_estimated(&self, node: &Node, copies: u64) {
        let [own, all] = self.both(node, &["top", "-n0", "--focus=^turn_a$", "--ignore=^rand"]);
        assert_shares_within_margin(&own, &all);
        let error = value(&all) as f64 / (value(&own) * copies) as f64 - 1.0;
        assert!(
            100.0 * error.abs() < 6.0 * margin(&all),
            "{error} {}",
            all["summary"]
        );
        let [_, timeline] = self.both(node, &["timeline", "--focus=^turn_a$", "--ignore=^rand"]);
        let steps = timeline["steps"].as_array().unwrap().iter();
        let in_steps = steps.map(|step| step["total"]["value"].as_u64().unwrap());
        assert_eq!(in_steps.sum::<u64>(), value(&all));

        // Copies do not differ, so all that a comparison finds is what the estimate adds.
        let sides = ["--where=node=~copy.*", "--base-where=node=a"];
        let diff = json(
            self.fleet,
            &[&["diff", "-n0"], &sides[..]].concat(),
            self.until,
        );
        let changes = diff["functions"].as_array().unwrap();
        assert!(changes.iter().any(|it| it["change"] != 0.0));
        assert!(
            changes.iter().all(|it| it["within_noise"] == true),
            "{diff}"
        );
    }
}

fn value(answer: &Value) -> u64 {
    answer["summary"]["total"]["value"].as_u64().unwrap()
}

fn margin(answer: &Value) -> f64 {
    answer["summary"]["margin_percent"].as_f64().unwrap()
}

fn by_name(answer: &Value) -> HashMap<&str, &Value> {
    let functions = answer["functions"].as_array().unwrap().iter();
    functions
        .map(|it| (it["name"].as_str().unwrap(), it))
        .collect()
}

/// The margin is two standard errors of a share of one half. No share may be off by six of its own.
#[track_caller]
fn assert_shares_within_margin(exact: &Value, estimate: &Value) {
    let (margin, estimated) = (margin(estimate), by_name(estimate));
    assert!(margin > 0.0);
    for (name, function) in by_name(exact) {
        for kind in ["self", "total"] {
            let percent = |function: &Value| function[kind]["percent"].as_f64().unwrap();
            let (share, found) = (
                percent(function) / 100.0,
                estimated.get(name).map_or(0.0, |it| percent(it)),
            );
            let error = margin / 1.96 * (4.0 * share * (1.0 - share)).max(0.0).sqrt();
            assert!(
                (found - 100.0 * share).abs() <= 6.0 * error + margin / 50.0,
                "{found} {function}"
            );
        }
    }
}

/// They depend on the time sampled, which the sums know to within the milliseconds between nodes.
fn drop_rates(answer: &mut Value) {
    match answer {
        Value::Array(items) => items.iter_mut().for_each(drop_rates),
        Value::Object(fields) => {
            let rates = [
                "cores",
                "per_second",
                "sampled_seconds",
                "peak",
                "peak_seconds",
            ];
            fields.retain(|name, _| !rates.contains(&&**name));
            fields.values_mut().for_each(drop_rates);
        }
        _ => {}
    }
}
