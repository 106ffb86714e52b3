//! Finds the call path in which a service's time changed.
//!
//! The path has every function under which most of the change lies, outermost first. So it goes as
//! deep as the change stays together, and passes over callers that share it out among themselves.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Change;
use super::reading::SelectionReader;
use crate::profile::{CodeOwner, FrameKind, Profile, unnamed_parts};
use crate::query::{
    NameId, NameTable, NamedStacks, OutermostCalls, Weight, name_both, name_of, ratio,
    separate_builds,
};
use crate::runtimes::classify;

/// The part of a change that counts as most of it. At a half, noise would pick one of two equals.
pub const MOST: f64 = 2.0 / 3.0;
/// The least part of a change for which a function below the end of the path is named.
const BRANCH: f64 = 0.2;
/// Stands in a path for callers of which none has most of the change.
pub const GAP: &str = "…";
/// Of each side.
const SAMPLES: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Cause {
    pub path: Vec<String>,
    /// The one of the path to tell first: the innermost of the application's, if that says anything.
    pub function: String,
    pub is_application: bool,
    /// The part of the change that lies under `function`.
    pub part: f64,
    /// If the path ends at `function`: the named functions below it that have most, with their parts.
    pub branches: Vec<(String, f64)>,
    /// Whether all of the service grew alike, as it does under more of the same load.
    pub is_even: bool,
}

#[derive(Clone, Copy, Default)]
struct FunctionSums {
    /// In parts of the whole change.
    growth: f64,
    /// In parts of the side that has less.
    base: f64,
    /// On the side that has more: its share, and that times the depth of its outermost call.
    share: f64,
    depth: f64,
}

/// `None` if a function's new share turns out to be that of another build's unnamed function.
pub fn find(reading: &SelectionReader, change: &Change) -> Result<Option<Cause>> {
    let excerpt = |range| {
        let mut query = reading.part(range, Some(&change.service))?;
        query.needs_files = true;
        reading.excerpt(&query, SAMPLES)
    };
    let mut sides = [
        (excerpt(&change.after)?, change.to),
        (excerpt(&change.before)?, change.from),
    ];
    // A fall is a growth, seen backwards.
    if change.growth() < 0.0 {
        sides.reverse();
    }
    let [(mut more, more_rate), (mut less, less_rate)] = sides;
    separate_builds(&mut [&mut more, &mut less]);
    let (mut names, stacks) = name_both([&more, &less]);
    let anchor = change.share.as_ref().map(|share| names.id(&share.function));
    let rates = anchor.map_or([more_rate, less_rate], |_| [1.0, 1.0]);
    let sides = Sides {
        stacks,
        rates,
        anchor,
    };
    let tally = Tally::of(&sides, names.iter().len());
    if anchor.is_some() && tally.growth <= 0.0 {
        return Ok(None);
    }
    let mut cause = tally.cause(&names, &more);
    cause.is_even &= anchor.is_none();
    if !cause.is_even && cause.path.last() == Some(&cause.function) {
        cause.branches = tally.branches(&sides, names.id(&cause.function), &names);
    }
    Ok(Some(cause))
}

/// The side that has more comes first.
struct Sides<'a> {
    stacks: [NamedStacks<'a>; 2],
    rates: [f64; 2],
    /// If there is one, only the stacks that have it can grow.
    anchor: Option<NameId>,
}

impl Sides<'_> {
    /// Gives each stack with its side, its share of that side, and what it adds to the growth.
    fn visit(&self, mut visit: impl FnMut(&[NameId], usize, f64, f64)) {
        let (rates, mut names) = ([self.rates[0], -self.rates[1]], Vec::new());
        for (side, (stacks, rate)) in self.stacks.iter().zip(rates).enumerate() {
            let total = Weight::of(stacks.profile).value as f64;
            for (stack, weight) in Weight::by_stack(stacks.profile) {
                names.clear();
                names.extend(stacks.get(stack));
                let share = ratio(weight.value as f64, total);
                let grows = self.anchor.is_none_or(|anchor| names.contains(&anchor));
                visit(&names, side, share, if grows { share * rate } else { 0.0 });
            }
        }
    }
}

#[derive(Default)]
struct Tally {
    growth: f64,
    functions: Vec<FunctionSums>,
    /// The growth of each caller's calls of each callee.
    calls: FxHashMap<(NameId, NameId), f64>,
    has_base: bool,
}

