//! Finds the labels that set a change apart: values that have most of it, and had far less of the
//! service before.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::cause::MOST;
use super::levels::Levels;
use super::reading::{SERVICE, SelectionReader};
use super::{Change, Shape, length};
use crate::query::{Detail, Keys, OTHER, Pattern, Query, Weight, label_keys, ratio};

/// Of all services, on each side. Process ids are in no roll-up, so the sides must be short.
const SAMPLES: f64 = 100_000.0;
const MAX_LABELS: usize = 5;
/// In the order in which they are told. A user's own keys come after the first four.
const KEYS: [&str; 12] = [
    "node",
    "pod",
    "image",
    "build_id",
    "",
    "container",
    "unit",
    "comm",
    "pid",
    "thread",
    "exe",
    "uid",
];
/// These only repeat others.
const UNTOLD: [&str; 5] = [SERVICE, "tid", "private", "cgroup", "container_id"];
/// Of a service that has started or ended, every label has all of the change. These say where it is.
const OF_WHOLE_SERVICE: [&str; 4] = ["node", "pod", "comm", "pid"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distinction {
    pub key: String,
    pub value: String,
    /// Whether the service had no samples with it before.
    pub is_new: bool,
}

/// The rates of one key's values, with the noise of each.
type Rates = HashMap<String, Rate>;

#[derive(Clone, Copy, Default)]
struct Rate {
    rate: f64,
    variance: f64,
}

pub fn find(
    reading: &SelectionReader,
    levels: &Levels,
    change: &Change,
) -> Result<Vec<Distinction>> {
    let most = levels.time_for(SAMPLES);
    let (before, after) = (&change.before, &change.after);
    let before = before.end - length(before).min(most)..before.end;
    // The first window of a spike has only a part of it.
    let skipped = u32::from(change.shape == Shape::Spike && length(after) > most + levels.step);
    let start = after.start + levels.step * skipped;
    let after = start..after.end.min(start + most);

    let whole = |range: &Range<Timestamp>| reading.part(range, Some(&change.service));
    let focused = |range| {
        let (mut query, function) = (whole(range)?, change.share.as_ref().map(|it| &it.function));
        query
            .focus
            .extend(function.map(|name| Pattern::exactly(name)).transpose()?);
        read(reading, &query)
    };
    let (service, then) = (read(reading, &whole(&before)?)?, focused(&after)?);
    let earlier = change
        .share
        .as_ref()
        .map(|_| focused(&before))
        .transpose()?;
    let earlier = earlier.as_ref().unwrap_or(&service);

    let none = Rates::new();
    let mut found = Vec::from_iter(then.keys().chain(earlier.keys()).filter_map(|key| {
        let [service, earlier, then] =
            [&service, earlier, &then].map(|it| it.get(key).unwrap_or(&none));
        let (value, is_new) = distinct_value(service, [earlier, then], change.growth() > 0.0)?;
        let (key, value) = (key.clone(), value.to_owned());
        Some(Distinction { key, value, is_new })
    }));
    if service.is_empty() || (then.is_empty() && change.share.is_none()) {
        found.retain(|it| OF_WHOLE_SERVICE.contains(&&*it.key));
    }
    if service.is_empty() {
        found
            .iter_mut()
            .for_each(|it| it.is_new = it.key == "pid" || it.key == "pod");
    }
    let place = |key: &str| KEYS.iter().position(|&it| it == key);
    found.sort_by_key(|it| (place(&it.key).or(place("")), it.key.clone()));
    found.dedup();
    let comm = found
        .iter()
        .find(|it| it.key == "comm")
        .map(|it| it.value.clone());
    found.retain(|it| it.key != "thread" || Some(&it.value) != comm.as_ref());
    found.truncate(MAX_LABELS);
    Ok(found)
}

fn read(reading: &SelectionReader, query: &Query) -> Result<BTreeMap<String, Rates>> {
    let (reader, mut keys) = (reading.reader(query)?, BTreeMap::new());
    let is_told = |key: &String| !UNTOLD.contains(&&**key);
    for batch in reader.batches(Keys::All)? {
        if matches!(&batch, Keys::Only(keys) if !keys.iter().any(is_told)) {
            continue;
        }
        let profile = reader.answer(Detail::labels(batch))?.profile;
        let seconds = profile.header.duration.as_secs_f64();
        for key in label_keys(&profile).into_iter().filter(is_told) {
            let rates = Weight::by_label(&profile, &key)
                .into_iter()
                .map(|(value, weight)| {
                    let rate = ratio(weight.value as f64, seconds);
                    let of_estimate = ratio(profile.header.thinning as f64, seconds) * rate;
                    let variance = ratio(rate * rate, weight.count as f64) + of_estimate;
                    (value.to_owned(), Rate { rate, variance })
                });
            let rates = rates.collect();
            keys.insert(key, rates);
        }
    }
    Ok(keys)
}

/// The value that has most of the change, and whether it is new. `service` is all of the service
/// before, and `sides` is the part that changed, before and after.
fn distinct_value<'a>(
    service: &Rates,
    sides: [&'a Rates; 2],
    grew: bool,
) -> Option<(&'a str, bool)> {
    let sum = |rates: &Rates| rates.values().map(|it| it.rate).sum::<f64>();
    let get = |rates: &Rates, value: &str| rates.get(value).copied().unwrap_or_default();
    let [before, after] = sides;
    let is_new = |value: &str| !service.contains_key(value);
    // A new build has all of the time, whether that grew or fell.
    let mut new = after.iter().filter(|(value, _)| is_new(value));
    let replaced: f64 = new.clone().map(|(_, it)| it.rate).sum();
    let is_told = |value: &str| !value.is_empty() && value != OTHER;
    let is_certain = |growth: f64, variance: f64| growth * growth > 9.0 * variance;
    let net = (sum(after) - sum(before)).abs();
    let has_most =
        |it: &Rate| it.rate >= MOST * replaced.max(net) && is_certain(it.rate, it.variance);
    if let Some((value, _)) = new.find(|(value, it)| is_told(value) && has_most(it)) {
        return Some((value, true));
    }
    let sign = if grew { 1.0 } else { -1.0 };
    let growth = |value: &str| sign * (get(after, value).rate - get(before, value).rate);
    let values = before.keys().chain(after.keys()).map(String::as_str);
    let value = values
        .clone()
        .max_by(|a, b| growth(a).total_cmp(&growth(b)))?;
    let is_alone = values
        .filter(|&it| it != value)
        .all(|it| growth(it) < growth(value) / 2.0);
    let part = ratio(growth(value), net.max(replaced)).min(1.0);
    // What has fallen had its part before, and has less of what is left.
    let rest = if grew { service } else { after };
    let is_apart = part >= MOST && part - ratio(get(rest, value).rate, sum(rest)) > 0.3;
    let variance = get(before, value).variance + get(after, value).variance;
    (is_told(value) && is_alone && is_apart && is_certain(growth(value), variance))
        .then_some((value, false))
}
