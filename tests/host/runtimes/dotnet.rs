//! .NET, on real runtimes that are started with no setting for the profiler's sake.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::OnceLock;

use profiler_tests::{
    Daemon, Dotnet, DotnetProgram, Namespace, Process, Program, Recording, Stack, Trace, nest,
    profiler, record, run, tool, wait_for,
};
use tempfile::TempDir;

use super::recordings::{locations_of, waits_of};

const SPIN: &str = "Store.Shop.Spin";
const FURTHER: [u32; 2] = [8, 9];

/// `Shop.dll`, which is compiled once for each release.
fn compiled(release: u32) -> &'static DotnetProgram {
    static PROGRAMS: [OnceLock<DotnetProgram>; 3] = [const { OnceLock::new() }; 3];
    let compile = || Dotnet(release).compile("Shop", "-debug:portable Shop.cs Churn.cs", &[]);
    PROGRAMS[release as usize - 8].get_or_init(compile)
}

pub fn shop(release: u32, arguments: &str) -> (TempDir, Command) {
    let folder = TempDir::new().unwrap();
    let command = compiled(release).command(&folder, arguments);
    (folder, command)
}

/// From where the thread began, with no managed frame that lacks its name.
fn is_whole(stack: &Stack) -> bool {
    let is_unnamed = |frame: &String| {
        ["[dotnet]", "[anonymous]", "[collectible code]"].contains(&&**frame)
            || frame.contains(".dll+")
            || frame.ends_with(".dll]")
    };
    !stack.frames.iter().any(is_unnamed) && !stack.is_cut() && !stack.is_lost()
}

/// The recording keeps only its whole stacks.
#[track_caller]
fn whole(frequency: &str, command: &Command) -> Recording {
    let mut recording = record(&["-F", frequency], command);
    assert!(recording.status.success(), "{}", recording.stderr);
    let stacks = &recording.stacks;
    eprintln!(
        "{:.4} of {} are whole",
        stacks.share(is_whole),
        stacks.total()
    );
    stacks.assert_share(0.99, is_whole);
    recording.stacks = stacks.only(is_whole);
    recording
}

/// Also shows that the method's frame is there only once, after it has been replaced in its loop.
fn assert_shares(command: &Command) {
    let Recording { stacks, stdout, .. } = whole("2999", command);
    let times = Vec::from_iter(
        (stdout.lines().next().unwrap().split(' ')).map(|it| it.parse::<f64>().unwrap()),
    );
    let working = stacks.only(|stack| stack.has(SPIN));
    working.assert_share(0.995, |stack| {
        stack.has("__libc_start_main") && stack.calls(&["Store.Shop.Main", "Store.Shop.Shares"])
    });
    for (method, time) in ["Price", "Tax", "Größe"].iter().zip(&times) {
        let chain = ["Store.Shop.Shares", &format!("Store.Shop.{method}"), SPIN];
        let found = working.share(|stack| stack.calls(&chain) && !stack.calls(&[SPIN, SPIN]));
        let measured = time / times.iter().sum::<f64>();
        eprintln!("{method}: {found:.4} of the samples, and {measured:.4} of the time");
        assert!((found - measured).abs() < 0.03);
    }
}

#[test]
fn shares_are_those_that_the_program_measures() {
    assert_shares(&shop(10, "shares 1.5").1);
}

#[test]
fn so_are_they_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_shares(&shop(it, "shares 1.5").1));
}

fn assert_lines(command: &Command) {
    let source = include_str!("../../programs/dotnet/Shop.cs");
    let lines = BTreeSet::from_iter(
        locations_of("499", command)
            .into_iter()
            .flat_map(|it| it.lines),
    );
    for method in ["Price", "Shares", "Spin"] {
        let marked = source
            .lines()
            .position(|it| it.ends_with(&format!("line of {method}")));
        let (function, line) = (
            format!("Store.Shop.{method}"),
            format!("/Shop.cs:{}", marked.unwrap() + 1),
        );
        let found = Vec::from_iter(lines.iter().filter(|it| it.0 == function));
        assert!(
            found.iter().any(|it| it.1.ends_with(&line)),
            "{line}: {found:?}"
        );
    }
}

#[test]
fn methods_have_their_lines_from_a_pdb_beside_their_assembly() {
    assert_lines(&shop(10, "shares 0.5").1);
}

#[test]
fn so_have_they_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_lines(&shop(it, "shares 0.5").1));
}

