//! A selection over time, in steps that add up to its summary.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::view::Profiles;
use super::{answer, hints, memory, wire};
use crate::query::{self, Bucket, Detail, Grid, Peak, Query, Span, Weight, Whole};

const ROUND_SECONDS: [u64; 18] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400,
];
pub const DEFAULT_STEPS: u64 = 60;

/// Without a step, takes a round one that is no shorter than `window` and gives at most `steps`.
/// Blocks.
pub fn timeline(
    profiles: &Profiles,
    query: &Query,
    by: Option<&str>,
    step: Option<Duration>,
    window: Duration,
    steps: u64,
) -> Result<wire::TimelineResponse> {
    let view = profiles.view(query)?;
    let mut summary = answer::read(&view, Detail::totals())?.summary;
    summary
        .notes
        .extend(memory::notes_if_asked(profiles, query)?);
    let round = || {
        round_step(
            &summary.range,
            summary.kept,
            query.event.window(window),
            steps,
        )
    };
    let grid = |step| Grid {
        wants_peaks: true,
        ..Grid::new(step, by)
    };
    let mut timeline = view.timeline(grid(step.unwrap_or_else(round)))?;
    if let Some(window) = timeline.longer_windows() {
        timeline = view.timeline(grid(window))?;
    }
    let has_losses = !view.query.is_filtered();
    let shown = by.map_or(0, |_| timeline.series.len());
    timeline.series.truncate(shown);
    let grouped = by.map(|key| (key, timeline.series.iter()));
    summary.notes.extend(hints::absent_labels(&view, grouped)?);
    let step = |bucket: &Bucket| step_of(bucket, shown, has_losses, summary.whole);
    Ok(wire::TimelineResponse {
        steps: timeline.buckets.iter().map(step).collect(),
        step_seconds: timeline.step.as_secs().try_into().unwrap_or(u32::MAX),
        series: timeline
            .series
            .iter()
            .map(|it| query::shorten(it))
            .collect(),
        summary: Some(summary.into()),
    })
}

/// Fits the part of the range that has data, so a daemon a minute old shows more than four steps.
fn round_step(
    range: &Range<Timestamp>,
    kept: Option<Span>,
    window: Duration,
    steps: u64,
) -> Duration {
    let length = kept.map_or(0, |kept| {
        range.end.min(kept.until).as_second() - range.start.max(kept.since).as_second()
    });
    let least = (length.max(0).unsigned_abs().div_ceil(steps - 1)).max(window.as_secs());
    let round = ROUND_SECONDS.into_iter().find(|&round| round >= least);
    Duration::from_secs(round.unwrap_or(least.next_multiple_of(86_400)))
}

fn step_of(bucket: &Bucket, series: usize, has_losses: bool, whole: Whole) -> wire::TimelineStep {
    let lost = has_losses.then_some(Weight {
        count: bucket.lost,
        value: bucket.lost_value,
    });
    let parts = bucket.weights.iter().chain([&bucket.other]).copied();
    let duration = bucket.duration;
    let whole = Whole { duration, ..whole };
    let amount = |&weight: &Weight| whole.amount(weight).into();
    let weight = parts.chain(lost).sum();
    // With lost samples, the mean may be above the busiest window's recorded ones.
    let peak = match (bucket.peak, Peak { weight, duration }) {
        (window, all) if window.rate() > all.rate() => window,
        (_, all) => all,
    };
    let of_peak = Whole {
        duration: peak.duration,
        ..whole
    };
    wire::TimelineStep {
        peak: Some(of_peak.amount(peak.weight).into()),
        peak_seconds: peak.duration.as_secs_f64(),
        start: wire::time(bucket.start),
        sampled_seconds: duration.as_secs_f64(),
        total: Some(amount(&weight)),
        series: bucket.weights.iter().take(series).map(amount).collect(),
        lost: bucket.lost,
    }
}
