use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use profiler_tests::wait_for;
use proptest::prelude::*;
use proptest::test_runner::Config;

use super::allowance::ReadingAllowance;
use super::code::{CodeChange, CodeMap, ListingRecord, MAX_NAME};
use super::listing::Listing;
use super::search::{AddressSearch, WantedAddress};
use super::{Jit, MAX_FOLLOWED, name};

/// A time after anything is written.
const LATER: u64 = u64::MAX - 1;

fn listing(is_dump: bool) -> (File, Listing) {
    let file = tempfile::tempfile().unwrap();
    let mut listing = Listing::new(file.try_clone().unwrap(), (0, 0), is_dump);
    listing.code.set_budget(1 << 20);
    (file, listing)
}

fn append(file: &File, bytes: impl AsRef<[u8]>) {
    let end = file.metadata().unwrap().len();
    file.write_all_at(bytes.as_ref(), end).unwrap();
}

/// For pairs of a time and an address, with `-` for no name.
fn names(listing: &mut Listing, asked: &[(u64, u64)]) -> String {
    let spans = asked.iter().map(|&(time, address)| (time, time, address));
    names_of_spans(listing, &Vec::from_iter(spans))
}

/// With the times of the first and of the last sample.
fn names_of_spans(listing: &mut Listing, asked: &[(u64, u64, u64)]) -> String {
    let wanted = |(window, &(first, last, address))| WantedAddress {
        last,
        first,
        address,
        window,
    };
    let mut search = AddressSearch::new((0..).zip(asked).map(wanted).collect());
    listing.look().unwrap();
    listing.code.heat(asked.iter().map(|it| it.2));
    while listing.read_slice(&mut search).unwrap() {}
    search.finish(&listing.code);
    let mut names = vec!["-".to_owned(); asked.len()];
    for (wanted, name) in search.named {
        names[wanted.window as usize] = String::from_utf8_lossy(&name).into();
    }
    names.join(",")
}

#[test]
fn a_bad_line_costs_only_itself_and_a_torn_one_waits_for_its_end() {
    let (file, mut map) = listing(false);
    let asked = [0x10, 0x20, 0x30, 0x40].map(|address| (LATER, address));
    append(
        &file,
        "10 8 one\nnonsense\n20 17f0000000000 8 torn\n\n20 8\n",
    );
    append(&file, "0".repeat(3 << 20) + "20 8 long\n");
    append(&file, "0x30 0x8 two words\r\n40 8 thr");
    assert_eq!(names(&mut map, &asked), "one,-,two words,-");
    append(&file, "ee\n8 10 four\n");
    assert_eq!(names(&mut map, &asked), "four,-,two words,three");
}

#[test]
fn a_reused_address_has_the_name_of_its_moment_or_none() {
    let (file, mut map) = listing(false);
    for (line, seen) in [
        ("10 8 old\n", 100),
        ("10 8 new\n", 200),
        ("10 8 new\n", 300),
    ] {
        append(&file, line);
        map.growth.note(file.metadata().unwrap().len(), seen..seen);
    }
    let asked = [
        (10, 90, 0x10),
        (90, 110, 0x11),
        (210, 290, 0x12),
        (110, 190, 0x13),
    ];
    assert_eq!(names_of_spans(&mut map, &asked), "old,-,new,-");
    // The line has been read by the time that these are asked for.
    assert_eq!(names(&mut map, &[(90, 0x10), (210, 0x10)]), "-,new");
}

#[test]
fn a_map_that_is_written_anew_is_read_anew() {
    let (file, mut map) = listing(false);
    for (text, expected) in [
        ("10 8 old\n", "old,-"),
        ("20 8 new\n30 8 longer\n", "-,new"),
        ("10 8 short\n", "short,-"),
    ] {
        file.set_len(0).unwrap();
        append(&file, text);
        assert_eq!(names(&mut map, &[(1, 0x10), (1, 0x20)]), expected);
    }
    // Which of two names an address had between two snapshots is not known.
    file.set_len(0).unwrap();
    append(&file, "10 4 short\n14 4 other\n");
    let asked = [(1, 0x10), (1, 0x14), (LATER, 0x14)];
    assert_eq!(names(&mut map, &asked), "short,-,other");
    // Nor is it for the next window, which may have begun before the snapshot too.
    assert_eq!(names(&mut map, &asked), "short,-,other");
}

