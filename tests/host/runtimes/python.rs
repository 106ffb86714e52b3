//! CPython, as each version ships: its functions stand where the interpreter's frames would.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Namespace, Pprof, Program, Stack, fetched, profiler, record, run, tool,
};
use tempfile::NamedTempFile;

use super::{assert_new_code_is_cut, passes};

/// Debian's is stripped and not position-independent. The others are conda-forge's.
const DEBIAN: &str = "/usr/bin/python3";
const VERSIONS: [&str; 2] = [DEBIAN, "python3.14"];
const FURTHER_VERSIONS: [&str; 5] = [
    "python3.8",
    "python3.9",
    "python3.12",
    "python3.13",
    "python3.15",
];
/// The last whose frames have no class, and are each a call of its loop.
const OLD: &str = "python3.10";
const FREE_THREADED: &str = "python3.14t";

fn has_classes(version: &str) -> bool {
    ![OLD, "python3.9", "python3.8"].contains(&version)
}

fn script(name: &str) -> String {
    format!("{}/programs/python/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn running(mut python: Command, name: &str, argument: &str) -> Command {
    python.args(["-I", "-S", "-B", &script(name), argument]);
    python
}

fn is_busy(stack: &Stack) -> bool {
    let run = ["<module>", "main", "handle"];
    let is_in = |hot| stack.calls(&[run.as_slice(), &[hot]].concat());
    stack.frames[0] == "_start" && ["heavy", "medium", "light"].into_iter().any(is_in)
}

const HOT: [&str; 3] = ["heavy", "medium", "light"];

/// The chains of busy.py's own functions that lead to a hot one. py-spy adds a place to each name.
fn chains(stacks: &Folded) -> BTreeSet<Vec<&str>> {
    let is_own = |name: &&str| ["<module>", "main", "handle"].contains(name) || HOT.contains(name);
    let chains = stacks.stacks.iter().map(|stack| {
        let frames = [&stack.comm].into_iter().chain(&stack.frames);
        Vec::from_iter(frames.flat_map(|it| it.split(' ').next()).filter(is_own))
    });
    let is_hot = |chain: &Vec<&str>| chain.iter().any(|name| HOT.contains(name));
    chains.filter(is_hot).collect()
}

/// Shares are held against the script's own clock.
fn assert_shares(version: &str) -> Folded {
    let recording = record(&["-F", "3989"], &running(tool(version), "busy.py", "1"));
    let ours = (recording.stacks).only(|it| it.calls(&["<module>", "main"]) || it.is_cut());
    ours.assert_share(0.99, is_busy);
    ours.assert_share(0.99, |stack| {
        let is_interpreter = |frame: &String| frame.starts_with("_PyEval_EvalFrameDefault");
        !stack.frames.iter().any(is_interpreter)
    });
    let seconds = recording
        .stdout
        .lines()
        .nth(1)
        .unwrap()
        .split(' ')
        .flat_map(str::parse);
    let seconds: Vec<f64> = seconds.collect();
    let total: f64 = seconds.iter().sum();
    let seen = ours.total() as f64 / recording.stacks.total() as f64;
    let expected = total / recording.cpu_time.as_secs_f64();
    assert!(seen > expected - 0.02, "{version}: {seen} of {expected}");
    for (index, hot) in HOT.into_iter().enumerate() {
        let shares = [ours.share(|it| it.has(hot)), seconds[index] / total];
        println!("{version} {hot}: {shares:.4?} of {}", ours.total());
        assert!((shares[0] - shares[1]).abs() < 0.03);
    }
    ours
}

/// py-spy samples by the wall clock, so it counts the place where a thread has lost its CPU over and
/// over, and its shares are some points off on a busy machine.
fn assert_shares_and_chains(version: &str) {
    let ours = assert_shares(version);
    let (namespace, file) = (Namespace::create(), NamedTempFile::new().unwrap());
    let python = namespace.spawn(&running(tool(version), "busy.py", "100"));
    python.wait_for_output("ready");
    let (mut spy, pid) = (tool("py-spy"), python.pid().to_string());
    spy.args(["record", "-f", "raw", "-F", "-r", "2000", "-d", "1"]);
    (namespace.run(spy.args(["-p", &pid, "-o"]).arg(file.path()))).success();
    let theirs = Folded::parse(&fs::read_to_string(file).unwrap());
    let named = ours.only(is_busy);
    let mut own = chains(&named);
    // The interpreter's own `main`, in C, comes before the script's.
    own = BTreeSet::from_iter(own.into_iter().map(|it| it[it.len() - 4..].to_vec()));
    assert_eq!(own, chains(&theirs), "{version}");
}

#[test]
fn shares_are_right_and_the_stacks_are_those_that_py_spy_sees() {
    VERSIONS
        .into_iter()
        .chain([OLD])
        .for_each(assert_shares_and_chains);
}

fn assert_subinterpreter(version: &str) {
    let recording = record(&["-F", "1999"], &running(tool(version), "nested.py", ""));
    assert!(recording.status.success(), "{version}");
    // An older version does not tell which thread has borrowed another's state.
    let borrowed = has_classes(version).then_some(["Thread.run", "from_another"]);
    for outer in [["<module>", "from_its_maker"]].into_iter().chain(borrowed) {
        let stacks = recording.stacks.only(|it| it.has(outer[1]));
        assert!(stacks.total() >= 100, "{version}: {:?}", recording.stacks);
        stacks.assert_share(0.95, |it| {
            !it.is_cut() && passes(it, &[outer[0], outer[1], "<module>", "inside"])
        });
    }
}

#[test]
fn a_thread_in_a_subinterpreter_has_the_frames_of_both() {
    VERSIONS.into_iter().for_each(assert_subinterpreter);
}

#[test]
fn the_trampolines_of_perf_mode_are_walked_and_left_out() {
    // Those of 3.12 keep no frame pointer.
    for version in ["python3.12", "python3.14"] {
        let mut python = tool("sh");
        let script = r#""$@" & wait $!; rm /tmp/perf-$!.map"#;
        python.args(["-c", script, "sh"]);
        python.arg(tool(version).get_program()).arg("-Xperf");
        let recording = record(&["-F", "997"], &running(python, "busy.py", "0.4"));
        assert!(recording.status.success(), "{}", recording.stderr);
        let hot = (recording.stacks).only(|it| HOT.iter().any(|hot| it.has(hot)));
        assert!(hot.total() >= 300, "{:?}", recording.stacks);
        hot.assert_share(0.97, |it| {
            let is_trampoline = |name: &String| name.starts_with("py::") || name == "[anonymous]";
            passes(it, &["_start", "<module>", "main", "handle"])
                && !it.is_cut()
                && !it.frames.iter().any(is_trampoline)
        });
    }
}

#[test]
fn code_that_numba_has_compiled_is_whole_under_its_caller() {
    let folders = ["numba", "llvmlite", "numpy"].map(|it| fetched(it).display().to_string());
    let mut python = running(tool(DEBIAN), "compiled.py", &folders.join(":"));
    let recording = record(&["-F", "499"], python.env("OPENBLAS_NUM_THREADS", "1"));
    assert!(recording.status.success(), "{}", recording.stderr);
    let stacks = recording.stacks.only(|it| it.has("drive"));
    assert!(stacks.total() >= 200, "{stacks:?}");
    stacks.assert_share(0.95, |it| {
        !it.is_cut() && passes(it, &["_start", "<module>", "drive", "[anonymous]"])
    });
}

#[test]
fn new_code_that_finds_the_ring_half_full_is_cut_for_that_reason() {
    let script = "import signal, time
signal.signal(signal.SIGUSR1, lambda *_: globals().update(left=300))
left = -1
def known(): sum(range(50000)); time.sleep(0.002)
while left:
    known()
    if left > 0:
        left -= 1
        exec(compile('sum(range(100000))', str(left).rjust(2000), 'exec'))
print('done', flush=True)";
    assert_new_code_is_cut(
        tool(DEBIAN).args(["-I", "-S", "-c", script]),
        "comm=python3",
    );
}

#[track_caller]
fn assert_shapes(python: Command, version: &str) {
    println!("{python:?}");
    let extension = extension(version);
    let has_classes = has_classes(version);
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
        let spelled = |&name: &&'static str| match has_classes {
            true => name,
            false => name.rsplit('.').next().unwrap(),
        };
        let chain = Vec::from_iter(chain.iter().map(spelled));
        let count = in_burn.count(|it| !it.is_cut() && passes(it, &chain));
        assert!(count >= least, "{count} samples in {chain:?}: {in_burn:?}");
    }
    all(
        |it| it.has("recurse") && it.has("burn"),
        40,
        |it| it.frames.iter().filter(|it| *it == "recurse").count() == 601,
    );
    let unqualified = stacks.count(|it| it.has("__init__") && it.has("burn"));
    assert_eq!(unqualified == 0, has_classes);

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

