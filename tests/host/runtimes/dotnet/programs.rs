//! Whole programs, as they are published and run.

use profiler_tests::{Daemon, Dotnet, Namespace, Process, Program, Stack, nest, tool, wait_for};
use tempfile::TempDir;

use super::events::assert_waits;
use super::names::assert_lines;
use super::stacks::assert_parse;
use super::{FURTHER, SPIN, is_whole, shop, whole};
use crate::runtimes::processes::{assert_slow_loading_costs_nothing, check, in_container};

#[test]
fn further_a_single_file_program_has_names_and_the_lines_of_its_embedded_pdb() {
    let folder = TempDir::new().unwrap();
    let program = Dotnet(10).compile("Shop", "-debug:embedded Shop.cs Churn.cs", &[]);
    let mut single = program.self_contained(&folder, true);
    let mut parsing = nest(tool("env"), &single);
    let mut waiting = nest(tool("env"), &single);
    let running = Process::spawn(nest(tool("env"), &single).args(["shares", "600"]));
    let maps = format!("/proc/{}/maps", running.outer_pid());
    wait_for("a bundled assembly to be mapped", || {
        let maps = std::fs::read_to_string(&maps).unwrap();
        let is_code = |line: &&str| line.contains(" r-x") && line.ends_with("/Shop");
        (maps.lines().filter(is_code).count() > 2).then_some(())
    });
    assert!(check(&running).contains("lacks nothing"));
    drop(running);
    assert_waits(waiting.args(["waits", "0"]));
    assert_lines(single.args(["shares", "0.5"]));
    assert_parse(parsing.args(["parse", "0.5"]));
}

#[test]
fn the_compiler_is_whole_from_its_first_sample() {
    let folder = TempDir::new().unwrap();
    let arguments = format!("-out:{}/Shop.dll Shop.cs Churn.cs", folder.path().display());
    let stacks = whole("997", &Dotnet(10).csc(&arguments)).stacks;
    stacks.assert_share(0.05, |it| {
        it.has("Microsoft.CodeAnalysis.CSharp.MethodCompiler.CompileMethod")
    });
}

/// A self-contained server as process 1 of a PID namespace, in a folder that only it has mounted.
#[test]
fn a_kestrel_that_is_older_than_the_daemon_is_whole_under_load() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let mount = TempDir::new().unwrap();
    Dotnet::server().self_contained(&folder, false);
    let mut unshare = in_container(r#"mount --bind "$0" "$1" && cd "$1" && exec ./Server"#);
    unshare.args([folder.path(), mount.path()]);
    unshare.envs([
        ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
        ("DOTNET_EnableDiagnostics", "0"),
    ]);
    let server = namespace.spawn(&unshare);
    server.wait_for_output("ready");
    let url = format!(
        "{}/orders/[1-9999999]",
        server.stdout().split(' ').next().unwrap()
    );

    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let mut curl = tool("sh");
    let _load = daemon.spawn(curl.args([
        "-c",
        r#"exec curl -s --rate 300/s --noproxy '*' "$0" >/dev/null"#,
        &url,
    ]));
    let is_serving =
        |it: &Stack| is_whole(it) && it.has("start_thread") && it.has("SystemNative_Send");
    let stacks = daemon.export_settled("comm=Server", 1000, is_serving);
    eprintln!(
        "{:.4} of {} are whole",
        stacks.share(is_whole),
        stacks.total()
    );
    stacks.assert_share(0.99, is_whole);
    assert!(
        stacks.count(|it| it.has("Store.Orders.Get")) > 10,
        "{stacks:?}"
    );
    let requests =
        "Microsoft.AspNetCore.Server.Kestrel.Core.Internal.Http.HttpProtocol.ProcessRequests";
    assert!(stacks.count(|it| it.has(requests)) > 10, "{stacks:?}");
    daemon.ledger().assert_balances();
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_costs_no_other() {
    let flags = [
        "-O2",
        "-fno-omit-frame-pointer",
        "-rdynamic",
        "dotnet/impostor.c",
    ];
    let impostor = Program::compile("libcoreclr.so", "gcc", &flags);
    let (daemon, (_folder, command)) = (Daemon::start(&["-F", "199"]), shop(10, "shares 1000"));
    let (running, program) = (daemon.spawn(&impostor.command(&[])), daemon.spawn(&command));
    let why = "keeps its native frames: version 99 is not known";
    daemon.wait_for_warning(why);
    assert!(check(&running).contains(why));

    let is_native = |stack: &Stack| !stack.is_cut() && stack.calls(&["main", "[anonymous]"]);
    (daemon.export_settled("comm=libcoreclr.so", 100, is_native)).assert_share(0.97, is_native);
    let is_managed = |stack: &Stack| is_whole(stack) && stack.has(SPIN);
    (daemon.export_settled("comm=dotnet", 200, is_managed)).assert_share(0.97, is_whole);
    assert!(check(&program).contains("lacks nothing"));

    // Under systemd or in a container, its cgroup may have a better name for it.
    let of = |comm: &str, service: &str| {
        let [comm, service] = [format!("comm={comm}"), format!("service={service}")];
        daemon
            .export(&["--where", &comm, "--where", &service])
            .total()
    };
    assert_eq!(
        of("dotnet", "Shop") > 0,
        of("libcoreclr.so", "libcoreclr.so") > 0
    );
}

#[test]
fn a_runtime_is_read_although_it_was_sampled_while_it_was_being_loaded() {
    assert_slow_loading_costs_nothing("libcoreclr", &shop(10, "shares 1").1, SPIN);
}

#[test]
fn so_is_a_runtime_of_further_releases_that_is_slow_to_load() {
    for release in FURTHER {
        assert_slow_loading_costs_nothing("libcoreclr", &shop(release, "shares 1").1, SPIN);
    }
}
