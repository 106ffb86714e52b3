//! pprof's format. One of its columns becomes the values of a profile.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::{Imported, is_marker};
use crate::export::{STRIPPED, pprof_wire as wire};
use crate::profile::{Event, Frame, FrameKind, Header, Labels, Line, Module, Profile, Sample};

const DAMAGED: &str = "it is not a whole pprof file";
/// Samples, locations, functions and strings together. One takes 2 bytes in a file, and 70 decoded.
const MAX_ENTRIES: usize = 10_000_000;
/// What samples and locations hold. A label or a line takes 2 bytes in a file, and 32 decoded.
const MAX_LABELS_AND_LINES: usize = 40_000_000;
/// Above all, the frames of all stacks. One takes 1 byte in a file, and 8 decoded.
const MAX_NUMBERS: usize = 200_000_000;

fn check_entries(bytes: &[u8]) -> Result<()> {
    const SAMPLE: u32 = 2;
    const LOCATION: u32 = 4;
    const COMMENTS: u32 = 13;
    const LABEL_OF_SAMPLE: u32 = 3;
    const LINE_OF_LOCATION: u32 = 4;
    let (mut entries, mut labels_and_lines, mut numbers) = (0, 0, 0);
    let numbers_in = |packed: &[u8]| packed.iter().filter(|&&byte| byte < 0x80).count().max(1);
    each_field(bytes, |tag, body| {
        entries += if tag == COMMENTS { numbers_in(body) } else { 1 };
        if [SAMPLE, LOCATION].contains(&tag) {
            each_field(body, |inner, body| {
                match (tag, inner) {
                    (SAMPLE, LABEL_OF_SAMPLE) | (LOCATION, LINE_OF_LOCATION) => {
                        labels_and_lines += 1
                    }
                    _ => numbers += numbers_in(body),
                }
                Ok(())
            })?;
        }
        for (count, limit, what) in [
            (
                entries,
                MAX_ENTRIES,
                "samples, locations, functions and strings",
            ),
            (labels_and_lines, MAX_LABELS_AND_LINES, "labels and lines"),
            (numbers, MAX_NUMBERS, "frames and values"),
        ] {
            ensure!(
                count <= limit,
                "it is over the limit of {} million {what}",
                limit / 1_000_000
            );
        }
        Ok(())
    })
}

/// Visits the tag and the bytes of each field. A single number has no bytes.
fn each_field(mut bytes: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let (tag, kind) = decode_key(&mut bytes).context(DAMAGED)?;
        let mut field = bytes;
        skip_field(kind, tag, &mut bytes, DecodeContext::default()).context(DAMAGED)?;
        let length = match kind {
            WireType::LengthDelimited => decode_varint(&mut field).context(DAMAGED)?,
            _ => 0,
        };
        visit(tag, &field[..length as usize])?;
    }
    Ok(())
}

pub fn parse(bytes: &[u8], event: Option<&str>) -> Result<Profile> {
    check_entries(bytes)?;
    let file = wire::Profile::decode(bytes).context(DAMAGED)?;
    let tables = Tables::new(&file);
    let column = tables.column(event)?;
    let mut profile = Imported::default();
    let mut frames = HashMap::new();
    for location in &file.location {
        let frame = Arc::new(tables.frame(location)?);
        frames.insert(location.id, profile.builder.frame(frame));
    }
    let (mut stack, mut sets) = (Vec::new(), HashMap::new());
    for sample in &file.sample {
        stack.clear();
        for id in sample.location_id.iter().rev() {
            stack.push(*frames.get(id).ok_or_else(|| missing("location"))?);
        }
        let labels = match sets.get(&sample.label[..]) {
            Some(&known) => known,
            None => {
                let new = profile.builder.labels(tables.labels(&sample.label)?);
                *sets.entry(&sample.label[..]).or_insert(new)
            }
        };
        let (count, value) = column.read(sample)?;
        let stack = profile.builder.stack(&stack);
        profile.add(Sample {
            stack,
            labels,
            count,
            value,
        })?;
    }
    Ok(profile.finish(Header {
        event: column.event,
        period: column.period,
        start: Timestamp::from_nanosecond(file.time_nanos.into())?,
        duration: Duration::from_nanos(file.duration_nanos.max(0) as u64),
        ..Header::default()
    }))
}

fn missing(what: &str) -> anyhow::Error {
    anyhow!("{DAMAGED}: it points to a {what} that it lacks")
}

/// Where a sample has its weight.
struct Column {
    event: Event,
    values: usize,
    counts: Option<usize>,
    period: u64,
}

impl Column {
    /// A file that does not count its samples has them counted by its period, if it has one.
    fn read(&self, sample: &wire::Sample) -> Result<(u64, u64)> {
        let read = |at: usize| {
            let value = *sample.value.get(at).ok_or_else(|| missing("value"))?;
            let value = u64::try_from(value).ok();
            value.context("it has negative values, so it is a comparison; give one of its sides")
        };
        let value = read(self.values)?;
        let count = match self.counts {
            Some(at) => read(at)?,
            None => value.checked_div(self.period).unwrap_or(0),
        };
        Ok((if value > 0 { count.max(1) } else { 0 }, value))
    }
}

