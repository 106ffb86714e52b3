//! What the selected windows say of themselves: their ledger, their rate, and the time sampled.
//!
//! One node's time is the sum over its windows, as on the node. That of several is the time in
//! which any of them sampled, so that value divided by time is the cores of all together.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::statement::FleetReader;
use crate::fleet::clickhouse::sql;
use crate::profile::Header;

/// The most pieces in which the time of several nodes is read. A shorter gap may go unnoticed.
const GRAINS: u64 = 5000;

/// The windows that start within one step.
pub struct StepTotals {
    pub sampled: Duration,
    pub lost: u64,
}

/// One step's totals, worked out node by node.
pub struct NodeTotals {
    pub step: u64,
    has_several: bool,
    /// For how long one of them sampled, in nanoseconds.
    pub of_a_node: u64,
    lost: u64,
}

impl FleetReader {
    pub(super) fn read_header(&self) -> Result<Header> {
        let (start, sums, longest, means): (u64, Vec<u64>, u64, Vec<f64>) = self.one(&format!(
            "SELECT min(start), [sum(fired), sum(recorded), sum(idle), sum(out_of_scope), \
                 sum(missed_ticks), sum(throttled_ticks), sum(whole), sum(kernel_only), \
                 sum(arraySum(lost_counts)), sum(multiplexed)], max(period), \
                 [sum(toFloat64(period) * arraySum(lost_counts)), \
                 sum(toFloat64(period) * recorded)] {}",
            self.headers("")
        ))?;
        let (
            &[
                fired,
                recorded,
                idle,
                out_of_scope,
                missed,
                throttled,
                whole,
                kernel_only,
                lost,
                multiplexed,
            ],
            &[lost_value, recorded_value],
        ) = (&*sums, &*means)
        else {
            anyhow::bail!("an answer has the wrong columns");
        };
        let reasons = |kind, count| match count {
            0 => Ok(BTreeMap::new()),
            _ => self.reasons(kind),
        };
        let cut = recorded.saturating_sub(whole.saturating_add(kernel_only));
        let (lost_by_reason, cut) = (reasons("lost", lost)?, reasons("cut", cut)?);
        let steps = self.steps(None)?;

        let mut header = self.header.clone();
        header.start = sql::timestamp(start);
        header.duration = steps.values().map(|step| step.sampled).sum();
        // Each lost sample is valued at this period, so it is their mean where there are any.
        header.period = match (lost, recorded) {
            (0, 0) => longest,
            (0, _) => (recorded_value / recorded as f64).round() as u64,
            _ => (lost_value / lost as f64).round() as u64,
        };
        let ledger = &mut header.ledger;
        (ledger.fired, ledger.recorded, ledger.idle) = (fired, recorded, idle);
        (ledger.out_of_scope, ledger.missed_ticks) = (out_of_scope, missed);
        (ledger.throttled_ticks, ledger.multiplexed) = (throttled, multiplexed);
        (ledger.walks.whole, ledger.walks.kernel_only) = (whole, kernel_only);
        (ledger.lost, ledger.walks.cut) = (lost_by_reason, cut);
        Ok(header)
    }

    /// For how long each selected node sampled. Conditions on labels other than `node` select the
    /// nodes that have such a sample in the range.
    pub(super) fn read_sampled_by_node(&self) -> Result<Vec<Duration>> {
        let from = self.windows("");
        let sql = format!("SELECT node, sum(duration) {from} GROUP BY node");
        let mut nodes: Vec<(String, u64)> = self.all_of_sets(&sql)?;
        if !self.on_sets.is_empty() {
            let from = self.sets_of_windows(&[], &["set_count"]);
            let passing = self.all_of_sets(&format!("SELECT DISTINCT node {from}"))?;
            let passing = HashSet::<String>::from_iter(passing);
            nodes.retain(|(node, _)| passing.contains(node));
        }
        let sampled = nodes.iter().map(|&(_, time)| Duration::from_nanos(time));
        Ok(sampled.collect())
    }

