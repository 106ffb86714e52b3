//! A storage of windows that are all in memory, as those of a file are. It gives up no detail.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::amount::Weight;
use super::detail::{Detail, Keys, StackDetail};
use super::late_names::{BuildOffset, LateNames};
use super::selection::Query;
use super::storage::{Answer, Span, Storage, StorageReader, StorageStatus};
use super::timeline::{Buckets, Grid, Timeline};
use crate::profile::{Builder, Event, Frame, Header, Profile, Sample, Symbol};

pub struct InMemory(pub Vec<Profile>);

struct MemoryReader<'a> {
    windows: Vec<&'a Profile>,
    query: Query,
}

impl Storage for InMemory {
    fn reader(&self, query: &Query) -> Result<Box<dyn StorageReader + '_>> {
        let is_wanted = |it: &Header| it.event == query.event && query.range.contains(&it.start);
        Ok(Box::new(MemoryReader {
            windows: self.0.iter().filter(|it| is_wanted(&it.header)).collect(),
            query: query.clone(),
        }))
    }

    fn events(&self, _range: &Range<Timestamp>) -> Result<BTreeSet<Event>> {
        Ok(self.0.iter().map(|it| it.header.event.clone()).collect())
    }

    fn status(&self) -> StorageStatus {
        let span = |window: &Profile| {
            let Range { start, end } = window.header.range();
            Span {
                since: start,
                until: end,
            }
        };
        let kept = self.0.iter().map(span).reduce(Span::join);
        StorageStatus {
            kept,
            fine: kept,
            ..StorageStatus::default()
        }
    }

    fn add_symbols(&self, _: &str, _: &mut dyn Iterator<Item = Result<Symbol>>) -> Result<()> {
        bail!("a file keeps no symbols")
    }

    fn late_names(&self, _wanted: &BTreeSet<BuildOffset>) -> LateNames {
        LateNames::default()
    }
}

impl MemoryReader<'_> {
    fn selected<'a>(&'a self, window: &'a Profile) -> impl Iterator<Item = &'a Sample> {
        let query = &self.query;
        let accepted = Vec::from_iter(window.labels.iter().map(|labels| query.accepts(labels)));
        let matches = Vec::from_iter(window.frames.iter().map(|frame| query.matches(frame)));
        window.samples.iter().filter(move |sample| {
            let frames = window.stacks[sample.stack.0 as usize].iter();
            accepted[sample.labels.0 as usize]
                && query.keeps(frames.fold(0, |all, id| all | matches[id.0 as usize]))
        })
    }
}

impl StorageReader for MemoryReader<'_> {
    fn answer(&self, detail: Detail) -> Result<Answer> {
        let (mut builder, mut stack) = (Builder::default(), Vec::new());
        let mut header = Header {
            event: self.query.event.clone(),
            ..Header::default()
        };
        for window in &self.windows {
            header.add(&window.header);
            let mut frames = vec![None; window.frames.len()];
            let mut sets = vec![None; window.labels.len()];
            for sample in self.selected(window) {
                stack.clear();
                let ids = window.stacks[sample.stack.0 as usize].iter();
                for &id in ids.filter(|_| detail.stacks != StackDetail::None) {
                    let add = || builder.frame(in_detail(window.frame(id), detail.stacks));
                    stack.push(*frames[id.0 as usize].get_or_insert_with(add));
                }
                let add = || builder.labels(detail.labels.keep(window.labels(sample.labels)));
                let labels = *sets[sample.labels.0 as usize].get_or_insert_with(add);
                let stack = builder.stack(&stack);
                builder.add(Weight::from(sample).sample(stack, labels));
            }
        }
        Ok(Answer {
            profile: builder.finish(header),
            notes: Vec::new(),
        })
    }

    fn heaviest(&self, keys: &[&str], _rows: usize) -> Result<(Answer, Weight)> {
        Ok((self.answer(Detail::functions_and(keys))?, Weight::default()))
    }

    fn timeline(&self, grid: Grid) -> Result<Timeline> {
        let totals = self.answer(Detail::labels(Keys::only(grid.by.as_slice())))?;
        let starts = || self.windows.iter().map(|it| it.header.start.as_second());
        let span = starts().max().unwrap_or(0) - starts().min().unwrap_or(0);
        let mut buckets = Buckets::new(&totals.profile, grid, span);
        for window in &self.windows {
            let weight = |sample: &Sample| (window.labels(sample.labels), sample.into());
            buckets.add(&window.header, self.selected(window).map(weight));
        }
        Ok(buckets.finish())
    }

    fn has_windows(&self) -> Result<bool> {
        Ok(!self.windows.is_empty())
    }

    fn end(&self) -> Timestamp {
        self.query.range.end
    }
}

fn in_detail(frame: &Arc<Frame>, detail: StackDetail) -> Arc<Frame> {
    match detail {
        StackDetail::Full => frame.clone(),
        _ => Arc::new(frame.without_position()),
    }
}
