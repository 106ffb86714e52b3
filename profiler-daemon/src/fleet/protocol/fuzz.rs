//! The fuzz target `push`.

use super::{Dictionaries, Encoder, Parameters};
use crate::fleet::push::StoredWindow;
use crate::profile::Sample;

/// The bytes are packed here, or hardly any would get past zstd. Whatever is accepted must be safe
/// to index, belong to its node, and come out the same when it is sent on.
pub fn push(messages: &[u8]) {
    let decode = |body: &[u8]| {
        let request = Parameters {
            node: "a".to_owned(),
            version: String::new(),
            time: 0,
            dictionary: 0,
            sequence: 0,
        };
        Dictionaries::default().decode(&request, body)
    };
    drop(decode(messages));
    let Ok(first) = decode(&zstd::bulk::compress(messages, 1).unwrap()) else {
        return;
    };
    let again = decode(&Encoder::default().encode(&first.windows).unwrap().body).unwrap();
    for (first, again) in first.windows.iter().zip(&again.windows) {
        assert!(first.profile.labels.iter().all(|it| it.get("node") == "a"));
        assert_eq!(spelled(first), spelled(again));
    }
}

/// All that a window says, whatever the order of its tables.
pub(super) fn spelled(StoredWindow { position, profile }: &StoredWindow) -> Vec<String> {
    let line = |sample: &Sample| {
        let (stack, labels) = (profile.stack(sample.stack), profile.labels(sample.labels));
        let (stack, count, value) = (Vec::from_iter(stack), sample.count, sample.value);
        format!("{stack:?} {labels:?} {count} {value}")
    };
    let mut lines = Vec::from_iter(profile.samples.iter().map(line));
    lines.sort_unstable();
    lines.push(format!("{position:?} {:?}", profile.header));
    lines
}
