//! The notes that say whose memory keeps growing, and which capture finds out why.

use anyhow::Result;
use bytesize::ByteSize;
use jiff::Timestamp;

use super::view::View;
use crate::explain::{MemoryGrowth, growing_memory};
use crate::query::shorten;

/// For the range and the labels of a view, whatever its event. Blocks.
pub fn notes(
    View {
        profiles, query, ..
    }: &View,
) -> Result<Vec<String>> {
    let found = growing_memory(&*profiles.storage, query)?;
    let end = profiles.kept().map(|kept| kept.until.min(query.range.end));
    let note = |growth| note(growth, end.unwrap_or(query.range.end));
    Ok(found.iter().map(note).collect())
}

fn note(growth: &MemoryGrowth, end: Timestamp) -> String {
    let size = |kibibytes: f64| ByteSize::kib(kibibytes as u64).display().iec();
    let (from, to) = (size(growth.rise.from), size(growth.rise.to));
    let time = match end.duration_since(growth.rise.since).as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    };
    let advice = match &growth.process {
        Some((node, pid)) => format!(
            "To see what holds it, run `sudo profiler record -e heap -p {pid} -d 10s` on {}. For Go \
             or Java, use `-e alloc`.",
            shorten(node)
        ),
        None => {
            "None of its lasting processes has grown, so it has more processes than before, or \
                 more pages of files and shared memory."
                .to_owned()
        }
    };
    let service = shorten(&growth.service);
    format!("The memory of {service} keeps growing: from {from} to {to} in {time}. {advice}")
}
