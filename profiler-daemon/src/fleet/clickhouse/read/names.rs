//! Looks up the stacks and frames behind ids.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::statement::FleetReader;
use crate::fleet::clickhouse::connection::NO_ANSWER;
use crate::fleet::clickhouse::ids::{self, FOLDED, NONE};
use crate::fleet::clickhouse::lookup::{Chain, StoredFrame, distinct, frame, unknown};
use crate::fleet::clickhouse::sql;
use crate::profile::{Builder, Frame, FrameId, Module};
use crate::query::{OTHER, Weight};

pub const GAPS: &str = "ClickHouse lacks some stacks or frames. They show as [unknown].";
const UNKNOWN_PATH: &str = "unknown";

/// The samples of one stack and one group of labels.
pub struct Sum {
    pub group: u64,
    pub callers: Chain,
    pub leaf: u64,
    pub weight: Weight,
}

pub struct StackFrames {
    chains: FxHashMap<Chain, Box<[FrameId]>>,
    leaves: FxHashMap<u64, FrameId>,
    /// Whether something was not found.
    pub has_gaps: bool,
}

impl StackFrames {
    /// Takes what was asked for when the names were read.
    pub fn stack(&self, callers: Chain, leaf: u64) -> Vec<FrameId> {
        let callers = self.chains.get(&callers).into_iter().flatten();
        callers.chain(self.leaves.get(&leaf)).copied().collect()
    }
}

pub fn other() -> Frame {
    Frame::marker(OTHER)
}

/// A frame without a position.
pub fn function(kind: u8, module: String, build_id: String, names: Vec<String>) -> Frame {
    let row = (kind, module, build_id, 0, names, Vec::new(), Vec::new());
    or_of_unknown_build(frame(row))
}

/// An unnamed function that is stored without its module stands for every build. It gets a build
/// of its own, so that it is not taken for a function of one that is known.
fn or_of_unknown_build(mut function: Frame) -> Frame {
    if function.unnamed().is_some() && function.module.is_none() {
        let (path, build_id) = (UNKNOWN_PATH.into(), Arc::default());
        function.module = Some(Arc::new(Module { path, build_id }));
    }
    function
}

pub fn has_unknown_build(function: &Frame) -> bool {
    (function.module.as_ref()).is_some_and(|it| &*it.path == UNKNOWN_PATH && it.build_id.is_empty())
}

/// Frames that were read by their ids, each of which joins the answer when a stack needs it.
#[derive(Default)]
pub struct FrameRows {
    frames: FxHashMap<u64, StoredFrame>,
    /// By the id of the frame or, where only names are kept, of its function.
    added: FxHashMap<(u64, bool), FrameId>,
    has_positions: bool,
    keeps_files: bool,
    pub has_gaps: bool,
}

impl FrameRows {
    /// As much of a frame as the answer has.
    fn shown(&self, stored: &StoredFrame) -> Arc<Frame> {
        if self.has_positions {
            return stored.frame.clone();
        }
        // It is one of many frames with these names, so nothing else of it holds.
        Arc::new(or_of_unknown_build(match self.keeps_files {
            true => stored.frame.without_position(),
            false => Frame::clone(&stored.function),
        }))
    }

    /// Whether these callers are of the only builds that their path can stand for. A path that
    /// was made without builds stands for all, and these callers are just one stack of it.
    fn have_builds_of(&self, path: u64, callers: &[u64]) -> bool {
        let function = |id| self.frames.get(id).map_or(NONE, |it| it.function_id);
        ids::of_chain(callers.iter().map(function), &mut Vec::new()) == path
    }

    pub fn add(&mut self, id: u64, has_build: bool, builder: &mut Builder) -> FrameId {
        let Some(stored) = self.frames.get(&id) else {
            self.has_gaps = true;
            return builder.frame(Arc::new(unknown()));
        };
        let is_function = !self.has_positions && !self.keeps_files;
        let key = (if is_function { stored.function_id } else { id }, has_build);
        if let Some(&added) = self.added.get(&key) {
            return added;
        }
        let mut frame = self.shown(stored);
        if !has_build && frame.unnamed().is_some() {
            frame = Arc::new(or_of_unknown_build(Frame {
                module: None,
                ..Frame::clone(&frame)
            }));
        }
        *self.added.entry(key).or_insert(builder.frame(frame))
    }
}

