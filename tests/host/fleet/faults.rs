//! Pushing and asking while things break.

use profiler_tests::{ClickHouse, Fault, Program, Proxy, Signal, promtool, run, tool, wait_for};

use super::{Node, ask, assert_same_stacks, json, samples, serve, settle, work_together};

const WINDOWS: &str = "profiler%2Ewindows";

#[test]
fn three_nodes_lose_nothing_and_count_nothing_twice() {
    let mut clickhouse = ClickHouse::start(2);
    let fleet = serve(&clickhouse, 2, &["--cluster", "fleet"]);
    // Duplicates must stay on disk, for queries to drop.
    let stop_merges = |clickhouse: &ClickHouse, shard| clickhouse.sql(shard, "SYSTEM STOP MERGES");
    let proxies = [(); 3].map(|()| Proxy::start(clickhouse.port(0)));
    let shop = Program::build("shop");
    // These names fall on both shards.
    let [a, b, c] = [("a", 0, "199"), ("b", 1, "307"), ("e", 2, "499")]
        .map(|(name, at, rate)| Node::start(name, &proxies[at].url, &["-F", rate]));
    let compare = |nodes: [&Node; 3]| {
        let until = settle(&nodes);
        (nodes.iter()).for_each(|node| assert_same_stacks(&fleet, node, &until));
        until
    };
    work_together(&shop, [&a, &b, &c], ["parsing"; 3]);
    let until = compare([&a, &b, &c]);
    for shard in 0..2 {
        assert!(clickhouse.number(shard, "SELECT count() FROM profiler.windows_local") > 0);
    }

    clickhouse.kill(1);
    let top = || run(&mut ask(&fleet, &["top"], &until));
    top().assert_fails(1, &["cannot answer for the whole fleet", "a shard is down"]);
    work_together(&shop, [&a, &b, &c], ["rendering", "rendering", "parsing"]);
    wait_for("a node and the server to report the shard", || {
        let has_failed = [&a, &b, &c]
            .iter()
            .any(|node| node.pushing()["error"] != "");
        (has_failed && fleet.status()["history"]["problems"][0].is_string()).then_some(())
    });
    clickhouse.revive(1);
    (0..2).for_each(|shard| drop(stop_merges(&clickhouse, shard)));
    compare([&a, &b, &c]);

    // One loses its answers, one dies with its window stored, and one before that is sent.
    // The windows that are sent twice must have samples.
    let busy = [(&a, "parsing"), (&b, "parsing"), (&c, "steady")]
        .map(|(node, mode)| node.daemon.spawn(&shop.command(&[mode, "600"])));
    for node in [&a, &b] {
        node.daemon.wait_for_windows(2);
    }
    settle(&[&a, &b]);
    proxies[0].inflict(Fault::DropAnswer, WINDOWS, 2);
    proxies[0].heal();
    proxies[1].inflict(Fault::HoldAnswer, WINDOWS, 1);
    proxies[2].inflict(Fault::Hang, WINDOWS, 1);
    let [b, c] = [b, c].map(|node| node.restart(Signal::KILL));
    proxies.iter().for_each(Proxy::heal);
    drop(busy);
    let until = compare([&a, &b, &c]);
    let twice = "SELECT DISTINCT node FROM profiler.windows GROUP BY node, id \
                 HAVING count() > 1 AND max(recorded) > 0 ORDER BY node";
    assert!(clickhouse.sql(0, twice).starts_with("a\nb"));

    // Different rates add up as time, and cores as those of all nodes together.
    let own = [&a, &b, &c].map(|node| json(&node.daemon, &["top"], &until));
    let by_node = json(&fleet, &["top", "--by", "node"], &until);
    let value = |answer: &serde_json::Value| answer["summary"]["total"]["value"].as_u64().unwrap();
    assert_eq!(value(&by_node), own.iter().map(value).sum::<u64>());
    assert_eq!(samples(&by_node), own.iter().map(samples).sum::<u64>());
    for (node, own) in [&a, &b, &c].into_iter().zip(&own) {
        let mut rows = by_node["labels"][0]["values"].as_array().unwrap().iter();
        let row = rows.find(|row| row["value"] == node.name).unwrap();
        assert_eq!(row["amount"]["value"], value(own));
    }
    let seconds = |answer: &serde_json::Value| answer["summary"]["sampled_seconds"].as_f64();
    let ratio = seconds(&by_node).unwrap() / seconds(&own[0]).unwrap();
    assert!((0.999..1.2).contains(&ratio), "{ratio}");
    // The node with the highest rate parsed for longest, so counts alone would be far off.
    let share = (fleet.export(&["--until", &until])).share(|stack| stack.has("parse"));
    let parsing = json(&fleet, &["top", "--focus", "^parse$"], &until);
    let by_time = value(&parsing) as f64 / value(&by_node) as f64;
    assert!((share - by_time).abs() < 0.01, "{share} and {by_time}");

    let requests = proxies.iter().flat_map(Proxy::requests);
    requests.for_each(|line| assert!(line.starts_with("POST /?query=INSERT%20INTO"), "{line}"));
    let metrics = run(tool("curl").args(["-sf", &a.daemon.url("/metrics")])).success();
    assert!(metrics.contains("profiler_push_lag_seconds{destination=\"clickhouse\"}"));
    promtool(&metrics).success();
    promtool(&run(tool("curl").args(["-sf", &fleet.url("/metrics")])).success()).success();
}

