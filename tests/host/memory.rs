//! `heap` and `alloc`: who holds memory and who asks for it, with each allocator and language.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Go, Jdk, MIB, Namespace, Process, Program, assert_near, nest, pprof, profiler,
    run, tool,
};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/memory");
/// What each of the programs called `leak` keeps.
const LEAK: f64 = 100e6;
const LIBRARIES: [&str; 3] = [
    "libjemalloc.so.2",
    "libtcmalloc_minimal.so.4",
    "libmimalloc.so.2",
];

fn build(source: &str, compiler: &str, flags: &[&str]) -> Program {
    let source = format!("{SOURCES}/{source}");
    Program::compile(
        "target",
        compiler,
        &[&["-O", "-g", &source], flags].concat(),
    )
}

fn preloading(library: &str, program: &Program, args: &[&str]) -> Command {
    let mut env = tool("env");
    env.arg(format!("LD_PRELOAD={library}"));
    nest(env, &program.command(args))
}

/// A capture of these events, as a pprof file.
struct Captured {
    file: PathBuf,
    stdout: String,
    _folder: TempDir,
}

impl Captured {
    #[track_caller]
    fn of(events: &str, command: &Command) -> Self {
        let (folder, mut recorder) = (TempDir::new().unwrap(), profiler());
        let file = folder.path().join("memory.pprof");
        recorder
            .args(["record", "-e", events, "-o"])
            .arg(&file)
            .arg("--");
        let outcome = run(&mut nest(recorder, command));
        assert!(!outcome.stderr.contains("WARN"), "{outcome:?}");
        let stdout = outcome.success();
        assert!(!stdout.contains("Lost samples"), "{stdout}");
        Self {
            file,
            stdout,
            _folder: folder,
        }
    }

    #[track_caller]
    fn stacks(&self, event: &str) -> Folded {
        let mut export = profiler();
        export.arg("export").arg(&self.file);
        Folded::parse(&run(export.args(["-e", event, "--format=folded", "-o", "-"])).success())
    }

    /// The bytes that this function has asked for itself.
    #[track_caller]
    fn bytes(&self, event: &str, function: &str) -> u64 {
        let stacks = self.stacks(event);
        stacks.count(|stack| stack.user_leaf() == Some(function) && !stack.is_cut())
    }

    /// The leak is first in the table, and the churn is only in `alloc`. Returns the leak's bytes.
    #[track_caller]
    fn assert_finds_leak(&self, [leak, churn]: [&str; 2]) -> u64 {
        let mut rows = self
            .stdout
            .lines()
            .skip_while(|it| !it.contains("FUNCTION"));
        let first = rows.nth(1).unwrap();
        assert!(
            first.ends_with(leak) && first.contains(" MiB"),
            "{}",
            self.stdout
        );
        assert_near(leak, self.bytes("heap", leak), LEAK, 0.2);
        assert_near(churn, self.bytes("alloc", churn), 10.0 * LEAK, 0.1);
        assert!(self.bytes("heap", churn) < 2 * MIB, "{}", self.stdout);
        self.bytes("heap", leak)
    }
}

/// The bytes that heaptrack finds to be leaked under `leak`.
fn leaked_by_heaptrack(command: &Command) -> f64 {
    let (folder, mut heaptrack) = (TempDir::new().unwrap(), tool("heaptrack"));
    heaptrack.arg("-o").arg(folder.path().join("trace"));
    run(&mut nest(heaptrack, command)).success();
    let trace = fs::read_dir(&folder)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let (stacks, mut print) = (folder.path().join("stacks"), tool("heaptrack_print"));
    print.args(["--flamegraph-cost-type=leaked", "-F"]);
    run(print.arg(&stacks).arg(trace)).success();
    let stacks = fs::read_to_string(stacks).unwrap();
    let bytes = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
    stacks.lines().map(bytes).sum()
}

