//! Real history, pushed to destinations that do as a test tells them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use jiff::Timestamp;
use tempfile::TempDir;

use super::{Destination, Outcome, PushStatus, Pushers, StoredWindow};
use crate::history::{History, HistoryLimits};
use crate::profile::{Frame, FrameId, Labels, Profile, Sample, StackId};
use crate::query::Storage;
use crate::query::synthetic::{frame, losing, profile, starting, valued};

type Judge = Box<dyn FnMut(&[StoredWindow]) -> Outcome + Send>;

struct Scripted {
    name: &'static str,
    address: &'static str,
    max_age: Option<Duration>,
    takes_resident_memory: bool,
    judge: Judge,
    taken: Taken,
}

#[derive(Clone, Default)]
struct Taken(Arc<Mutex<Vec<Profile>>>);

impl Taken {
    fn by(
        &self,
        name: &'static str,
        judge: impl FnMut(&[StoredWindow]) -> Outcome + Send + 'static,
    ) -> Box<Scripted> {
        Box::new(Scripted {
            name,
            address: "",
            max_age: None,
            takes_resident_memory: true,
            judge: Box::new(judge),
            taken: self.clone(),
        })
    }

    fn numbers(&self) -> Vec<i64> {
        self.0.lock().unwrap().iter().map(number).collect()
    }
}

impl Destination for Scripted {
    fn name(&self) -> &'static str {
        self.name
    }

    fn address(&self) -> String {
        self.address.to_owned()
    }

    fn send(&mut self, windows: &[StoredWindow]) -> Outcome {
        let outcome = (self.judge)(windows);
        if outcome == Outcome::Delivered {
            let profiles = windows.iter().map(|window| window.profile.clone());
            self.taken.0.lock().unwrap().extend(profiles);
        }
        outcome
    }

    fn max_age(&self) -> Option<Duration> {
        self.max_age
    }

    fn takes_resident_memory(&self) -> bool {
        self.takes_resident_memory
    }

    fn max_windows(&self) -> usize {
        8
    }
}

/// On the hour, and long ago.
const EPOCH: i64 = 1_600_002_000;

/// Windows are 100 s apart, so that a few dozen fill several segments and partitions.
fn window(number: i64) -> Profile {
    let (own, shared) = (format!("c{number};main;f{number}"), "web;main;a>>b;k:read");
    let lines = [(&*own, 1 + number as u64), (shared, 2), ("idle", 1)];
    let lines = if number % 7 == 6 { &[] } else { &lines[..] };
    let start = Timestamp::from_second(EPOCH + number * 100).unwrap();
    starting(losing(profile(lines), number as u64 % 2), start)
}

fn number(window: &Profile) -> i64 {
    (window.header.start.as_second() - EPOCH) / 100
}

fn rows(window: &Profile) -> BTreeMap<String, (u64, u64)> {
    let row = |sample: &Sample| {
        let key: (Vec<&Arc<Frame>>, &Labels) = (
            window.stack(sample.stack).collect(),
            window.labels(sample.labels),
        );
        (format!("{key:?}"), (sample.count, sample.value))
    };
    window.samples.iter().map(row).collect()
}

struct Host {
    history: Arc<History>,
    pushers: Pushers,
}

impl Host {
    fn start(
        dir: &TempDir,
        limits: HistoryLimits,
        destinations: Vec<Box<dyn Destination>>,
    ) -> Self {
        let history = Arc::new(History::open(dir.path(), limits).unwrap());
        let pushers = Pushers::start(destinations, history.clone(), dir.path(), Duration::ZERO);
        let pushers = pushers.unwrap();
        Self { history, pushers }
    }

    fn with(dir: &TempDir, destination: Box<Scripted>) -> Self {
        Self::start(dir, HistoryLimits::default(), vec![destination])
    }

    fn seal(&self, numbers: std::ops::Range<i64>) {
        numbers.for_each(|number| self.history.append(Arc::new(window(number))));
        self.history.flush();
    }

    /// As if the time between them had passed.
    fn seal_in_time(&self, numbers: std::ops::Range<i64>) {
        numbers.for_each(|number| self.history.append_in_time(Arc::new(window(number))));
    }

