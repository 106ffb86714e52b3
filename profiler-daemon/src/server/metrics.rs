//! The daemon's status in Prometheus's text format. It needs no token, so it holds only counts:
//! no name of a process, function or file, and those of services only where a setting asks for them.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::Timestamp;

use super::daemon::DaemonStatus;
use crate::fleet::push;
use crate::profile::Ledger;

#[rustfmt::skip]
pub fn render(status: &DaemonStatus, services: &[(String, f64)]) -> String {
    let DaemonStatus { identity, progress, history, cost, .. } = status;
    let (recorder, ledger) = (&progress.recorder, &progress.recorder.ledger);
    let last_window = progress.last_window.as_ref().map(|window| window.end);
    let mut page = Page::default();

    page.describe("build_info", "Always 1, with the release as a label.");
    page.labelled("build_info", "version", env!("CARGO_PKG_VERSION"), 1);
    page.one("start_time_seconds", "When the daemon started.", seconds(Some(identity.started)));
    page.one("cpu_seconds_total", "CPU time of the daemon and its children.", cost.cpu.as_secs_f64());
    page.one("resident_memory_bytes", "Resident size of the daemon and its children.", cost.resident_bytes);
    page.one("history_oldest_timestamp_seconds", "When history starts; 0 while it is empty.", seconds(history.kept.map(|kept| kept.since)));
    page.one("history_problems", "Problems that `profiler status` describes.", history.problems.len());
    if !services.is_empty() {
        page.describe("service_cores", "CPUs that a service kept busy, on average over the last minute.");
        services.iter().for_each(|(name, cores)| page.labelled("service_cores", "service", name, cores));
    }
    if let Some(fleet) = &status.fleet {
        page.one("fleet_nodes", "Nodes that were heard from in the last five minutes.", fleet.present().count());
        page.one("fleet_silent_nodes", "Nodes of the last day whose next window is overdue.", fleet.silent().count());
        page.one("last_window_timestamp_seconds", "When the last window ended; 0 before the first.", seconds(history.kept.map(|kept| kept.until)));
        return page.0;
    }

    page.one("frequency_hertz", "Samples a second on each CPU, as set.", identity.frequency);
    page.one("current_frequency_hertz", "Samples a second on each CPU, as the limit on CPU time allows.", recorder.limited.frequency);
    page.one("windows_total", "Windows sealed.", progress.windows);
    page.one("last_window_timestamp_seconds", "When the last window ended; 0 before the first.", seconds(last_window));

    page.one("samples_fired_total", "Ticks: the sum of recorded, idle, out of scope and lost.", ledger.fired);
    page.one("samples_recorded_total", "Ticks whose stack was recorded.", ledger.recorded);
    page.one("samples_idle_total", "Ticks on a CPU with nothing to run.", ledger.idle);
    page.one("samples_out_of_scope_total", "Ticks in a process that is not profiled.", ledger.out_of_scope);
    page.by_reason("samples_lost_total", "Ticks whose sample was lost.", &ledger.lost);
    page.one("missed_ticks_total", "Estimated ticks for which the kernel never ran the profiler.", ledger.missed_ticks);
    page.one("throttled_ticks_total", "Ticks that did not fire because the frequency was lowered.", ledger.throttled_ticks);
    page.one("samples_multiplexed_total", "Samples whose counters were scaled, as they were multiplexed.", ledger.multiplexed);
    page.one("stacks_whole_total", "Recorded stacks that reach their outermost frame.", ledger.walks.whole);
    page.one("stacks_kernel_only_total", "Recorded stacks with no user part.", ledger.walks.kernel_only);
    page.by_reason("stacks_cut_total", "Recorded stacks whose walk stopped early.", &ledger.walks.cut);
    page.one("side_band_lost_total", "Records of processes and mappings that the kernel dropped.", recorder.side_band_lost);
    page.one("inspector_restarts_total", "Times that the reader of profiled files was replaced.", recorder.inspector_restarts);
    let (symbol_tables, dwarf) = status.reads;
    page.one("symbol_table_reads_total", "Times that the symbols of a profiled file were indexed.", symbol_tables);
    page.one("dwarf_reads_total", "Times that the DWARF of a profiled file was opened.", dwarf);

    page.one("live_processes", "Processes tracked.", recorder.live.processes);
    page.one("live_mappings", "Executable mappings of those processes.", recorder.live.mappings);
    page.one("live_files", "Files of profiled processes held open.", recorder.live.files);
    page.one("live_perf_events", "Perf events open.", recorder.live.perf_events);
    page.one("live_captures", "Captures in progress.", recorder.live.captures);
    page.one("live_rule_pages", "Pages of unwind rules in the kernel.", recorder.live.rule_pages);

    page.one("kernel_memory_bytes", "Size of the BPF maps and perf rings.", recorder.kernel_bytes);
    page.one("bpf_seconds_total", "Time in the BPF program.", recorder.kernel_time.as_secs_f64());
    page.one("memory_usage_bytes", "All that counts against the limit on memory.", cost.memory_bytes);
    page.one("memory_limit_bytes", "The limit on memory.", identity.memory.bytes().unwrap_or(0));
    page.one("memory_evictions_total", "Times that caches were dropped for lack of memory.", recorder.limited.evictions);
    if let Some(limit) = recorder.limited.max_cores {
        page.one("cpu_usage_cores", "What counted against the limit on CPU time in the last minute.", recorder.limited.cores);
        page.one("cpu_limit_cores", "The limit on CPU time.", limit);
    }

    page.one("history_disk_bytes", "Size of history on disk.", history.bytes);
    page.one("history_unstored_windows", "Windows in memory that the disk has not taken.", history.unstored_windows);
    page.one("history_dropped_windows_total", "Windows lost to a full or failing disk.", history.dropped_windows);
    events(&mut page, &recorder.other_ledgers);
    destinations(&mut page, &status.destinations);
    page.0
}

