//! What the first release stored, on a node and in ClickHouse. The README beside the fixture says
//! how it was made.

use std::fs;
use std::path::{Path, PathBuf};

use profiler_tests::{ClickHouse, Daemon, run, tool};
use tempfile::TempDir;

use super::large::wait_for_summaries;
use super::{Node, assert_same_stacks, json, samples, serve, settle};

/// Just after the fixture's last window.
const UNTIL: &str = "2026-12-31T07:23:16Z";
/// Keeps the fixture's windows, whatever the date.
const RETENTION: &str = "--retention=10000d";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../profiler-daemon/fixtures/fleet-v1")
        .join(name)
}

#[track_caller]
fn assert_exports(daemon: &Daemon, expected: &str) {
    let export = ["export", "-o-", "--where=comm=~shop|<b>bold"];
    let found = run(&mut super::ask(daemon, &export, UNTIL)).success();
    assert_eq!(found, fs::read_to_string(fixture(expected)).unwrap());
}

#[test]
fn its_tables_and_history_are_read_whole_and_its_backlog_is_delivered() {
    for (clickhouse, tables, settings) in [
        (ClickHouse::start(1), "tables-18.16.sql", &[RETENTION][..]),
        // These tables have their retention as a TTL.
        (ClickHouse::start_current(), "tables-26.11.sql", &[]),
    ] {
        clickhouse.sql(0, "CREATE DATABASE profiler");
        for file in [tables, "rows.sql"] {
            for statement in fs::read_to_string(fixture(file)).unwrap().lines() {
                clickhouse.sql(0, statement);
            }
        }
        let columns = "SELECT table, name, type FROM system.columns WHERE database = 'profiler'";
        let before = clickhouse.sql(0, columns);
        let fleet = serve(&clickhouse, 1, settings);
        // Nodes of the first release write to all of them.
        let after = clickhouse.sql(0, columns);
        assert!(
            before
                .lines()
                .all(|column| after.lines().any(|it| it == column))
        );
        wait_for_summaries(&clickhouse, UNTIL.parse().unwrap());
        let summed = "SELECT sum(arraySum(set_count)) FROM profiler.sums FINAL";
        assert_eq!(clickhouse.number(0, summed), 73);
        let drawn =
            "SELECT count() FROM profiler.tiers WHERE notEmpty(frames) AND NOT has(frames, 0)";
        assert!((1..73).contains(&clickhouse.number(0, drawn)));
        assert_exports(&fleet, "fleet.folded");
        assert_eq!(samples(&json(&fleet, &["top"], UNTIL)), 73);

        // The node's cursor was written for a server on another port.
        let data = TempDir::new().unwrap();
        run(tool("cp").arg("-r").arg(fixture("node/.")).arg(data.path())).success();
        let data_dir = format!("--data-dir={}", data.path().display());
        let node = Node::start("old", &clickhouse.url(0), &[&data_dir]);
        assert_exports(&node.daemon, "node.folded");
        settle(&[&node]);
        assert_exports(&fleet, "node.folded");
        assert_same_stacks(&fleet, &node, UNTIL);
    }
}
