//! The recorder: it takes the kernel's counts and copied stacks, the processes' mappings and unwind
//! rules, and gives windows of addresses. It reads no symbols or DWARF, and once started it waits
//! only for the kernel.
//!
//! `state` holds its parts, and `receive`, `drain`, `check` and `finish` are the steps of its turn.

mod account;
mod allocations;
mod barriers;
mod check;
mod copies;
mod drain;
mod finish;
mod governor;
mod intake;
mod moment;
mod pacing;
mod receive;
mod rules;
mod schedule;
mod stacks;
mod state;
mod status;
mod thread_labels;
mod turn;
mod wait_samples;
mod waits;
mod window;

pub use account::{Account, wall_tick};
pub use allocations::Launcher;
pub use pacing::Pacing;
pub use state::{Output, Recorder, Settings};
pub use status::{Live, Status};
pub use window::{AddressWindow, Indexed, Origin};
#[cfg(test)]
pub use {stacks::Stack, window::RawSample};
