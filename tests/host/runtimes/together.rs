//! One daemon, with its default limits, beside every runtime at once.

use profiler_tests::{Daemon, Go, Interpreter, Jdk, MIB, Node, assert_within, tool, wait_for};

use super::go::Gopher;
use super::scripts::is_whole;

#[test]
fn further_a_host_that_runs_every_runtime_has_them_all_right() {
    let (classes, gopher) = (
        Jdk::compile(Jdk::shop_sources()),
        Gopher::build(Go::Debian, false, "-s"),
    );
    let (_folder, dotnet) = super::dotnet::shop(10, "shares 600");
    let busy = format!("{}/programs/python/busy.py", env!("CARGO_MANIFEST_DIR"));
    let python = |version| {
        let mut python = tool(version);
        python.args(["-I", "-S", "-B", &busy, "600"]);
        python
    };
    let yjit = Interpreter::fetched("ruby-4.0").with("--yjit");
    let programs = [
        (python("python3.10"), "heavy"),
        (python("python3.14t"), "heavy"),
        (Interpreter::PHP.running("busy", &["600"]), "heavy"),
        (yjit.running("busy", &["600"]), "Object#heavy"),
        (Interpreter::PERL.running("busy", &["600"]), "main::heavy"),
        (
            Jdk::of(17).java(&classes, "shop.Shop shares 600"),
            "shop.Shop.shares",
        ),
        (Node::of(Node::USUAL).shop("", "shares 600"), "shares"),
        (dotnet, "Store.Shop.Shares"),
        (gopher.command("600000", &["leaves"]), "main.leaves"),
    ];
    let daemon = Daemon::start(&["-F", "997"]);
    assert_within(256 * MIB, &daemon, || {
        let running = programs
            .each_ref()
            .map(|(command, _)| daemon.spawn(command));
        for (process, (_, hot)) in running.iter().zip(&programs) {
            let own = format!("--where=pid={}", process.pid());
            let export = |since: &str| {
                daemon.wait_for_windows(1);
                daemon
                    .export(&[&own, "--since", since])
                    .only(|it| !it.is_kernel_only())
            };
            wait_for(hot, || {
                (export("10m").count(|it| it.has(hot)) > 0).then_some(())
            });
            let since = daemon.boundary();
            let stacks = wait_for("samples", || {
                Some(export(&since)).filter(|it| it.total() >= 500)
            });
            stacks.assert_share(0.99, is_whole);
            stacks.assert_share(0.3, |it| it.has(hot));
        }
    });
    assert!(daemon.ledger().lost.is_empty(), "{:?}", daemon.ledger());
}
