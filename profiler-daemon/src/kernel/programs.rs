//! Loads the BPF object, and hands its maps to their owners.

use std::env::consts::ARCH;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::thread;

use anyhow::{Context, Result};
use aya::maps::Map;
use aya::programs::{
    Iter, KProbe, PerfEvent, ProgramError, ProgramType, RawTracePoint, TracePoint, UProbe,
};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use profiler_common::config::{ANY_OWNER, CLOCK_IN_GROUP, Config};
use profiler_common::probe::Attachment;
use profiler_common::waits::{NO_SOURCE, SERVICES};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::attach::Program;
use super::features::Features;
use super::maps::map_data;
use super::memory::signature_bits;
use super::plan::{Counter, Kind};
use super::resumption::{Hook, WaitSampling};
use super::trim::{release_code, trim_heap};
use super::{Sampling, Sizes, btf, cgroups, host, online_cpus, perf};
use crate::failpoint;
use crate::handle::OPEN_CALLS;

/// The samples that a source other than a timer may take on one CPU, however fast they come.
const BURST: u64 = 50_000;

/// The usual object, and the baseline one.
#[cfg(target_arch = "aarch64")]
static OBJECTS: [&[u8]; 2] = [
    aya::include_bytes_aligned!("../../bpf/aarch64.o"),
    aya::include_bytes_aligned!("../../bpf/aarch64-baseline.o"),
];
#[cfg(target_arch = "x86_64")]
static OBJECTS: [&[u8]; 2] = [
    aya::include_bytes_aligned!("../../bpf/x86_64.o"),
    aya::include_bytes_aligned!("../../bpf/x86_64-baseline.o"),
];

pub struct Programs {
    object: Ebpf,
    /// Present with the baseline object.
    cookies: Option<OwnedFd>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub map_bytes: u64,
}

impl Programs {
    /// Loads only the programs that the plan needs.
    pub fn load(
        sampling: &Sampling,
        sizes: &Sizes,
        choosing: &WaitSampling,
        only_frame_pointers: bool,
    ) -> Result<Self> {
        let Sampling { plan, scope, .. } = sampling;
        let sends_blocked = plan.has(Kind::takes_waits) && choosing.off_cpu.is_none();
        let features = Features::of_kernel()?;
        let flood_interval = 1_000_000_000 / u64::from(sampling.flood_rate);
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").context("cannot find our PID namespace")?;
        let config = Config {
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0),
            signature_bits: signature_bits(),
            pid_namespace: namespace.ino() as u32,
            only_marked: scope.has_marks().into(),
            only_cgroup: scope.cgroup_id()?.unwrap_or(0),
            only_owner: sampling.owner.map_or(ANY_OWNER, |owner| owner.uid),
            only_group: sampling.owner.map_or(ANY_OWNER, |owner| owner.gid),
            lacks_counter_times: lack_of_times(&plan.group),
            every: plan.period.unwrap_or(0),
            flood_interval,
            flood_savings: BURST * flood_interval,
            wait_period: plan.timer_period(plan.frequency),
            service_rate: sampling.flood_rate / 32,
            host_rate: sampling.flood_rate / 50 * online_cpus()?.len().max(10) as u32,
            off_cpu_source: choosing.off_cpu.unwrap_or(NO_SOURCE),
            run_queue_source: choosing.run_queue.unwrap_or(NO_SOURCE),
            heap_source: (plan.source_of(|kind| matches!(kind, Kind::Heap))).unwrap_or(NO_SOURCE),
            probes_allocators: plan.has(Kind::is_memory).into(),
            limited_sources: sampling.limited_sources,
            waiting_sources: (0..)
                .zip(plan.kinds())
                .map(|(at, it)| u32::from(it.takes_waits()) << at)
                .sum(),
            streams: sampling.streams().into(),
            keeps_registers: (!plan.registers.is_empty()).into(),
            counters: plan.group.len() as u32,
            sends_blocked: sends_blocked.into(),
            sends_preempted: plan.has(|kind| matches!(kind, Kind::Wall)).into(),
            seen_mask: sizes.seen - 1,
            ring_bytes: sizes.ring_bytes,
            copy_pages_per_tick: sizes.copy_pages_per_tick,
            cgroup_v1: has_pids_in_v1().into(),
            only_frame_pointers: only_frame_pointers.into(),
            kernel_frames: host::kernel_frames(),
            thread_labels: sampling.thread_labels.for_config(),
            sources: plan.sources.len() as u32,
            offsets: features.offsets,
        };
        // At level 0 the verifier removes the messages' code.
        let logging = tracing::enabled!(tracing::Level::TRACE);
        let level = if logging { u8::MAX } else { 0 };
        let mut loader = loader_without_types()?;
        loader
            .verifier_log_level(VerifierLogLevel::STATS | VerifierLogLevel::DEBUG)
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global(aya_log::LEVEL, &level, true);
        for (name, entries) in [
            ("AYA_LOGS", if logging { 1 << 20 } else { 1 }),
            ("COUNTS_0", sizes.counts),
            ("COUNTS_1", sizes.counts),
            ("RING", sizes.ring_bytes),
            ("SEEN", sizes.seen),
            ("PROCESSES", sizes.processes),
            ("PAGES", sizes.pages),
            ("SCOPE", sizes.marks.div_ceil(8)),
        ] {
            // The kernel refuses an empty map, after the loader has made some of the others.
            let entries = if failpoint::fires("create a map") {
                0
            } else {
                entries
            };
            loader.map_max_entries(name, entries);
        }
        loader
            .map_max_entries("RUNTIMES", sizes.runtimes)
            .map_max_entries("SCRATCH", sizes.slots)
            .map_max_entries("PROGRESS", sizes.progress)
            .map_max_entries("WANTED_SYSCALLS", plan.tracepoints.len() as u32)
            .map_max_entries("WAITS", sizes.waits)
            .map_max_entries("RETAKE", sizes.retakes.max(1))
            .map_max_entries("WAITERS", sizes.waiters)
            .map_max_entries("RATES", choosing.hook.as_ref().map_or(1, |_| SERVICES + 1))
            .map_max_entries("EXCLUSIONS", sizes.exclusions)
            .map_max_entries("CALLS", sizes.allocating)
            .map_max_entries("BLOCKS", sizes.blocks)
            .map_max_entries("COUNTED", sizes.counted);
        for (name, entries) in sampling.thread_labels.map_sizes() {
            loader.map_max_entries(name, entries);
        }
        // Parsing the object takes 13 MiB for a moment, which would otherwise be the daemon's peak.
        release_code();
        let mut object = (loader.load(OBJECTS[usize::from(features.is_baseline)]))
            .map_err(|error| host::explain_bpf("create its maps", error.into()))?;
        trim_heap();

