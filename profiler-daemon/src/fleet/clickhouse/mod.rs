//! A fleet in ClickHouse. `docs/reference/clickhouse.md` specifies the tables, and
//! `docs/internals/fleet.md` says how they fit together.
//!
//! ```text
//! a node or serve:  windows -> writer -> rows, tiers -> ClickHouse
//! serve:            ClickHouse -> read -> profiles
//!                   upkeep -> setup, retention;  summaries -> sums, backfill
//! ```
//!
//! A window is one row with a key that its content decides, so it arrives whole or not at all, and
//! counts once however often it is sent. Its frames, stacks and tiers arrive before it.

mod backfill;
mod binary;
mod connection;
mod ids;
mod lookup;
mod minutes;
mod monitor;
mod nodes;
mod read;
mod retention;
mod rows;
mod schema;
mod setup;
mod sink;
mod sql;
mod store;
mod summaries;
mod sums;
mod symbols;
#[cfg(test)]
mod tests;
mod tiers;
mod upkeep;
mod writer;

pub use read::Margin;
pub use sink::Sink;
pub use store::{Store, StoreSettings};
