//! Generated code is named from perf maps and jitdumps: Node's, and ones that are wrong.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use profiler_tests::{
    Daemon, Folded, MIB, Node, Process, Program, Recording, Stack, assert_within, nest, profiler,
    record, run, tool, wait_for,
};
use tempfile::TempDir;

use super::processes::{check, in_container};

const INTERPRETED: &str = "--interpreted-frames-native-stack";

fn source(name: &str) -> String {
    format!("{}/programs/jit/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// In `folder`, since V8 leaves a log there.
fn node(folder: &TempDir, flags: &[&str], seconds: &str) -> Command {
    let mut node = Node::of(Node::USUAL).command();
    node.args(flags).args([&source("hot.js"), seconds]);
    node.current_dir(folder);
    node
}

/// The map of a program that has printed its id. It is removed when this is dropped.
struct Map(PathBuf);

impl Map {
    fn of(stdout: &str) -> Self {
        Self(format!("/tmp/perf-{}.map", stdout.trim()).into())
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn recorded(command: &Command) -> Folded {
    let Recording {
        stacks,
        stdout,
        status,
        ..
    } = record(&["-F", "499"], command);
    drop(Map::of(&stdout));
    assert!(status.success());
    stacks
}

/// As process 1 of a PID namespace, with `tmp` for its `/tmp`.
fn contained(tmp: &TempDir, command: &Command) -> Command {
    let mut unshare = in_container(r#"mount --bind "$0" /tmp && exec "$@""#);
    unshare.arg(tmp.path());
    nest(unshare, command)
}

/// Every sample from the loop's start on counts, but not those of starting up.
#[track_caller]
fn assert_hot_in_node(stacks: &Folded) {
    let is_ours = |stack: &Stack| {
        ["entry", "hot", "[anonymous]"]
            .iter()
            .any(|it| stack.has(it))
    };
    stacks.assert_share(0.8, |stack| stack.has("hot"));
    (stacks.only(|stack| is_ours(stack) || stack.is_cut())).assert_share(0.95, |stack| {
        stack.frames[0] == "_start" && stack.has("entry") && stack.has("hot")
    });
}

#[test]
fn node_is_named_by_its_perf_map_and_by_its_jitdump() {
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let folder = TempDir::new().unwrap();
        assert_hot_in_node(&recorded(&node(&folder, &[flag, INTERPRETED], "2")));
    }
}

#[test]
fn a_brief_node_in_a_container_is_named_once_both_are_gone() {
    let tmp = TempDir::new().unwrap();
    fs::copy(source("hot.js"), tmp.path().join("hot.js")).unwrap();
    let mut node = tool("sh");
    // The container's /tmp would hide a Node that was fetched below ours. The shell starts in
    // Node's folder, and so can still mount it at its path.
    let script = r#"mkdir -p "$0" && mount --no-canonicalize --bind . "$0" &&
        cd /tmp && exec "$0/bin/node" --perf-basic-prof "$1" hot.js 0.5"#;
    let prefix = Node::of(Node::USUAL).prefix;
    node.args(["-c", script]).arg(&prefix).arg(INTERPRETED);
    node.current_dir(prefix);
    let stacks = record(&["-F", "999"], &contained(&tmp, &node)).stacks;
    assert!(tmp.path().join("perf-1.map").exists());
    stacks.assert_share(0.5, |stack| stack.has("entry") && stack.has("hot"));
    stacks.assert_share(0.98, |stack| !stack.has("[anonymous]"));
}

fn started(command: &mut Command) -> (Map, Process) {
    let process = Process::spawn(command);
    process.wait_for_output("\n");
    (Map::of(&process.stdout()), process)
}

#[track_caller]
fn assert_advises(text: &str, fixes: &[&str]) {
    assert_eq!(text.matches("warning: ").count(), fixes.len(), "{text}");
    assert!(fixes.iter().all(|fix| text.contains(fix)), "{text}");
}

#[test]
fn check_says_what_a_process_lacks() {
    let folder = TempDir::new().unwrap();
    let (_map, bare) = started(&mut node(&folder, &["--perf-basic-prof"], "100"));
    assert_advises(&check(&bare), &[INTERPRETED]);
    drop(bare);

    let mut ready = node(&folder, &["--perf-basic-prof"], "100");
    let (map, ready) = started(ready.env("NODE_OPTIONS", INTERPRETED));
    assert_advises(&check(&ready), &[]);
    chown(&map.0, Some(65534), None).unwrap();
    assert_advises(&check(&ready), &["belongs to user 65534"]);
    drop(ready);

    let narrow = Program::compile("narrow", "gcc", &["-m32", "chain.c"]);
    let narrow = Process::spawn(&mut narrow.command(&["100"]));
    assert_advises(&check(&narrow), &["32-bit"]);
    run(profiler().args(["check", "-p", "4194305"])).assert_fails(1, &["no process 4194305"]);
}

#[test]
fn an_address_that_is_reused_within_a_window_has_the_name_of_its_moment_or_none() {
    let stacks = recorded(&Program::build("reused").command(&[]));
    for (callee, caller) in [("in_old", "old"), ("in_new", "new")] {
        (stacks.only(|it| it.has(callee))).assert_share(1.0, |it| it.calls(&[caller, callee]));
    }
    // It is run as long under each name, unless a window happens to end between the two.
    let shared = stacks.only(|it| it.has("in_both"));
    let shares = ["old", "new"].map(|name| shared.share(|it| it.has(name)));
    assert!(shares.iter().all(|&share| share < 0.7), "{shared:?}");
}

#[test]
fn read_only_code_needs_no_frame_pointer_even_when_it_is_rewritten() {
    let stacks = record(&["-F", "997"], &Program::build("frameless").command(&[])).stacks;
    let burning = stacks.only(|stack| stack.has("burn"));
    for caller in ["first", "second"] {
        burning.assert_share(0.45, |stack| {
            !stack.is_cut()
                && stack.calls(&["main", caller, "generate_and_call", "[anonymous]", "burn"])
        });
    }
}

/// tests/programs/generated.c in a container, under a name of its own.
struct Generated {
    _process: Process,
    tmp: TempDir,
}

impl Generated {
    fn start(daemon: &Daemon, name: &str) -> Self {
        let (tmp, program) = (TempDir::new().unwrap(), Program::build("generated"));
        fs::copy(program.path(), tmp.path().join(name)).unwrap();
        let process = daemon.spawn(&contained(&tmp, &Command::new(format!("/tmp/{name}"))));
        process.wait_for_output("ready");
        Self {
            _process: process,
            tmp,
        }
    }

    /// Puts what `make` makes of a path in the place of the map, all at once.
    fn set_map(&self, make: impl FnOnce(&PathBuf)) {
        let draft = self.tmp.path().join("draft");
        make(&draft);
        fs::rename(draft, self.map()).unwrap();
    }

    fn map(&self) -> PathBuf {
        self.tmp.path().join("perf-1.map")
    }
}

fn wait_for_name(daemon: &Daemon, name: &str) {
    wait_for(name, || {
        daemon.wait_for_windows(1);
        let is_named = |stack: &Stack| !stack.is_cut() && stack.has(name);
        (daemon.export(&[]).count(is_named) > 0).then_some(())
    });
}

#[test]
fn only_a_process_s_own_map_is_used_and_its_later_lines_win() {
    const LINES: &str = "nonsense\n200000000000 8\n200000000000 8 first\n2000000";
    let daemon = Daemon::start(&["-F", "199"]);
    let [foreign, linked, piped, old, own] =
        ["foreign", "linked", "piped", "old", "own"].map(|name| Generated::start(&daemon, name));
    foreign.set_map(|path| {
        fs::write(path, LINES).unwrap();
        chown(path, Some(65534), None).unwrap();
    });
    fs::write(linked.tmp.path().join("target"), LINES).unwrap();
    linked.set_map(|path| symlink("target", path).unwrap());
    piped.set_map(|path| drop(run(tool("mkfifo").arg(path)).success()));
    old.set_map(|path| {
        fs::write(path, LINES).unwrap();
        let earlier = SystemTime::now() - Duration::from_secs(3600);
        File::open(path).unwrap().set_modified(earlier).unwrap();
    });
    own.set_map(|path| fs::write(path, LINES).unwrap());
    wait_for_name(&daemon, "first");
    wait_for("a warning of each map", || {
        let warnings = daemon.status()["warnings"].to_string();
        let flaws = ["user 65534", "through a link", "not a regular file"];
        flaws.iter().all(|it| warnings.contains(it)).then_some(())
    });

    let mut map = File::options().append(true).open(own.map()).unwrap();
    map.write_all(b"00000 8 second\n").unwrap();
    // One window may have had its names already.
    daemon.wait_for_windows(2);
    let since = daemon.boundary();
    wait_for_name(&daemon, "second");
    daemon.wait_for_windows(1);
    let later = daemon.export(&["--since", &since]);
    assert_eq!(later.count(|stack| stack.has("first")), 0);
    for name in ["foreign", "linked", "piped", "old"] {
        let theirs = daemon.export(&["--where", &format!("comm={name}")]);
        theirs.assert_share(1.0, |stack| !stack.has("first"));
        assert!(theirs.count(|stack| stack.has("[anonymous]")) > 0);
    }
}

#[test]
fn a_map_larger_than_the_memory_limit_still_names_hot_code() {
    let daemon = Daemon::start(&["-F", "199", "--max-memory", "64MiB"]);
    let generated = Generated::start(&daemon, "huge");
    assert_within(64 * MIB, &daemon, || {
        generated.set_map(|path| {
            let mut map = BufWriter::new(File::create(path).unwrap());
            writeln!(map, "200000000000 8 first\n200000001000 8 second").unwrap();
            let name = "cold".repeat(25);
            for line in 0..600_000_u64 {
                writeln!(map, "{:x} 40 {name}", 0x3000_0000_0000 + line * 64).unwrap();
            }
        });
        wait_for_name(&daemon, "first");
        // By now its line has been read and dropped.
        File::create(generated.tmp.path().join("move")).unwrap();
        wait_for_name(&daemon, "second");
    });
}
