//! The server's side: a body becomes windows. Nothing in it is trusted.
//!
//! Every number is checked before it is used as an index, and all that a number stands for is
//! counted against one limit before it is built.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use prost::Message;
use rustc_hash::FxHashMap;

use super::dictionaries::{Dictionary, Shared, bytes_of};
use super::{BadPush, KINDS, MAX_CLOCK_ERROR, MAX_INFLATED_BYTES, MAX_WINDOWS, WindowMessage};
use crate::fleet::push::StoredWindow;
use crate::history::WindowPosition;
use crate::profile::{
    Event, Frame, FrameId, Header, Labels, LabelsId, Ledger, Line, Module, Profile, Sample, StackId,
};
use crate::query::Weight;

type Result<T> = std::result::Result<T, BadPush>;

/// What a push may come to once each window spells out its frames, and each sample its stack and labels.
const MAX_SPELLED_BYTES: usize = 256 << 20;
const MAX_HEADER_BYTES: usize = 8 << 10;
const MAX_DURATION: Duration = Duration::from_hours(24 * 366);
/// Above what a window can really have, and far enough below 64 bits that no sum over it overflows.
const MAX_COUNT: u64 = 1 << 40;
const MAX_VALUE: u64 = 1 << 59;
/// What a set of labels, one of its pairs, a stack and a sample each take at the least.
const ENTRY_BYTES: usize = 32;

const SHORT: BadPush = BadPush::Malformed("a list ends early");
const DANGLING: BadPush = BadPush::Malformed("a number points outside its list");
const ABSURD: BadPush = BadPush::Malformed("a count, value or time is out of range");

pub struct Decoder<'a> {
    node: Arc<str>,
    dictionary: &'a mut Dictionary,
    shared: &'a mut Shared,
    spelled_bytes: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(node: &str, dictionary: &'a mut Dictionary, shared: &'a mut Shared) -> Self {
        Self {
            node: node.into(),
            dictionary,
            shared,
            spelled_bytes: 0,
        }
    }

    /// After an error, the dictionary cannot go on.
    pub fn decode(mut self, body: &[u8]) -> Result<Vec<StoredWindow>> {
        let messages = inflate(body)?;
        let (mut rest, mut windows) = (&messages[..], Vec::new());
        while !rest.is_empty() {
            if windows.len() == MAX_WINDOWS {
                return Err(BadPush::TooLarge("it has over 90 windows"));
            }
            let message = WindowMessage::decode_length_delimited(&mut rest);
            let message = message.map_err(|_| BadPush::Malformed("a window is not protobuf"))?;
            windows.push(self.window(&message)?);
        }
        Ok(windows)
    }

    fn window(&mut self, message: &WindowMessage) -> Result<StoredWindow> {
        let mut profile = Profile {
            header: header(message)?,
            ..Profile::default()
        };
        let (texts, frames) = (message.text_lengths.len(), message.frame_kinds.len());
        self.spell(ENTRY_BYTES * (2 * texts + 4 * frames))?;
        self.dictionary.reserve(texts, frames);
        self.add_texts(message)?;
        self.add_frames(message)?;
        profile.labels = self.labels(message)?;
        self.stacks(message, &mut profile)?;
        self.samples(message, &mut profile)?;
        let position = WindowPosition {
            partition: message.partition,
            number: message.number,
        };
        Ok(StoredWindow { position, profile })
    }

    fn spell(&mut self, bytes: usize) -> Result<()> {
        self.spelled_bytes = self.spelled_bytes.saturating_add(bytes);
        match self.spelled_bytes <= MAX_SPELLED_BYTES {
            true => Ok(()),
            false => Err(BadPush::TooLarge("it spells out to over 256 MiB")),
        }
    }

    fn text(&mut self, number: u32) -> Result<Arc<str>> {
        let text = self.dictionary.texts.get(number as usize);
        let text = text.ok_or(DANGLING)?.clone();
        self.spell(ENTRY_BYTES + text.len())?;
        Ok(text)
    }

    fn add_texts(&mut self, message: &WindowMessage) -> Result<()> {
        let mut rest = &*message.texts;
        for &length in &message.text_lengths {
            let text;
            (text, rest) = rest.split_at_checked(length as usize).ok_or(SHORT)?;
            self.dictionary.texts.push(self.shared.text(text));
        }
        Ok(())
    }

    fn add_frames(&mut self, message: &WindowMessage) -> Result<()> {
        let mut offsets = List(&message.frame_offsets);
        let [
            mut modules,
            mut depths,
            mut functions,
            mut files,
            mut numbers,
            mut starts,
        ] = [
            &message.frame_modules,
            &message.frame_lines,
            &message.line_functions,
            &message.line_files,
            &message.line_numbers,
            &message.line_starts,
        ]
        .map(|list| List(list));
        for &kind in &message.frame_kinds {
            let mut module = None;
            if let Some(path) = modules.next()?.checked_sub(1) {
                let (path, build_id) = (self.text(path)?, self.text(modules.next()?)?);
                module = Some(self.shared.module(Module { path, build_id }));
            }
            let line = |_| {
                Ok(Line {
                    function: self.text(functions.next()?)?,
                    file: self.text(files.next()?)?,
                    line: numbers.next()?,
                    start_line: starts.next()?,
                })
            };
            let lines: Box<[_]> = (0..depths.next()?).map(line).collect::<Result<_>>()?;
            if lines.is_empty() {
                return Err(BadPush::Malformed("a frame has no function"));
            }
            let frame = Frame {
                kind: *KINDS.get(kind as usize).ok_or(DANGLING)?,
                module,
                offset: offsets.next()?,
                lines,
            };
            self.dictionary.frames.push(self.shared.frame(frame));
        }
        Ok(())
    }

    fn labels(&mut self, message: &WindowMessage) -> Result<Vec<Labels>> {
        let (mut texts, key) = (List(&message.pair_texts), Arc::<str>::from("node"));
        let set = |&pairs: &u32| {
            self.spell(2 * ENTRY_BYTES + self.node.len())?;
            // The first pair with a key wins, so no sample can pass for another node's.
            let node = Ok((key.clone(), self.node.clone()));
            let pair = |_| Ok((self.text(texts.next()?)?, self.text(texts.next()?)?));
            [node].into_iter().chain((0..pairs).map(pair)).collect()
        };
        message.set_pairs.iter().map(set).collect()
    }

    fn stacks(&mut self, message: &WindowMessage, profile: &mut Profile) -> Result<()> {
        let (mut added, mut codes) = (List(&message.stack_added), List(&message.stack_frames));
        let (mut ids, mut numbers) = (FxHashMap::<u32, FrameId>::default(), Vec::<u32>::new());
        let mut stack = Vec::<FrameId>::new();
        for &shared in &message.stack_shared {
            let added = added.next()?;
            if shared as usize > stack.len() {
                return Err(DANGLING);
            }
            self.spell(ENTRY_BYTES + 8 * (shared as usize + added as usize))?;
            stack.truncate(shared as usize);
            for _ in 0..added {
                let after_caller = || Some(numbers[stack.last()?.0 as usize] + 1);
                let number = codes.next()?.checked_sub(1).or_else(after_caller);
                let number = number.ok_or(DANGLING)?;
                let next = FrameId(numbers.len() as u32);
                let id = *ids.entry(number).or_insert(next);
                if id == next {
                    let frame = self.dictionary.frames.get(number as usize);
                    let frame = frame.ok_or(DANGLING)?.clone();
                    self.spell(bytes_of(&frame))?;
                    profile.frames.push(frame);
                    numbers.push(number);
                }
                stack.push(id);
            }
            profile.stacks.push(stack[..].into());
        }
        Ok(())
    }

    fn samples(&mut self, message: &WindowMessage, profile: &mut Profile) -> Result<()> {
        let (mut sets, mut counts) = (List(&message.sample_sets), List(&message.sample_counts));
        let mut surpluses = List(&message.sample_surpluses);
        let (mut stack, mut total) = (0_u32, Weight::default());
        let pairs = |labels: &Labels| -> usize {
            labels
                .iter()
                .map(|(key, value)| key.len() + value.len())
                .sum()
        };
        let set_bytes = Vec::from_iter(profile.labels.iter().map(pairs));
        for &step in &message.sample_stacks {
            stack = stack.saturating_add(step);
            let (set, count) = (sets.next()?, counts.next()?);
            let frames = profile.stacks.get(stack as usize).ok_or(DANGLING)?;
            let labels = set_bytes.get(set as usize).ok_or(DANGLING)?;
            self.spell(2 * ENTRY_BYTES + message.event.len() + labels + 8 * frames.len())?;
            let nominal = count.wrapping_mul(message.period);
            let sample = Sample {
                stack: StackId(stack),
                labels: LabelsId(set),
                count,
                value: nominal.wrapping_add_signed(surpluses.next()?),
            };
            total += Weight::from(&sample);
            profile.samples.push(sample);
        }
        (total.count <= MAX_COUNT && total.value <= MAX_VALUE)
            .then_some(())
            .ok_or(ABSURD)
    }
}

