//! A profile to be written, with the base that it is compared with.

use std::borrow::Cow;

use super::column::Column;
use crate::profile::Profile;

/// What goes into a file.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub profile: &'a Profile,
    /// With the factor that makes its values comparable.
    pub base: Option<(&'a Profile, f64)>,
    /// What its reader should know. Folded stacks have no place for them.
    pub notes: &'a [String],
    /// The numbers of waits at the same samples. Only the page shows them.
    pub waits: Option<&'a Profile>,
}

impl<'a> Sides<'a> {
    pub(super) fn single(profile: &'a Profile) -> Self {
        Self {
            profile,
            base: None,
            notes: &[],
            waits: None,
        }
    }

    pub(super) fn in_one_column<T>(self, write: impl FnOnce(Sides) -> T) -> T {
        let column = Column::of(&self.profile.header.event);
        // A base is counted by its values, so it needs the unit but no evening out.
        let base = self.base.map(|(base, scale)| match column {
            Column::Samples => (Cow::Borrowed(base), scale),
            _ => (column.fill(base), scale),
        });
        write(Sides {
            profile: &column.fill(self.profile),
            base: base.as_ref().map(|(base, scale)| (&**base, *scale)),
            ..self
        })
    }
}
