//! Making, extending and pruning the tables, and what a node does when they will not take a window.

use profiler_tests::{ClickHouse, Program, profiler, run, wait_for};
use tempfile::TempDir;

use super::{Node, assert_same_stacks, serve, settle};

#[test]
fn nodes_and_servers_of_other_releases_work_together() {
    let clickhouse = ClickHouse::start(1);
    let sql = |statement: &str| clickhouse.sql(0, statement);
    let node = Node::start("a", &clickhouse.url(0), &["-F", "499"]);
    node.work(&Program::build("shop"), "parsing");
    let complains = |words: &str| {
        wait_for(&format!("the complaint {words:?}"), || {
            node.pushing()["error"]
                .as_str()?
                .contains(words)
                .then_some(())
        })
    };
    complains("`profiler serve` makes them");

    // An older release lacks a column, and a newer one has added some.
    drop(serve(&clickhouse, 1, &[]));
    sql("ALTER TABLE profiler.windows DROP COLUMN pod");
    sql("ALTER TABLE profiler.frames ADD COLUMN language String");
    sql("INSERT INTO profiler.versions VALUES (4)");
    sql(
        "INSERT INTO profiler.stacks (day, path, id) VALUES (today() - 3, 2, 2), (today() - 1, 3, 3)",
    );
    let fleet = serve(&clickhouse, 1, &["--retention", "36h"]);
    assert_eq!(fleet.status()["fleet"]["schema_version"], 4);
    assert_eq!(sql("SELECT id FROM profiler.stacks WHERE id < 9"), "3");
    assert_same_stacks(&fleet, &node, &settle(&[&node]));
    assert_eq!(node.pushing()["rejected_windows"], 0);

    // A check that the next windows fail.
    sql("ALTER TABLE profiler.windows ADD COLUMN vetoed UInt8 DEFAULT toUInt8(node)");
    complains("rejected");
    sql("ALTER TABLE profiler.windows DROP COLUMN vetoed");
    settle(&[&node]);
    let pushing = node.pushing();
    assert!(pushing["rejected_windows"].as_u64() > Some(0) && pushing["error"] == "");

    let folder = TempDir::new().unwrap();
    let refused = |args: &[&str]| {
        let mut serve = profiler();
        // As if it were meant for a `run`. It is no reason to refuse, and hides none.
        serve
            .env("PROFILER_MAX_DISK", "2GiB")
            .args(["serve", "--listen=127.0.0.1:0", "--data-dir"])
            .arg(folder.path());
        run(serve
            .arg("--socket")
            .arg(folder.path().join("socket"))
            .args(args))
    };
    let url = &format!("--clickhouse={}", clickhouse.url(0));
    refused(&["--cluster=fleet"]).assert_fails(2, &["cluster", "--clickhouse"]);
    refused(&["--margin=1%"]).assert_fails(2, &["margin", "--clickhouse"]);
    refused(&[url, "--margin=0.2"]).assert_fails(2, &["margin", "0.1% to 2%"]);
    refused(&[url, "--max-disk=1GiB"]).assert_fails(2, &["max-disk", "--retention"]);
    let config = folder.path().join("serve.toml");
    std::fs::write(&config, "max-disk = '1GiB'").unwrap();
    refused(&[url, &format!("--config={}", config.display())])
        .assert_fails(2, &["max-disk", "--retention"]);
    refused(&[url, "--cluster=a`b"]).assert_fails(2, &["cluster"]);
    refused(&[url, "--cluster=other"]).assert_fails(1, &["no cluster \"other\"", "fleet"]);
    refused(&[url, "--cluster=fleet"]).assert_fails(1, &["without --cluster"]);
}

#[test]
fn the_stored_retention_stays_until_another_is_given() {
    let clickhouse = ClickHouse::start(1);
    let sql = |statement: &str| clickhouse.sql(0, statement);
    let days_after = |settings: &[&str]| {
        drop(serve(&clickhouse, 1, settings));
        sql("SELECT id FROM profiler.windows ORDER BY id").replace('\n', " ")
    };
    let add = |days: u32| {
        sql(&format!(
            "INSERT INTO profiler.windows (day, id) VALUES (today() - {days}, {days})"
        ))
    };
    days_after(&["--retention=90d"]);
    for days in [20, 60, 100] {
        add(days);
    }
    assert_eq!(days_after(&[]), "20 60");

    // Tables that have no stored setting, and are older than the default allows.
    sql("DROP TABLE profiler.retention");
    let problems = serve(&clickhouse, 1, &[]).status()["history"]["problems"].to_string();
    assert!(problems.contains("--retention"), "{problems}");
    assert_eq!(days_after(&[]), "20 60");
    assert_eq!(days_after(&["--retention=40d"]), "20");

    sql("DROP DATABASE profiler");
    days_after(&[]);
    assert_eq!(sql("SELECT seconds / 86400 FROM profiler.retention"), "30");
}

#[test]
fn tables_that_have_gone_are_made_again_and_get_whole_stacks() {
    let clickhouse = ClickHouse::start(1);
    let fleet = serve(&clickhouse, 1, &["--retention=90d"]);
    let (node, shop) = (
        Node::start("a", &clickhouse.url(0), &["-F", "199"]),
        Program::build("shop"),
    );
    let _busy = node.daemon.spawn(&shop.command(&["steady", "600"]));
    node.daemon.wait_for_function("parse");
    settle(&[&node]);

    clickhouse.sql(0, "DROP DATABASE profiler");
    let since = jiff::Timestamp::now().to_string();
    node.daemon.wait_for_windows(2);
    wait_for("the program to be sampled again", || {
        let later = node.daemon.export(&["--since", &since]);
        (later.count(|stack| stack.has("parse")) > 0).then_some(())
    });
    let until = settle(&[&node]);
    let selection = ["--since", &since, "--until", &until, "--where=comm=steady"];
    let [own, fleets] = [&node.daemon, &fleet]
        .map(|daemon| run(daemon.client("export").arg("-o-").args(selection)).success());
    assert!(own.contains(";parse"), "{own}");
    assert_eq!(fleets, own);
    wait_for("the problem to pass", || {
        fleet.status()["history"]["problems"][0]
            .is_null()
            .then_some(())
    });
    assert_eq!(
        clickhouse.sql(0, "SELECT seconds / 86400 FROM profiler.retention"),
        "90"
    );
}
