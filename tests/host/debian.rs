//! Debian's programs, stripped and without frame pointers, have whole stacks from their launch.

use std::process::Command;

use profiler_tests::{Folded, Program, Stack, record, tool};

/// Judged by the frames themselves, so that a cut that is not marked counts too.
fn is_whole(stack: &Stack) -> bool {
    let mut frames = stack.user_frames();
    let in_loader = matches!(frames.next(), Some("_start" | "_dl_start_user"));
    let under_libc = frames
        .next()
        .is_some_and(|frame| frame.starts_with("__libc_start_main"));
    !stack.is_cut() && (in_loader || under_libc)
}

#[track_caller]
fn record_whole(command: &Command) -> Folded {
    let recording = record(&["-F", "997"], command);
    assert!(recording.status.success(), "{recording:?}");
    let stacks = recording.stacks.only(|stack| !stack.is_kernel_only());
    println!("{} of {} are whole", stacks.count(is_whole), stacks.total());
    assert!(stacks.total() >= 200, "{stacks:?}");
    stacks.assert_share(0.99, is_whole);
    stacks
}

#[test]
fn python_stacks_are_whole() {
    let script = "
import json, re, time, zlib
while time.process_time() < 1:
    text = json.dumps([{'n': n, 'name': str(n) * 3} for n in range(2000)])
    re.findall(r'\\d+1', zlib.decompress(zlib.compress(text.encode())).decode())
    sorted(json.loads(text), key=lambda item: item['name'])";
    record_whole(tool("python3").args(["-c", script]))
        .assert_share(0.8, |stack| stack.has("<module>"));
}

#[test]
fn perl_stacks_are_whole() {
    let script = r#"use List::Util 'sum'; while ((times)[0] < 1) {
        my %seen = map { sprintf("%x", $_ * 7919) => $_ } 1 .. 5000;
        sum map { s/[a-f]+/0/gr } sort keys %seen }"#;
    record_whole(tool("perl").args(["-e", script]))
        .assert_share(0.8, |stack| stack.calls(&["main", "perl_run"]));
}

#[test]
fn sqlite_stacks_are_whole() {
    let script = "
        create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 400000)
            select i, hex(randomblob(12)) as name from n;
        create index names on t(name);
        select count(*) from t a join t b using (name) where a.name like '%A%';";
    record_whole(tool("sqlite3").args([":memory:", script]))
        .assert_share(0.8, |stack| stack.has("sqlite3_step"));
}

#[test]
fn the_stacks_of_a_compile_are_whole() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/library.cc");
    let folder = tempfile::tempdir().unwrap();
    let stacks = record_whole(tool("g++").args(["-O2", "-g", source]).current_dir(&folder));
    stacks.assert_share(0.5, |stack| stack.comm == "cc1plus");
    for comm in ["as", "ld"] {
        assert!(
            stacks.count(|stack| stack.comm == comm) > 0,
            "no {comm} in {stacks:?}"
        );
    }
}

/// It also shows, on a kernel without `/proc/modules`, that this is not even worth a warning.
#[test]
fn a_system_call_has_kernel_and_user_frames_in_one_stack() {
    let reader = Program::build("reader");
    let recording = record(&["-F", "997"], &reader.command(&["0.5"]));
    recording.stacks.assert_share(0.9, |stack| {
        is_whole(stack)
            && stack.calls(&[
                "main",
                "fill",
                "read",
                "entry_SYSCALL_64_after_hwframe_[k]",
                "do_syscall_64_[k]",
            ])
            && stack.has("vfs_read_[k]")
    });
    assert!(!recording.stderr.contains("WARN"), "{}", recording.stderr);
}