    fn reasons(&self, kind: &str) -> Result<BTreeMap<String, u64>> {
        let join = format!("ARRAY JOIN {kind}_reasons AS reason, {kind}_counts AS ticks");
        let from = self.headers(&join);
        let sql = format!("SELECT reason, sum(ticks) {from} GROUP BY reason LIMIT 1000");
        Ok(self.all::<(String, u64)>(&sql)?.into_iter().collect())
    }

    /// By their number since the Unix epoch. Without a length in nanoseconds, all is one step.
    pub(super) fn steps(&self, length: Option<u64>) -> Result<BTreeMap<u64, StepTotals>> {
        let (by_nodes, step) = (self.by_nodes(length, 0)?, length.unwrap_or(u64::MAX));
        let mut unions = BTreeMap::<u64, (u64, u64)>::new();
        if by_nodes.iter().any(|totals| totals.has_several) {
            let grain = sql::SECOND.max((self.starts.end - self.starts.start) / GRAINS);
            let stretches = format!(
                "SELECT intDiv(start, {step}) AS step, min(start) AS since, \
                 max(start + duration) {} GROUP BY step, intDiv(start, {grain}) ORDER BY since",
                self.headers("")
            );
            self.each_of(&stretches, None, |(step, since, until): (u64, u64, u64)| {
                let (covered, reached) = unions.entry(step).or_default();
                *covered += until.saturating_sub(since.max(*reached));
                *reached = until.max(*reached);
            })?;
        }
        // Windows that are out of step with each other reach further than any node's do.
        let most = step.min(self.range.end.saturating_sub(self.range.start));
        let finish = |totals: NodeTotals| {
            let nanoseconds = match unions.get(&totals.step).filter(|_| totals.has_several) {
                // The sums take nodes that are out of step for one, which sampled for too long.
                Some(&(all, _)) if self.unsummed.is_some() => {
                    totals.of_a_node.clamp(all.min(most), all)
                }
                Some(&(all, _)) => totals.of_a_node.max(all.min(most)),
                None => totals.of_a_node,
            };
            let (sampled, lost) = (Duration::from_nanos(nanoseconds), totals.lost);
            (totals.step, StepTotals { sampled, lost })
        };
        Ok(by_nodes.into_iter().map(finish).collect())
    }

    /// Takes a length as [`Self::steps`] does. Each step begins `lead` nanoseconds early.
    pub(super) fn by_nodes(&self, length: Option<u64>, lead: u64) -> Result<Vec<NodeTotals>> {
        // In a step, one node may have a window more than the others, and a window less in the next.
        let (from, unit, of_unit, has_several, of_a_node) = match (&self.unsummed, length) {
            // The sums have no nodes, but each node has one window in the second in which most start.
            (Some(_), _) => {
                let of_unit = "sum(sampled) AS spent, sum(windows) AS nodes";
                (
                    self.headers(""),
                    "time",
                    of_unit,
                    "count() > 0",
                    "sum(spent / 1e3) / max(nodes) * 1e3",
                )
            }
            (None, length) => {
                let of_a_node = length.map_or("max(spent)", |_| "intDiv(sum(spent), count())");
                (
                    self.windows(""),
                    "node",
                    "sum(duration) AS spent",
                    "count() > 1",
                    of_a_node,
                )
            }
        };
        let rows: Vec<(u64, u8, u64, u64)> = self.all_of_sets(&format!(
            "SELECT step, {has_several}, toUInt64({of_a_node}), sum(lost) FROM (SELECT \
             intDiv(start + {lead}, {}) AS step, {of_unit}, sum(arraySum(lost_counts)) AS lost {from} \
             GROUP BY step, {unit}) GROUP BY step",
            length.unwrap_or(u64::MAX)
        ))?;
        let totals = |(step, has_several, of_a_node, lost)| NodeTotals {
            step,
            has_several: has_several > 0,
            of_a_node,
            lost,
        };
        Ok(rows.into_iter().map(totals).collect())
    }
}
