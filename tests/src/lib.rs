//! The harness of the end-to-end tests, which know the profiler only as users do: as a binary.
//!
//! It samples only processes that it started, except in a guest. Whatever goes wrong panics with
//! the evidence, and whatever was started is gone when its value is dropped.

mod certificates;
mod cgroup;
mod clickhouse;
mod clients;
mod daemon;
mod dotnet;
mod folded;
mod footprint;
mod go;
pub mod guest;
mod interpreter;
mod jdk;
mod ledger;
mod namespace;
mod node;
mod outcome;
mod port;
mod postgres;
mod pprof;
mod process;
mod program;
mod proxy;
mod record;
mod stalls;
mod stand_in;
mod tools;
mod trace;
mod wait;

pub use certificates::{Authority, Certificate};
pub use cgroup::Cgroup;
pub use clickhouse::ClickHouse;
pub use clients::{flame_graph, grpcurl, grpcurl_export, pprof, promtool};
pub use daemon::Daemon;
pub use dotnet::{Dotnet, DotnetProgram};
pub use folded::{Folded, Stack};
pub use footprint::{
    MIB, assert_within, children, footprint_of_files, load_as_after_a_boot, peak_footprint,
    present_footprint,
};
pub use go::Go;
pub use interpreter::Interpreter;
pub use jdk::Jdk;
pub use ledger::{Ledger, Walks};
pub use namespace::Namespace;
pub use node::Node;
pub use outcome::{Outcome, run};
pub use port::ReservedPort;
pub use postgres::Postgres;
pub use pprof::{Location, Pprof, Sample};
pub use process::{Process, inner_pid};
pub use program::Program;
pub use proxy::{Fault, Proxy};
pub use record::{Recording, record};
pub use rustix::process::Signal;
pub use stalls::Stalls;
pub use stand_in::{Row, StandIn};
pub use tools::{FORCE_BASELINE, as_nobody, fetched, nest, profiler, tool};
pub use trace::{Hit, Report, Trace, assert_near};
pub use wait::wait_for;
