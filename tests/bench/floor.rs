//! Runs the BPF program that only takes frame-pointer stacks, from `profiler-ebpf/examples`.

use std::os::unix::fs::MetadataExt;
use std::{env, fs, thread};

use aya::EbpfLoader;
use aya::maps::PerCpuArray;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};

use crate::trial::{Plan, Trial, WINDOW};
use crate::workload::Workload;

/// One window is measured: nothing in it comes and goes.
pub fn measure(workload: &Workload, plan: Plan) -> Trial {
    let namespace = fs::metadata(workload.pid_namespace()).unwrap();
    let namespace = [namespace.dev(), namespace.ino()];
    let object = env::var_os("PROFILER_FLOOR").expect("run `cargo xtask bench`");
    let mut object = (EbpfLoader::new().override_global("NAMESPACE", &namespace, true))
        .load_file(object)
        .unwrap();
    let tick: &mut PerfEvent = object.program_mut("tick").unwrap().try_into().unwrap();
    tick.load().unwrap();
    for cpu in aya::util::online_cpus().unwrap() {
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let (scope, policy) = (
            PerfEventScope::AllProcessesOneCpu { cpu },
            SamplePolicy::Frequency(plan.rate.into()),
        );
        tick.attach(clock, scope, policy, false).unwrap();
    }
    let pace = workload.pace_during(|| thread::sleep(WINDOW));
    let totals = PerCpuArray::<_, [u64; 2]>::try_from(object.map("TOTALS").unwrap());
    let totals = totals.unwrap().get(&0, 0).unwrap();
    let [samples, nanoseconds] = [0, 1].map(|at| {
        let sum: u64 = totals.iter().map(|of_cpu| of_cpu[at]).sum();
        sum as f64 / WINDOW.as_secs_f64()
    });
    Trial {
        samples_a_second: samples,
        in_bpf: Some(nanoseconds / 1e9),
        pace,
        ..Trial::default()
    }
}
