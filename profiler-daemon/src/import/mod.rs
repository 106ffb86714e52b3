//! Reads the profiles that we and other tools write: pprof, and folded stacks.
//!
//! A file is told by its content, since tools give both formats many extensions.

mod folded;
mod pprof;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use crate::profile::{Builder, Frame, FrameId, FrameKind, Header, Labels, Ledger, Profile, Sample};
use crate::query::Weight;

/// The most bytes in a file, and in what it unpacks to. Reading takes a few times as much memory.
const MAX_BYTES: u64 = 512 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
/// Formats that people will try, by their first bytes, each with the way to one that is read.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (
        b"PERFILE",
        "perf's own file; fold the output of `perf script`",
    ),
    (
        b"FLR\0",
        "a JFR recording; convert it with `jfrconv -o collapsed`",
    ),
    (b"\x7fELF", "a program; profile it with `profiler record`"),
    (b"<?xml", "a picture; write the profile as pprof or folded"),
    (b"{\"", "JSON; write the profile as pprof or folded"),
];

/// `-` is standard input. `event` picks among the columns of a pprof file.
pub fn read(path: &Path, event: Option<&str>) -> Result<Profile> {
    let bytes = || match path == Path::new("-") {
        true => within_limit(io::stdin(), 0),
        false => {
            let file = File::open(path)?;
            within_limit(&file, file.metadata()?.len())
        }
    };
    let profile = bytes().and_then(|bytes| parse(bytes, event));
    profile.with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse(mut bytes: Vec<u8>, event: Option<&str>) -> Result<Profile> {
    if bytes.starts_with(GZIP) {
        let unpacked = within_limit(MultiGzDecoder::new(&bytes[..]), 0);
        bytes = unpacked.context("it cannot be unpacked")?;
    }
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|it| bytes.starts_with(it.0)) {
        bail!("it is {what}");
    }
    // Every pprof file has these bytes among its first numbers, and no text has.
    let start = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1024)]).0;
    let profile = match start.contains(|c| ('\0'..='\x08').contains(&c)) {
        true => pprof::parse(&bytes, event)?,
        false => folded::parse(&encoding_rs::UTF_8.decode(&bytes).0, event)?,
    };
    let has_samples = !profile.samples.is_empty() || !profile.header.ledger.lost.is_empty();
    ensure!(has_samples, "it has no samples");
    Ok(profile)
}

/// Our folded stacks and perf's begin with the name of the process, which nothing in them tells
/// from a function. Beside a profile that has such a name as a label, they are given that label too.
pub fn find_processes(profile: &mut Profile, other: &Profile) {
    let root = |stack: &[FrameId]| Some(&*profile.frame(*stack.first()?).lines[0].function);
    let comms = Weight::by_label(other, "comm");
    let is_comm = |stack: &[FrameId]| root(stack).is_some_and(|name| comms.contains_key(name));
    if profile.labels != [Labels::default()] || !profile.stacks.iter().any(|it| is_comm(it)) {
        return;
    }
    let mut builder = Builder::default();
    let frames = Vec::from_iter(profile.frames.iter().map(|it| builder.frame(it.clone())));
    for sample in &profile.samples {
        let stack = &profile.stacks[sample.stack.0 as usize];
        let comm = root(stack).filter(|name| !is_marker(name));
        let rest = stack.iter().skip(usize::from(comm.is_some()));
        let stack = builder.stack(&Vec::from_iter(rest.map(|id| frames[id.0 as usize])));
        let labels = builder.labels(comm.map(|comm| ("comm", comm)).into_iter().collect());
        builder.add(Sample {
            stack,
            labels,
            ..*sample
        });
    }
    *profile = builder.finish(profile.header.clone());
}

/// Whether it has the libraries or the whole paths by which the application's code is told.
pub fn has_origins(profile: &Profile) -> bool {
    let mut frames = profile
        .frames
        .iter()
        .filter(|it| it.kind == FrameKind::User);
    frames.any(|frame| {
        frame.lines.iter().any(|line| line.file.starts_with('/'))
            || (frame.module.as_ref()).is_some_and(|module| &*module.path != folded::PYTHON_MODULE)
    })
}

/// `length` is what the source is known to hold at least.
fn within_limit(source: impl Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if length <= MAX_BYTES {
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    }
    let is_within = length.max(bytes.len() as u64) <= MAX_BYTES;
    ensure!(is_within, "it is over the limit of {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}

/// A profile in the making, whose sums cannot overflow.
#[derive(Default)]
struct Imported {
    builder: Builder,
    totals: [i64; 2],
}

impl Imported {
    fn add(&mut self, sample: Sample) -> Result<()> {
        for (total, part) in self.totals.iter_mut().zip([sample.count, sample.value]) {
            *total = (total.checked_add_unsigned(part)).context("its counts are too large")?;
        }
        if sample.value > 0 {
            self.builder.add(sample);
        }
        Ok(())
    }

    /// A file has no ledger, so it gets that of the samples that it holds. Those that stand for
    /// losses become losses again.
    fn finish(self, header: Header) -> Profile {
        let (mut profile, truncated) = (self.builder.finish(header), Frame::truncated());
        let (mut ledger, mut lost_value) = (Ledger::default(), 0);
        let period = profile.header.period;
        let mut samples = std::mem::take(&mut profile.samples);
        samples.retain(|sample| {
            let roots = Vec::from_iter(profile.stack(sample.stack).take(3));
            ledger.fired += sample.count;
            let lost = ledger.fired - ledger.recorded;
            // In a file of several events, the event's name comes first.
            if let ([last] | [_, last], 1..) = (&roots[..], sample.count)
                && let Some(reason) = reason_of_loss(last)
                && lost.saturating_mul(period) <= i64::MAX as u64
            {
                ledger.lose(reason, sample.count);
                lost_value += sample.value;
                return false;
            }
            match roots.iter().take(2).any(|it| ***it == truncated) {
                true => ledger.walks.cut("unknown", sample.count),
                false => ledger.walks.whole += sample.count,
            }
            ledger.recorded += sample.count;
            true
        });
        ledger.lost_surplus = lost_value as i64 - (ledger.total_lost() * period) as i64;
        (profile.samples, profile.header.ledger) = (samples, ledger);
        profile
    }
}

/// The reverse of [`Frame::lost`], for a reason that is spelled as ours are.
fn reason_of_loss(frame: &Frame) -> Option<&str> {
    let name = &frame.lines.first()?.function;
    let reason = name.strip_prefix("[lost: ")?.strip_suffix(']')?;
    let is_plain = reason
        .bytes()
        .all(|it| it.is_ascii_lowercase() || it == b'_');
    (is_plain && (1..=32).contains(&reason.len())).then_some(reason)
}

/// Whether a name is one of our statements about a stack, like `[truncated]`.
fn is_marker(name: &str) -> bool {
    let others = ["[truncated]", crate::query::OTHER, crate::query::HIDDEN];
    others.contains(&name) || name.starts_with("[lost: ")
}
