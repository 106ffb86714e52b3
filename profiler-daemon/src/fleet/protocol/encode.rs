//! A node's side: windows become a request. What was sent is remembered by keyed fingerprints, so
//! the node holds on to no name.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{BadPush, KINDS, MAX_BODY_BYTES, MAX_INFLATED_BYTES, WindowMessage};
use crate::fleet::push::StoredWindow;
use crate::profile::{Frame, Profile, Sample};

/// Past this many texts and frames, another dictionary is started. They then take 2 MiB.
const MAX_ENTRIES: usize = 110_000;
const ZSTD_LEVEL: i32 = 3;

pub struct Request {
    pub dictionary: u64,
    pub sequence: u64,
    pub body: Vec<u8>,
}

/// It can go on only if every request that it made has been stored.
pub struct Encoder {
    dictionary: u64,
    sequence: u64,
    key: RandomState,
    texts: FxHashMap<u64, u32>,
    frames: FxHashMap<u64, u32>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            dictionary: fastrand::u64(..),
            sequence: 0,
            key: RandomState::new(),
            texts: FxHashMap::default(),
            frames: FxHashMap::default(),
        }
    }
}

impl Encoder {
    /// Fails if no server would take so much.
    pub fn encode(&mut self, windows: &[StoredWindow]) -> Result<Request> {
        if self.texts.len() + self.frames.len() > MAX_ENTRIES {
            *self = Self::default();
        }
        let mut messages = Vec::new();
        for window in windows {
            self.window(window)?
                .encode_length_delimited(&mut messages)?;
        }
        let body = zstd::bulk::compress(&messages, ZSTD_LEVEL)?;
        ensure!(
            messages.len() <= MAX_INFLATED_BYTES && body.len() <= MAX_BODY_BYTES,
            BadPush::TooLarge("use a shorter --window")
        );
        self.sequence += 1;
        Ok(Request {
            dictionary: self.dictionary,
            sequence: self.sequence - 1,
            body,
        })
    }

    fn window(&mut self, window: &StoredWindow) -> Result<WindowMessage> {
        let StoredWindow { position, profile } = window;
        let header = &profile.header;
        let mut message = WindowMessage {
            event: header.event.name().to_owned(),
            partition: position.partition,
            number: position.number,
            start: header.start.as_nanosecond().try_into()?,
            duration: header.duration.as_nanos().try_into()?,
            period: header.period,
            ledger: serde_json::to_string(&header.ledger)?,
            ..WindowMessage::default()
        };
        for labels in &profile.labels {
            // The server adds the node's name.
            let pairs = labels.iter().filter(|(key, _)| &**key != "node");
            let texts = pairs.flat_map(|(key, value)| [key, value]);
            let numbers = Vec::from_iter(texts.map(|text| self.text(text, &mut message)));
            message.set_pairs.push(numbers.len() as u32 / 2);
            message.pair_texts.extend(numbers);
        }
        let places = self.stacks(profile, &mut message);
        samples(profile, &places, &mut message);
        Ok(message)
    }

    /// Returns the place that each of the profile's stacks has in the message.
    fn stacks(&mut self, profile: &Profile, message: &mut WindowMessage) -> Vec<u32> {
        let mut order = Vec::from_iter(0..profile.stacks.len());
        order.sort_unstable_by_key(|&at| &profile.stacks[at]);
        let mut numbers = vec![None; profile.frames.len()];
        let (mut places, mut before) = (vec![0; order.len()], &[][..]);
        for (place, at) in (0..).zip(order) {
            let stack = &*profile.stacks[at];
            let shared = stack.iter().zip(before).take_while(|(a, b)| a == b).count();
            message.stack_shared.push(shared as u32);
            message.stack_added.push((stack.len() - shared) as u32);
            let mut caller = stack[..shared].last().and_then(|id| numbers[id.0 as usize]);
            for &id in &stack[shared..] {
                let number = *numbers[id.0 as usize]
                    .get_or_insert_with(|| self.frame(profile.frame(id), message));
                let follows = caller.replace(number) == Some(number.wrapping_sub(1));
                (message.stack_frames).push(if follows { 0 } else { number + 1 });
            }
            (places[at], before) = (place, stack);
        }
        places
    }

    fn frame(&mut self, frame: &Frame, message: &mut WindowMessage) -> u32 {
        let next = self.frames.len() as u32;
        let number = *self.frames.entry(self.key.hash_one(frame)).or_insert(next);
        if number != next {
            return number;
        }
        let kind = KINDS.iter().take_while(|&&kind| kind != frame.kind).count();
        message.frame_kinds.push(kind as u32);
        match &frame.module {
            Some(module) => {
                let [path, build_id] = [&module.path, &module.build_id];
                let numbers = [self.text(path, message) + 1, self.text(build_id, message)];
                message.frame_modules.extend(numbers);
            }
            None => message.frame_modules.push(0),
        }
        message.frame_offsets.push(frame.offset);
        message.frame_lines.push(frame.lines.len() as u32);
        for line in &frame.lines {
            let [function, file] = [&line.function, &line.file].map(|it| self.text(it, message));
            message.line_functions.push(function);
            message.line_files.push(file);
            message.line_numbers.push(line.line);
            message.line_starts.push(line.start_line);
        }
        number
    }

    fn text(&mut self, text: &str, message: &mut WindowMessage) -> u32 {
        let next = self.texts.len() as u32;
        let number = *self.texts.entry(self.key.hash_one(text)).or_insert(next);
        if number == next {
            message.texts += text;
            message.text_lengths.push(text.len() as u32);
        }
        number
    }
}

fn samples(profile: &Profile, places: &[u32], message: &mut WindowMessage) {
    let place = |sample: &Sample| places[sample.stack.0 as usize];
    let mut samples = Vec::from_iter(&profile.samples);
    samples.sort_unstable_by_key(|sample| (place(sample), sample.labels));
    let mut before = 0;
    for sample in samples {
        let nominal = sample.count.wrapping_mul(profile.header.period);
        message.sample_stacks.push(place(sample) - before);
        message.sample_sets.push(sample.labels.0);
        message.sample_counts.push(sample.count);
        (message.sample_surpluses).push(sample.value.wrapping_sub(nominal) as i64);
        before = place(sample);
    }
}
