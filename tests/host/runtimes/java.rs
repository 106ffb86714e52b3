//! Java, on real JVMs that are started with no flag for the profiler's sake.

use std::ffi::OsString;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use profiler_tests::{
    Daemon, Jdk, Namespace, Process, Program, Recording, Stack, Trace, fetched, nest, profiler,
    record, run, tool, wait_for,
};
use tempfile::TempDir;

use super::recordings::{locations_of, waits_of};

const SPIN: &str = "shop.Shop.spin";

/// A folder with the classes of `shop.Shop`, which are compiled only once.
fn shop() -> TempDir {
    static CLASSES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
        let compiled = Jdk::compile(Jdk::shop_sources());
        let files = fs::read_dir(compiled.path().join("shop"))
            .unwrap()
            .flatten();
        Vec::from_iter(files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())))
    });
    let folder = TempDir::new().unwrap();
    let package = folder.path().join("shop");
    fs::create_dir(&package).unwrap();
    for (name, bytes) in &*CLASSES {
        fs::write(package.join(name), bytes).unwrap();
    }
    folder
}

/// From where the thread began, with no frame of Java that lacks its name.
fn is_whole(stack: &Stack) -> bool {
    // Before it has an interpreter, the JVM generates a stub to ask the CPU what it is.
    let is_named = !stack.has("[java]") && (!stack.has("[anonymous]") || stack.has("init_globals"));
    is_named && !stack.is_cut() && !stack.is_lost()
}

#[track_caller]
fn whole(frequency: &str, command: &Command) -> Recording {
    let recording = record(&["-F", frequency], command);
    assert!(recording.status.success(), "{}", recording.stderr);
    recording.stacks.assert_share(0.99, is_whole);
    recording
}

fn assert_shares(release: u32) {
    let classes = shop();
    let Recording { stacks, stdout, .. } = whole(
        "2999",
        &Jdk::of(release).java(&classes, "shop.Shop shares 2"),
    );
    let times = stdout.lines().next().unwrap().split(' ');
    let times = Vec::from_iter(times.map(|it| it.parse::<f64>().unwrap()));
    let working = stacks.only(|stack| stack.has(SPIN));
    let lambda = ["shop.Shop.shares", "shop.Shop$$Lambda.applyAsInt"];
    working.assert_share(0.995, |stack| {
        stack.has("JavaMain") && stack.has("shop.Shop.main") && stack.calls(&lambda)
    });
    for (method, time) in ["price", "tax", "größe"].iter().zip(&times) {
        let found = working.share(|stack| stack.calls(&[&format!("shop.Shop.{method}"), SPIN]));
        let measured = time / times.iter().sum::<f64>();
        assert!(
            (found - measured).abs() < 0.03,
            "{method}: {found} {measured}"
        );
    }
}

#[test]
fn shares_are_those_that_the_program_measures() {
    assert_shares(17);
}

#[test]
fn so_are_they_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_shares);
}

#[test]
fn a_jvm_that_writes_a_perf_map_has_the_same_names() {
    let options = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    let (classes, mut shell) = (shop(), tool("sh"));
    shell.args(["-c", r#""$@" & wait && rm /tmp/perf-$!.map"#, "sh"]);
    let java = Jdk::of(17).java(&classes, &format!("{options} shop.Shop shares 1"));
    let stacks = whole("997", &nest(shell, &java)).stacks;
    stacks.assert_share(0.25, |stack| stack.calls(&["shop.Shop.price", SPIN]));
}

fn assert_lines(release: u32, options: &str) {
    let classes = shop();
    let java = Jdk::of(release).java(&classes, &format!("{options} shop.Shop shares 0.7"));
    let source = include_str!("../../programs/java/shop/Shop.java");
    let locations = locations_of("499", &java);
    for method in ["price", "shares", "spin"] {
        let marked = source
            .lines()
            .position(|it| it.ends_with(&format!("line of {method}")));
        let line = (
            format!("shop.Shop.{method}"),
            format!("Shop.java:{}", marked.unwrap() + 1),
        );
        assert!(
            locations.iter().any(|it| it.lines.contains(&line)),
            "{line:?}"
        );
    }
    let is_inlined = |lines: &[(String, String)]| lines.len() > 1 && lines[0].0 == SPIN;
    let has_inlined = locations.iter().any(|it| is_inlined(&it.lines));
    assert_eq!(has_inlined, options != "-Xint");
}

/// The second option has methods compiled at once, so that the test need not wait for that.
const TIERS: [&str; 2] = [
    "-Xint",
    "-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=100",
];

#[test]
fn interpreted_and_inlined_methods_have_their_files_and_lines() {
    (TIERS.iter()).for_each(|options| assert_lines(25, options));
}

#[test]
fn so_have_they_on_further_jdks() {
    for release in [8, 11, 17, 21] {
        (TIERS.iter()).for_each(|options| assert_lines(release, options));
    }
}

fn assert_deep(release: u32) {
    let (jdk, classes) = (Jdk::of(release), shop());
    let depth = |stack: &Stack| {
        let is_level = |frame: &&String| ["shop.Shop.ping", "shop.Shop.pong"].contains(&&***frame);
        stack.frames.iter().filter(is_level).count()
    };
    let stacks = whole("997", &jdk.java(&classes, "shop.Shop deep 1")).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.995, |stack| depth(stack) == 601);

    let java = jdk.java(&classes, "-Xint shop.Shop too-deep 0.3");
    let stacks = record(&["-F", "499"], &java).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.95, |it| it.is_cut() && depth(it) > 1000);
}

