//! A profile's samples, by the values of their labels.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::amount::{Amount, Weight, Whole};
use super::ranking::{Limit, Ranking, shorten};
use crate::profile::Profile;

/// The most keys in one answer.
pub const MAX_KEYS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct LabelValue {
    /// Empty for the samples without the label.
    pub value: String,
    /// Of a combination of labels, the value of each.
    pub parts: Vec<String>,
    pub amount: Amount,
}

/// Sorted.
pub fn label_keys(profile: &Profile) -> Vec<String> {
    let labels = (profile.samples.iter()).flat_map(|sample| profile.labels(sample.labels).iter());
    let keys: BTreeSet<&str> = labels.map(|(key, _)| &**key).collect();
    keys.into_iter().take(MAX_KEYS).map(str::to_owned).collect()
}

pub fn by_label(profile: &Profile, key: &str, limit: Limit) -> Ranking<LabelValue> {
    let sums = Weight::by_label(profile, key);
    rank(profile, sums, limit, |value| (shorten(value), Vec::new()))
}

/// By the values of all these keys together. A row's value is its parts, with commas between them.
pub fn by_combination(profile: &Profile, keys: &[String], limit: Limit) -> Ranking<LabelValue> {
    let mut sums = HashMap::<Vec<&str>, Weight>::new();
    for sample in &profile.samples {
        let values = keys
            .iter()
            .map(|key| profile.labels(sample.labels).get(key));
        *sums.entry(values.collect()).or_default() += sample.into();
    }
    rank(profile, sums, limit, |values| {
        let parts = Vec::from_iter(values.into_iter().map(shorten));
        (parts.join(","), parts)
    })
}

/// `describe` gives a row its value and its parts.
fn rank<T: Ord>(
    profile: &Profile,
    sums: HashMap<T, Weight>,
    limit: Limit,
    describe: impl Fn(T) -> (String, Vec<String>),
) -> Ranking<LabelValue> {
    let whole = Whole::of(profile);
    let rows = by_weight(sums).into_iter().map(|(key, weight)| {
        let ((value, parts), amount) = (describe(key), whole.amount(weight));
        let bytes = value.len() + parts.iter().map(|part| part.len() + 3).sum::<usize>();
        let row = LabelValue {
            value,
            parts,
            amount,
        };
        (weight, bytes, row)
    });
    Ranking::take(rows, whole, limit)
}

/// The first `most` values, heaviest first.
pub fn heaviest_values(values: HashMap<&str, Weight>, most: usize) -> Vec<String> {
    let heaviest = by_weight(values).into_iter().take(most);
    heaviest.map(|(value, _)| value.to_owned()).collect()
}

fn by_weight<T: Ord>(values: HashMap<T, Weight>) -> Vec<(T, Weight)> {
    let mut all: Vec<_> = values.into_iter().collect();
    all.sort_unstable_by(|a, b| (Reverse(a.1.value), &a.0).cmp(&(Reverse(b.1.value), &b.0)));
    all
}

/// The keys share the limit's bytes equally.
pub fn by_labels(
    profile: &Profile,
    keys: Vec<String>,
    mut limit: Limit,
) -> Vec<(String, Ranking<LabelValue>)> {
    limit.bytes /= keys.len().max(1);
    let ranked = |key: String| (shorten(&key), by_label(profile, &key, limit));
    keys.into_iter().map(ranked).collect()
}
