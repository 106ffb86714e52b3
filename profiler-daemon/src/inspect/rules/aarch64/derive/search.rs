//! Follows control flow from assumed states, surest first: known entries, then code that nothing
//! visibly leads to.
//!
//! A trial writes only to steps that had no state, and is then accepted or discarded whole. Stack
//! effects add up, so one return at depth 0, or one meeting with accepted code, pins the state of
//! every step on the way there.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::decode::{Flow, Step};
use super::state::State;

/// All trials of a window may together visit each step this many times.
const VISITS_PER_STEP: usize = 64;
/// How many calls one trial may find not to return.
const MAX_DEAD_ENDS: usize = 8;
/// Accepted guesses give earlier ones code to meet, so the unreached code is gone over again.
const GUESSING_PASSES: usize = 2;

/// What has been worked out about a step.
#[derive(Clone, Copy)]
pub struct Fact {
    pub state: State,
    /// The step at which its function starts.
    pub function: usize,
    is_accepted: bool,
}

/// Why a trial's first state might be right.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    /// Believed unless contradicted.
    Known,
    /// It may be a function that is called through a pointer, or from outside the window.
    Entry,
    /// It may be a case of a `switch`, or an exception handler.
    Body,
}

/// A step that a trial has reached, and the last call on the way, which was assumed to return.
type Visit = (usize, State, Option<usize>);

struct Search<'a> {
    steps: &'a [Step],
    facts: Vec<Option<Fact>>,
    /// The steps of the trial in progress.
    written: Vec<usize>,
    /// Calls that do not return.
    dead_ends: FxHashSet<usize>,
    visits_left: usize,
}

/// The facts about each step. `entry_point` is the step at which the kernel starts a process.
pub fn facts(steps: &[Step], entry_point: Option<usize>) -> Vec<Option<Fact>> {
    let mut search = Search {
        steps,
        facts: vec![None; steps.len()],
        written: Vec::new(),
        dead_ends: FxHashSet::default(),
        visits_left: VISITS_PER_STEP * steps.len(),
    };
    if let Some(step) = entry_point {
        search.attempt(step, State::OUTERMOST, step, Ground::Known);
    }
    for step in (0..steps.len()).filter(|&step| steps[step].is_entry) {
        search.attempt(step, State::ENTRY, step, Ground::Known);
    }
    (0..GUESSING_PASSES).for_each(|_| search.guess());
    search.facts
}

impl Search<'_> {
    /// Tries states on each block that has none: first those at the last computed jump and call.
    fn guess(&mut self) {
        let (mut dispatch, mut call) = (None::<Fact>, None::<Fact>);
        let mut starts_block = true;
        for (at, step) in self.steps.iter().enumerate() {
            if starts_block && !step.is_padding {
                let framed = [dispatch, call].into_iter().flatten();
                for fact in framed.filter(|fact| !fact.state.is_unwound()) {
                    self.attempt(at, fact.state, fact.function, Ground::Body);
                }
                self.attempt(at, State::ENTRY, at, Ground::Entry);
            }
            match (step.flow, self.facts[at]) {
                (_, Some(fact)) if fact.function == at => (dispatch, call) = (None, None),
                (Flow::Computed, fact @ Some(_)) => dispatch = fact,
                (Flow::Call, fact @ Some(_)) => call = fact,
                _ => {}
            }
            starts_block = (starts_block && step.is_padding)
                || !matches!(step.flow, Flow::Next | Flow::Branch(_));
        }
    }

    /// Runs a trial from a step that has no state yet, and accepts it if it holds up.
    fn attempt(&mut self, start: usize, state: State, function: usize, ground: Ground) {
        let mut blamed = Vec::new();
        while self.facts[start].is_none() && blamed.len() <= MAX_DEAD_ENDS {
            let outcome = self.run((start, state, None), function, ground);
            let is_accepted = outcome.is_ok_and(|is_pinned| is_pinned || ground == Ground::Known);
            for step in self.written.drain(..) {
                let fact = self.facts[step].filter(|_| is_accepted);
                self.facts[step] = fact.map(|fact| Fact {
                    is_accepted,
                    ..fact
                });
            }
            match outcome {
                Err(Some(call)) if self.dead_ends.insert(call) => blamed.push(call),
                _ => break,
            }
        }
        if self.facts[start].is_none() {
            // The guess was to blame, not the calls.
            for call in &blamed {
                self.dead_ends.remove(call);
            }
        }
    }

    /// Returns whether something pins the first state, or else the call to blame for a
    /// contradiction. What follows a call is visited last, once every jump could get there first.
    fn run(
        &mut self,
        first: Visit,
        function: usize,
        ground: Ground,
    ) -> Result<bool, Option<usize>> {
        let (mut queue, mut is_pinned) = (VecDeque::from([first]), false);
        while let Some((at, state, call)) = queue.pop_front() {
            self.visits_left = self.visits_left.checked_sub(1).ok_or(None)?;
            let Some(step) = self.steps.get(at) else {
                continue;
            };
            let is_return_site = call.is_some_and(|call| call + 1 == at);
            let known = match self.facts[at] {
                None if step.is_entry && at != first.0 => Some((State::ENTRY, true)),
                fact => fact.map(|fact| (fact.state, fact.is_accepted)),
            };
            if let Some((known, is_sure)) = known {
                // A process's first code may jump to a function, which then has no caller.
                match known.agrees_with(&state) {
                    true => is_pinned |= is_sure && !is_return_site && known.keeps_fp_as(&state),
                    false if is_return_site || state.is_outermost => {}
                    false => return Err(call),
                }
                continue;
            }
            // A call that never returns has led on into the next function.
            let is_astray = step.is_prologue
                || state.would_grow(step.effect)
                || (step.flow == Flow::TailCall && !state.is_unwound());
            if call.is_some() && state.has_saved_lr() && is_astray {
                return Err(call);
            }
            self.facts[at] = Some(Fact {
                state,
                function,
                is_accepted: false,
            });
            self.written.push(at);
            let next = state.after(step.effect);
            // Only a prologue saves the link register.
            is_pinned |= ground == Ground::Entry && next.has_saved_lr() && call.is_none();
            match step.flow {
                Flow::Next => queue.push_front((at + 1, next, call)),
                Flow::Branch(target) => {
                    target
                        .into_iter()
                        .for_each(|to| queue.push_front((to, next, call)));
                    queue.push_front((at + 1, next, call));
                }
                Flow::Jump(Some(target)) => queue.push_front((target, next, call)),
                Flow::Call if ground != Ground::Known && !next.has_saved_lr() => return Err(call),
                Flow::Call if state.is_outermost || self.dead_ends.contains(&at) => {}
                Flow::Call => queue.push_back((at + 1, next, Some(at))),
                Flow::Return if !state.is_unwound() => return Err(call),
                Flow::Return => is_pinned |= state.keeps_fp_as(&State::ENTRY),
                Flow::TailCall => is_pinned |= state.is_unwound(),
                Flow::Jump(None) | Flow::Computed | Flow::Trap => {}
            }
        }
        Ok(is_pinned)
    }
}
