//! The selected samples over time, in the steps and series that a node would choose.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;

use super::labels::value_of;
use super::statement::FleetReader;
use crate::fleet::clickhouse::sql;
use crate::fleet::clickhouse::sql::SECOND;
use crate::profile::{Header, Labels};
use crate::query::{Buckets, Detail, Grid, Keys, OTHER, Peak, StorageReader, Timeline, Weight};

/// The most stretches among which peaks are sought: a month of windows of 10 s.
const MAX_STRETCHES: u64 = 270_000;

impl FleetReader {
    pub(super) fn read_timeline(&self, grid: Grid) -> Result<Timeline> {
        let by = grid.by;
        let keys = Vec::from_iter(by.map(str::to_owned));
        let totals = self.answer(Detail::labels(Keys::Only(keys.clone())))?;
        let spanned = sql::second(self.starts.end) - sql::second(self.starts.start);
        let seconds = grid.seconds(spanned.into());
        let mut buckets = Buckets::new(&totals.profile, grid, spanned.into());
        let length = (seconds as u64).saturating_mul(SECOND);

        // The server sums up the values that have no series, under a number that none has.
        let series = Vec::from_iter(buckets.series().iter().map(|value| sql::text(value)));
        let number = match by {
            Some(key) if !series.is_empty() => {
                format!("indexOf([{}], {})", series.join(", "), value_of(key))
            }
            _ => "materialize(1)".to_owned(),
        };
        let mut values = vec![OTHER.to_owned()];
        values.extend_from_slice(buckets.series());
        let labels = |value: &String| by.map(|key| (key, value.as_str())).into_iter().collect();
        let labels: Vec<Labels> = values.iter().map(labels).collect();
        // Without patterns, the sums of the label sets serve, and they are exact.
        let tier = (!self.patterns.is_empty()).then(|| self.usual_tier());
        let tier = tier.transpose()?.flatten();
        let parts = match tier {
            Some(tier) => [
                Some((self.tiered(tier), Some(tier))),
                self.untiered_part(tier).map(|it| (it, None)),
            ],
            None => [Some((self.clone(), None)), None],
        };
        let mut weights = BTreeMap::<u64, Vec<_>>::new();
        for (part, tier) in parts.into_iter().flatten() {
            let (with, sums, from) = part.weights(&keys, tier);
            let sql = format!(
                "{with} SELECT intDiv(start, {length}) AS step, toUInt64({number}) AS series, \
                 {sums} {from} GROUP BY step, series"
            );
            for (step, series, _, weight) in self.all_weights::<(u64, u64, u64, Weight)>(&sql)? {
                let labels = labels.get(series as usize).unwrap_or(&labels[0]);
                weights.entry(step).or_default().push((labels, weight));
            }
        }

        for (number, step) in self.steps(Some(length))? {
            let mut header = Header {
                start: sql::timestamp(number.saturating_mul(length)),
                duration: step.sampled,
                period: self.header.period,
                ..Header::default()
            };
            header.ledger.lose("", step.lost);
            buckets.add(&header, weights.remove(&number).into_iter().flatten());
        }
        // An estimate has too few samples in one window to tell a peak by.
        if grid.wants_peaks && tier.is_none() && !self.starts.is_empty() {
            self.read_peaks(length, &mut buckets)?;
        }
        Ok(buckets.finish())
    }

    /// One node's windows are taken one by one. Those of several are out of step with each other, so
    /// all that start within the length of one window count as one. A node that has two there makes it
    /// last longer.
    fn read_peaks(&self, step: u64, buckets: &mut Buckets) -> Result<()> {
        let (longest, windows, is_of_one_node): (u64, u64, u8) = self.one(&format!(
            "SELECT max(duration), count(), min(node) = max(node) {}",
            self.headers("")
        ))?;
        let least = longest.max((self.starts.end - self.starts.start) / MAX_STRETCHES);
        let length = match is_of_one_node > 0 && self.unsummed.is_none() && windows <= MAX_STRETCHES
        {
            true => 1,
            false => (least.saturating_add(SECOND / 2) / SECOND).max(1) * SECOND,
        };
        if length >= step {
            return Ok(());
        }
        // Windows start on the multiples of their length, and some a moment before.
        let lead = SECOND.min(length / 10);
        let stretch = format!("intDiv(start + {lead}, {length}) AS stretch");
        let by_nodes = self.by_nodes(Some(length), lead)?.into_iter();
        // The sums take nodes that are out of step for one, which sampled for too long.
        let most = self
            .unsummed
            .as_ref()
            .map_or(u64::MAX, |_| length.max(longest));
        let sampled =
            HashMap::<u64, u64>::from_iter(by_nodes.map(|it| (it.step, it.of_a_node.min(most))));
        let (with, sums, from) = self.weights(&[], None);
        // Of two that are equally busy, a node too gives the first.
        let sql = format!(
            "{with} SELECT {stretch}, min(start), {sums} {from} GROUP BY stretch ORDER BY stretch"
        );
        for (stretch, start, _, weight) in self.all_weights::<(u64, u64, u64, _)>(&sql)? {
            let duration = Duration::from_nanos(*sampled.get(&stretch).unwrap_or(&length));
            let start = sql::timestamp(start.max(stretch.saturating_mul(length)));
            buckets.offer_peak(start, Peak { weight, duration });
        }
        Ok(())
    }
}
