//! Chooses the thinnest tier that still holds enough of a selection.

use anyhow::Result;

use super::statement::{FleetReader, columns_of};
use crate::fleet::clickhouse::minutes::{MINUTE, Minutes};
use crate::fleet::clickhouse::sql;
use crate::fleet::clickhouse::tiers::{LOWEST_RATE, level_of, threshold_of};

/// Where the lowest tier has too few, a selection is read in full if it is no larger than this many
/// times the samples that are wanted.
const MAX_READ_IN_FULL: u64 = 64;
/// How far below the tier of its labels a selection with patterns may go: to 32 times the rows.
const MAX_LEVELS_FOR_PATTERNS: u8 = 10;

/// How far a share in an estimate may be off, 19 times in 20, in percentage points.
#[derive(Clone, Copy)]
pub struct Margin(pub f64);

impl Default for Margin {
    fn default() -> Self {
        Self(0.2)
    }
}

impl Margin {
    /// The margin is two standard errors of a share of one half, which has the largest.
    fn samples(self) -> u64 {
        (100.0 / self.0).powi(2).round() as u64
    }
}

#[derive(Clone)]
pub struct Tier {
    level: u8,
    /// See [`Header::thinning`](crate::profile::Header::thinning).
    pub thinning: u64,
    /// The minutes with windows whose tiers are yet to be made. They are read in full.
    untiered: Minutes,
}

impl FleetReader {
    pub(super) fn usual_tier(&self) -> Result<Option<&Tier>> {
        if self.tier.get().is_none() {
            let _ = self.tier.set(self.tier(self.margin.samples())?);
        }
        Ok(self.tier.get().and_then(Option::as_ref))
    }

    /// One with at least so many of the selected samples. `None` if all are to be read.
    pub(super) fn tier(&self, samples: u64) -> Result<Option<Tier>> {
        let least_rows = LOWEST_RATE * samples;
        if self.is_exact || self.header.ledger.recorded <= least_rows {
            return Ok(None);
        }
        let (rows, total) = self.total()?;
        if rows <= least_rows {
            return Ok(None);
        }
        let level_for = |value: u64| level_of(value as f64 / samples as f64);
        let mut tier = Tier {
            level: level_for(total.value),
            thinning: 0,
            untiered: self.untiered()?,
        };
        let mut value = self.measure(&mut tier)?;
        if !self.patterns.is_empty() {
            let lowest = tier.level.saturating_sub(MAX_LEVELS_FOR_PATTERNS);
            let level = level_for(value).clamp(lowest, tier.level);
            if level != tier.level {
                tier.level = level;
                value = self.measure(&mut tier)?;
            }
        }
        let has_enough = total.value / tier.thinning >= samples / 100 * 97;
        let is_usable = match self.patterns.is_empty() {
            true => value > 0 && (has_enough || rows > MAX_READ_IN_FULL * samples),
            false => true,
        };
        Ok(is_usable.then_some(tier))
    }

    /// Sets the tier's thinning, and returns the value that it gives the selection.
    fn measure(&self, tier: &mut Tier) -> Result<u64> {
        let (with, from) = self.tiered(tier).drawn(tier, &[], "");
        let (value, weighted): (u64, f64) = self.one(&format!(
            "{with} SELECT sum(drawn_value), sum(toFloat64(drawn_value) * stands_for) {from}"
        ))?;
        let mean = (weighted / value.max(1) as f64) as u64;
        tier.thinning = mean.max(threshold_of(tier.level));
        Ok(value)
    }

    fn untiered(&self) -> Result<Minutes> {
        let pending = match (&self.unsummed, self.are_arrivals_counted) {
            (Some(minutes), _) => minutes.clone(),
            (None, true) => self.pending_minutes()?.collect(),
            (None, false) => Minutes::all(),
        };
        if pending.is_empty() {
            return Ok(pending);
        }
        let minutes: Vec<u32> = self.all_of_sets(&format!(
            "SELECT DISTINCT {MINUTE} FROM profiler.windows WHERE {} AND {} AND tiered = 0",
            self.on_windows.join(" AND "),
            pending.condition()
        ))?;
        Ok(minutes.into_iter().collect())
    }

    /// The part of the selection that the tier stands for.
    pub(super) fn tiered(&self, tier: &Tier) -> Self {
        match tier.untiered.is_empty() {
            true => self.clone(),
            false => self.part(tier.untiered.others().condition()),
        }
    }

    /// The rest, if there is any.
    pub(super) fn untiered_part(&self, tier: &Tier) -> Option<Self> {
        (!tier.untiered.is_empty()).then(|| self.part(tier.untiered.condition()))
    }

    /// The start and the source of a statement over the selected rows of a tier, with these labels.
    /// A row counts for `drawn_count` and `drawn_value`, and one of little value `stands_for` that much.
    /// `modifier` is `FINAL` or, where copies do no harm, nothing, which is three times as quick.
    pub(super) fn drawn(&self, tier: &Tier, keys: &[String], modifier: &str) -> (String, String) {
        let mut labels = Vec::from_iter(keys.iter().flat_map(|key| columns_of(key)));
        labels.sort_unstable();
        labels.dedup();
        let labels = String::from_iter(labels.iter().map(|name| format!("{name} AS s_{name}, ")));
        // The count is rounded up or down by chance, so that its sums have no bias.
        let with = format!(
            "WITH {labels}greatest(threshold, toUInt64({})) AS stands_for, \
             greatest(value, stands_for) AS drawn_value, \
             toUInt64(samples * (drawn_value / value) + bitAnd(id, 255) / 256) AS drawn_count",
            threshold_of(tier.level)
        );
        let conditions = (self.on_windows.iter())
            .chain(self.on_sets.iter().map(|it| &it.on_row))
            .chain(self.patterns.iter().map(|it| &it.on_frames));
        let from = format!(
            "FROM profiler.tiers {modifier} WHERE level >= {} AND {}{}",
            tier.level,
            sql::starting(&self.starts),
            String::from_iter(conditions.map(|it| format!(" AND {it}")))
        );
        (with, from)
    }
}
