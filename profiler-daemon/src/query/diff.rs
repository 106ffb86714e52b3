//! How self time changed between two profiles, and whether sampling alone could explain it.
//!
//! Each side is divided by its own total or its own time, so neither the length of a range nor
//! the sampling rate shows as a change.

use super::amount::{Amount, Weight, Whole, ratio};
use super::functions::sum_functions;
use super::names::Names;
use super::ranking::{Limit, shorten};
use crate::profile::Profile;

/// Hundreds of functions are compared at once. At the usual two standard errors, one in twenty
/// would seem to have changed by chance; at three, one in 370.
const STANDARD_ERRORS: f64 = 3.0;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Shares of the total, in percent.
    Share,
    /// Or, for an event that counts, its count a second.
    Cores,
}

impl Measure {
    /// What the base's values must be multiplied by to stand beside the profile's.
    pub fn scale(self, profile: &Profile, base: &Profile) -> f64 {
        match [profile, base].map(|side| self.divisor(Whole::of(side))) {
            [own, base] if own > 0.0 && base > 0.0 => own / base,
            _ => 1.0,
        }
    }

    fn divisor(self, whole: Whole) -> f64 {
        match self {
            Self::Share => whole.total.value as f64,
            Self::Cores if whole.is_time => whole.duration.as_nanos() as f64,
            Self::Cores => whole.duration.as_secs_f64(),
        }
    }

    fn of(self, amount: Amount, whole: Whole) -> f64 {
        match self {
            Self::Share => amount.percent,
            Self::Cores if whole.is_time => amount.cores,
            Self::Cores => amount.per_second,
        }
    }

    /// Supposes that nothing changed, so that both sides drew from one pooled rate. A share is
    /// then binomial, and a number of cores Poisson, which overstates the noise of a thread that
    /// is always busy. One sample of the coarser side is added, or a single sample in a short
    /// range would stand out against a long one.
    fn noise(self, sides: [(Weight, &Side); 2]) -> f64 {
        let sum = |term: &dyn Fn(Weight, &Side) -> f64| -> f64 {
            sides.iter().map(|&(part, side)| term(part, side)).sum()
        };
        let pooled = ratio(
            sum(&|part, _| part.value as f64),
            sum(&|_, side| self.divisor(side.whole)),
        );
        let [a, b] = sides.map(|(_, side)| ratio(side.value_per_sample, self.divisor(side.whole)));
        let (unit, spread) = match self {
            Self::Share => (100.0, pooled * (1.0 - pooled).max(0.0)),
            Self::Cores => (1.0, pooled),
        };
        unit * (STANDARD_ERRORS * (spread * (a + b)).sqrt() + a.max(b))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: String,
    pub own: Amount,
    pub base: Amount,
    /// In the measure's unit.
    pub growth: f64,
    /// The most that sampling alone is likely to give, either way.
    pub noise: f64,
}

impl Change {
    pub fn is_within_noise(&self) -> bool {
        self.growth.abs() <= self.noise
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diff {
    /// Largest growth first.
    pub changes: Vec<Change>,
    pub omitted: u64,
}

struct Side {
    whole: Whole,
    value_per_sample: f64,
    /// Self time, by name.
    functions: Vec<Weight>,
}

impl Side {
    fn new(profile: &Profile, names: &mut Names) -> Self {
        let whole = Whole::of(profile);
        let mean = whole.total.value.checked_div(whole.total.count);
        let sums = sum_functions(profile, names);
        Self {
            whole,
            value_per_sample: mean.unwrap_or(profile.header.period) as f64,
            functions: sums.into_iter().map(|sums| sums.own).collect(),
        }
    }
}

/// Keeps the function that grew most, then the largest changes either way: what shrank often
/// explains what grew. A side with nothing to divide by gives no changes.
pub fn diff(profile: &Profile, base: &Profile, measure: Measure, limit: Limit) -> Diff {
    let mut names = Names::default();
    let sides = [profile, base].map(|side| Side::new(side, &mut names));
    let comparable = sides.iter().all(|side| measure.divisor(side.whole) > 0.0);
    let change = |(id, name): (usize, &str)| {
        let parts = (sides.each_ref())
            .map(|side| (side.functions.get(id).copied().unwrap_or_default(), side));
        let [own, base] = parts.map(|(part, side)| side.whole.amount(part));
        (comparable && own.samples + base.samples > 0).then(|| Change {
            name: shorten(name),
            own,
            base,
            growth: measure.of(own, sides[0].whole) - measure.of(base, sides[1].whole),
            noise: measure.noise(parts),
        })
    };
    let mut all: Vec<_> = names.iter().enumerate().filter_map(change).collect();
    let by_growth =
        |a: &Change, b: &Change| b.growth.total_cmp(&a.growth).then(a.name.cmp(&b.name));
    all.sort_unstable_by(by_growth);
    if let [_, rest @ ..] = &mut all[..] {
        rest.sort_by(|a, b| b.growth.abs().total_cmp(&a.growth.abs()));
    }
    let count = all.len();
    let mut changes: Vec<_> = limit
        .cut(all.into_iter().map(|c| (c.name.len(), c)))
        .collect();
    changes.sort_unstable_by(by_growth);
    Diff {
        omitted: (count - changes.len()) as u64,
        changes,
    }
}
