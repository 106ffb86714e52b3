//! `profiler run`, with its own data folder, socket and loopback port.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use crate::tools::{nest, tool};
use crate::wait::TIMEOUT;
use crate::{
    Folded, Ledger, Namespace, Outcome, Process, Signal, Stack, guest, profiler, run, wait_for,
};

/// A daemon that is serving. Dropping it kills it, and prints its log if the test is failing.
pub struct Daemon {
    process: Process,
    subcommand: &'static str,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Daemon {
    /// Starts one in a PID namespace of its own. Windows last 1 s unless `settings` say otherwise.
    pub fn start(settings: &[&str]) -> Self {
        Self::start_in(&Namespace::create(), settings)
    }

    /// Starts one beside what already runs in `namespace`.
    pub fn start_in(namespace: &Namespace, settings: &[&str]) -> Self {
        Self::start_with(namespace, settings, &[])
    }

    /// Like [`Self::start_in`], with `variables` in its environment, also after a restart.
    pub fn start_with(
        namespace: &Namespace,
        settings: &[&str],
        variables: &[(&str, &str)],
    ) -> Self {
        let variables = variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        Self::launch(
            Some(namespace),
            TempDir::new().unwrap(),
            settings,
            variables.collect(),
        )
    }

    /// Starts one that samples everything, kernel threads too. Only a guest allows it.
    pub fn start_on_whole_host(settings: &[&str]) -> Self {
        guest::require();
        Self::launch(None, TempDir::new().unwrap(), settings, Vec::new())
    }

