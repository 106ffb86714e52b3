//! `profiler status`: the ledger, live objects and the daemon's own cost.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::client::ServerArgs;
use super::table::{self, by_reason};
use crate::profile::printable;
use crate::server::wire::{self, StatusResponse};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: StatusArgs) -> Result<()> {
    let mut client = args.server.connect()?;
    let status = client.call(async |api| api.status(wire::StatusRequest {}).await)?;
    table::print(&status, args.json, report)?;
    let is_well = status.sampling || status.fleet.is_some();
    ensure!(is_well, "the daemon is not sampling");
    Ok(())
}

/// A title and a text.
type StatusRow = (&'static str, String);

pub(super) fn report(status: &StatusResponse, out: &mut dyn Write) -> io::Result<()> {
    let rows = match &status.fleet {
        Some(fleet) => of_fleet(status, fleet),
        None => [of_recording(status), of_history(status), warnings(status)].concat(),
    };
    (rows.iter()).try_for_each(|(title, text)| writeln!(out, "{title:10} {}", printable(text)))
}

fn of_recording(status: &StatusResponse) -> Vec<StatusRow> {
    let (version, node) = (&status.version, &status.node);
    let mut rows = of_server("Daemon", &format!("{version} on {node}"), status);
    let (frequency, windows, seconds) = (status.frequency, status.windows, status.window_seconds);
    let sealed = format!("{frequency} Hz, {windows} windows of {seconds} s sealed");
    rows.push(match status.sampling {
        true => ("Sampling", sealed),
        false => ("Stopped", sealed),
    });

    let ledger = status.ledger.clone().unwrap_or_default();
    rows.push(("Ticks", balance(&ledger)));
    if let missed @ 1.. = ledger.missed_ticks {
        rows.push(("", format!("and about {missed} that the kernel skipped")));
    }
    let walks = ledger.walks.unwrap_or_default();
    let (whole, kernel_only, cut) = (walks.whole, walks.kernel_only, by_reason(&walks.cut));
    let stacks = format!("whole {whole}, kernel only {kernel_only}, cut {cut}");
    rows.push(("Stacks", stacks));
    for wire::EventLedger { event, ledger } in &status.other_ledgers {
        let ledger = ledger.clone().unwrap_or_default();
        rows.push(("Event", format!("{event}: {}", balance(&ledger))));
    }

    let limits = status.limits.unwrap_or_default();
    rows.push(("Live", live(status.live.unwrap_or_default())));
    rows.push(("Cost", cost(status.cost.unwrap_or_default())));
    rows.push(("Limits", against_limits(limits)));
    if (1..frequency).contains(&limits.current_frequency) {
        let hertz = limits.current_frequency;
        let lowered = format!("--max-cpu has lowered the frequency to {hertz} Hz");
        rows.push(("Warning", lowered));
    }
    rows
}

fn of_history(status: &StatusResponse) -> Vec<StatusRow> {
    let history = status.history.clone().unwrap_or_default();
    let disk = ByteSize::b(history.disk_bytes);
    let mut rows = vec![("History", format!("{}, {disk} on disk", kept(&history)))];
    if history.fine != history.kept && history.fine.is_some() {
        let fine = table::range(history.fine);
        rows.push(("", format!("window by window {fine}")));
    }
    for destination in &status.destinations {
        rows.push(("Pushing", pushing(destination)));
        let wire::Destination { name, error, .. } = destination;
        if !error.is_empty() {
            rows.push(("Warning", format!("cannot push to {name}: {error}")));
        }
    }
    rows
}

fn warnings(status: &StatusResponse) -> Vec<StatusRow> {
    let history = status.history.clone().unwrap_or_default();
    let (dropped, lost) = (history.dropped_windows, status.side_band_lost);
    let evictions = status.limits.unwrap_or_default().memory_evictions;
    let counts = [
        (history.unstored_windows, "windows not yet on disk"),
        (dropped, "windows lost to a full or failing disk"),
        (lost, "records of processes that the kernel dropped"),
        (evictions, "times that --max-memory had caches dropped"),
        (status.inspector_restarts, "restarts of the inspector"),
    ];
    let counts = counts.into_iter().filter(|&(count, _)| count > 0);
    let counts = counts.map(|(count, what)| format!("{what}: {count}"));
    let all = counts
        .chain(status.warnings.clone())
        .chain(history.problems);
    all.map(|text| ("Warning", text)).collect()
}

fn live(live: wire::Live) -> String {
    format!(
        "processes {}, mappings {}, files {}, rule pages {}, perf events {}, captures {}",
        live.processes, live.mappings, live.files, live.rule_pages, live.perf_events, live.captures
    )
}

fn cost(cost: wire::Cost) -> String {
    let [resident, kernel] = [cost.resident_bytes, cost.kernel_bytes].map(ByteSize::b);
    let (cpu, bpf) = (cost.cpu_seconds, cost.bpf_seconds);
    format!("{cpu:.2} s of CPU and {bpf:.2} s in BPF, {resident} resident, {kernel} in the kernel")
}

fn kept(history: &wire::History) -> String {
    (history.kept).map_or("empty".to_owned(), |kept| table::range(Some(kept)))
}

fn against_limits(limits: wire::Limits) -> String {
    let [used, most] = [limits.memory_bytes, limits.max_memory_bytes].map(ByteSize::b);
    let [cores, most_cores] = [limits.cores, limits.max_cores].map(|cores| 1000.0 * cores);
    match limits.max_cores > 0.0 {
        true => format!(
            "memory {used} of {most}, CPU {cores:.0}m of {most_cores:.0}m in the last minute"
        ),
        false => format!("memory {used} of {most}, CPU unlimited"),
    }
}

fn pushing(destination: &wire::Destination) -> String {
    let mut text = format!(
        "{} at {}: {:.0} s behind, {} windows delivered",
        destination.name,
        destination.address,
        destination.lag_seconds,
        destination.delivered_windows
    );
    if destination.delivered_until.is_some() {
        let until = table::local(destination.delivered_until, "%Y-%m-%d %H:%M:%S");
        text += &format!(" up to {until}");
    }
    for (count, what) in [
        (destination.rejected_windows, "rejected"),
        (destination.expired_windows, "expired"),
        (destination.too_old_windows, "too old"),
    ] {
        if count > 0 {
            text += &format!(", {count} {what}");
        }
    }
    text
}

fn of_fleet(status: &StatusResponse, fleet: &wire::Fleet) -> Vec<StatusRow> {
    let mut rows = of_server("Server", &status.version, status);
    let history = status.history.clone().unwrap_or_default();
    let mut stored = kept(&history);
    if fleet.address.is_empty() {
        stored += &format!(", {} on disk", ByteSize::b(history.disk_bytes));
    } else {
        let mut store = format!("{} at {}", fleet.server_version, fleet.address);
        if !fleet.cluster.is_empty() {
            store += &format!(", cluster {}", fleet.cluster);
        }
        store += &format!(", tables of version {}", fleet.schema_version);
        rows.push(("ClickHouse", store));
    }
    rows.push(("Nodes", format!("{} in the last five minutes", fleet.nodes)));
    if fleet.silent_nodes > 0 {
        let mut names = fleet.latest_silent.join(", ");
        if let more @ 1.. = fleet
            .silent_nodes
            .saturating_sub(fleet.latest_silent.len() as u64)
        {
            names += &format!(" and {more} more");
        }
        rows.push(("Silent", names));
    }
    rows.push(("History", stored));
    let warnings = status.warnings.iter().cloned().chain(history.problems);
    rows.extend(warnings.map(|text| ("Warning", text)));
    rows
}

/// What runs, since when, and where it listens.
fn of_server(title: &'static str, what: &str, status: &StatusResponse) -> Vec<StatusRow> {
    let started = table::local(status.started, "%Y-%m-%d %H:%M:%S %Z");
    let (pid, socket, listen) = (status.pid, &status.socket, &status.listen);
    let scheme = if status.tls { "https" } else { "http" };
    let mut rows = vec![(title, format!("{what}, pid {pid}, since {started}"))];
    let addresses = format!("unix:{socket} and {scheme}://{listen}");
    rows.push(("Listening", addresses));
    if !status.metrics_listen.is_empty() {
        let url = format!("http://{}/metrics", status.metrics_listen);
        rows.push(("Metrics", url));
    }
    rows
}

fn balance(ledger: &wire::Ledger) -> String {
    let lost = by_reason(&ledger.lost);
    let sum = format!(
        "fired {} = recorded {} + idle {} + out of scope {} + lost {lost}",
        ledger.fired, ledger.recorded, ledger.idle, ledger.out_of_scope
    );
    match ledger.multiplexed {
        0 => sum,
        scaled => format!("{sum}; {scaled} scaled, as counters were multiplexed"),
    }
}
