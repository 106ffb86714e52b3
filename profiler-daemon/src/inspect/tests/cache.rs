//! What one inspector has learnt serves every other, for the same content and no other.

use std::os::unix::fs::FileExt;

use super::*;
use crate::inspect::cache::{Entry, EntryKind};
use crate::inspect::{Cache, Reads};

const MIB: u64 = 1 << 20;

/// An inspector of a daemon that has just started on this build's folder.
fn started(build: &Build) -> (Inspector, Arc<Reads>) {
    let cache = Cache::new(&build.path("cache"), 64 * MIB).unwrap();
    let reads = Arc::<Reads>::default();
    let inspector = Inspector::new(None).sharing(Some(cache.into()), reads.clone());
    (inspector, reads)
}

fn counts(reads: &Reads) -> [u64; 2] {
    [&reads.symbol_tables, &reads.dwarf].map(|count| count.load(Ordering::Relaxed))
}

#[track_caller]
fn assert_as_without_a_cache(inspector: &mut Inspector, file: &MappedFile, offsets: &[u32]) {
    let mut plain = Inspector::new(None);
    let expected = plain.names(file, offsets, Depth::Dwarf).unwrap().frames;
    let found = inspector.names(file, offsets, Depth::Dwarf).unwrap().frames;
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    let pages = [0, offsets[0] / profiler_common::page::PAGE_BYTES];
    let rules = |it: &mut Inspector| it.rules(file, &pages).unwrap();
    assert_eq!(rules(inspector), rules(&mut plain));
}

#[test]
fn a_block_names_each_of_its_bytes_as_a_question_about_that_byte_would() {
    let build = Build::split("sizeless.s");
    fs::write(build.path("c.cc"), include_str!("fixtures/private.cc")).unwrap();
    build.run(
        "g++ -w -O2 -g -DMODE=always_inline -shared -fPIC -nostdlib -fno-exceptions c.cc -o cpp
         cc -O2 -static -o static program.c && strip static",
    );
    let libc = build.run("cc -print-file-name=libc.so.6");
    let (mut inspector, _) = started(&build);
    for name in ["program", "stripped", "cpp", "static", libc.trim()] {
        let bytes = fs::read(build.path(name)).unwrap();
        let text = object::File::parse(&*bytes).unwrap();
        let (start, size) = text.section_by_name(".text").unwrap().file_range().unwrap();
        // From before the code, where the stubs are, and some stretches of a large file.
        let offsets = (start.saturating_sub(256)..start + size + 16).map(|it| it as u32);
        let offsets = Vec::from_iter(offsets.filter(|it| size < 1 << 16 || it >> 11 & 63 == 20));
        assert_as_without_a_cache(&mut inspector, &build.source(name), &offsets);
    }
}

#[test]
fn after_a_restart_other_places_in_the_same_functions_need_no_parsing() {
    let build = Build::new("");
    let firsts = ["exported", "hidden"].map(|function| build.offsets(function)[0]);
    let (mut inspector, reads) = started(&build);
    (inspector.names(&build.source("program"), &firsts, Depth::Dwarf)).unwrap();
    assert_eq!(counts(&reads), [1, 1]);
    drop(inspector);

    let (mut inspector, reads) = started(&build);
    build.assert_full_names(&mut inspector, &build.source("program"));
    let names = inspector
        .names(&build.source("program"), &firsts, Depth::Symbols)
        .unwrap();
    assert!(!names.deeper && names.frames[0].lines[0].line > 0);
    assert_eq!(counts(&reads), [0, 0]);
}

#[test]
fn a_hundred_copies_are_indexed_once_and_keep_their_own_file_names() {
    let build = Build::split("");
    build.run("for n in $(seq 100); do cp stripped copy$n; done");
    let (mut inspector, reads) = started(&build);
    let (start, text) = (build.offsets("hidden")[0], build.section(".text"));
    for (copy, offset) in (1..=100).zip(text.step_by(7).cycle()) {
        let file = build.source(&format!("copy{copy}"));
        let names = functions(
            &mut inspector,
            &file,
            &[start, offset as u32],
            Depth::Symbols,
        );
        assert_eq!(names[0], format!("copy{copy}+{start:#x}"));
    }
    assert_eq!(counts(&reads), [1, 0]);
}

