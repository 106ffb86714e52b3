//! A flame graph in SVG, drawn by inferno. In a comparison, widths are the profile's own, and
//! red and blue show where self time grew and shrank. Stacks that only the base has would have no
//! width, so they stand beside the others under a root of their own, at the base's.

use std::io::{self, Write};

use bytesize::ByteSize;
use inferno::flamegraph::{self, Options};

use super::caption;
use super::column::Column;
use super::folded::{Folded, FoldedCounts};
use super::sides::Sides;
use crate::budget::MemoryLimit;
use crate::profile::{Profile, printable};
use crate::query::{Amount, Whole};

/// A frame with less than one part in this many of all samples is not drawn.
const RESOLUTION: u64 = 5_000;

/// The most text that inferno is given. Past it, the resolution is halved until the text fits.
const MAX_TEXT: usize = 32 << 20;

const GONE: &str = "[only in the base]";

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60"><text x="50%" y="35" text-anchor="middle" font-family="monospace">No samples</text></svg>"#;

/// `sides` has the widths as counts, and `sources` are what those were made from.
pub fn write(
    sides: Sides,
    sources: &[&Profile],
    memory: MemoryLimit,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut folded = Folded::new(sides);
    folded.set_apart_gone(GONE);
    let width: u64 = folded.stacks.iter().map(|(_, counts)| counts.samples).sum();
    if width == 0 {
        return caption::append(EMPTY.as_bytes(), sides.notes, out);
    }
    let header = &sides.profile.header;
    let (mut options, event) = (Options::default(), printable(header.event.name()));
    options.title = match sides.base {
        None => event.into_owned(),
        Some(_) => format!("{event}: red grew, blue shrank"),
    };
    let samples: u64 = sources.iter().map(|s| Whole::of(s).total.count).sum();
    let totals: Vec<_> = sources.iter().map(|source| total(source)).collect();
    // A folded file does not say when it was taken.
    let when = match header.duration.as_secs_f64() {
        0.0 => String::new(),
        seconds => format!(" in {seconds:.1} s from {:.0}", header.start),
    };
    options.subtitle = Some(format!("{samples} samples{when}, {}", totals.join(", ")));
    let units = sources
        .iter()
        .map(|it| match Column::drawn(&it.header.event, sources) {
            Column::Microseconds => "µs",
            Column::Bytes | Column::MeanBytes => "bytes",
            Column::Samples => "samples",
        });
    let mut units = Vec::from_iter(units);
    units.sort_unstable_by_key(|unit| (*unit == "samples", *unit));
    units.dedup();
    options.count_name = units.join(" or ");
    options.hash = true;
    options.min_width = 0.0;
    // Only so does inferno keep our order, from last to first. Its own sorts whole lines, which
    // puts `f.cold` between `f` and `f;g` and so draws `f` twice.
    options.flame_chart = true;
    let mut least = (width / RESOLUTION).max(1);
    let lines = loop {
        // With nothing left but the roots, there is no coarser graph to try.
        let room = if least > width {
            usize::MAX
        } else {
            memory.share(MAX_TEXT)
        };
        match visible_lines(&folded, least, room) {
            Some(lines) => break lines,
            None => least = least.saturating_mul(2),
        }
    };
    let mut svg = Vec::new();
    flamegraph::from_lines(
        &mut options,
        lines.iter().rev().map(String::as_str),
        &mut svg,
    )?;
    caption::append(&svg, sides.notes, out)
}

fn total(source: &Profile) -> String {
    let (whole, event) = (Whole::of(source), &source.header.event);
    let Amount {
        cores,
        value,
        per_second,
        ..
    } = whole.amount(whole.total);
    match event.measures_time() {
        true if event.includes_waiting() => format!("{cores:.2} threads"),
        true => format!("{cores:.2} cores"),
        false if event.measures_memory() => format!("{} {event}", ByteSize(value).display().iec()),
        false if event.is_resident() => {
            format!(
                "{} {event}",
                ByteSize::kib(per_second as u64).display().iec()
            )
        }
        false => format!("{value} {}", printable(event.name())),
    }
}

/// Counts each frame narrower than `least` under its caller. Left to inferno, that would need
/// the text of every stack in memory at once. Gives up past `room` bytes.
fn visible_lines(folded: &Folded, least: u64, mut room: usize) -> Option<Vec<String>> {
    let mut lines = Vec::new();
    let mut pending = vec![(&folded.stacks[..], 0)];
    while let Some((stacks, depth)) = pending.pop() {
        let mut own = FoldedCounts::default();
        for callee in stacks
            .chunk_by(|a, b| a.0.get(depth) == b.0.get(depth))
            .rev()
        {
            let samples: u64 = callee.iter().map(|(_, counts)| counts.samples).sum();
            // A root has no caller to be counted under.
            if callee[0].0.len() > depth && (depth == 0 || samples >= least) {
                pending.push((callee, depth + 1));
            } else {
                own.samples += samples;
                own.base += callee.iter().map(|(_, counts)| counts.base).sum::<u64>();
            }
        }
        if own.samples + own.base > 0 {
            let mut line = String::new();
            folded.format(&stacks[0].0[..depth], own, &mut line);
            room = room.checked_sub(line.len())?;
            lines.push(line);
        }
    }
    Some(lines)
}
