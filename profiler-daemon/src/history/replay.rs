//! Reads stored windows one by one, in the order in which they were sealed.
//!
//! Every window after a position comes exactly once: whole, or as one of a number that are gone.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::History;
use super::aggregate::Aggregate;
use super::catalog::Catalog;
use super::database::{Database, is_damage};
use super::extent::{WindowExtent, nanoseconds, timestamp};
use super::folder::Name;
use super::format::Damage;
use super::segment::SegmentReader;
use super::state::SharedState;
use crate::profile::{Event, Profile};
use crate::query::{Detail, Query, StackDetail};

static EVERYTHING: LazyLock<Query> = LazyLock::new(|| Query::all(Timestamp::MIN..Timestamp::MAX));

/// A window's place in the order of sealing. The default comes before every window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WindowPosition {
    pub partition: u64,
    pub number: i64,
}

/// What follows a position.
pub enum Next {
    Window(Box<Profile>),
    /// So many windows were deleted by retention, or damaged.
    Gone(u64),
    /// So many windows began longer ago than was asked for.
    TooOld(u64),
}

/// The dictionaries of a segment, up to and including one window.
struct WindowDecoder {
    at: WindowPosition,
    first: i64,
    segment: SegmentReader<'static>,
}

/// Keeps one segment's dictionaries, so that reading in order decodes each window once.
pub struct Replay {
    shared: Arc<SharedState>,
    decoder: Option<WindowDecoder>,
}

impl History {
    pub fn replay(&self) -> Replay {
        Replay {
            shared: self.shared.clone(),
            decoder: None,
        }
    }

    /// The position of the window that was stored last.
    pub fn end(&self) -> WindowPosition {
        end(&self.shared.lock().catalog)
    }

    /// When the oldest window ended that has no position yet, because the disk has not taken it.
    pub fn unstored_since(&self) -> Option<Timestamp> {
        let state = self.shared.lock();
        let oldest = state.queue.unstored().next()?;
        Some(timestamp(WindowExtent::of(0, oldest).until))
    }
}

impl Replay {
    /// Blocks until a window follows `after`. False if none does and history has closed.
    pub fn wait(&self, after: WindowPosition) -> bool {
        let state = (self.shared).wait_until(|s| end(&s.catalog) > after || s.writer_ended);
        end(&state.catalog) > after
    }

    /// What follows `after`, with the last position that it covers. An error may pass.
    pub fn next(
        &mut self,
        after: WindowPosition,
        max_age: Option<Duration>,
    ) -> Result<Option<(WindowPosition, Next)>> {
        let max_age = max_age.map_or(i64::MAX, |age| nanoseconds(age.as_nanos() as i128));
        loop {
            let state = self.shared.lock();
            let Some((first, last)) = following(&state.catalog, after) else {
                return Ok(None);
            };
            let partition = state.catalog.partitions.get(&first.partition).copied();
            drop(state);
            let rest = (last.number - first.number + 1) as u64;
            let Some(partition) = partition.filter(|p| p.windows.is_some()) else {
                return Ok(Some((last, Next::Gone(rest))));
            };
            let is_too_old = |start| partition.age_of(start) > max_age;
            if is_too_old(partition.extent.last_start) {
                return Ok(Some((last, Next::TooOld(rest))));
            }
            let name = Name::windows(first.partition);
            let error = match self.read(first, is_too_old) {
                Ok(next) => return Ok(Some((first, next))),
                Err(error) => error,
            };
            // A file that is damaged, or that retention has deleted, counts as gone.
            if self.shared.reject(name, &error) && !is_damage(&error) {
                return Err(error.context(format!("cannot read history file {name}")));
            }
        }
    }

    fn read(&mut self, at: WindowPosition, is_too_old: impl Fn(i64) -> bool) -> Result<Next> {
        let file = Database::read(&self.shared.folder.path(Name::windows(at.partition)))?;
        let window = file.windows(at.number, at.number)?.pop();
        let window = window.ok_or(Damage("a window is missing"))?;
        if is_too_old(window.extent.start) {
            return Ok(Next::TooOld(1));
        }
        let event = Event::named(&window.event);
        let leads_here = |decoder: &WindowDecoder| {
            (decoder.at.partition, decoder.first) == (at.partition, window.segment)
                && decoder.at < at
        };
        let (done, mut segment) = match self.decoder.take().filter(leads_here) {
            Some(decoder) => (decoder.at.number, decoder.segment),
            None => (
                window.segment - 1,
                SegmentReader::new(&EVERYTHING, StackDetail::Full),
            ),
        };
        for number in done + 1..at.number {
            segment.skip(file.window(number, &event, true)?.1)?;
        }
        let (header, block) = file.window(at.number, &event, true)?;
        let mut aggregate = Aggregate::new(&EVERYTHING, Detail::FULL, usize::MAX);
        // A new generation makes the segment drop the ids that it cached for the previous window's aggregate.
        aggregate.generation = at.number as u64;
        segment.add(&header, block, &mut aggregate)?;
        self.decoder = Some(WindowDecoder {
            at,
            first: window.segment,
            segment,
        });
        Ok(Next::Window(Box::new(aggregate.finish().0)))
    }
}

/// The last position of each partition that is known, kept or not, from the given one on.
fn ends(catalog: &Catalog, from: u64) -> impl Iterator<Item = WindowPosition> {
    let kept = (catalog.partitions.range(from..)).map(|(&n, p)| (n, p.extent.last));
    let gone = catalog.gone.range(from..).map(|(&n, &last)| (n, last));
    (kept.chain(gone)).map(|(partition, number)| WindowPosition { partition, number })
}

fn end(catalog: &Catalog) -> WindowPosition {
    let newest = catalog.partitions.keys().next_back().copied();
    (ends(catalog, newest.unwrap_or(0)).max()).unwrap_or_default()
}

/// The window that follows a position, and the last of its partition.
fn following(catalog: &Catalog, after: WindowPosition) -> Option<(WindowPosition, WindowPosition)> {
    let last = (ends(catalog, after.partition).filter(|&end| end > after)).min()?;
    let is_same = last.partition == after.partition;
    let number = if is_same { after.number + 1 } else { 1 };
    Some((WindowPosition { number, ..last }, last))
}
