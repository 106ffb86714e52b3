//! Reads the blocks of one segment, in the order in which they were written.
//!
//! Every number is checked as it is read, so the numbers that come out can be used as indexes.

use std::sync::Arc;

use super::columns::{ColumnReader, split, unpack};
use super::{Damage, NO_FUNCTION, OTHER_FUNCTION, USER_WITH_START_LINES, USUAL_FUNCTION};
use crate::history::places::{InternedFrame, InternedLine};
use crate::profile::{Frame, FrameKind, Labels, Line, Module};
use crate::query::Weight;

const DANGLING: Damage = Damage("a number points outside its dictionary");

pub(super) fn below(number: u64, limit: usize) -> Result<u32, Damage> {
    (number < limit as u64)
        .then_some(number as u32)
        .ok_or(DANGLING)
}

pub(super) fn weight(
    counts: &mut ColumnReader,
    values: &mut ColumnReader,
    period: u64,
) -> Result<Weight, Damage> {
    let count = counts.number()?;
    let value = values.near(count.wrapping_mul(period))?;
    Ok(Weight { count, value })
}

fn text(
    known: &mut Vec<Arc<str>>,
    refs: &mut ColumnReader,
    texts: &mut ColumnReader,
) -> Result<u32, Damage> {
    match refs.number()?.checked_sub(1) {
        Some(number) => below(number, known.len()),
        None => {
            known.push(texts.text()?.into());
            Ok(known.len() as u32 - 1)
        }
    }
}

/// The samples of one block that share a label set.
#[derive(Clone, Copy)]
pub struct SetGroup {
    pub set: u32,
    rows: u64,
    pub weight: Weight,
}

/// The label sets of a segment so far.
#[derive(Default)]
pub struct LabelSets {
    texts: Vec<Arc<str>>,
    pub sets: Vec<Labels>,
}

impl LabelSets {
    pub fn extend(&mut self, blob: &[u8], period: u64) -> Result<Vec<SetGroup>, Damage> {
        let bytes = unpack(blob)?;
        let [mut texts, mut sets, groups @ ..] = split::<6>(&bytes)?;
        let [mut steps, mut rows, mut counts, mut values] = groups;
        while !sets.is_empty() {
            let mut pairs = Vec::new();
            for _ in 0..sets.number()? {
                let key = text(&mut self.texts, &mut sets, &mut texts)?;
                let value = text(&mut self.texts, &mut sets, &mut texts)?;
                let text = |number: u32| self.texts[number as usize].clone();
                pairs.push((text(key), text(value)));
            }
            self.sets.push(pairs.into_iter().collect());
        }
        let (mut groups, mut set) = (Vec::new(), 0);
        while !steps.is_empty() {
            set = below(steps.number()?.saturating_add(set.into()), self.sets.len())?;
            let (rows, weight) = (rows.number()?, weight(&mut counts, &mut values, period)?);
            groups.push(SetGroup { set, rows, weight });
        }
        Ok(groups)
    }
}

/// The samples of a group that share a stack.
#[derive(Clone, Copy)]
pub struct Row {
    pub set: u32,
    pub callers: u32,
    /// `None` for the empty stack.
    pub leaf: Option<FrameRef>,
    pub weight: Weight,
}

/// A frame, as a function and a rank among that function's frames.
#[derive(Clone, Copy)]
pub struct FrameRef {
    pub function: u32,
    rank: u32,
}

struct DecodedFunction {
    place: InternedFrame,
    /// Of the frame before.
    offset: u64,
    line: u32,
}

/// What a stack needs of a frame. It is apart from the rest so that more of them fit in a cache.
#[derive(Clone, Copy)]
struct Ranked {
    frame: u32,
    /// The function that it usually calls, plus one; 0 for none.
    callee: u32,
}

struct DecodedFrame {
    function: u32,
    /// Where its line numbers start in [`StackTable::lines`].
    lines: u32,
    offset: u64,
}

/// The functions, frames and callers of a segment so far.
#[derive(Default)]
pub struct StackTable {
    pub texts: Vec<Arc<str>>,
    functions: Vec<DecodedFunction>,
    /// The frames of each function, by rank.
    ranked: Vec<Vec<Ranked>>,
    frames: Vec<DecodedFrame>,
    lines: Vec<u32>,
    /// Whether `callers` has frames for its places, and not functions.
    has_positions: bool,
    /// Callers number `n` is at `n - 1`, as its parent and its place. 0 is no callers.
    pub callers: Vec<(u32, u32)>,
    /// The [`Ranked::callee`] of each of those.
    callees: Vec<u32>,
}

impl StackTable {
    pub fn new(has_positions: bool) -> Self {
        Self {
            has_positions,
            ..Self::default()
        }
    }

    /// The number of a frame or of its function, as this table has them.
    #[inline]
    pub fn place_of(&self, step: FrameRef) -> u32 {
        match self.has_positions {
            true => self.ranked[step.function as usize][step.rank as usize].frame,
            false => step.function,
        }
    }

    pub fn function_of(&self, place: u32) -> u32 {
        match self.has_positions {
            true => self.frames[place as usize].function,
            false => place,
        }
    }

    /// Names are numbers in [`Self::texts`].
    fn function(&self, function: u32) -> &InternedFrame {
        &self.functions[function as usize].place
    }

