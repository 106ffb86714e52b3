//! Clients on a daemon's socket, run as any user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use profiler_tests::{Daemon, Ledger, Outcome, Process, Program, nest, profiler, tool, wait_for};
use serde_json::{Deserializer, Value};

#[derive(Clone, Copy)]
pub struct User {
    pub uid: u32,
    /// A supplementary one.
    pub group: u32,
}

pub const ROOT: User = User { uid: 0, group: 0 };
pub const ALICE: User = User {
    uid: 60_001,
    group: 60_101,
};
pub const BOB: User = User {
    uid: 60_002,
    group: 60_102,
};

impl User {
    pub fn command(self, command: &Command) -> Command {
        let mut setpriv = tool("setpriv");
        let User { uid, group } = self;
        setpriv.args([
            format!("--reuid={uid}"),
            format!("--regid={uid}"),
            format!("--groups={group}"),
        ]);
        nest(setpriv, command)
    }

    /// Out of the daemon's sight, so that no capture waits for the names in a large client.
    fn spawn(self, command: &Command) -> Process {
        Process::spawn(&mut self.command(command))
    }
}

/// A daemon whose socket anyone can reach, with clients that anyone can run.
pub struct Host {
    pub daemon: Daemon,
    profiler: Program,
    grpcurl: Program,
}

impl Host {
    pub fn of(daemon: Daemon) -> Self {
        let folder = daemon.socket().parent().unwrap().to_owned();
        fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
        Self {
            daemon,
            profiler: Program::copy(profiler().get_program(), "profiler"),
            grpcurl: Program::copy(tool("grpcurl").get_program(), "grpcurl"),
        }
    }

    /// Where the daemon samples it.
    pub fn spawn(&self, user: User, command: &Command) -> Process {
        self.daemon.spawn(&user.command(command))
    }

    /// `profiler SUBCOMMAND --server=SOCKET ARGS`.
    pub fn client(&self, subcommand: &str, args: &[&str]) -> Command {
        let server = format!("--server=unix:{}", self.daemon.socket().display());
        self.profiler
            .command(&[&[subcommand, &server], args].concat())
    }

    pub fn profiler(&self, user: User, subcommand: &str, args: &[&str]) -> Process {
        user.spawn(&self.client(subcommand, args))
    }

    pub fn grpcurl(&self, method: &str, request: &Value) -> Command {
        let socket = format!("unix://{}", self.daemon.socket().display());
        let (request, method) = (
            request.to_string(),
            format!("profiler.v1.Profiler/{method}"),
        );
        (self.grpcurl).command(&[
            "-plaintext",
            "-emit-defaults",
            "-d",
            &request,
            &socket,
            &method,
        ])
    }

    pub fn call(&self, user: User, method: &str, request: &Value) -> Process {
        user.spawn(&self.grpcurl(method, request))
    }

    /// A Capture call that is sampling.
    #[track_caller]
    pub fn capture(&self, user: User, request: &Value) -> Process {
        started(self.call(user, "Capture", request))
    }

    /// Prints the body, unpacked if it is gzipped, and fails with the status if that is not 200.
    pub fn get(&self, user: User, target: &str) -> Process {
        const SCRIPT: &str = r#"set -o pipefail
            curl -gsSf --noproxy '*' --unix-socket "$0" "http://localhost$1" | gzip -dcf"#;
        let mut bash = tool("bash");
        user.spawn(
            bash.args(["-c", SCRIPT])
                .arg(self.daemon.socket())
                .arg(target),
        )
    }

    /// `profiler grant` or `profiler revoke`.
    pub fn change(&self, user: User, subcommand: &str, args: &[&str]) -> Outcome {
        let mut command = self.profiler.command(&[subcommand, "--data-dir"]);
        user.spawn(command.arg(self.daemon.data_dir()).args(args))
            .wait()
    }

    pub fn live_captures(&self) -> u64 {
        self.daemon.status()["live"]["captures"].as_u64().unwrap()
    }
}

pub fn has_started(call: &Process) -> bool {
    call.stdout().contains(r#""started": {"#)
}

#[track_caller]
pub fn started(call: Process) -> Process {
    wait_for("a capture to start", || {
        let has_ended = call.has_ended();
        let has_started = has_started(&call);
        assert!(has_started || !has_ended, "{}", call.stderr());
        has_started.then_some(())
    });
    call
}

#[track_caller]
pub fn assert_refused(outcome: &Outcome, code: &str, words: &str) {
    let is_refused = outcome.stderr.contains(&format!("Code: {code}\n"));
    assert!(is_refused && outcome.stderr.contains(words), "{outcome:?}");
}

/// What grpcurl printed of a Capture call that ended well.
pub struct Captured(Vec<Value>);

impl Captured {
    #[track_caller]
    pub fn of(outcome: Outcome) -> Self {
        let text = outcome.success();
        Self(Vec::from_iter(
            Deserializer::from_str(&text)
                .into_iter()
                .map(Result::unwrap),
        ))
    }

    pub fn started(&self) -> &Value {
        &self.0[0]["started"]
    }

    pub fn has_progress(&self) -> bool {
        self.0.iter().any(|message| message["progress"].is_object())
    }

    pub fn result(&self) -> &Value {
        &self.0[self.0.len() - 1]["result"]
    }

    pub fn ending(&self) -> &str {
        let ending = self.result()["ending"].as_str().unwrap();
        ending.trim_start_matches("CAPTURE_ENDING_")
    }

    /// Of the first event.
    pub fn summary(&self) -> &Value {
        &self.result()["events"][0]["summary"]
    }

    pub fn ledger(&self) -> Ledger {
        serde_json::from_value(as_in_status(&self.summary()["ledger"])).unwrap()
    }

    /// Joins the pieces of one format, and returns them as text.
    pub fn save(&self, format: &str, file: &Path) -> String {
        let pieces = self.0.iter().map(|message| &message["piece"]);
        let pieces = pieces.filter(|piece| piece["format"] == format!("FORMAT_{format}"));
        let encoded = file.with_extension("base64");
        fs::write(
            &encoded,
            String::from_iter(pieces.flat_map(|it| it["data"].as_str())),
        )
        .unwrap();
        let mut decode = tool("sh");
        decode.args(["-c", r#"base64 -d <"$0" | tee "$1""#]);
        profiler_tests::run(decode.arg(encoded).arg(file)).success()
    }
}

/// grpcurl has names in camel case, and 64-bit numbers in quotes.
pub fn as_in_status(value: &Value) -> Value {
    let snake = |c: char| match c.is_ascii_uppercase() {
        true => format!("_{}", c.to_ascii_lowercase()),
        false => c.to_string(),
    };
    match value {
        Value::Object(fields) => (fields.iter())
            .map(|(name, value)| {
                (
                    String::from_iter(name.chars().map(snake)),
                    as_in_status(value),
                )
            })
            .collect(),
        Value::String(text) => text.parse::<u64>().map_or(value.clone(), Value::from),
        _ => value.clone(),
    }
}
