//! How time changed between two profiles, and whether sampling alone could explain it.
//!
//! Each side is divided by its own total or its own time, so neither the length of a range nor
//! the sampling rate shows as a change. Only [`Measure::Work`] takes both sides as they are.

use std::collections::BTreeMap;

use super::amount::{Amount, Weight, Whole, ratio};
use super::builds::{name_both, one_sided, separated};
use super::functions::{FunctionSums, Sort, sum_stacks};
use super::names::{NameTable, NamedStacks};
use super::ranking::{Limit, shorten};
use crate::profile::{Header, Profile};

/// Hundreds of functions are compared at once. At the usual two standard errors, one in twenty
/// would seem to have changed by chance; at three, one in 370.
const STANDARD_ERRORS: f64 = 3.0;
/// The most stripped builds that are listed. With the changes, they must fit in one answer.
const MAX_BUILDS: usize = 50;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Shares of the total, in percent.
    Share,
    /// Or, for an event that counts, its count a second.
    Cores,
    /// Values in percent of the base's total, for two runs that did the same work.
    Work,
}

impl Measure {
    /// What the base's values must be multiplied by to stand beside the profile's.
    pub fn scale(self, profile: &Profile, base: &Profile) -> f64 {
        match self.divisors([profile, base].map(Whole::of)) {
            [own, base] if own > 0.0 && base > 0.0 => own / base,
            _ => 1.0,
        }
    }

    /// What each side's values are divided by, to give the measure's unit.
    fn divisors(self, wholes: [Whole; 2]) -> [f64; 2] {
        wholes.map(|whole| match self {
            Self::Share => whole.total.value as f64 / 100.0,
            Self::Cores if whole.is_time => whole.duration.as_nanos() as f64,
            Self::Cores => whole.duration.as_secs_f64(),
            Self::Work => wholes[1].total.value as f64 / 100.0,
        })
    }
}

/// Of a function, or of a value of a label.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: String,
    /// In the profile and in the base.
    pub own: [Amount; 2],
    pub total: [Amount; 2],
    /// Which of the two times the growth is of.
    pub of: Sort,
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

/// The self time of all unnamed functions of a build that only one side has, among several of its
/// file name.
#[derive(Clone, Debug, PartialEq)]
pub struct StrippedBuild {
    pub file: String,
    pub build: String,
    pub own: Amount,
    pub base: Amount,
}

/// The sums of both sides under one table of names. Each pair has the profile, then the base.
pub struct Comparison {
    measure: Measure,
    wholes: [Whole; 2],
    divisors: [f64; 2],
    /// What one sample of each side is worth, in the measure's unit. In an estimate, it is worth the
    /// samples that it stands for too.
    samples: [f64; 2],
    /// Present where the samples of one row can be worth far more than those of another. It is what
    /// an estimate adds to each.
    thinning: Option<[u64; 2]>,
    names: NameTable,
    sums: [Vec<FunctionSums>; 2],
    /// The largest, sorted by file name.
    pub stripped_builds: Vec<StrippedBuild>,
}

impl Comparison {
    pub fn of_functions(sides: [&Profile; 2], measure: Measure) -> Self {
        let ((names, stacks), one_sided) = (name_both(sides), one_sided(sides));
        let sums = stacks.map(|stacks| sum_stacks(&stacks, names.iter().len()));
        let mut comparison = Self::new(sides, measure, names, sums);
        if !one_sided.is_empty() {
            comparison.stripped_builds = stripped_builds(sides, &Vec::from_iter(one_sided));
        }
        comparison
    }

    /// The self and the total time of a value are the same.
    pub fn of_label(sides: [&Profile; 2], key: &str, measure: Measure) -> Self {
        let mut names = NameTable::default();
        let sums = sides.map(|side| {
            let values = Weight::by_label(side, key).into_iter();
            let values = BTreeMap::from_iter(values.map(|(it, weight)| (names.id(it), weight)));
            let ids = 0..names.iter().len() as u32;
            let weights = ids.map(|id| values.get(&id).copied().unwrap_or_default());
            weights
                .map(|own| FunctionSums { own, total: own })
                .collect()
        });
        Self::new(sides, measure, names, sums)
    }

    fn new(
        sides: [&Profile; 2],
        measure: Measure,
        names: NameTable,
        sums: [Vec<FunctionSums>; 2],
    ) -> Self {
        let wholes = sides.map(Whole::of);
        let divisors = measure.divisors(wholes);
        let sample = |at: usize| {
            let mean = wholes[at].total.value.checked_div(wholes[at].total.count);
            let Header {
                period, thinning, ..
            } = sides[at].header;
            // Resident memory is read whole.
            let is_sampled = !sides[at].header.event.is_resident();
            let sample = if is_sampled {
                mean.unwrap_or(period)
            } else {
                0
            };
            ratio(sample as f64 + thinning as f64, divisors[at])
        };
        Self {
            measure,
            wholes,
            divisors,
            samples: [0, 1].map(sample),
            thinning: (sides[0].header.event.own_counter().is_some())
                .then(|| sides.map(|it| it.header.thinning)),
            names,
            sums,
            stripped_builds: Vec::new(),
        }
    }

    /// Keeps what grew most, then the largest changes either way: what shrank often explains what
    /// grew. Returns them with the largest growth first, and how many are left out.
    pub fn largest(&self, of: Sort, limit: Limit) -> (Vec<Change>, u64) {
        let mut all = Vec::from_iter(self.changes(of));
        all.sort_unstable_by(by_growth);
        if let [_, rest @ ..] = &mut all[..] {
            rest.sort_by(|a, b| b.growth.abs().total_cmp(&a.growth.abs()));
        }
        let count = all.len();
        let mut changes = cut(all, limit);
        changes.sort_unstable_by(by_growth);
        let omitted = (count - changes.len()) as u64;
        (changes, omitted)
    }

