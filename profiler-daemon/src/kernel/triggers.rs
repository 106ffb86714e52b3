//! Tracepoints and uprobes. Each needs one perf event only: its program runs on every CPU, from the
//! moment that it is attached.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::Array;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use profiler_common::probe::{Attachment, Cookie, Probe};
use rustc_hash::FxHashMap;

use super::attach::{Attached, Program};
use super::diagnostic::explain_perf;
use super::host::diagnostic;
use super::plan::{Kind, Plan, Tracepoint};
use super::programs::{Programs, figure};
use super::{perf, preemption};
use crate::failpoint;

#[derive(Default)]
pub struct Triggers {
    attached: Vec<Attached>,
    /// The kernel takes a program only once for each tracepoint, and sources may share one.
    copies_of_hit: Vec<OwnedFd>,
}

impl Triggers {
    /// Call it before any map has been taken and closed, as a program needs them all to load.
    pub fn attach(plan: &Plan, cpu: u32, programs: &mut Programs) -> Result<Self> {
        let mut chosen = Array::<_, u8>::try_from(programs.take("WANTED_SYSCALLS")?)?;
        for (number, _) in (0..).zip(&plan.tracepoints).filter(|(_, it)| it.is_some()) {
            preemption::without(|| chosen.set(number, 1, 0))
                .context("cannot choose a tracepoint")?;
        }
        let (mut all, mut uses) = (Self::default(), FxHashMap::<u64, usize>::default());
        for (index, source) in (0..).zip(&plan.sources) {
            let failed = |name: &str| format!("cannot attach to {name}");
            match &source.kind {
                Kind::Tracepoints(tracepoints) => {
                    for it in tracepoints {
                        let used = uses.entry(it.id).or_default();
                        if *used == all.copies_of_hit.len() {
                            all.copies_of_hit.push(programs.load_hit()?);
                        }
                        let hit = all.copies_of_hit[*used].as_fd();
                        let one = tracepoint(
                            it,
                            index,
                            cpu,
                            programs.attachable(hit, Attachment::Tracepoint),
                        );
                        all.attached.push(one.with_context(|| failed(&it.name))?);
                        *used += 1;
                    }
                }
                Kind::Uprobes(file, offsets) => {
                    let call =
                        programs.attachable(programs.descriptor("call")?, Attachment::Uprobe);
                    for &offset in offsets {
                        let one = uprobe(file, offset, index, cpu, call);
                        (all.attached).push(one.with_context(|| failed(source.event.name()))?);
                    }
                }
                _ => {}
            }
        }
        Ok(all)
    }

    pub fn perf_events(&self) -> usize {
        self.attached.len()
    }

    /// The hits of tracepoints for which the kernel did not run the program, as another was running
    /// on that CPU. It counts those since Linux 6.7.
    pub fn missed_hits(&self) -> u64 {
        let missed = |hit: &OwnedFd| figure(hit.as_fd(), "recursion_misses:");
        self.copies_of_hit.iter().filter_map(missed).sum()
    }
}

fn tracepoint(it: &Tracepoint, source: u32, cpu: u32, program: Program) -> Result<Attached> {
    let probe = Probe {
        tracepoint: it.number,
        ..Probe::of(source)
    };
    let flags = if it.is_for_calls {
        Cookie::SYSTEM_CALL
    } else {
        0
    };
    let attributes = perf::attributes(abi::PERF_TYPE_TRACEPOINT, it.id);
    let event = open(attributes, (-1, cpu as i32))?;
    Ok(Attached::new(event, program, Cookie::new(probe, flags))?)
}

fn uprobe(file: &File, offset: u64, source: u32, cpu: u32, program: Program) -> Result<Attached> {
    let event = open_uprobe(file, offset, false, (-1, cpu as i32))?;
    Ok(Attached::new(
        event,
        program,
        Cookie::new(Probe::of(source), 0),
    )?)
}

/// `target` is a thread or else a CPU. With a thread, only its process gets the breakpoint.
pub(super) fn open_uprobe(
    file: &File,
    offset: u64,
    is_return: bool,
    target: (i32, i32),
) -> Result<OwnedFd> {
    let type_ = perf::type_of("uprobe");
    let fix = "Use one built with CONFIG_UPROBE_EVENTS";
    let type_ = type_.ok_or_else(|| diagnostic(true, "this kernel has no uprobes", fix))?;
    // The very file in which the offset was found, whatever its path leads to by now.
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let mut attributes = perf::attributes(type_, is_return.into());
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.probe_offset = offset;
    open(attributes, target)
}

fn open(mut attributes: perf_event_attr, target: (i32, i32)) -> Result<OwnedFd> {
    attributes.set_disabled(1);
    let is_uprobe = attributes.type_ != abi::PERF_TYPE_TRACEPOINT;
    let event = perf::open_for(target, None, &mut attributes).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) if is_uprobe => {
                let problem = "the kernel does not allow the profiler to set a uprobe";
                diagnostic(true, problem, "Grant CAP_SYS_ADMIN").into()
            }
            Some(libc::EACCES | libc::EMFILE) => explain_perf(target.1.max(0) as u32, error),
            _ => anyhow::Error::from(error),
        }
    })?;
    failpoint::check("attach a trigger")?;
    Ok(event)
}
