//! Sums up the windows of a segment or a partition, so that long ranges need not read them all.
//!
//! A roll-up is made by a query over what is stored. So the writer holds no sums between windows,
//! and a roll-up that a crash prevented is simply made later.

use anyhow::Result;
use jiff::Timestamp;

use super::aggregate::Aggregate;
use super::database::{Database, Rollup};
use super::detail::{Detail, Keys, Stacks};
use super::extent::Extent;
use super::folder::{Folder, Name};
use super::format::Encoder;
use super::scan::Scan;
use crate::budget::memory::share;
use crate::profile::Event;
use crate::query::Query;

/// The memory of a roll-up in the making, in bytes.
const BUDGET: usize = 12 << 20;
/// What its rows may take once it is made: about 30,000 stacks. A long query reads dozens.
const ROW_BYTES: usize = 2 << 20;

/// Gives a roll-up to each segment that lacks one and begins before the window `before`.
pub fn roll_up_segments(file: &Database, before: i64) -> Result<()> {
    let done = file.rollups()?.iter().map(|r| r.extent.last).max();
    let windows = file.windows(done.unwrap_or(0).saturating_add(1), before - 1)?;
    for segment in windows.chunk_by(|a, b| a.segment == b.segment) {
        // A lone window is no slower to read than its roll-up.
        let extent = segment.iter().map(|w| w.extent).reduce(Extent::join);
        if let Some(extent) = extent.filter(|_| segment.len() > 1) {
            roll_up(file, extent, file)?;
        }
    }
    Ok(())
}

/// Makes the file that outlives a partition's windows.
pub fn roll_up_partition(folder: &Folder, number: u64, extent: Extent) -> Result<()> {
    let windows = Database::write(&folder.path(Name::windows(number)))?;
    roll_up_segments(&windows, extent.last.saturating_add(1))?;
    Database::create(&folder.path(Name::rollup(number)), |file| {
        roll_up(&windows, extent, file)
    })
}

fn roll_up(from: &Database, extent: Extent, to: &Database) -> Result<()> {
    let event = Event::default();
    let query = Query {
        event: event.clone(),
        ..Query::all(Timestamp::MIN..Timestamp::MAX)
    };
    let detail = Detail {
        stacks: Stacks::Functions,
        labels: Keys::All,
    };
    let mut aggregate = Aggregate::new(&query, detail, share(BUDGET).max(ROW_BYTES));
    aggregate.shed.drop_ids();
    let mut scan = Scan {
        query: &query,
        aggregate,
        may_merge: &|_| true,
        after_block: &mut |_| {},
        takes_folded: true,
    };
    scan.windows(from, extent.first, extent.last)?;
    scan.aggregate.shed_rare(ROW_BYTES);
    let (profile, shed) = scan.aggregate.finish();
    let block = Encoder::default().encode(&profile)?;
    let rollup = Rollup {
        event: event.name().to_owned(),
        extent,
        shed,
    };
    to.add_rollup(&rollup, &profile.header, &block)
}
