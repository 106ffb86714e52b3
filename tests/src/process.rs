//! A child that runs beside the test. Its output goes to files, so it never blocks on a pipe.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, pidfd_open, waitid,
};
use tempfile::NamedTempFile;

use crate::wait::TIMEOUT;
use crate::{Namespace, Outcome, wait_for};

/// Killed when dropped. If the test is failing then, its standard error is printed.
pub struct Process {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// A namespace cannot end before this child is reaped, so it must be dropped later.
    pub(crate) namespace: Option<Namespace>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let description = format!("{command:?}");
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self {
            child,
            description,
            stdout,
            stderr,
            namespace: None,
        }
    }

    /// Its id in its own PID namespace, which is what a daemon beside it reports.
    pub fn pid(&self) -> u32 {
        inner_pid(self.outer_pid())
    }

    /// Its id in the test's own `/proc`.
    pub fn outer_pid(&self) -> u32 {
        self.child.id()
    }

    /// The user and system time so far of its threads and of the children it has waited for.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc_file("stat");
        // After the name, which may hold anything, utime, stime, cutime and cstime are 12th to 15th.
        let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
        let ticks: u64 = fields
            .skip(11)
            .take(4)
            .map(|field| field.parse::<u64>().unwrap())
            .sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    /// Waits until its output has `text`.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_for(&format!("the output {text:?}"), || {
            let has_ended = self.has_ended();
            let is_there = self.stdout().contains(text);
            assert!(is_there || !has_ended, "it ended without {text:?}");
            is_there.then_some(())
        });
    }

    /// Waits until `count` threads are called `name` and sleep. Returns how often each has left a
    /// CPU, by its id.
    #[track_caller]
    pub fn wait_for_sleepers(&self, name: &str, count: usize) -> BTreeMap<OsString, Vec<String>> {
        let switches = |thread: fs::DirEntry| {
            let read = |file| read_lossy(thread.path().join(file));
            let counts = |status: &str| {
                let lines = status.lines().filter(|line| line.contains("ctxt_switches"));
                Vec::from_iter(lines.map(String::from))
            };
            let status = read("status");
            // Only a thread that is off its CPU shows its call. It may have left only just now.
            let is_asleep = status.starts_with(&format!("Name:\t{name}\n"))
                && status.contains("State:\tS")
                && !read("syscall").starts_with("running")
                && counts(&read("status")) == counts(&status);
            is_asleep.then(|| (thread.file_name(), counts(&status)))
        };
        wait_for("threads to sleep", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
            let sleepers = BTreeMap::from_iter(threads.flatten().filter_map(switches));
            (sleepers.len() == count).then_some(sleepers)
        })
    }

    pub fn stdout(&self) -> String {
        read_lossy(self.stdout.path())
    }

    pub fn stderr(&self) -> String {
        read_lossy(self.stderr.path())
    }

    /// Whether it has ended. It is not reaped, so its id and `/proc` entry stay its own.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options)
            .unwrap()
            .is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let end = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
        let timeout = *TIMEOUT;
        let limit = Timespec::try_from(timeout).unwrap();
        let ended = retry_on_intr(|| poll(&mut [PollFd::new(&end, PollFlags::IN)], Some(&limit)));
        assert!(
            ended.unwrap() == 1,
            "gave up waiting for the end of {} after {timeout:?}",
            self.description
        );
        Outcome {
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn proc_file(&self, name: &str) -> String {
        read_lossy(format!("/proc/{}/{name}", self.child.id()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both do nothing once the child has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!(
                "--- standard error of {}\n{}",
                self.description,
                self.stderr()
            );
        }
    }
}

/// The id in its own PID namespace of the process with this id in the test's `/proc`.
pub fn inner_pid(outer: u32) -> u32 {
    let status = read_lossy(format!("/proc/{outer}/status"));
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let innermost = ids.unwrap().split_whitespace().last();
    innermost.unwrap().parse().unwrap()
}

fn read_lossy(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
