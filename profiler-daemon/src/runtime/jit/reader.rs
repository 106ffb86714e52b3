//! The thread that reads perf maps and jitdumps. It gives each open question one slice in turn, so
//! that a huge file holds up no other. Every question is answered.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::allowance::Allowance;
use super::listing::{Listing, Search, Wanted};
use super::name;
use super::writer::{Flaw, SLACK, Writer, wall_time};
use crate::budget::memory::share;
use crate::export::printable;
use crate::kernel::side_band::Map;
use crate::process::procfs;
use crate::profile::Frame;
use crate::runtime::Wake;

/// For the code of all processes, in equal parts.
const MAX_BYTES: usize = 24 << 20;
/// So little is read even past the allowance, so that a huge file does not cost others their names.
const TRIFLE: u64 = 16 << 10;
/// After this many, an open question gets its slice.
const MAX_JOBS_IN_A_ROW: u32 = 64;
/// A process as young as this may be about to make its file.
const YOUTH: Duration = Duration::from_secs(1);

pub enum Job {
    /// A process had generated code at `time`. What was written before `since` is another's.
    /// It is answered like a question.
    Meet {
        pid: u32,
        since: u64,
        time: u64,
    },
    /// Its first jitdump. A later one comes with a question.
    Dump(Map),
    Ask(Question),
    Forget,
}

pub struct Question {
    pub wanted: Vec<Wanted>,
    pub dump: Option<Map>,
    pub exited: Option<u64>,
    pub replaced: Option<u64>,
    pub is_patient: bool,
}

#[derive(Default)]
pub struct Answer {
    pub frames: Vec<(Wanted, Arc<Frame>)>,
    /// False if more names may follow.
    pub is_last: bool,
    pub has_file: bool,
    /// Whether the process has a file, or may have soon.
    pub is_hopeful: bool,
    /// Whether its names are complete only once it has ended.
    pub writes_late: bool,
    pub trouble: Option<String>,
}

struct Link {
    jobs: mpsc::Sender<(u16, Job)>,
    answers: mpsc::Receiver<(u16, Answer)>,
    thread: JoinHandle<()>,
}

/// The queues need no limit of their own: a slot has one meeting or question open at most,
/// is not forgotten before the answer, and sends one dump.
pub struct Reader {
    wake: Wake,
    link: Option<Link>,
}

impl Reader {
    pub fn new(wake: Wake) -> Self {
        Self { wake, link: None }
    }