/// The sources beside the timer. A uprobe names a file and a function, so it has its place among
/// them instead.
#[rustfmt::skip]
fn events(page: &mut Page, all: &[(String, Ledger)]) {
    if all.is_empty() {
        return;
    }
    let mut each = |name, help, value: fn(&Ledger) -> u64| {
        page.describe(name, help);
        for (place, (event, ledger)) in (1..).zip(all) {
            let hidden = event.starts_with("uprobe:").then(|| format!("uprobe:{place}"));
            page.labelled(name, "event", hidden.as_ref().unwrap_or(event), value(ledger));
        }
    };
    each("event_samples_fired_total", "Times that a further event fired: the sum of recorded, idle, out of scope and lost.", |l| l.fired);
    each("event_samples_recorded_total", "Those whose stack was recorded.", |l| l.recorded);
    each("event_samples_idle_total", "Those on a CPU with nothing to run.", |l| l.idle);
    each("event_samples_out_of_scope_total", "Those in a process that is not profiled.", |l| l.out_of_scope);
    each("event_samples_lost_total", "Those whose sample was lost.", Ledger::total_lost);
    each("event_samples_multiplexed_total", "Those whose values were scaled, as counters were multiplexed.", |l| l.multiplexed);
}

#[rustfmt::skip]
fn destinations(page: &mut Page, all: &[push::PushStatus]) {
    if all.is_empty() {
        return;
    }
    let mut each = |name, help, value: fn(&push::PushStatus) -> f64| {
        page.describe(name, help);
        all.iter().for_each(|status| page.labelled(name, "destination", status.name, value(status)));
    };
    each("push_lag_seconds", "How long the oldest undelivered window has waited.", |s| s.lag().as_secs_f64());
    each("push_last_window_timestamp_seconds", "When the last delivered window ended; 0 before the first.", |s| seconds(s.last_window));
    each("push_delivered_windows_total", "Windows delivered.", |s| s.delivered as f64);
    each("push_rejected_windows_total", "Windows that the backend refused for good.", |s| s.rejected as f64);
    each("push_expired_windows_total", "Windows that left history before they were delivered.", |s| s.expired as f64);
    each("push_too_old_windows_total", "Windows skipped because the backend takes none so old.", |s| s.too_old as f64);
    each("push_failures_total", "Tries that failed and are repeated.", |s| s.failures as f64);
}

fn seconds(time: Option<Timestamp>) -> f64 {
    time.unwrap_or_default().as_millisecond() as f64 / 1000.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, help: &str) {
        let is_counter = name.ends_with("_total");
        let kind = if is_counter { "counter" } else { "gauge" };
        self.0 += &format!("# HELP profiler_{name} {help}\n# TYPE profiler_{name} {kind}\n");
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        self.0 += &format!("profiler_{name} {value}\n");
    }

    fn by_reason(&mut self, name: &str, help: &str, counts: &BTreeMap<String, u64>) {
        self.describe(name, help);
        for (reason, &count) in counts {
            self.labelled(name, "reason", reason, count);
        }
    }

    fn labelled(&mut self, name: &str, key: &str, label: &str, value: impl Display) {
        let label = label
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        self.0 += &format!("profiler_{name}{{{key}=\"{label}\"}} {value}\n");
    }
}