fn extension(version: &str) -> Program {
    let program = fs::canonicalize(tool(version).get_program()).unwrap();
    let name = if version == DEBIAN {
        "python3.11"
    } else {
        version
    };
    let headers = format!(
        "-I{}/include/{name}",
        program.ancestors().nth(2).unwrap().display()
    );
    let flags = ["-O2", "-shared", "-fPIC", &headers, "python/native.c"];
    Program::compile("native.so", "gcc", &flags)
}

#[test]
fn further_versions_pass_the_same_tests() {
    for version in FURTHER_VERSIONS {
        assert_shares_and_chains(version);
        assert_subinterpreter(version);
        assert_shapes(tool(version), version);
    }
    for version in ["python3.13t", FREE_THREADED] {
        assert_shares(version);
        assert_subinterpreter(version);
    }
    assert_shapes(tool("python3.13t"), "python3.13t");
    assert_subinterpreter(OLD);
}

#[test]
fn threads_generators_coroutines_and_c_are_woven_as_they_ran() {
    for version in VERSIONS.into_iter().chain([OLD, FREE_THREADED]) {
        assert_shapes(tool(version), version);
    }
    let flags = ["python/embedded.c", "-l:libpython3.11.so.1.0"];
    let shared = Program::compile("embedded", "gcc", &flags);
    assert_shapes(shared.command(&[]), DEBIAN);
}

#[test]
fn a_script_that_lives_200_ms_is_named() {
    let recording = record(&["-F", "997"], &running(tool(DEBIAN), "busy.py", "0.2"));
    let named = recording.stacks.count(is_busy);
    assert!(named >= 150, "{:?}", recording.stacks);
}

/// It ends long before its first window does.
#[test]
fn an_interpreter_that_is_built_into_a_server_is_named_from_its_start() {
    let flags = "-no-pie python/embedded.c -l:libpython3.11.a -Wl,-E -lm -lz -lexpat";
    let server = Program::compile("server", "gcc", &Vec::from_iter(flags.split(' ')));
    let recording = record(
        &["-F", "997"],
        &running(server.command(&[]), "busy.py", "0.3"),
    );
    let named = recording.stacks.count(is_busy);
    assert!(named >= 250, "{:?}", recording.stacks);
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
