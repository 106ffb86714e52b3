//! The one walker. It runs in BPF on live memory, in the daemon on copied stacks, and in tests on
//! arrays. Whatever the rules and the stack hold, it ends within [`MAX_STEPS`].

use bytemuck::{Pod, Zeroable};

use crate::arch::{Cursor, Registers, Rule};
use crate::runtimes::Stacks;
use crate::runtimes::interpreted::Role;
use crate::switch::Kind;
use crate::{Place, WalkEnd};

mod counting;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

pub use counting::Counting;

/// The most user frames in a stack. Beyond it, the leaf end is kept.
pub const MAX_FRAMES: u32 = 1024;
/// The most native frames that give way to an interpreter's.
const MAX_HIDDEN: u32 = 7 * MAX_FRAMES;
pub const MAX_STEPS: u32 = MAX_FRAMES + MAX_HIDDEN;

/// The process that a walk is in.
pub trait Target {
    /// The word at an address of the stack.
    fn read(&self, address: u64) -> Option<u64>;
    /// The place that an address of code maps.
    fn locate(&mut self, address: u64) -> Result<Place, Stop>;
    /// The rule for a place that is not in anonymous memory.
    fn rule(&mut self, place: Place) -> Result<Rule, Stop>;
    /// Takes the next frame, leaf first. `depth` is below [`MAX_FRAMES`].
    fn push(&mut self, depth: u32, place: Place);
    /// Looks for a thread's other stacks. `saved` is a task that the walk has come by, or zero.
    /// A copied stack needs no search, since the kernel has sent the result.
    fn find_stacks(&self, _stacks: &mut Stacks, _saved: u64) {}
    /// A word of the list of frames that an interpreter keeps for this thread, leaf first. They
    /// come in runs. Each starts with an address on the stack, and its frames take the place of
    /// the native frame that holds that address. With [`Target::counting`] there are no addresses.
    fn interpreted(&self, _index: u32) -> Option<u64> {
        None
    }
    fn counting(&self) -> Option<&Counting> {
        None
    }
}

/// Why a walk does not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Ended(WalkEnd),
    /// The target lacks a mapping, a page of rules or a runtime's layout. The walk has not moved, and can go on with
    /// a target that has it.
    Miss,
}

/// A walk in progress: plain data, so that the daemon can finish one that the kernel began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    /// Frames pushed so far.
    pub depth: u32,
    /// Non-zero if the last step followed a frame pointer on trust.
    guessed: u16,
    /// The words of the interpreter's list that have been taken.
    woven: u16,
    /// The calls of an interpreter's loop that have been passed, and those of them that have their mark.
    loops: u16,
    marked: u16,
    /// Native frames that have been left out.
    hidden: u16,
    /// The slots of the current frame in which its return address has been sought.
    tried: u16,
    pub stacks: Stacks,
}

impl Walk {
    #[inline(always)]
    pub fn start(&mut self, registers: &Registers) {
        self.cursor.start(registers);
        self.depth = 0;
        self.guessed = 0;
        self.stacks.start(registers);
        (self.woven, self.loops, self.marked) = (0, 0, 0);
        (self.hidden, self.tried) = (0, 0);
    }

    /// Whether the cursor came from a guess, so that its address may be no code at all.
    #[inline(always)]
    pub fn is_guessed(&self) -> bool {
        self.guessed != 0
    }

