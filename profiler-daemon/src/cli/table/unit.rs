//! The columns of an amount, in the unit of its event.

use std::io::{self, Write};

use super::cells::{bytes, kibibytes};
use crate::profile::Event;
use crate::server::wire::{Amount, Summary};

/// What stands beside a share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Cores,
    /// Time that need not be on a CPU, over the time sampled.
    Threads,
    Count,
    Bytes,
    /// The mean size over the time sampled.
    Resident,
    /// Time, in a file that does not say for how long it was sampled.
    Seconds,
    /// In a file that says nothing more.
    Samples,
}

impl Unit {
    pub fn of(summary: &Option<Summary>) -> Self {
        let Some(summary) = summary else {
            return Self::Cores;
        };
        let has_samples = summary.total.is_some_and(|total| total.samples > 0);
        match Event::named(&summary.event) {
            event if event == Event::samples() => Self::Samples,
            event if event.measures_memory() => Self::Bytes,
            event if event.is_resident() => Self::Resident,
            event if !event.measures_time() => Self::Count,
            _ if has_samples && summary.sampled_seconds == 0.0 => Self::Seconds,
            event if event.includes_waiting() => Self::Threads,
            _ => Self::Cores,
        }
    }

    pub fn is_time(self) -> bool {
        !matches!(self, Self::Count | Self::Bytes | Self::Resident)
    }

    /// What a value is, in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Bytes | Self::Resident => "size",
            _ => "time",
        }
    }

    /// The width of [`Self::columns`].
    pub fn width(self) -> usize {
        self.heading("").len()
    }

    /// What stands over [`Self::columns`].
    pub fn heading(self, share: &str) -> String {
        match self {
            Self::Cores => format!("{share:>7}    CORES"),
            Self::Threads => format!("{share:>7}  THREADS"),
            Self::Count => format!("{share:>7} {:>14}", "COUNT"),
            Self::Bytes => format!("{share:>7} {:>10}", "BYTES"),
            Self::Resident => format!("{share:>7} {:>10}", "RESIDENT"),
            Self::Seconds => format!("{share:>7}  SECONDS"),
            Self::Samples => format!("{share:>7}  SAMPLES"),
        }
    }

    /// Percent, and the unit's own figure.
    pub fn columns(self, amount: Option<Amount>) -> String {
        let amount = amount.unwrap_or_default();
        match self {
            Self::Cores | Self::Threads => format!("{:6.2}% {:8.3}", amount.percent, amount.cores),
            Self::Count => format!("{:6.2}% {:14}", amount.percent, amount.value),
            Self::Bytes => format!("{:6.2}% {:>10}", amount.percent, bytes(amount.value)),
            Self::Resident => format!(
                "{:6.2}% {:>10}",
                amount.percent,
                kibibytes(amount.per_second)
            ),
            Self::Seconds => format!("{:6.2}% {:8.3}", amount.percent, amount.value as f64 / 1e9),
            Self::Samples => format!("{:6.2}% {:8}", amount.percent, amount.value),
        }
    }

    /// The figure that does not depend on the length of a range.
    pub fn rate(self, amount: Option<Amount>) -> f64 {
        match self {
            Self::Cores | Self::Threads => amount.unwrap_or_default().cores,
            _ => amount.unwrap_or_default().per_second,
        }
    }

    /// The row for all that was left out, with `gap` spaces for the columns it has no figure in.
    pub fn remainder(
        self,
        omitted: u64,
        rest: Option<Amount>,
        gap: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match omitted {
            0 => Ok(()),
            _ => writeln!(out, "{}{:gap$}  ({omitted} more)", self.columns(rest), ""),
        }
    }
}
