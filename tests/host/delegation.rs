//! What an ordinary user sees on the socket: before a grant, with it, and after its revocation.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;

use profiler_tests::{Cgroup, Daemon, Folded, Process, Program, pprof, tool, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::callers::{ALICE, BOB, Captured, Host, ROOT, User, assert_refused};

/// Each is the name of a program, and part of that of its hot function. Alice runs all but Bob's.
const NAMES: [&str; 4] = ["ofalice", "ofbob", "assetuid", "nodump"];
const OWN: &[&str] = &["ofalice"];

struct Scene {
    host: Host,
    processes: [Process; 4],
    _programs: [Program; 4],
}

impl Scene {
    fn start() -> Self {
        let programs = NAMES.map(|name| {
            let defines = [
                format!("-DHOT=in_{name}"),
                format!("-DDUMPABLE={}", u8::from(name != "nodump")),
            ];
            Program::compile(
                name,
                "gcc",
                &["-O2", "-g", &defines[0], &defines[1], "owned.c"],
            )
        });
        chown(programs[2].path(), Some(BOB.uid), None).unwrap();
        fs::set_permissions(programs[2].path(), Permissions::from_mode(0o4755)).unwrap();
        let host = Host::of(Daemon::start(&["-F", "499"]));
        let users = [ALICE, BOB, ALICE, ALICE];
        let processes = [0, 1, 2, 3].map(|at| host.spawn(users[at], &programs[at].command(&[])));
        for process in &processes {
            wait_for("a program to settle", || {
                (process.stdout() == "ready\n").then_some(())
            });
        }
        Self {
            host,
            processes,
            _programs: programs,
        }
    }

    /// Every way to get samples. A process that is starting is as open as any other, so these ask
    /// only about the time since `since`.
    fn ask(&self, user: User, since: &str) -> Vec<(String, String)> {
        let host = &self.host;
        let selection = json!({"since": since});
        let wide = ["uid=~.*", "private=~.*"];
        let capture = json!({"frequency": 997, "duration_seconds": 0.4, "limit": 999});
        let watch = host.call(user, "Watch", &json!({"limit": 999}));
        let mut asked = Vec::new();
        for (method, request) in [
            ("Capture", capture),
            (
                "HotFunctions",
                json!({"selection": selection, "limit": 999}),
            ),
            (
                "HotStacks",
                json!({"selection": {"since": since, "where": wide}, "limit": 999}),
            ),
            ("Labels", json!({"selection": selection, "limit": 999})),
            ("Timeline", json!({"selection": selection, "by": "comm"})),
            (
                "Diff",
                json!({
                    "selection": {"since": since, "where": [format!("uid={}", user.uid)]},
                    "base": {"where": wide}, "limit": 999
                }),
            ),
        ] {
            asked.push((method.to_owned(), host.call(user, method, &request)));
        }
        for format in ["folded", "html"] {
            let args = ["--since", since, "--format", format, "-o", "-"];
            asked.push((format.to_owned(), host.profiler(user, "export", &args)));
        }
        for target in [
            "/debug/pprof/profile?seconds=1".to_owned(),
            format!("/debug/pprof/profile?since={since}"),
            format!("/page/profile?since={since}"),
            format!("/page/pprof?since={since}&where=uid=7&compare=1&base-where=uid!=7"),
            format!("/page/labels?since={since}"),
            format!("/page/timeline?since={since}&by=exe"),
        ] {
            asked.push((target.clone(), host.get(user, &target)));
        }
        let hint = host.profiler(user, "top", &["--since", since, "--where=exe=absent"]);
        asked.push(("a hint".to_owned(), hint));
        let answer = |(what, process): (_, Process)| (what, process.wait().success());
        let mut answers = Vec::from_iter(asked.into_iter().map(answer));
        wait_for("a window", || {
            watch.stdout().contains("\n}\n").then_some(())
        });
        answers.push(("Watch".to_owned(), watch.stdout()));
        answers
    }

    /// No answer may name more than these, and on a starved machine a later round must name all.
    #[track_caller]
    fn assert_sees(&self, user: User, since: &str, visible: &[&str]) {
        wait_for("every answer to have all that is visible", || {
            let mut is_complete = true;
            for (what, answer) in self.ask(user, since) {
                let seen = Vec::from_iter(NAMES.into_iter().filter(|name| answer.contains(name)));
                assert!(
                    seen.iter().all(|name| visible.contains(name)),
                    "{what}: {seen:?}"
                );
                if seen != visible {
                    println!("{what} has only {seen:?}");
                    is_complete = false;
                }
            }
            is_complete.then_some(())
        });
    }

    fn capture(&self, user: User, mut request: Value) -> profiler_tests::Outcome {
        request["duration_seconds"] = json!(0.3);
        self.host.call(user, "Capture", &request).wait()
    }

    #[track_caller]
    fn assert_confined(&self, since: &str) {
        self.assert_sees(ALICE, since, OWN);
        for other in &self.processes[1..] {
            let refused = self.capture(
                ALICE,
                json!({"pids": [self.processes[0].pid(), other.pid()]}),
            );
            assert_refused(
                &refused,
                "PermissionDenied",
                &format!("process {}", other.pid()),
            );
        }
        let top = |args: &[&str]| {
            let args = [&["--json", "--since", since], args].concat();
            self.host.profiler(ALICE, "top", &args).wait().json()["summary"].take()
        };
        let own = top(&[]);
        assert_eq!(own["ledger"]["fired"], own["total"]["samples"]);
        for matcher in [&format!("--where=uid={}", BOB.uid), "--where=private=true"] {
            assert_eq!(top(&[matcher])["total"]["samples"], 0);
        }
        self.assert_closed_even_with_a_grant();
    }

    #[track_caller]
    fn assert_closed_even_with_a_grant(&self) {
        // The answer is the same for a file that is there and one that is not.
        for path in ["/bin/sh", "/absent"] {
            let refused = self.capture(ALICE, json!({"events": [format!("uprobe:{path}:main")]}));
            assert_refused(&refused, "PermissionDenied", "uprobes");
        }
        let others = json!({"pids": [self.processes[1].pid()], "registers": ["sp"]});
        assert_refused(
            &self.capture(ALICE, others),
            "PermissionDenied",
            "another user's",
        );
        let request = json!({"registers": ["sp"], "frequency": 997, "formats": ["FORMAT_JSONL"]});
        let (captured, folder) = (
            Captured::of(self.capture(ALICE, request)),
            TempDir::new().unwrap(),
        );
        let lines = captured.save("JSONL", &folder.path().join("lines"));
        assert!(
            NAMES[1..].iter().all(|name| !lines.contains(name)),
            "{lines}"
        );
        let ledger = captured.ledger();
        assert_eq!(
            (ledger.fired, ledger.recorded),
            (lines.lines().count() as u64, ledger.fired)
        );

        let session = self.host.get(ALICE, "/page/session").wait();
        assert!(session.stderr.contains("403"), "{session:?}");
        (self.host.change(ALICE, "grant", &["--user", "0"])).assert_fails(1, &["sudo"]);
    }
}

#[test]
fn every_call_shows_a_user_their_own_until_a_grant_and_again_after_it() {
    let scene = Scene::start();
    let host = &scene.host;
    host.daemon.wait_for_windows(2);
    let since = host.daemon.boundary();
    host.daemon.wait_for_windows(1);
    scene.assert_confined(&since);

    let (uid, group) = (ALICE.uid.to_string(), ALICE.group.to_string());
    let listed = host.change(ROOT, "grant", &["--user", &uid]).success();
    assert_eq!(listed, format!("user {uid}\n"));
    scene.assert_sees(ALICE, &since, &NAMES);
    scene.assert_closed_even_with_a_grant();
    let of_bob = host
        .profiler(BOB, "top", &["--by", "comm"])
        .wait()
        .success();
    assert!(
        of_bob.contains("ofbob") && !of_bob.contains("ofalice"),
        "{of_bob}"
    );

    // Her group's grant takes the place of her own, so these go on until that is revoked too.
    let others = json!({"pids": [scene.processes[1].pid()], "duration_seconds": 600});
    let (capture, watch) = (
        host.capture(ALICE, &others),
        host.call(ALICE, "Watch", &json!({})),
    );
    let waiting = host.get(ALICE, "/debug/pprof/profile?seconds=600");
    host.change(ROOT, "grant", &["--group", &group]).success();
    let listed = host.change(ROOT, "revoke", &["--user", &uid]).success();
    assert_eq!(listed, format!("group {group}\n"));
    let earlier = watch.stdout().len();
    wait_for("another window", || {
        watch.stdout()[earlier..].contains("ofbob").then_some(())
    });
    assert!(!capture.has_ended() && !waiting.has_ended());
    assert_eq!(
        host.change(ROOT, "revoke", &["--group", &group]).success(),
        ""
    );
    for call in [capture, watch] {
        let ended = call.wait();
        assert_refused(&ended, "PermissionDenied", "revoked");
        assert!(!ended.stdout.contains(r#""result": {"#), "{ended:?}");
    }
    assert!(waiting.wait().stderr.contains("403"));
    scene.assert_confined(&since);

    (host.change(ROOT, "revoke", &["--user", "root"]))
        .assert_fails(2, &["user 0 root has no grant"]);
    (host.change(ROOT, "grant", &["--group", "no such"])).assert_fails(2, &["no such"]);
}

#[test]
fn a_user_gets_kernel_frames_but_no_kernel_address_and_no_warning_of_roots() {
    // Nothing listens on that port, so the daemon has a destination and an error to keep to itself.
    let reserved = profiler_tests::ReservedPort::choose();
    let closed = reserved.address;
    let host = Host::of(Daemon::start(&["--pyroscope", &format!("http://{closed}")]));
    let status = |user| host.profiler(user, "status", &["--json"]).wait().success();
    let port = closed.to_string();
    assert!(status(ROOT).contains(&port) && !status(ALICE).contains(&port));

    let folder = TempDir::new().unwrap();
    chown(&folder, Some(ALICE.uid), None).unwrap();
    let [raw, folded, lines] = ["a.pprof", "a.folded", "a.jsonl"]
        .map(|name| format!("{}/{name}", folder.path().display()));
    let flags = [
        "-F", "997", "--regs", "sp", "-o", &lines, "-o", &raw, "-o", &folded, "--",
    ];
    let copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=2000"];
    host.spawn(ALICE, &host.client("record", &[&flags[..], &copy].concat()))
        .wait()
        .success();
    let stacks = fs::read_to_string(folded).unwrap();
    Folded::parse(&stacks).assert_share(0.5, |stack| stack.in_kernel());
    let everything = pprof(&["-raw", &raw]) + &stacks;
    let words = everything.split(|c: char| !c.is_ascii_hexdigit());
    let addresses = Vec::from_iter(words.filter(|word| word.len() == 16 && word.starts_with("ff")));
    assert_eq!(addresses, [""; 0]);
    // A sample in the kernel has the registers with which the thread entered it.
    let lines = fs::read_to_string(lines).unwrap();
    let pointer = |line| serde_json::from_str::<Value>(line).unwrap()["regs"]["sp"].as_u64();
    let highest = lines.lines().filter_map(pointer).max().unwrap();
    assert!((1..1 << 57).contains(&highest), "{highest:#x}");
}

#[test]
fn a_cgroups_path_tells_a_user_nothing_of_what_is_closed_to_them() {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 "));
    let mount = mount.unwrap().split(' ').nth(1).unwrap();
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let cgroup = Cgroup::create_in(
        mount,
        own.lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap(),
    );
    let folder = cgroup.folder.display();
    fs::create_dir_all(format!("{folder}/closed/inner")).unwrap();
    fs::set_permissions(format!("{folder}/closed"), Permissions::from_mode(0o700)).unwrap();

    let (host, chain) = (Host::of(Daemon::start(&[])), Program::build("chain"));
    let data = host.daemon.data_dir().display().to_string();
    let answers = [
        format!("{folder}/closed/inner"),
        format!("{folder}/closed/absent"),
        format!("{data}/token"),
        format!("{data}/absent"),
        format!("{mount}/../../../../../..{data}/history/../../../../../..{mount}"),
    ]
    .map(|path| {
        let refused = host.call(ALICE, "Capture", &json!({"cgroup": path})).wait();
        assert_refused(&refused, "InvalidArgument", &path);
        refused.stderr.replace(&path, "")
    });
    assert!(
        answers.iter().all(|answer| *answer == answers[0]),
        "{answers:?}"
    );

    let inside = [(ALICE, "ofalice"), (BOB, "ofbob")].map(|(user, name)| {
        let program = Program::copy(chain.path(), name);
        let command = cgroup.command("open", &user.command(&program.command(&["1000"])));
        (host.daemon.spawn(&command), program)
    });
    let args = [
        "--cgroup",
        &format!("{folder}/open"),
        "-d",
        "0.5",
        "-o",
        "-",
    ];
    let stacks = host.profiler(ALICE, "record", &args).wait().success();
    assert!(
        stacks.contains("ofalice;") && !stacks.contains("ofbob"),
        "{stacks}"
    );
    drop(inside);
}

#[test]
fn a_user_cannot_use_up_what_root_needs() {
    let host = Host::of(Daemon::start(&[]));
    let mut idle = UnixStream::connect(host.daemon.socket()).unwrap();
    let mut ask = || {
        idle.write_all(b"HEAD /page/status HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .unwrap();
        let mut head = [0; 4096];
        let length = idle.read(&mut head).unwrap();
        assert!(head[..length].starts_with(b"HTTP/1.1 200"));
    };
    ask();
    // More than a listener's connections, each of which waits if it may.
    const SCRIPT: &str = r#"
import socket, sys, time
held, last = [], b""
while len(held) < 200 or not last:
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(sys.argv[1])
    try:
        held[-1].sendall(b"GET /debug/pprof/profile?seconds=600 HTTP/1.1\r\nhost: localhost\r\n\r\n")
        held[-1].settimeout(0.05 if len(held) < 200 else 5)
        last = held[-1].recv(12)
    except OSError:
        last = b""
print(last.decode(), flush=True)
time.sleep(1000)
"#;
    let flood = host.spawn(
        ALICE,
        tool("python3")
            .args(["-c", SCRIPT])
            .arg(host.daemon.socket()),
    );
    let last = wait_for("the flood", || {
        assert!(!flood.has_ended());
        Some(flood.stdout()).filter(|text| !text.is_empty())
    });
    assert_eq!(last, "HTTP/1.1 429\n");
    ask();
    host.get(ROOT, "/debug/pprof/profile?seconds=1")
        .wait()
        .success();
    host.profiler(BOB, "top", &[]).wait().success();
}

#[test]
fn what_the_kernel_would_not_let_a_user_trace_is_closed_to_their_captures() {
    let host = Host::of(Daemon::start(&[]));
    let sleeper = |name: &str, group: u32, capabilities: &[&str]| {
        let program = Program::copy("/bin/sleep", name);
        let mut command = tool("setpriv");
        command.args([format!("--reuid={}", ALICE.uid), format!("--regid={group}")]);
        command.arg("--clear-groups").args(capabilities);
        let process = host.daemon.spawn(command.arg(program.path()).arg("1000"));
        process.wait_for_sleepers(name, 1);
        (process, program)
    };
    let ambient = ["--inh-caps=+net_admin", "--ambient-caps=+net_admin"];
    let _plain = sleeper("plain", ALICE.uid, &[]);
    let closed = [
        sleeper("capable", ALICE.uid, &ambient),
        sleeper("regrouped", BOB.uid, &[]),
    ];

    let capture = |mut request: Value| {
        request["duration_seconds"] = json!(0.5);
        host.call(ALICE, "Capture", &request).wait()
    };
    let request = json!({"events": ["off-cpu"], "formats": ["FORMAT_FOLDED"]});
    let folder = TempDir::new().unwrap();
    let stacks = Captured::of(capture(request)).save("FOLDED", &folder.path().join("stacks"));
    let has = |name| stacks.lines().any(|line| line.starts_with(name));
    assert!(
        has("plain;") && !has("capable;") && !has("regrouped;"),
        "{stacks}"
    );
    for (process, _) in &closed {
        let refused = capture(json!({"pids": [process.pid()]}));
        assert_refused(&refused, "PermissionDenied", "capabilities");
    }
    let refused = capture(json!({"events": ["irq:*"]}));
    assert_refused(&refused, "PermissionDenied", "interrupts");
}
