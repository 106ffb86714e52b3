//! End-to-end tests for other kernels and for the whole machine. `cargo xtask vm` runs them.
//!
//! Each begins with `guest::require()`. Emulation is slow and uneven, so none asserts on rates.

#[cfg(target_arch = "aarch64")]
mod arm64;
mod cgroup;
mod clock;
mod hotplug;
#[cfg(target_arch = "aarch64")]
mod java;
mod kernel_names;
#[cfg(target_arch = "aarch64")]
mod node;
mod privileges;
#[cfg(target_arch = "aarch64")]
mod runtimes;
mod sources;
mod stress;
mod walk;
mod whole_host;