#[test]
fn a_leak_is_first_beside_ten_times_the_churn_and_agrees_with_heaptrack() {
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let programs = [
        (build("leak.c", "gcc", &[]), ["leak", "churn"]),
        (build("leak.cc", "g++", &[]), ["leak", "churn"]),
        (
            build("leak.rs", rustc.to_str().unwrap(), &[]),
            ["leak::leak", "leak::churn"],
        ),
    ];
    let mut python = tool("python3");
    python.arg(format!("{SOURCES}/leak.py"));
    let commands = programs.iter().map(|(it, names)| (it.command(&[]), *names));
    for (command, names) in commands.chain([(python, ["leak", "churn"])]) {
        let found = Captured::of("heap,alloc", &command).assert_finds_leak(names);
        assert_near("heaptrack's", found, leaked_by_heaptrack(&command), 0.2);
    }
}

#[test]
fn small_objects_of_python_stand_under_the_function_that_needed_their_arenas() {
    let mut python = tool("python3");
    let captured = Captured::of(
        "heap",
        python.args([&format!("{SOURCES}/leak.py"), "small"]),
    );
    assert_near("leak", captured.bytes("heap", "leak"), LEAK, 0.2);
}

#[track_caller]
fn assert_has_every_kind(command: &Command) -> Captured {
    let captured = Captured::of("heap,alloc", command);
    let stacks = ["heap", "alloc"].map(|event| captured.stacks(event));
    for (function, expected) in [
        ("by_malloc", [1, 1]),
        ("by_calloc", [2, 2]),
        ("by_realloc", [3, 6]),
        ("by_aligned_alloc", [4, 4]),
        ("by_posix_memalign", [5, 5]),
        ("by_mmap", [6, 8]),
        ("by_mremap", [7, 8]),
        ("for_another_thread", [0, 9]),
        ("by_reserving_more", [0, 0]),
        ("in_vain", [0, 0]),
        ("before_exec", [0, 12]),
        ("in_child", [10, 10]),
        ("before_fork", [11, 11]),
    ] {
        // A small block that a C library takes on the way may be a sample too.
        let mib = |stacks: &Folded| stacks.count(|it| it.calls(&["main", function])) / MIB;
        assert_eq!(
            stacks.each_ref().map(mib),
            expected,
            "{function}: {stacks:?}"
        );
    }
    captured
}

#[test]
fn every_way_to_get_and_give_back_memory_is_followed_in_glibc_and_musl() {
    assert_has_every_kind(&build("kinds.c", "musl-gcc", &["-static"]).command(&[]));
    let captured = assert_has_every_kind(&build("kinds.c", "gcc", &[]).command(&[]));
    let raw = pprof(&["-raw", captured.file.to_str().unwrap()]);
    let types = "inuse_space/bytes[dflt] alloc_space/bytes inuse_objects/count alloc_objects/count";
    assert!(raw.contains(types), "{raw}");
}

#[test]
fn further_allocators_are_followed_in_every_way_too() {
    let kinds = build("kinds.c", "gcc", &[]);
    for library in LIBRARIES {
        assert_has_every_kind(&preloading(library, &kinds, &[]));
    }
    assert_has_every_kind(&build("kinds.c", "musl-gcc", &[]).command(&[]));
}

#[test]
fn other_allocators_have_their_own_new_which_can_still_throw() {
    for library in LIBRARIES {
        let program = build(
            "leak.cc",
            "g++",
            &["-Wl,--no-as-needed", &format!("-l:{library}")],
        );
        // Debian's mimalloc ends the program instead, with or without probes.
        let throws = !library.contains("mimalloc");
        let captured = Captured::of("heap,alloc", &program.command(&["throw"][..throws.into()]));
        captured.assert_finds_leak(["leak", "churn"]);
        assert_eq!(captured.stdout.contains("caught 10"), throws);
    }
}

/// Whether a process's copy of the C library has had a breakpoint written into its code.
fn has_probes(process: &Process) -> bool {
    let maps = fs::read_to_string(format!("/proc/{}/smaps", process.outer_pid())).unwrap();
    let is_code = |line: &&str| line.contains("r-xp") && line.ends_with("libc.so.6");
    let mut fields = maps.lines().skip_while(|line| !is_code(line));
    !fields
        .find(|it| it.starts_with("Anonymous:"))
        .unwrap()
        .ends_with(" 0 kB")
}