#[test]
fn a_dump_names_each_sample_by_its_time() {
    let (file, mut dump) = listing(true);
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let record = |kind: u64, time, fields: &[u64], rest: &[u8]| {
        let length = (24 + 8 * fields.len() + rest.len()) as u64;
        [
            &words(&[kind | length << 32, time, 0]),
            &words(fields),
            rest,
        ]
        .concat()
    };
    append(&file, words(&[0x1_4a69_5444, 40, 0, 0, 0]));
    let large = [b"first\0".as_slice(), &vec![0x90; 3 << 20]].concat();
    append(&file, record(0, 10, &[0, 0x100, 8, 0], &large));
    append(&file, record(2, 15, &[0, 0], b"lines"));
    append(&file, record(1, 20, &[0, 0x100, 0x200, 8, 0], b""));
    let last = record(0, 30, &[0, 0x100, 8, 1], b"second\0");
    append(&file, &last[..60]);
    assert_eq!(names(&mut dump, &[(15, 0x100), (25, 0x100)]), "first,-");
    append(&file, &last[60..]);
    let asked = [(35, 0x100), (15, 0x107), (25, 0x200), (25, 0x208)];
    dump.rewind();
    assert_eq!(names(&mut dump, &asked), "second,first,first,-");
    append(&file, record(0, 40, &[0, 0x100, 8, 2], b"third\0"));
    let asked = [(31, 39, 0x100), (39, 41, 0x101), (41, 49, 0x102)];
    assert_eq!(names_of_spans(&mut dump, &asked), "second,-,third");
}

#[test]
fn names_lose_tiers_and_addresses() {
    for (given, expected) in [
        ("JS:*price /srv/shop.js:12:15", "price|/srv/shop.js|12"),
        ("JS:~price /srv/shop.js:12:15", "price|/srv/shop.js|12"),
        ("LazyCompile:^get a file:///a b.mjs:3", "get a|/a b.mjs|3"),
        ("JS:+' node:fs:7:1", "(anonymous node:fs:7)|node:fs|7"),
        ("JS:sum-3-liftoff", "sum-3||0"),
        ("Builtin:ArrayMap", "Builtin:ArrayMap||0"),
        (
            "void A$$Lambda$1/0x00007f3c9c000a08.run()",
            "void A$$Lambda$1.run()||0",
        ),
        ("0x7f3c9c000a08", "[anonymous]||0"),
    ] {
        let line = &name::frame(given.as_bytes()).lines[0];
        let found = format!("{}|{}|{}", line.function, line.file, line.line);
        assert_eq!(found, expected);
    }
}

#[test]
fn names_are_cut_once_decoded_and_an_answer_has_only_so_many() {
    let (file, mut map) = listing(false);
    for number in 0..600 {
        append(&file, format!("{:x} 8 {number}", 8 + number * 8));
        append(&file, [&[0xff; MAX_NAME][..], b"\n"].concat());
    }
    let asked = Vec::from_iter((1..=600).map(|number| (1, number * 8)));
    let found = names(&mut map, &asked);
    assert!(found.split(',').all(|name| name.len() <= MAX_NAME));
    assert_eq!(found.split(',').filter(|name| *name != "-").count(), 512);
    assert!(!names(&mut map, &[(1, 8); 600]).contains('-'));
}

#[test]
fn one_user_cannot_spend_all_the_time_but_several_can() {
    let mut allowance = ReadingAllowance::default();
    allowance.charge(1, Duration::from_secs(7));
    assert!(allowance.spent(1, false) > 1.0 && allowance.spent(2, false) < 1.0);
    allowance.charge(2, Duration::from_secs(7));
    assert!(allowance.spent(3, false) > 1.0 && allowance.spent(3, true) < 1.0);
}

#[test]
fn an_unsampled_program_makes_room_and_keeps_its_slot() {
    // No process has such an id.
    const FIRST: u32 = 1 << 23;
    let mut jit = Jit::new(Arc::new(|| ()), Default::default());
    for pid in (FIRST..).take(MAX_FOLLOWED) {
        jit.slot(pid, 1).unwrap();
    }
    let late = jit.slot(FIRST - 1, 1).unwrap();
    assert!(!jit.follow(late), "all are still being looked at");
    for _ in 0..MAX_FOLLOWED {
        let (slot, answer) = wait_for("an answer", || jit.reader.next());
        jit.take(slot, answer);
    }
    assert!(jit.follow(late));
    let (&slot, spare) = jit.programs.iter().find(|it| !it.1.is_followed).unwrap();
    assert_eq!(jit.slot(spare.pid, 2), Some(slot));
    assert!(jit.follow(slot));
    let followed = jit.programs.values().filter(|it| it.is_followed).count();
    assert_eq!((followed, jit.followed), (MAX_FOLLOWED, MAX_FOLLOWED));
}

proptest! {
    #![proptest_config(Config { failure_persistence: None, ..Config::default() })]

    #[test]
    fn under_any_budget_a_name_is_the_latest_and_a_hot_address_has_one(
        lines in prop::collection::vec((0..200u64, 0..20u64, 0..3000u64), 1..80),
        budget in 500..5000usize,
        hot in 0..220u64,
    ) {
        let mut code = CodeMap::default();
        code.set_budget(budget);
        code.heat([hot].into_iter());
        for (number, &(start, size, following)) in (0u8..).zip(&lines) {
            let (addresses, change) = (start..start + size, CodeChange::Loaded(&[number]));
            code.apply(&ListingRecord { time: 0..0, addresses, change }, following);
            code.assert_sound();
        }
        for address in 0..220 {
            let latest = lines.iter().rposition(|line| (line.0..line.0 + line.1).contains(&address));
            let found = code.name(address).map(|name| usize::from(name[0]));
            prop_assert!(found == latest || (found.is_none() && address != hot));
        }
    }
}