#[test]
fn a_file_that_claims_anothers_build_id_changes_neither_its_names_nor_its_rules() {
    let build = Build::split("");
    let id = build.build_id();
    build.run(&format!(
        "cc -O0 -g -Wl,--build-id=0x{id} -Dhidden=forged -o impostor program.c
         objcopy --redefine-sym hidden=forged program.debug forged.debug
         install -D forged.debug usr/lib/debug/.build-id/{}/{}.debug",
        &id[..2],
        &id[2..]
    ));
    let offsets = Vec::from_iter(build.section(".text").map(|offset| offset as u32));
    let (mut inspector, _) = started(&build);
    // The second is the very same file, but finds a forged debug file in its own root.
    for impostor in [build.source("impostor"), build.rooted_source("stripped")] {
        let names = functions(&mut inspector, &impostor, &offsets, Depth::Dwarf);
        assert!(names.contains(&"forged".into()), "{names:?}");
        inspector.rules(&impostor, &[0]).unwrap();
    }
    for name in ["program", "stripped"] {
        assert_as_without_a_cache(&mut inspector, &build.source(name), &offsets);
    }
}

#[test]
fn a_copy_that_is_changed_after_it_was_hashed_names_no_other() {
    let build = Build::new("");
    build.run("cp program copy");
    let (copy, (mut inspector, _)) = (build.source("copy"), started(&build));
    inspector.rules(&copy, &[0]).unwrap();
    // It keeps its size, its build id and the time at which it was modified.
    let bytes = fs::read(build.path("copy")).unwrap();
    let writable = File::options()
        .write(true)
        .open(build.path("copy"))
        .unwrap();
    let modified = writable.metadata().unwrap().modified().unwrap();
    for at in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"hidden")) {
        writable.write_all_at(b"forged", at as u64).unwrap();
    }
    writable.set_modified(modified).unwrap();

    let offsets = build.offsets("hidden");
    assert_eq!(
        functions(&mut inspector, &copy, &offsets, Depth::Dwarf),
        ["forged"]
    );
    build.assert_full_names(&mut inspector, &build.source("program"));
}

#[test]
fn damage_to_the_cache_changes_no_answer_and_is_mended() {
    let build = Build::new("");
    let check = || {
        let (mut inspector, reads) = started(&build);
        build.assert_full_names(&mut inspector, &build.source("program"));
        counts(&reads)
    };
    check();
    let path = build.path("cache/newer.db");
    let whole = fs::read(&path).unwrap();
    let name = whole.windows(6).position(|it| it == b"hidden").unwrap();
    let flipped = [0, 16, 28, 100, 4096, 4100, 4104, name].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x15;
        bytes
    });
    for damaged in flipped
        .into_iter()
        .chain([whole[..5000].to_vec(), vec![7; 9000]])
    {
        fs::write(&path, damaged).unwrap();
        // What was asked while the damage was met may not have been kept.
        check();
        check();
        assert_eq!(check(), [0, 0]);
    }
    fs::remove_dir_all(build.path("cache")).unwrap();
    assert_eq!([check(), check()], [[1, 1], [0, 0]]);
}

#[test]
fn the_cache_stays_within_its_limit_and_keeps_what_is_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path(), MIB).unwrap();
    let entry = |number: u32| Entry {
        first: 10 * number,
        last: 10 * number + 8,
        bytes: vec![number as u8; 3000],
    };
    let get = |at| cache.get(&[1; 32], EntryKind::Rules, at);
    for number in 0..2000 {
        cache.put(&[1; 32], EntryKind::Rules, &[entry(number)]);
        assert_eq!(get(8), Some(entry(0)));
        if number % 50 == 0 {
            cache.flush();
        }
        let files = fs::read_dir(&folder).unwrap().flatten();
        assert!(files.map(|it| it.metadata().unwrap().len()).sum::<u64>() <= MIB);
    }
    assert_eq!(
        [get(9), get(10), get(19_995)],
        [None, None, Some(entry(1999))]
    );
    assert_eq!(cache.get(&[2; 32], EntryKind::Rules, 8), None);
}

#[test]
fn an_idle_child_ends_and_only_what_the_cache_lacks_starts_another() {
    let build = Build::new("");
    let (file, (mut inspector, _)) = (build.source("program"), started(&build));
    let [known, new] = ["exported", "hidden"].map(|function| build.offsets(function));
    let expected = inspector.names(&file, &known, Depth::Dwarf).unwrap().frames;
    inspector.rest();
    assert!(inspector.connection().is_some());

    inspector.idle_time = std::time::Duration::ZERO;
    inspector.rest();
    let found = inspector.names(&file, &known, Depth::Symbols).unwrap();
    assert_eq!(found.frames, expected);
    assert!(inspector.names(&file, &[], Depth::Symbols).is_ok());
    assert!(inspector.connection().is_none() && inspector.idle_end().is_none());

    assert_as_without_a_cache(&mut inspector, &file, &new);
    assert!(inspector.connection().is_some());
    assert_eq!(inspector.restarts(), 0);
}
