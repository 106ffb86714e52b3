//! Many hosts: the backends that a daemon pushes its windows to, and the pods that it labels.

pub mod clickhouse;
pub mod http;
pub mod kubernetes;
pub mod otlp;
mod parts;
pub mod push;
pub mod pyroscope;

use std::hash::{BuildHasher, RandomState};

/// From 0 to 1, to keep the hosts of a fleet from acting at once.
fn random() -> f64 {
    RandomState::new().hash_one(0) as f64 / u64::MAX as f64
}
