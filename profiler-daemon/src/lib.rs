//! An always-on profiler for Linux. The interfaces are the `profiler` command, its files and its
//! gRPC and HTTP services; this library only holds the command's code.
//!
//! `docs/internals/architecture.md` shows how the modules fit together.

mod budget;
mod capture;
mod cli;
mod debug_search;
mod explain;
mod export;
mod failpoint;
mod fleet;
#[cfg(feature = "internals")]
pub mod fuzz;
mod handle;
mod history;
mod http_client;
mod import;
mod inspect;
mod kernel;
mod kubernetes;
mod mutex;
mod naming;
mod private;
mod proc_status;
mod process;
mod profile;
mod query;
mod rate_limiter;
mod recorder;
mod recording;
mod resident;
mod runtimes;
mod server;
mod source;
mod stall;
mod symbols;
mod tls;
mod waker;

pub use cli::main;

/// For this repository's benchmarks. Not a stable interface.
#[cfg(feature = "internals")]
pub mod internals {
    pub mod explain {
        pub use crate::explain::*;
    }
    pub mod fleet {
        pub use crate::fleet::*;
    }
    pub mod history {
        pub use crate::history::*;
    }
    pub mod http_client {
        pub use crate::http_client::*;
    }
    pub mod profile {
        pub use crate::profile::*;
    }
    pub mod query {
        pub use crate::query::*;
    }
}
