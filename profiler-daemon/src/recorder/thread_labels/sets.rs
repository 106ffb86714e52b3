//! Turns the bytes that programs have set into labels: as text, within bounds, and never under a
//! key that is the profiler's.
//!
//! Each process has room of its own. A value holds its place for as long as it keeps coming.

use std::collections::HashMap;
use std::sync::Arc;

use profiler_common::counts::ProcessKey;
use profiler_common::thread_labels::{LOST, Label, LabelsRecord, RESEND_BITS, TEXT_BYTES};
use rustc_hash::FxHashMap;

use crate::budget::MemoryLimit;
use crate::profile::Labels;

/// The key that says why a sample lacks some of its labels.
const NOTE: &str = "thread_labels";
const OTHER: &str = "[other]";

/// For each process.
const MAX_KEYS: usize = 32;
const MAX_VALUES_OF_KEY: usize = 1024;
const MAX_VALUES: usize = 4096;
/// For all processes. Past half of it, only those with fewer than [`FEW`] get more.
const MAX_ALL_VALUES: usize = 64 << 10;
/// The same for the labels of sets that wait for their samples.
const MAX_ALL_WAITING: usize = 128 << 10;
const FEW: usize = 64;
/// How long a value keeps its place unused.
const IDLE: u64 = 600_000_000_000;

/// Something of which all processes share a limited number.
fn has_room(own: usize, all: usize, most: usize) -> bool {
    all < most / if own < FEW { 1 } else { 2 }
}

#[derive(Default)]
struct ProcessQuota {
    /// With the time at which each value last came. Programs choose these, so the hash is keyed.
    keys: HashMap<Arc<str>, HashMap<Arc<str>, u64>>,
    values: usize,
    waiting: usize,
}

struct Set {
    labels: Arc<Labels>,
    process: ProcessKey,
    /// When it last came.
    time: u64,
}

impl Set {
    fn weight(&self) -> usize {
        self.labels.iter().count() + 2
    }
}

pub struct Sets {
    /// As [`folded`].
    reserved: Vec<String>,
    sets: FxHashMap<u64, Set>,
    rooms: FxHashMap<ProcessKey, ProcessQuota>,
    values: usize,
    waiting: usize,
    other: Arc<str>,
    lost: Arc<Labels>,
    memory: MemoryLimit,
}

impl Sets {
    pub fn new(reserved: &[String], memory: MemoryLimit) -> Self {
        Self {
            memory,
            reserved: reserved
                .iter()
                .map(String::as_str)
                .chain([NOTE])
                .map(folded)
                .collect(),
            sets: FxHashMap::default(),
            rooms: FxHashMap::default(),
            values: 0,
            waiting: 0,
            other: OTHER.into(),
            lost: Arc::new([(NOTE, "[lost]")].into_iter().collect()),
        }
    }

    pub fn insert(&mut self, record: &LabelsRecord, labels: &[Label], time: u64) {
        let process = record.process;
        self.remove(record.id);
        let waiting = self.rooms.get(&process).map_or(0, |room| room.waiting);
        if !has_room(waiting, self.waiting, self.memory.share(MAX_ALL_WAITING)) {
            return;
        }
        let mut has_more = record.has_more != 0;
        let mut pairs: Vec<(Arc<str>, Arc<str>)> = Vec::new();
        for label in labels {
            let key = key_of(label);
            let is_taken = pairs.iter().any(|(earlier, _)| **earlier == key);
            if !(key.is_empty() || is_taken || self.reserved.contains(&folded(&key))) {
                let pair = self.admit(process, &key, &value_of(label), time);
                has_more |= pair.is_none();
                pairs.extend(pair);
            }
        }
        pairs.extend(has_more.then(|| (NOTE.into(), Arc::clone(&self.other))));
        let set = Set {
            labels: Arc::new(pairs.into_iter().collect()),
            process,
            time,
        };
        self.rooms.entry(process).or_default().waiting += set.weight();
        self.waiting += set.weight();
        self.sets.insert(record.id, set);
    }

