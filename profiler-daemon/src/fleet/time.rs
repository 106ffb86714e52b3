//! Times as a fleet's stores have them: nanoseconds since the Unix epoch.

use jiff::Timestamp;

pub fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, i64::MAX.into()) as u64
}

pub fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}