        load_programs(&mut object, sampling, choosing, sends_blocked)?;
        if config.thread_labels != 0 {
            load(&mut object, "identify", RawTracePoint::load)?;
        }
        let map_bytes = object.maps().filter_map(|(_, map)| locked_bytes(map)).sum();
        let logger = logging.then(|| EbpfLogger::init(&mut object)).transpose()?;
        let cookies = object.map("COOKIES").filter(|_| features.is_baseline);
        let keep = |map| anyhow::Ok(map_data(map)?.fd().as_fd().try_clone_to_owned()?);
        Ok(Self {
            cookies: cookies.map(keep).transpose()?,
            object,
            logger,
            map_bytes,
        })
    }

    /// Fails if that program is not loaded.
    pub fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let program = self.object.program(name);
        let program = program.with_context(|| format!("the BPF object has no {name}"))?;
        Ok(program.fd()?.as_fd())
    }

    pub fn attachable<'a>(
        &'a self,
        descriptor: BorrowedFd<'a>,
        attachment: Attachment,
    ) -> Program<'a> {
        Program {
            descriptor,
            attachment,
            cookies: self.cookies.as_ref().map(AsFd::as_fd),
        }
    }

    pub fn tick(&self) -> Option<Program<'_>> {
        Some(self.attachable(self.descriptor("tick").ok()?, Attachment::PerfEvent))
    }

    /// Reading the result runs `scan` for every task.
    pub fn iterate(&mut self) -> Result<File> {
        let scan: &mut Iter = program(&mut self.object, "scan")?;
        let link = scan.attach()?;
        Ok(scan.take_link(link)?.into_file()?)
    }

    /// Loads the program of tracepoints, anew at each call.
    pub fn load_hit(&mut self) -> Result<OwnedFd> {
        load(&mut self.object, "hit", TracePoint::load)?;
        let loaded = self.descriptor("hit")?.try_clone_to_owned()?;
        program::<TracePoint>(&mut self.object, "hit")?.unload()?;
        Ok(loaded)
    }

    pub fn take(&mut self, name: &str) -> Result<Map> {
        (self.object.take_map(name)).with_context(|| format!("the BPF object has no map {name}"))
    }

    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// No program has relocations against the kernel's types. But a new loader always parses them all,
