//! The timer fires once a period on each busy CPU, as the times of its samples show.
//!
//! Only periods count through which the program saw itself running, so a machine may be noisy.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::ops::Range;

use profiler_tests::{Program, Trace, assert_near};

const FREQUENCY: i64 = 997;
const PERIOD: i64 = 1_000_000_000 / FREQUENCY;

/// Where in the period most of these times lie.
fn phase(times: &[i64]) -> i64 {
    let angles = times
        .iter()
        .map(|time| (time % PERIOD) as f64 / PERIOD as f64 * TAU);
    let (y, x) = angles.fold((0.0, 0.0), |(y, x), angle| {
        (y + angle.sin(), x + angle.cos())
    });
    (f64::atan2(y, x) / TAU * PERIOD as f64) as i64
}

#[test]
fn each_busy_cpu_is_sampled_once_a_period() {
    let trace = Trace::of(
        &format!("-F {FREQUENCY}"),
        &Program::build("busy").command(&["2"]),
    );
    let mut stretches = BTreeMap::<u32, Vec<Range<i64>>>::new();
    for line in trace
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("busy "))
    {
        let numbers = Vec::from_iter(line.split(' ').map(|word| word.parse::<i64>().unwrap()));
        (stretches.entry(numbers[0] as u32).or_default()).push(numbers[1]..numbers[2]);
    }
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert!(stretches.len() >= cpus.min(8));

    for (cpu, stretches) in stretches {
        let own = trace.hits.iter().filter(|hit| hit.cpu == cpu);
        let times = Vec::from_iter(own.map(|hit| hit.time));
        // A late tick may come just before the next, but the one after that cannot come early.
        for three in times.windows(3) {
            assert!(
                three[2] - three[0] > PERIOD * 95 / 100,
                "CPU {cpu}: {three:?}"
            );
        }
        let span = times.last().unwrap() - times[0];
        assert!(times.len() as i64 <= span / PERIOD + 2, "CPU {cpu}");

        // Periods are cut half way between ticks, so that jitter moves none into the next.
        let cut = phase(&times) + PERIOD / 2;
        let before = |period: i64| times.partition_point(|&time| time < period * PERIOD + cut);
        let periods = (stretches.iter())
            .flat_map(|busy| (busy.start - cut) / PERIOD + 1..(busy.end - cut) / PERIOD);
        let counts = Vec::from_iter(periods.map(|period| before(period + 1) - before(period)));
        let (nominal, fired) = (counts.len(), counts.iter().sum::<usize>());
        assert!(
            nominal >= 500,
            "CPU {cpu} was busy for {nominal} whole periods"
        );
        assert_near("ticks", fired as u64, nominal as f64, 0.05);
        let once = counts.iter().filter(|&&count| count == 1).count();
        println!("CPU {cpu}: {once} of {nominal} periods have one sample");
        assert!(once * 100 > nominal * 95);
    }
}
