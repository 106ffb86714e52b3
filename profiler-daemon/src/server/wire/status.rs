//! The daemon's status, as messages.

use crate::fleet::push;
use crate::fleet::store::FleetStatus;
use crate::query::{StorageStatus, shorten};
use crate::server::daemon::DaemonStatus;
use crate::server::wire;
use crate::{profile, recording};

/// The most warnings, and again the most problems, in one message.
const MAX_SENTENCES: usize = 100;
const MAX_SILENT_NODES: usize = 10;

fn sentences(all: &[String]) -> Vec<String> {
    all.iter()
        .take(MAX_SENTENCES)
        .map(|text| shorten(text))
        .collect()
}

impl From<DaemonStatus> for wire::StatusResponse {
    fn from(status: DaemonStatus) -> Self {
        let (identity, progress, cost) = (status.identity, status.progress, status.cost);
        let (addresses, recorder) = (identity.addresses, progress.recorder);
        let metrics_listen = addresses.metrics_listen.map(|it| it.to_string());
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            node: identity.node,
            started: wire::time(identity.started),
            listen: addresses.listen.to_string(),
            tls: addresses.tls.is_some(),
            metrics_listen: metrics_listen.unwrap_or_default(),
            socket: addresses.socket.display().to_string(),
            sampling: status.sampling,
            frequency: identity.frequency,
            window_seconds: identity.window.as_secs_f64(),
            windows: progress.windows,
            last_window: progress.last_window.map(Into::into),
            ledger: Some(recorder.ledger.into()),
            other_ledgers: (recorder.other_ledgers.into_iter())
                .map(|(event, ledger)| wire::EventLedger {
                    event,
                    ledger: Some(ledger.into()),
                })
                .collect(),
            live: Some(recorder.live.into()),
            cost: Some(wire::Cost {
                cpu_seconds: cost.cpu.as_secs_f64(),
                resident_bytes: cost.resident_bytes,
                kernel_bytes: recorder.kernel_bytes,
                bpf_seconds: recorder.kernel_time.as_secs_f64(),
            }),
            limits: status.fleet.is_none().then(|| wire::Limits {
                max_memory_bytes: identity.memory.bytes().unwrap_or(0),
                memory_bytes: cost.memory_bytes,
                memory_evictions: recorder.limited.evictions,
                max_cores: recorder.limited.max_cores.unwrap_or(0.0),
                cores: recorder.limited.cores,
                current_frequency: recorder.limited.frequency,
            }),
            history: Some(status.history.into()),
            side_band_lost: recorder.side_band_lost,
            inspector_restarts: recorder.inspector_restarts,
            warnings: sentences(
                status
                    .fleet
                    .as_ref()
                    .map_or(&recorder.warnings, |fleet| &fleet.warnings),
            ),
            fleet: status.fleet.map(Into::into),
            destinations: status.destinations.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<FleetStatus> for wire::Fleet {
    fn from(status: FleetStatus) -> Self {
        let mut silent = Vec::from_iter(status.silent());
        silent.sort_by_key(|node| node.silence);
        let named = silent.iter().take(MAX_SILENT_NODES);
        let server = status.clickhouse.clone().unwrap_or_default();
        Self {
            address: server.address,
            cluster: server.cluster.unwrap_or_default(),
            server_version: shorten(&server.version),
            schema_version: server.schema_version,
            nodes: status.present().count() as u64,
            silent_nodes: silent.len() as u64,
            latest_silent: named.map(|node| shorten(&node.name)).collect(),
        }
    }
}

impl From<push::PushStatus> for wire::Destination {
    fn from(status: push::PushStatus) -> Self {
        Self {
            lag_seconds: status.lag().as_secs_f64(),
            name: status.name.to_owned(),
            address: status.address,
            delivered_until: status.last_window.and_then(wire::time),
            delivered_windows: status.delivered,
            rejected_windows: status.rejected,
            expired_windows: status.expired,
            too_old_windows: status.too_old,
            failures: status.failures,
            error: shorten(&status.error.unwrap_or_default()),
        }
    }
}

impl From<profile::Ledger> for wire::Ledger {
    fn from(ledger: profile::Ledger) -> Self {
        Self {
            fired: ledger.fired,
            recorded: ledger.recorded,
            idle: ledger.idle,
            out_of_scope: ledger.out_of_scope,
            lost: ledger.lost,
            missed_ticks: ledger.missed_ticks,
            throttled_ticks: ledger.throttled_ticks,
            multiplexed: ledger.multiplexed,
            walks: Some(wire::Walks {
                whole: ledger.walks.whole,
                kernel_only: ledger.walks.kernel_only,
                cut: ledger.walks.cut,
            }),
        }
    }
}

impl From<recording::Live> for wire::Live {
    fn from(live: recording::Live) -> Self {
        Self {
            processes: live.processes,
            mappings: live.mappings,
            files: live.files,
            perf_events: live.perf_events,
            captures: live.captures,
            rule_pages: live.rule_pages,
        }
    }
}

impl From<StorageStatus> for wire::History {
    fn from(history: StorageStatus) -> Self {
        Self {
            kept: history.kept.map(Into::into),
            fine: history.fine.map(Into::into),
            disk_bytes: history.bytes,
            unstored_windows: history.unstored_windows,
            dropped_windows: history.dropped_windows,
            problems: sentences(&history.problems),
        }
    }
}