#[test]
fn a_stack_is_whole_at_a_depth_of_600_and_cut_past_the_limit() {
    assert_deep(17);
}

#[test]
fn so_is_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_deep);
}

/// Stubs, barriers, exceptions and calls of C, beside the collector's and the compilers' threads.
fn assert_mixed(release: u32, collector: &str) {
    let (classes, arguments) = (shop(), format!("-XX:+Use{collector}GC shop.Shop mixed 1.2"));
    let stacks = whole("997", &Jdk::of(release).java(&classes, &arguments)).stacks;
    let has = |part: &'static str| move |it: &Stack| it.frames.iter().any(|it| it.contains(part));
    for thread in ["CompileBroker::compiler_thread_loop", "shop.Shop.mixed"] {
        assert!(stacks.count(has(thread)) > 20, "{thread}: {stacks:?}");
    }
    let in_stub = stacks.only(|stack| stack.user_leaf().is_some_and(|it| it.starts_with("[Stub")));
    in_stub.assert_share(0.9, |stack| stack.has("shop.Shop.mixed"));
    // Most of that is the digest. Its call has no record, and the nearest is of some other method.
    in_stub.assert_share(0.75, |stack| !has("java.lang.Integer.")(stack));
}

#[test]
fn stacks_are_whole_with_each_collector() {
    for (release, collector) in [(17, "Parallel"), (17, "G1"), (25, "Z")] {
        assert_mixed(release, collector);
    }
}

#[test]
fn so_are_they_with_each_on_further_jdks() {
    for release in [8, 11, 21, 25] {
        assert_mixed(release, "G1");
        assert_mixed(release, "Parallel");
    }
    assert_mixed(17, "Z");
    assert_mixed(21, "Z");
}

fn assert_javac(release: u32) {
    let (classes, output) = (shop(), TempDir::new().unwrap());
    let mut javac = Jdk::of(release).java(&classes, "shop.Shop javac 0 -encoding UTF-8 -d");
    let stacks = whole("1999", javac.arg(output.path()).args(Jdk::shop_sources())).stacks;
    stacks.assert_share(0.1, |it| {
        it.has("com.sun.tools.javac.main.JavaCompiler.compile")
    });
}

#[test]
fn javac_is_whole_from_its_first_sample() {
    assert_javac(17);
}

#[test]
fn so_is_that_of_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_javac);
}

fn assert_churn(release: u32) {
    let classes = shop();
    let arguments = "-XX:ReservedCodeCacheSize=3m -XX:+UseSerialGC shop.Shop churn 2";
    let Recording { stacks, stdout, .. } =
        record(&["-F", "1999"], &Jdk::of(release).java(&classes, arguments));
    let unloaded = stdout.lines().find_map(|line| line.parse().ok());
    assert!(unloaded > Some(10), "{stdout}");
    // The last digit of a copy's name is that of the method which it calls.
    let digits = |stack: &Stack| {
        let at = stack
            .frames
            .iter()
            .position(|it| it.starts_with("shop.Churn$Copy"))?;
        let copy = stack.frames[at].strip_suffix(".applyAsInt")?.chars().last();
        let mark = stack.frames.get(at + 1)?.strip_prefix("shop.Churn.mark")?;
        Some((copy, mark.chars().next()))
    };
    let working = stacks.only(|stack| stack.has(SPIN));
    working.assert_share(0.9, |stack| is_whole(stack) && digits(stack).is_some());
    working.assert_share(1.0, |stack| {
        digits(stack).is_none_or(|(copy, mark)| copy == mark)
    });
}

#[test]
fn a_class_that_takes_an_unloaded_one_s_place_never_gets_its_name() {
    assert_churn(17);
}

#[test]
fn nor_does_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_churn);
}

