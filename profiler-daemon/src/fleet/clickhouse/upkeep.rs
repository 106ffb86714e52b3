//! The thread of `serve` that keeps ClickHouse's tables in order, and its status up to date.

use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{info, warn};

use super::monitor::{FleetMonitor, POLL_INTERVAL};
use super::retention::Retention;
use super::setup::TableLayout;
use crate::fleet::push::LONGEST_ARRIVAL;

const APPLY_RETENTION_EVERY: Duration = Duration::from_hours(1);

pub struct TableUpkeep {
    layout: TableLayout,
    retention: Retention,
    /// When retention was applied to these tables.
    applied: Option<Instant>,
}

impl TableUpkeep {
    pub fn new(layout: TableLayout, retention: Option<Duration>) -> Self {
        Self {
            layout,
            retention: Retention::new(retention),
            applied: None,
        }
    }

    /// Ends once the store is dropped.
    pub fn run(mut self, monitor: &Weak<FleetMonitor>) {
        loop {
            thread::sleep(POLL_INTERVAL);
            let Some(monitor) = monitor.upgrade() else {
                return;
            };
            match self.restore_tables(&monitor) {
                Ok(()) => self.look(&monitor),
                Err(error) => monitor.report(Err(error)),
            }
        }
    }

    pub fn look(&mut self, monitor: &FleetMonitor) {
        let mut followed = Ok(());
        let is_due = |applied: Instant| applied.elapsed() >= APPLY_RETENTION_EVERY;
        if self.applied.is_none_or(is_due) {
            let error = self.retention.apply(&self.layout).err();
            let error = error.map(|error| format!("{error:#}"));
            (error.iter()).for_each(|error| warn!("cannot apply retention: {error}"));
            monitor.status.lock().retention_error = error;
            self.applied = Some(Instant::now());
        } else {
            followed = self.retention.follow(&self.layout);
        }
        monitor.status.lock().retention = self.retention.length;
        monitor.report(monitor.measure().and(followed));
    }

    /// Makes the tables again on a server that has been emptied or replaced.
    fn restore_tables(&mut self, monitor: &FleetMonitor) -> Result<()> {
        if self.layout.has_tables()? {
            return Ok(());
        }
        monitor.report(Err(anyhow::anyhow!(
            "tables are missing, and are about to be made again"
        )));
        // A node sends its frames and stacks again only after an insert has failed. One that
        // never met the missing tables would send windows that have no names.
        let longest_window = monitor.longest_window();
        thread::sleep(longest_window + LONGEST_ARRIVAL);

        let layout = TableLayout::find(&monitor.connection, self.layout.cluster.as_deref())?;
        let schema_version = layout.migrate()?;
        info!("the tables in ClickHouse were missing, and have been made again");
        let mut status = monitor.status.lock();
        status.server.version.clone_from(&layout.server_version);
        (status.server.schema_version, status.kept) = (schema_version, None);
        (self.layout, self.applied) = (layout, None);
        Ok(())
    }
}
