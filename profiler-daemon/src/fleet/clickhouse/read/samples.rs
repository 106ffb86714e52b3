//! Every selected sample, as a profile of bounded size.
//!
//! A selection that is too large gives up positions, then labels, then the callers of rare stacks.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::labels::{Groups, REST, group_of};
use super::names::{GAPS, Sum, other};
use super::statement::{FleetReader, STACK, rows_of};
use crate::fleet::clickhouse::ids::FOLDED;
use crate::fleet::clickhouse::sql;
use crate::profile::Builder;
use crate::query::notes::{NO_POSITIONS, UNLISTED, partial_labels, rare_functions};
use crate::query::{Answer, Detail, Keys, OTHER, StackDetail, Weight};

/// The most combinations of stack and labels in an answer.
const MAX_SUMS: usize = 250_000;
/// The most stacks that keep their callers in a selection with more combinations than that.
const HOT_STACKS: usize = 50_000;
/// The most stored rows that are summed by every stack. Past it, only the hot ones are.
const EXACT_ROWS: u64 = 3_000_000;
/// A ranking over no more stored rows than this names every stack, so it knows their number.
const RANKED_ROWS: u64 = 50_000;
/// The labels that a large selection keeps, if it was asked for all.
pub const LAST_KEYS: [&str; 2] = ["comm", "service"];

const BY_NAMES: [&str; 4] = ["row_path", "row_function", "row_count", "row_value"];
const POSITIONS: [&str; 2] = ["row_stack", "row_leaf"];

impl FleetReader {
    /// Its header is that of the selected nodes' windows, whatever else is filtered out.
    pub(super) fn read_answer(&self, detail: &Detail) -> Result<Answer> {
        let asked = match &detail.labels {
            Keys::Only(keys) => keys.clone(),
            Keys::All => self.read_keys()?,
        };
        let mut levels = vec![(detail.stacks, asked.clone())];
        if detail.stacks == StackDetail::Full {
            levels.push((StackDetail::Functions, asked.clone()));
        }
        if detail.labels == Keys::All {
            let stacks = levels[levels.len() - 1].0;
            let keep = |test: fn(&str) -> bool| asked.iter().filter(move |key| test(key)).cloned();
            levels.push((stacks, keep(|key| key != "pid" && key != "tid").collect()));
            levels.push((stacks, keep(|key| LAST_KEYS.contains(&key)).collect()));
        }
        levels.dedup();
        // The fewest labels cost least to read, and tell how large the selection is.
        let (last_stacks, last_keys) = levels[levels.len() - 1].clone();
        let last_groups = self.groups(&last_keys, None)?;
        let mut found = None;
        let is_small = last_groups.rows <= EXACT_ROWS;
        for (stacks, keys) in levels.into_iter().filter(|_| is_small) {
            let sums = self.sums(stacks, &keys, "r.1", MAX_SUMS + 1)?;
            if sums.len() <= MAX_SUMS {
                found = Some((stacks, keys, sums));
                break;
            }
        }
        let (stacks, keys, sums) = match found {
            Some(found) => found,
            None if last_stacks == StackDetail::None => {
                (last_stacks, last_keys.clone(), Vec::new())
            }
            None => {
                let path = format!("if({}, r.1, {FOLDED})", self.hot()?);
                let sums = self.sums(last_stacks, &last_keys, &path, MAX_SUMS)?;
                (last_stacks, last_keys.clone(), sums)
            }
        };
        let groups = match keys == last_keys {
            true => last_groups,
            false => self.groups(&keys, None)?,
        };

        let mut notes = Vec::new();
        if stacks != detail.stacks && self.needs_files {
            notes.push(NO_POSITIONS.to_owned());
        } else if stacks != detail.stacks {
            notes.push("Modules, files, offsets and line numbers are left out.".to_owned());
        }
        let dropped = asked.iter().filter(|k| groups.is_cut || !keys.contains(k));
        notes.extend(partial_labels(dropped));
        if sums.iter().any(|sum| sum.callers.0 == FOLDED) {
            notes.push(format!("Rare stacks have {OTHER} for their callers."));
        }
        let (mut builder, rest) = self.build(&sums, &groups, &mut notes)?;
        let has_stacks = stacks != StackDetail::None;
        if has_stacks && !rest.is_empty() {
            notes.push(rare_functions());
        }
        for (group, weight) in rest {
            let frames = Vec::from_iter(has_stacks.then(|| builder.frame(Arc::new(other()))));
            let labels = builder.labels(groups.groups[&group].0.clone());
            let stack = builder.stack(&frames);
            builder.add(weight.sample(stack, labels));
        }
        self.finish(builder, notes)
    }