    fn until(&self, holds: impl Fn(&[PushStatus]) -> bool) -> Vec<PushStatus> {
        let start = Instant::now();
        loop {
            let status = self.pushers.monitor().read();
            if holds(&status) {
                return status;
            }
            assert!(start.elapsed().as_secs() < 120, "{status:?}");
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn stop(self) {
        self.history.close();
        self.pushers.stop_within(Duration::from_secs(120));
    }
}

fn down(_: &[StoredWindow]) -> Outcome {
    Outcome::Retry("down".to_owned())
}

fn up(_: &[StoredWindow]) -> Outcome {
    Outcome::Delivered
}

#[test]
fn a_new_destination_starts_at_now_and_goes_on_across_restarts() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let host = Host::start(&dir, HistoryLimits::default(), Vec::new());
    host.seal(0..4);
    host.stop();

    let host = Host::with(&dir, taken.by("one", down));
    host.seal(4..40);
    let status = host.until(|status| status[0].failures > 0).remove(0);
    assert_eq!(status.error.as_deref(), Some("down"));
    assert!(status.lag() > Duration::from_hours(24));
    host.stop();

    for numbers in [40..44, 44..45] {
        let host = Host::with(&dir, taken.by("one", up));
        let end = Timestamp::from_second(EPOCH + (numbers.end - 1) * 100 + 10).ok();
        host.seal(numbers);
        host.until(|status| status[0].last_window == end && status[0].lag().is_zero());
        host.stop();
    }
    assert_eq!(taken.numbers(), Vec::from_iter(4..45));
    for sent in taken.0.lock().unwrap().iter() {
        let sealed = window(number(sent));
        assert_eq!((&sent.header, rows(sent)), (&sealed.header, rows(&sealed)));
    }
}

#[test]
fn a_reading_of_memory_is_no_delivery_to_a_backend_of_stacks() {
    let (dir, all, stacks) = (TempDir::new().unwrap(), Taken::default(), Taken::default());
    let mut of_stacks = stacks.by("stacks", up);
    of_stacks.takes_resident_memory = false;
    let host = Host::start(
        &dir,
        HistoryLimits::default(),
        vec![all.by("all", up), of_stacks],
    );
    for number in 0..6 {
        let event = ["cpu-clock", "rss"][number as usize % 2];
        host.history
            .append(Arc::new(valued(window(number), event, &[])));
    }
    host.history.flush();
    let is_over =
        |it: &[PushStatus]| it[0].delivered == 6 && it[1].delivered >= 3 && it[1].lag().is_zero();
    assert_eq!(host.until(is_over)[1].delivered, 3);
    host.stop();
    assert_eq!((all.numbers().len(), stacks.numbers()), (6, vec![0, 2, 4]));
}

#[test]
fn the_backlog_goes_to_a_new_address() {
    let dir = TempDir::new().unwrap();
    let run = |address, judge: fn(&[StoredWindow]) -> Outcome, numbers: std::ops::Range<i64>| {
        let taken = Taken::default();
        let mut destination = taken.by("one", judge);
        destination.address = address;
        let host = Host::with(&dir, destination);
        let last = numbers.end - 1;
        host.seal(numbers);
        host.until(|status| status[0].failures > 0 || taken.numbers().contains(&last));
        host.stop();
        taken.numbers()
    };
    run("mistyped", down, 0..2);
    assert_eq!(run("old", up, 2..3), [0, 1, 2]);
    run("old", down, 3..5);
    assert_eq!(run("new", up, 5..6), [3, 4, 5]);
}

#[test]
fn batches_shrink_to_what_a_slow_backend_takes() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let host = Host::with(&dir, taken.by("one", down));
    host.seal(0..40);
    host.stop();
    let judge = |batch: &[StoredWindow]| if batch.len() < 8 { up } else { down }(batch);
    let host = Host::with(&dir, taken.by("one", judge));
    assert!(host.until(|status| status[0].delivered == 40)[0].failures <= 3);
}

#[test]
fn a_rejected_batch_loses_only_its_bad_window() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let host = Host::with(&dir, taken.by("one", down));
    host.seal(0..12);
    host.stop();
    let judge = |batch: &[StoredWindow]| match batch.iter().any(|w| number(&w.profile) == 3) {
        true => Outcome::Rejected("bad".to_owned()),
        false => Outcome::Delivered,
    };
    let host = Host::with(&dir, taken.by("one", judge));
    let status = host.until(|status| status[0].delivered == 11).remove(0);
    assert_eq!((status.rejected, status.failures), (1, 0));
    assert_eq!(taken.numbers(), Vec::from_iter((0..3).chain(4..12)));
}

#[test]
fn windows_that_retention_took_are_counted() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = is_up.clone();
    let judge = move |batch: &[StoredWindow]| if seen.load(SeqCst) { up } else { down }(batch);
    let limits = HistoryLimits {
        retention: Duration::from_secs(1600),
        ..HistoryLimits::default()
    };
    let host = Host::start(&dir, limits, vec![taken.by("one", judge)]);
    host.seal_in_time(0..40);
    host.until(|status| status[0].expired >= 24);
    is_up.store(true, SeqCst);
    let status = host.until(|status| status[0].expired + status[0].delivered == 40);
    let expired = status[0].expired as i64;
    assert!(expired < 30);
    assert_eq!(taken.numbers(), Vec::from_iter(expired..40));
}

