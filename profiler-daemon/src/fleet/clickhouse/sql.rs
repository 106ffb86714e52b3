//! The only ways in which values enter a statement: as decimal or hexadecimal digits.
//!
//! A list is one text that the server splits, since it parses a long list of literals slowly.

use std::fmt::Write;
use std::ops::Range;

use super::binary::Encode;
pub use crate::fleet::time::{nanoseconds, timestamp};

/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
pub const LAST_SECOND: u32 = 4_260_000_000;
pub const DAY_SECONDS: u64 = 86_400;
/// The most ids in one statement.
pub const IDS_AT_ONCE: usize = 100_000;

pub fn text(value: &str) -> String {
    format!("unhex('{}')", hex(value))
}

/// The condition that `expression` is one of these texts.
pub fn among_texts(expression: &str, values: &[String]) -> String {
    among(expression, "unhex", values.iter().map(|value| hex(value)))
}

/// The condition that `expression` is one of these numbers.
pub fn among_ids(expression: &str, ids: &[u64]) -> String {
    among(expression, "toUInt64", ids.iter().map(u64::to_string))
}

fn among(expression: &str, read: &str, items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    let (list, limit) = match items.is_empty() {
        true => ("00".to_owned(), " LIMIT 0"),
        false => (items.join(","), ""),
    };
    format!("{expression} IN (SELECT {read}(arrayJoin(splitByChar(',', '{list}'))){limit})")
}

fn hex(value: &str) -> String {
    value.bytes().fold(String::new(), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}

/// The rows of any table that belong to windows with these starts, in nanoseconds.
pub fn days(starts: &Range<u64>) -> String {
    let [first, last] = [starts.start, starts.end.saturating_sub(1)].map(day);
    format!("day >= toDate({first}) AND day <= toDate({last})")
}

/// The windows with these starts. Days and times only let the server skip data.
pub fn starting(starts: &Range<u64>) -> String {
    let Range { start, end } = starts;
    format!(
        "{} AND time >= toDateTime({}) AND time <= toDateTime({}) \
         AND start >= {start} AND start < {end}",
        days(starts),
        second(*start),
        second(*end)
    )
}

/// The columns `day`, `shard`, `time` and `event`, with which most rows begin.
pub fn write_row_prefix(start: u64, shard: u16, event: &str, out: &mut Vec<u8>) {
    day(start).encode(out);
    shard.encode(out);
    second(start).encode(out);
    event.encode(out);
}

/// Within what every server's `DateTime` and `Date` hold.
pub fn second(nanoseconds: u64) -> u32 {
    (nanoseconds / SECOND).min(LAST_SECOND.into()) as u32
}

/// Of a minute since the Unix epoch, in nanoseconds.
pub fn start_of(minute: u32) -> u64 {
    u64::from(minute) * 60 * SECOND
}

pub fn day(nanoseconds: u64) -> u16 {
    (u64::from(second(nanoseconds)) / DAY_SECONDS) as u16
}
