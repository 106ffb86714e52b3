//! Asks the storage about parts of the selection.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use crate::profile::Profile;
use crate::query::{BuildOffset, Detail, Matcher, Query, Storage, StorageReader, Weight, ratio};
use crate::runtimes::classify;

pub const SERVICE: &str = "service";

pub struct SelectionReader<'a> {
    pub storage: &'a dyn Storage,
    pub query: &'a Query,
}

impl SelectionReader<'_> {
    /// The selection in another range, and perhaps of one service.
    pub fn part(&self, range: &Range<Timestamp>, service: Option<&str>) -> Result<Query> {
        let mut query = Query {
            range: range.clone(),
            ends_where_reported: false,
            ..self.query.clone()
        };
        let matcher = service.map(|service| Matcher::exactly(SERVICE, service));
        query.matchers.extend(matcher.transpose()?);
        Ok(query)
    }

    pub fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>> {
        self.storage.reader(query)
    }

    /// About so many samples, if there are as many, with their frames as answers show them.
    pub fn excerpt(&self, query: &Query, samples: u64) -> Result<Profile> {
        let mut profile = self.reader(query)?.excerpt(&[SERVICE], samples)?.profile;
        (self.storage.late_names(&BuildOffset::all_of(&profile))).apply(&mut profile);
        query.frames.apply(&mut profile, classify);
        Ok(profile)
    }

    /// A service's value for each second, unless the range was not sampled.
    pub fn rate(&self, range: &Range<Timestamp>, service: &str) -> Result<Option<f64>> {
        let reader = self.reader(&self.part(range, Some(service))?)?;
        let totals = reader.answer(Detail::totals())?.profile;
        let (value, seconds) = (
            Weight::of(&totals).value,
            totals.header.duration.as_secs_f64(),
        );
        Ok((seconds > 0.0).then(|| ratio(value as f64, seconds)))
    }
}
