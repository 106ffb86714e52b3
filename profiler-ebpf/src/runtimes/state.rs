//! The runtimes' part of the scratch space.

use profiler_common::runtimes::{FrameRecord, Walkers};

use super::managed::StackWindow;
use super::{perl, php, python, ruby};

#[repr(C)]
pub struct Runtimes {
    /// The ids of frames differ between processes, which may have other code at the same addresses.
    pub(super) seed: u64,
    /// For interpreters whose ids come from names. With the start of its stack, it is the same for
    /// a program and those of its forks that have one user, so that the names of a pool's workers are kept only once.
    pub(super) seed_of_forks: u64,
    /// The frame pointer that the notes of a copy have come to.
    pub(super) noted_frame: u64,
    pub(super) record: FrameRecord,
    pub(super) window: StackWindow,
    pub(super) python: python::Reader,
    pub(super) php: php::Reader,
    pub(super) ruby: ruby::Reader,
    pub(super) perl: perl::Reader,
    pub(super) walkers: Walkers,
}
