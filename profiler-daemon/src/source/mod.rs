//! Turns sources as users spell them into a [`Plan`]. Whatever is wrong with a name is found here,
//! before anything is attached.

mod nearest;
mod registers;
#[cfg(test)]
mod tests;
mod tracefs;
mod tracepoints;
mod uprobe;

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use profiler_common::probe::MAX_SOURCES;
use profiler_common::records::MAX_COUNTERS;

use crate::kernel::plan::{Counter, Kind, Source};
use crate::kernel::{can_count, host};
use crate::profile::Event;
use nearest::unknown;
use tracepoints::TracepointResolver;

pub use crate::kernel::plan::Plan;

/// A source, counter or register that does not exist, or a way of sampling that is refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadSource(pub String);

const MAX_NAME_BYTES: usize = 1024;
/// At this period or below, a busy CPU would do little but take samples.
const REFUSED_PERIOD: u64 = 1_000_000;
/// In nanoseconds, as frequencies from 10,000 to 1.
const TIMER_PERIODS: RangeInclusive<u64> = 100_000..=1_000_000_000;
const MAX_PERIOD: u64 = 1 << 40;
const WAITING: [&str; 3] = ["wall", "off-cpu", "run-queue"];
const MEMORY: [&str; 2] = ["heap", "alloc"];
const UPROBE: &str = "uprobe:";
/// The probes of other tools, which would otherwise be looked for among the tracepoints.
const OTHER_PROBES: [&str; 6] = [
    "uretprobe",
    "kprobe",
    "kretprobe",
    "usdt",
    "fentry",
    "fexit",
];

/// What to sample on, as it was written. With no events, that is the timer.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub events: Vec<String>,
    pub frequency: u32,
    pub period: Option<u64>,
    pub counters: Vec<String>,
    pub registers: Vec<String>,
}

/// A source of which only the spelling has been checked.
enum ParsedSource<'a> {
    Plain(Kind),
    Tracepoints,
    Uprobe { path: &'a str, function: &'a str },
}

impl Wanted {
    /// Finds what is wrong on any machine. It reads no file.
    pub fn check(&self) -> Result<(), BadSource> {
        let sources = self.sources()?;
        self.registers()?;
        let is_of_waits = |(_, it): &(_, ParsedSource)| matches!(it, ParsedSource::Plain(it) if it.counts_waits());
        if !self.group()?.is_empty() && sources.iter().all(is_of_waits) {
            return Err(BadSource(format!(
                "counters: {} samples threads that count nothing; add -e cpu-clock",
                sources[0].0
            )));
        }
        if self.samples_memory() && !(self.counters.is_empty() && self.registers.is_empty()) {
            return Err(BadSource(
                "heap and alloc take no counters or registers".to_owned(),
            ));
        }
        let check = |period| sources.iter().try_for_each(|it| check_period(it, period));
        self.period.map_or(Ok(()), check)
    }

    /// Whether it tells nothing but where time goes.
    pub fn only_measures_time(&self) -> bool {
        let is_time = |name: &String| name == Counter::CLOCK.name || WAITING.contains(&&**name);
        self.events.iter().all(is_time) && self.counters.is_empty() && self.registers.is_empty()
    }

    pub fn has_uprobes(&self) -> bool {
        self.samples_memory() || self.events.iter().any(|name| name.starts_with(UPROBE))
    }

    pub fn samples_memory(&self) -> bool {
        self.events.iter().any(|name| MEMORY.contains(&&**name))
    }

    /// Looks every name up on this machine. Blocks.
    pub fn resolve(&self) -> Result<Plan> {
        self.check()?;
        let (mut chooser, mut sources) = (TracepointResolver::default(), Vec::new());
        for (name, spelled) in self.sources()? {
            let kind = match spelled {
                ParsedSource::Plain(kind) => kind,
                ParsedSource::Tracepoints => Kind::Tracepoints(chooser.choose(name)?),
                ParsedSource::Uprobe { path, function } => uprobe::find(path, function)?,
            };
            let event = Event::named(name);
            sources.push(Source { event, kind });
        }
        let has_timer = sources.iter().any(|source| source.kind.has_timer());
        let frequency = (self.period.filter(|_| has_timer))
            .map_or(self.frequency, |period| (1_000_000_000 / period) as u32);
        let plan = Plan {
            sources,
            frequency,
            period: self.period,
            group: self.group()?,
            registers: self.registers()?,
            tracepoints: chooser.into_names(),
        };
        let sampled = plan.kinds().filter_map(|kind| match kind {
            Kind::Counter(counter) => Some(counter),
            _ => None,
        });
        sampled.chain(&plan.group).try_for_each(require)?;
        Ok(plan)
    }

    fn sources(&self) -> Result<Vec<(&str, ParsedSource<'_>)>, BadSource> {
        let mut names = distinct("event", &self.events, MAX_SOURCES as usize)?;
        if names.is_empty() {
            names.push(Counter::CLOCK.name);
        }
        (names.into_iter().map(|name| Ok((name, spell(name)?)))).collect()
    }

