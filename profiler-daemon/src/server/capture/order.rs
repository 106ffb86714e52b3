//! A request for a capture, checked for sense but not yet for its caller's rights.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::capture::FREQUENCIES;
use crate::export::Format;
use crate::query::{Limit, check_key};
use crate::recording::ThreadLabels;
use crate::server::limits::{CAPTURE_PIDS, CAPTURE_TIME};
use crate::server::refusal::Refusal;
use crate::server::wire;
use crate::server::wire::requests::{known, limit_of};
use crate::source::Wanted;

const DEFAULT_FREQUENCY: u32 = 99;
const DEFAULT_TIME: Duration = Duration::from_secs(10);
const MAX_TEXT: usize = 4096;
const MAX_ITEMS: usize = 64;

pub struct CaptureSpec {
    pub wanted: Wanted,
    pub thread_labels: ThreadLabels,
    pub target: CaptureTarget,
    pub duration: Duration,
    /// No two are the same.
    pub formats: Vec<Format>,
    pub limit: Limit,
}

pub enum CaptureTarget {
    All,
    Processes(Vec<u32>),
    Cgroup(PathBuf),
    Caller,
    Children,
}

impl TryFrom<wire::CaptureRequest> for CaptureSpec {
    type Error = Refusal;

    fn try_from(request: wire::CaptureRequest) -> Result<Self, Refusal> {
        if request.stop {
            return invalid("stop: the first request starts the capture; a later one stops it");
        }
        for (field, texts) in [
            ("events", &request.events[..]),
            ("counters", &request.counters),
            ("registers", &request.registers),
            ("thread_labels", &request.thread_labels),
            ("cgroup", std::slice::from_ref(&request.cgroup)),
        ] {
            if texts.len() > MAX_ITEMS || texts.iter().any(|text| text.len() > MAX_TEXT) {
                return invalid(format!(
                    "{field}: over the limit of {MAX_ITEMS} items of {MAX_TEXT} bytes"
                ));
            }
        }
        (request.thread_labels.iter()).try_for_each(|key| check_key(key))?;
        Ok(Self {
            target: target(&request)?,
            duration: duration(request.duration_seconds)?,
            formats: formats(&request.formats)?,
            limit: limit_of(request.limit),
            thread_labels: match request.thread_labels {
                keys if keys.is_empty() => ThreadLabels::All,
                keys => ThreadLabels::Only(keys),
            },
            wanted: Wanted {
                events: request.events,
                frequency: frequency(request.frequency)?,
                period: Some(request.period).filter(|&period| period > 0),
                counters: request.counters,
                registers: request.registers,
            },
        })
    }
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Invalid(why.into()))
}

fn target(request: &wire::CaptureRequest) -> Result<CaptureTarget, Refusal> {
    if request.pids.len() > CAPTURE_PIDS {
        return invalid(format!("pids: at most {CAPTURE_PIDS} may be given"));
    }
    let mut named = [
        (!request.pids.is_empty()).then(|| CaptureTarget::Processes(request.pids.clone())),
        (!request.cgroup.is_empty()).then(|| CaptureTarget::Cgroup(request.cgroup.clone().into())),
        request.caller.then_some(CaptureTarget::Caller),
        request.children.then_some(CaptureTarget::Children),
    ]
    .into_iter()
    .flatten();
    match (named.next(), named.next()) {
        (target, None) => Ok(target.unwrap_or(CaptureTarget::All)),
        _ => invalid("give at most one of pids, cgroup, caller and children"),
    }
}

fn frequency(hertz: u32) -> Result<u32, Refusal> {
    match hertz {
        0 => Ok(DEFAULT_FREQUENCY),
        _ if FREQUENCIES.contains(&hertz) => Ok(hertz),
        _ => invalid(format!(
            "frequency: {hertz} is over the limit of {}",
            FREQUENCIES.end()
        )),
    }
}

fn duration(seconds: f64) -> Result<Duration, Refusal> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(Duration::ZERO) => Ok(DEFAULT_TIME),
        Ok(duration) if duration <= CAPTURE_TIME => Ok(duration),
        _ => invalid(format!(
            "duration: the daemon captures for more than 0 and at most {} seconds",
            CAPTURE_TIME.as_secs()
        )),
    }
}

fn formats(numbers: &[i32]) -> Result<Vec<Format>, Refusal> {
    let mut formats = Vec::new();
    for &number in numbers {
        let format = known::<wire::Format>("formats", number)?.into();
        if !formats.contains(&format) {
            formats.push(format);
        }
    }
    if formats.is_empty() {
        formats.push(Format::Pprof);
    }
    Ok(formats)
}

/// For the log, with the caller's texts quoted.
impl fmt::Display for CaptureSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.wanted.events[..] {
            [] => write!(f, "{:?}", ["cpu-clock"])?,
            events => write!(f, "{events:?}")?,
        }
        for (what, names) in [
            ("counters", &self.wanted.counters),
            ("registers", &self.wanted.registers),
        ] {
            if !names.is_empty() {
                write!(f, " with the {what} {names:?}")?;
            }
        }
        match &self.target {
            CaptureTarget::All => write!(f, " of all that the caller may see"),
            CaptureTarget::Processes(pids) => write!(f, " of the processes {pids:?}"),
            CaptureTarget::Cgroup(path) => write!(f, " of the cgroup {path:?}"),
            CaptureTarget::Caller => write!(f, " of the caller"),
            CaptureTarget::Children => write!(f, " of the caller's children"),
        }?;
        write!(f, ", for up to {:?}", self.duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_request_is_ten_seconds_of_the_timer_as_pprof() {
        let order = CaptureSpec::try_from(wire::CaptureRequest::default()).unwrap();
        assert_eq!(
            order.to_string(),
            r#"["cpu-clock"] of all that the caller may see, for up to 10s"#
        );
        assert_eq!(
            (order.wanted.frequency, order.formats),
            (99, vec![Format::Pprof])
        );
    }
}