#[test]
fn windows_past_a_destinations_age_are_skipped_and_counted() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let host = Host::with(&dir, taken.by("one", down));
    host.seal_in_time(0..43);
    host.stop();
    let mut destination = taken.by("one", up);
    // Window 39 began 310 s before the last one ended.
    destination.max_age = Some(Duration::from_secs(309));
    let host = Host::with(&dir, destination);
    let status = host.until(|status| status[0].delivered == 3);
    assert_eq!((status[0].too_old, taken.numbers()), (40, vec![40, 41, 42]));
}

#[test]
fn a_window_that_aged_while_the_host_was_off_is_too_old_and_not_rejected() {
    let dir = TempDir::new().unwrap();
    let mut destination = Taken::default().by("one", |_| Outcome::Rejected("old".to_owned()));
    destination.max_age = Some(Duration::from_mins(59));
    let host = Host::with(&dir, destination);
    // They are days old by the wall clock, and minutes old by the time since boot.
    host.seal(0..3);
    let status = host.until(|status| status[0].too_old + status[0].rejected == 3);
    assert_eq!((status[0].too_old, &status[0].error), (3, &None));
}

#[test]
fn a_clock_that_steps_forward_costs_no_window_of_a_backlog() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let year = 365 * 864;
    let host = Host::with(&dir, taken.by("one", down));
    [0..2, year..year + 1]
        .into_iter()
        .for_each(|numbers| host.seal(numbers));
    host.stop();
    let mut destination = taken.by("one", up);
    destination.max_age = Some(Duration::from_mins(59));
    let host = Host::with(&dir, destination);
    host.seal(2..3);
    host.until(|status| status[0].delivered + status[0].expired + status[0].too_old == 4);
    assert_eq!(taken.numbers(), [0, 1, year, 2]);
}

#[test]
fn a_destination_that_hangs_holds_up_neither_another_nor_the_exit() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let (_release, held) = mpsc::channel::<()>();
    let hang = move |batch: &[StoredWindow]| held.recv().map_or(down(batch), |()| down(batch));
    let hanging = Taken::default().by("one", hang);
    let host = Host::start(
        &dir,
        HistoryLimits::default(),
        vec![hanging, taken.by("two", up)],
    );
    host.seal(0..5);
    let status = host.until(|status| status[1].delivered == 5 && !status[0].lag().is_zero());
    assert_eq!(status[0].delivered, 0);
    host.history.close();
    host.pushers.stop();
    assert_eq!(taken.numbers(), Vec::from_iter(0..5));
}

#[test]
fn the_last_window_is_tried_before_the_exit() {
    let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
    let host = Host::with(&dir, taken.by("one", up));
    host.seal(0..1);
    host.stop();
    assert_eq!(taken.numbers(), [0]);
}

#[test]
fn a_backlog_waits_on_disk_and_comes_back_in_bounded_batches() {
    let (dir, sizes) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let ((release, held), seen) = (mpsc::channel::<()>(), sizes.clone());
    let judge = move |batch: &[StoredWindow]| {
        let _ = held.recv();
        seen.lock().unwrap().push(batch.len());
        Outcome::Delivered
    };
    let host = Host::with(&dir, Taken::default().by("one", judge));
    // Over 3 MiB each: 800 stacks of 1,000 frames.
    let trunk = "f;".repeat(999);
    let mut large = profile(&[(&format!("c;{trunk}g"), 1)]);
    let (first, leaf) = (large.samples[0], large.frames.len());
    for number in 1..800 {
        large.frames.push(frame(&format!("g{number}")));
        let mut stack = large.stacks[0].clone();
        stack[999] = FrameId(leaf as u32 + number - 1);
        large.stacks.push(stack);
        let stack = StackId(number);
        large.samples.push(Sample { stack, ..first });
    }
    for _ in 0..8 {
        let window = Arc::new(large.clone());
        let held = Arc::downgrade(&window);
        host.history.append(window);
        host.until(|_| held.strong_count() == 0);
    }
    drop(release);
    host.until(|status| status[0].delivered == 8);
    assert_eq!(sizes.lock().unwrap().iter().max(), Some(&3));
}

#[test]
fn a_cursor_that_is_damaged_or_ahead_of_history_skips_nothing_new() {
    for text in ["99999999999 7 0\n", "nonsense"] {
        let (dir, taken) = (TempDir::new().unwrap(), Taken::default());
        fs::create_dir(dir.path().join("push")).unwrap();
        fs::write(dir.path().join("push/one"), text).unwrap();
        let host = Host::with(&dir, taken.by("one", up));
        host.seal(0..2);
        host.until(|status| status[0].delivered == 2);
    }
}
