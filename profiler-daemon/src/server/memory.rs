//! The notes that say whose memory keeps growing, and which capture finds out why.

use anyhow::Result;
use bytesize::ByteSize;
use jiff::Timestamp;

use super::view::Profiles;
use crate::explain::{MemoryGrowth, growing_memory};
use crate::query::{Query, shorten};

/// For an answer about resident memory. Any other gets none. Blocks.
pub fn notes_if_asked(profiles: &Profiles, query: &Query) -> Result<Vec<String>> {
    match query.event.is_resident() {
        true => Ok(search(profiles, query)?.unwrap_or_default()),
        false => Ok(Vec::new()),
    }
}

/// For an explanation. One of CPU time has them too, since nobody asks about a leak that they have not noticed.
pub fn explanation(profiles: &Profiles, query: &Query) -> Result<Vec<String>> {
    if query.event.is_cpu_clock() && !query.has_patterns() {
        return Ok(search(profiles, query)?.unwrap_or_default());
    } else if !query.event.is_resident() {
        return Ok(Vec::new());
    }
    Ok(match search(profiles, query)? {
        None => vec!["It takes three readings of memory to tell growth.".to_owned()],
        Some(none) if none.is_empty() => vec!["No service's memory keeps growing.".to_owned()],
        Some(notes) => notes,
    })
}

fn search(profiles: &Profiles, query: &Query) -> Result<Option<Vec<String>>> {
    let found = growing_memory(&*profiles.storage, &profiles.confine(query)?)?;
    let end = (profiles.kept()).map_or(query.range.end, |kept| kept.until.min(query.range.end));
    Ok(found.map(|all| all.iter().map(|growth| note(growth, end)).collect()))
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
            "No one process accounts for that. It may have more processes than before, or more \
                 pages of files and shared memory."
                .to_owned()
        }
    };
    let service = shorten(&growth.service);
    format!("The memory of {service} keeps growing: from {from} to {to} in {time}. {advice}")
}
