//! Loads the BPF object, and hands its maps to their owners.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::Map;
use aya::programs::{PerfEvent, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use profiler_common::config::Config;

use super::maps::map_data;
use super::memory::signature_bits;
use super::{Scope, Sizes, btf, host};
use crate::failpoint;

#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/aarch64.o");
#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");

pub struct Programs {
    object: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub map_bytes: u64,
}

impl Programs {
    pub fn load(sizes: &Sizes, scope: &Scope, only_frame_pointers: bool) -> Result<Self> {
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").context("cannot find our PID namespace")?;
        let config = Config {
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0),
            signature_bits: signature_bits(),
            pid_namespace: namespace.ino() as u32,
            only_marked: matches!(scope, Scope::Processes(_)).into(),
            only_cgroup: matches!(scope, Scope::Cgroup(_)).into(),
            seen_mask: sizes.seen - 1,
            ring_bytes: sizes.ring_bytes,
            copy_pages_per_tick: sizes.copy_pages_per_tick,
            cgroup_v1: has_pids_in_v1().into(),
            only_frame_pointers: only_frame_pointers.into(),
            kernel_frames: host::kernel_frames(),
            offsets: btf::offsets()?,
        };
        // At level 0 the verifier removes the messages' code.
        let logging = tracing::enabled!(tracing::Level::TRACE);
        let level = if logging { u8::MAX } else { 0 };
        let mut loader = EbpfLoader::new();
        loader
            // No program has relocations against the kernel's types.
            .btf(None)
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
            ("ARENA", sizes.arena_words),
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
        let mut object = (loader.load(OBJECT))
            .map_err(|error| host::explain_bpf("create its maps", error.into()))?;

        let tick: &mut PerfEvent = program(&mut object, "tick")?;
        tick.load()
            .map_err(|error| host::explain_bpf("load its program", error.into()))?;
        if let Ok(Some(count)) = tick.info().map(|info| info.verified_instruction_count()) {
            tracing::debug!("the verifier checked {count} instructions");
        }
        if config.only_marked != 0 {
            let fork: &mut RawTracePoint = program(&mut object, "fork")?;
            fork.load()
                .map_err(|error| host::explain_bpf("load its program", error.into()))?;
            failpoint::check("attach a program")?;
            fork.attach("sched_process_fork")
                .context("cannot follow the target's children")?;
        }
        let map_bytes = object.maps().filter_map(|(_, map)| locked_bytes(map)).sum();
        let logger = logging.then(|| EbpfLogger::init(&mut object)).transpose()?;
        Ok(Self {
            object,
            logger,
            map_bytes,
        })
    }

    pub fn tick(&self) -> Result<BorrowedFd<'_>> {
        let tick = self
            .object
            .program("tick")
            .context("the BPF object has no tick")?;
        Ok(tick.fd()?.as_fd())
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

fn has_pids_in_v1() -> bool {
    let ours = std::fs::read("/proc/self/cgroup").unwrap_or_default();
    let ours = String::from_utf8_lossy(&ours);
    let controllers = ours.lines().filter_map(|line| line.split(':').nth(1));
    (controllers.flat_map(|names| names.split(','))).any(|name| name == "pids")
}

fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
{
    failpoint::check("load a program")?;
    let program = object.program_mut(name);
    Ok(program
        .with_context(|| format!("the BPF object has no {name}"))?
        .try_into()?)
}

fn locked_bytes(map: &Map) -> Option<u64> {
    let descriptor = map_data(map).ok()?.fd().as_fd().as_raw_fd();
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    info.lines()
        .find_map(|line| line.strip_prefix("memlock:")?.trim().parse().ok())
}
