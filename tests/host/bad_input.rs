//! Whatever is wrong or missing gets one message with the fix, and a status that scripts can use.
//!
//! Each command runs in a namespace, with its own folder and port, in case it is not refused.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use profiler_tests::{Daemon, Namespace, Outcome, as_nobody, grpcurl, profiler, run, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Host {
    namespace: Namespace,
    folder: TempDir,
}

impl Host {
    fn new() -> Self {
        Self {
            namespace: Namespace::create(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn prepare(&self, mut command: Command, args: &[&str]) -> Command {
        command
            .args(args)
            .envs([
                ("PROFILER_DATA_DIR", "data"),
                ("PROFILER_SOCKET", "socket"),
                ("PROFILER_LISTEN", "127.0.0.1:0"),
            ])
            .current_dir(&self.folder);
        command
    }

    #[track_caller]
    fn profiler(&self, args: &[&str]) -> Outcome {
        self.namespace.run(&self.prepare(profiler(), args))
    }
}

/// `run` and `record` fail with `words`, and `check` says the same in text and in JSON.
#[track_caller]
fn assert_lacks(profiler: impl Fn(&[&str]) -> Outcome, words: &[&str]) {
    profiler(&["run"]).assert_fails(1, words);
    let record = profiler(&["record", "--", "echo", "started"]);
    record.assert_fails(1, words);
    assert_eq!(record.stdout, "");

    let (text, json) = (profiler(&["check"]), profiler(&["check", "--json"]));
    assert_eq!([text.status.code(), json.status.code()], [Some(1); 2]);
    let report: Value = serde_json::from_str(&json.stdout).unwrap();
    assert_eq!(
        (&report["ok"], &report["lacks"][0]["fatal"]),
        (&json!(false), &json!(true))
    );
    for word in words {
        assert!(
            text.stdout.contains(word) && json.stdout.contains(word),
            "{text:?} {json:?}"
        );
    }
}

#[test]
fn check_finds_nothing_lacking_here() {
    let host = Host::new();
    assert_eq!(
        host.profiler(&["check"]).success(),
        "This host has all that the profiler needs.\n"
    );
    assert_eq!(
        host.profiler(&["check", "--json"]).json(),
        json!({"ok": true, "lacks": []})
    );
}

#[test]
fn a_missing_privilege_is_named() {
    let host = Host::new();
    fs::copy(
        profiler().get_program(),
        host.folder.path().join("profiler"),
    )
    .unwrap();
    fs::set_permissions(&host.folder, Permissions::from_mode(0o755)).unwrap();
    chown(&host.folder, Some(65534), None).unwrap();
    assert_lacks(
        |args| {
            host.namespace
                .run(&as_nobody(&host.prepare(Command::new("./profiler"), args)))
        },
        &["sudo", "CAP_BPF", "CAP_PERFMON"],
    );
}

#[test]
fn a_kernel_without_btf_is_named() {
    let host = Host::new();
    // The namespace's mounts are its own.
    host.namespace
        .run(tool("mount").args(["-t", "tmpfs", "none", "/sys/kernel/btf"]))
        .success();
    assert_lacks(
        |args| host.profiler(args),
        &["/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"],
    );
}

#[test]
fn what_another_holds_is_named_and_left_alone() {
    let (host, first) = (Host::new(), Daemon::start(&[]));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().to_string();
    let [socket, data] = [first.socket(), first.data_dir()].map(|path| path.display().to_string());
    for (flag, taken) in [
        ("--listen", &port),
        ("--metrics-listen", &port),
        ("--socket", &socket),
        ("--data-dir", &data),
    ] {
        host.profiler(&["run", flag, taken])
            .assert_fails(1, &[taken, "in use", flag]);
    }
    first.wait_for_windows(1);

    let precious = host.folder.path().join("notes");
    fs::write(&precious, "mine").unwrap();
    host.profiler(&["run", "--socket", "notes"])
        .assert_fails(1, &["not a socket", "--socket"]);
    assert_eq!(fs::read_to_string(precious).unwrap(), "mine");
}

#[test]
fn a_wrong_setting_is_named() {
    let host = Host::new();
    for (name, text) in [
        ("key.toml", "frequncy = 9"),
        ("value.toml", "window = \"soon\""),
        ("syntax.toml", "\nnode = "),
    ] {
        fs::write(host.folder.path().join(name), text).unwrap();
    }
    for (args, words) in [
        (&["run", "-F", "0"][..], &["--frequency", "1 to 10000"][..]),
        (&["run", "-F", "10001"], &["--frequency", "1 to 10000"]),
        (&["run", "--window", "10ms"], &["--window", "at least 1s"]),
        (&["run", "--max-disk", "lots"], &["--max-disk", "lots"]),
        (
            &["run", "--max-memory", "10MiB"],
            &["--max-memory", "at least 64MiB"],
        ),
        (
            &["run", "--max-cpu", "2"],
            &["--max-cpu", "1%", "200m", "off"],
        ),
        (
            &["run", "--log-format", "xml"],
            &["--log-format", "text or json"],
        ),
        (&["run", "--listen", "nowhere"], &["--listen", "nowhere"]),
        (&["run", "--label", "pid=1"], &["--label", "pid"]),
        (&["run", "--config", "absent.toml"], &["absent.toml"]),
        (
            &["run", "--config", "key.toml"],
            &["key.toml", "frequncy", "frequency"],
        ),
        (
            &["run", "--config", "value.toml"],
            &["value.toml", "window", "soon"],
        ),
        (
            &["run", "--config", "syntax.toml"],
            &["syntax.toml", "line 2"],
        ),
        (&["record", "-d", "soon"], &["--duration", "soon"]),
        (&["record", "-e", "moonbeams"], &["moonbeams", "cpu-clock"]),
        (&["record", "-o", "a.txt"], &["a.txt", ".folded"]),
        (&["record", "-p", "4000000"], &["no process 4000000", "ps"]),
        (&["record", "-p", "0"], &["no process 0"]),
        (&["record", "-p", "me"], &["--pid", "me"]),
        (&["record", "--cgroup", "."], &["cgroup"]),
    ] {
        host.profiler(args).assert_fails(2, words);
    }
    let mut by_environment = host.prepare(profiler(), &["run"]);
    host.namespace
        .run(by_environment.env("PROFILER_FREQUENCY", "often"))
        .assert_fails(2, &["PROFILER_FREQUENCY", "often"]);
}

#[test]
fn record_fails_before_the_command_if_it_cannot_write() {
    let outcome = Host::new().profiler(&["record", "-o", "absent/a.svg", "--", "echo", "started"]);
    assert!(
        !outcome.status.success() && outcome.stderr.contains("absent") && outcome.stdout.is_empty(),
        "{outcome:?}"
    );
}

#[test]
fn a_missing_command_or_daemon_is_named() {
    let host = Host::new();
    host.profiler(&["record", "--", "./absent"])
        .assert_fails(1, &["./absent", "No such file"]);
    for command in ["top", "status"] {
        host.profiler(&[command])
            .assert_fails(1, &["socket", "profiler run"]);
    }
}

#[test]
fn a_wrong_pattern_matcher_or_time_is_named() {
    let daemon = Daemon::start(&[]);
    let long = "a".repeat(2000);
    for (field, value, word) in [
        ("focus", "(", "unclosed group"),
        ("ignore", "(a{1000}){1000}", "ignore"),
        ("focus", &long, "1024"),
        ("where", "comm=~[", "comm=~["),
        ("where", "comm", "KEY=VALUE"),
        ("since", "teatime", "teatime"),
    ] {
        run(daemon.client("top").arg(format!("--{field}={value}"))).assert_fails(2, &[word]);
        let value = if field == "where" {
            json!([value])
        } else {
            json!(value)
        };
        let refused = grpcurl(
            &daemon,
            "HotStacks",
            &json!({"selection": {field: value}}).to_string(),
        );
        assert!(
            refused.stderr.contains("InvalidArgument") && refused.stderr.contains(word),
            "{refused:?}"
        );
    }
}
