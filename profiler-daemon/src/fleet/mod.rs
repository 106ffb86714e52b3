//! Many hosts: how a node sends its windows, and where a fleet keeps them.
//!
//! ```text
//! node:   push -> serve_client -> protocol  |  push -> clickhouse, pyroscope, otlp
//! serve:  protocol -> batcher -> store: embedded or clickhouse
//! ```

pub mod batcher;
pub mod clickhouse;
pub mod embedded;
pub mod otlp;
mod parts;
pub mod protocol;
pub mod push;
pub mod pyroscope;
pub mod reported;
pub mod serve_client;
pub mod store;
mod time;
