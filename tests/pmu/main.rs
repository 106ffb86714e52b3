//! Hardware counters that really overflow, in an arm64 guest with one CPU. `cargo xtask vm` runs them.
//!
//! There an instruction takes 2 ns and a cycle 1 ns, so a thread's CPU time tells how many it had.

use profiler_tests::{Process, Program, Report, Trace, assert_near, guest, profiler, run};

/// Two threads take turns, each far shorter than the time between two samples.
fn record(flags: &str) -> (Trace, [Report; 2]) {
    guest::require();
    let trace = Trace::of(flags, &Program::build("counts").command(&["work", "250"]));
    let threads = ["more", "less"].map(|name| trace.report(name));
    for thread in &threads {
        assert!(thread.switches > 1000, "{thread:?}");
        // The rest is the kernel's.
        assert_near(
            "own instructions",
            thread.count,
            expected("instructions", thread),
            0.2,
        );
    }
    (trace, threads)
}

fn expected(event: &str, thread: &Report) -> f64 {
    thread.seconds * if event == "cycles" { 1e9 } else { 0.5e9 }
}

#[track_caller]
fn assert_totals(trace: &Trace, threads: &[Report; 2], margin: f64) {
    for event in ["cycles", "instructions"] {
        let total = threads.iter().map(|t| trace.total(event, t)).sum();
        let both = threads.iter().map(|t| expected(event, t)).sum();
        assert_near(event, total, both, margin);
        // Which of them a sample finds running is chance.
        let [more, _] = threads;
        assert_near(
            event,
            trace.total(event, more),
            expected(event, more),
            0.12 + margin,
        );
        let stacks = trace.stacks(event).only(|stack| stack.comm != "first");
        stacks.assert_share(0.95, |stack| {
            !stack.is_cut() && stack.calls(&[&stack.comm, "take_turns"])
        });
    }
}

/// Another user of the counters.
fn rival(mode: &str, number: &str) -> Process {
    guest::require();
    let counts = Program::build("counts");
    let rival = Process::spawn(&mut counts.command(&[mode, number]));
    rival.wait_for_output("counting");
    rival
}

#[test]
fn by_period_the_totals_are_right_and_a_group_gives_instructions_per_cycle() {
    let flags = "-e cycles -e instructions -c 2000003 --counters instructions,cycles";
    let (trace, threads) = record(flags);
    assert!(trace.hits.iter().all(|hit| hit.value == 2_000_003));
    // The counters stand still while a sample is taken, and CPU time does not.
    assert_totals(&trace, &threads, 0.04);
    for (counter, thread) in ["cycles", "instructions"]
        .iter()
        .flat_map(|c| threads.iter().map(move |t| (c, t)))
    {
        let own = trace.event("cycles").filter(|hit| hit.tid == thread.tid);
        let sum = own
            .map(|hit| hit.counters.as_ref().unwrap()[*counter])
            .sum();
        assert_near(counter, sum, expected(counter, thread), 0.05);
    }
    assert!((trace.cell("take_turns", "IPC") - 0.5).abs() < 0.02);
    assert!(!trace.stdout.contains("multiplexed"));
}

#[test]
fn by_frequency_the_totals_are_right() {
    let (trace, threads) = record("-e cycles -e instructions -F 199");
    assert_totals(&trace, &threads, 0.05);
    let seconds: f64 = threads.iter().map(|thread| thread.seconds).sum();
    for event in ["cycles", "instructions"] {
        let samples = trace.event(event).filter(|hit| hit.thread != "first");
        assert_near("samples", samples.count() as u64, 199.0 * seconds, 0.3);
    }
}

#[test]
fn multiplexed_counters_are_scaled_and_say_so() {
    let _rival = rival("share", "10");
    let flags = "-e cycles -e instructions -c 2000003 --counters instructions,cycles";
    let (trace, threads) = record(flags);
    assert!(trace.stdout.contains("multiplexed") && trace.stdout.contains("scaled"));
    // They ran for part of the time, and their samples weigh more for it.
    let instructions: f64 = threads.iter().map(|t| expected("instructions", t)).sum();
    assert!((trace.event("instructions").count() as f64) < 0.8 * instructions / 2e6);
    assert_totals(&trace, &threads, 0.1);
    for thread in &threads {
        let own = trace.event("cycles").filter(|hit| hit.tid == thread.tid);
        let sum = own
            .map(|hit| hit.counters.as_ref().unwrap()["instructions"])
            .sum();
        assert_near("the group's", sum, expected("instructions", thread), 0.15);
    }
}

#[test]
fn a_group_starts_whole_or_not_at_all() {
    let refused = |counters: &str, words: &[&str]| {
        let mut recorder = profiler();
        recorder.args(["record", "--counters", counters, "--", "echo", "started"]);
        let outcome = run(&mut recorder);
        outcome.assert_fails(1, words);
        assert_eq!(outcome.stdout, "");
    };
    // Cycles have a counter of their own, and no other is left.
    let _rival = rival("occupy", "0");
    refused("cycles,instructions", &["instructions"]);
    // This CPU has no caches.
    refused("cycles,cache-misses", &["cache-misses"]);
}
