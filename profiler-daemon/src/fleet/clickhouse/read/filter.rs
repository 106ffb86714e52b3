//! Turns matchers and patterns into conditions, without any of their text.
//!
//! The server lists the values or names that there are, the same code as on a node judges them,
//! and the statement gets those that passed. So a pattern means here what it means there.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::statement::FleetReader;
use super::{labels, names};
use crate::fleet::clickhouse::connection::NO_ANSWER;
use crate::fleet::clickhouse::lookup::distinct;
use crate::fleet::clickhouse::{ids, sql, symbols};
use crate::profile::Frame;
use crate::query::{BuildOffset, Query};

/// The most that one list may add to a statement.
const MAX_LIST_BYTES: usize = 8 << 20;
const ID_BYTES: usize = 21;

/// What passed a test and what did not. A list that grows too long is given up.
struct Tested<T> {
    /// Those that failed, and those that passed, each with their bytes.
    lists: [(Vec<T>, usize); 2],
}

impl<T> Tested<T> {
    fn new() -> Self {
        let lists = [(Vec::new(), 0), (Vec::new(), 0)];
        Self { lists }
    }

    fn add(&mut self, passed: bool, item: T, bytes: usize) {
        let (items, size) = &mut self.lists[usize::from(passed)];
        *size += bytes;
        if *size <= MAX_LIST_BYTES {
            items.push(item);
        }
    }

    /// The condition of passing, from the shorter list. `what` names what was tested.
    fn condition(&self, what: &str, among: impl Fn(&[T]) -> String) -> Result<String> {
        let [(failed, failed_bytes), (passed, passed_bytes)] = &self.lists;
        if *failed_bytes.min(passed_bytes) > MAX_LIST_BYTES {
            bail!("too many {what} match, and too many do not; narrow the range or the pattern");
        }
        Ok(match failed_bytes < passed_bytes {
            true => format!("NOT ({})", among(failed)),
            false => among(passed),
        })
    }
}

/// That a label has one of the values that its matchers accept.
#[derive(Clone)]
pub struct LabelCondition {
    pub key: String,
    /// For a set of a window, and for a row of a tier. Old servers use no index for an alias.
    pub on_set: String,
    pub on_row: String,
}

/// That a stack has a function which a focus matches, or none which is ignored.
#[derive(Clone)]
pub struct PatternCondition {
    /// For a row `r` of a window, and for a row of a tier.
    pub on_row: String,
    pub on_frames: String,
}

impl FleetReader {
    pub(super) fn filter_nodes(&mut self, query: &Query) -> Result<()> {
        let from = format!(
            "FROM profiler.windows WHERE {}",
            self.on_windows.join(" AND ")
        );
        let condition = self.condition_on(query, "node", &from)?;
        self.on_windows.push(condition.on_row);
        Ok(())
    }

    /// Adds the conditions on all other labels, and on stacks.
    pub(super) fn filter(&mut self, query: &Query) -> Result<()> {
        let keys = query.matchers.iter().map(|matcher| matcher.key.clone());
        for key in distinct(keys.filter(|key| key != "node")) {
            let from = self.sets(std::slice::from_ref(&key), &[]);
            let condition = self.condition_on(query, &key, &from)?;
            self.on_sets.push(condition);
        }
        if query.has_patterns() {
            self.filter_stacks(query)?;
        }
        Ok(())
    }

    /// `from` has the values that the key has.
    fn condition_on(&self, query: &Query, key: &str, from: &str) -> Result<LabelCondition> {
        let own = query.matchers.iter().filter(|matcher| matcher.key == key);
        let only = own.filter_map(|it| it.only_value.as_deref()).next();
        let (only, mut tested) = (
            only.filter(|it| query.accepts_value(key, it)),
            Tested::new(),
        );
        if only.is_none() {
            let sql = format!("SELECT DISTINCT {} {from}", labels::value_of(key));
            self.each_of(&sql, None, |value: String| {
                let bytes = 2 * value.len() + 1;
                tested.add(query.accepts_value(key, &value), value, bytes);
            })?;
        }
        let on = |label: String| match only {
            Some(value) => Ok(format!("{label} = {}", sql::text(value))),
            None => tested.condition(&format!("values of {key}"), |it| {
                sql::among_texts(&label, it)
            }),
        };
        Ok(LabelCondition {
            key: key.to_owned(),
            on_set: on(labels::value_of(key))?,
            on_row: on(labels::value_in(key, ""))?,
        })
    }

