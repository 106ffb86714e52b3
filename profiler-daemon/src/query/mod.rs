//! The one question behind flags, URLs and gRPC, and the tables made from its answer.
//!
//! A [`Selection`] is the question as it was typed, and a [`Query`] is the same once checked. A
//! [`Storage`] answers it with a profile. The tables are pure functions of that profile, and each
//! adds up to its total.

mod amount;
mod bad_query;
mod builds;
mod counters;
mod detail;
mod diff;
mod frames;
mod functions;
mod in_memory;
mod labels;
mod late_names;
mod lines;
mod losses;
mod names;
pub mod notes;
mod pattern;
mod ranking;
mod selection;
mod stacks;
mod storage;
mod syntax;
#[cfg(test)]
pub mod synthetic;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod unnamed_files;

pub use amount::{Amount, Weight, Whole, ratio};
pub use bad_query::BadQuery;
pub use builds::{name_both, notes_on_builds, separate_builds};
pub use counters::{COUNTER_BYTES, Ratio, check_counters, own_values};
pub use detail::{Detail, Keys, OTHER, StackDetail};
pub use diff::{Change, Comparison, Measure, StrippedBuild};
pub use frames::HIDDEN;
pub use functions::{HotFunction, Sort, hot_functions};
pub use in_memory::InMemory;
pub use labels::{
    LabelValue, MAX_KEYS, by_combination, by_label, by_labels, heaviest_values, label_keys,
};
pub use late_names::{BuildOffset, LateNames};
pub use lines::{HotLine, hot_lines};
pub use losses::add_losses;
pub use names::{NameId, NameTable, NamedStacks, OutermostCalls, kernel_name, name_of};
pub use pattern::Pattern;
pub use ranking::{Limit, ROW_BYTES, Ranking, shorten, shorten_to};
pub use selection::{Matcher, Matches, Query};
#[cfg(any(test, feature = "internals"))]
pub use stacks::hot_stacks;
pub use stacks::{HotStack, hot_stacks_of};
pub use storage::{Answer, Span, Storage, StorageReader, StorageStatus};
pub use syntax::{Base, Selection, check_key};
pub use time::parse_duration;
pub use timeline::{Bucket, Buckets, Grid, Peak, Timeline};
pub use unnamed_files::{UnnamedFile, unnamed_files};
