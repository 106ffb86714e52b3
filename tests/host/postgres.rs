//! A real server under load, read as a new user would read it.

use profiler_tests::{Daemon, Namespace, Postgres, grpcurl, pprof, wait_for};

#[test]
fn postgresql_under_pgbench_is_read_through_pprof_and_grpcurl() {
    let namespace = Namespace::create();
    let postgres = Postgres::start(&namespace);
    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let _pgbench = namespace.spawn(&postgres.command("pgbench", &["--client=4", "--time=1000"]));
    let since = daemon.wait_for_function("PostgresMain");
    let stacks = wait_for("1,000 samples", || {
        daemon.wait_for_windows(1);
        Some(daemon.export(&["--since", &since, "--where", "comm=postgres"]))
            .filter(|stacks| stacks.total() >= 1000)
    });
    stacks.assert_share(0.99, |stack| {
        stack.is_kernel_only() || (!stack.is_cut() && stack.has("PostmasterMain"))
    });

    let top = pprof(&[
        "-top",
        "-cum",
        &daemon.url("/debug/pprof/profile?seconds=2&where=comm=postgres"),
    ]);
    for expected in [
        "File: postgres",
        " PostgresMain\n",
        " PortalRun\n",
        " do_syscall_64",
    ] {
        assert!(top.contains(expected), "no {expected} in {top}");
    }
    let request = r#"{"selection": {"where": ["comm=postgres"]}, "sort": "SORT_TOTAL"}"#;
    let hot = grpcurl(&daemon, "HotFunctions", request).success();
    assert!(hot.contains(r#""name": "PostgresMain""#), "{hot}");
    let ledger = daemon.ledger();
    ledger.assert_balances();
    assert_eq!(ledger.total_lost(), 0, "{ledger:?}");
}