/// A body must say how large it becomes, so that one that inflates hugely costs nothing.
fn inflate(body: &[u8]) -> Result<Vec<u8>> {
    let not_zstd = BadPush::Malformed("it is not one zstd frame with its size");
    match zstd::zstd_safe::get_frame_content_size(body) {
        Ok(Some(size)) if size > MAX_INFLATED_BYTES as u64 => {
            Err(BadPush::TooLarge("it inflates to over 32 MiB"))
        }
        Ok(Some(size)) => zstd::bulk::decompress(body, size as usize).map_err(|_| not_zstd),
        _ => Err(not_zstd),
    }
}

fn header(message: &WindowMessage) -> Result<Header> {
    if message.event.is_empty() || message.event.len() + message.ledger.len() > MAX_HEADER_BYTES {
        return Err(BadPush::Malformed(
            "its event or ledger is empty or too long",
        ));
    }
    let ledger = serde_json::from_str::<Ledger>(&message.ledger);
    let ledger = ledger.map_err(|_| BadPush::Malformed("a ledger cannot be read"))?;
    let reasons = ledger.lost.values().chain(ledger.walks.cut.values());
    let duration = Duration::from_nanos(message.duration);
    let is_sound = (ledger.counts().iter().chain(reasons)).all(|&it| it <= MAX_COUNT)
        && ledger.lost_surplus == 0
        && duration <= MAX_DURATION
        && message.period.saturating_mul(ledger.total_lost().max(1)) <= MAX_VALUE;
    if !is_sound {
        return Err(ABSURD);
    }
    let start = Timestamp::from_nanosecond(message.start.into()).map_err(|_| ABSURD)?;
    if start > Timestamp::now() + MAX_CLOCK_ERROR {
        return Err(BadPush::FromTheFuture);
    }
    Ok(Header {
        event: Event::named(&message.event),
        period: message.period,
        start,
        duration,
        ledger,
        thinning: 0,
    })
}

/// What is left to read of a list.
struct List<'a, T>(&'a [T]);

impl<T: Copy> List<'_, T> {
    fn next(&mut self) -> Result<T> {
        self.0.split_off_first().copied().ok_or(SHORT)
    }
}
