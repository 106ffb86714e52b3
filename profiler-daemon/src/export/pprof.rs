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

use super::rounding::Rounding;
use super::sides::Sides;
use crate::profile::printable;
use crate::profile::{Event, Frame, Header, Module, OBJECTS, Profile};
use crate::query::{NameTable, Weight};

pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/perftools.profiles.rs"));
}

/// Frames hold offsets, not addresses, so each file is given a made-up mapping of this size, from
/// offset 0. pprof merges the mappings of two profiles only if their sizes agree.
const MAPPING_SIZE: u64 = 1 << 40;
/// Goes before the path of a file that pprof is to name. If pprof could open the stripped file,
/// it would merge all of its functions into one. It finds a copy by base name or build id.
pub const STRIPPED: &str = "[stripped]";
const SAMPLES_PER_BATCH: usize = 256;

pub fn write(sides: Sides, out: &mut dyn Write) -> io::Result<()> {
    let (profile, base, notes) = (sides.profile, sides.base, sides.notes);
    // The first column is called `samples` too, and no two may have one name.
    let event = &profile.header.event;
    let types = Vec::from_iter((*event != Event::samples()).then(|| event.value_type()));
    let base = base.map(|(base, scale)| SampleRows {
        base_scale: Some(scale),
        ..SampleRows::of(base, types.len())
    });
    let rows: Vec<_> = [SampleRows::of(profile, types.len())]
        .into_iter()
        .chain(base)
        .collect();
    write_rows(PprofTables::for_pprof(), &rows, &types, notes, out)
}

/// For a backend: with another name for the event's values, and with every frame's name final.
pub fn write_as(profile: &Profile, name: &str, out: &mut dyn Write) -> io::Result<()> {
    let types = [(name, profile.header.event.unit())];
    write_rows(
        PprofTables::default(),
        &[SampleRows::of(profile, 1)],
        &types,
        &[],
        out,
    )
}

/// Gives each profile a column. Takes at least one source.
pub fn write_all(profiles: &[Profile], out: &mut dyn Write) -> io::Result<()> {
    let sources: Vec<_> = profiles.iter().filter(|p| p.is_source()).collect();
    let (mut rows, mut types) = (Vec::new(), Vec::new());
    for source in &sources {
        let event = &source.header.event;
        types.push(event.value_type());
        let mut own = SampleRows::of(source, types.len());
        own.event = (sources.len() > 1).then(|| event.name());
        rows.push(own);
        let counters = source
            .counters(profiles)
            .filter(|(name, _)| Some(*name) != event.own_counter());
        for counter in counters {
            add_counter(counter, (source, sources.len()), &mut rows, &mut types);
        }
    }
    // Last, so that the columns which were asked for are in the order of the flags.
    for source in &sources {
        let own = source.header.event.own_counter();
        for counter in source
            .counters(profiles)
            .filter(|(name, _)| Some(*name) == own)
        {
            add_counter(counter, (source, sources.len()), &mut rows, &mut types);
        }
    }
    write_rows(PprofTables::for_pprof(), &rows, &types, &[], out)
}

/// For one of so many sources, whose own rows are there already.
fn add_counter<'a>(
    (name, counter): (&'a str, &'a Profile),
    (source, sources): (&Profile, usize),
    rows: &mut Vec<SampleRows<'a>>,
    types: &mut Vec<(&'a str, &'static str)>,
) {
    let Some(own) = rows.iter_mut().find(|it| std::ptr::eq(it.profile, source)) else {
        return;
    };
    let (is_clear, full) = (
        sources == 1 && name != source.header.event.name(),
        &counter.header.event,
    );
    let (usual, unit) = full.value_type();
    types.push((
        if is_clear && name != OBJECTS {
            name
        } else {
            usual
        },
        unit,
    ));
    if has_same_rows(source, counter) {
        own.columns.push((types.len(), counter));
    } else {
        let event = own.event;
        rows.push(SampleRows {
            event,
            is_counted: false,
            ..SampleRows::of(counter, types.len())
        });
    }
}

/// The samples of one profile. They have zeros in all other columns.
struct SampleRows<'a> {
    profile: &'a Profile,
    /// Where the values go of this profile, and of others with the same rows. Counts go in 0.
    columns: Vec<(usize, &'a Profile)>,
    /// False if these samples are counted in other rows.
    is_counted: bool,
    /// A label for the samples that do not name their event themselves.
    event: Option<&'a str>,
    /// With a scale, the samples are a base: negative, and labelled as `pprof -diff_base` labels
    /// them, so that pprof gives percentages of the base.
    base_scale: Option<f64>,
}

impl<'a> SampleRows<'a> {
    fn of(profile: &'a Profile, column: usize) -> Self {
        Self {
            profile,
            columns: vec![(column, profile)],
            is_counted: true,
            event: None,
            base_scale: None,
        }
    }
}

fn has_same_rows(a: &Profile, b: &Profile) -> bool {
    a.samples.len() == b.samples.len()
        && a.samples.iter().zip(&b.samples).all(|(x, y)| {
            a.labels(x.labels) == b.labels(y.labels) && a.stack(x.stack).eq(b.stack(y.stack))
        })
}

