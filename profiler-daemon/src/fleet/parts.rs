//! Sends a window in parts, to backends that limit the size of a request and count whatever they
//! get twice.

use std::collections::VecDeque;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};

use super::push::{Outcome, StoredWindow};
use crate::history::WindowPosition;
use crate::http_client::HttpAnswer;
use crate::profile::{Event, Sample};

pub const MAX_REPLY_BYTES: u64 = 64 << 10;

/// Halves `samples` until `encode` makes something of each part, or it is a single sample.
pub fn split<T>(
    samples: &[Sample],
    encode: &mut impl FnMut(&[Sample]) -> Option<T>,
) -> Vec<Option<T>> {
    match encode(samples) {
        None if samples.len() > 1 => {
            let (first, second) = samples.split_at(samples.len() / 2);
            let mut parts = split(first, encode);
            parts.extend(split(second, encode));
            parts
        }
        part => vec![part],
    }
}

/// The requests of one window that are still to be sent, so that a retry repeats none that got an
/// answer.
pub struct Outbox<T> {
    window: Option<WindowPosition>,
    requests: VecDeque<T>,
    rejection: Option<String>,
    at_once: usize,
}

impl<T> Outbox<T> {
    /// `at_once` is the most requests that may be under way together.
    pub fn new(at_once: usize) -> Self {
        Self {
            window: None,
            requests: VecDeque::new(),
            rejection: None,
            at_once,
        }
    }

    /// `encode` gives `None` for a sample that fits in no request, and `post` gives an outcome for
    /// each request. A part that fails does not hold back the others.
    pub fn send(
        &mut self,
        window: &StoredWindow,
        encode: impl FnOnce(&StoredWindow) -> Vec<Option<T>>,
        mut post: impl FnMut(&[T]) -> Vec<Outcome>,
    ) -> Outcome {
        if self.window != Some(window.position) {
            *self = Self::new(self.at_once);
            self.window = Some(window.position);
            if !window.profile.samples.is_empty() {
                let requests = encode(window);
                self.rejection = (requests.iter().any(Option::is_none))
                    .then(|| "one stack is larger than a request".to_owned());
                self.requests = requests.into_iter().flatten().collect();
            }
        }
        // A backend that is down gets one request, and not a burst of them.
        let mut most = 1;
        while !self.requests.is_empty() {
            let requests = Vec::from_iter(self.requests.drain(..most.min(self.requests.len())));
            let mut retry = None;
            for (outcome, request) in post(&requests).into_iter().zip(requests) {
                match outcome {
                    Outcome::Delivered => {}
                    Outcome::Rejected(why) => self.rejection = Some(why),
                    Outcome::Retry(why) => {
                        self.requests.push_back(request);
                        retry = Some(why);
                    }
                }
            }
            if let Some(why) = retry {
                return Outcome::Retry(why);
            }
            most = self.at_once;
        }
        self.rejection
            .clone()
            .map_or(Outcome::Delivered, Outcome::Rejected)
    }
}

/// The body of an answer that takes its request, or else what to do about the request.
/// `is_final` is the protocol's rule for a refusal that is not to be tried again.
pub fn reply(
    answer: anyhow::Result<HttpAnswer>,
    is_final: fn(&HttpAnswer) -> bool,
) -> Result<Vec<u8>, Outcome> {
    let answer = answer.map_err(|error| Outcome::Retry(format!("{error:#}")))?;
    let is_page = (answer.header("content-type")).is_some_and(|kind| kind.starts_with("text/html"));
    match answer.is_success() {
        // A log-in page, or a web interface that answers every path.
        true if is_page => Err(Outcome::Retry(
            "the answer is a web page; check the URL".into(),
        )),
        true => Ok(answer.bytes(MAX_REPLY_BYTES).unwrap_or_default()),
        false if is_final(&answer) => Err(match answer.complaint() {
            why if crate::http_client::is_about_port(&why) => Outcome::Retry(why),
            why => Outcome::Rejected(why),
        }),
        false => Err(Outcome::Retry(answer.complaint())),
    }
}

/// An id for a part of a window, which is the same whenever that part is sent.
pub fn id(window: &StoredWindow, part: usize) -> [u8; 16] {
    let profile = &window.profile;
    let node = profile.labels.first().map_or("", |it| it.get("node"));
    let (start, event) = (profile.header.start, &profile.header.event);
    let hash = digest(&SHA256, format!("{start} {part} {node} {event}").as_bytes());
    std::array::from_fn(|at| hash.as_ref()[at])
}

/// What backends call an event's values. Pyroscope takes only letters, digits and `_`.
pub fn type_name(event: &Event) -> String {
    (event.value_type().0).replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = GzEncoder::new(Vec::new(), Compression::new(3));
    (out.write_all(bytes).and_then(|()| out.finish())).expect("writing to memory cannot fail")
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::profile::{Builder, Header};
    use crate::query::synthetic::frame;

    /// Each stack is of a process of its own, and has a leaf with a name of about `name_bytes`.
    pub fn window(stacks: u64, name_bytes: usize, labels: &[(&str, &str)]) -> StoredWindow {
        let mut builder = Builder::default();
        for number in 0..stacks {
            let (leaf, pid) = (
                format!("{}{number}", "f".repeat(name_bytes)),
                number.to_string(),
            );
            let frames = ["main>>inlined", &leaf].map(|name| builder.frame(frame(name)));
            let sample = Sample {
                stack: builder.stack(&frames),
                labels: builder.labels(labels.iter().copied().chain([("pid", &*pid)]).collect()),
                count: 1 + number % 3,
                value: 1,
            };
            builder.add(sample);
        }
        StoredWindow {
            position: WindowPosition::default(),
            profile: builder.finish(Header::default()),
        }
    }

    pub fn total(window: &StoredWindow) -> i64 {
        window.profile.samples.iter().map(|s| s.count as i64).sum()
    }

    #[test]
    fn a_retry_repeats_no_part_that_was_answered() {
        let (mut outbox, window) = (Outbox::new(2), window(1, 1, &[]));
        let mut posted = Vec::new();
        let mut send = |is_up: bool| {
            let mut post = |&part: &u8| {
                posted.push(part);
                match part {
                    2 => Outcome::Rejected("bad".into()),
                    3 if !is_up => Outcome::Retry("down".into()),
                    _ => Outcome::Delivered,
                }
            };
            let post = |parts: &[u8]| parts.iter().map(&mut post).collect();
            outbox.send(&window, |_| (1..=4).map(Some).collect(), post)
        };
        assert!(matches!(send(false), Outcome::Retry(_)));
        assert!(matches!(send(true), Outcome::Rejected(_)));
        assert_eq!(posted, [1, 2, 3, 4, 3]);
    }
}
