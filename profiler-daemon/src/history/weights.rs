//! Totals by label.

use std::collections::HashMap;
use std::ops::AddAssign;

use crate::profile::Sample;

/// A number of samples and the sum of their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub count: u64,
    pub value: u64,
}

impl Weight {
    /// What is left of this without a part of it.
    #[must_use]
    pub fn less(self, part: Self) -> Self {
        Self {
            count: self.count.saturating_sub(part.count),
            value: self.value.saturating_sub(part.value),
        }
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.value = self.value.saturating_add(other.value);
    }
}

impl From<&Sample> for Weight {
    fn from(sample: &Sample) -> Self {
        Self {
            count: sample.count,
            value: sample.value,
        }
    }
}

/// The heaviest values, and the sum of the rest.
pub(super) fn heaviest(
    values: HashMap<&str, Weight>,
    most: usize,
) -> (Vec<(String, Weight)>, Weight) {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(|a, b| b.1.value.cmp(&a.1.value).then(a.0.cmp(b.0)));
    let mut other = Weight::default();
    values
        .iter()
        .skip(most)
        .for_each(|&(_, weight)| other += weight);
    let listed = values.into_iter().take(most);
    (
        listed
            .map(|(value, weight)| (value.to_owned(), weight))
            .collect(),
        other,
    )
}
