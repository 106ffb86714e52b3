//! The conditions that a query comes to, and the parts that every statement about it shares.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::filter::{LabelCondition, PatternCondition};
use super::tier::{Margin, Tier};
use crate::fleet::clickhouse::binary::Decode;
use crate::fleet::clickhouse::connection::{NO_ANSWER, SqlConnection};
use crate::fleet::clickhouse::lookup::LookupCache;
use crate::fleet::clickhouse::minutes::Minutes;
use crate::fleet::clickhouse::schema::{LABEL_COLUMNS, LEDGER_COLUMNS, SUMMED_LABELS};
use crate::fleet::clickhouse::sql;
use crate::profile::Header;
use crate::query::Weight;

pub const STACK: &str = "bitXor(r.1, r.2)";

/// What a query selects, as conditions. Making one reads its windows' header.
#[derive(Clone)]
pub struct FleetReader {
    pub(super) connection: SqlConnection,
    pub(super) cache: Arc<LookupCache>,
    /// The range of the query, and the starts of the windows in it, in nanoseconds.
    pub(super) range: Range<u64>,
    pub(super) starts: Range<u64>,
    pub(super) until: u64,
    pub(super) block_rows: u64,
    /// The last second, by the server's clock, in which the windows that count arrived.
    pub(super) received_by: u32,
    /// Where `sums` is read, the minutes that it does not serve for.
    pub(super) unsummed: Option<Minutes>,
    pub(super) are_arrivals_counted: bool,
    /// Conditions on windows, on their label sets, and on the stacks of those.
    pub(super) on_windows: Vec<String>,
    pub(super) on_sets: Vec<LabelCondition>,
    pub(super) patterns: Vec<PatternCondition>,
    pub(super) margin: Margin,
    pub(super) is_exact: bool,
    /// See [`Query::needs_files`](crate::query::Query::needs_files).
    pub(super) needs_files: bool,
    pub(super) tier: OnceCell<Option<Tier>>,
    /// The rows and the weight of the selected label sets, whatever the patterns.
    pub(super) total: OnceCell<(u64, Weight)>,
    pub(super) header: Header,
}

impl FleetReader {
    /// Runs a statement over windows, which may be large rows.
    pub(super) fn each<Row: Decode>(&self, sql: &str, take: impl FnMut(Row)) -> Result<()> {
        self.each_of(sql, Some(self.block_rows), take)
    }

    pub(super) fn each_of<Row: Decode>(
        &self,
        sql: &str,
        block_rows: Option<u64>,
        take: impl FnMut(Row),
    ) -> Result<()> {
        let outcome = self.connection.each(sql, block_rows, take);
        outcome.context(NO_ANSWER)
    }

    pub(super) fn all<Row: Decode>(&self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each(sql, |row| rows.push(row))?;
        Ok(rows)
    }

    /// For a statement that reads no rows, and so can take more windows at a time.
    pub(super) fn all_of_sets<Row: Decode>(&self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each_of(sql, Some(8 * self.block_rows), |row| rows.push(row))?;
        Ok(rows)
    }

    pub(super) fn one<Row: Decode>(&self, sql: &str) -> Result<Row> {
        self.all_of_sets(sql)?.pop().context("an answer has no row")
    }

    /// The condition on the days of the selected windows.
    pub(super) fn days(&self) -> String {
        sql::days(&self.starts)
    }

    /// The part of the selection whose windows meet a further condition.
    pub(super) fn part(&self, condition: String) -> Self {
        let mut part = self.clone();
        part.on_windows.push(condition);
        (part.tier, part.total) = (OnceCell::new(), OnceCell::new());
        part
    }

    /// `FROM` and `WHERE`, for a row for each selected window.
    pub(super) fn windows(&self, join: &str) -> String {
        let (conditions, received_by) = (self.on_windows.join(" AND "), self.received_by);
        format!(
            "FROM profiler.windows FINAL {join} WHERE {conditions} \
             AND toUInt32(received) <= {received_by}"
        )
    }

    /// The same for rows that may each stand for several windows, with their times and ledgers.
    pub(super) fn headers(&self, join: &str) -> String {
        let shared = format!(
            "time, start, duration, period, {}, lost_reasons, lost_counts, cut_reasons, cut_counts",
            LEDGER_COLUMNS.join(", ")
        );
        let of_window = "toUInt64(1) AS windows, duration + 0 AS sampled, start + 0 AS last_start, \
                         toUInt32(received) AS arrived, node";
        let of_sum = "windows, sampled, last_start, toUInt32(0) AS arrived, '' AS node";
        let [of_window, of_sum] = [of_window, of_sum].map(|own| format!("{shared}, {own}"));
        self.summed(&of_window, &of_sum, join)
    }

