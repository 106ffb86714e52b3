//! The requests that a storage alone can answer. The server asks them of its own storage, and the
//! commands ask them of a file. Everything here blocks.

use anyhow::Result;

use super::answer::{self, Selected};
use super::view::Profiles;
use super::wire::requests::{keys_of, limit_of, sort_of};
use super::{memory, wire};
use crate::query::{self, Detail, Keys, Query, StackDetail};

pub trait Question: Send + 'static {
    type Answer: Send + 'static;

    /// Takes it out of the request.
    fn selection(&mut self) -> Option<wire::Selection>;

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer>;
}

impl Question for wire::HotStacksRequest {
    type Answer = wire::HotStacksResponse;

    fn selection(&mut self) -> Option<wire::Selection> {
        self.selection.take()
    }

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer> {
        Ok(answer::hot_stacks(&profiles.view(query)?, limit_of(self.limit))?.into())
    }
}

impl Question for wire::HotFunctionsRequest {
    type Answer = wire::HotFunctionsResponse;

    fn selection(&mut self) -> Option<wire::Selection> {
        self.selection.take()
    }

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer> {
        let (sort, limit) = (sort_of(self.sort)?, limit_of(self.limit));
        let (mut found, counters) = answer::with_counters(profiles, query, &self.counters)?;
        (found.summary.notes).extend(memory::notes_if_asked(profiles, query)?);
        let hot = wire::hot_functions(found.summary, &found.profile, &counters, sort, limit);
        Ok(hot)
    }
}

impl Question for wire::HotLinesRequest {
    type Answer = wire::HotLinesResponse;

    fn selection(&mut self) -> Option<wire::Selection> {
        self.selection.take()
    }

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer> {
        let (sort, limit) = (sort_of(self.sort)?, limit_of(self.limit));
        let Selected { profile, summary } = with_lines(profiles, query)?;
        Ok((summary, query::hot_lines(&profile, |_| true, sort, limit)).into())
    }
}

pub(super) fn with_lines(profiles: &Profiles, query: &Query) -> Result<Selected> {
    let (stacks, labels) = (StackDetail::Full, Keys::only(&[]));
    answer::select(profiles, query, Detail { stacks, labels })
}

impl Question for wire::LabelsRequest {
    type Answer = wire::LabelsResponse;

    fn selection(&mut self) -> Option<wire::Selection> {
        self.selection.take()
    }

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer> {
        let (keys, limit) = (keys_of(self.keys.clone())?, limit_of(self.limit));
        let rank = |query: &Query, limit| match self.together {
            true => answer::combinations(&profiles.view(query)?, &self.keys, limit),
            false => answer::labels(&profiles.view(query)?, keys.clone(), limit),
        };
        let (mut summary, labels) =
            if !self.keys.is_empty() && super::waits::are_stored(profiles, query)? {
                super::waits::by_label(query, limit, rank)?
            } else {
                let (summary, labels) = rank(query, limit)?;
                (summary, labels.into_iter().map(Into::into).collect())
            };
        summary
            .notes
            .extend(memory::notes_if_asked(profiles, query)?);
        Ok(wire::LabelsResponse {
            summary: Some(summary.into()),
            labels,
        })
    }
}

impl Question for wire::MissingSymbolsRequest {
    type Answer = wire::MissingSymbolsResponse;

    fn selection(&mut self) -> Option<wire::Selection> {
        self.selection.take()
    }

    fn answer(self, profiles: &Profiles, query: &Query) -> Result<Self::Answer> {
        Ok(answer::unnamed_files(&profiles.view(query)?, limit_of(self.limit))?.into())
    }
}
