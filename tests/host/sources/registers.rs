//! `--regs` gives the arguments and results of system calls, to the one who asked and nobody else.

use profiler_tests::{Daemon, Hit, Namespace, Program, Trace, pprof, profiler, run};

const ENTER: &str = "syscalls:sys_enter_write";
const EXIT: &str = "syscalls:sys_exit_write";
/// As in calls.c.
const BUFFER: u64 = 0x76_5432_0000;
const EBADF: i64 = 9;

#[track_caller]
fn assert_has_the_writes(hits: &[Hit]) {
    assert_eq!(hits.len(), 2000);
    for (number, pair) in (0..).zip(hits.chunks(2)) {
        let [enter, exit] = [0, 1].map(|at| pair[at].regs.as_ref().unwrap());
        assert_eq!([&pair[0].event, &pair[1].event], [ENTER, EXIT], "{number}");
        assert!(enter.keys().eq(["ax", "di", "dx", "si"]), "{enter:?}");
        let (descriptor, length) = (10 + number % 7, 1 + number % 100);
        assert_eq!(
            [enter["di"], enter["si"], enter["dx"]],
            [descriptor, BUFFER + number, length]
        );
        let result = if descriptor == 16 {
            -EBADF
        } else {
            length as i64
        };
        assert_eq!(exit["ax"] as i64, result, "{number}");
    }
}

#[test]
fn a_thousand_writes_have_their_arguments_and_results_in_order() {
    let flags = format!("-e {ENTER} -e {EXIT} --regs di,si,dx,ax");
    let trace = Trace::of(
        &flags,
        &Program::build("calls").command(&["writes", "1000"]),
    );
    assert_has_the_writes(&trace.hits);
}

#[test]
fn a_daemon_hands_them_over_and_keeps_none() {
    let (calls, namespace) = (Program::build("calls"), Namespace::create());
    let daemon = Daemon::start_in(&namespace, &["-e", ENTER]);
    let server = format!("--server unix:{}", daemon.socket().display());
    let flags = format!("{server} -e {ENTER} -e {EXIT} --regs di,si,dx,ax");
    let trace = Trace::within(&namespace, &flags, &calls.command(&["writes", "1000"]));
    assert_has_the_writes(&trace.hits);

    // History has the same calls from its own source. With their buffers, no two would be alike.
    daemon.wait_for_windows(2);
    let file = calls.path().with_extension("pprof");
    let mut export = daemon.client("export");
    export.args(["--event", ENTER, "--where=comm=calls", "-o"]);
    run(export.arg(&file)).success();
    let rows = pprof(&["-traces", file.to_str().unwrap()]);
    assert!(
        (2..20).contains(&rows.matches("-----------+").count()),
        "{rows}"
    );
    assert_eq!(
        daemon
            .export(&["--event", ENTER, "--where=comm=calls"])
            .total(),
        1000
    );

    let mut always = profiler();
    always.args([
        "run",
        "--regs=di",
        "--listen=127.0.0.1:0",
        "--data-dir=data",
        "--socket=socket",
    ]);
    always.current_dir(calls.path().parent().unwrap());
    namespace.run(&always).assert_fails(2, &["--regs"]);
}
