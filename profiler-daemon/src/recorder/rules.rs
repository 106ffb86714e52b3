//! Gets the pages of rules that walks have missed from the symbol service.
//!
//! A question costs more than the page that it is about, so the pages of files in steady use gather
//! until they are [due](Rules::flush).

use indexmap::IndexMap;
use profiler_common::page::{PAGE_BITS, Row};
use profiler_common::{FileId, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::handle::MappedFile;
use crate::kernel::Tables;
use crate::process::Processes;
use crate::symbols::{Answered, MAX_JOBS, Urgency, Worker};
use crate::waker::{Inbox, Waker};

/// A file that has missed this often since the last window is large and hot, and will miss again
/// nearby. From then on its pages are loaded in aligned groups.
const MISSES_BEFORE_GROUPS: u32 = 16;
const GROUP: u32 = 4;
/// The most pages that are waited for. A walk that needs another is cut.
const MAX_WANTED: usize = 8192;
/// The most pages that one stack asks for ahead.
const MAX_EXPECTED: usize = 48;

/// A file and some of its pages.
type RulesQuestion = (MappedFile, Vec<u32>);

pub struct Rules {
    worker: Worker,
    answers: Inbox<Answered<RulesQuestion, Vec<Vec<Row>>>>,
    /// Queued or being compiled.
    wanted: FxHashSet<Place>,
    queued: IndexMap<FileId, Vec<u32>>,
    jobs: usize,
    misses: FxHashMap<FileId, u32>,
    /// The files that had rules at the end of the last window. Another may be slow to answer for.
    lasting: FxHashSet<FileId>,
    is_due: bool,
    /// Whether any page may be put off at present.
    pub gathers: bool,
}

fn first_place(file: FileId, page: u32) -> Place {
    Place::new(file, page << PAGE_BITS)
}

impl Rules {
    pub fn new(worker: Worker, waker: &Waker) -> Self {
        Self {
            worker,
            answers: Inbox::new(waker),
            wanted: FxHashSet::default(),
            queued: IndexMap::new(),
            jobs: 0,
            misses: FxHashMap::default(),
            lasting: FxHashSet::default(),
            is_due: false,
            gathers: false,
        }
    }

    /// Returns whether the page will come.
    pub fn want(&mut self, missed: Place, tables: &Tables) -> bool {
        if self.wanted.contains(&missed) || self.wanted.len() >= MAX_WANTED {
            return self.wanted.contains(&missed);
        }
        let (file, page) = (missed.file(), missed.offset() >> PAGE_BITS);
        let misses = self.misses.entry(file).or_default();
        *misses += 1;
        let group = if *misses > MISSES_BEFORE_GROUPS {
            GROUP
        } else {
            1
        };
        for page in (page - page % group..).take(group as usize) {
            self.queue(first_place(file, page), tables);
        }
        true
    }

    /// Asks ahead for the pages that a walk will probably need. On a saturated host each question
    /// takes several turns of the scheduler, and a deep stack could not ask for them one by one
    /// within its window's deadline.
    pub fn expect(&mut self, places: impl Iterator<Item = Place>, tables: &Tables) {
        let limit = (self.wanted.len() + MAX_EXPECTED).min(MAX_WANTED / 2);
        for place in places {
            if self.wanted.len() >= limit {
                break;
            }
            self.queue(place.page(), tables);
        }
    }

    fn queue(&mut self, page: Place, tables: &Tables) {
        if !tables.has_page(page) && self.wanted.insert(page) {
            self.queued
                .entry(page.file())
                .or_default()
                .push(page.offset() >> PAGE_BITS);
        }
    }

    /// The pages of an answer, each with its rows, or with none if its file cannot be read. When no
    /// answer is left, it asks for the pages that are queued.
    pub fn next(&mut self, processes: &mut Processes) -> Option<Vec<(Place, Vec<Row>)>> {
        let with_rows = |file, pages: Vec<u32>, rows: Option<Vec<_>>| {
            let rows = rows
                .into_iter()
                .flatten()
                .chain(std::iter::repeat(Vec::new()));
            Some(
                pages
                    .into_iter()
                    .map(|page| first_place(file, page))
                    .zip(rows)
                    .collect(),
            )
        };
        if let Some(Answered {
            question, answer, ..
        }) = self.answers.next()
        {
            self.jobs -= 1;
            let file = FileId(question.0.id);
            return with_rows(file, question.1, processes.accept(file, answer));
        }
        let may_wait = |file: &FileId| {
            self.gathers && self.lasting.contains(file) && processes.files.will_keep(*file)
        };
        self.is_due = !self.wanted.is_empty() && (self.is_due || !self.queued.keys().all(may_wait));
        while self.is_due && self.jobs < MAX_JOBS {
            let (id, pages) = self.queued.shift_remove_index(0)?;
            let Some(file) = processes.open(id) else {
                return with_rows(id, pages, None);
            };
            self.jobs += 1;
            let reply = self.answers.sender();
            (self.worker).ask(
                Urgency::High,
                (file, pages),
                |it, (file, pages)| it.rules(file, pages),
                reply,
            );
        }
        None
    }

    /// Has every page asked for, until none is wanted any more.
    pub fn flush(&mut self) {
        self.is_due = true;
    }

    /// Whether any page waits for [`Self::flush`].
    pub fn is_holding(&self) -> bool {
        !self.is_due && !self.queued.is_empty()
    }

    /// Call it when a page is in the kernel's tables.
    pub fn has_come(&mut self, page: Place) {
        self.wanted.remove(&page);
    }

    pub fn end_window(&mut self, tables: &Tables) {
        self.misses.clear();
        self.lasting = tables.files().collect();
    }
}
