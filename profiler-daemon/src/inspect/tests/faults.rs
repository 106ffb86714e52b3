//! Bad files, and children that fail.

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::inspect::answer;
use crate::inspect::connection::Failure;
use crate::inspect::protocol::{self, Reply};

fn child(inspector: &mut Inspector) -> u32 {
    inspector.connection().unwrap().pid().unwrap()
}

fn signal(inspector: &mut Inspector, signal: Signal) {
    kill_process(Pid::from_raw(child(inspector) as i32).unwrap(), signal).unwrap();
}

fn assert_works(inspector: &mut Inspector, build: &Build) {
    let (source, offsets) = (build.source("program"), build.offsets("main"));
    assert_eq!(
        functions(inspector, &source, &offsets, Depth::Symbols),
        ["main"]
    );
}

/// A field of the child's `/proc/PID/status`.
fn status(inspector: &mut Inspector, field: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{}/status", child(inspector))).unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().into()
}

#[test]
fn the_child_is_confined_and_outlasts_a_shutdown_signal() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    assert_works(&mut inspector, &build);
    assert_ne!(status(&mut inspector, "Uid"), "0");
    assert_eq!(status(&mut inspector, "CapPrm"), "0000000000000000");
    assert_eq!(status(&mut inspector, "NoNewPrivs"), "1");
    assert_eq!(status(&mut inspector, "Seccomp"), "2");
    assert_eq!(
        status(&mut inspector, "NSpgid"),
        status(&mut inspector, "NSpid")
    );
    signal(&mut inspector, Signal::TERM);
    assert_works(&mut inspector, &build);
    assert_eq!(inspector.restarts(), 0);

    let folder = PathBuf::from(format!("/proc/{}", child(&mut inspector)));
    drop(inspector);
    wait_until(|| !folder.exists());
}

#[test]
fn a_file_that_is_no_program_is_refused() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    build.run("touch empty; head -c 100 program > stump; truncate -s 1T sparse");
    for (name, reason) in [
        ("empty", "the file is empty"),
        ("program.c", "not an ELF file"),
        ("sparse", "not an ELF file"),
        ("stump", "corrupt ELF file"),
        (".", "not a regular file"),
    ] {
        let source = build.source(name);
        let error = inspector.names(&source, &[0], Depth::Symbols).unwrap_err();
        assert!(error.to_string().starts_with(reason), "{name}: {error}");
        assert!(inspector.rules(&source, &[0]).is_err());
    }
    assert_works(&mut inspector, &build);
    assert_eq!(inspector.restarts(), 0);
}

#[test]
fn an_enormous_program_is_named() {
    let build = Build::new("");
    build.run("cp program enormous; truncate -s 1T enormous");
    build.assert_full_names(&mut Inspector::new(None), &build.source("enormous"));
}

#[test]
fn damage_anywhere_costs_only_that_file() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    let whole = fs::read(build.path("program")).unwrap();
    let offsets: Vec<u32> = (0x1000..0x1300).step_by(16).collect();
    for start in (0..whole.len()).step_by(97) {
        let mut garbled = whole.clone();
        garbled[start..]
            .iter_mut()
            .take(24)
            .for_each(|byte| *byte = !*byte);
        for bytes in [&garbled, &whole[..start]] {
            fs::write(build.path("damaged"), bytes).unwrap();
            let source = build.source("damaged");
            if let Ok(names) = inspector.names(&source, &offsets, Depth::Symbols) {
                assert_eq!(names.frames.len(), offsets.len());
            }
            let _ = inspector.rules(&source, &[0]);
            inspector.forget(source.id);
        }
    }
    assert_eq!(inspector.restarts(), 0);
    assert_works(&mut inspector, &build);
}

#[test]
fn a_file_overwritten_in_place_gives_no_names_but_a_touched_one_does() {
    let (build, other) = (Build::new(""), Build::new("-O1"));
    let (mut inspector, source) = (Inspector::new(None), build.source("program"));
    let offsets = build.offsets("main");
    assert_eq!(
        functions(&mut inspector, &source, &offsets, Depth::Symbols),
        ["main"]
    );
    build.run("touch -d 2001-01-01 program");
    assert_eq!(
        functions(&mut inspector, &source, &offsets, Depth::Symbols),
        ["main"]
    );
    fs::copy(other.path("program"), build.path("program")).unwrap();
    // The second answer comes from a child that never saw the original.
    for _ in 0..2 {
        let error = inspector
            .names(&source, &offsets, Depth::Symbols)
            .unwrap_err();
        assert_eq!(error.to_string(), "the file changed after it was mapped");
        signal(&mut inspector, Signal::KILL);
    }
}

#[test]
fn a_used_childs_death_is_not_blamed_on_the_next_file() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    assert_works(&mut inspector, &build);
    for (deaths, cause) in (1..).zip([Signal::KILL, Signal::BUS, Signal::ABORT]) {
        signal(&mut inspector, cause);
        assert_works(&mut inspector, &build);
        assert_eq!(inspector.restarts(), deaths);
    }
}

#[test]
fn a_child_that_hangs_is_replaced() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    assert_works(&mut inspector, &build);
    signal(&mut inspector, Signal::STOP);
    wait_until(|| status(&mut inspector, "State") == "T");
    inspector.connection().unwrap().timeout = Duration::from_millis(20);
    let source = build.source("program");
    let error = inspector.rules(&source, &[0]).unwrap_err();
    assert_eq!(error.to_string(), "the inspector did not answer in time");
    assert_eq!(inspector.rules(&source, &[0]).unwrap().len(), 1);
    assert_works(&mut inspector, &build);
    assert_eq!(inspector.restarts(), 1);
}

