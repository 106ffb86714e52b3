//! Names places, once each: first from the symbol table, then better from DWARF where there is some.

mod retry;

use std::collections::HashSet;
use std::sync::Arc;

use profiler_common::{FileId, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allowance::DwarfBudget;
use super::queue::OffsetQueue;
use crate::budget::MemoryLimit;
use crate::handle::MappedFile;
use crate::inspect::{Depth, Named, may_pass};
use crate::kernel::now;
use crate::process::{Files, Processes};
use crate::profile::{Frame, FrameKind, Line, Module, printable};
use crate::symbols::{Answered, MAX_JOBS};
use retry::Retry;

/// Names are kept for this many windows after their last use, or for fewer if there would be
/// more than [`MAX_FRAMES`] beyond those of unsealed windows.
const KEPT_WINDOWS: u64 = 60;
const MAX_FRAMES: usize = 50_000;
/// The most offsets of one file that wait for DWARF. Others are put off.
const MAX_QUEUED: usize = 50_000;
/// Fewer offsets than this can all be left for a window's deadline.
const MANY_GATHERED: usize = 256;
/// How often the debug file of a file in use is looked for again, in nanoseconds.
const SEARCH_EVERY: u64 = 30_000_000_000;

struct Cached<T> {
    /// `None` while it is being asked for.
    value: Option<Arc<T>>,
    window: u64,
}

pub struct NamesQuestion {
    pub file: MappedFile,
    pub offsets: Vec<u32>,
    pub depth: Depth,
    ticket: u64,
}

#[derive(Default)]
pub struct NativeFrames {
    frames: FxHashMap<Place, Cached<Frame>>,
    modules: FxHashMap<FileId, Cached<Module>>,
    /// Files that lack a debug file, and when that is next looked for.
    searches: FxHashMap<FileId, u64>,
    /// Files whose DWARF could not be read the last time.
    retries: FxHashMap<FileId, Retry>,
    /// Frames for which DWARF could not be read. It is asked for again when they are next used.
    lacking_lines: FxHashSet<Place>,
    /// The latest window that has used a frame, and the first that has not been sealed.
    window: u64,
    oldest_window: u64,
    /// Function and file names, which many frames share.
    strings: HashSet<Arc<str>>,
    symbols: OffsetQueue,
    dwarf: OffsetQueue,
    /// Files that an earlier window had too. DWARF costs much the same for one offset as for many,
    /// so their offsets are batched until they are [due](Self::flush). A new file may not last that long.
    seen_before: FxHashSet<FileId>,
    is_due: bool,
    /// Whether those are batched for the symbol table too, since waking a worker costs more than a name.
    pub batches_symbols: bool,
    ticket: u64,
    /// With debuginfod, any file may turn out to have DWARF.
    downloads: bool,
    /// `None` for a capture, which takes whatever time DWARF needs.
    allowance: Option<DwarfBudget>,
    memory: MemoryLimit,
}

/// Notes a use, and returns whether the key is new.
fn touch<K: Eq + std::hash::Hash, T>(
    cache: &mut FxHashMap<K, Cached<T>>,
    key: K,
    window: u64,
) -> bool {
    let before = cache.len();
    let cached = cache.entry(key).or_insert(Cached {
        value: None,
        window,
    });
    cached.window = cached.window.max(window);
    cache.len() > before
}

impl NativeFrames {
    pub fn new(downloads: bool, allowance: Option<DwarfBudget>, memory: MemoryLimit) -> Self {
        Self {
            memory,
            downloads,
            allowance,
            ..Self::default()
        }
    }

    pub fn want_module(&mut self, file: FileId, window: u64) {
        let search = self.searches.get_mut(&file).filter(|due| **due <= now());
        let is_due = search.map(|due| *due = now() + SEARCH_EVERY).is_some();
        if file.is_real() && touch(&mut self.modules, file, window) | is_due {
            self.symbols.push(file, self.ticket, &[]);
        }
    }

    /// Takes note of whether an answer's file lacks a debug file, and returns whether one has come.
    pub fn has_new_debug_file(&mut self, answered: &Answered<NamesQuestion, Named>) -> bool {
        let file = FileId(answered.question.file.id);
        match (&answered.answer, answered.question.depth) {
            (Ok(named), Depth::Symbols) if named.awaits_debug_file => {
                self.searches.entry(file).or_insert(now() + SEARCH_EVERY);
                false
            }
            (Ok(_), Depth::Symbols) => self.searches.remove(&file).is_some(),
            _ => false,
        }
    }

    pub fn want_frame(&mut self, place: Place, window: u64) {
        self.want_module(place.file(), window);
        self.window = self.window.max(window);
        let lacked_lines = self.lacking_lines.remove(&place);
        if place.file().is_real() && touch(&mut self.frames, place, window) {
            self.symbols
                .push(place.file(), self.ticket, &[place.offset()]);
        } else if lacked_lines {
            self.ask_for_lines(place.file(), self.ticket, &[place.offset()]);
        }
    }

    /// Lets all that has gathered be asked about, at both depths.
    pub fn flush(&mut self) {
        self.is_due = true;
    }

    /// The ticket that covers every question so far.
    pub fn take_ticket(&mut self) -> u64 {
        self.ticket += 1;
        self.ticket - 1
    }

    pub fn is_answered(&self, ticket: u64) -> bool {
        self.symbols
            .tickets()
            .chain(self.dwarf.tickets().filter(|_| !self.is_dwarf_paused()))
            .all(|open| open > ticket)
    }

    fn is_dwarf_paused(&self) -> bool {
        (self.allowance.as_ref()).is_some_and(|allowance| allowance.is_spent(now()))
    }

    fn queue(&mut self, depth: Depth) -> &mut OffsetQueue {
        match depth {
            Depth::Symbols => &mut self.symbols,
            Depth::Dwarf => &mut self.dwarf,
        }
    }

    fn next(
        &mut self,
        depth: Depth,
        will_keep: impl Fn(FileId) -> bool,
    ) -> Option<(FileId, (u64, Vec<u32>))> {
        self.is_due &= self.symbols.tickets().next().is_some() || !self.dwarf.waiting.is_empty();
        let waiting = (self.dwarf.waiting.values()).chain(self.symbols.waiting.values());
        self.is_due |= waiting.map(|(_, all)| all.len()).sum::<usize>() >= MANY_GATHERED;
        let is_held = |file: &FileId| !self.is_due && self.seen_before.contains(file);
        match depth {
            Depth::Symbols => (self.symbols)
                .next(|file| self.batches_symbols && is_held(file) && will_keep(*file)),
            Depth::Dwarf => self.dwarf.next(is_held),
        }
    }

    /// The next question for the worker of this depth, if it has room for one.
    pub fn next_question(
        &mut self,
        depth: Depth,
        processes: &mut Processes,
    ) -> Option<NamesQuestion> {
        if depth == Depth::Dwarf && self.is_dwarf_paused() {
            return None;
        }
        // A question is paid for when it is answered, so several could overdraw the allowance.
        let is_paid = depth == Depth::Dwarf && self.allowance.is_some();
        while self.queue(depth).asked.len() < if is_paid { 1 } else { MAX_JOBS } {
            let (id, (ticket, offsets)) = self.next(depth, |it| processes.files.will_keep(it))?;
            let Some(file) = processes.open(id) else {
                self.drop_unanswered(id, &offsets, depth);
                continue;
            };
            self.queue(depth).asked.push((id, ticket));
            return Some(NamesQuestion {
                file,
                offsets,
                depth,
                ticket,
            });
        }
        None
    }

    pub fn answer(&mut self, answered: Answered<NamesQuestion, Named>, processes: &mut Processes) {
        let Answered {
            question,
            answer,
            took,
        } = answered;
        let file = FileId(question.file.id);
        (self.queue(question.depth).asked).retain(|(asked, _)| *asked != file);
        if let (Depth::Dwarf, Some(allowance)) = (question.depth, &mut self.allowance) {
            allowance.spend(took, now());
        }
        if let (Depth::Dwarf, Err(error)) = (question.depth, &answer) {
            if self.fail_dwarf(file, &question.offsets, may_pass(error)) {
                let line = format!("{}: {error:#}", question.file.path.display());
                tracing::info!("{}; it is named from its symbol table", printable(&line));
            }
            return;
        }
        let Some(answer) = processes.accept(file, answer) else {
            return self.drop_unanswered(file, &question.offsets, question.depth);
        };
        if question.depth == Depth::Dwarf {
            self.retries.remove(&file);
        }
        if let Some(flaw) = &answer.flaw {
            processes.unreadable.report(&question.file, flaw);
        }
        let is_deeper = answer.deeper || (self.downloads && !answer.has_all_dwarf);
        let module = self.modules.get_mut(&file).map(|cached| &mut cached.value);
        let module = module.map_or(answer.module.clone(), |kept| {
            kept.get_or_insert(answer.module).clone()
        });
        for (&offset, mut frame) in question.offsets.iter().zip(answer.frames) {
            frame.module = Some(Arc::clone(&module));
            for line in &mut frame.lines {
                self.share(&mut line.function);
                self.share(&mut line.file);
            }
            if let Some(cached) = self.frames.get_mut(&Place::new(file, offset)) {
                cached.value = Some(Arc::new(frame));
            }
        }
        if question.depth == Depth::Symbols && is_deeper {
            self.ask_for_lines(file, question.ticket, &question.offsets);
        }
    }

    /// Asks for a file's names again, now that it has a debug file.
    pub fn name_again(&mut self, file: FileId, depth: Depth) {
        let places = self.frames.keys().filter(|place| place.file() == file);
        let offsets: Vec<_> = places.map(|place| place.offset()).collect();
        let oldest = self.dwarf.tickets().min().unwrap_or(self.ticket);
        self.retries.remove(&file);
        self.seen_before.remove(&file);
        match depth {
            Depth::Symbols => self.symbols.push(file, oldest, &offsets),
            Depth::Dwarf => self.ask_for_lines(file, oldest, &offsets),
        }
    }

    fn ask_for_lines(&mut self, file: FileId, ticket: u64, offsets: &[u32]) {
        let queued = self
            .dwarf
            .waiting
            .get(&file)
            .map_or(0, |(_, offsets)| offsets.len());
        let is_backing_off = (self.retries.get(&file)).is_some_and(|it| !it.is_due(self.window));
        if is_backing_off || queued >= MAX_QUEUED || self.memory.is_tight() {
            self.drop_unanswered(file, offsets, Depth::Dwarf);
        } else if !offsets.is_empty() {
            self.dwarf.push(file, ticket, offsets);
        }
    }

    /// Returns whether the fault is one to tell of.
    fn fail_dwarf(&mut self, file: FileId, offsets: &[u32], may_pass: bool) -> bool {
        let is_news = self
            .retries
            .entry(file)
            .or_default()
            .fail(self.window, may_pass);
        let gathered = self.dwarf.waiting.shift_remove(&file).unwrap_or_default().1;
        self.drop_unanswered(file, &[offsets, &gathered].concat(), Depth::Dwarf);
        is_news
    }

    /// A later window will ask again.
    fn drop_unanswered(&mut self, file: FileId, offsets: &[u32], depth: Depth) {
        if depth == Depth::Dwarf {
            let places = offsets.iter().map(|&offset| Place::new(file, offset));
            return self.lacking_lines.extend(places);
        }
        for place in offsets.iter().map(|&offset| Place::new(file, offset)) {
            if self
                .frames
                .get(&place)
                .is_some_and(|cached| cached.value.is_none())
            {
                self.frames.remove(&place);
            }
        }
        if self
            .modules
            .get(&file)
            .is_some_and(|cached| cached.value.is_none())
        {
            self.modules.remove(&file);
        }
    }

    fn share(&mut self, text: &mut Arc<str>) {
        match self.strings.get(text) {
            Some(shared) => *text = Arc::clone(shared),
            None => drop(self.strings.insert(Arc::clone(text))),
        }
    }

    /// The best that is known of a file now.
    pub fn module(&self, file: FileId, files: &Files) -> Arc<Module> {
        let known = self
            .modules
            .get(&file)
            .and_then(|cached| cached.value.clone());
        known.unwrap_or_else(|| Arc::new(Module::named(files.path(file).to_string_lossy())))
    }

    /// The best that is known of a place now. With no answer, that is its file and offset.
    pub fn frame(&self, place: Place, files: &Files) -> Arc<Frame> {
        let known = self
            .frames
            .get(&place)
            .and_then(|cached| cached.value.clone());
        known.unwrap_or_else(|| {
            let module = self.module(place.file(), files);
            let name = match place.file().is_real() {
                true => format!("{}+{:#x}", module.base_name(), place.offset()),
                false => module.path.to_string(),
            };
            Arc::new(Frame {
                kind: FrameKind::User,
                module: Some(module),
                offset: place.offset().into(),
                lines: [Line::function(name)].into(),
            })
        })
    }

    /// Keeps only the names that unsealed windows need.
    pub fn forget_released(&mut self) {
        self.frames
            .retain(|_, cached| cached.window >= self.oldest_window);
        self.frames.shrink_to_fit();
        self.lacking_lines
            .retain(|place| self.frames.contains_key(place));
        self.lacking_lines.shrink_to_fit();
    }

    pub fn release_window(&mut self, window: u64) {
        self.oldest_window = window + 1;
        let mut oldest = (window + 1).saturating_sub(KEPT_WINDOWS);
        let most = self.memory.share(MAX_FRAMES);
        if self.frames.len() > most {
            let mut uses: Vec<_> = self.frames.values().map(|cached| cached.window).collect();
            let last_dropped = *uses.select_nth_unstable_by(most, |a, b| b.cmp(a)).1;
            oldest = oldest.max(last_dropped.min(window) + 1);
        }
        self.frames.retain(|_, cached| cached.window >= oldest);
        self.modules
            .retain(|_, cached| cached.window + KEPT_WINDOWS > window);
        self.lacking_lines
            .retain(|place| self.frames.contains_key(place));
        self.retries
            .retain(|file, _| self.modules.contains_key(file));
        self.dwarf
            .waiting
            .retain(|file, _| self.modules.contains_key(file));
        self.searches
            .retain(|file, _| self.modules.contains_key(file));
        self.seen_before = self.modules.keys().copied().collect();
        self.strings.retain(|text| Arc::strong_count(text) > 1);
    }
}

#[cfg(test)]
mod tests;