fn assert_virtual(release: u32) {
    let classes = shop();
    let stacks = whole(
        "997",
        &Jdk::of(release).java(&classes, "shop.Shop virtual 1.5"),
    )
    .stacks;
    let carrier = [
        "java.lang.VirtualThread.runContinuation",
        "jdk.internal.vm.Continuation.run",
    ];
    let is_carried = |stack: &Stack| stack.has("start_thread") && stack.calls(&carrier);
    for method in ["shop.Virtual.steady", "shop.Virtual.yielding"] {
        (stacks.only(|it| it.has(method) && it.has(SPIN))).assert_share(0.99, is_carried);
    }
    // Frames that are missing from the stack are said to be.
    let yielding = stacks.only(|stack| stack.has("shop.Virtual.yielding") && is_carried(stack));
    yielding.assert_share(1.0, |stack| {
        stack.has("java.lang.VirtualThread.run") || stack.has("[frames in the heap]")
    });
}

#[test]
fn a_virtual_thread_stands_on_its_carrier() {
    assert_virtual(25);
}

#[test]
fn so_does_it_on_a_further_jdk() {
    assert_virtual(21);
}

/// The frames of the first compiler are large, so the stub that thaws 200 of them has a large one.
/// Under a hundredth of the samples are in it, so it takes a long run to have enough on a busy machine.
#[test]
fn a_deep_virtual_thread_stands_on_its_carrier_while_it_is_thawed() {
    let (classes, args) = (shop(), "-XX:TieredStopAtLevel=1 shop.Shop virtual 10");
    let stacks = record(&["-F", "4999"], &Jdk::of(25).java(&classes, args)).stacks;
    let thawing = stacks.only(|stack| stack.frames.iter().any(|it| it.starts_with("thaw<")));
    thawing.assert_share(0.8, |stack| stack.has("start_thread"));
}

#[test]
fn a_program_that_embeds_the_jvm_has_c_and_java_in_the_order_of_their_calls() {
    let (home, classes) = (Jdk::of(17).home.display().to_string(), shop());
    let flags = format!("-O2 -I{home}/include -I{home}/include/linux java/native.c");
    let build = |name, more: String| {
        Program::compile(
            name,
            "gcc",
            &Vec::from_iter(format!("{flags} {more}").split(' ')),
        )
    };
    let library = build("native.so", "-shared -fPIC".into());
    let server = format!("{home}/lib/server");
    let program = build(
        "embedded",
        format!("-DEMBED -L{server} -Wl,-rpath,{server} -ljvm"),
    );
    let mut embedded = program.command(&[]);
    embedded.arg(classes.path()).args(["native", "1"]);
    let stacks = whole("997", embedded.arg(library.path())).stacks;
    let down = [
        "shop.Native.run",
        "shop.Native.down",
        "Java_shop_Native_down",
    ];
    let up = [
        "JavaCalls::call_helper",
        "shop.Native.up",
        "shop.Shop.price",
    ];
    for leaf in ["in_c", SPIN] {
        let working = stacks.only(|stack| stack.user_leaf() == Some(leaf));
        assert!(working.total() > 50, "{stacks:?}");
        working.assert_share(0.99, |stack| {
            stack.frames[0] == "_start" && stack.calls(&down) && (leaf != SPIN || stack.calls(&up))
        });
    }
}

fn assert_waits(release: u32) {
    let classes = shop();
    let jvm = Process::spawn(&mut Jdk::of(release).java(&classes, "shop.Shop waits 0"));
    for stacks in waits_of(&jvm) {
        stacks.assert_share(0.99, is_whole);
        let waiters = stacks.only(|stack| stack.has("shop.Shop$$Lambda.run"));
        for wait in ["inSleep", "inLatch", "inMonitor", "inNaps"] {
            waiters.assert_share(0.15, |it| {
                it.has(&format!("shop.Shop.{wait}")) && it.in_kernel()
            });
        }
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_capture_shows_where_it_waits() {
    assert_waits(17);
}

#[test]
fn so_does_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_waits);
}

#[test]
fn tracepoints_and_counters_have_java_frames_too() {
    let (classes, write) = (shop(), "syscalls:sys_enter_write");
    let java = Jdk::of(17).java(&classes, "shop.Shop shares 0.1");
    let trace = Trace::of(&format!("-e {write},page-faults -c 1"), &java);
    let is_printing = |stack: &Stack| {
        is_whole(stack) && stack.calls(&["shop.Shop.shares", "java.io.PrintStream.println"])
    };
    assert!(trace.stacks(write).count(is_printing) > 0);
    assert!(
        trace
            .stacks("page-faults")
            .count(|it| it.has("shop.Shop.<clinit>"))
            > 0
    );
}