    /// What grew beyond noise and by more than `percent` of the base's total: first in self time,
    /// which is the more telling, and then in total time alone.
    pub fn regressions(&self, percent: f64, limit: Limit) -> Vec<Change> {
        let fails = |it: &Change| it.growth > self.part_of_base(percent) && !it.is_within_noise();
        let [own, mut total] = [Sort::Own, Sort::Total].map(|of| {
            let mut failed = Vec::from_iter(self.changes(of).filter(fails));
            failed.sort_unstable_by(by_growth);
            failed
        });
        total.retain(|it| own.iter().all(|own| own.name != it.name));
        cut([own, total].concat(), limit)
    }

    /// Whether noise could hide a growth of twice `percent`, in what has half of the time.
    pub fn is_too_noisy_for(&self, percent: f64) -> bool {
        self.noise(self.part_of_base(50.0), None) > self.part_of_base(2.0 * percent) / 1.5
    }

    /// In the measure's unit.
    fn part_of_base(&self, percent: f64) -> f64 {
        percent / 100.0 * ratio(self.wholes[1].total.value as f64, self.divisors[1])
    }

    /// A side with nothing to divide by gives none.
    fn changes(&self, of: Sort) -> impl Iterator<Item = Change> {
        let is_comparable = self.divisors.iter().all(|&divisor| divisor > 0.0);
        self.names.iter().enumerate().filter_map(move |(id, name)| {
            let sums = [0, 1].map(|at| self.sums[at].get(id).copied().unwrap_or_default());
            let [own, base] = sums.map(|sums| sums.get(of));
            let amounts = |of| [0, 1].map(|at| self.wholes[at].amount(sums[at].get(of)));
            let values = [own.value as f64, base.value as f64];
            (is_comparable && own.count + base.count > 0).then(|| Change {
                name: shorten(name),
                own: amounts(Sort::Own),
                total: amounts(Sort::Total),
                of,
                growth: values[0] / self.divisors[0] - values[1] / self.divisors[1],
                noise: self.noise(
                    values.iter().sum::<f64>() / self.divisors.iter().sum::<f64>(),
                    Some([own, base]),
                ),
            })
        })
    }

    /// Supposes that nothing changed, so that both sides drew from one `pooled` rate. A share is
    /// then binomial, and an amount Poisson, which overstates the noise of a thread that is always
    /// busy. One sample of the coarser side is added, or a single sample in a short range would
    /// stand out against a long one.
    fn noise(&self, pooled: f64, row: Option<[Weight; 2]>) -> f64 {
        let spread = match self.measure {
            Measure::Share => pooled * (1.0 - pooled / 100.0).max(0.0),
            Measure::Cores | Measure::Work => pooled,
        };
        let [a, b] = [0, 1].map(|at| {
            let own = row.and_then(|row| self.sample_of(row, at));
            // A share varies with the rest too, the more so the larger it is.
            let of_rest = match self.measure {
                Measure::Share => pooled / 100.0,
                Measure::Cores | Measure::Work => 0.0,
            };
            own.map_or(self.samples[at], |own| {
                own + of_rest * (self.samples[at] - own)
            })
        });
        STANDARD_ERRORS * (spread * (a + b)).sqrt() + a.max(b)
    }

    /// What one sample of such a row is worth on a side. A side that has none goes by the other.
    fn sample_of(&self, row: [Weight; 2], at: usize) -> Option<f64> {
        let mean = |it: Weight| it.value.checked_div(it.count);
        let mean = mean(row[at]).or(mean(row[1 - at]))?;
        Some(ratio(
            mean as f64 + self.thinning?[at] as f64,
            self.divisors[at],
        ))
    }
}

fn by_growth(a: &Change, b: &Change) -> std::cmp::Ordering {
    b.growth.total_cmp(&a.growth).then(a.name.cmp(&b.name))
}

/// A change has twice the amounts of other rows.
fn cut(changes: Vec<Change>, limit: Limit) -> Vec<Change> {
    let sized = |change: Change| (change.name.len() + super::ROW_BYTES, change);
    limit.cut(changes.into_iter().map(sized)).collect()
}

/// What each of these files and builds had.
fn stripped_builds(sides: [&Profile; 2], builds: &[(&str, &str)]) -> Vec<StrippedBuild> {
    let [own, base] = sides.map(|side| {
        let others = builds.len() as u32;
        let stacks = NamedStacks::new(side, others, |frame, _| {
            let found = separated(frame).and_then(|it| builds.binary_search(&it).ok());
            found.map_or(others, |at| at as u32)
        });
        let (sums, whole) = (sum_stacks(&stacks, builds.len() + 1), Whole::of(side));
        sums.into_iter().map(move |sums| whole.amount(sums.own))
    });
    let all =
        (builds.iter().zip(own).zip(base)).map(|(((file, build), own), base)| StrippedBuild {
            file: shorten(file),
            build: shorten(build),
            own,
            base,
        });
    let mut builds = Vec::from_iter(all.filter(|it| it.own.samples + it.base.samples > 0));
    let size = |build: &StrippedBuild| build.own.percent + build.base.percent;
    builds.sort_by(|a, b| size(b).total_cmp(&size(a)));
    builds.truncate(MAX_BUILDS);
    builds.sort_by(|a, b| a.file.cmp(&b.file));
    builds
}
