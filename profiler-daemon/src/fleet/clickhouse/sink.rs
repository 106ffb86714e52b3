//! ClickHouse as a node's destination. It only ever inserts.

use anyhow::Result;

use super::connection::SqlConnection;
use super::rows::{Origin, Writer};
use super::writer::WindowWriter;
use crate::fleet::protocol::MAX_WINDOWS;
use crate::fleet::push::{Destination, Outcome, StoredWindow};
use crate::http_client::Remote;

pub struct Sink {
    writer: WindowWriter,
    address: String,
    node: String,
}

impl Sink {
    pub fn new(remote: &Remote, node: &str) -> Result<Self> {
        let connection = SqlConnection::new(remote)?;
        Ok(Self {
            address: connection.address(),
            writer: WindowWriter::new(connection, Writer::Node),
            node: node.to_owned(),
        })
    }
}

impl Destination for Sink {
    fn name(&self) -> &'static str {
        "clickhouse"
    }

    fn address(&self) -> String {
        self.address.clone()
    }

    fn send(&mut self, windows: &[StoredWindow]) -> Outcome {
        let (node, version) = (&*self.node, env!("CARGO_PKG_VERSION"));
        (self.writer).write(windows.iter().map(|it| (Origin { node, version }, it)))
    }

    fn max_windows(&self) -> usize {
        MAX_WINDOWS
    }
}
