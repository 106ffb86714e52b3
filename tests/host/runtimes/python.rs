//! CPython, as each version ships: its functions stand where the interpreter's frames would.

use std::fs;
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Namespace, Pprof, Program, Stack, profiler, record, run, tool,
};

/// Debian's is stripped and not position-independent. The others are conda-forge's.
const DEBIAN: &str = "/usr/bin/python3";
const VERSIONS: [&str; 5] = [
    DEBIAN,
    "python3.12",
    "python3.13",
    "python3.14",
    "python3.15",
];

fn script(name: &str) -> String {
    format!("{}/programs/python/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn running(mut python: Command, name: &str, argument: &str) -> Command {
    python.args(["-I", "-S", "-B", &script(name), argument]);
    python
}

/// Whether these are on the stack in this order, with any frames between.
fn passes(stack: &Stack, chain: &[&str]) -> bool {
    let mut frames = stack.frames.iter();
    chain.iter().all(|name| frames.any(|frame| frame == name))
}

fn is_busy(stack: &Stack) -> bool {
    let run = ["<module>", "main", "handle"];
    let is_in = |hot| stack.calls(&[run.as_slice(), &[hot]].concat());
    stack.frames[0] == "_start" && ["heavy", "medium", "light"].into_iter().any(is_in)
}

#[test]
fn every_version_has_right_stacks_and_agrees_with_py_spy() {
    for version in VERSIONS {
        let (namespace, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
        let python = namespace.spawn(&running(tool(version), "busy.py", "100"));
        python.wait_for_output("ready");
        let (pid, [ours, theirs]) = (
            python.pid().to_string(),
            ["ours.folded", "theirs"].map(|name| folder.path().join(name)),
        );
        // Both sample by chance, and py-spy by the wall clock, so they may need more than one look.
        let (mut own, mut pooled) = (String::new(), String::new());
        let agrees = (0..12).any(|_| {
            let mut recorder = profiler();
            recorder.args(["record", "-F", "3989", "-d", "1s", "-p", &pid, "-o"]);
            namespace.run(recorder.arg(&ours)).success();
            own += &fs::read_to_string(&ours).unwrap();
            let ours = Folded::parse(&own);
            ours.assert_share(0.99, is_busy);
            ours.assert_share(0.99, |stack| {
                let is_interpreter = |frame: &String| frame.starts_with("_PyEval_EvalFrameDefault");
                stack.frames[0] == "_start"
                    && stack.calls(&["<module>", "main"])
                    && !stack.frames.iter().any(is_interpreter)
            });

            let mut spy = tool("py-spy");
            spy.args([
                "record", "-f", "raw", "-F", "-r", "2000", "-d", "1", "-p", &pid, "-o",
            ]);
            namespace.run(spy.arg(&theirs)).success();
            pooled += &fs::read_to_string(&theirs).unwrap();
            // On a busy machine it finds the script outside `handle` far more often than it is there.
            let is_handling =
                |stack: &Stack| stack.frames.iter().any(|it| it.starts_with("handle "));
            let theirs = Folded::parse(&pooled).only(is_handling);
            ["heavy", "medium", "light"].into_iter().all(|hot| {
                let named = |frame: &String| frame.split(' ').next() == Some(hot);
                let is_in = |stack: &Stack| stack.frames.iter().any(named);
                let shares = [ours.share(is_in), theirs.share(is_in)];
                println!(
                    "{version} {hot}: {shares:.4?} of {} and {}",
                    ours.total(),
                    theirs.total()
                );
                (shares[0] - shares[1]).abs() < 0.03
            })
        });
        assert!(agrees, "{version}");
    }
}

#[track_caller]
fn assert_shapes(python: Command, extension: &Program) {
    let folder = extension.path().parent().unwrap().to_str().unwrap();
    let file = format!("{folder}/shapes.pb.gz");
    let recording = record(
        &["-F", "1999", "-o", &file],
        &running(python, "shapes.py", folder),
    );
    assert!(recording.status.success(), "{}", recording.stderr);
    let stacks = recording.stacks;
    let all = |of: fn(&Stack) -> bool, least: u64, are: fn(&Stack) -> bool| {
        let chosen = stacks.only(of);
        assert!(
            chosen.total() >= least,
            "{} samples in {stacks:?}",
            chosen.total()
        );
        chosen.assert_share(0.97, |stack| !stack.is_cut() && are(stack));
    };
    all(
        |it| it.has("call_back") && it.has("vfs_read_[k]"),
        20,
        |it| {
            passes(
                it,
                &[
                    "_start",
                    "<module>",
                    "through_c",
                    "call_back",
                    "read_zeros",
                    "read",
                ],
            )
        },
    );
    let in_burn = stacks.only(|it| it.has("burn"));
    for (chain, least) in [
        (
            [
                "<module>",
                "Shop.__init__",
                "Shop.__init__.<locals>.größe_λ",
                "burn",
            ]
            .as_slice(),
            40,
        ),
        (&["<module>", "consume", "produce", "burn"], 40),
        (&["<module>", "in_a_fork", "burn"], 30),
        (
            &[
                "<module>",
                "BaseEventLoop._run_once",
                "serve",
                "fetch",
                "burn",
            ],
            40,
        ),
        (
            &[
                "start_thread",
                "Thread._bootstrap",
                "Thread.run",
                "work",
                "burn",
            ],
            120,
        ),
    ] {
        let count = in_burn.count(|it| !it.is_cut() && passes(it, chain));
        assert!(count >= least, "{count} samples in {chain:?}: {in_burn:?}");
    }
    all(
        |it| it.has("recurse") && it.has("burn"),
        40,
        |it| it.frames.iter().filter(|it| *it == "recurse").count() == 301,
    );
    assert_eq!(stacks.count(|it| it.has("__init__") && it.has("burn")), 0);

    // Code that takes the address of freed code has its own name.
    for (way, other) in [("calls_odd", "even"), ("calls_even", "odd")] {
        let named = stacks.only(|it| it.frames.iter().any(|frame| frame.contains(way)));
        assert!(named.total() >= 10, "{stacks:?}");
        assert_eq!(named.count(|it| it.has(other)), 0, "{named:?}");
    }

    // Nonsense is a cut, with no Python frame that was not there.
    let spoiled = stacks.only(|it| it.has("while_spoiled"));
    assert!(spoiled.total() >= 10, "{stacks:?}");
    spoiled.assert_share(1.0, |it| {
        it.is_cut() && !it.has("<module>") && !it.has("[python]")
    });

    let source = fs::read_to_string(script("shapes.py")).unwrap();
    let hot_line = source.lines().position(|it| it.ends_with("# the hot line"));
    let place = format!("{}:{}", script("shapes.py"), hot_line.unwrap() + 1);
    let locations = Pprof::read(&file).locations;
    let mut lines = locations.iter().flat_map(|location| &location.lines);
    assert!(lines.any(|(function, at)| function == "burn" && at.starts_with(&place)));
}

#[test]
fn threads_generators_coroutines_and_c_are_woven_as_they_ran() {
    let flags = ["-O2", "-shared", "-fPIC", "python/native.c"];
    let extension = Program::compile("native.so", "gcc", &flags);
    let flags = ["python/embedded.c", "-l:libpython3.11.so.1.0"];
    let shared = Program::compile("embedded", "gcc", &flags);
    for python in VERSIONS.map(tool).into_iter().chain([shared.command(&[])]) {
        println!("{python:?}");
        assert_shapes(python, &extension);
    }
}

#[test]
fn a_script_that_lives_200_ms_is_named() {
    let recording = record(&["-F", "997"], &running(tool(DEBIAN), "busy.py", "0.2"));
    let named = recording.stacks.count(is_busy);
    assert!(named >= 150, "{:?}", recording.stacks);
}

/// Neither its name nor a library says what it is.
#[test]
fn the_daemon_finds_an_interpreter_under_any_name_and_its_forks() {
    let (renamed, daemon) = (Program::copy(DEBIAN, "shop"), Daemon::start(&["-F", "499"]));
    let script = format!(
        "import os, runpy; os.fork() and os.wait(); runpy.run_path({:?})",
        script("busy.py")
    );
    let _running = daemon.spawn(&renamed.command(&["-I", "-S", "-B", "-c", &script, "100"]));
    (daemon.export_settled("comm=shop", 300, is_busy)).assert_share(0.97, is_busy);
}

#[test]
fn a_thread_that_was_blocked_before_the_start_has_its_frames() {
    let (namespace, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
    let script = "import time\ndef idle(): print('ready', flush=True); time.sleep(100)\nidle()";
    let python = namespace.spawn(tool("python3.14").args(["-I", "-S", "-c", script]));
    python.wait_for_output("ready");
    let file = folder.path().join("wall.folded");
    let mut recorder = profiler();
    recorder.args([
        "record",
        "-e",
        "wall",
        "-d",
        "1s",
        "-p",
        &python.pid().to_string(),
        "-o",
    ]);
    namespace.run(recorder.arg(&file)).success();
    let stacks = Folded::parse(&fs::read_to_string(file).unwrap());
    stacks.assert_share(0.97, |it| {
        passes(it, &["_start", "<module>", "idle"]) && it.in_kernel()
    });
}

#[test]
fn an_unknown_version_keeps_its_native_stacks_and_is_reported_once() {
    let future = Program::copy(DEBIAN, "python3.99");
    let version = run(tool(DEBIAN).args(["-c", "import sys; print(sys.hexversion)"])).success();
    let version = version.trim().parse::<u64>().unwrap().to_le_bytes();
    let mut bytes = fs::read(future.path()).unwrap();
    for word in bytes.chunks_exact_mut(8).filter(|word| **word == version) {
        word[2] = 99;
    }
    fs::write(future.path(), bytes).unwrap();

    let run_twice = format!(
        "for i in 1 2; do $0 -I -S -B {} 0.2; done",
        script("busy.py")
    );
    let recording = record(
        &["-F", "997"],
        tool("sh").args(["-c", &run_twice]).arg(future.path()),
    );
    let stacks = recording.stacks.only(|it| it.comm == "python3.99");
    stacks.assert_share(0.8, |it| {
        passes(it, &["_start", "_PyEval_EvalFrameDefault"])
    });
    assert_eq!(stacks.count(|it| it.has("<module>")), 0);
    assert_eq!(
        recording.stderr.matches("Python 3.99").count(),
        1,
        "{}",
        recording.stderr
    );

    let namespace = Namespace::create();
    let python = namespace.spawn(&running(future.command(&[]), "busy.py", "100"));
    python.wait_for_output("ready");
    let checked = namespace.run(profiler().args(["check", "-p", &python.pid().to_string()]));
    assert!(checked.stdout.contains("Python 3.99"), "{checked:?}");
}
