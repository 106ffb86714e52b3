//! Makes the exact sums of some minutes, over all nodes. A long range then takes as long to total
//! for ten thousand hosts as for ten.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::binary::{Encode, array};
use super::connection::SqlConnection;
use super::minutes::{Minutes, PendingMinute};
use super::rows::write_reasons;
use super::schema::{LABEL_COLUMNS, LEDGER_COLUMNS, SUMMED_LABELS, SUMS};
use super::sql;
use crate::query::MAX_KEYS;

/// Bounds the memory. A minute that has more gets no sums, and is read from `windows`.
const MAX_BYTES: usize = 256 << 20;
/// What a set or a reason takes beside its texts.
const ENTRY_BYTES: usize = 256;
const MAX_ENTRIES: usize = MAX_BYTES / ENTRY_BYTES + 1;
/// All rows go to one shard, so that a newer one meets the older, and an insert is whole or fails.
const SHARD: u16 = 0;

/// What the windows of one row share: their event, their second and their period.
type Key = (String, u32, u64);
const KEY: &str = "event, toUInt32(time) AS second, period";

#[derive(Default)]
struct Sum {
    /// The columns from `windows` to `duration`.
    times: Vec<u64>,
    ledger: Vec<u64>,
    reasons: [BTreeMap<String, u64>; 2],
    sets: Vec<SetSum>,
}

struct SetSum {
    /// Of [`SUMMED_LABELS`].
    values: Vec<String>,
    /// Of all labels that any of its samples has.
    keys: Vec<String>,
    /// Its rows, samples and value.
    sums: Vec<u64>,
}

/// The minutes are in order, and of one day.
pub fn make(connection: &SqlConnection, minutes: &[PendingMinute]) -> Result<()> {
    let mut sums = read(connection, &selecting(minutes))?;
    for minute in minutes {
        let marker = Sum {
            times: vec![0; 5],
            ledger: vec![0; LEDGER_COLUMNS.len()],
            ..Sum::default()
        };
        sums.insert((String::new(), minute.number * 60, 0), marker);
    }
    let mut rows = Vec::new();
    for (key, sum) in &sums {
        let minute = minutes.iter().find(|minute| minute.number == key.1 / 60);
        // Without its times, a row is of a window that arrived meanwhile, which voids the stamp.
        if let Some(minute) = minute.filter(|_| !sum.times.is_empty()) {
            sum.write(key, minute.arrivals, &mut rows);
        }
    }
    connection.insert(&SUMS, &rows)
}

/// The condition that a window is of one of these minutes.
pub fn selecting(minutes: &[PendingMinute]) -> String {
    let numbers = minutes.iter().map(|minute| minute.number);
    let start = sql::start_of(numbers.clone().min().unwrap_or(0));
    let times = Minutes::from_iter(numbers).condition();
    format!("day = toDate({}) AND {times}", sql::day(start))
}

fn read(connection: &SqlConnection, selected: &str) -> Result<BTreeMap<Key, Sum>> {
    let mut sums = BTreeMap::<Key, Sum>::new();
    let from = |join: &str| format!("FROM profiler.windows FINAL {join} WHERE {selected}");
    let counts = LEDGER_COLUMNS.map(|name| format!("sum({name})")).join(", ");
    let sql = format!(
        "SELECT {KEY}, [count(), sum(duration), max(start), min(start), \
         toUInt64(max(start + duration) - min(start))], [{counts}] {} GROUP BY event, second, period",
        from("")
    );
    connection.each(&sql, None, |(key, times, ledger)| {
        let sum = sums.entry(key).or_default();
        (sum.times, sum.ledger) = (times, ledger);
    })?;
    let mut bytes = 0;
    let mut has_room_for = |texts: &mut dyn Iterator<Item = &String>| {
        bytes += ENTRY_BYTES + texts.map(|text| 48 + text.len()).sum::<usize>();
        bytes <= MAX_BYTES
    };
    for (at, kind) in ["lost", "cut"].into_iter().enumerate() {
        let join = format!("ARRAY JOIN {kind}_reasons AS reason, {kind}_counts AS ticks");
        let sql = format!(
            "SELECT {KEY}, reason, sum(ticks) {} GROUP BY event, second, period, reason \
             LIMIT {MAX_ENTRIES}",
            from(&join)
        );
        connection.each(&sql, None, |(key, reason, ticks)| {
            if has_room_for(&mut [&reason].into_iter()) {
                sums.entry(key).or_default().reasons[at].insert(reason, ticks);
            }
        })?;
    }

    let joined =
        (LABEL_COLUMNS.iter()).chain(&["label_keys", "set_rows", "set_count", "set_value"]);
    let joined = Vec::from_iter(joined.map(|name| format!("{name} AS s_{name}"))).join(", ");
    let values = SUMMED_LABELS.map(|key| format!("s_{key}")).join(", ");
    let are_set = LABEL_COLUMNS
        .map(|key| format!("max(s_{key} != '')"))
        .join(", ");
    let sql = format!(
        "SELECT {KEY}, [{values}], [{are_set}], \
         arraySlice(groupUniqArrayArray(s_label_keys), 1, {MAX_KEYS}), \
         [sum(s_set_rows), sum(s_set_count), sum(s_set_value)] {} \
         GROUP BY event, second, period, {values} LIMIT {MAX_ENTRIES}",
        from(&format!("ARRAY JOIN {joined}"))
    );
    let take = |(key, values, are_set, mut keys, set): (_, Vec<_>, Vec<u8>, Vec<String>, _)| {
        let known = LABEL_COLUMNS.iter().zip(are_set).filter(|it| it.1 > 0);
        keys.extend(known.map(|(&key, _)| key.to_owned()));
        if has_room_for(&mut values.iter().chain(&keys)) {
            let set = SetSum {
                values,
                keys,
                sums: set,
            };
            sums.entry(key).or_default().sets.push(set);
        }
    };
    connection.each(&sql, Some(2048), take)?;
    ensure!(
        bytes <= MAX_BYTES,
        "the labels service and comm have too many values"
    );
    Ok(sums)
}

impl Sum {
    fn write(&self, (event, second, period): &Key, stamp: u64, out: &mut Vec<u8>) {
        sql::write_row_prefix(u64::from(*second) * sql::SECOND, SHARD, event, out);
        let numbers = [&[stamp][..], &self.times, &[*period], &self.ledger].concat();
        numbers.iter().for_each(|number| number.encode(out));
        write_reasons([&self.reasons[0], &self.reasons[1]], out);
        for at in 0..SUMMED_LABELS.len() {
            array(
                out,
                (self.sets.iter()).map(|set| set.values.get(at).map_or("", String::as_str)),
            );
        }
        array(out, self.sets.iter().map(|set| &set.keys));
        for at in 0..3 {
            array(
                out,
                self.sets.iter().map(|set| set.sums.get(at).unwrap_or(&0)),
            );
        }
    }
}