    fn group(&self) -> Result<Vec<Counter>, BadSource> {
        let names = distinct("counter", &self.counters, MAX_COUNTERS)?;
        let known = Counter::ALL.map(|counter| counter.name);
        let find = |name| counter(name).ok_or_else(|| unknown("counter", name, known, ""));
        names.into_iter().map(find).collect()
    }

    fn registers(&self) -> Result<Vec<(&'static str, usize)>, BadSource> {
        let names = distinct("register", &self.registers, 64)?;
        names.into_iter().map(registers::find).collect()
    }
}

/// A name that is given twice counts once.
fn distinct<'a>(what: &str, names: &'a [String], most: usize) -> Result<Vec<&'a str>, BadSource> {
    let names: indexmap::IndexSet<_> = names.iter().map(String::as_str).collect();
    if names.len() > most {
        return Err(BadSource(format!("at most {most} {what}s may be given")));
    }
    if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        let why = format!("the name of one {what} is longer than {MAX_NAME_BYTES} bytes");
        return Err(BadSource(why));
    }
    Ok(names.into_iter().collect())
}

fn counter(name: &str) -> Option<Counter> {
    Counter::ALL.into_iter().find(|it| it.name == name)
}

fn spell(name: &str) -> Result<ParsedSource<'_>, BadSource> {
    if let Some(rest) = name.strip_prefix(UPROBE) {
        let parts = rest.split_once(':');
        let parts = parts.filter(|(path, function)| !path.is_empty() && !function.is_empty());
        let wrong = || BadSource(format!("{name:?}: write {UPROBE}PATH:FUNCTION"));
        let (path, function) = parts.ok_or_else(wrong)?;
        return Ok(ParsedSource::Uprobe { path, function });
    }
    if let Some((kind, _)) = name.split_once(':')
        && OTHER_PROBES.contains(&kind)
    {
        return Err(BadSource(format!(
            "{name:?}: {kind} is not supported. A program's function can be probed at its entry, \
             as {UPROBE}PATH:FUNCTION, and the kernel at a tracepoint, as SUBSYSTEM:NAME"
        )));
    }
    Ok(ParsedSource::Plain(match (name, counter(name)) {
        (_, Some(Counter::CLOCK)) => Kind::Timer,
        (_, Some(counter)) => Kind::Counter(counter),
        ("wall", _) => Kind::Wall,
        ("off-cpu", _) => Kind::OffCpu,
        ("run-queue", _) => Kind::RunQueue,
        ("heap", _) => Kind::Heap,
        ("alloc", _) => Kind::Alloc,
        _ if Event::named(name).is_resident() => {
            return Err(BadSource(format!(
                "{name} is not sampled: the daemon always keeps it, and `profiler top -e {name}` \
                 shows it. To see what holds a process's memory, use `profiler record -e heap`"
            )));
        }
        // As in perf, `cycles:u` would be a counter with a modifier.
        _ if (name.split_once(':')).is_some_and(|(start, _)| counter(start).is_none()) => {
            return Ok(ParsedSource::Tracepoints);
        }
        _ => {
            let known = Counter::ALL.map(|counter| counter.name);
            let known = known.into_iter().chain(WAITING).chain(MEMORY);
            let rest = ". A tracepoint is SUBSYSTEM:NAME, with * for any part, and a function is \
                        uprobe:PATH:FUNCTION";
            return Err(unknown("event", name, known, rest));
        }
    }))
}

fn check_period((name, spelled): &(&str, ParsedSource), period: u64) -> Result<(), BadSource> {
    let why = match spelled {
        ParsedSource::Plain(Kind::Counter(Counter::CYCLES | Counter::INSTRUCTIONS))
            if period <= REFUSED_PERIOD =>
        {
            "a CPU would do little but take samples; give more than 1,000,000, or a frequency"
        }
        ParsedSource::Plain(Kind::OffCpu) => "it takes every wait, and has no period",
        ParsedSource::Plain(Kind::RunQueue) => "it chooses waits by their length; give a frequency",
        ParsedSource::Plain(kind) if kind.has_timer() && !TIMER_PERIODS.contains(&period) => {
            "a timer's period is in nanoseconds, from 100,000 to 1,000,000,000"
        }
        _ if !(1..=MAX_PERIOD).contains(&period) => "a period is from 1 to 2^40",
        _ => return Ok(()),
    };
    let why = format!("the period {period} is refused for {name}: {why}");
    Err(BadSource(why))
}

fn require(counter: &Counter) -> Result<()> {
    if !counter.is_hardware || can_count(*counter) {
        return Ok(());
    }
    let working = Counter::ALL
        .into_iter()
        .filter(|it| !it.is_hardware || can_count(*it));
    let working: Vec<_> = working.collect();
    let lacks = match working.iter().any(|it| it.is_hardware) {
        true => "this CPU's PMU has no such counter",
        false => "this machine has no PMU (hardware counters), which is usual for a virtual one",
    };
    let names: Vec<_> = working.iter().map(|it| it.name).collect();
    bail!(host::diagnostic(
        true,
        format!("cannot count {}: {lacks}", counter.name),
        format!(
            "These work: {}, wall, off-cpu, run-queue, tracepoints and uprobes",
            names.join(", ")
        ),
    ))
}
