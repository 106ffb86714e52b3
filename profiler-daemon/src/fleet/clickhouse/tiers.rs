//! Chooses the rows of a window that stand for all of them in a large query.
//!
//! This is priority sampling. A row's *priority* is its value divided by a number between 0 and 1,
//! which is a hash of the row. Of the rows whose priority reaches a threshold, each counts for its
//! value or for the threshold, whichever is larger. Every sum then has no bias, and a long wait or a
//! hot stack is never missed. A *tier* is the rows from one level on, and so lies within the next
//! lower. The hash and the levels are part of the stored format.

use std::rc::Rc;

use super::binary::{Encode, array};
use super::ids;
use super::rows::{Row, SetRows, other_labels};
use super::schema::LABEL_COLUMNS;
use super::sql;
use crate::query::Weight;

/// The lowest tier has about one in this many samples, of each window and of each of its label sets.
pub const LOWEST_RATE: u64 = 8;
const LEVELS_PER_DOUBLING: f64 = 2.0;

/// The highest level whose threshold this priority reaches.
pub fn level_of(priority: f64) -> u8 {
    let level = (LEVELS_PER_DOUBLING * priority.log2()) as u8;
    level.saturating_sub((threshold_of(level) as f64 > priority).into())
}

pub fn threshold_of(level: u8) -> u64 {
    (f64::from(level) / LEVELS_PER_DOUBLING).exp2().ceil() as u64
}

#[derive(Clone, Copy)]
pub struct TieredWindow<'a> {
    pub node: &'a str,
    pub event: &'a str,
    pub id: u64,
    pub start: u64,
}

/// A row that is in the lowest tier, if not in more.
pub struct Drawn {
    pub row: Row,
    /// The columns from `day` to `label_values`.
    shared: Rc<[u8]>,
    level: u8,
    id: u64,
    threshold: u64,
}

/// It depends on nothing but the window, so a copy gives the same rows under the same keys.
pub fn draw(window: TieredWindow, sets: &[SetRows]) -> Vec<Drawn> {
    let threshold = |of: Weight| {
        (of.value / of.count.max(1))
            .saturating_mul(LOWEST_RATE)
            .max(1)
    };
    let of_window = threshold(sets.iter().map(SetRows::total).sum());
    let mut drawn = Vec::new();
    for set in sets {
        // A service with brief waits must not be left out because its neighbours have long ones.
        let threshold = threshold(set.total()).min(of_window);
        let shared = Rc::<[u8]>::from(shared_columns(window, set));
        let seed = ids::of_bytes(&shared) ^ window.id;
        for &row in &set.rows {
            let id = mix(mix(seed ^ row.ids.stack) ^ row.ids.leaf);
            let priority = row.weight.value as f64 / ((id as f64 + 1.0) / u64::MAX as f64);
            if priority >= threshold as f64 {
                let (shared, level) = (shared.clone(), level_of(priority));
                drawn.push(Drawn {
                    row,
                    shared,
                    level,
                    id,
                    threshold,
                });
            }
        }
    }
    drawn
}

impl Drawn {
    /// Takes the ids of its frames, root first.
    pub fn write(&self, frames: impl ExactSizeIterator<Item = u64>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.shared);
        self.level.encode(out);
        let Weight { count, value } = self.row.weight;
        [self.id, count, value, self.threshold]
            .iter()
            .for_each(|it| it.encode(out));
        array(out, frames);
    }
}

fn shared_columns(window: TieredWindow, set: &SetRows) -> Vec<u8> {
    let mut out = Vec::new();
    sql::write_row_prefix(
        window.start,
        ids::shard_of(window.node),
        window.event,
        &mut out,
    );
    window.node.encode(&mut out);
    window.start.encode(&mut out);
    for key in LABEL_COLUMNS {
        set.labels.get(key).encode(&mut out);
    }
    let (keys, values) = other_labels(set.labels);
    keys.encode(&mut out);
    values.encode(&mut out);
    out
}

/// The last steps of SplitMix64.
fn mix(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_of_a_level_exactly_if_its_priority_reaches_that_threshold() {
        for priority in (4..4000).map(|quarters| f64::from(quarters) / 4.0) {
            for level in 0..30 {
                let reaches = priority >= threshold_of(level) as f64;
                assert_eq!(level_of(priority) >= level, reaches, "{priority} {level}");
            }
        }
    }
}