/// which takes 20 MiB, unless it cannot open their file. So it is made on a thread that can open none.
fn loader_without_types() -> Result<EbpfLoader<'static>> {
    let make = || {
        let denied = SeccompAction::Errno(libc::EPERM as u32);
        let rules = OPEN_CALLS.iter().map(|&call| (call, Vec::new())).collect();
        let machine = ARCH.try_into().ok()?;
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, machine).ok()?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter).ok()?).ok()?;
        Some(EbpfLoader::new())
    };
    let thread = thread::Builder::new().spawn(make);
    let made = thread.context("cannot start a thread")?.join();
    let mut loader = made.ok().flatten().unwrap_or_default();
    loader.btf(None);
    Ok(loader)
}

fn load_programs(
    object: &mut Ebpf,
    sampling: &Sampling,
    choosing: &WaitSampling,
    sends_blocked: bool,
) -> Result<()> {
    let (plan, launches) = (&sampling.plan, sampling.announces_launches);
    if plan.has(|kind| kind.has_timer() || matches!(kind, Kind::Counter(_))) {
        load(object, "tick", PerfEvent::load)?;
    }
    if plan.has(Kind::has_uprobes) {
        load(object, "call", UProbe::load)?;
    }
    if plan.has(Kind::takes_waits) {
        let types = Btf::from_sys_fs().with_context(|| format!("cannot read {}", btf::PATH))?;
        load(object, "scan", |scan: &mut Iter| scan.load("task", &types))?;
    }
    if let Some(Hook::Kprobe(kprobe)) = &choosing.hook {
        load(object, "resume_probed", KProbe::load)?;
        let loaded = program::<KProbe>(object, "resume_probed")?.fd()?;
        perf::set_program(kprobe.as_fd(), loaded.as_fd()).context("cannot attach to a kprobe")?;
    }
    let has_tracepoint = matches!(choosing.hook, Some(Hook::Tracepoint));
    let takes_switches = sends_blocked || !plan.group.is_empty();
    let wakeups = &["sched_wakeup", "sched_wakeup_new"][..];
    for (is_needed, name, tracepoints) in [
        (
            sampling.scope.has_marks(),
            "inherit_scope",
            &["sched_process_fork"][..],
        ),
        (launches, "announce_fork", &["sched_process_fork"]),
        (launches, "announce_exec", &["sched_process_exec"]),
        (takes_switches, "switch", &["sched_switch"]),
        (has_tracepoint, "resume", &["sched_exit_tp"]),
        (choosing.run_queue.is_some(), "wake", wakeups),
        (choosing.hook.is_some(), "choose", &["sched_switch"]),
    ] {
        if !is_needed {
            continue;
        }
        load(object, name, RawTracePoint::load)?;
        for tracepoint in tracepoints {
            failpoint::check("attach a program")?;
            let attached = program::<RawTracePoint>(object, name)?.attach(tracepoint);
            attached.with_context(|| format!("cannot attach to {tracepoint}"))?;
        }
    }
    Ok(())
}

fn load<P>(
    object: &mut Ebpf,
    name: &str,
    load: impl FnOnce(&mut P) -> Result<(), ProgramError>,
) -> Result<()>
where
    for<'a> &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    failpoint::check("load a program")?;
    load(program(object, name)?)
        .map_err(|error| host::explain_bpf("load its program", error.into()))?;
    let info = object.program(name).and_then(|it| it.info().ok());
    if let Some(count) = info.and_then(|info| info.verified_instruction_count()) {
        tracing::debug!("the verifier checked {count} instructions of {name}");
    }
    Ok(())
}

fn has_pids_in_v1() -> bool {
    cgroups::path_in(&cgroups::of("self"), "pids").is_some()
}

fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    let program = object.program_mut(name);
    Ok(program
        .with_context(|| format!("the BPF object has no {name}"))?
        .try_into()?)
}

fn locked_bytes(map: &Map) -> Option<u64> {
    figure(map_data(map).ok()?.fd().as_fd(), "memlock:")
}

/// A number that the kernel gives about a map or a program.
pub fn figure(descriptor: BorrowedFd, name: &str) -> Option<u64> {
    let path = format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd());
    let info = std::fs::read_to_string(path).ok()?;
    (info.lines()).find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

/// For [`Config::lacks_counter_times`](profiler_common::config::Config). Some releases of Linux 6.12
/// offer tracing programs only the helper that reads a counter's value.
pub fn lack_of_times(counters: &[Counter]) -> u32 {
    let helper = BpfHelper::BPF_FUNC_perf_event_read_value;
    let has_helper = || is_helper_supported(ProgramType::PerfEvent, helper).unwrap_or(false);
    match counters.iter().any(|counter| counter.is_hardware) {
        _ if counters.is_empty() || has_helper() => 0,
        true => CLOCK_IN_GROUP,
        // The kernel never takes software counters away.
        false => 1,
    }
}