    pub(super) fn read_heaviest(&self, keys: &[String], rows: usize) -> Result<(Answer, Weight)> {
        let groups = self.groups(keys, None)?;
        // Stacks that differ only in what was inlined are listed as one.
        let most = match groups.rows {
            ..=RANKED_ROWS => MAX_SUMS,
            _ => rows.saturating_mul(2).clamp(40, MAX_SUMS),
        };
        let sums = self.sums(StackDetail::Functions, keys, "r.1", most)?;
        let mut notes = Vec::new();
        let (builder, rest) = self.build(&sums, &groups, &mut notes)?;
        notes.extend((!rest.is_empty()).then(|| UNLISTED.to_owned()));
        let unlisted = rest.into_iter().map(|(_, weight)| weight).sum();
        Ok((self.finish(builder, notes)?, unlisted))
    }

    fn finish(&self, builder: Builder, notes: Vec<String>) -> Result<Answer> {
        let mut profile = builder.finish(self.header.clone());
        self.find_builds(profile.frames.iter_mut())?;
        Ok(Answer { profile, notes })
    }

    /// The condition that a row has one of the hottest stacks.
    fn hot(&self) -> Result<String> {
        let columns = ["row_path", "row_function", "row_value"];
        let stacks = self.all(&format!(
            "{} SELECT {STACK} AS stack {} GROUP BY stack ORDER BY sum(r.3) DESC LIMIT {HOT_STACKS}",
            rows_of(&columns),
            self.rows(&[], &columns)
        ))?;
        Ok(sql::among_ids(STACK, &stacks))
    }

    /// The heaviest sums, with `path` for each row's path.
    fn sums(
        &self,
        stacks: StackDetail,
        keys: &[String],
        path: &str,
        most: usize,
    ) -> Result<Vec<Sum>> {
        let (positions, ids, grouped): (&[_], _, _) = match stacks {
            StackDetail::None => return Ok(Vec::new()),
            // Any one of the frames with these names and callers tells their file.
            StackDetail::Functions if self.needs_files => {
                (&["row_leaf"], "emptyArrayUInt64(), any(r.5)", "r.2")
            }
            StackDetail::Functions => (&[], "emptyArrayUInt64(), r.2 AS leaf", "leaf"),
            StackDetail::Full => (&POSITIONS, "[r.5], r.6 AS leaf", "r.5, leaf"),
        };
        let columns = [&BY_NAMES[..], positions].concat();
        let sql = format!(
            "{} SELECT {} AS grp, {path} AS callers, {ids}, sum(r.3), sum(r.4) AS weight \
             {} GROUP BY grp, callers, {grouped} ORDER BY weight DESC LIMIT {most}",
            rows_of(&columns),
            group_of(keys),
            self.rows(keys, &columns),
        );
        let mut sums = Vec::new();
        self.each(&sql, |row: (u64, u64, Vec<u64>, u64, Weight)| {
            let (group, path, exact, leaf, weight) = row;
            sums.push(Sum {
                group,
                callers: (path, exact.first().copied()),
                leaf,
                weight,
            });
        })?;
        Ok(sums)
    }

    /// The sums with their names, and what they leave of each group.
    fn build(
        &self,
        sums: &[Sum],
        groups: &Groups,
        notes: &mut Vec<String>,
    ) -> Result<(Builder, Vec<(u64, Weight)>)> {
        let mut builder = Builder::default();
        let names = self.names(sums.iter().map(|s| (s.callers, s.leaf)), &mut builder)?;
        if names.has_gaps {
            notes.push(GAPS.to_owned());
        }
        let mut rest = HashMap::<u64, Weight>::from_iter(
            (groups.groups.iter()).map(|(&group, &(_, weight))| (group, weight)),
        );
        let mut numbers = HashMap::new();
        for sum in sums {
            let group = Some(sum.group).filter(|group| rest.contains_key(group));
            let group = group.unwrap_or(REST);
            // Without its group, a sum is of a window that arrived between two statements.
            let Some(left) = rest.get_mut(&group) else {
                continue;
            };
            *left = *left - sum.weight;
            let add_labels = || builder.labels(groups.groups[&group].0.clone());
            let labels = *numbers.entry(group).or_insert_with(add_labels);
            let stack = builder.stack(&names.stack(sum.callers, sum.leaf));
            builder.add(sum.weight.sample(stack, labels));
        }
        rest.retain(|_, weight| weight.count > 0);
        Ok((builder, rest.into_iter().collect()))
    }
}