    /// `FROM` and `WHERE` for these columns of the sums, and those of the windows that they lack.
    fn summed(&self, of_window: &str, of_sum: &str, join: &str) -> String {
        let mut rows = format!("SELECT {of_window} {}", self.windows(""));
        if let Some(minutes) = &self.unsummed {
            let (conditions, unsummed) = (self.on_windows.join(" AND "), minutes.condition());
            let summed = minutes.others().condition();
            let sums = format!("SELECT {of_sum} FROM profiler.sums FINAL WHERE {conditions}");
            rows = match minutes.is_empty() {
                true => sums,
                false => format!("{rows} AND {unsummed} UNION ALL {sums} AND {summed}"),
            };
        }
        format!("FROM ({rows}) {join} WHERE 1")
    }

    /// These keys, and those that there are conditions on.
    fn keys_with<'a>(&'a self, keys: &'a [String]) -> impl Iterator<Item = &'a String> {
        keys.iter().chain(self.on_sets.iter().map(|it| &it.key))
    }

    /// Whether `sums` is read, and has all these labels.
    pub(super) fn has_sums_by(&self, keys: &[String]) -> bool {
        self.unsummed.is_some()
            && self
                .keys_with(keys)
                .all(|key| SUMMED_LABELS.contains(&&**key))
    }

    /// `FROM` and `WHERE` for each selected label set, with the labels of `keys` and these `columns`
    /// of its sums. A row may stand for the sets of several windows.
    pub(super) fn sets(&self, keys: &[String], columns: &[&str]) -> String {
        let (names, join) = self.join(keys, columns);
        let from = match self.has_sums_by(keys) {
            true => {
                let names = format!("start, {}", names.join(", "));
                self.summed(&names, &names, &join)
            }
            false => self.windows(&join),
        };
        from + &self.on_labels()
    }

    /// The same for each set of each window. With `columns` of rows, the statement must join the
    /// rows as `r`: see [`rows_of`].
    pub(super) fn sets_of_windows(&self, keys: &[String], columns: &[&str]) -> String {
        self.windows(&self.join(keys, columns).1) + &self.on_labels()
    }

    /// The same, for the rows that pass the patterns.
    pub(super) fn rows(&self, keys: &[String], columns: &[&str]) -> String {
        let conditions = self.patterns.iter().map(|it| format!(" AND {}", it.on_row));
        self.sets_of_windows(keys, columns) + &String::from_iter(conditions)
    }

    /// The conditions on label sets, each after an `AND`.
    pub(super) fn on_labels(&self) -> String {
        (self.on_sets.iter().map(|it| format!(" AND {}", it.on_set))).collect()
    }

    /// The arrays that give these labels and columns, and the clause that joins them.
    pub(super) fn join<'a>(&self, keys: &[String], columns: &[&'a str]) -> (Vec<&'a str>, String) {
        let mut names = Vec::from_iter(self.keys_with(keys).flat_map(|key| columns_of(key)));
        names.extend(columns);
        names.sort_unstable();
        names.dedup();
        let joined = Vec::from_iter(names.iter().map(|name| format!("{name} AS s_{name}")));
        (names, format!("ARRAY JOIN {}", joined.join(", ")))
    }
}

/// The start of a statement in which `r` is a tuple of these columns for each row of a set. The
/// first two must be a path and a function. Old servers allow only one `ARRAY JOIN`.
pub fn rows_of(columns: &[&str]) -> String {
    let names = Vec::from_iter((0..columns.len()).map(|at| format!("x{at}"))).join(", ");
    let arrays = columns.join(", s_");
    format!("WITH arrayJoin(arrayMap(({names}) -> ({names}), s_{arrays})) AS r")
}

/// The arrays that must be joined for a key's value.
pub fn columns_of(key: &str) -> Vec<&'static str> {
    match LABEL_COLUMNS.iter().find(|column| **column == key) {
        Some(column) => vec![column],
        None if key == "node" => Vec::new(),
        None => vec!["label_keys", "label_values"],
    }
}
