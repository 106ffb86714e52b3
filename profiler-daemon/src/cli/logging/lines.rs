//! Spells events as text or JSON, and keeps any one place in the code from flooding the log.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::json;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{Format, FormatEvent, FormatFields, Writer};
use tracing_subscriber::registry::LookupSpan;

use crate::mutex::Mutex;
use crate::rate_limiter::RateLimiter;
use crate::server::CAPTURE_LOG;

/// Logging starts before the file of settings is read, so this can come only later.
pub(super) static IS_JSON: AtomicBool = AtomicBool::new(false);

pub struct LogLines {
    text: Format,
    places: Mutex<HashMap<Identifier, Quota>>,
}

/// What one place in the code may log.
struct Quota {
    pace: RateLimiter,
    left_out: u64,
}

impl Quota {
    const FULL: Self = Self {
        pace: RateLimiter::new(20, Duration::from_secs(10)),
        left_out: 0,
    };

    /// `None` if this line is to be left out, or else how many were since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if !self.pace.admits(now) {
            self.left_out += 1;
            return None;
        }
        Some(std::mem::take(&mut self.left_out))
    }
}

impl LogLines {
    pub fn new(with_target: bool) -> Self {
        Self {
            text: Format::default().with_target(with_target),
            places: Mutex::default(),
        }
    }

    /// Who asks for more than `info` gets all of that. No flood may hide a capture, and each
    /// takes long enough to start that they make none.
    fn admit(&self, event: &Event) -> Option<u64> {
        if *event.metadata().level() > Level::INFO || event.metadata().target() == CAPTURE_LOG {
            return Some(0);
        }
        let mut places = self.places.lock();
        let quota = places.entry(event.metadata().callsite());
        quota.or_insert(Quota::FULL).admit(Instant::now())
    }
}

impl<S, N> FormatEvent<S, N> for LogLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        let Some(left_out) = self.admit(event) else {
            return Ok(());
        };
        if IS_JSON.load(Relaxed) {
            let mut message = String::new();
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    message = format!("{value:?}");
                }
            });
            let line = json_line(*event.metadata().level(), &message, left_out);
            return writeln!(out, "{line}");
        }
        if left_out > 0 {
            writeln!(out, "({left_out} lines like the next were left out)")?;
        }
        self.text.format_event(context, out, event)
    }
}

/// A command's last words, which no level hides.
pub fn error_line(message: &str) -> String {
    match IS_JSON.load(Relaxed) {
        true => json_line(Level::ERROR, message, 0),
        false => format!("error: {message}"),
    }
}

fn json_line(level: Level, message: &str, left_out: u64) -> String {
    let (time, level) = (jiff::Timestamp::now(), level.as_str().to_lowercase());
    json!({"time": time, "level": level, "message": message, "left_out": left_out}).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_the_burst_and_then_a_line_with_its_count_for_each_pause() {
        let start = Instant::now();
        let mut quota = Quota::FULL;
        let tenths = (0..=200).map(|tenth| start + Duration::from_millis(100 * tenth));
        let admitted = Vec::from_iter(tenths.filter_map(|now| quota.admit(now)));
        assert_eq!(admitted, [&[0; 20][..], &[80, 99]].concat());
    }
}
