//! Nodes that push to `profiler serve`, with either store.

use std::fs;

use profiler_tests::{
    Authority, ClickHouse, Daemon, Fault, Program, Proxy, Signal, profiler, promtool, run, tool,
    wait_for,
};
use tempfile::TempDir;

use super::{Node, ask, assert_same, assert_same_stacks, json, samples, settle};

/// It stays when its server is killed.
fn copy_of_push_token(server: &Daemon, folder: &TempDir) -> String {
    let copy = folder.path().join("push-token");
    fs::copy(server.data_dir().join("push-token"), &copy).unwrap();
    format!("--push-token-file={}", copy.display())
}

/// Two busy nodes, while an answer is lost and while each side is killed with a window stored.
/// `restart` kills the servers, and starts them again.
fn assert_exactly_once(
    proxy: &Proxy,
    token: &str,
    servers: Vec<Daemon>,
    restart: impl FnOnce(Vec<Daemon>) -> Vec<Daemon>,
) -> (Vec<Daemon>, [Node; 2]) {
    let shop = Program::build("shop");
    let [a, b] = [("a", "199"), ("b", "307")].map(|(name, rate)| {
        Node::with(
            name,
            &["--push", &proxy.url, token, "-F", rate, "-e", "page-faults"],
        )
    });
    let busy = [&a, &b].map(|node| node.daemon.spawn(&shop.command(&["steady", "600"])));
    for node in [&a, &b] {
        node.daemon.wait_for_function("parse");
        node.daemon
            .spawn(&shop.command(&["maze", "0.3"]))
            .wait()
            .success();
    }
    settle(&[&a, &b]);

    proxy.inflict(Fault::DropAnswer, "node=a", 2);
    proxy.inflict(Fault::HoldAnswer, "node=b", 1);
    let b = b.restart(Signal::KILL);
    proxy.inflict(Fault::HoldAnswer, "node=a", 1);
    let servers = restart(servers);
    proxy.balance(&Vec::from_iter(servers.iter().map(Daemon::port)));
    proxy.heal();
    drop(busy);

    let until = settle(&[&a, &b]);
    for (node, server) in [&a, &b].into_iter().zip(servers.iter().cycle()) {
        assert_same_stacks(server, node, &until);
        assert_eq!(node.pushing()["rejected_windows"], 0);
    }
    // Once a later window has arrived, so has every event of those before.
    settle(&[&a]);
    assert!(
        samples(&assert_same(
            &servers[0],
            &a,
            &["top", "--event=page-faults"],
            &until
        )) > 0
    );
    let own = [&a, &b].map(|node| json(&node.daemon, &["top"], &until));
    let all = json(&servers[0], &["top"], &until);
    assert_eq!(samples(&all), own.iter().map(samples).sum::<u64>());
    let seconds = |answer: &serde_json::Value| answer["summary"]["sampled_seconds"].as_f64();
    let ratio = seconds(&all).unwrap() / seconds(&own[0]).unwrap();
    assert!((0.999..1.3).contains(&ratio), "{ratio}");
    (servers, [a, b])
}

#[test]
fn serve_with_no_settings_keeps_a_fleet_and_counts_each_window_once() {
    let (server, folder) = (Daemon::serve(&[]), TempDir::new().unwrap());
    let (proxy, token) = (
        Proxy::start(server.port()),
        copy_of_push_token(&server, &folder),
    );
    let restart = |servers: Vec<Daemon>| {
        (servers.into_iter().map(|it| it.restart(Signal::KILL, &[]))).collect()
    };
    let (servers, [a, _b]) = assert_exactly_once(&proxy, &token, vec![server], restart);

    let server = &servers[0];
    a.daemon.stop(Signal::TERM).success();
    wait_for("the node to count as silent", || {
        (server.status()["fleet"]["latest_silent"] == serde_json::json!(["a"])).then_some(())
    });
    let status = run(&mut server.client("status")).success();
    assert!(
        status.contains("Silent") && status.contains("on disk"),
        "{status}"
    );
    assert_eq!(server.metric("fleet_silent_nodes"), 1.0);
    promtool(&run(tool("curl").args(["-sf", &server.url("/metrics")])).success()).success();
}

#[test]
fn two_serves_behind_one_address_count_each_window_once_in_clickhouse() {
    let (mut clickhouse, folder) = (ClickHouse::start(2), TempDir::new().unwrap());
    let urls = [0, 1].map(|shard| format!("--clickhouse={}", clickhouse.url(shard)));
    let first = Daemon::serve(&[&urls[0], "--cluster=fleet"]);
    let token = copy_of_push_token(&first, &folder);
    let settings = [0, 1].map(|shard| [&*urls[shard], "--cluster=fleet", &token]);
    let servers = vec![first, Daemon::serve(&settings[1])];
    let proxy = Proxy::start(0);
    proxy.balance(&Vec::from_iter(servers.iter().map(Daemon::port)));
    let restart = |servers: Vec<Daemon>| {
        let each = servers.into_iter().zip(&settings);
        each.map(|(it, settings)| it.restart(Signal::KILL, settings))
            .collect()
    };
    let (servers, [a, b]) = assert_exactly_once(&proxy, &token, servers, restart);

    clickhouse.kill(1);
    wait_for("a node to hear of the shard", || {
        let errors = [&a, &b].map(|node| node.pushing()["error"].to_string());
        errors
            .iter()
            .any(|error| error.contains("HTTP 503"))
            .then_some(())
    });
    clickhouse.revive(1);
    let until = settle(&[&a, &b]);
    for node in [&a, &b] {
        assert_same_stacks(&servers[0], node, &until);
    }
}

