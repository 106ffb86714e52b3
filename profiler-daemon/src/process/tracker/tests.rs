//! Forks, execs and exits, in the orders in which their records can arrive.

use profiler_common::Place;

use super::*;

fn program(file: u32) -> Mapping {
    Mapping {
        start: 0x40_0000,
        end: 0x50_0000,
        place: Place::new(FileId(file), 0),
    }
}

fn running(file: u32) -> Tracker {
    let mut tracker = Tracker::default();
    tracker.found(0, 1, 0, Some(FileId(file)), &[program(file)]);
    tracker
}

fn mapped(tracker: &Tracker, pid: u32, time: u64) -> Vec<Mapping> {
    tracker.image(pid, time).unwrap().space.at(time)
}

#[test]
fn each_moment_has_its_own_program_through_exec_and_id_reuse() {
    let mut tracker = running(5);
    tracker.fork(10, 2, 1);
    tracker.exec(20, 2);
    assert_eq!(tracker.map(21, 2, program(6)), Some(Change::Process(2)));
    tracker.exit(2);
    tracker.fork(40, 2, 1);
    for (time, file) in [(15, 5), (25, 6), (45, 5)] {
        assert_eq!(mapped(&tracker, 2, time), [program(file)]);
        assert_eq!(tracker.image(2, time).unwrap().exe, Some(FileId(file)));
    }
    assert!(tracker.image(2, 5).is_none());
    assert_eq!(mapped(&tracker, 1, 45), [program(5)]);
}

#[test]
fn a_process_stays_until_its_last_thread_is_gone_and_its_window_sealed() {
    let mut tracker = running(5);
    tracker.exit(1);
    tracker.release(100, 100, |_| true);
    tracker.release(200, 250, |_| false);
    tracker.release(250, 300, |_| false);
    assert_eq!(tracker.count(), 1);
    tracker.release(251, 350, |_| false);
    assert_eq!(tracker.count(), 0);
}

#[test]
fn a_gap_casts_doubt_until_the_next_exec_or_reading() {
    let mut tracker = running(5);
    assert_eq!(tracker.gap(50), Some(Change::All));
    tracker.fork(70, 2, 1);
    tracker.exec(80, 2);
    let trusted =
        |tracker: &Tracker, pid, time| tracker.image(pid, time).unwrap().is_trusted_at(time);
    let moments = [(1, 49), (1, 50), (2, 75), (2, 85)];
    assert_eq!(
        moments.map(|(pid, time)| trusted(&tracker, pid, time)),
        [true, false, false, true]
    );

    let since = tracker.latest(1).unwrap().first_doubt();
    tracker.found(since, 1, 0, None, &[program(7)]);
    assert!(trusted(&tracker, 1, 60));
    assert_eq!(
        [mapped(&tracker, 1, 49), mapped(&tracker, 1, 60)],
        [[program(5)], [program(7)]]
    );
}

#[test]
fn churn_is_bounded_and_spares_the_living() {
    let mut tracker = running(5);
    for pid in 2..200_000 {
        tracker.fork(pid.into(), pid, 1);
        tracker.exit(pid);
    }
    assert!(tracker.count() <= MAX_WEIGHT / EMPTY_WEIGHT * 5 / 4);
    assert_eq!(mapped(&tracker, 1, u64::MAX), [program(5)]);
}

#[test]
fn the_children_of_a_large_process_are_bounded_by_their_mappings() {
    let library = |file: u32| Mapping {
        start: u64::from(file) << 32,
        end: (u64::from(file) << 32) + 1,
        ..program(file)
    };
    let mut tracker = Tracker::default();
    tracker.found(0, 1, 0, None, &Vec::from_iter((5..1005).map(library)));
    for pid in 2..5000 {
        tracker.fork(pid.into(), pid, 1);
        tracker.map(pid.into(), pid, program(2000));
        tracker.exit(pid);
    }
    assert!((100..MAX_WEIGHT / 1000 * 5 / 4).contains(&tracker.count()));
}

#[test]
fn an_executable_stack_is_not_the_program() {
    let mut tracker = Tracker::default();
    tracker.exec(1, 1);
    for (time, file) in [(2, FileId::ANONYMOUS.0), (3, 5), (4, 6)] {
        tracker.map(time, 1, program(file));
    }
    assert_eq!(tracker.latest(1).unwrap().exe, Some(FileId(5)));
}