    /// The same selection, which in a large range reads only the nodes that have a selected set. The
    /// rows of a window cost ten times as much to read as its labels.
    pub(super) fn narrowed(&self) -> Result<Self> {
        const MANY_SAMPLES: u64 = 1_000_000;
        const MAX_NODES: usize = 2000;
        if self.on_sets.is_empty() || self.header.ledger.recorded < MANY_SAMPLES {
            return Ok(self.clone());
        }
        let from = self.sets_of_windows(&[], &[]);
        let nodes = self.all_of_sets(&format!("SELECT DISTINCT node {from} LIMIT {MAX_NODES}"))?;
        if nodes.len() == MAX_NODES {
            return Ok(self.clone());
        }
        Ok(Self {
            unsummed: None,
            ..self.part(sql::among_texts("node", &nodes))
        })
    }

    fn filter_stacks(&mut self, query: &Query) -> Result<()> {
        let days = self.days();
        // The bit of each focus, and that of all that is ignored.
        let bits = (0..query.focus.len()).map(|at| 1 << at);
        let bits = bits.chain((!query.ignore.is_empty()).then_some(Query::IGNORED));
        let mut tests = Vec::from_iter(bits.map(|bit| (bit, Tested::new())));
        for (_, tested) in &mut tests {
            tested.add(false, ids::NONE, ID_BYTES);
        }
        let functions = format!(
            "SELECT id, any(kind), any(module), any(build_id), any(names) FROM profiler.frames \
             WHERE {days} AND id = function GROUP BY id"
        );
        let mut judge = |id, function: &Frame| {
            let matches = query.matches(function);
            for (bit, tested) in &mut tests {
                tested.add(matches & *bit != 0, id, ID_BYTES);
            }
        };
        // Without the late names, a pattern would select other samples and no note could mend that.
        let builds = symbols::builds(&self.connection).context(NO_ANSWER)?;
        let mut unnamed = Vec::new();
        self.each_of(&functions, None, |(id, kind, module, build_id, names)| {
            let function = names::function(kind, module, build_id, names);
            let has_symbols =
                BuildOffset::of(&function).is_some_and(|at| builds.contains(&*at.build_id));
            match has_symbols || (!builds.is_empty() && names::has_unknown_build(&function)) {
                true => unnamed.push((id, Arc::new(function))),
                false => judge(id, &function),
            }
        })?;
        self.find_builds(unnamed.iter_mut().map(|(_, function)| function))?;
        let wanted = unnamed.iter().filter_map(|(_, it)| BuildOffset::of(it));
        let late = symbols::late_names(&self.connection, &wanted.collect());
        if let Some(why) = late.notes.first() {
            bail!("{why}");
        }
        for (id, function) in unnamed {
            judge(id, late.named(&function).as_ref().unwrap_or(&function));
        }
        for (bit, tested) in &tests {
            let not = if *bit == Query::IGNORED { "NOT " } else { "" };
            let among = |column| tested.condition("functions", |ids| sql::among_ids(column, ids));
            let (leaf, function) = (among("r.2")?, among("function")?);
            let frames = format!("(SELECT id FROM profiler.frames WHERE {days} AND {function})");
            self.patterns.push(PatternCondition {
                on_row: format!(
                    "{not}({leaf} OR r.1 GLOBAL IN (SELECT DISTINCT path FROM profiler.stacks \
                     ARRAY JOIN frames AS frame WHERE {days} AND frame GLOBAL IN {frames}))"
                ),
                on_frames: format!("{not}arrayExists(frame -> frame GLOBAL IN {frames}, frames)"),
            });
        }
        Ok(())
    }
}
