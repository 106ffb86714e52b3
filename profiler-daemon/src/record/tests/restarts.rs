//! Starts and stops the recorder 500 times.

use std::collections::BTreeSet;
use std::sync::mpsc;

use aya::maps::MapInfo;

use super::{
    Recorder, assert_balances, assert_released, held, mappings, maps, options, shell_loop, work,
};

const ROUNDS: usize = 500;
/// The C library keeps the stacks and heaps of ended threads for reuse, up to a limit.
const CACHED_MAPPINGS: usize = 32;

/// Records some work, or else nothing. Returns the ids of the BPF maps that were used.
fn round(works: bool) -> BTreeSet<u32> {
    let (sender, ledgers) = mpsc::channel();
    let recorder = Recorder::start(options(), move |window, _| {
        sender
            .send(window.profiles[0].header.ledger.clone())
            .unwrap()
    })
    .unwrap();
    let maps = maps();
    assert!(MapInfo::from_id(*maps.first().unwrap()).is_ok());
    if works {
        work(&recorder, shell_loop());
    }
    recorder.stop().unwrap();

    let recorded = ledgers
        .iter()
        .inspect(assert_balances)
        .map(|ledger| ledger.recorded);
    assert_eq!(recorded.sum::<u64>() > 0, works);
    maps
}

#[test]
fn nothing_leaks() {
    let before = held();
    let mut maps = round(true);
    let mappings_at_first = mappings(|_| true);
    for number in 1..ROUNDS {
        // Only a sample starts the inspectors and opens files.
        maps.extend(round(number % 25 == 0));
    }

    println!("before: {before:?}\nafter: {:?}", held());
    assert_released(&before, maps);
    let mappings_at_last = mappings(|_| true);
    println!(
        "mappings: {mappings_at_first} after the first round, {mappings_at_last} after the last"
    );
    assert!(mappings_at_last <= mappings_at_first + CACHED_MAPPINGS);
}
