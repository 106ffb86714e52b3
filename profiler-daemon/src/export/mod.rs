//! Writes a profile in the formats that other tools read.
//!
//! Every format holds every sample, and no name or label, whatever is in it, can break one.

mod caption;
mod column;
mod flame;
mod folded;
mod html;
mod lines;
mod pprof;
mod rounding;
mod sides;
#[cfg(test)]
pub mod tests;

use std::io::{self, Write};
use std::path::Path;

use crate::budget::MemoryLimit;
use crate::profile::Profile;
use clap::ValueEnum;
use column::{Column, joined};

pub use html::{PageData, SERVED_PAGE};
pub use lines::Lines;
pub use pprof::{STRIPPED, wire as pprof_wire, write_as as write_pprof_as};
pub use sides::Sides;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Pprof,
    Folded,
    Svg,
    Html,
    /// Single samples, which only a capture has. [`Lines`] writes it.
    #[value(help = None)]
    Jsonl,
}

impl Format {
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Pprof => &[".pb.gz", ".pprof", ".pgo"],
            Self::Folded => &[".folded"],
            Self::Svg => &[".svg"],
            Self::Html => &[".html"],
            Self::Jsonl => &[".jsonl"],
        }
    }

    /// The format that a file's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let fits = |format: &Self| format.extensions().iter().any(|end| name.ends_with(end));
        Self::value_variants().iter().copied().find(fits)
    }

    /// Writes what a capture took: the profiles of its sources, then those of their counters.
    /// Only pprof has columns for all counters. It makes many small writes, so `out` should buffer.
    pub fn write_all(
        self,
        profiles: &[Profile],
        memory: MemoryLimit,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let sources: Vec<_> = profiles.iter().filter(|p| p.is_source()).collect();
        let drawn = || joined(&sources, |event| Column::drawn(event, &sources));
        let write = |profile: &Profile, out| self.write_sides(Sides::single(profile), memory, out);
        match (self, &sources[..]) {
            (_, []) => write(profiles.first().unwrap_or(&Profile::default()), out),
            (Self::Pprof, _) => pprof::write_all(profiles, out),
            (Self::Html, _) => html::write_all(&sources, profiles, out),
            (_, [source]) => write(source, out),
            (Self::Folded, _) => write(&joined(&sources, Column::of), out),
            (Self::Svg, _) => flame::write(Sides::single(&drawn()), &sources, memory, out),
            (Self::Jsonl, _) => write(&drawn(), out),
        }
    }

    /// Writes an answer, which may be a comparison.
    pub fn write_sides(
        self,
        sides: Sides,
        memory: MemoryLimit,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Pprof => pprof::write(sides, out),
            Self::Folded => sides.in_one_column(|counted| folded::write(counted, out)),
            Self::Svg => {
                sides.in_one_column(|counted| flame::write(counted, &[sides.profile], memory, out))
            }
            Self::Html => html::write(sides, out),
            Self::Jsonl => Err(io::Error::other("a profile has sums, not single samples")),
        }
    }
}
