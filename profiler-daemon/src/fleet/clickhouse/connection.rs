//! Statements over ClickHouse's HTTP interface, in terms that 18.16 and current servers share.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::binary::Decode;
use super::schema::TableSchema;
use crate::http_client::{HttpAnswer, HttpClient, HttpRequest, Remote, is_about_port};

const QUERY_TIME: Duration = Duration::from_secs(120);
pub const INSERT_TIME: Duration = Duration::from_secs(20);
/// Past this much memory, a server sorts and groups on disk.
const SPILL_BYTES: &str = "1073741824";

/// The context of any failure of a statement that an answer needs.
pub const NO_ANSWER: &str = "ClickHouse cannot answer for the whole fleet";

/// An error that the server, or a proxy before it, answered with.
#[derive(Debug)]
pub struct ServerError {
    /// ClickHouse's number for it.
    pub code: Option<u32>,
    is_final: bool,
    text: String,
}

impl ServerError {
    fn of(answer: HttpAnswer) -> Self {
        let is_final = answer.is_final();
        let (text, code) = answer.complaint_and(|body| {
            let (_, rest) = body.split_once("Code: ")?;
            let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
            digits.parse().ok()
        });
        Self {
            code,
            is_final,
            text,
        }
    }

    /// Whether the fault lies in the rows. ClickHouse's HTTP status does not tell: it is 400 for a
    /// missing column, which an upgrade mends, and may be 500 for a broken constraint.
    pub fn is_about_data(&self) -> bool {
        match self.code {
            // Unreadable or mistyped values, values that are too large, throwIf and constraints.
            // Not 33, which says that the body was cut short on its way.
            Some(code) => matches!(code, 6 | 26 | 27 | 53 | 117 | 128 | 131 | 395 | 469),
            None => self.is_final && !is_about_port(&self.text),
        }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.code {
            Some(32 | 209 | 210 | 279 | 369) => "a shard is down or behind, or lacks the tables: ",
            Some(16 | 60 | 81) => "tables are missing or too old; `profiler serve` makes them: ",
            _ => "",
        };
        write!(f, "{meaning}{}", self.text)
    }
}

impl std::error::Error for ServerError {}

#[derive(Clone)]
pub struct SqlConnection {
    client: HttpClient,
    /// For replicas of shared tables behind one address. Each statement of an answer may reach
    /// another, which must first learn of all the rows that the others have.
    pub waits_for_replicas: bool,
    query_time: Duration,
}

impl SqlConnection {
    pub fn new(remote: &Remote) -> Result<Self> {
        Ok(Self {
            client: HttpClient::new(remote)?,
            waits_for_replicas: false,
            query_time: QUERY_TIME,
        })
    }

    #[must_use]
    pub fn with_time_limit(self, query_time: Duration) -> Self {
        Self { query_time, ..self }
    }

    pub fn address(&self) -> String {
        self.client.url().to_string()
    }

    /// Returns once the rows are on their shard.
    pub fn insert(&self, table: &TableSchema, rows: &[u8]) -> Result<()> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(rows)?;
        let packed = packed.finish()?;
        let request = (self.client.request("/"))
            .query("query", &table.insert())
            .query("insert_distributed_sync", "1")
            .header("content-encoding", "gzip");
        let answer = success(request.timeout(INSERT_TIME), &packed)?;
        let is_empty = answer.bytes(1 << 10).is_ok_and(|body| body.is_empty());
        ensure!(is_empty, "the answer to an insert is not ClickHouse's");
        Ok(())
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.send(sql, None)?.bytes(16 << 20).map(drop)
    }

    /// Gives each row to `take`. `block_rows` is how many rows the server should read at a time.
    pub fn each<Row: Decode>(
        &self,
        sql: &str,
        block_rows: Option<u64>,
        mut take: impl FnMut(Row),
    ) -> Result<()> {
        let answer = self.send(&format!("{sql} FORMAT RowBinary"), block_rows)?;
        let mut body = BufReader::with_capacity(64 << 10, answer.reader());
        let mut read = || {
            while !body.fill_buf()?.is_empty() {
                take(Row::decode(&mut body)?);
            }
            std::io::Result::Ok(())
        };
        read().context("the answer broke off, or is not ClickHouse's")
    }

    /// For a statement that has few rows.
    pub fn all<Row: Decode>(&self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each(sql, None, |row| rows.push(row))?;
        Ok(rows)
    }

    pub fn one<Row: Decode>(&self, sql: &str) -> Result<Row> {
        self.all(sql)?.pop().context("an answer has no row")
    }

    fn send(&self, sql: &str, block_rows: Option<u64>) -> Result<HttpAnswer> {
        let mut request = (self.client.request("/"))
            // Otherwise an error may come after the status 200, and after some rows.
            .query("wait_end_of_query", "1")
            .query("skip_unavailable_shards", "0")
            // All statements of an answer read one replica, and not one that is behind.
            .query("load_balancing", "in_order")
            .query("max_replica_delay_for_distributed_queries", "10")
            .query("fallback_to_stale_replicas_for_distributed_queries", "0")
            .query("max_execution_time", &self.query_time.as_secs().to_string())
            .query("max_bytes_before_external_group_by", SPILL_BYTES)
            .query("max_query_size", &(2 * sql.len() + (64 << 10)).to_string());
        if self.waits_for_replicas {
            request = request.query("select_sequential_consistency", "1");
        }
        if let Some(rows) = block_rows {
            request = request.query("max_block_size", &rows.to_string());
        }
        let started = std::time::Instant::now();
        let answer = success(request.timeout(self.query_time), sql.as_bytes());
        tracing::debug!("{:.0?} for {sql:.2000}", started.elapsed());
        answer
    }
}

fn success(request: HttpRequest, body: &[u8]) -> Result<HttpAnswer> {
    let answer = request.post(body)?;
    match answer.is_success() {
        true => Ok(answer),
        false => Err(ServerError::of(answer).into()),
    }
}
