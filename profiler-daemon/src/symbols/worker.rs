//! A thread that puts questions to one inspector, so that those who ask never wait for an answer.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use profiler_common::FileId;

use crate::inspect::Inspector;
use crate::mutex::Mutex;
use crate::stall::{self, Stalled};
use crate::waker::Waker;

/// The most questions of one kind that wait for a worker. Each holds a file open.
pub const MAX_JOBS: usize = 16;

/// How many urgent jobs may pass the others, before those all get their turn. By time, a slow
/// machine would put a new program's symbols before the rules that its first stacks wait for.
const MOST_PASSING: usize = 2 * MAX_JOBS;
/// How long a worker is idle before its inspector gives memory back.
const REST_AFTER: Duration = Duration::from_millis(250);
/// How often an idle worker looks whether a download has finished.
const DOWNLOAD_POLL: Duration = Duration::from_millis(100);
/// And how often whether one that failed is due again.
const RETRY_POLL: Duration = Duration::from_secs(30);
/// A worker that is never idle still writes to the cache this often.
const REST_EVERY: Duration = Duration::from_secs(30);
/// How long one that waits keeps trying the files of a file system that does not answer.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Samples are poorer or dearer until it is answered. But more hot code than the kernel holds
    /// needs rules without end, so these do not always go first.
    High,
    Normal,
}

struct Job {
    urgency: Urgency,
    /// Returns false if it is to be tried again.
    run: Box<dyn FnMut(&mut WorkerState) -> bool + Send>,
}

/// What the thread reports to its [`Worker`]s.
#[derive(Default)]
struct WorkerReports {
    restarts: AtomicU64,
    downloaded: Mutex<Vec<FileId>>,
}

/// When the last clone is dropped, the thread and its inspector end after the job in hand.
#[derive(Clone)]
pub struct Worker {
    jobs: mpsc::Sender<Job>,
    reports: Arc<WorkerReports>,
}

impl Worker {
    /// One that `waits` answers only once debuginfod has, or has taken too long.
    pub(super) fn start(
        name: &str,
        inspector: Inspector,
        waits: bool,
        waker: Waker,
    ) -> Result<Self> {
        let ((jobs, receiver), reports) = (mpsc::channel(), Arc::<WorkerReports>::default());
        let state = WorkerState {
            inspector,
            waits,
            waker,
            reports: reports.clone(),
            stalled_since: None,
            has_stalled_jobs: false,
            next_rest: Instant::now() + REST_EVERY,
        };
        crate::failpoint::check("start a thread")?;
        let thread = thread::Builder::new().name(name.into());
        (thread.spawn(move || state.run(&receiver)))
            .context("cannot start an inspector's thread")?;
        Ok(Self { jobs, reports })
    }

    /// Calls `reply` on the worker's thread, with the answer and the time that it took.
    pub fn ask<Q: Send + 'static, T>(
        &self,
        urgency: Urgency,
        question: Q,
        ask: impl Fn(&mut Inspector, &Q) -> Result<T> + Send + 'static,
        reply: impl Fn(Answered<Q, T>) + Send + 'static,
    ) {
        let mut open = Some(question);
        self.send(urgency, move |state| {
            let Some(question) = open.take() else {
                return true;
            };
            let start = Instant::now();
            let (answer, took) = (ask(&mut state.inspector, &question), start.elapsed());
            if answer.as_ref().is_err_and(|it| it.is::<Stalled>()) && state.waits_for_server() {
                open = Some(question);
                return false;
            }
            while state.is_downloading() && state.waits && state.inspector.wait(DOWNLOAD_POLL) {}
            (state.reports.restarts).store(state.inspector.restarts(), Relaxed);
            reply(Answered {
                question,
                answer,
                took,
            });
            true
        });
    }

    /// The files whose debug file has been downloaded since the last call. One that came while a question
    /// waited for it is here before that question's answer.
    pub fn take_downloaded(&self) -> Vec<FileId> {
        std::mem::take(&mut self.reports.downloaded.lock())
    }

    pub fn forget(&self, file: FileId) {
        // Jobs keep their order only within an urgency, and an earlier one would open the file again.
        for urgency in [Urgency::High, Urgency::Normal] {
            self.tell_after_questions(urgency, move |inspector| inspector.forget(file.0));
        }
    }

    pub(super) fn release(&self) {
        self.send(Urgency::Normal, |state| {
            state.inspector.release();
            true
        });
    }

    pub(super) fn restarts(&self) -> u64 {
        self.reports.restarts.load(Relaxed)
    }

    fn tell_after_questions(
        &self,
        urgency: Urgency,
        tell: impl Fn(&mut Inspector) + Send + 'static,
    ) {
        self.send(urgency, move |state| {
            tell(&mut state.inspector);
            // A question that is tried again would undo it.
            !state.has_stalled_jobs
        });
    }

    fn send(&self, urgency: Urgency, run: impl FnMut(&mut WorkerState) -> bool + Send + 'static) {
        let run = Box::new(run);
        let _ = self.jobs.send(Job { urgency, run });
    }
}

pub struct Answered<Q, T> {
    pub question: Q,
    pub answer: Result<T>,
    pub took: Duration,
}