    /// The first job starts the thread. Returns false if there is none.
    pub fn send(&mut self, slot: u16, job: Job) -> bool {
        if self.link.is_none() {
            let ((jobs, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
            let wake = Arc::clone(&self.wake);
            let work = move || {
                serve(&inbox, |slot, answer| {
                    let _ = outbox.send((slot, answer));
                    wake();
                })
            };
            let thread = thread::Builder::new().name("jit".into()).spawn(work);
            self.link = thread.ok().map(|thread| Link {
                jobs,
                answers,
                thread,
            });
        }
        (self.link.as_ref()).is_some_and(|link| link.jobs.send((slot, job)).is_ok())
    }

    pub fn next(&self) -> Option<(u16, Answer)> {
        self.link.as_ref()?.answers.try_recv().ok()
    }

    pub fn is_alive(&self) -> bool {
        (self.link.as_ref()).is_some_and(|link| !link.thread.is_finished())
    }
}

fn serve(jobs: &mpsc::Receiver<(u16, Job)>, reply: impl Fn(u16, Answer)) {
    let mut subjects = FxHashMap::<u16, Subject>::default();
    let mut open = VecDeque::<(u16, Search, bool)>::new();
    let mut allowance = Allowance::default();
    for turn in (0..=MAX_JOBS_IN_A_ROW).cycle() {
        let job = match open.is_empty() {
            true => jobs.recv().map_err(mpsc::TryRecvError::from),
            false if turn == 0 => Err(mpsc::TryRecvError::Empty),
            false => jobs.try_recv(),
        };
        match job {
            Err(mpsc::TryRecvError::Disconnected) => return,
            Err(mpsc::TryRecvError::Empty) => {
                if let Some((slot, mut search, is_patient)) = open.pop_front()
                    && let Some(subject) = subjects.get_mut(&slot)
                {
                    let answer = subject.advance(&mut search, is_patient, &mut allowance);
                    if !answer.as_ref().is_some_and(|answer| answer.is_last) {
                        open.push_back((slot, search, is_patient));
                    }
                    answer.into_iter().for_each(|answer| reply(slot, answer));
                }
            }
            Ok((slot, Job::Meet { pid, since, time })) => {
                let subject = subjects
                    .entry(slot)
                    .insert_entry(Subject::new(pid, since, time));
                reply(slot, subject.get().answer(Vec::new(), true));
            }
            Ok((slot, Job::Dump(map))) => {
                if let Some(subject) = subjects.get_mut(&slot) {
                    subject.meet_dump(map);
                    reply(slot, subject.answer(Vec::new(), false));
                }
            }
            Ok((slot, Job::Ask(mut question))) => {
                let Some(subject) = subjects.get_mut(&slot) else {
                    continue;
                };
                if let Some(map) = question.dump.take() {
                    subject.meet_dump(map);
                }
                subject.look(&question);
                let listings = subjects.values_mut().filter_map(|it| it.listing.as_mut());
                let mut listings: Vec<_> = listings.collect();
                let budget = share(MAX_BYTES) / listings.len().max(1);
                listings
                    .iter_mut()
                    .for_each(|it| it.code.set_budget(budget));
                if let Some(listing) = subjects.get_mut(&slot).and_then(|it| it.listing.as_mut()) {
                    (listing.code).heat(question.wanted.iter().map(|wanted| wanted.address));
                }
                open.push_back((slot, Search::new(question.wanted), question.is_patient));
            }
            Ok((slot, Job::Forget)) => drop(subjects.remove(&slot)),
        }
    }
}

/// What the thread knows of one slot's process.
struct Subject {
    pid: u32,
    /// Absent if it was gone before it could be looked at.
    writer: Option<Writer>,
    listing: Option<Listing>,
    flaw: Option<Flaw>,
}

impl Subject {
    fn new(pid: u32, since: u64, time: u64) -> Self {
        let writer = Writer::of(pid).filter(|it| it.started <= wall_time(time) + SLACK);
        let mut subject = Self {
            pid,
            writer,
            listing: None,
            flaw: None,
        };
        if let Some(writer) = subject.writer.as_mut().filter(|_| since > 0) {
            writer.started = writer.started.max(wall_time(since));
        }
        subject.open();
        subject
    }

    fn meet_dump(&mut self, map: Map) {
        if let Some(writer) = &mut self.writer {
            writer.dump = Some(map);
        }
        if self.listing.is_none() {
            self.open();
        }
    }

    /// A map comes first, as runtimes keep it more up to date. A file that was deleted stays in use.
    fn open(&mut self) {
        self.flaw = None;
        let Some(writer) = &mut self.writer else {
            return;
        };
        if self.listing.as_ref().is_some_and(Listing::is_dump) {
            return;
        }
        writer.retry_folder();
        let mut found = writer.open_map();
        if matches!(found, Err(Flaw::Owner { .. })) {
            writer.follow_user();
            found = writer.open_map();
        }
        match found {
            Ok(new) if (self.listing.as_ref()).is_some_and(|it| it.identity == new.identity) => {}
            Err(_) if self.listing.is_some() => {}
            Ok(new) => self.listing = Some(new),
            Err(_) if writer.dump.is_some() => match writer.open_dump() {
                Ok(dump) => self.listing = Some(dump),
                Err(flaw) => self.flaw = Some(flaw),
            },
            Err(flaw) => self.flaw = Some(flaw),
        }
    }

    fn look(&mut self, question: &Question) {
        self.open();
        let Some(listing) = &mut self.listing else {
            return;
        };
        self.flaw = listing.look().err();
        // An exit may be that of its first thread only.
        let exited = question.exited.filter(|_| !procfs::is_running(self.pid));
        let ended = exited.or(question.replaced).map(wall_time);
        if ended.is_some_and(|ended| listing.modified > Some(ended + 5 * SLACK)) {
            self.flaw = Some(Flaw::TakenOver);
        }
    }

    /// Reads one slice.
    fn advance(
        &mut self,
        search: &mut Search,
        is_patient: bool,
        allowance: &mut Allowance,
    ) -> Option<Answer> {
        let user = self.writer.as_ref().map_or(0, |writer| writer.uid);
        let spent = allowance.spent(user, is_patient);
        if spent > 1.0 && self.listing.as_ref().is_some_and(|it| it.unread() > TRIFLE) {
            self.flaw = Some(Flaw::TooLarge);
        }
        let mut is_last = true;
        // A mere look reads nothing: only what is hot by then is sure to be kept of a huge file.
        let is_worth_it = self.flaw.is_none() && !search.is_empty();
        if let Some(listing) = self.listing.as_mut().filter(|_| is_worth_it) {
            let before = cpu_time();
            let has_more = listing.read_slice(search);
            if spent <= 1.0 {
                allowance.charge(user, cpu_time().saturating_sub(before));
            }
            match has_more {
                Ok(true) => return None,
                Err(flaw) => self.flaw = Some(flaw),
                Ok(false) => {
                    let missed = search.finish(&listing.code);
                    // Half of the time is kept for what the file gains.
                    if listing.code.lacks_hot && !missed.is_empty() && spent < 0.5 {
                        listing.rewind();
                        search.retry(missed);
                        is_last = false;
                    }
                }
            }
        }
        Some(self.answer(std::mem::take(&mut search.named), is_last))
    }

    fn answer(&self, named: Vec<(Wanted, Arc<[u8]>)>, is_last: bool) -> Answer {
        let Some(writer) = &self.writer else {
            return Answer {
                is_last,
                ..Answer::default()
            };
        };
        let mut made = std::collections::HashMap::<Arc<[u8]>, Arc<Frame>>::new();
        let frames = named.into_iter().map(|(wanted, name)| {
            let frame = (made.entry(name)).or_insert_with_key(|name| name::frame(name).into());
            (wanted, Arc::clone(frame))
        });
        let has_dump = (self.listing.as_ref()).map_or(writer.dump.is_some(), Listing::is_dump);
        let flaw = self.flaw.as_ref();
        let trouble = flaw.filter(|flaw| !matches!(flaw, Flaw::Missing | Flaw::LeftOver));
        Answer {
            frames: frames.collect(),
            is_last,
            has_file: self.listing.is_some(),
            is_hopeful: self.listing.is_some() || SystemTime::now() < writer.started + YOUTH,
            writes_late: writer.is_jvm || has_dump,
            trouble: trouble.map(|flaw| {
                let path = writer.path(has_dump);
                let path = printable(&path.to_string_lossy()).into_owned();
                format!("{path} of process {} is not used: {flaw}", self.pid)
            }),
        }
    }
}

fn cpu_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}