impl Tally {
    fn of(sides: &Sides, names: usize) -> Self {
        let mut tally = Self {
            functions: vec![FunctionSums::default(); names],
            ..Self::default()
        };
        let mut outermost = OutermostCalls::new(names);
        sides.visit(|stack, side, share, growth| {
            tally.growth += growth;
            tally.has_base |= side == 1 && share > 0.0;
            let mut caller = None;
            for (depth, name) in outermost.of(stack.iter().copied()).enumerate() {
                let sums = &mut tally.functions[name as usize];
                sums.growth += growth;
                if side == 0 {
                    sums.share += share;
                    sums.depth += share * depth as f64;
                } else {
                    sums.base += share;
                }
                if let Some(caller) = caller.replace(name) {
                    *tally.calls.entry((caller, name)).or_default() += growth;
                }
            }
        });
        for sums in &mut tally.functions {
            sums.growth = ratio(sums.growth, tally.growth);
        }
        tally
    }

    /// Each stack counts for its innermost function that is large enough, so no two overlap.
    fn branches(&self, sides: &Sides, end: NameId, names: &NameTable) -> Vec<(String, f64)> {
        let is_branch = |&&name: &&NameId| {
            let text = names.get(name);
            (BRANCH..MOST).contains(&self.functions[name as usize].growth)
                && !text.starts_with('[')
                && unnamed_parts(text).is_none()
        };
        let mut parts = FxHashMap::<NameId, f64>::default();
        sides.visit(|stack, _, _, growth| {
            let below = stack.iter().skip_while(|&&name| name != end);
            if let Some(&name) = below.filter(is_branch).last() {
                *parts.entry(name).or_default() += growth / self.growth;
            }
        });
        let large = parts.into_iter().filter(|&(_, part)| part >= BRANCH);
        let mut large =
            Vec::from_iter(large.map(|(name, part)| (names.get(name).to_owned(), part)));
        large.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        large
    }

    fn cause(&self, names: &NameTable, more: &Profile) -> Cause {
        let sums = |name: NameId| self.functions[name as usize];
        let mut held = Vec::from_iter(
            (0..self.functions.len() as NameId).filter(|&it| sums(it).growth >= MOST),
        );
        let depth = |&name: &NameId| ratio(sums(name).depth, sums(name).share);
        held.sort_by(|a, b| depth(a).total_cmp(&depth(b)));
        let mut path = Vec::new();
        for (at, &name) in held.iter().enumerate() {
            let is_called = match at.checked_sub(1) {
                None => depth(&name) < 0.5,
                Some(caller) => self
                    .calls
                    .get(&(held[caller], name))
                    .is_some_and(|&it| it >= self.growth / 2.0),
            };
            path.extend((!is_called).then(|| GAP.to_owned()));
            path.push(names.get(name).to_owned());
        }
        // What stands over nearly all of the base, as `main` does, says nothing of the change.
        let is_telling =
            |name: NameId| !self.has_base || sums(name).growth - sums(name).base > 0.15;
        let is_even = !held.iter().any(|&name| is_telling(name));
        let owners = Vec::from_iter(held.iter().map(|&name| owner(more, names.get(name))));
        let rank = |&at: &usize| {
            let by_owner = [
                None,
                Some(CodeOwner::Runtime),
                Some(CodeOwner::Library),
                Some(CodeOwner::Application),
            ];
            (
                is_telling(held[at]),
                by_owner.iter().position(|it| *it == owners[at]),
                at,
            )
        };
        let Some(chosen) = (0..held.len()).max_by_key(rank) else {
            return Cause::default();
        };
        Cause {
            path,
            function: names.get(held[chosen]).to_owned(),
            is_application: owners[chosen] == Some(CodeOwner::Application),
            part: sums(held[chosen]).growth.min(1.0),
            branches: Vec::new(),
            is_even,
        }
    }
}

/// `None` for the kernel, and where it is not known.
pub fn owner(profile: &Profile, name: &str) -> Option<CodeOwner> {
    let frames = profile
        .frames
        .iter()
        .filter(|it| it.kind == FrameKind::User && it.module.is_some());
    let mut lines = frames.flat_map(|frame| frame.lines.iter().map(move |line| (frame, line)));
    let (frame, line) = lines.find(|(frame, line)| name_of(frame, line) == name)?;
    Some(classify(frame, line)?.owner)
}
