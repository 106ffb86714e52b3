//! What keeps windows and answers for them: a node's history, or a fleet's ClickHouse.
//!
//! A storage only filters and sums. Ranking and comparing are written once, over its answers.
//! Every call blocks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::amount::Weight;
use super::detail::{Detail, Keys};
use super::labels::label_keys;
use super::late_names::{BuildOffset, LateNames};
use super::selection::Query;
use super::timeline::{Grid, Timeline};
use crate::profile::{Event, Profile, Symbol};

pub trait Storage: Send + Sync {
    fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>>;

    /// The events with windows in the range, or near it.
    fn events(&self, range: &Range<Timestamp>) -> Result<BTreeSet<Event>>;

    fn status(&self) -> StorageStatus;

    /// Keeps the symbols of a build, for as long as the storage exists.
    fn add_symbols(
        &self,
        build_id: &str,
        symbols: &mut dyn Iterator<Item = Result<Symbol>>,
    ) -> Result<()>;

    fn late_names(&self, wanted: &BTreeSet<BuildOffset>) -> LateNames;

    /// Waits until every window that this process has handed over can be queried.
    fn flush(&self) {}
}

/// What one query selects, to be asked in several ways. Windows that arrive later are in no answer.
///
/// The query's patterns see the [late names](Storage::late_names) of frames. Answers have the frames
/// as they are stored.
pub trait StorageReader {
    /// Its header sums up the windows of the range, whatever is filtered out of them.
    fn answer(&self, detail: Detail) -> Result<Answer>;

    /// Enough of the answer by function names and these labels to rank `rows` stacks, and the sum
    /// of what it lacks. Over a large selection it is much quicker than [`Self::answer`].
    fn heaviest(&self, keys: &[&str], rows: usize) -> Result<(Answer, Weight)>;

    /// Function names and these labels, of enough of the selection to tell its shares by: about
    /// so many samples or more, and all of a small one. Its time is no guide to rates.
    fn excerpt(&self, keys: &[&str], _samples: u64) -> Result<Answer> {
        self.answer(Detail::functions_and(keys))
    }

    fn timeline(&self, grid: Grid) -> Result<Timeline>;

    /// The keys of the labels that selected samples have, sorted.
    fn keys(&self) -> Result<Vec<String>> {
        Ok(label_keys(&self.answer(Detail::labels(Keys::All))?.profile))
    }

    /// Splits `keys` into those that are best summed up in one answer.
    fn batches(&self, keys: Keys) -> Result<Vec<Keys>> {
        Ok(vec![keys])
    }

    /// Whether a window starts in the range.
    fn has_windows(&self) -> Result<bool>;

    /// Where the range ends, which is early while a fleet's nodes have yet to report.
    fn end(&self) -> Timestamp;

    /// For how long each selected node sampled. It is empty where there can be only one.
    fn sampled_by_node(&self) -> Result<Vec<Duration>> {
        Ok(Vec::new())
    }
}

/// A selection, and how it falls short of what was asked for.
pub struct Answer {
    pub profile: Profile,
    /// Sentences for the user, about detail that was given up and windows that were left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageStatus {
    /// What can be queried, window by window or as roll-ups.
    pub kept: Option<Span>,
    /// The part of that in which every window is still kept, with full detail.
    pub fine: Option<Span>,
    /// On disk, with what was set aside.
    pub bytes: u64,
    pub partitions: u64,
    /// Windows that can be queried but are not on disk, because it is full or unusable.
    pub unstored_windows: u64,
    /// Windows that never reached the disk, or had to leave it without a roll-up.
    pub dropped_windows: u64,
    /// What is wrong, in words, each with its fix.
    pub problems: Vec<String>,
}

/// From the start of the earliest window to the end of the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Span {
    pub fn join(self, other: Self) -> Self {
        Self {
            since: self.since.min(other.since),
            until: self.until.max(other.until),
        }
    }
}
