//! Sampling on a counter, and reading a group of them. tests/pmu has those of the hardware.

use std::collections::BTreeSet;

use profiler_tests::{Program, Trace, assert_near, pprof};

fn record(flags: &str, seconds: &str) -> Trace {
    Trace::of(flags, &Program::build("faults").command(&[seconds]))
}

#[test]
fn a_period_survives_context_switches() {
    // A thread leaves its CPU after 61 faults, which is long before its next sample.
    const PERIOD: u64 = 250;
    let trace = record("-e page-faults -e context-switches -c 250", "0.5");
    assert!(trace.hits.iter().all(|hit| hit.value == PERIOD));
    for thread in ["toucher", "spinner"].map(|name| trace.report(name)) {
        for (event, count) in [
            ("page-faults", thread.faults),
            ("context-switches", thread.switches),
        ] {
            // A thread does a little more after it has measured itself.
            let total = trace.total(event, &thread);
            assert!(
                total.abs_diff(count) < PERIOD + 20,
                "{total} {event}: {thread:?}"
            );
        }
    }
    let toucher = trace.report("toucher");
    assert!(toucher.faults > 20 * PERIOD && toucher.switches > PERIOD);
    let faults = (trace.stacks("page-faults")).only(|stack| stack.comm == "toucher");
    faults.assert_share(0.95, |stack| {
        !stack.is_cut() && stack.calls(&["toucher", "touch"])
    });
}

#[test]
fn by_frequency_each_sample_has_one_source_and_its_real_period() {
    let flags = "-F 499 -e cpu-clock -e page-faults -e context-switches";
    let trace = record(flags, "1");
    let events = BTreeSet::from_iter(trace.hits.iter().map(|hit| hit.event.as_str()));
    assert_eq!(
        events,
        ["context-switches", "cpu-clock", "page-faults"].into()
    );

    let [toucher, spinner] = ["toucher", "spinner"].map(|name| trace.report(name));
    let both = |event| trace.total(event, &toucher) + trace.total(event, &spinner);
    let switches = toucher.switches + spinner.switches;
    let seconds = toucher.seconds + spinner.seconds;
    assert_near("time", both("cpu-clock"), seconds * 1e9, 0.15);
    assert_near("faults", both("page-faults"), toucher.faults as f64, 0.1);
    assert_near("switches", both("context-switches"), switches as f64, 0.1);

    // There are far more faults than samples, whose number follows the frequency.
    let samples = trace.event("page-faults").count() as f64;
    let span = (trace.hits.last().unwrap().time - trace.hits[0].time) as f64 / 1e9;
    assert!(
        (0.5 * 499.0..2.0 * 499.0 * span).contains(&samples),
        "{samples} in {span} s"
    );
    (trace.stacks("page-faults")).assert_share(0.95, |stack| stack.has("touch"));
    (trace.stacks("context-switches")).assert_share(0.99, |stack| stack.in_kernel());
}

#[test]
fn a_groups_values_belong_to_the_sampled_thread_alone() {
    let flags = "-F 997 --counters page-faults,context-switches,cpu-clock";
    let trace = record(flags, "0.7");
    let [toucher, spinner] = ["toucher", "spinner"].map(|name| trace.report(name));
    // They take turns several times between two samples. What follows the last is in none.
    let faults = trace.counted("page-faults", &toucher);
    assert_near("faults", faults, toucher.faults as f64, 0.05);
    assert!(faults <= toucher.faults + 20);
    assert!(trace.counted("page-faults", &spinner) <= spinner.faults + 20);
    for thread in [&toucher, &spinner] {
        let [switches, time] = ["context-switches", "cpu-clock"].map(|c| trace.counted(c, thread));
        assert_near("switches", switches, thread.switches as f64, 0.05);
        // This clock also runs while a virtual machine is paused.
        assert_near("time", time, thread.seconds * 1e9, 0.25);
    }
    // The table has them by function.
    assert!(trace.cell("spin", "PAGE-FAULTS") <= (spinner.faults + 20) as f64);
    assert!(trace.cell("spin", "CPU-CLOCK") > 0.5 * spinner.seconds * 1e9);
}

#[test]
fn no_counter_is_shown_unless_it_is_asked_for() {
    let faults = Program::build("faults");
    let file = faults.path().with_extension("pprof");
    let record = |flags| {
        let flags = format!("-F 997 -o {} {flags}", file.display());
        let trace = Trace::of(&flags, &faults.command(&["0.05"]));
        let shown = trace.stdout.to_lowercase() + &pprof(&["-raw", file.to_str().unwrap()]);
        assert!(!trace.hits.is_empty() && !shown.contains("context-switches"));
        assert!(trace.hits.iter().all(|hit| hit.regs.is_none()));
        (trace.hits, shown.contains("page-faults"))
    };
    let (hits, is_shown) = record("");
    assert!(!is_shown && hits.iter().all(|hit| hit.counters.is_none()));
    let (hits, is_shown) = record("--counters page-faults");
    assert!(is_shown);
    for hit in hits {
        assert!(hit.counters.unwrap().keys().eq(["page-faults"]));
    }
}