    /// Starts one with this command for `profiler`, which may be another's binary or have a wrapper.
    pub fn start_as(program: Command, namespace: &Namespace, settings: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        // Any user may then make the socket and the data folder.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self::launch_as(
            (program, "run"),
            Some(namespace),
            folder,
            settings,
            Vec::new(),
        )
    }

    /// Starts `profiler serve`, which samples nothing.
    pub fn serve(settings: &[&str]) -> Self {
        Self::launch_as(
            (profiler(), "serve"),
            None,
            TempDir::new().unwrap(),
            settings,
            Vec::new(),
        )
    }

    fn launch(
        namespace: Option<&Namespace>,
        folder: TempDir,
        settings: &[&str],
        variables: Vec<(String, String)>,
    ) -> Self {
        Self::launch_as((profiler(), "run"), namespace, folder, settings, variables)
    }

    fn launch_as(
        (mut command, subcommand): (Command, &'static str),
        namespace: Option<&Namespace>,
        folder: TempDir,
        settings: &[&str],
        variables: Vec<(String, String)>,
    ) -> Self {
        // Given by environment, so that any flag in `settings` outranks it.
        command
            .env("PROFILER_WINDOW", "1s")
            // Tests count on their rate, which a noisy machine could otherwise have lowered.
            .env("PROFILER_MAX_CPU", "off")
            .env("PROFILER_DATA_DIR", folder.path().join("data"))
            .envs(variables.iter().cloned())
            .arg(subcommand)
            .args(settings);
        command.arg("--socket").arg(folder.path().join("socket"));
        command.args(["--listen", "127.0.0.1:0"]);
        let daemon = Self {
            process: spawn(namespace, &command),
            subcommand,
            folder,
            variables,
        };
        wait_for("the daemon to serve", || {
            assert!(
                !daemon.process.has_ended(),
                "the daemon ended before it served"
            );
            // In a guest, polling with a client takes a whole CPU.
            daemon.scrape("start_time_seconds")
        });
        daemon
    }

    /// Ends it with `signal`, and starts another on the same data, in the same scope.
    pub fn restart(self, signal: Signal, settings: &[&str]) -> Self {
        let namespace = self.process.namespace.clone();
        self.process.signal(signal);
        self.process.wait();
        let command = (profiler(), self.subcommand);
        Self::launch_as(
            command,
            namespace.as_ref(),
            self.folder,
            settings,
            self.variables,
        )
    }

    /// Ends it with `signal`.
    pub fn stop(self, signal: Signal) -> Outcome {
        self.process.signal(signal);
        self.process.wait()
    }

    /// The daemon's own process: to signal it, read its log or measure it.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Starts a workload where the daemon sees it.
    pub fn spawn(&self, command: &Command) -> Process {
        spawn(self.process.namespace.as_ref(), command)
    }

    /// Runs a workload that must succeed, and waits until all of its samples can be queried.
    #[track_caller]
    pub fn profile(&self, command: &Command) -> String {
        let stdout = self.spawn(command).wait().success();
        // The next window to be sealed may have ended before the workload did.
        self.wait_for_windows(2);
        stdout
    }

    /// Waits until `more` further windows have been sealed. From two on, these hold all that came
    /// before the call, even if a starved daemon had several waiting.
    #[track_caller]
    pub fn wait_for_windows(&self, more: u64) {
        let sealed = || {
            (self.scrape("windows_total"))
                .or_else(|| self.status()["windows"].as_f64())
                .expect("status counts windows")
        };
        let (called, goal) = (UNIX_EPOCH.elapsed().unwrap(), sealed() + more as f64);
        let has_caught_up = || {
            let end = self.scrape("last_window_timestamp_seconds");
            // After the clock has stepped back, an earlier window ends in the future.
            let latest = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 1.0;
            end.is_none_or(|end| (called.as_secs_f64()..latest).contains(&end))
        };
        wait_for("windows to be sealed", || {
            (sealed() >= goal && (more < 2 || has_caught_up())).then_some(())
        });
    }

    /// A metric, without a client.
    fn scrape(&self, name: &str) -> Option<f64> {
        let (mut socket, mut page) = (UnixStream::connect(self.socket()).ok()?, String::new());
        socket.set_read_timeout(Some(*TIMEOUT)).ok()?;
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
        socket.read_to_string(&mut page).ok()?;
        let (_, rest) = page.split_once(&format!("\nprofiler_{name} "))?;
        rest.split_once('\n')?.0.parse().ok()
    }

    /// Waits until a running workload is seen in `function`, and returns [`Self::boundary`]. On a
    /// busy machine, a program's first windows may be sealed before its names are known.
    #[track_caller]
    pub fn wait_for_function(&self, function: &str) -> String {
        wait_for(&format!("samples in {function}"), || {
            (self.export(&[]).count(|stack| stack.has(function)) > 0).then_some(())
        });
        self.boundary()
    }

    /// Waits until one of the warnings in its status has `text`.
    #[track_caller]
    pub fn wait_for_warning(&self, text: &str) {
        wait_for(&format!("the warning {text:?}"), || {
            (self.status()["warnings"].to_string().contains(text)).then_some(())
        });
    }

    /// A time for `--since` or `--until` that parts the windows sealed so far from all later ones.
    #[track_caller]
    pub fn boundary(&self) -> String {
        let end = wait_for("a window", || {
            let status = self.status();
            status["history"]["kept"]["until"]
                .as_str()?
                .parse::<Timestamp>()
                .ok()
        });
        // Inside the last window, so that it does not matter how exactly the next one adjoins it.
        (end - Duration::from_millis(20)).to_string()
    }

    /// `profiler SUBCOMMAND`, aimed at this daemon's socket.
    pub fn client(&self, subcommand: &str) -> Command {
        let mut command = profiler();
        command
            .arg(subcommand)
            .arg(format!("--server=unix:{}", self.socket().display()));
        command
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        run(self.client("status").arg("--json")).json()
    }

    /// The value of a line of `/metrics`, without the prefix of its name.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let page = run(tool("curl").args(["-sf", &self.url("/metrics")])).success();
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("profiler_{name} ")));
        value
            .unwrap_or_else(|| panic!("no {name} in {page}"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn ledger(&self) -> Ledger {
        serde_json::from_value(self.status()["ledger"].take()).expect("status has a ledger")
    }

    #[track_caller]
    pub fn top(&self, args: &[&str]) -> Value {
        run(self.client("top").arg("--json").args(args)).json()
    }

    #[track_caller]
    pub fn export(&self, selection: &[&str]) -> Folded {
        let format = ["--format=folded", "-o", "-"];
        Folded::parse(&run(self.client("export").args(format).args(selection)).success())
    }

    /// Waits for a running workload to show a stack that is `known`, then exports later windows
    /// until they hold `samples`. A daemon seals a window on time with the rules and names it has,
    /// so on a slow machine a new program's first windows may lack some.
    #[track_caller]
    pub fn export_settled(&self, matcher: &str, samples: u64, known: fn(&Stack) -> bool) -> Folded {
        let export = |selection: &[&str]| {
            self.wait_for_windows(1);
            self.export(&[&["--where", matcher], selection].concat())
        };
        wait_for("a known stack", || {
            (export(&[]).count(known) > 0).then_some(())
        });
        let since = UNIX_EPOCH.elapsed().unwrap().as_secs().to_string();
        wait_for("enough samples", || {
            Some(export(&["--since", &since])).filter(|stacks| stacks.total() >= samples)
        })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.status()["listen"]
            .as_str()
            .expect("status names the address")
            .to_owned()
    }

    pub fn port(&self) -> u16 {
        self.address().rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.data_dir().join("token"))
            .unwrap()
            .trim()
            .to_owned()
    }

    /// The URL of `path`, which may have a query, with the token added.
    pub fn url(&self, path: &str) -> String {
        let separator = if path.contains('?') { '&' } else { '?' };
        format!(
            "http://{}{path}{separator}token={}",
            self.address(),
            self.token()
        )
    }
}

fn spawn(namespace: Option<&Namespace>, command: &Command) -> Process {
    match namespace {
        Some(namespace) => namespace.spawn(command),
        None => Process::spawn(&mut nest(tool("env"), command)),
    }
}
