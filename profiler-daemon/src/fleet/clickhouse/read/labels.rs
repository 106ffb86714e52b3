//! Labels in statements, and the selected samples summed up by some of them.

use std::collections::HashMap;

use anyhow::Result;

use super::statement::{FleetReader, columns_of, rows_of};
use super::tier::Tier;
use crate::fleet::clickhouse::binary::Decode;
use crate::fleet::clickhouse::lookup::distinct;
use crate::fleet::clickhouse::schema::LABEL_COLUMNS;
use crate::fleet::clickhouse::sql;
use crate::profile::Labels;
use crate::query::{MAX_KEYS, OTHER, Weight};

/// The most combinations of values in an answer.
const MAX_GROUPS: usize = 100_000;
/// The id of the group that stands for those beyond.
pub const REST: u64 = 0;
const SET_COLUMNS: [&str; 3] = ["set_rows", "set_count", "set_value"];
const SET_SUMS: &str = "sum(s_set_rows), sum(s_set_count), sum(s_set_value) AS weight";

/// In a statement that has joined the arrays of label sets.
pub fn value_of(key: &str) -> String {
    value_in(key, "s_")
}

/// In a statement in which the columns of labels have this prefix.
pub fn value_in(key: &str, prefix: &str) -> String {
    match columns_of(key)[..] {
        [] => "node".to_owned(),
        [column] => format!("{prefix}{column}"),
        _ => format!(
            "{prefix}label_values[indexOf({prefix}label_keys, {})]",
            sql::text(key)
        ),
    }
}

/// A number for each combination of these keys' values, by which rows are grouped.
pub fn group_of(keys: &[String]) -> String {
    match Vec::from_iter(keys.iter().map(|key| value_of(key))).join(", ") {
        none if none.is_empty() => format!("materialize(toUInt64({REST}))"),
        values => format!("sipHash64({values})"),
    }
}

/// The values of a group of rows.
fn values_of(keys: &[String]) -> String {
    match Vec::from_iter(keys.iter().map(|key| format!("any({})", value_of(key)))).join(", ") {
        none if none.is_empty() => "emptyArrayString()".to_owned(),
        values => format!("[{values}]"),
    }
}

fn labels_of(keys: &[String], values: Vec<String>) -> Labels {
    keys.iter().map(String::as_str).zip(values).collect()
}

/// Adds up to all that is selected.
#[derive(Default)]
pub struct Groups {
    pub groups: HashMap<u64, (Labels, Weight)>,
    /// The stored rows behind them, which is what a statement over stacks must read.
    pub rows: u64,
    /// Whether the lighter ones were summed up as [`REST`].
    pub is_cut: bool,
}

impl FleetReader {
    /// The keys that selected label sets have a value for, sorted.
    pub(super) fn read_keys(&self) -> Result<Vec<String>> {
        let known = LABEL_COLUMNS.map(str::to_owned);
        let (mut has_sets, mut keys, mut windows) = (0, Vec::new(), self.clone());
        if let Some(unsummed) = self.unsummed.as_ref().filter(|_| self.has_sums_by(&[])) {
            (has_sets, keys) = self.one::<(u8, Vec<String>)>(&format!(
                "SELECT count() > 0, groupUniqArrayArray(s_set_keys) FROM profiler.sums FINAL {} \
                 WHERE {} AND {}{}",
                self.join(&[], &["set_keys"]).1,
                self.on_windows.join(" AND "),
                unsummed.others().condition(),
                self.on_labels()
            ))?;
            windows = self.part(unsummed.condition());
        }
        let is_set = Vec::from_iter(known.iter().map(|key| format!("max(s_{key} != '')")));
        let (has_more, are_set, others): (u8, Vec<u8>, Vec<String>) = self.one(&format!(
            "SELECT count() > 0, [{}], groupUniqArrayArray(s_label_keys) {}",
            is_set.join(", "),
            windows.sets_of_windows(&known, &["label_keys"])
        ))?;
        let flagged =
            (known.into_iter().zip(are_set)).chain([("node".into(), has_sets | has_more)]);
        keys.extend(flagged.filter_map(|(key, is_set)| (is_set > 0).then_some(key)));
        let mut keys = distinct(keys.into_iter().chain(others));
        // Where there are too many, the profiler's own stay.
        keys.sort_by_key(|key| columns_of(key).len() > 1);
        keys.truncate(MAX_KEYS);
        keys.sort_unstable();
        Ok(keys)
    }

    /// The rows and the weight of the selected label sets, whatever the patterns.
    pub(super) fn total(&self) -> Result<(u64, Weight)> {
        if let Some(&total) = self.total.get() {
            return Ok(total);
        }
        let total = self.one(&format!(
            "SELECT {SET_SUMS} {}",
            self.sets(&[], &SET_COLUMNS)
        ))?;
        Ok(*self.total.get_or_init(|| total))
    }

    /// Exact, or as a tier has them.
    pub(super) fn groups(&self, keys: &[String], tier: Option<&Tier>) -> Result<Groups> {
        let sums = |keys: &[String], limit: usize| {
            let (with, weights, from) = self.weights(keys, tier);
            let values = values_of(keys);
            self.all_weights::<(u64, Vec<String>, u64, Weight)>(&format!(
                "{with} SELECT {} AS grp, {values}, {weights} {from} \
                 GROUP BY grp ORDER BY weight DESC LIMIT {limit}",
                group_of(keys)
            ))
        };
        let (mut groups, mut listed) = (Groups::default(), Weight::default());
        for (id, values, rows, weight) in sums(keys, MAX_GROUPS)? {
            let labels = labels_of(keys, values);
            groups.groups.insert(id, (labels, weight));
            groups.rows += rows;
            listed += weight;
        }
        if groups.groups.len() == MAX_GROUPS
            && let Some((_, _, rows, total)) = sums(&[], 1)?.pop()
        {
            let rest = total - listed;
            let labels = keys.iter().map(|key| (key.as_str(), OTHER)).collect();
            groups.groups.insert(REST, (labels, rest));
            (groups.rows, groups.is_cut) = (rows, true);
        }
        Ok(groups)
    }

    pub(super) fn all_weights<Row: Decode>(&self, sql: &str) -> Result<Vec<Row>> {
        match self.patterns.is_empty() {
            true => self.all_of_sets(sql),
            false => self.all(sql),
        }
    }

    /// Three parts of a statement: its start; the sums of rows, counts and values, of which the
    /// last is called `weight`; and its source. A window's rows are read only if a pattern needs them.
    pub(super) fn weights(
        &self,
        keys: &[String],
        tier: Option<&Tier>,
    ) -> (String, &'static str, String) {
        if let Some(tier) = tier {
            let (with, from) = self.drawn(tier, keys, "FINAL");
            return (
                with,
                "count(), sum(drawn_count), sum(drawn_value) AS weight",
                from,
            );
        }
        if self.patterns.is_empty() {
            return (String::new(), SET_SUMS, self.sets(keys, &SET_COLUMNS));
        }
        let columns = ["row_path", "row_function", "row_count", "row_value"];
        let sums = "count(), sum(r.3), sum(r.4) AS weight";
        (rows_of(&columns), sums, self.rows(keys, &columns))
    }
}