#[test]
fn the_pdb_of_another_build_gives_no_lines() {
    let (folder, command) = shop(10, "shares 0.2");
    let pdb = folder.path().join("Shop.pdb");
    // Its id is the first thing after the names of its streams.
    let mut bytes = fs::read(&pdb).unwrap();
    let id = bytes.windows(5).position(|it| it == b"#Blob").unwrap() + 8;
    bytes[id] ^= 1;
    fs::write(pdb, bytes).unwrap();
    let lines = Vec::from_iter(
        locations_of("499", &command)
            .into_iter()
            .flat_map(|it| it.lines),
    );
    assert!(
        lines.iter().any(|it| it.0 == SPIN) && !lines.iter().any(|it| it.1.contains("Shop.cs"))
    );
}

#[test]
fn further_a_single_file_program_has_names_and_the_lines_of_its_embedded_pdb() {
    let folder = TempDir::new().unwrap();
    let program = Dotnet(10).compile("Shop", "-debug:embedded Shop.cs Churn.cs", &[]);
    let mut single = program.self_contained(&folder, true);
    let mut parsing = nest(tool("env"), &single);
    let mut waiting = nest(tool("env"), &single);
    assert_waits(waiting.args(["waits", "0"]));
    assert_lines(single.args(["shares", "0.5"]));
    assert_parse(parsing.args(["parse", "0.5"]));
}

fn assert_deep(release: u32) {
    let depth = |stack: &Stack| {
        let is_level =
            |frame: &&String| ["Store.Shop.Ping", "Store.Shop.Pong"].contains(&&***frame);
        stack.frames.iter().filter(is_level).count()
    };
    let stacks = whole("997", &shop(release, "deep 1").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.99, |stack| depth(stack) == 601);

    let stacks = record(&["-F", "499"], &shop(release, "too-deep 0.3").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.95, |it| it.is_cut() && depth(it) > 1000);
}

#[test]
fn a_stack_is_whole_at_a_depth_of_600_and_cut_past_the_limit() {
    assert_deep(10);
}

#[test]
fn so_is_it_on_further_releases() {
    FURTHER.into_iter().for_each(assert_deep);
}

/// The frames after `caller`, up to the first of the kernel.
fn callees<'a>(stack: &'a Stack, caller: &str) -> Vec<&'a str> {
    stack
        .user_frames()
        .skip_while(|&frame| frame != caller)
        .skip(1)
        .collect()
}

/// Without tiers, methods are optimised at once, and calls of interfaces go through stubs.
fn assert_calls(release: u32, is_tiered: &str) {
    const CHAIN: [&str; 5] = ["Take", "Saving", "Growing", "Frameless", "Leaf"];
    let (_folder, mut command) = shop(release, "calls 1");
    let stacks = whole("2999", command.env("DOTNET_TieredCompilation", is_tiered)).stacks;
    let is_in_calls = |it: &str| it.starts_with("Store.Calls.");
    let calling = stacks.only(|stack| {
        stack
            .user_leaf()
            .is_some_and(|it| is_in_calls(it) || it == "[stub]")
            && stack.frames.iter().any(|it| is_in_calls(it))
    });
    calling.assert_share(1.0, |stack| {
        let mut callees = callees(stack, "Store.Calls.Run");
        callees.pop_if(|it| *it == "[stub]");
        // The constructors run once. The runtime calls them, through a stub.
        stack.has("Store.Calls..cctor")
            || callees
                .last()
                .is_some_and(|it| it.starts_with("libcoreclr.so"))
            || (stack.calls(&["Store.Shop.Repeat", "Store.Calls.Run"])
                && callees.len() <= CHAIN.len()
                && (callees.iter().zip(CHAIN)).all(|(found, it)| found.ends_with(it)))
    });
    for leaf in CHAIN
        .into_iter()
        .chain((is_tiered == "0").then_some("[stub]"))
    {
        assert!(
            calling.count(|it| it.user_leaf().unwrap().ends_with(leaf)) > 5,
            "{leaf}: {calling:?}"
        );
    }
}

#[test]
fn no_prologue_or_epilogue_or_stub_skips_a_caller() {
    assert_calls(10, "0");
}

#[test]
fn nor_does_one_on_further_releases() {
    for release in FURTHER {
        assert_calls(release, "0");
    }
    (8..=10).for_each(|release| assert_calls(release, "1"));
}

/// Without tiers, precompiled methods are never replaced.
fn assert_parse(command: &mut Command) {
    const CHAIN: [&str; 5] = [
        "Store.Shop.Repeat",
        "Store.Calls.Parse",
        "System.Version.ParseVersion",
        "System.Number.TryParseBinaryIntegerStyle",
        "System.Number.IsWhite",
    ];
    let stacks = whole("2999", command.env("DOTNET_TieredCompilation", "0")).stacks;
    let parsing = stacks.only(|stack| stack.has(CHAIN[0]));
    for depth in 2..=CHAIN.len() {
        let within = parsing.only(|stack| stack.has(CHAIN[depth - 1]));
        assert!(within.total() > 10, "{parsing:?}");
        within.assert_share(1.0, |stack| stack.calls(&CHAIN[..depth]));
    }
}

