//! Whole programs, as people run them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use profiler_tests::{Daemon, Namespace, Node, Process, Stack, fetched, nest, tool};
use tempfile::TempDir;

use super::{FURTHER, has_part, is_whole, usual, whole};
use crate::runtimes::processes::{check, in_container};

fn assert_typescript(release: u32) {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../profiler-daemon/page");
    let mut node = Node::of(release).command();
    let options =
        "--noEmit --lib es2022 --typeRoots none node_modules/typescript/lib/typescript.d.ts";
    node.arg("node_modules/.bin/tsc")
        .args(options.split(' '))
        .current_dir(page);
    let stacks = whole("1999", &node).stacks;
    stacks.assert_share(0.2, |stack| stack.has("executeCommandLine"));
    assert!(stacks.count(|stack| stack.has("checkSourceFile")) > 20);
}

#[test]
fn the_typescript_compiler_is_whole_from_its_first_sample() {
    assert_typescript(Node::USUAL);
}

#[test]
fn so_is_it_under_further_releases() {
    FURTHER.into_iter().for_each(assert_typescript);
}

fn assert_express(release: u32) {
    let (namespace, folder, node) = (
        Namespace::create(),
        TempDir::new().unwrap(),
        Node::of(release),
    );
    let (package, stripped) = (folder.path().join("app"), folder.path().join("stripped"));
    fs::create_dir_all(package.join("dist")).unwrap();
    fs::copy(
        Node::source("server.mjs"),
        package.join("dist/a server.mjs"),
    )
    .unwrap();
    fs::write(package.join("dist/package.json"), r#"{"type": "module"}"#).unwrap();
    fs::write(
        package.join("package.json"),
        "\u{feff}{\r\n\"name\": \"@shop/orders\"}\r\n",
    )
    .unwrap();
    symlink("app/dist/a server.mjs", folder.path().join("start.mjs")).unwrap();

    // As process 1 of a PID namespace, on a V8 without symbols.
    let mut unshare =
        in_container(r#"strip -o "$1" "$0" && mount --bind "$1" "$0" && shift && exec "$@""#);
    unshare
        .arg(node.engine())
        .arg(stripped)
        .current_dir(&folder);
    let server = nest(
        unshare,
        node.command().arg("start.mjs").arg(fetched("express")),
    );
    let server = namespace.spawn(&server);
    server.wait_for_output("\n");

    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let url = format!(
        "http://127.0.0.1:{}/orders/[1-99999999]",
        server.stdout().trim()
    );
    let mut curl = tool("sh");
    let _load =
        daemon.spawn(curl.args(["-c", r#"exec curl -s --noproxy '*' "$0" >/dev/null"#, &url]));
    let is_serving = |stack: &Stack| is_whole(stack) && stack.calls(&["listOrders", "json"]);
    let stacks = daemon.export_settled("exe=~.*/node", 1500, is_serving);
    stacks.assert_share(0.99, is_whole);
    let routing = stacks.only(|stack| stack.has("handleRequest"));
    routing.assert_share(0.9, |it| it.has("uv_run") && it.has("parserOnIncoming"));
    assert!(stacks.count(|stack| has_part(stack, "(anonymous a server.mjs:")) > 0);

    // Under systemd or in a container, its cgroup may have a better name for it.
    let of = |service: &str| {
        daemon
            .export(&["--where", &format!("service={service}")])
            .total()
    };
    assert_eq!((of("node"), of("@shop/orders") > 0), (0, of("curl") > 0));
    daemon.ledger().assert_balances();
}

#[test]
fn an_express_server_that_is_older_than_the_daemon_is_whole_under_load() {
    assert_express(Node::USUAL);
}

#[test]
fn so_is_one_of_further_releases() {
    FURTHER.into_iter().for_each(assert_express);
}

/// Runs a command with a copy of V8 that lacks one of its constants, as a later version may.
fn of_the_future(node: &Node, folder: &TempDir) -> Command {
    let (mut bytes, name) = (fs::read(node.engine()).unwrap(), b"v8dbg_type_ScopeInfo__");
    let at = bytes.windows(name.len()).position(|it| it == name).unwrap();
    bytes[at + "v8dbg_type_".len()] = b'X';
    let copy = folder.path().join("copy");
    fs::write(&copy, bytes).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
    let mut unshare = tool("unshare");
    unshare.args([
        "--mount",
        "sh",
        "-c",
        r#"mount --bind "$0" "$1" && shift && exec "$@""#,
    ]);
    unshare.arg(copy).arg(node.engine());
    unshare
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_costs_no_other() {
    let (node, folder) = (usual(), TempDir::new().unwrap());
    let daemon = Daemon::start(&["-F", "199"]);
    let future = of_the_future(&node, &folder);
    let unknown = daemon.spawn(&nest(future, &node.shop("", "shares 1000")));
    let known = daemon.spawn(&node.shop("", "shares 1000"));
    let why = "keeps its native frames: it does not export v8dbg_type_ScopeInfo__";
    daemon.wait_for_warning(why);
    let of = |process: &Process| format!("pid={}", process.pid());
    let is_native = |stack: &Stack| stack.has("node::Start") && stack.has("[anonymous]");
    (daemon.export_settled(&of(&unknown), 100, is_native)).assert_share(0.9, is_native);
    let is_named = |stack: &Stack| is_whole(stack) && stack.has("spin");
    (daemon.export_settled(&of(&known), 100, is_named)).assert_share(0.97, is_whole);
    assert!(check(&unknown).contains(why) && check(&unknown).contains("--perf-basic-prof"));
    assert!(check(&known).contains("lacks nothing"));
}
