//! What made samples fire, and so what their values measure.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const CPU_CLOCK: &str = "cpu-clock";
const RESIDENT: &str = "rss";
/// The counter that every event which [counts waits](Event::counts_waits) has.
pub const WAITS: &str = "waits";
/// And that of every event which [measures memory](Event::measures_memory).
pub const OBJECTS: &str = "objects";
/// Those events, with what pprof calls their bytes and their objects.
const MEMORY: [[&str; 3]; 2] = [
    ["heap", "inuse_space", "inuse_objects"],
    ["alloc", "alloc_space", "alloc_objects"],
];

/// A source of samples as its user spelled it, such as `page-faults` or `sched:*`, or a counter
/// that was read at each sample of a source, such as `instructions@cpu-clock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Event(Arc<str>);

/// The timer on every CPU.
impl Default for Event {
    fn default() -> Self {
        Self::named(CPU_CLOCK)
    }
}

impl Event {
    pub fn named(name: &str) -> Self {
        Self(name.into())
    }

    /// The event of an imported file that has only counts of samples.
    pub fn samples() -> Self {
        Self::named("samples")
    }

    /// Resident memory, which the daemon reads and does not sample. Values are KiB times seconds.
    pub fn resident() -> Self {
        Self::named(RESIDENT)
    }

    pub fn is_resident(&self) -> bool {
        self.name() == RESIDENT
    }

    /// The length of this event's windows, given the daemon's `--window`.
    pub fn window(&self, usual: Duration) -> Duration {
        match self.is_resident() {
            true => usual.max(Duration::from_mins(1).min(6 * usual)),
            false => usual,
        }
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// The counter of this name, as read at this source's samples.
    pub fn counter(&self, name: &str) -> Self {
        Self::named(&format!("{name}@{self}"))
    }

    /// For a counter, its own name and that of its source.
    pub fn as_counter(&self) -> Option<(&str, &str)> {
        // The path or the symbol of a uprobe may have an `@` too, but only after a colon.
        (self.0.split_once('@')).filter(|(counter, _)| !counter.contains(':'))
    }

    pub fn is_cpu_clock(&self) -> bool {
        self.name() == CPU_CLOCK
    }

    /// Whether values are the time of threads that need not be on a CPU.
    pub fn includes_waiting(&self) -> bool {
        self.name() == "wall" || self.counts_waits()
    }

    /// Whether all of its samples are of waits, and so have unequal values.
    pub fn counts_waits(&self) -> bool {
        self.name() == "off-cpu" || self.is_run_queue()
    }

    /// Whether values are bytes.
    pub fn measures_memory(&self) -> bool {
        MEMORY.iter().any(|[name, ..]| *name == self.name())
    }

    /// Whether this, or the source of this counter, has only what is still held.
    pub fn is_of_heap(&self) -> bool {
        self.as_counter().map_or(self.name(), |(_, source)| source) == "heap"
    }

    /// The counter of the things that its samples stand for, if they stand for unequal values.
    pub fn own_counter(&self) -> Option<&'static str> {
        (self.counts_waits().then_some(WAITS)).or(self.measures_memory().then_some(OBJECTS))
    }

    pub fn is_run_queue(&self) -> bool {
        self.name() == "run-queue"
    }

    /// Whether nearly all stacks end at one place in the kernel, such as the scheduler or a
    /// tracepoint. Self time then goes to the function that entered the kernel, which tells more.
    pub fn fires_in_kernel(&self) -> bool {
        match self.as_counter().map_or(self.name(), |(_, source)| source) {
            "wall" | "off-cpu" | "run-queue" | "context-switches" => true,
            source => source.contains(':') && !source.starts_with("uprobe:"),
        }
    }

    /// Whether a timer takes the samples, so that each is worth its window's period.
    pub fn is_timed(&self) -> bool {
        matches!(self.name(), CPU_CLOCK | "wall")
    }

    /// Whether values are nanoseconds.
    pub fn measures_time(&self) -> bool {
        let measured = self.as_counter().map_or(self.name(), |(name, _)| name);
        measured == CPU_CLOCK || self.includes_waiting()
    }

    pub fn unit(&self) -> &'static str {
        match self.measures_time() {
            true => "nanoseconds",
            false if self.measures_memory() => "bytes",
            false if self.is_resident() => "kibibyte_seconds",
            false => "count",
        }
    }

    /// What pprof and its relatives call the values, and their unit.
    pub fn value_type(&self) -> (&str, &'static str) {
        let of_memory = |[name, bytes, objects]: [&'static str; 3]| match self.as_counter() {
            None => (self.name() == name).then_some(bytes),
            Some(counter) => (counter == (OBJECTS, name)).then_some(objects),
        };
        let name = MEMORY
            .into_iter()
            .find_map(of_memory)
            .unwrap_or(self.name());
        (if self.is_cpu_clock() { "cpu" } else { name }, self.unit())
    }

    /// The reverse of [`Self::value_type`].
    pub fn of_value_type(name: &str, unit: &str) -> Self {
        let memory = MEMORY.iter().find(|it| (it[1], "bytes") == (name, unit));
        match (name, unit) {
            ("cpu", "nanoseconds") => Self::default(),
            _ => Self::named(memory.map_or(name, |it| it[0])),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_has_its_own_unit_whatever_its_source() {
        let probe = Event::named("uprobe:/lib/libc.so.6:open@GLIBC_2.2.5");
        assert_eq!((probe.as_counter(), probe.unit()), (None, "count"));
        let timed = probe.counter("cpu-clock");
        assert_eq!(timed.as_counter(), Some(("cpu-clock", probe.name())));
        assert_eq!(timed.unit(), "nanoseconds");
        assert_eq!(Event::named("wall").counter("cycles").unit(), "count");
    }
}
