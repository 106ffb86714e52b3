//! Holds finished windows until they have their names, and carries questions to the symbol service.

use std::collections::VecDeque;
use std::sync::Arc;

use profiler_common::{FileId, Place};
use rustc_hash::FxHashMap;

use super::allowance::DwarfBudget;
use super::frames::{NamesQuestion, NativeFrames};
use crate::budget::MemoryLimit;
use crate::inspect::{Depth, Inspector, Named};
use crate::kernel::now;
use crate::process::Processes;
use crate::profile::{Frame, Module};
use crate::recorder::{AddressWindow, Output};
use crate::symbols::{Answered, Client, Urgency};
use crate::waker::{Inbox, Waker};

/// The most windows that wait for names without a deadline.
const MAX_WAITING: usize = 120;

/// A window with all that is needed to build its profiles.
pub struct NamedWindow {
    pub window: AddressWindow,
    /// For each of the window's places, and [`Place::UNKNOWN`].
    pub frames: FxHashMap<Place, Arc<Frame>>,
    pub programs: FxHashMap<FileId, Arc<Module>>,
}

pub struct Naming {
    frames: NativeFrames,
    symbols: Client,
    answers: Inbox<Answered<NamesQuestion, Named>>,
    /// Oldest first, each with the ticket that covers all of its names.
    windows: VecDeque<(AddressWindow, u64)>,
}

impl Naming {
    /// DWARF gets a part of `max_cores` if it `is_rationed`, and otherwise whatever time it needs.
    pub fn new(
        symbols: Client,
        waker: &Waker,
        (is_rationed, max_cores): (bool, Option<f64>),
        memory: MemoryLimit,
    ) -> Self {
        let allowance = is_rationed.then(|| DwarfBudget::new(max_cores));
        Self {
            frames: NativeFrames::new(symbols.downloads, allowance, memory),
            symbols,
            answers: Inbox::new(waker),
            windows: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, output: Output) {
        match output {
            Output::Place(place, window) => self.frames.want_frame(place, window),
            Output::Program(file, window) => self.frames.want_module(file, window),
            Output::Drained => self.frames.flush(),
            Output::Eviction => {
                self.frames.forget_released();
                self.symbols.release();
            }
            Output::Window(window) => self.windows.push_back((*window, self.frames.take_ticket())),
        }
    }

    /// Whether questions about symbols may be put off until the next drain.
    pub fn gather(&mut self, may_gather: bool) {
        self.frames.batches_symbols = may_gather;
    }

    /// Takes answers and asks questions. Files are opened through `processes`.
    pub fn turn(&mut self, processes: &mut Processes) {
        loop {
            let answered = self.answers.next();
            for file in self.symbols.dwarf.take_downloaded() {
                self.frames.name_again(file, Depth::Dwarf);
            }
            let Some(answered) = answered else { break };
            let file = FileId(answered.question.file.id);
            if self.frames.has_new_debug_file(&answered) {
                self.symbols.dwarf.forget(file);
                self.frames.name_again(file, Depth::Symbols);
            }
            self.frames.answer(answered, processes);
        }
        if !self.windows.is_empty() {
            self.frames.flush();
        }
        let Client { quick, dwarf, .. } = &self.symbols;
        for (depth, worker) in [(Depth::Symbols, quick), (Depth::Dwarf, dwarf)] {
            while let Some(question) = self.frames.next_question(depth, processes) {
                let ask = |inspector: &mut Inspector, it: &NamesQuestion| {
                    inspector.names(&it.file, &it.offsets, it.depth)
                };
                worker.ask(Urgency::Normal, question, ask, self.answers.sender());
            }
        }
    }

    /// When the oldest window must go, whatever it still waits for. See [`AddressWindow::due`].
    pub fn next_turn(&self, deadline: Option<u64>) -> Option<u64> {
        self.windows.front()?.0.due(deadline)
    }

    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// The oldest window, if it has its names or can wait for them no longer.
    pub fn next(&mut self, deadline: Option<u64>, processes: &Processes) -> Option<NamedWindow> {
        let is_late =
            (self.next_turn(deadline)).map_or(self.windows.len() > MAX_WAITING, |due| now() >= due);
        let is_ready = |(_, ticket): &mut (_, u64)| is_late || self.frames.is_answered(*ticket);
        let (mut window, _) = self.windows.pop_front_if(is_ready)?;
        let (mut frames, files) = (std::mem::take(&mut window.runtime_frames), &processes.files);
        for place in window.places.iter().copied().chain([Place::UNKNOWN]) {
            (frames.entry(place)).or_insert_with(|| self.frames.frame(place, files));
        }
        let programs = (window.tasks.iter()).filter_map(|it| it.exe.filter(|exe| exe.is_real()));
        let programs = programs
            .map(|exe| (exe, self.frames.module(exe, files)))
            .collect();
        self.frames.release_window(window.number);
        Some(NamedWindow {
            window,
            frames,
            programs,
        })
    }
}
