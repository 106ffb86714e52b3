//! Inserts windows, for a node or for `serve`.

use std::collections::BTreeSet;
use std::mem::{replace, take};

use anyhow::Result;

use super::connection::{ServerError, SqlConnection};
use super::rows::{Origin, Rows, Sent, Writer};
use super::schema::{FRAMES, STACKS, TIERS, WINDOWS};
use super::sql;
use crate::fleet::push::{Outcome, StoredWindow};

/// By default, an insert may touch 100 partitions.
const MAX_DAYS: usize = 90;
/// Rows are inserted once they take this much, however many windows are left.
const MAX_BYTES: usize = 128 << 20;

pub struct WindowWriter {
    connection: SqlConnection,
    writer: Writer,
    sent: Sent,
}

impl WindowWriter {
    pub fn new(connection: SqlConnection, writer: Writer) -> Self {
        let sent = Sent::by(writer);
        Self {
            connection,
            writer,
            sent,
        }
    }

    pub fn write<'a>(
        &mut self,
        windows: impl Iterator<Item = (Origin<'a>, &'a StoredWindow)>,
    ) -> Outcome {
        let Err(error) = self.insert_all(windows) else {
            return Outcome::Delivered;
        };
        match error.downcast_ref().is_some_and(ServerError::is_about_data) {
            true => Outcome::Rejected(format!("{error:#}")),
            false => Outcome::Retry(format!("{error:#}")),
        }
    }

    fn insert_all<'a>(
        &mut self,
        windows: impl Iterator<Item = (Origin<'a>, &'a StoredWindow)>,
    ) -> Result<()> {
        // After a failure nothing is taken as sent: the server may be a new one.
        let mut sent = replace(&mut self.sent, Sent::by(self.writer));
        let (mut rows, mut days) = (Rows::default(), BTreeSet::new());
        for (origin, window) in windows {
            rows.add(origin, window, &mut sent);
            days.insert(sql::day(sql::nanoseconds(window.profile.header.start)));
            if days.len() == MAX_DAYS || rows.bytes() > MAX_BYTES {
                self.insert(take(&mut rows))?;
                days.clear();
            }
        }
        self.insert(rows)?;
        self.sent = sent;
        Ok(())
    }

    /// In this order, so that no row is ever there without those that it points to.
    fn insert(&self, rows: Rows) -> Result<()> {
        let tables = [
            (&FRAMES, rows.frames),
            (&STACKS, rows.stacks),
            (&TIERS, rows.tiers),
            (&WINDOWS, rows.windows),
        ];
        let mut filled = tables.into_iter().filter(|(_, rows)| !rows.is_empty());
        filled.try_for_each(|(table, rows)| self.connection.insert(table, &rows))
    }
}
