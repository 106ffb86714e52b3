//! The samples that go into an exported file: a selection, and perhaps its base. Everything here
//! blocks.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::answer::{self, Selected};
use super::memory;
use super::view::Profiles;
use super::wire::{self, DiffOptions};
use crate::budget::MemoryLimit;
use crate::export::{Format, Sides};
use crate::profile::Profile;
use crate::query::{Detail, Measure, Query};

pub struct FileSamples {
    pub own: Selected,
    /// With the factor that makes its values comparable.
    pub base: Option<(Selected, f64)>,
    /// The numbers of waits in the selection, where they were asked for.
    pub waits: Option<Profile>,
    /// A sentence for each side, with its range and filters.
    statements: Vec<String>,
}

/// What a format needs, together with a comparison by a label or else of functions.
pub fn detail_of(format: Option<Format>, by: Option<&str>) -> Detail {
    match (format, by) {
        (Some(Format::Pprof | Format::Html | Format::Jsonl), _) => Detail::FULL,
        (Some(_), _) => Detail::functions_and(&[&["comm"], by.as_slice()].concat()),
        (None, Some(key)) => Detail::labels(crate::query::Keys::only(&[key])),
        (None, None) => Detail::functions_and(&[]),
    }
}

impl FileSamples {
    /// A side with a `name` is stated by that, and not by its range.
    pub fn single(
        (profiles, query): (&Profiles, &Query),
        name: Option<String>,
        detail: Detail,
    ) -> Result<Self> {
        let mut own = answer::select(profiles, query, detail)?;
        (own.summary.notes).extend(memory::notes_if_asked(profiles, query)?);
        Ok(Self {
            statements: vec![state("Selection", name, query, &own)],
            own,
            base: None,
            waits: None,
        })
    }

    /// Takes the selection, and then the base.
    pub fn compared(
        sides: [(&Profiles, &Query); 2],
        [name, base_name]: [Option<String>; 2],
        measure: Measure,
        detail: Detail,
    ) -> Result<Self> {
        let [mut own, mut base] = answer::select_pair(sides, detail)?;
        if base.profile.samples.is_empty() {
            let notes = base.summary.notes.iter();
            (own.summary.notes).extend(notes.map(|note| format!("In the base: {note}")));
        }
        if measure == Measure::Work {
            // The page compares rates, which are then in proportion to the values.
            let duration = base.profile.header.duration.max(Duration::from_secs(1));
            (own.profile.header.duration, base.profile.header.duration) = (duration, duration);
        }
        let statements = vec![
            state("Selection", name, sides[0].1, &own),
            state("Base", base_name, sides[1].1, &base),
        ];
        let scale = measure.scale(&own.profile, &base.profile);
        Ok(Self {
            own,
            base: Some((base, scale)),
            waits: None,
            statements,
        })
    }

    /// The selection, and then any base.
    pub fn sides(&self) -> impl Iterator<Item = &Selected> {
        std::iter::once(&self.own).chain(self.base.as_ref().map(|(base, _)| base))
    }

    pub fn diff(&self, options: &DiffOptions) -> Option<wire::DiffResponse> {
        (self.base.as_ref()).map(|(base, _)| options.answer(&self.own, base))
    }

    pub fn write(
        &self,
        format: Format,
        memory: MemoryLimit,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let sides = Sides {
            profile: &self.own.profile,
            base: (self.base.as_ref()).map(|(base, scale)| (&base.profile, *scale)),
            notes: &[&self.statements[..], &self.own.summary.notes].concat(),
            waits: self.waits.as_ref(),
        };
        format.write_sides(sides, memory, out)
    }
}

fn state(side: &str, name: Option<String>, query: &Query, found: &Selected) -> String {
    let Range { start, end } = found.summary.range;
    let name = name.unwrap_or_else(|| format!("{start:.0} to {end:.0}"));
    format!("{side}: {name}, {}", query.filters())
}
