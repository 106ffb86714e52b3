//! Turns windows into the rows of the tables, in the order of `schema`'s columns.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::{Encode, array, write_length};
use super::ids::{self, NONE};
use super::schema::LABEL_COLUMNS;
use super::sql;
use super::tiers::{self, TieredWindow};
use crate::fleet::push::StoredWindow;
use crate::profile::{Frame, FrameId, Labels, Profile, StackId};
use crate::query::Weight;

const HOUR: u64 = 3600 * sql::SECOND;

/// Who writes the rows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writer {
    /// It writes only to its own shard.
    #[default]
    Node,
    /// It writes to all shards anyway, so each frame and stack goes to just one, by its id. The
    /// windows of its nodes share their frames in memory.
    Serve,
}

/// The frames and stacks that the server has had lately. Each is sent again in every hour in which
/// it is used, so every day's partition is complete and a loss on the server heals.
#[derive(Default)]
pub struct Sent {
    writer: Writer,
    recent: FxHashSet<u64>,
    older: FxHashSet<u64>,
    /// By the frame's address, which the weak pointer keeps from being used again.
    frames: FxHashMap<usize, SentFrame>,
}

struct SentFrame {
    _pinned: Weak<Frame>,
    hour: u64,
    ids: FrameIds,
}

/// A frame's own id, and that of its function.
type FrameIds = (u64, u64);

impl Sent {
    pub fn by(writer: Writer) -> Self {
        Self {
            writer,
            ..Self::default()
        }
    }

    /// How many ids make one of the two generations.
    fn generation(&self) -> usize {
        match self.writer {
            Writer::Node => 100_000,
            Writer::Serve => 3_500_000,
        }
    }

    fn is_new(&mut self, id: u64, hour: u64) -> bool {
        if self.recent.len() >= self.generation() {
            self.older = take(&mut self.recent);
        }
        let key = id.wrapping_add(hour);
        self.recent.insert(key) && !self.older.contains(&key)
    }

    fn ids_of(&self, frame: &Arc<Frame>, hour: u64) -> Option<FrameIds> {
        let known = self.frames.get(&Arc::as_ptr(frame).addr())?;
        (known.hour == hour).then_some(known.ids)
    }

    fn keep(&mut self, frame: &Arc<Frame>, hour: u64, ids: FrameIds) {
        const MAX_FRAMES: usize = 900_000;
        if self.frames.len() >= MAX_FRAMES {
            self.frames.clear();
        }
        if self.writer == Writer::Serve {
            let _pinned = Arc::downgrade(frame);
            (self.frames).insert(Arc::as_ptr(frame).addr(), SentFrame { _pinned, hour, ids });
        }
    }
}

#[derive(Default)]
pub struct Rows {
    pub frames: Vec<u8>,
    pub stacks: Vec<u8>,
    pub tiers: Vec<u8>,
    pub windows: Vec<u8>,
}

/// The name and the release of a window's node.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub node: &'a str,
    pub version: &'a str,
}

/// A stack in full, and by its names alone. Leaves vary most, so they stay beside their callers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackIds {
    pub path: u64,
    pub function: u64,
    pub stack: u64,
    pub leaf: u64,
}

/// The samples of one label set.
pub struct SetRows<'a> {
    pub labels: &'a Labels,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub ids: StackIds,
    pub weight: Weight,
    /// In the window's profile.
    pub stack: StackId,
}

/// Adds one window to the rows.
struct WindowEncoder<'a> {
    rows: &'a mut Rows,
    sent: &'a mut Sent,
    start: u64,
    shard: u16,
    scratch: Vec<u8>,
}

impl Rows {
    pub fn bytes(&self) -> usize {
        self.frames.len() + self.stacks.len() + self.tiers.len() + self.windows.len()
    }

    /// Marks in `sent` what it adds, so that must be forgotten unless the rows arrive.
    pub fn add(&mut self, origin: Origin, window: &StoredWindow, sent: &mut Sent) {
        let profile = &window.profile;
        let start = sql::nanoseconds(profile.header.start);
        let mut encoder = WindowEncoder {
            rows: self,
            sent,
            start,
            shard: ids::shard_of(origin.node),
            scratch: Vec::new(),
        };
        let frames = Vec::from_iter(profile.frames.iter().map(|frame| encoder.frame(frame)));
        let sets = by_set(profile, &encoder.stacks(profile, &frames));
        let id = encoder.header(origin.node, window);
        write_labels(&sets, &mut self.windows);
        write_samples(&sets, &mut self.windows);
        origin.version.encode(&mut self.windows);
        // The column `tiered`.
        1_u8.encode(&mut self.windows);

        let (node, event) = (origin.node, profile.header.event.name());
        for drawn in tiers::draw(
            TieredWindow {
                node,
                event,
                id,
                start,
            },
            &sets,
        ) {
            let stack = &profile.stacks[drawn.row.stack.0 as usize];
            drawn.write(
                stack.iter().map(|id| frames[id.0 as usize].0),
                &mut self.tiers,
            );
        }
    }
}

