//! Many threads under a storm of signals each get their own samples.

use std::collections::BTreeMap;

use profiler_tests::{Program, Report, Trace, assert_near};

use super::GETPPID;

#[test]
fn no_sample_of_128_threads_goes_to_another_and_equal_work_gets_equal_samples() {
    const FREQUENCY: f64 = 4999.0;
    let flags = format!("-e cpu-clock -F {FREQUENCY} -e {GETPPID}");
    let trace = Trace::of(&flags, &Program::build("storm").command(&["0.03"]));
    let threads =
        BTreeMap::from_iter(Report::all(&trace.stdout).map(|report| (report.tid, report)));
    assert_eq!(threads.len(), 128);
    assert!(threads.values().map(|thread| thread.count).sum::<u64>() > 10_000);

    // For each thread, the ticks and the handlers' calls that are in its own function.
    let mut counts = BTreeMap::<u32, [u64; 2]>::new();
    for hit in &trace.hits {
        for function in hit
            .stack
            .iter()
            .filter_map(|frame| frame.strip_prefix("work_"))
        {
            if function.ends_with("_[k]") {
                continue;
            }
            let name = format!("t{function}");
            assert!(
                hit.thread == name && threads[&hit.tid].thread == name,
                "{hit:?}"
            );
            counts.entry(hit.tid).or_default()[usize::from(hit.event == GETPPID)] += 1;
        }
    }
    for thread in threads.values() {
        let ([ticks, calls], nominal) = (counts[&thread.tid], thread.seconds * FREQUENCY);
        assert_eq!(calls, thread.count.min(100), "{thread:?}");
        // Threads switch more often than the timer fires, so their counts vary as Poisson's do.
        assert!(
            (ticks as f64 - nominal).abs() < 6.0 * nominal.sqrt(),
            "{ticks}: {thread:?}"
        );
    }
    let seconds: f64 = threads.values().map(|thread| thread.seconds).sum();
    let ticks = counts.values().map(|[ticks, _]| ticks).sum();
    assert_near("ticks", ticks, seconds * FREQUENCY, 0.1);
}