    /// Pushes the current frame and moves to its caller.
    #[inline(always)]
    pub fn advance(&mut self, target: &mut impl Target) -> Result<(), Stop> {
        if self.depth >= MAX_FRAMES || u32::from(self.hidden) >= MAX_HIDDEN {
            return Err(Stop::Ended(WalkEnd::TooDeep));
        }
        let next = target.counting().is_none().then_some(self.woven);
        let interpreted = next.and_then(|it| target.interpreted(it.into())).map(Place);
        if let Some(frame) = interpreted.filter(|word| word.is_interpreted()) {
            self.woven += 1;
            self.push(target, frame);
            return Ok(());
        }
        let mut place = target.locate(self.cursor.code_address())?;
        if place.is_managed() {
            return Err(Stop::Miss);
        }
        let is_generated = place == Place::SCRIPT_JIT;
        let Some(role) = self.enter_counted(target, &mut place) else {
            self.guessed = 0;
            return Ok(());
        };
        place = place.as_frame();
        let rule = match place.file().is_fileless() {
            true => Rule::FramePointer,
            false => match target.rule(place) {
                Ok(rule) => rule,
                Err(Stop::Miss) => return Err(Stop::Miss),
                Err(ended) => {
                    self.push(target, place);
                    return Err(ended);
                }
            },
        };
        if matches!(rule, Rule::Signal) && !self.cursor.is_interrupted() {
            // Nothing called the handler: it returns to the very start of this code.
            place = place.plus(1);
        }
        self.guessed = u16::from(matches!(rule, Rule::FramePointer));
        let (ip, bottom) = (self.cursor.ip(), self.cursor.sp());
        let stepped = self.step(rule, target);
        if is_generated && role == Role::Loop && !self.has_reached_interpreter(target, stepped) {
            return self.try_side_exit(ip, bottom);
        }
        let holds = |address: Place| (bottom..self.cursor.sp()).contains(&address.0);
        if role != Role::Foreign {
            self.hidden += 1;
            self.loops += u16::from(role == Role::Loop);
        } else if stepped.is_ok() && interpreted.is_some_and(holds) {
            self.woven += 1;
        } else {
            self.push(target, place);
        }
        stepped.map_err(Stop::Ended)
    }

    #[inline(always)]
    fn step(&mut self, rule: Rule, target: &mut impl Target) -> Result<(), WalkEnd> {
        // Were the two rules merged, the compiler would copy the fields that one lacks from
        // registers that were never set, which the verifier refuses.
        let Rule::Switch(switch) = rule else {
            return self.cursor.step(rule, &|address| target.read(address));
        };
        let read = |address| target.read(address);
        let find = |stacks: &mut Stacks, saved| target.find_stacks(stacks, saved);
        let rule = (self.stacks).enter_frame((switch, &mut self.cursor), &read, find)?;
        self.cursor.step(rule, &read)?;
        if switch.kind == Kind::Preempted {
            self.cursor.enter_preempted();
        }
        Ok(())
    }

    /// Once the walk has stopped, readies the stack for [`Self::weave_rest`]. Returns how taking the
    /// rest makes it end: frames that were to be placed by an address now have no known place.
    #[inline(always)]
    pub fn end_native(&mut self, target: &mut impl Target) -> WalkEnd {
        self.mark_loops(target);
        match target.counting() {
            None if target.interpreted(self.woven.into()).is_some() => WalkEnd::Interpreter,
            Some(_) if target.interpreted(MAX_FRAMES - self.depth).is_some() => WalkEnd::TooDeep,
            _ => WalkEnd::Whole,
        }
    }

    /// Takes one more word of the interpreter's list. Returns false if there is none.
    #[inline(always)]
    pub fn weave_rest(&mut self, target: &mut impl Target) -> bool {
        let word = target.interpreted(self.woven.into()).map(Place);
        let Some(word) = word.filter(|_| self.depth < MAX_FRAMES) else {
            return false;
        };
        self.woven += 1;
        if word.is_interpreted() {
            self.push(target, word);
        }
        true
    }

    /// Takes the frame, if any, out of which a runtime has stepped the cursor.
    #[inline(always)]
    pub fn take_managed(&mut self, target: &mut impl Target, place: Option<Place>) {
        self.guessed = 0;
        if let Some(place) = place.filter(|_| self.depth < MAX_FRAMES) {
            self.push(target, place);
        }
    }

    /// Counts so many frames, out of which a runtime has stepped the cursor.
    pub fn count_managed(&mut self, frames: u32) {
        (self.depth, self.guessed) = (self.depth + frames, 0);
    }

    /// Counts a frame of generated code that is no runtime's, and follows its frame pointer.
    pub fn guess(&mut self, read: &impl Fn(u64) -> Option<u64>) -> Result<(), WalkEnd> {
        (self.depth, self.guessed) = (self.depth + 1, 1);
        self.cursor.step(Rule::FramePointer, read)
    }

    /// Gives up after a miss, keeping the current frame if its place is known.
    #[inline(always)]
    pub fn abandon(&mut self, target: &mut impl Target) {
        if self.depth < MAX_FRAMES
            && let Ok(place) = target.locate(self.cursor.code_address())
        {
            self.push(target, place.unmanaged().as_frame());
        }
    }

    /// Advances until the walk stops.
    pub fn run(&mut self, target: &mut impl Target) -> Stop {
        loop {
            if let Err(stop) = self.advance(target) {
                return stop;
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, target: &mut impl Target, place: Place) {
        target.push(self.depth, place);
        self.depth += 1;
    }
}
