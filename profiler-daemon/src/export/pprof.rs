//! pprof's format: a gzipped `perftools.profiles.Profile`.
//!
//! Ids run from 1 in table order, which some readers require. Samples are written in batches
//! ahead of the tables, since protobuf merges messages that follow one another.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;

use super::{Rounding, Sides, printable};
use crate::profile::{Frame, Header, Module, Profile};
use crate::query::{Names, Tally};

pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/perftools.profiles.rs"));
}

/// Frames hold offsets, not addresses, so each file is given a made-up mapping of this size, from
/// offset 0. pprof merges the mappings of two profiles only if their sizes agree.
const MAPPING_SIZE: u64 = 1 << 40;
const SAMPLES_PER_BATCH: usize = 256;

pub fn write(Sides { profile, base }: Sides, out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::new(3));
    let mut tables = Tables::default();
    tables.text("");
    if let Some(module) = main_program(profile) {
        tables.mapping(module);
    }
    tables.write_samples(profile, None, &mut out)?;
    if let Some((base, scale)) = base {
        tables.write_samples(base, Some(scale), &mut out)?;
    }
    out.write_all(&tables.finish(&profile.header).encode_to_vec())?;
    out.finish().map(drop)
}

/// The executable with the most samples or, where labels do not name one, the first file.
fn main_program(profile: &Profile) -> Option<&Module> {
    let mut by_exe = HashMap::<&str, Tally>::new();
    for sample in &profile.samples {
        let exe = profile.labels(sample.labels).get("exe");
        *by_exe.entry(exe).or_default() += sample.into();
    }
    let modules = profile.frames.iter().filter_map(|f| f.module.as_deref());
    modules.rev().max_by_key(|module| {
        let value = by_exe.get(&*module.path).map(|tally| tally.value);
        (
            value,
            !module.path.starts_with('['),
            !module.build_id.is_empty(),
        )
    })
}

#[derive(Default)]
struct Tables<'a> {
    strings: Names,
    mappings: IndexMap<&'a Module, wire::Mapping>,
    /// A name and a source file.
    functions: IndexSet<(i64, i64)>,
    locations: IndexMap<&'a Frame, wire::Location>,
}

impl<'a> Tables<'a> {
    /// With a scale, the samples are a base: negative, and labelled as `pprof -diff_base` labels
    /// them, so that pprof gives percentages of the base.
    fn write_samples(
        &mut self,
        profile: &'a Profile,
        base_scale: Option<f64>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let locations: Vec<_> = profile.frames.iter().map(|f| self.location(f)).collect();
        let base_label = base_scale.map(|_| self.label("pprof::base", "true"));
        // All are strings: pprof drops a numeric label whose value is 0, such as root's uid.
        let labels: Vec<Vec<_>> = (profile.labels.iter())
            .map(|labels| {
                let own = labels.iter().map(|(key, value)| self.label(key, value));
                own.chain(base_label).collect()
            })
            .collect();
        let mut roundings = [Rounding::default(), Rounding::default()];
        for batch in profile.samples.chunks(SAMPLES_PER_BATCH) {
            let samples = batch.iter().map(|sample| {
                let leaf_first = profile.stacks[sample.stack.0 as usize].iter().rev();
                let values = [sample.count, sample.value].into_iter().zip(&mut roundings);
                let values = values.map(|(value, rounding)| match base_scale {
                    None => signed(value),
                    Some(scale) => -signed(rounding.next(value as f64 * scale)),
                });
                wire::Sample {
                    location_id: leaf_first.map(|id| locations[id.0 as usize]).collect(),
                    value: values.collect(),
                    label: labels[sample.labels.0 as usize].clone(),
                }
            });
            let batch = wire::Profile {
                sample: samples.collect(),
                ..Default::default()
            };
            out.write_all(&batch.encode_to_vec())?;
        }
        Ok(())
    }

    fn text(&mut self, text: &str) -> i64 {
        self.strings.id(&printable(text)).into()
    }

    fn label(&mut self, key: &str, value: &str) -> wire::Label {
        wire::Label {
            key: self.text(key),
            str: self.text(value),
        }
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> wire::ValueType {
        wire::ValueType {
            r#type: self.text(name),
            unit: self.text(unit),
        }
    }

    fn mapping(&mut self, module: &'a Module) -> &mut wire::Mapping {
        let id = self.mappings.len() as u64 + 1;
        let new = wire::Mapping {
            id,
            memory_start: id.saturating_mul(MAPPING_SIZE),
            memory_limit: (id + 1).saturating_mul(MAPPING_SIZE),
            filename: self.text(&module.path),
            build_id: self.text(&module.build_id),
            // Or pprof would look for the file, and name our frames again.
            has_functions: true,
            ..Default::default()
        };
        self.mappings.entry(module).or_insert(new)
    }

    fn location(&mut self, frame: &'a Arc<Frame>) -> u64 {
        if let Some(known) = self.locations.get(&**frame) {
            return known.id;
        }
        let id = self.locations.len() as u64 + 1;
        let mut location = wire::Location {
            id,
            ..Default::default()
        };
        for line in frame.lines.iter().rev() {
            let function = (self.text(&line.function), self.text(&line.file));
            location.line.push(wire::Line {
                function_id: self.functions.insert_full(function).0 as u64 + 1,
                line: line.line.into(),
            });
        }
        if let Some(module) = &frame.module {
            let mapping = self.mapping(module);
            mapping.has_filenames |= frame.lines.iter().any(|line| !line.file.is_empty());
            mapping.has_line_numbers |= frame.lines.iter().any(|line| line.line > 0);
            mapping.has_inline_frames |= frame.lines.len() > 1;
            location.mapping_id = mapping.id;
            if frame.offset < MAPPING_SIZE {
                location.address = mapping.memory_start.saturating_add(frame.offset);
            }
        }
        self.locations.insert(frame, location);
        id
    }

    fn finish(mut self, header: &Header) -> wire::Profile {
        let counted = self.value_type(("samples", "count"));
        let measured = self.value_type(header.event.value_type());
        // No function has a system name: pprof would take it as leave to shorten the name, and
        // would cut `<T as Trait>::f` down to `::f`.
        let function = |(id, (name, filename))| wire::Function { id, name, filename };
        wire::Profile {
            // pprof shows the last type unless told otherwise.
            sample_type: vec![counted, measured],
            period_type: Some(measured),
            period: signed(header.period),
            time_nanos: header.start.as_nanosecond().try_into().unwrap_or_default(),
            duration_nanos: header.duration.as_nanos().try_into().unwrap_or(i64::MAX),
            mapping: self.mappings.into_values().collect(),
            location: self.locations.into_values().collect(),
            function: (1..).zip(self.functions).map(function).collect(),
            string_table: self.strings.iter().map(str::to_owned).collect(),
            ..Default::default()
        }
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