#[test]
fn a_running_process_is_captured_through_the_daemon_and_no_other_pays() {
    let (leak, namespace) = (build("leak.c", "gcc", &[]), Namespace::create());
    let daemon = Daemon::start_in(&namespace, &[]);
    let [target, other] = [(); 2].map(|()| namespace.spawn(&leak.command(&["wait"])));
    for process in [&target, &other] {
        process.wait_for_sleepers("target", 1);
    }
    let (file, mut record) = (
        leak.path().with_extension("folded"),
        daemon.client("record"),
    );
    record.args(["-e", "heap", "-p", &target.pid().to_string(), "-o"]);
    let recorder = namespace.spawn(record.arg(&file));
    profiler_tests::wait_for("probes", || has_probes(&target).then_some(()));
    assert!(!has_probes(&other));
    // The capture begins once all of them are set.
    profiler_tests::wait_for("the capture", || {
        (daemon.metric("live_captures") > 0.0).then_some(())
    });
    daemon.wait_for_windows(1);
    target.signal(profiler_tests::Signal::USR1);
    recorder.wait().success();
    let stacks = Folded::parse(&fs::read_to_string(file).unwrap());
    assert_near("leak", stacks.count(|it| it.has("leak")), LEAK, 0.2);
}

#[test]
fn a_capture_keeps_few_samples_however_many_blocks_are_held() {
    let (leak, mut recorder) = (build("leak.c", "gcc", &[]), profiler());
    recorder.args(["record", "--json", "-e", "heap", "-c", "64"]);
    recorder.args(["--format=pprof", "-o", "/dev/null", "--"]);
    let printed = run(recorder.arg(leak.path()).arg("many")).json();
    let total = &printed["events"][0]["summary"]["total"];
    assert!(total["samples"].as_u64().unwrap() < 50_000, "{total}");
    assert_near(
        "all",
        total["value"].as_u64().unwrap(),
        300_000.0 * 256.0,
        0.1,
    );
}

#[test]
fn go_and_java_show_where_their_objects_are_made() {
    let folder = TempDir::new().unwrap();
    let (mut go, program) = (
        Go::Current.build(&folder, false),
        folder.path().join("garbage"),
    );
    go.args(["-ldflags=-s -w", "-o"]).arg(&program);
    run(go.arg(format!("{SOURCES}/garbage.go"))).success();
    let classes = Jdk::compile([format!("{SOURCES}/Garbage.java").into()]);
    let java = Jdk::of(17).java(&classes, "-XX:TLABSize=64k -XX:-ResizeTLAB Garbage");
    for (command, [small, large]) in [
        (Command::new(&program), ["main.small", "main.large"]),
        (java, ["Garbage.small", "Garbage.large"]),
    ] {
        let captured = Captured::of("alloc", &command);
        assert_near(small, captured.bytes("alloc", small), 300e6, 0.15);
        assert_near(large, captured.bytes("alloc", large), 100e6, 0.15);
    }
    let heap = run(record_heap().arg("--").arg(program));
    heap.assert_fails(1, &["garbage", "collector", "-e alloc"]);
}

fn record_heap() -> Command {
    let mut recorder = profiler();
    recorder.args(["record", "-e", "heap", "--format=pprof", "-o", "/dev/null"]);
    recorder
}

#[test]
fn what_cannot_be_seen_or_is_too_wide_is_refused_with_the_cause() {
    let stripped = build("leak.c", "gcc", &["-static", "-s"]);
    let outcome = run(record_heap().arg("--").arg(stripped.path()));
    outcome.assert_fails(1, &["target", "no allocator", "debug file"]);
    let jemalloc = build(
        "leak.c",
        "gcc",
        &[
            "-s",
            "-l:libjemalloc_pic.a",
            "-lm",
            "-Wl,--exclude-libs,ALL",
        ],
    );
    let warned = run(record_heap().arg("--").arg(jemalloc.path())).stderr;
    assert!(
        warned.contains("jemalloc built in, but not its symbols"),
        "{warned}"
    );
    let namespace = Namespace::create();
    (namespace.run(record_heap().args(["-a", "-d", "1s"]))).assert_fails(2, &["-p or a command"]);
    (namespace.run(profiler().args(["run", "-e", "alloc"]))).assert_fails(2, &["only `record`"]);
}
