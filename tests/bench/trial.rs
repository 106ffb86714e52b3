//! One measurement of one peer.

use std::time::Duration;

use profiler_tests::{Folded, Stack};

/// The daemon's default. A measurement takes whole windows, so it does not matter where it begins.
pub const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Plan {
    pub rate: u32,
    /// For the daemon. perf keeps nothing from one report to the next.
    pub warm_up: Duration,
    pub time: Duration,
}

/// Times are seconds of CPU for each second measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trial {
    pub samples_a_second: f64,
    pub in_processes: f64,
    /// The part of that which a longer measurement would not have to pay again.
    pub paid_once: Option<f64>,
    pub in_bpf: Option<f64>,
    /// Resident, in maps and in rings: the median of a reading each second.
    pub bytes: Option<f64>,
    /// Beside those, in files in memory.
    pub dwarf_bytes: Option<f64>,
    /// All of it, with each process at its own peak.
    pub peak_bytes: Option<f64>,
    /// Seconds of CPU from the launch to the end of the warm-up.
    pub start_up: Option<f64>,
    pub whole: Option<f64>,
    /// The workload's own units a second.
    pub pace: Option<f64>,
}

impl Trial {
    pub fn cores(&self) -> f64 {
        self.in_processes + self.in_bpf.unwrap_or(0.0)
    }
}

pub fn median(figures: impl Iterator<Item = f64>) -> Option<f64> {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    let upper = sorted.get(sorted.len() / 2)?;
    Some((sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
}

/// Whether it reaches where libc or the loader began the thread. Every peer is judged by the names
/// of its frames, whatever it claims.
pub fn is_whole(stack: &Stack) -> bool {
    const ROOTS: [&str; 5] = [
        "_start",
        "_dl_start",
        "_dl_init",
        "__libc_start_",
        "start_thread",
    ];
    let is_root = |frame: &str| ROOTS.iter().any(|root| frame.starts_with(root));
    !stack.is_cut() && stack.user_frames().take(3).any(is_root)
}

/// Of the samples that have user frames.
pub fn share_of_whole(stacks: &Folded) -> Option<f64> {
    let with_user_frames = stacks.only(|stack| !stack.is_kernel_only());
    (with_user_frames.total() > 0).then(|| with_user_frames.share(is_whole))
}