const SERVER: &str = r#"<Server port="-1"><Service name="s">
    <Connector address="127.0.0.1" port="0"/>
    <Engine name="e" defaultHost="localhost"><Host name="localhost">
        <Context path="/examples" docBase="EXAMPLES"/>
    </Host></Engine>
</Service></Server>"#;

/// Debian's Tomcat with its examples, as process 1 of a PID namespace, on a stripped `libjvm.so`.
fn tomcat(base: &TempDir) -> Command {
    let (jdk, share) = (Jdk::of(17), fetched("tomcat/usr/share"));
    let examples = share.join("tomcat10-examples/examples");
    fs::create_dir(base.path().join("conf")).unwrap();
    let server = SERVER.replace("EXAMPLES", examples.to_str().unwrap());
    fs::write(base.path().join("conf/server.xml"), server).unwrap();
    let jars = fs::read_dir("/usr/share/java")
        .unwrap()
        .map(|jar| jar.unwrap().path());
    let jars = jars.filter(|jar| jar.to_str().unwrap().contains("/tomcat10-"));
    let path = std::env::join_paths(jars.chain([share.join("tomcat10/bin/bootstrap.jar")]));
    let java = jdk.java(path.unwrap(), "org.apache.catalina.startup.Bootstrap start");
    let mut unshare = tool("unshare");
    unshare.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
    ]);
    unshare.arg(r#"strip -o stripped "$0" && mount --bind stripped "$0" && exec "$@" 2>&1"#);
    unshare
        .arg(jdk.home.join("lib/server/libjvm.so"))
        .current_dir(base);
    nest(unshare, &java)
}

#[test]
fn a_tomcat_that_is_older_than_the_daemon_is_whole_under_load() {
    let (namespace, base) = (Namespace::create(), TempDir::new().unwrap());
    let tomcat = namespace.spawn(&tomcat(&base));
    tomcat.wait_for_output("Server startup");
    let log = tomcat.stdout();
    let port = log
        .split("-auto-1-")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();

    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let servlets = "{RequestHeader,RequestInfo,RequestParam,Cookie}Example";
    let url = format!("http://127.0.0.1:{port}/examples/servlets/servlet/{servlets}?[1-9999999]");
    let mut curl = tool("sh");
    let _load =
        daemon.spawn(curl.args(["-c", r#"exec curl -s --noproxy '*' "$0" >/dev/null"#, &url]));
    let is_serving = |stack: &Stack| {
        let adapter = "org.apache.catalina.connector.CoyoteAdapter.service";
        stack.has("java.lang.Thread.run")
            && stack.has(adapter)
            && stack.has("RequestHeaderExample.doGet")
    };
    let stacks = daemon.export_settled("comm=java", 1500, is_serving);
    stacks.assert_share(0.99, is_whole);
    assert!(stacks.count(is_serving) > 10, "{stacks:?}");

    // Under systemd or in a container, its cgroup may have a better name for it.
    let of = |matcher: &str| {
        daemon
            .export(&["--where", "comm=java", "--where", matcher])
            .total()
    };
    assert_eq!(of("service=java"), 0);
    let has_own_name = daemon
        .export(&["--where", "comm=curl", "--where", "service=curl"])
        .total()
        > 0;
    assert_eq!(
        of("service=org.apache.catalina.startup.Bootstrap") > 0,
        has_own_name
    );
    daemon.ledger().assert_balances();
}

#[test]
fn a_jvm_that_cannot_be_read_keeps_its_native_stack_and_costs_no_other() {
    let flags = [
        "-O2",
        "-fno-omit-frame-pointer",
        "-rdynamic",
        "java/impostor.c",
    ];
    let (impostor, classes) = (Program::compile("libjvm.so", "gcc", &flags), shop());
    let check = |process: &Process| {
        run(profiler().args(["check", "-p", &process.outer_pid().to_string()])).success()
    };
    let daemon = Daemon::start(&["-F", "199"]);
    let running = daemon.spawn(&impostor.command(&[]));
    let jvm = daemon.spawn(&Jdk::of(17).java(&classes, "shop.Shop shares 1000"));
    let why = "keeps its native frames: this version does not describe";
    wait_for("a warning", || {
        (daemon.status()["warnings"].to_string().contains(why)).then_some(())
    });
    assert!(check(&running).contains(why));

    let is_native = |stack: &Stack| !stack.is_cut() && stack.calls(&["main", "[anonymous]"]);
    (daemon.export_settled("comm=libjvm.so", 100, is_native)).assert_share(0.97, is_native);
    let is_java = |stack: &Stack| is_whole(stack) && stack.has(SPIN);
    (daemon.export_settled("comm=java", 200, is_java)).assert_share(0.97, is_whole);
    assert!(check(&jvm).contains("lacks nothing"));
}
