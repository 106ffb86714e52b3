//! Tells systemd that a server is ready, is well, and is stopping. Without systemd it does nothing.

use std::sync::Arc;

use sd_notify::NotifyState;

use crate::server::Daemon;

/// Says that the server is ready, and then feeds the watchdog for as long as it is healthy.
pub fn ready(daemon: Arc<Daemon>) {
    tell(NotifyState::Ready);
    let Some(patience) = sd_notify::watchdog_enabled() else {
        return;
    };
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(patience / 4).await;
            if daemon.is_healthy() {
                tell(NotifyState::Watchdog);
            }
        }
    });
}

pub fn stopping() {
    tracing::info!("stopping");
    tell(NotifyState::Stopping);
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
    }
}
