//! What a caller may see of a storage, and the part of it that one query selects. Everything here
//! blocks.

use std::sync::Arc;

use anyhow::Result;

use super::{confine, window};
use crate::profile::Profile;
use crate::query::{BuildOffset, Grid, Query, Span, Storage, StorageReader, Timeline};

/// The profiles that one caller may see.
#[derive(Clone)]
pub struct Profiles {
    pub storage: Arc<dyn Storage>,
    /// The user to whose own processes they are confined.
    pub only_uid: Option<u32>,
}

/// What one query selects of a caller's profiles.
pub struct View<'a> {
    pub profiles: &'a Profiles,
    /// As [`Profiles::confine`] left it.
    pub query: Query,
    /// As the caller's was understood.
    pub asked: Query,
    pub reader: Box<dyn StorageReader + 'a>,
}

impl Profiles {
    pub fn view(&self, query: &Query) -> Result<View<'_>> {
        let (mut asked, mut query) = (query.clone(), self.confine(query)?);
        let mut reader = self.storage.reader(&query)?;
        if asked.widens_to_window
            && let Some(range) = window::around(&*self.storage, &*reader, &asked)?
        {
            (asked.range, query.range) = (range.clone(), range);
            reader = self.storage.reader(&query)?;
        }
        Ok(View {
            profiles: self,
            query,
            asked,
            reader,
        })
    }

    pub fn is_own(&self) -> bool {
        self.only_uid.is_some()
    }

    /// Narrows a query to the samples that may be seen.
    pub fn confine(&self, query: &Query) -> Result<Query> {
        Ok(match self.only_uid {
            Some(uid) => confine::confine_query(query, uid)?,
            None => query.clone(),
        })
    }

    /// Gives unnamed frames the names that have come since they were stored. Returns notes.
    pub fn name_frames(&self, profile: &mut Profile) -> Vec<String> {
        self.storage
            .late_names(&BuildOffset::all_of(profile))
            .apply(profile)
    }

    pub fn kept(&self) -> Option<Span> {
        self.storage.status().kept
    }
}

impl View<'_> {
    pub fn timeline(&self, grid: Grid) -> Result<Timeline> {
        let mut timeline = self.reader.timeline(grid)?;
        if self.profiles.is_own() {
            for bucket in &mut timeline.buckets {
                (bucket.lost, bucket.lost_value) = (0, 0);
            }
        }
        Ok(timeline)
    }
}