#[test]
fn nor_does_one_in_precompiled_code() {
    assert_parse(&mut shop(10, "parse 1").1);
}

#[test]
fn nor_in_that_of_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_parse(&mut shop(it, "parse 1").1));
}

fn assert_names(release: u32) {
    // With a profile of its own, the compiler would inline the iterator.
    let (_folder, mut command) = shop(release, "names 1");
    let stacks = whole("1999", command.env("DOTNET_TieredPGO", "0")).stacks;
    let callers = stacks.stacks.iter().filter_map(|stack| {
        let at = stack.frames.iter().position(|it| it == SPIN)?;
        Some(stack.frames[at - 1].as_str())
    });
    let written = [
        "Store.Native.Compare",
        "Store.Shelf.Row.Count",
        "Store.Shop.Checkout",
        "Store.Shop.Items",
        "Store.Shop.Names.<lambda>",
        "Store.Shop.Names.Local",
    ];
    assert_eq!(BTreeSet::from_iter(callers), written.into());
    let called_by_c = stacks.only(|stack| stack.has("Store.Native.Compare"));
    called_by_c.assert_share(0.99, |stack| {
        let callees = callees(stack, "Store.Native.Sort");
        callees.iter().any(|it| it.starts_with("qsort")) && stack.has("Store.Shop.Main")
    });
}

#[test]
fn a_method_is_named_as_it_was_written_and_stands_on_the_c_that_calls_it() {
    assert_names(10);
}

#[test]
fn so_is_one_on_further_releases() {
    FURTHER.into_iter().for_each(assert_names);
}

/// Exceptions, collections and emitted code, beside the compiler's thread.
fn assert_mixed(release: u32) {
    let stacks = whole("1999", &shop(release, "mixed 1.5").1).stacks;
    let has = |part: &'static str| move |it: &Stack| it.frames.iter().any(|it| it.contains(part));
    for part in [
        "libclrjit.so",
        "_TryMatchAtCurrentPosition",
        "System.Text.Json.",
    ] {
        assert!(stacks.count(has(part)) > 10, "{part}: {stacks:?}");
    }
    let catching = stacks.only(|it| {
        it.calls(&["Store.Shop.Fail", SPIN]) && it.has("System.Int32.Parse") | has("Throw")(it)
    });
    catching.assert_share(0.99, |stack| {
        stack.calls(&["Store.Shop.Mixed", "Store.Shop.Fail"])
    });
}

/// The runtime's own list of what it has compiled is a second opinion on the names.
fn assert_listed(release: u32) {
    let (folder, mut command) = shop(release, "mixed 1");
    command.envs([("DOTNET_ReadyToRun", "0"), ("DOTNET_PerfMapEnabled", "3")]);
    let stacks = whole(
        "1999",
        command.env("DOTNET_PerfMapJitDumpPath", folder.path()),
    )
    .stacks;
    let mut files = fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    let map = files
        .find(|path| path.to_str().unwrap().contains("/perf-"))
        .unwrap();
    let listed = BTreeSet::from_iter(
        fs::read_to_string(map)
            .unwrap()
            .lines()
            .filter_map(listed_name),
    );
    let frames = stacks.stacks.iter().flat_map(|stack| &stack.frames);
    let named =
        BTreeSet::from_iter(frames.filter(|it| it.starts_with("System.") && !it.contains('<')));
    // What the compiler has made has other names there, which start with its method's.
    let is_listed = |name: &str| {
        listed
            .iter()
            .any(|it| name == it || (it.ends_with('.') && name.starts_with(it)))
    };
    let unlisted = Vec::from_iter(named.iter().filter(|name| !is_listed(name)));
    assert!(named.len() > 100 && unlisted.is_empty(), "{unlisted:?}");
}

/// `A.B.C.D` for a line of a perf map such as ``… [Assembly] A.B`1+C[T]::D(int32)[Tier1]``. A name that
/// the compiler has made is cut after the method that it is from.
fn listed_name(line: &str) -> Option<String> {
    let (owner, method) = line.split_once("::")?;
    let owner = owner.rsplit_once("] ")?.1.split('[').next()?;
    let types = owner.split('+').map(|it| it.split('`').next().unwrap());
    let parts = Vec::from_iter(
        types
            .filter(|it| !it.starts_with("<>c"))
            .chain(method.split('(').next()),
    );
    let name = parts.join(".");
    Some(match name.split_once(".<") {
        Some((owner, _)) => format!("{owner}."),
        None => name,
    })
}