struct Tables<'a> {
    file: &'a wire::Profile,
    texts: Vec<Arc<str>>,
    mappings: HashMap<u64, &'a wire::Mapping>,
    functions: HashMap<u64, &'a wire::Function>,
    kernel_mappings: HashSet<u64>,
}

impl<'a> Tables<'a> {
    fn new(file: &'a wire::Profile) -> Self {
        let mut tables = Self {
            file,
            texts: file.string_table.iter().map(|it| (&**it).into()).collect(),
            mappings: file.mapping.iter().map(|it| (it.id, it)).collect(),
            functions: file.function.iter().map(|it| (it.id, it)).collect(),
            kernel_mappings: HashSet::new(),
        };
        tables.kernel_mappings = tables.find_kernel_mappings();
        tables
    }

    /// A module of the kernel has a name in brackets, as `[vdso]` has, but the kernel calls it.
    fn find_kernel_mappings(&self) -> HashSet<u64> {
        let named = |start: &str| {
            let has_name = |it: &&wire::Mapping| {
                (self.text(it.filename)).is_ok_and(|name| name.starts_with(start))
            };
            HashSet::<u64>::from_iter(self.file.mapping.iter().filter(has_name).map(|it| it.id))
        };
        let (kernel, bracketed) = (named("[kernel"), named("["));
        let locations = self.file.location.iter();
        let mappings = HashMap::<_, _>::from_iter(locations.map(|it| (it.id, it.mapping_id)));
        let called = self.file.sample.iter().flat_map(|sample| {
            let stack = sample.location_id.iter().rev();
            let stack = stack.filter_map(|id| mappings.get(id).copied());
            stack.skip_while(|id| !kernel.contains(id))
        });
        called.filter(|id| bracketed.contains(id)).collect()
    }

    fn text(&self, index: i64) -> Result<&Arc<str>> {
        (self.texts.get(index as usize)).ok_or_else(|| missing("string"))
    }

    /// Without an event, the one that pprof would show.
    fn column(&self, wanted: Option<&str>) -> Result<Column> {
        let (file, types) = (self.file, &self.file.sample_type);
        let event = |it: &wire::ValueType| {
            anyhow::Ok(Event::of_value_type(
                self.text(it.r#type)?,
                self.text(it.unit)?,
            ))
        };
        let events = types.iter().map(event).collect::<Result<Vec<_>>>()?;
        ensure!(!events.is_empty(), "{DAMAGED}: it has no column of values");
        let values = match wanted {
            Some(wanted) => {
                let is_wanted = |it: &Event| it.name() == wanted || it.value_type().0 == wanted;
                events.iter().position(is_wanted).with_context(|| {
                    let names = Vec::from_iter(events.iter().map(Event::name)).join(", ");
                    format!("it has no event {wanted:?}; it has {names}")
                })?
            }
            None => {
                let is_default = |it: &wire::ValueType| it.r#type == file.default_sample_type;
                types.iter().position(is_default).unwrap_or(types.len() - 1)
            }
        };
        let period = match events[values] == Event::samples() {
            true => 1,
            false if file.period_type == Some(types[values]) => file.period.max(0) as u64,
            false => 0,
        };
        Ok(Column {
            event: events[values].clone(),
            values,
            counts: events.iter().position(|it| *it == Event::samples()),
            period,
        })
    }

    fn labels(&self, labels: &[wire::Label]) -> Result<Labels> {
        let pair = |label: &wire::Label| {
            let value = match label.str {
                0 => label.num.to_string().into(),
                text => self.text(text)?.clone(),
            };
            Ok((self.text(label.key)?.clone(), value))
        };
        labels.iter().map(pair).collect()
    }

    fn frame(&self, location: &wire::Location) -> Result<Frame> {
        let (mut module, mut offset) = (None, 0);
        if location.mapping_id != 0 {
            let mapping = self.mappings.get(&location.mapping_id);
            let mapping = mapping.ok_or_else(|| missing("mapping"))?;
            let path = self.text(mapping.filename)?;
            module = Some(Arc::new(Module {
                path: path.strip_prefix(STRIPPED).unwrap_or(path).into(),
                build_id: self.text(mapping.build_id)?.clone(),
            }));
            let within = location.address.saturating_sub(mapping.memory_start);
            offset = within.saturating_add(mapping.file_offset);
        }
        let lines = location.line.iter().rev().map(|line| self.line(line));
        let mut lines = lines.collect::<Result<Vec<_>>>()?;
        lines.retain(|line| !line.function.is_empty());
        if lines.is_empty() {
            lines.push(Line::function(match &module {
                Some(module) => format!("{}+{offset:#x}", module.base_name()),
                None => format!("{:#x}", location.address),
            }));
        }
        let kind = match &module {
            None if is_marker(&lines[0].function) => FrameKind::Marker,
            _ if self.kernel_mappings.contains(&location.mapping_id) => FrameKind::Kernel,
            _ => FrameKind::User,
        };
        Ok(Frame {
            kind,
            module,
            offset,
            lines: lines.into(),
        })
    }

    fn line(&self, line: &wire::Line) -> Result<Line> {
        let function = self.functions.get(&line.function_id);
        let function = function.ok_or_else(|| missing("function"))?;
        Ok(Line {
            function: self.text(function.name)?.clone(),
            file: self.text(function.filename)?.clone(),
            line: line.line.try_into().unwrap_or(0),
            start_line: function.start_line.try_into().unwrap_or(0),
        })
    }
}