    /// A function as a frame with only its module and its names.
    pub fn frame(&self, function: u32) -> Frame {
        let place = self.function(function);
        let text = |number: u32| self.texts[number as usize].clone();
        let module = place.module.map(|(path, build_id)| Module {
            path: text(path),
            build_id: text(build_id),
        });
        let names = place.lines.iter().map(|line| text(line.function));
        Frame {
            kind: place.kind,
            module: module.map(Arc::new),
            offset: 0,
            lines: names.map(Line::function).collect(),
        }
    }

    /// [`Self::frame`] for each function.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        (0..self.functions.len() as u32).map(|function| self.frame(function))
    }

    pub fn place(&self, place: u32) -> InternedFrame {
        if !self.has_positions {
            return self.function(place).clone();
        }
        let position = &self.frames[place as usize];
        let mut place = self.function(position.function).clone();
        place.offset = position.offset;
        let numbers = &self.lines[position.lines as usize..];
        for (line, &number) in place.lines.iter_mut().zip(numbers) {
            line.line = number;
        }
        place
    }

    pub fn extend(&mut self, blob: &[u8]) -> Result<(), Damage> {
        let bytes = unpack(blob)?;
        let [mut texts, mut functions, rest @ ..] = split::<9>(&bytes)?;
        let [mut owners, mut offsets, mut lines, mut callees, rest @ ..] = rest;
        let [mut parents, mut codes, mut ranks] = rest;
        while !functions.is_empty() {
            let place = self.read_function(&mut functions, &mut texts)?;
            self.functions.push(DecodedFunction {
                place,
                offset: 0,
                line: 0,
            });
        }
        self.ranked.resize(self.functions.len(), Vec::new());
        while !owners.is_empty() {
            let function = below(owners.number()?, self.functions.len())?;
            let callee = below(callees.number()?, self.functions.len() + 1)?;
            let frame = self.frames.len() as u32;
            self.ranked[function as usize].push(Ranked { frame, callee });
            if self.has_positions {
                let (owner, first_line) =
                    (&mut self.functions[function as usize], self.lines.len());
                for _ in 0..owner.place.lines.len() {
                    owner.line = lines.near(owner.line.into())? as u32;
                    self.lines.push(owner.line);
                }
                owner.offset = offsets.near(owner.offset)?;
                self.frames.push(DecodedFrame {
                    function,
                    lines: first_line as u32,
                    offset: owner.offset,
                });
            }
        }
        while !parents.is_empty() {
            let last = self.callers.len();
            let parent = parents.number()?.checked_sub(1).unwrap_or(last as u64);
            let parent = below(parent, last + 1)?;
            let step = self.step(parent, codes.number()?, ranks.number()?)?;
            let step = step.ok_or(DANGLING)?;
            self.callers.push((parent, self.place_of(step)));
            self.callees
                .push(self.ranked[step.function as usize][step.rank as usize].callee);
        }
        Ok(())
    }

    /// The rows of the groups that are wanted, each with the number that its set is to have.
    pub fn rows(
        &self,
        blob: &[u8],
        period: u64,
        groups: &[(SetGroup, Option<u32>)],
    ) -> Result<Vec<Row>, Damage> {
        let bytes = unpack(blob)?;
        let [mut steps, mut codes, mut ranks, mut counts, mut values] = split(&bytes)?;
        let mut rows = Vec::with_capacity(bytes.len() / 5);
        for &(group, wanted) in groups {
            let mut callers = 0;
            for _ in 0..group.rows {
                let (step, code, rank) = (steps.number()?, codes.number()?, ranks.number()?);
                let weight = weight(&mut counts, &mut values, period)?;
                let Some(set) = wanted else { continue };
                callers = below(step.saturating_add(callers.into()), self.callers.len() + 1)?;
                let leaf = self.step(callers, code, rank)?;
                rows.push(Row {
                    set,
                    callers,
                    leaf,
                    weight,
                });
            }
        }
        Ok(rows)
    }

    #[inline]
    fn step(&self, callers: u32, code: u64, rank: u64) -> Result<Option<FrameRef>, Damage> {
        let function = match code {
            NO_FUNCTION => return Ok(None),
            USUAL_FUNCTION => {
                let callee = self.callees[callers.checked_sub(1).ok_or(DANGLING)? as usize];
                callee.checked_sub(1).ok_or(DANGLING)?
            }
            _ => below(code - OTHER_FUNCTION, self.functions.len())?,
        };
        let rank = below(rank, self.ranked[function as usize].len())?;
        Ok(Some(FrameRef { function, rank }))
    }

    fn read_function(
        &mut self,
        column: &mut ColumnReader,
        texts: &mut ColumnReader,
    ) -> Result<InternedFrame, Damage> {
        let code = column.number()?;
        let kind = match code {
            0 | USER_WITH_START_LINES => FrameKind::User,
            1 => FrameKind::Kernel,
            2 => FrameKind::Marker,
            _ => return Err(Damage("a frame is of no known kind")),
        };
        let (has_module, lines) = (column.number()? != 0, column.number()?);
        let mut pair = || {
            let first = text(&mut self.texts, column, texts)?;
            Ok((first, text(&mut self.texts, column, texts)?))
        };
        let module = has_module.then(&mut pair).transpose()?;
        let line = |_| {
            pair().map(|(function, file)| InternedLine {
                function,
                file,
                line: 0,
                start_line: 0,
            })
        };
        let mut lines: Box<[_]> = (0..lines).map(line).collect::<Result<_, Damage>>()?;
        for line in lines.iter_mut().filter(|_| code == USER_WITH_START_LINES) {
            line.start_line = column.number()? as u32;
        }
        Ok(InternedFrame {
            kind,
            module,
            offset: 0,
            lines,
        })
    }
}