    /// Nothing if there is no room for the key.
    fn admit(
        &mut self,
        process: ProcessKey,
        key: &str,
        value: &str,
        time: u64,
    ) -> Option<(Arc<str>, Arc<str>)> {
        let room = self.rooms.entry(process).or_default();
        let may_grow = room.values < MAX_VALUES
            && has_room(room.values, self.values, self.memory.share(MAX_ALL_VALUES));
        let key = match room.keys.get_key_value(key) {
            Some((known, _)) => Arc::clone(known),
            None if may_grow && room.keys.len() < MAX_KEYS => key.into(),
            None => return None,
        };
        let values = room.keys.entry(Arc::clone(&key)).or_default();
        let value = match values.get_key_value(value) {
            Some((known, _)) => Arc::clone(known),
            None if may_grow && values.len() < MAX_VALUES_OF_KEY => value.into(),
            None => return Some((key, Arc::clone(&self.other))),
        };
        if values.insert(Arc::clone(&value), time).is_none() {
            room.values += 1;
            self.values += 1;
        }
        Some((key, value))
    }

    pub fn get(&self, id: u64) -> Option<Arc<Labels>> {
        let set = self.sets.get(&id).filter(|_| id != LOST);
        (id != 0).then(|| Arc::clone(set.map_or(&self.lost, |set| &set.labels)))
    }

    fn remove(&mut self, id: u64) {
        if let Some(set) = self.sets.remove(&id) {
            self.waiting -= set.weight();
            self.rooms.entry(set.process).or_default().waiting -= set.weight();
        }
    }

    /// Forgets the sets that only samples before `drained` can have.
    pub fn forget_sets(&mut self, drained: u64) {
        let is_old = |set: &Set| set.time + (2 << RESEND_BITS) < drained;
        let old = self.sets.iter().filter(|(_, set)| is_old(set));
        for id in Vec::from_iter(old.map(|(&id, _)| id)) {
            self.remove(id);
        }
        self.sets.shrink_to(2 * self.sets.len());
    }

    /// Frees the places of idle values, and the room of processes that are gone.
    pub fn release(&mut self, now: u64, is_running: impl Fn(u32) -> bool) {
        self.rooms.retain(|process, room| {
            let is_running = is_running(process.pid);
            room.keys.retain(|_, values| {
                values.retain(|_, time| is_running && *time + IDLE > now);
                values.shrink_to(2 * values.len());
                !values.is_empty()
            });
            room.values = room.keys.values().map(HashMap::len).sum();
            room.values + room.waiting > 0
        });
        self.values = self.rooms.values().map(|room| room.values).sum();
    }
}

/// Some backends put `_` for every sign, which makes `build.id` one key with `build_id`.
fn folded(key: &str) -> String {
    key.replace(['.', '-', '/'], "_")
}

/// The kernel has spelled all of it but zeros.
fn key_of(label: &Label) -> String {
    let key = String::from_utf8_lossy(bytemuck::bytes_of(&label.key));
    key.trim_end_matches('\0').replace('\0', "_")
}

fn value_of(label: &Label) -> String {
    let bytes = bytemuck::bytes_of(&label.value);
    let mut bytes = &bytes[..TEXT_BYTES.min(label.value_bytes as usize)];
    if label.value_bytes > TEXT_BYTES as u64
        && let Some(last) = bytes.utf8_chunks().last()
        && str::from_utf8(last.invalid()).is_err_and(|error| error.error_len().is_none())
    {
        bytes = &bytes[..TEXT_BYTES - last.invalid().len()];
    }
    // What stands in for an invalid byte takes three.
    let mut value = String::from_utf8_lossy(bytes).into_owned();
    value.truncate(value.floor_char_boundary(TEXT_BYTES));
    value
}

#[cfg(test)]
mod tests {
    use profiler_common::thread_labels::{Text, spell_key};

    use super::*;

    fn text(bytes: &[u8]) -> Text {
        let mut text = [0; TEXT_BYTES];
        text.iter_mut()
            .zip(bytes)
            .for_each(|(to, byte)| *to = *byte);
        bytemuck::cast(text)
    }

    fn sets() -> Sets {
        Sets::new(&["uid".into(), "build_id".into()], MemoryLimit::default())
    }