impl WindowEncoder<'_> {
    /// The columns `day` and `shard` of a frame or a stack, unless it has been sent.
    fn day_and_shard_if_new(&mut self, id: u64) -> Option<[u16; 2]> {
        let shard = match self.sent.writer {
            Writer::Node => self.shard,
            Writer::Serve => id as u16,
        };
        (self.sent.is_new(id, self.start / HOUR)).then(|| [sql::day(self.start), shard])
    }

    fn stacks(&mut self, profile: &Profile, frames: &[FrameIds]) -> Vec<StackIds> {
        let of = |id: &FrameId| frames[id.0 as usize];
        // The stacks that share their callers come one after another.
        let mut last = (&[][..], NONE, NONE);
        let mut stacks = Vec::with_capacity(profile.stacks.len());
        for stack in &profile.stacks {
            let (leaf, callers) = stack.split_last().unzip();
            let (leaf, function) = leaf.map_or((NONE, NONE), of);
            let callers = callers.unwrap_or_default();
            if callers != last.0 {
                let exact = || callers.iter().map(|id| of(id).0);
                let path = ids::of_chain(callers.iter().map(|id| of(id).1), &mut self.scratch);
                let id = ids::of_chain(exact(), &mut self.scratch);
                if let Some(place) = self.day_and_shard_if_new(id).filter(|_| id != NONE) {
                    let out = &mut self.rows.stacks;
                    place.iter().for_each(|number| number.encode(out));
                    [path, id].iter().for_each(|id| id.encode(out));
                    array(out, exact());
                }
                last = (callers, path, id);
            }
            stacks.push(StackIds {
                path: last.1,
                function,
                stack: last.2,
                leaf,
            });
        }
        stacks
    }

    fn frame(&mut self, frame: &Arc<Frame>) -> FrameIds {
        let hour = self.start / HOUR;
        self.sent.ids_of(frame, hour).unwrap_or_else(|| {
            let function = self.frame_row(&ids::function_of(frame), None);
            let ids = (self.frame_row(frame, Some(function)), function);
            self.sent.keep(frame, hour, ids);
            ids
        })
    }

    /// A frame without a `function` is its own.
    fn frame_row(&mut self, frame: &Frame, function: Option<u64>) -> u64 {
        self.scratch.clear();
        ids::frame_content(frame, &mut self.scratch);
        let id = ids::of_bytes(&self.scratch);
        if let Some(place) = self.day_and_shard_if_new(id) {
            let out = &mut self.rows.frames;
            place.iter().for_each(|number| number.encode(out));
            id.encode(out);
            function.unwrap_or(id).encode(out);
            out.extend(&self.scratch);
            let has_any = frame.lines.iter().any(|line| line.start_line > 0);
            let lines = if has_any { &frame.lines[..] } else { &[] };
            array(out, lines.iter().map(|line| line.start_line));
        }
        id
    }

    /// Returns the window's id. It keeps apart the windows of two hosts that share a name, and
    /// those of a time that came twice. Each event has its own position, and so its own id.
    fn header(&mut self, node: &str, window: &StoredWindow) -> u64 {
        let header = &window.profile.header;
        let times = [self.start, header.duration.as_nanos() as u64, header.period];
        // The count of multiplexed samples, which comes last, is no part of the id.
        let [counts @ .., _] = header.ledger.counts();
        let position = [window.position.partition, window.position.number as u64];
        let numbers = position.into_iter().chain(times).chain(counts);
        let id = ids::of_chain(numbers, &mut self.scratch);
        let out = &mut self.rows.windows;
        sql::write_row_prefix(self.start, self.shard, header.event.name(), out);
        node.encode(out);
        id.encode(out);
        times.iter().for_each(|number| number.encode(out));
        (header.ledger.counts().iter()).for_each(|number| number.encode(out));
        write_reasons([&header.ledger.lost, &header.ledger.walks.cut], out);
        id
    }
}

/// Of the losses, and of the cuts.
pub fn write_reasons(reasons: [&BTreeMap<String, u64>; 2], out: &mut Vec<u8>) {
    for counts in reasons {
        array(out, counts.keys());
    }
    for counts in reasons {
        array(out, counts.values());
    }
}

/// The sets that have samples.
fn by_set<'a>(profile: &'a Profile, stacks: &[StackIds]) -> Vec<SetRows<'a>> {
    let set = |labels| SetRows {
        labels,
        rows: Vec::new(),
    };
    let mut sets = Vec::from_iter(profile.labels.iter().map(set));
    for sample in &profile.samples {
        sets[sample.labels.0 as usize].rows.push(Row {
            ids: stacks[sample.stack.0 as usize],
            weight: sample.into(),
            stack: sample.stack,
        });
    }
    sets.retain(|set| !set.rows.is_empty());
    for set in &mut sets {
        set.rows.sort_unstable_by_key(|row| row.ids);
    }
    sets
}

/// The keys and the values of the labels that have no column of their own.
pub fn other_labels(labels: &Labels) -> (Vec<&str>, Vec<&str>) {
    let pairs = labels.iter().map(|(key, value)| (&**key, &**value));
    (pairs.filter(|(key, _)| *key != "node" && !LABEL_COLUMNS.contains(key))).unzip()
}

fn write_labels(sets: &[SetRows], out: &mut Vec<u8>) {
    for key in LABEL_COLUMNS {
        array(out, sets.iter().map(|set| set.labels.get(key)));
    }
    let others = Vec::from_iter(sets.iter().map(|set| other_labels(set.labels)));
    array(out, others.iter().map(|(keys, _)| keys));
    array(out, others.iter().map(|(_, values)| values));
}

fn write_samples(sets: &[SetRows], out: &mut Vec<u8>) {
    array(out, sets.iter().map(|set| set.rows.len() as u64));
    array(out, sets.iter().map(|set| set.total().count));
    array(out, sets.iter().map(|set| set.total().value));
    let columns: [fn(&Row) -> u64; 6] = [
        |row| row.ids.path,
        |row| row.ids.function,
        |row| row.ids.stack,
        |row| row.ids.leaf,
        |row| row.weight.count,
        |row| row.weight.value,
    ];
    for column in columns {
        write_length(out, sets.len());
        (sets.iter()).for_each(|set| array(out, set.rows.iter().map(column)));
    }
}

impl SetRows<'_> {
    pub fn total(&self) -> Weight {
        self.rows.iter().map(|row| row.weight).sum()
    }
}