impl FleetReader {
    pub(super) fn frame_rows(&self, ids: &[u64], has_positions: bool) -> Result<FrameRows> {
        let frames = self.cache.frames(&self.connection, &self.days(), ids);
        Ok(FrameRows {
            frames: frames.context(NO_ANSWER)?,
            has_positions,
            keeps_files: self.needs_files,
            ..FrameRows::default()
        })
    }

    /// Adds to `builder` the frames of these callers and leaves.
    pub(super) fn names(
        &self,
        stacks: impl Iterator<Item = (Chain, u64)> + Clone,
        builder: &mut Builder,
    ) -> Result<StackFrames> {
        let wanted = distinct(stacks.clone().map(|(callers, _)| callers));
        let leaves = distinct(stacks.map(|(_, leaf)| leaf).filter(|&leaf| leaf != NONE));
        let has_positions = wanted.iter().any(|(_, id)| id.is_some());
        let stored = Vec::from_iter(wanted.iter().copied().filter(|(path, _)| *path > FOLDED));
        let chains = self.cache.chains(&self.connection, &self.days(), &stored);
        let chains = chains.context(NO_ANSWER)?;

        let mut ids = FxHashSet::<u64>::from_iter(leaves.iter().copied());
        ids.extend(chains.values().flat_map(|frames| frames.iter()));
        let mut found = self.frame_rows(&Vec::from_iter(ids), has_positions)?;

        let folded = wanted.iter().find(|(path, _)| *path == FOLDED);
        let folded = folded.map(|&chain| (chain, [builder.frame(Arc::new(other()))].into()));
        let stored = stored.iter().map(|chain| {
            let ids = chains.get(chain).map_or(&[NONE][..], |it| it);
            let has_builds = has_positions || found.have_builds_of(chain.0, ids);
            let frames = ids.iter().map(|&id| found.add(id, has_builds, builder));
            (*chain, frames.collect())
        });
        let chains = stored.chain(folded).collect();
        let leaf = |&leaf: &u64| (leaf, found.add(leaf, true, builder));
        Ok(StackFrames {
            chains,
            leaves: leaves.iter().map(leaf).collect(),
            has_gaps: found.has_gaps,
        })
    }

    /// Gives each function of an unknown build its build, if these days have its name in only one.
    /// The first release stored functions that way, but every frame with a position has its module.
    pub(super) fn find_builds<'a>(
        &self,
        functions: impl Iterator<Item = &'a mut Arc<Frame>>,
    ) -> Result<()> {
        let mut functions = Vec::from_iter(functions.filter(|it| has_unknown_build(it)));
        for functions in functions.chunks_mut(sql::IDS_AT_ONCE) {
            let names = Vec::from_iter(functions.iter().map(|it| it.lines[0].function.to_string()));
            let sql = format!(
                "SELECT names[1] AS name, any(module), any(build_id) FROM profiler.frames WHERE {} \
                 AND module != '' AND {} GROUP BY name HAVING uniqExact(build_id) = 1",
                self.days(),
                sql::among_texts("name", &names)
            );
            let mut modules = HashMap::new();
            self.each_of(&sql, None, |(name, path, id): (String, String, String)| {
                let (path, build_id) = (path.into(), id.into());
                modules.insert(name, Arc::new(Module { path, build_id }));
            })?;
            for function in functions {
                let module = modules.get(&*function.lines[0].function);
                if let Some(module) = module.filter(|it| !it.build_id.is_empty()) {
                    Arc::make_mut(function).module = Some(module.clone());
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::synthetic;

    #[test]
    fn an_unnamed_function_that_is_stored_without_its_build_is_of_an_unknown_one() {
        let exact = Frame::clone(&synthetic::frame("app+0x10 of /bin/app 11"));
        let with = ids::function_of(&exact);
        let without = Frame {
            module: None,
            ..with.clone()
        };
        let mut found = FrameRows::default();
        let [exact, with, without] = [exact, with, without].map(|frame| {
            let id = ids::of_frame(&frame);
            found.frames.insert(id, StoredFrame::of(frame));
            id
        });
        let path_of = |id| {
            found
                .shown(&found.frames[&id])
                .module
                .as_ref()
                .unwrap()
                .path
                .to_string()
        };
        assert_eq!([with, without].map(path_of), ["/bin/app", "unknown"]);
        // One frame is stored under both functions, so only a stack's path can tell which is meant.
        let path = |function| ids::of_chain([function].into_iter(), &mut Vec::new());
        assert!(found.have_builds_of(path(with), &[exact]));
        assert!(!found.have_builds_of(path(without), &[exact]));
    }
}