    /// Sends a set as the kernel does, and spells what has become of it.
    fn send(sets: &mut Sets, pid: u32, time: u64, pairs: &[(&str, &[u8])]) -> String {
        let label = |(key, value): &(&str, &[u8])| Label {
            key: text(key.as_bytes()).map(spell_key),
            value: text(value),
            value_bytes: value.len().min(TEXT_BYTES + 1) as u64,
        };
        let record = LabelsRecord {
            id: std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (pid, pairs)) | 1,
            process: ProcessKey {
                pid,
                ..ProcessKey::default()
            },
            ..LabelsRecord::default()
        };
        sets.insert(&record, &Vec::from_iter(pairs.iter().map(label)), time);
        let labels = sets.get(record.id).unwrap();
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
    }

    fn send_number(sets: &mut Sets, pid: u32, time: u64, key: &str, number: usize) -> String {
        send(sets, pid, time, &[(key, number.to_string().as_bytes())])
    }

    #[test]
    fn every_key_becomes_one_that_a_query_can_spell() {
        for byte in 1..=u8::MAX {
            let is_plain = crate::query::check_key(&char::from(byte).to_string()).is_ok();
            let spelled = if is_plain { byte } else { b'_' };
            let around = |byte| u64::from_le_bytes([byte, b'a', 0, byte, byte, b'9', 0, byte]);
            assert_eq!(spell_key(around(byte)), around(spelled), "{byte}");
        }
    }

    #[test]
    fn a_value_is_text_of_at_most_64_bytes() {
        let value = |bytes: &[u8]| send(&mut sets(), 1, 0, &[("k", bytes)])[2..].to_owned();
        for (before, kept) in [(60, "😀"), (61, ""), (62, ""), (63, ""), (64, "")] {
            let start = "a".repeat(before);
            assert_eq!(value(format!("{start}😀z").as_bytes()), start + kept);
        }
        assert_eq!(value(b"a\xffb\xc3"), "a\u{fffd}b\u{fffd}");
        assert_eq!(value(&[0xff; 64]), "\u{fffd}".repeat(21));
    }

    #[test]
    fn the_first_of_a_key_holds_and_none_of_ours_is_taken() {
        let keys = ["uid", "build.id", NOTE, "a b", "a=b", "c\0d", "\0"];
        let pairs = keys.map(|key| (key, key.as_bytes()));
        assert_eq!(send(&mut sets(), 1, 0, &pairs), "a_b=a b c_d=c\0d");
    }

    #[test]
    fn a_process_fills_only_its_own_room_and_idle_values_leave_it() {
        let sets = &mut sets();
        for number in 0..MAX_VALUES_OF_KEY {
            assert_eq!(send_number(sets, 1, 0, "k", number), format!("k={number}"));
        }
        assert_eq!(send_number(sets, 1, 0, "k", 5000), "k=[other]");
        assert_eq!(send_number(sets, 2, 0, "k", 5000), "k=5000");
        for number in 1..MAX_KEYS {
            assert!(send_number(sets, 1, 0, &format!("k{number}"), 1).ends_with("=1"));
        }
        assert_eq!(send_number(sets, 1, 0, "late", 1), "thread_labels=[other]");

        assert_eq!(send_number(sets, 1, IDLE, "k", 7), "k=7");
        sets.forget_sets(IDLE);
        sets.release(IDLE, |_| true);
        assert_eq!((sets.values, sets.sets.len(), sets.rooms.len()), (1, 1, 1));
        assert_eq!(send_number(sets, 1, IDLE, "k", 5000), "k=5000");
        sets.forget_sets(2 * IDLE);
        sets.release(IDLE, |_| false);
        assert_eq!((sets.values, sets.waiting, sets.rooms.len()), (0, 0, 0));
    }

    #[test]
    fn floods_leave_room_for_a_modest_process() {
        let sets = &mut sets();
        for pid in 0..36 {
            for number in 0..MAX_VALUES_OF_KEY {
                send_number(sets, pid, 0, "k", number);
            }
            sets.forget_sets(IDLE);
        }
        assert!(sets.values <= MAX_ALL_VALUES / 2 + 4 * FEW);
        let flood = (0..MAX_ALL_WAITING / 5).map(|number| send_number(sets, 1, 0, "k", number));
        assert_eq!(
            flood.fold(None, |_, last| Some(last)).unwrap(),
            "thread_labels=[lost]"
        );
        assert_eq!(send_number(sets, 99, 0, "k", 1), "k=1");
    }
}
