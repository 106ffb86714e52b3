//! What a node sends to `profiler serve`. `docs/internals/fleet.md` has the exchange.
//!
//! A body is one zstd frame of length-delimited [`WindowMessage`]s. Texts and frames are sent once,
//! and then go by their numbers in a dictionary that both sides extend. `serve` may forget a
//! dictionary at any time, and the node then starts another. Releases only add fields.

mod decode;
mod dictionaries;
mod encode;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Deserialize;

pub use dictionaries::Dictionaries;
pub use encode::{Encoder, Request};

pub const PATH: &str = "/push";
pub const MAX_WINDOWS: usize = 90;
pub const MAX_BODY_BYTES: usize = 16 << 20;
pub const MAX_CLOCK_ERROR: Duration = Duration::from_hours(24);
const MAX_INFLATED_BYTES: usize = 32 << 20;

/// The parameters of a request's URL.
#[derive(Clone, Debug, Deserialize)]
pub struct Parameters {
    pub node: String,
    pub version: String,
    /// The node's clock, in Unix seconds.
    pub time: u64,
    /// A random number that the node has given its dictionary.
    pub dictionary: u64,
    /// How many pushes have added to that before.
    pub sequence: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPush {
    #[error("the push is malformed: {0}")]
    Malformed(&'static str),
    #[error("the push is too large: {0}")]
    TooLarge(&'static str),
    #[error("a window starts over a day from now, so its node's clock was wrong")]
    FromTheFuture,
    #[error("this server does not have the push's dictionary; start another")]
    UnknownDictionary,
}

/// One event of one window. All lists are flat, so that few bytes cannot decode into many objects.
#[derive(Clone, prost::Message)]
struct WindowMessage {
    #[prost(string, tag = "1")]
    event: String,
    /// The window's place in its node's history.
    #[prost(uint64, tag = "2")]
    partition: u64,
    #[prost(int64, tag = "3")]
    number: i64,
    /// In nanoseconds.
    #[prost(uint64, tag = "4")]
    start: u64,
    #[prost(uint64, tag = "5")]
    duration: u64,
    #[prost(uint64, tag = "6")]
    period: u64,
    /// JSON, as in history.
    #[prost(string, tag = "7")]
    ledger: String,

    /// The texts that are new to the dictionary, joined, and the bytes of each.
    #[prost(string, tag = "8")]
    texts: String,
    #[prost(uint32, repeated, tag = "9")]
    text_lengths: Vec<u32>,

    /// For each frame that is new to the dictionary. A kind is an index into [`KINDS`].
    #[prost(uint32, repeated, tag = "10")]
    frame_kinds: Vec<u32>,
    /// 0 for no module, or else the path's number plus one and then the build id's number.
    #[prost(uint32, repeated, tag = "11")]
    frame_modules: Vec<u32>,
    #[prost(uint64, repeated, tag = "12")]
    frame_offsets: Vec<u64>,
    /// How many entries the frame has in each of the next four lists.
    #[prost(uint32, repeated, tag = "13")]
    frame_lines: Vec<u32>,
    #[prost(uint32, repeated, tag = "14")]
    line_functions: Vec<u32>,
    #[prost(uint32, repeated, tag = "15")]
    line_files: Vec<u32>,
    #[prost(uint32, repeated, tag = "16")]
    line_numbers: Vec<u32>,
    #[prost(uint32, repeated, tag = "17")]
    line_starts: Vec<u32>,

    /// For each set of labels its number of pairs, and for each pair the numbers of two texts.
    #[prost(uint32, repeated, tag = "18")]
    set_pairs: Vec<u32>,
    #[prost(uint32, repeated, tag = "19")]
    pair_texts: Vec<u32>,

    /// For each stack, how many frames at its root are those of the stack before, and how many follow.
    #[prost(uint32, repeated, tag = "20")]
    stack_shared: Vec<u32>,
    #[prost(uint32, repeated, tag = "21")]
    stack_added: Vec<u32>,
    /// Those that follow: 0 for the number after that of the caller, or else the number plus one.
    #[prost(uint32, repeated, tag = "22")]
    stack_frames: Vec<u32>,

    /// For each sample, how much further on its stack is than that of the sample before.
    #[prost(uint32, repeated, tag = "23")]
    sample_stacks: Vec<u32>,
    #[prost(uint32, repeated, tag = "24")]
    sample_sets: Vec<u32>,
    #[prost(uint64, repeated, tag = "25")]
    sample_counts: Vec<u64>,
    /// The value, less the count times the period.
    #[prost(sint64, repeated, tag = "26")]
    sample_surpluses: Vec<i64>,
}

const KINDS: [crate::profile::FrameKind; 3] = {
    use crate::profile::FrameKind::{Kernel, Marker, User};
    [User, Kernel, Marker]
};