/// The first rows give the file its period and times, and the first type is shown by default.
fn write_rows<'a>(
    mut tables: PprofTables<'a>,
    rows: &[SampleRows<'a>],
    types: &[(&str, &str)],
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::new(3));
    tables.text("");
    if let Some(module) = main_program(rows[0].profile) {
        tables.mapping(module);
    }
    for rows in rows {
        tables.write_samples(rows, 1 + types.len(), &mut out)?;
    }
    let comment = notes.iter().map(|note| tables.text(note)).collect();
    let rest = wire::Profile {
        comment,
        ..tables.finish(&rows[0].profile.header, types)
    };
    out.write_all(&rest.encode_to_vec())?;
    out.finish().map(drop)
}

/// The executable with the most samples or, where labels do not name one, the first file.
fn main_program(profile: &Profile) -> Option<&Module> {
    let by_exe = Weight::by_label(profile, "exe");
    let modules = profile.frames.iter().filter_map(|f| f.module.as_deref());
    modules.rev().max_by_key(|module| {
        let value = by_exe.get(&*module.path).map(|weight| weight.value);
        let is_file = !module.path.starts_with('[');
        (value, is_file, !module.build_id.is_empty())
    })
}

#[derive(Default)]
struct PprofTables<'a> {
    /// Whether a mapping with unnamed functions says so, for pprof to look for their names.
    marks_stripped: bool,
    /// By mapping id: whether it has named frames, and whether it has unnamed ones.
    naming: HashMap<u64, (bool, bool)>,
    strings: NameTable,
    mappings: IndexMap<&'a Module, wire::Mapping>,
    /// A name, a source file and a start line.
    functions: IndexSet<(i64, i64, u32)>,
    locations: IndexMap<&'a Frame, wire::Location>,
}

impl<'a> PprofTables<'a> {
    fn for_pprof() -> Self {
        Self {
            marks_stripped: true,
            ..Self::default()
        }
    }

    fn write_samples(
        &mut self,
        rows: &SampleRows<'a>,
        width: usize,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let profile = rows.profile;
        let locations: Vec<_> = profile.frames.iter().map(|f| self.location(f)).collect();
        let base_label = rows.base_scale.map(|_| self.label("pprof::base", "true"));
        let event_label = rows.event.map(|event| self.label("event", event));
        // All are strings: pprof drops a numeric label whose value is 0, such as root's uid.
        let labels: Vec<Vec<_>> = (profile.labels.iter())
            .map(|labels| {
                let own = labels.iter().map(|(key, value)| self.label(key, value));
                let event = event_label.filter(|_| labels.get("event").is_empty());
                own.chain(event).chain(base_label).collect()
            })
            .collect();
        let mut roundings: Vec<_> = (0..width).map(|_| Rounding::default()).collect();
        let mut numbers = 0_usize..;
        for batch in profile.samples.chunks(SAMPLES_PER_BATCH) {
            let samples = batch.iter().zip(&mut numbers).map(|(sample, row)| {
                let leaf_first = profile.stacks[sample.stack.0 as usize].iter().rev();
                let mut values = vec![0; width];
                values[0] = if rows.is_counted { sample.count } else { 0 };
                for &(column, profile) in &rows.columns {
                    values[column] = profile.samples[row].value;
                }
                let values = values.into_iter().zip(&mut roundings);
                let values = values.map(|(value, rounding)| match rows.base_scale {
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
            num: 0,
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
            // Or pprof would look for the file, and name again the frames that have names.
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
            let (name, file) = (self.text(&line.function), self.text(&line.file));
            let function = (name, file, line.start_line);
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
            let (named, unnamed) = self.naming.entry(location.mapping_id).or_default();
            *named |= frame.unnamed().is_none();
            *unnamed |= frame.unnamed().is_some();
        }
        self.locations.insert(frame, location);
        id
    }

    /// Leaves it to pprof to name a stripped main program, and each library with no name at all.
    fn invite_naming(&mut self) {
        for (module, mapping) in &mut self.mappings {
            let (named, unnamed) = self.naming.get(&mapping.id).copied().unwrap_or_default();
            let is_stripped = unnamed && (mapping.id == 1 || !named) && !mapping.has_filenames;
            // Without a build id, pprof would take names from any file of that name.
            if is_stripped && !module.build_id.is_empty() && module.path.starts_with('/') {
                let path = format!("{STRIPPED}{}", printable(&module.path));
                (mapping.has_functions, mapping.filename) = (false, self.strings.id(&path).into());
            }
        }
    }

    fn finish(mut self, header: &Header, types: &[(&str, &str)]) -> wire::Profile {
        if self.marks_stripped {
            self.invite_naming();
        }
        let counted = self.value_type(("samples", "count"));
        let measured: Vec<_> = types.iter().map(|&kind| self.value_type(kind)).collect();
        // No function has a system name: pprof would take it as leave to shorten the name, and
        // would cut `<T as Trait>::f` down to `::f`.
        let function = |(id, (name, filename, start_line)): (_, (_, _, u32))| wire::Function {
            id,
            name,
            filename,
            start_line: start_line.into(),
        };
        wire::Profile {
            // pprof shows the last type unless told otherwise.
            default_sample_type: if types.len() > 1 {
                measured[0].r#type
            } else {
                0
            },
            period_type: Some(*measured.first().unwrap_or(&counted)),
            sample_type: [counted].into_iter().chain(measured).collect(),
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
