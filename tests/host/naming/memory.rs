//! Large files are walked and named within the daemon's memory. Each test prints its peak.

use profiler_tests::{Daemon, MIB, Stack, assert_within, wait_for};

use super::workshop::Workshop;

fn is_whole(stack: &Stack) -> bool {
    stack.has("_start") && stack.calls(&["main", "enter"])
}

/// Runs `large` until `is_read`, and checks its stacks.
fn profile_large(workshop: &Workshop, limit: u64, is_read: fn(&Workshop, &Daemon) -> bool) {
    profile_large_with(&[], workshop, limit, is_read);
}

fn profile_large_with(
    settings: &[&str],
    workshop: &Workshop,
    limit: u64,
    is_read: fn(&Workshop, &Daemon) -> bool,
) {
    let daemon = Daemon::start(&[&["-F", "499"], settings].concat());
    let stacks = assert_within(limit, &daemon, || {
        let _busy = daemon.spawn(&workshop.script("exec ./large 600"));
        let stacks = daemon.export_settled("comm=large", 400, is_whole);
        wait_for("the program to be read", || {
            is_read(workshop, &daemon).then_some(())
        });
        stacks
    });
    stacks.assert_share(0.99, |stack| !stack.is_cut());
    stacks.assert_share(0.95, is_whole);
    daemon.ledger().assert_balances();
}

fn with_dwarf(units: u64, entry_bytes: u64, line_rows: u64, flags: &str) -> Workshop {
    Workshop::with(&format!(
        "as --defsym UNITS={units} --defsym ENTRY_BYTES={entry_bytes} \
            --defsym LINE_ROWS={line_rows} $SOURCES/dwarf.s -o dwarf.o
         gcc -O2 -Wl,--build-id=none $SOURCES/caller.c dwarf.o {flags} -o large"
    ))
}

fn has_fallen_back(_: &Workshop, daemon: &Daemon) -> bool {
    let log = daemon.process().stderr();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("/large")).collect();
    assert!(lines.len() <= 1, "{log}");
    lines
        .iter()
        .any(|line| line.contains("named from its symbol table"))
}

fn has_lines(workshop: &Workshop, daemon: &Daemon) -> bool {
    assert!(!has_fallen_back(workshop, daemon));
    let has_line = |stack: &Stack| stack.frames.iter().any(|f| f.contains("generated.c:"));
    workshop.export(daemon, "15m").lines.count(has_line) >= 300
}

#[test]
fn hundreds_of_megabytes_of_dwarf_leave_the_symbol_table() {
    profile_large(
        &with_dwarf(300, MIB, 10_000, ""),
        128 * MIB,
        has_fallen_back,
    );
}

#[test]
fn dwarf_just_under_the_limit_gives_lines_within_the_default_budget() {
    // The first is read in place, and the second is unpacked into memory.
    for flags in ["", "-gz"] {
        profile_large(
            &with_dwarf(63, MIB - 20_000, 20_000, flags),
            256 * MIB,
            has_lines,
        );
    }
}

#[test]
fn dwarf_that_fills_both_the_copy_and_the_heap_stays_within_the_default_budget() {
    let workshop = with_dwarf(1, 32 * MIB, 31 * MIB, "-gz");
    profile_large(&workshop, 256 * MIB, has_fallen_back);
    profile_large_with(
        &["--max-memory=128MiB"],
        &workshop,
        128 * MIB,
        has_fallen_back,
    );
}

#[test]
fn millions_of_unwind_rows_give_whole_stacks() {
    let workshop = Workshop::with("gcc -O2 $SOURCES/caller.c $SOURCES/rows.s -o large");
    profile_large(&workshop, 128 * MIB, |_, _| true);
    // Nearly every sample is at an offset of its own, and only `record` waits for all names.
    let stacks = workshop.record(&[], "./large 0.5").functions;
    stacks.assert_share(0.99, |stack| !stack.is_cut());
    stacks.assert_share(0.9, |stack| {
        is_whole(stack)
            && stack
                .user_leaf()
                .is_some_and(|leaf| leaf.starts_with("rows"))
    });
}

#[test]
fn rustc_and_its_llvm_are_whole_from_the_first_window_in_128_mib() {
    let workshop = Workshop::with(
        r#"find "$("$RUSTC" --print sysroot)/lib" -name 'libLLVM*' -size +100M | grep -q ."#,
    );
    let daemon = Daemon::start(&["-F", "199", "--window", "10s"]);
    let own = || daemon.export(&["--where", "comm=rustc"]);
    let (first, all) = assert_within(128 * MIB, &daemon, || {
        let compiler = daemon.spawn(&workshop.script(
            r#"exec "$RUSTC" -O --edition=2024 --crate-type=lib -Ccodegen-units=1 $SOURCES/generic.rs"#,
        ));
        let first = wait_for("a window", || Some(own()).filter(|own| own.total() > 0));
        if !compiler.has_ended() {
            daemon.wait_for_windows(1);
        }
        assert_eq!(compiler.stderr(), "");
        (first, own())
    });
    assert!(all.total() >= 100, "{all:?}");
    for stacks in [&first, &all] {
        eprintln!("cut: {} of {}", stacks.count(Stack::is_cut), stacks.total());
        stacks.assert_share(0.99, |stack| !stack.is_cut());
    }
    all.assert_share(0.5, |stack| {
        stack.frames.iter().any(|f| f.starts_with("llvm::"))
    });
    let ledger = daemon.ledger();
    ledger.assert_balances();
    assert_eq!(ledger.total_lost(), 0, "{ledger:?}");
}
