//! What goes, and when.

use tempfile::tempdir;

use super::*;

#[test]
fn partitions_go_once_all_their_windows_are_too_old() {
    let (dir, windows) = (tempdir().unwrap(), windows((0..=24).map(|n| n * HOUR / 2)));
    let limits = HistoryLimits {
        retention: Duration::from_secs(8 * HOUR as u64),
        ..HistoryLimits::default()
    };
    let history = store(dir.path(), limits, &windows);
    assert_holds(&history, &windows[8..]);
    assert_eq!(history.status().kept.unwrap().since, time(4 * HOUR));
    assert_eq!(files(dir.path(), "windows.db").len(), 9);
}

#[test]
fn a_shorter_retention_applies_after_a_restart() {
    let (dir, windows) = (
        tempdir().unwrap(),
        windows([0, 10, HOUR, 3 * HOUR, 3 * HOUR + 600]),
    );
    store(dir.path(), HistoryLimits::default(), &windows[..3]);
    let limits = HistoryLimits {
        retention: Duration::from_hours(1),
        ..HistoryLimits::default()
    };
    assert_holds(&store(dir.path(), limits, &windows[3..]), &windows[3..]);
}

#[test]
fn a_clock_that_steps_back_loses_nothing() {
    let year = 365 * 24 * HOUR;
    let (dir, windows) = (
        tempdir().unwrap(),
        windows([0, 10, 20, 10, 20, -HOUR, -year, 10 - year]),
    );
    let history = store(dir.path(), HistoryLimits::default(), &windows);
    assert_holds(&history, &windows);
    let twice = history
        .select(&Query::all(time(10)..time(20)), FUNCTIONS)
        .unwrap();
    assert_eq!(twice.header.duration, windows[1].header.duration * 2);
}

#[test]
fn a_clock_that_steps_forward_ages_nothing_even_across_restarts() {
    let year = 365 * 24 * HOUR;
    let windows = windows([0, 10, year, year + 10, year + 20, 50, 60]);
    for keeps_ages in [true, false] {
        let dir = tempdir().unwrap();
        for run in [&windows[..3], &windows[3..4], &windows[4..]] {
            let history = History::open(dir.path(), HistoryLimits::default()).unwrap();
            run.iter().for_each(|window| history.append(window.clone()));
            history.close();
            if !keeps_ages {
                fs::remove_file(dir.path().join("history-ages")).unwrap();
            }
        }
        assert_holds(&reopen(dir.path()), &windows);

        // What bears next year's date goes when its time is up, like the rest.
        let later = [window(8 * 24 * HOUR)];
        assert_holds(&store(dir.path(), HistoryLimits::default(), &later), &later);
    }
}