#[derive(Default)]
struct JobQueue {
    jobs: VecDeque<Job>,
    /// The urgent jobs that have passed those that still wait.
    passed: usize,
}

impl JobQueue {
    fn next(&mut self) -> Option<Job> {
        let is_urgent = |job: &Job| job.urgency == Urgency::High;
        if self.jobs.iter().all(is_urgent) || !self.jobs.iter().any(is_urgent) {
            self.passed = 0;
            return self.jobs.pop_front();
        }
        let is_overdue = self.passed >= MOST_PASSING;
        self.passed += 1;
        let first = (self.jobs.iter()).position(|job| is_urgent(job) != is_overdue)?;
        self.jobs.remove(first)
    }
}

/// What the worker's thread owns.
struct WorkerState {
    inspector: Inspector,
    waits: bool,
    waker: Waker,
    reports: Arc<WorkerReports>,
    /// When a job was first put off for a stalled file system. After [`STALL_TIMEOUT`] it stays set, so no later job waits.
    stalled_since: Option<Instant>,
    /// Whether jobs from before the one in hand are yet to be tried again.
    has_stalled_jobs: bool,
    next_rest: Instant,
}

impl WorkerState {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        // The jobs that wait for a file system are tried again whenever there is no other.
        let (mut queue, mut stalled_jobs) = (JobQueue::default(), Vec::new());
        loop {
            if Instant::now() >= self.next_rest {
                self.rest();
            }
            match jobs.try_recv() {
                Ok(job) => queue.jobs.push_back(job),
                Err(mpsc::TryRecvError::Disconnected) => return,
                Err(mpsc::TryRecvError::Empty) => match queue.next() {
                    Some(mut job) => {
                        self.has_stalled_jobs = !stalled_jobs.is_empty();
                        stalled_jobs.extend((!(job.run)(&mut self)).then_some(job));
                    }
                    None if stalled_jobs.is_empty() => {
                        (self.stalled_since).take_if(|since| since.elapsed() < STALL_TIMEOUT);
                        queue.jobs.extend(self.wait(jobs));
                    }
                    None => {
                        queue.jobs.extend(stalled_jobs.drain(..));
                        queue.jobs.extend(jobs.recv_timeout(stall::LOOK));
                    }
                },
            }
        }
    }

    fn wait(&mut self, jobs: &mpsc::Receiver<Job>) -> Option<Job> {
        if let Ok(job) = jobs.recv_timeout(REST_AFTER) {
            return Some(job);
        }
        self.rest();
        loop {
            let poll = match self.is_downloading() {
                true => Some(DOWNLOAD_POLL),
                false => self.inspector.downloads().then_some(RETRY_POLL),
            };
            let left = |end: Instant| end.saturating_duration_since(Instant::now());
            let pause = poll.into_iter().chain(self.inspector.idle_end().map(left));
            match jobs.recv_timeout(pause.min().unwrap_or(Duration::MAX)) {
                Err(mpsc::RecvTimeoutError::Timeout) => self.rest(),
                received => {
                    self.next_rest = Instant::now() + REST_EVERY;
                    return received.ok();
                }
            }
        }
    }

    fn rest(&mut self) {
        self.inspector.rest();
        self.next_rest = Instant::now() + REST_EVERY;
    }

    /// Also reports the downloads that have finished.
    fn is_downloading(&mut self) -> bool {
        for file in self.inspector.fetched() {
            self.reports.downloaded.lock().push(FileId(file));
            self.waker.wake();
        }
        self.inspector.is_fetching()
    }

    /// A capture may have no later window in which to ask again, and a server may only be slow.
    fn waits_for_server(&mut self) -> bool {
        self.waits
            && self
                .stalled_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                < STALL_TIMEOUT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_jobs_go_first_but_not_for_ever() {
        let job = |urgency| Job {
            urgency,
            run: Box::new(|_| true),
        };
        let mut queue = JobQueue::default();
        queue.jobs.extend([Urgency::Normal; 2].map(job));
        queue
            .jobs
            .extend([Urgency::High; MOST_PASSING + 2].map(job));
        let order = std::iter::from_fn(|| queue.next()).map(|job| job.urgency == Urgency::High);
        let expected = [&[true; MOST_PASSING][..], &[false, false, true, true]].concat();
        assert_eq!(Vec::from_iter(order), expected);
    }

    #[test]
    fn an_inspector_is_told_again_after_an_earlier_question_that_had_to_wait() {
        let waker = Waker::new().unwrap();
        let worker = Worker::start("test", Inspector::new(None), true, waker).unwrap();
        let (asked, steps) = mpsc::channel();
        let (told, (release, held)) = (asked.clone(), mpsc::channel());
        let ask = move |_: &mut Inspector, (): &()| {
            asked.send("ask").unwrap();
            held.recv().map_or(Ok(()), |()| Err(Stalled.into()))
        };
        worker.ask(Urgency::Normal, (), ask, drop);
        worker.tell_after_questions(Urgency::Normal, move |_| told.send("tell").unwrap());
        release.send(()).unwrap();
        drop(release);
        assert_eq!(Vec::from_iter(steps), ["ask", "tell", "ask", "tell"]);
    }
}