#[test]
fn the_push_token_pushes_over_tls_and_adds_symbols_and_cannot_read() {
    let (authority, folder) = (Authority::create(), TempDir::new().unwrap());
    let (own, ca) = (authority.issue("server"), &authority.own.cert);
    let server = Daemon::serve(&["--tls-cert-file", &own.cert, "--tls-key-file", &own.key]);
    let (url, token) = (
        format!("https://{}", server.address()),
        copy_of_push_token(&server, &folder),
    );
    let node = Node::with(
        "a",
        &["--push", &url, &token, "--push-ca-file", ca, "-F", "499"],
    );
    let flags = ["-O2", "-Wl,--build-id=0x1122334455667788", "chain.c"];
    let named = Program::compile("chain", "gcc", &flags);
    let stripped = Program::compile("stripped", "gcc", &[&["-s"], &flags[..]].concat());
    let running = node.daemon.spawn(&stripped.command(&["600"]));
    wait_for("the build to be known", || {
        let missing = run(node.daemon.client("symbols").args(["missing", "--json"])).success();
        missing.contains("1122334455667788").then_some(())
    });
    drop(running);
    let until = settle(&[&node]);

    let with_push_token = |args: &[&str]| {
        let mut command = profiler();
        command.args(args).args([
            "--server",
            &url,
            "--ca-file",
            ca,
            &token.replace("push-token-", "token-"),
        ]);
        run(&mut command)
    };
    let top = || run(&mut ask(&server, &["top", "-n0"], &until)).success();
    assert!(!top().contains(" main\n"));
    with_push_token(&["symbols", "add", named.path().to_str().unwrap()]).success();
    assert!(top().contains(" main\n"), "{}", top());
    for reading in [
        &["top"][..],
        &["status"],
        &["symbols", "missing"],
        &["open"],
    ] {
        with_push_token(reading).assert_fails(1, &["can only push"]);
    }

    let secret = fs::read_to_string(folder.path().join("push-token")).unwrap();
    let curl = |path: &str, token: &str| {
        let mut curl = tool("curl");
        curl.args([
            "-sS",
            "--cacert",
            ca,
            "-w",
            "%{http_code}",
            "--oauth2-bearer",
            token.trim(),
        ]);
        curl.arg(format!("{url}{path}"));
        curl
    };
    for page in [
        "/page/nodes",
        "/page/session",
        "/debug/pprof/profile?since=1h",
    ] {
        assert!(run(&mut curl(page, &secret)).success().ends_with("403"));
    }
    let push = |token: &str, query: &str, body: &[u8], more: &[&str]| {
        let file = folder.path().join("body");
        fs::write(&file, body).unwrap();
        let mut curl = curl(&format!("/push?{query}"), token);
        // With these, curl sends no body that the server would not read.
        curl.args(["--http1.1", "-H", "expect: 100-continue"]);
        run(curl
            .args(more)
            .arg("--data-binary")
            .arg(format!("@{}", file.display())))
        .success()
    };
    let now = jiff::Timestamp::now().as_second();
    let query = &*format!("node=b&version=1&time={now}&dictionary=1&sequence=0");
    let claims_much = "content-length: 99999999999";
    // A frame of zstd that says it holds a terabyte.
    let bomb = [
        &[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..],
        &(1_u64 << 40).to_le_bytes(),
    ]
    .concat();
    for (answer, status, words) in [
        (push("wrong", query, b"x", &[]), "401", "token"),
        (push(&secret, query, b"junk", &[]), "400", "malformed"),
        (push(&secret, "node=b", b"x", &[]), "400", "version"),
        (
            push(&secret, &query.replace("=b", "=%1b"), b"x", &[]),
            "400",
            "control",
        ),
        (
            push(&secret, &query.replace("time=", "time=1"), b"x", &[]),
            "503",
            "clocks",
        ),
        (push(&secret, query, &bomb, &[]), "413", "inflates"),
        (
            push(&secret, query, b"x", &["-H", claims_much]),
            "413",
            "16 MiB",
        ),
        (
            push(&secret, &query.replace("=0", "=7"), b"x", &[]),
            "409",
            "dictionary",
        ),
    ] {
        assert!(
            answer.ends_with(status) && answer.contains(words),
            "{answer}"
        );
    }
    settle(&[&node]);
    assert_eq!(server.status()["fleet"]["nodes"], 1);

    let refused = |args: &[&str]| run(profiler().arg("run").args(args));
    refused(&["--push", &url]).assert_fails(2, &["--push-token-file"]);
    refused(&["--push=http://fleet.invalid:7171", &token])
        .assert_fails(2, &["in the clear", "https://"]);
}