#[test]
fn time_in_which_the_daemon_was_stopped_counts_only_within_one_boot() {
    let limits = HistoryLimits {
        retention: Duration::from_secs(1),
        ..HistoryLimits::default()
    };
    let (dirs, windows) = ([(); 2].map(|()| tempdir().unwrap()), windows([0, HOUR]));
    for dir in &dirs {
        store(dir.path(), limits, &windows[..1]);
    }
    let ages = dirs[1].path().join("history-ages");
    let text = fs::read_to_string(&ages).unwrap();
    fs::write(ages, text.replace(r#""boot_id":""#, r#""boot_id":"other"#)).unwrap();
    std::thread::sleep(limits.retention);

    let [same_boot, other_boot] = dirs.each_ref().map(|dir| {
        let history = History::open(dir.path(), limits).unwrap();
        let first = *history
            .shared
            .lock()
            .catalog
            .partitions
            .values()
            .next()
            .unwrap();
        (history, first.stored_at)
    });
    assert!(other_boot.1 - same_boot.1 >= 1_000_000_000);
    same_boot.0.append(windows[1].clone());
    same_boot.0.close();
    assert_holds(&same_boot.0, &windows[1..]);
}

#[test]
fn windows_whose_rollup_failed_are_rolled_up_before_they_go_or_counted_as_lost() {
    let windows: Vec<_> = (0..72).map(|n| window_of(n * HOUR / 12, 1500, 3)).collect();
    let limits = HistoryLimits {
        max_disk: 280 << 10,
        ..HistoryLimits::default()
    };
    for (fault_passes, lost) in [(true, 0), (false, 2)] {
        let dir = tempdir().unwrap();
        let history = History::open(dir.path(), limits).unwrap();
        let obstacle = dir.path().join(format!("history/{EPOCH}-rollup.draft"));
        fs::create_dir(&obstacle).unwrap();
        let stored = [&windows[..2], &windows[12..]].concat();
        for (at, window) in stored.iter().enumerate() {
            history.append_in_time(window.clone());
            if at == 2 {
                drop(
                    history
                        .shared
                        .wait_until(|state| state.upkeep_error.is_some()),
                );
                assert_reports(&history, "cannot roll up");
                if fault_passes {
                    fs::remove_dir(&obstacle).unwrap();
                }
            }
        }
        history.close();
        let status = history.status();
        assert!(status.fine.unwrap().since >= time(HOUR), "{status:?}");
        assert_eq!(status.dropped_windows, lost as u64);
        let found = history.select(&always(), FUNCTIONS).unwrap();
        assert!(content(&found) == expected(&stored[lost..], &always(), &FUNCTIONS));
    }
}

#[test]
fn at_the_size_limit_windows_go_before_rollups() {
    let dir = tempdir().unwrap();
    let windows: Vec<_> = (0..72).map(|n| window_of(n * HOUR / 12, 1500, 3)).collect();
    let limits = HistoryLimits {
        max_disk: 460 << 10,
        ..HistoryLimits::default()
    };
    let history = store(dir.path(), limits, &windows);
    let status = history.status();
    let on_disk = files(dir.path(), "")
        .into_iter()
        .map(|f| f.metadata().unwrap().len());
    assert_eq!(status.bytes, on_disk.sum::<u64>());
    assert!(status.bytes <= limits.max_disk, "{status:?}");
    assert_eq!(status.kept.unwrap().since, time(0));
    assert!(status.fine.unwrap().since >= time(HOUR), "{status:?}");
    let found = history.select(&always(), FUNCTIONS).unwrap();
    assert!(content(&found) == expected(&windows, &always(), &FUNCTIONS));

    let limits = HistoryLimits {
        max_disk: 100 << 10,
        ..limits
    };
    let status = store(dir.path(), limits, &[window(7 * HOUR)]).status();
    assert!(status.bytes <= limits.max_disk, "{status:?}");
    assert_eq!(status.fine.unwrap().since, time(7 * HOUR));
    assert!((time(HOUR)..time(6 * HOUR)).contains(&status.kept.unwrap().since));
}

#[test]
fn a_lone_rollup_belongs_to_the_range_in_which_it_starts() {
    let (dir, windows) = (tempdir().unwrap(), windows([0, 600, 1200, HOUR]));
    store(dir.path(), HistoryLimits::default(), &windows);
    fs::remove_file(&files(dir.path(), "windows.db")[0]).unwrap();
    let history = reopen(dir.path());
    let ask = |range, detail| {
        history
            .reader(&Query::all(range))
            .unwrap()
            .answer(detail)
            .unwrap()
    };

    let early = ask(time(0)..time(60), FUNCTIONS);
    assert_eq!(
        content(&early.profile),
        expected(&windows[..3], &always(), &FUNCTIONS)
    );
    assert!(early.notes[0].ends_with("08:20:09Z only a roll-up is kept, which is counted whole."));
    let late = ask(time(60)..time(2 * HOUR), FUNCTIONS);
    assert_eq!(
        content(&late.profile),
        expected(&windows[3..], &always(), &FUNCTIONS)
    );
    assert!(late.notes[0].ends_with("which is left out."));
    let notes = ask(always().range, Detail::FULL).notes.join(" ");
    assert!(
        notes.contains("line numbers are left out") && notes.contains("pid, tid"),
        "{notes}"
    );
}