/// That the backlog takes no memory is a unit test of `fleet::push`, with far larger windows.
#[test]
fn a_backend_that_never_answers_holds_up_nothing_and_is_caught_up_with() {
    let clickhouse = ClickHouse::start(1);
    let fleet = serve(&clickhouse, 1, &[]);
    let (proxy, shop) = (Proxy::start(clickhouse.port(0)), Program::build("shop"));
    let node = Node::start("a", &proxy.url, &["-F", "199"]);
    let _busy = node.daemon.spawn(&shop.command(&["parsing", "600"]));
    node.daemon.wait_for_function("parse");
    proxy.inflict(Fault::Hang, "", 1);
    let (sent, selected) = (proxy.requests().len(), node.daemon.export(&[]));
    node.daemon.wait_for_windows(4);
    assert!(node.daemon.export(&[]).total() > selected.total());
    assert!(proxy.requests().len() <= sent + 1);
    assert!(node.pushing()["lag_seconds"].as_f64().unwrap() > 2.0);

    proxy.inflict(Fault::CutBody, WINDOWS, 2);
    proxy.heal();
    assert_same_stacks(&fleet, &node, &settle(&[&node]));
    assert_eq!(node.pushing()["rejected_windows"], 0);

    // The last partial window goes out as the daemon stops.
    let sealed = node.daemon.status()["windows"].as_u64().unwrap();
    node.daemon.stop(Signal::TERM).success();
    let stored = "SELECT count() FROM profiler.windows FINAL WHERE event = 'cpu-clock'";
    assert!(clickhouse.number(0, stored) > sealed);
}

#[test]
fn a_range_up_to_now_ends_where_every_node_has_reported() {
    let clickhouse = ClickHouse::start(1);
    let fleet = serve(&clickhouse, 1, &[]);
    let proxy = Proxy::start(clickhouse.port(0));
    let prompt = Node::start("prompt", &clickhouse.url(0), &[]);
    let late = Node::start("late", &proxy.url, &[]);
    settle(&[&prompt, &late]);
    // A first window may span two seconds. After it, both nodes' windows start together.
    settle(&[&prompt, &late]);
    proxy.inflict(Fault::Hang, WINDOWS, 1);
    settle(&[&prompt]);
    settle(&[&prompt]);

    let last_step = |nodes: &str| {
        let timeline = run(fleet
            .client("timeline")
            .args(["--json", "--step=1s", nodes]))
        .json();
        let last = timeline["steps"].as_array().unwrap().last().unwrap();
        last["start"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let late_alone = last_step("--where=node=late");
    let (prompt_alone, both) = (
        last_step("--where=node=prompt"),
        last_step("--where=node!="),
    );
    assert!(prompt_alone > late_alone);
    let until = fleet.top(&[])["summary"]["range"]["until"].take();
    let until: jiff::Timestamp = until.as_str().unwrap().parse().unwrap();
    // A node is awaited until its window is 16 s late, and a slow machine may get here after that.
    let may_be_given_up = jiff::Timestamp::now().duration_since(late_alone).as_secs() >= 16;
    let goes_on = |end| may_be_given_up && end >= prompt_alone;
    assert!(both == late_alone || goes_on(both), "{both} {late_alone}");
    assert!(
        until.duration_since(late_alone).as_secs() < 2 || goes_on(until),
        "{until}"
    );
}

#[test]
fn the_native_port_by_mistake_costs_no_window() {
    let clickhouse = ClickHouse::start(1);
    let native = clickhouse.sql(
        0,
        "SELECT port FROM system.clusters WHERE cluster = 'fleet'",
    );
    let node = Node::start("a", &format!("http://127.0.0.1:{native}"), &[]);
    let pushing = wait_for("two tries", || {
        let pushing = node.pushing();
        assert_eq!(pushing["rejected_windows"], 0, "{pushing}");
        Some(pushing).filter(|pushing| pushing["failures"].as_u64() >= Some(2))
    });
    assert!(pushing["lag_seconds"].as_f64() > Some(0.0), "{pushing}");
}