/// A library of one function, whose line table has millions of rows of a byte each.
fn bloated() -> Build {
    let build = Build::new("");
    fs::write(build.path("bloated.s"), include_str!("fixtures/bloated.s")).unwrap();
    build.run("cc -shared -nostdlib -o program bloated.s");
    build
}

#[test]
fn a_file_that_outgrows_the_memory_limit_keeps_its_symbols() {
    let (build, mut inspector) = (bloated(), Inspector::new(None));
    let (source, offsets) = (build.source("program"), build.offsets("bloated"));
    for _ in 0..2 {
        let error = inspector
            .names(&source, &offsets, Depth::Dwarf)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "the inspector reached its limit on memory"
        );
        assert_eq!(inspector.restarts(), 1);
    }
    assert_eq!(
        functions(&mut inspector, &source, &offsets, Depth::Symbols),
        ["bloated"]
    );
}

#[test]
fn a_file_truncated_while_it_is_read_costs_only_that_request() {
    let (build, other, mut inspector) = (bloated(), Build::new(""), Inspector::new(None));
    let (source, offsets) = (build.source("program"), build.offsets("bloated"));
    let file = File::options()
        .write(true)
        .open(build.path("program"))
        .unwrap();
    assert_works(&mut inspector, &other);
    let statm = format!("/proc/{}/statm", child(&mut inspector));
    let resident_pages = || -> Option<u64> {
        fs::read_to_string(&statm)
            .ok()?
            .split(' ')
            .nth(1)?
            .parse()
            .ok()
    };
    let busy = resident_pages().unwrap() + 4096;
    std::thread::scope(|scope| {
        let request = scope.spawn(|| inspector.names(&source, &offsets, Depth::Dwarf));
        wait_until(|| resident_pages().is_none_or(|pages| pages > busy));
        file.set_len(4096).unwrap();
        assert!(request.join().unwrap().is_err());
    });
    assert!(inspector.restarts() >= 1);
    assert_works(&mut inspector, &other);
}

#[test]
fn a_request_ends_at_its_limit_on_cpu_time() {
    let (build, mut inspector) = (bloated(), Inspector::new(None));
    inspector.cpu_time = Duration::from_millis(1);
    let (source, offsets) = (build.source("program"), build.offsets("bloated"));
    let error = inspector
        .names(&source, &offsets, Depth::Dwarf)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the inspector reached its limit on CPU time"
    );
    assert_eq!(inspector.restarts(), 1);
}

#[test]
fn any_number_of_files_fit_in_the_childs_descriptors() {
    let (build, mut inspector) = (Build::split(""), Inspector::new(None));
    build.run("objcopy --add-gnu-debuglink=program.debug stripped");
    let (first, offsets) = (build.source("stripped"), &build.offsets("hidden")[..1]);
    let others = std::iter::repeat_with(|| build.source("stripped")).take(300);
    for source in [first.clone()].into_iter().chain(others).chain([first]) {
        assert_eq!(
            functions(&mut inspector, &source, offsets, Depth::Dwarf),
            ["hidden"]
        );
        inspector.rest();
    }
    assert_eq!(inspector.restarts(), 0);
}

#[test]
fn a_forgotten_file_is_released() {
    let (build, mut inspector) = (Build::new(""), Inspector::new(None));
    let source = build.source("program");
    build.assert_full_names(&mut inspector, &source);
    // The lock lasts until the last descriptor and mapping of that opening are gone.
    source.file.lock().unwrap();
    let (id, again) = (source.id, build.source("program"));
    drop(source);
    assert!(again.file.try_lock().is_err());
    inspector.forget(id);
    wait_until(|| again.file.try_lock().is_ok());
    assert_eq!(inspector.restarts(), 0);
}

#[test]
fn malformed_answers_are_refused() {
    let row = |offset: u64| offset << profiler_common::arch::Rule::BITS;
    assert_eq!(
        answer::pages(Reply::Rows(vec![0, row(5), 0]), 2)
            .unwrap()
            .len(),
        2
    );
    for rows in [
        vec![],
        vec![row(1)],
        vec![0, row(5), row(4)],
        vec![0, row(5), row(5)],
        vec![0; 3],
    ] {
        assert_eq!(answer::pages(Reply::Rows(rows), 2), Err(Failure::Malformed));
    }

    let frames = |text: &str, length, depths: &[u8], function| {
        let block = protocol::Block {
            first: 7,
            text: text.into(),
            lengths: vec![length],
            runs: depths.iter().map(|&depth| (1, depth)).collect(),
            lines: vec![[function, 0, 0, 0]],
        };
        answer::lines(&postcard::to_stdvec(&block).unwrap(), &[7], "file")
    };
    assert!(frames("é", 2, &[1], 0).is_ok());
    for refused in [
        frames("é", 1, &[1], 0),
        frames("é", 0, &[1], 0),
        frames("é", 2, &[1], 1),
        frames("é", 2, &[0], 0),
        frames("é", 2, &[2], 0),
        frames("é", 2, &[], 0),
        frames("é", 2, &[1, 1], 0),
        frames(&"x".repeat(3000), 3000, &[1], 0),
    ] {
        assert_eq!(refused, Err(Failure::Malformed));
    }
    let oversized = protocol::receive_reply(&[0xff; 8][..]).unwrap_err();
    assert_eq!(oversized.kind(), std::io::ErrorKind::InvalidData);
}
