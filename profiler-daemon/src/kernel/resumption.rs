//! Runs a program as each thread comes back to a CPU, which is where a chosen wait's stacks are taken.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Result, bail};

use super::features::Features;
use super::host::diagnostic;
use super::perf;
use super::plan::Kind;
use super::sampling::Sampling;

/// The first function that a thread runs after a switch, as compilers name it.
const FUNCTIONS: [&CStr; 2] = [c"finish_task_switch", c"finish_task_switch.isra.0"];
const FIX: &str = "Use Linux 6.15 or later, or a kernel that allows kprobes";

pub enum Hook {
    /// `sched_exit_tp`, which came with Linux 6.15.
    Tracepoint,
    Kprobe(OwnedFd),
}

/// Which of a recording's sources have their waits [chosen](profiler_common::waits).
pub struct WaitSampling {
    pub off_cpu: Option<u32>,
    pub run_queue: Option<u32>,
    /// Present if either is.
    pub hook: Option<Hook>,
    /// Why `off-cpu` takes every wait in a recording that goes on for good.
    pub warning: Option<String>,
}

impl WaitSampling {
    /// A capture takes every wait of `off-cpu`. So does a recording with `wall`, which needs them all.
    pub fn new(sampling: &Sampling, only_frame_pointers: bool) -> Result<Self> {
        let (plan, features) = (&sampling.plan, Features::of_kernel()?);
        let run_queue = plan.source_of(|kind| matches!(kind, Kind::RunQueue));
        let mut off_cpu = plan
            .source_of(|kind| matches!(kind, Kind::OffCpu))
            .filter(|_| sampling.is_lasting() && !plan.has(|kind| matches!(kind, Kind::Wall)));
        let mut reason = None;
        if features.is_baseline || only_frame_pointers {
            // A long wait would have no user stack until it ends.
            reason = (off_cpu.take()).map(|_| "cannot read a waiting thread's stack".to_owned());
        }
        let hook = match (off_cpu.or(run_queue)).map(|_| Hook::open(features)) {
            Some(Err(error)) if run_queue.is_some() => {
                let problem = format!("run-queue needs a kprobe on this kernel: {error}");
                bail!(diagnostic(true, problem, FIX));
            }
            Some(Err(error)) => {
                (off_cpu, reason) = (None, Some(format!("allows no kprobe ({error})")));
                None
            }
            opened => opened.and_then(Result::ok),
        };
        let warning = reason.map(|reason| {
            format!("off-cpu takes every wait, and loses some on a busy host: this kernel {reason}")
        });
        Ok(Self {
            off_cpu,
            run_queue,
            hook,
            warning,
        })
    }
}

impl Hook {
    fn open(features: &Features) -> io::Result<Self> {
        if features.traces_resumption {
            return Ok(Self::Tracepoint);
        }
        let [plain, cloned] = FUNCTIONS;
        let opened = perf::open_kprobe(plain).or_else(|_| perf::open_kprobe(cloned));
        opened.map(Self::Kprobe)
    }
}