#[test]
fn exceptions_and_emitted_code_are_whole() {
    assert_mixed(10);
}

#[test]
fn so_are_those_of_further_releases() {
    FURTHER.into_iter().for_each(assert_mixed);
}

#[test]
fn further_all_names_are_in_the_runtime_s_perf_map() {
    (8..=10).for_each(assert_listed);
}

fn assert_faults(release: u32) {
    let stacks = record(&["-F", "499"], &shop(release, "faults 0.5").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.99, |stack| {
        let frames = stack.frames.iter().filter(|&it| it == "Store.Shop.Fault");
        is_whole(stack) && stack.has("Store.Shop.Main") && frames.count() == 2
    });
}

#[test]
fn the_handler_of_a_null_reference_stands_on_the_method_that_faulted() {
    assert_faults(10);
}

#[test]
fn so_does_that_of_further_releases() {
    FURTHER.into_iter().for_each(assert_faults);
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

fn assert_churn(release: u32) {
    let Recording { stacks, stdout, .. } = record(&["-F", "1999"], &shop(release, "churn 1.5").1);
    assert!(
        stdout.lines().find_map(|line| line.parse().ok()) > Some(10),
        "{stdout}"
    );
    let digits = |stack: &Stack| {
        let at = stack
            .frames
            .iter()
            .position(|it| it.starts_with("Store.Churn.Mark"))?;
        let copy = &stack.frames[at.checked_sub(1)?];
        let copy = copy
            .strip_prefix("Emitted")
            .or(copy.strip_prefix("Store.Churn.Loaded"))?;
        Some((copy.chars().last(), stack.frames[at].chars().last()))
    };
    for caller in ["Store.Churn.Emit", "Store.Churn.Load"] {
        let working = stacks.only(|stack| stack.has(SPIN) && stack.has(caller));
        eprintln!(
            "{caller}: {:.4} are named",
            working.share(|it| digits(it).is_some())
        );
        // The others' code was gone before the profiler's turn came.
        working.assert_share(0.2, |stack| is_whole(stack) && digits(stack).is_some());
        working.assert_share(1.0, |stack| {
            digits(stack).is_none_or(|(copy, mark)| copy == mark)
        });
    }
}

#[test]
fn code_that_takes_the_place_of_freed_code_never_gets_its_name() {
    assert_churn(10);
}

#[test]
fn nor_does_it_on_further_releases() {
    FURTHER.into_iter().for_each(assert_churn);
}

fn assert_waits(command: &mut Command) {
    let program = Process::spawn(command);
    for stacks in waits_of(&program) {
        stacks.assert_share(0.99, is_whole);
        for wait in ["InSleep", "InLock", "Waits"] {
            stacks.assert_share(0.05, |it| {
                it.has(&format!("Store.Shop.{wait}")) && it.in_kernel()
            });
        }
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_capture_shows_where_it_waits() {
    assert_waits(&mut shop(10, "waits 0").1);
}

#[test]
fn so_does_it_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_waits(&mut shop(it, "waits 0").1));
}

#[test]
fn tracepoints_and_counters_have_managed_frames_too() {
    let (_folder, command) = shop(10, "names 0.5");
    let call = "syscalls:sys_enter_clock_gettime";
    let trace = Trace::of(&format!("-e {call},page-faults -c 1"), &command);
    let is_timing =
        |it: &Stack| is_whole(it) && it.has("Store.Shop.Main") && it.has("Store.Native.CpuTime");
    assert!(trace.stacks(call).count(is_timing) > 0);
    assert!(
        trace
            .stacks("page-faults")
            .count(|it| it.has("Store.Shop.Names"))
            > 0
    );
}

/// A self-contained server as process 1 of a PID namespace, in a folder that only it has mounted.
#[test]
fn a_kestrel_that_is_older_than_the_daemon_is_whole_under_load() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let mount = TempDir::new().unwrap();
    Dotnet::server().self_contained(&folder, false);
    let mut unshare = tool("unshare");
    unshare.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
    ]);
    unshare.arg(r#"mount --bind "$0" "$1" && cd "$1" && exec ./Server"#);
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
    let check = |process: &Process| {
        run(profiler().args(["check", "-p", &process.outer_pid().to_string()])).success()
    };
    let (daemon, (_folder, command)) = (Daemon::start(&["-F", "199"]), shop(10, "shares 1000"));
    let (running, program) = (daemon.spawn(&impostor.command(&[])), daemon.spawn(&command));
    let why = "keeps its native frames: version 99 is not known";
    wait_for("a warning", || {
        (daemon.status()["warnings"].to_string().contains(why)).then_some(())
    });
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
