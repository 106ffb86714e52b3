//! Reads how much memory each process has, and who it is.
//!
//! Most processes sleep. One whose sizes are all as they were is taken to be the same as before, and
//! so costs only the reading of one short file.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use super::cgroups::CgroupPaths;
use crate::proc_status::ProcStatus;
use crate::process::{Cgroup, procfs};
use crate::profile::{Labels, Module};
use crate::runtimes::read_service;

/// Past this many in one interval, further processes have only the names that `/proc` gives.
const MAX_SAMPLED: usize = 8192;
/// After so many, a process is looked at again anyway, since it can be moved while it sleeps.
const READINGS_KEPT: u32 = 10;

pub struct Process {
    pub pid: u32,
    /// In KiB.
    pub anonymous: u64,
    /// Of files and of shared memory.
    pub shared: u64,
    pub comm: Arc<str>,
    pub uid: u32,
    pub is_private: bool,
    pub program: Module,
    pub cgroup: Cgroup,
    /// From its command line.
    service: Option<Arc<str>>,
    /// From a sample. Only that has the name which a JVM, Node or .NET keeps in its memory.
    sampled_service: Option<Arc<str>>,
}

impl Process {
    pub fn service(&self) -> Option<&Arc<str>> {
        self.sampled_service.as_ref().or(self.service.as_ref())
    }
}

/// The service of each process's latest sample, by its id.
#[derive(Default)]
pub struct SampledServices(HashMap<u32, SampledService>);

/// With what tells its process from a later one that has the same id.
struct SampledService {
    service: Arc<str>,
    exe: Arc<str>,
    cgroup: Arc<str>,
}

impl SampledServices {
    pub fn learn(&mut self, sets: &[Labels]) {
        for labels in sets {
            let [service, exe, cgroup] = ["service", "exe", "cgroup"].map(|key| labels.get(key));
            // The other sources of a name are all in `/proc` too.
            let is_telling = !exe.is_empty() && exe.rsplit('/').next() != Some(service);
            let is_known = |it: &SampledService| {
                [&*it.service, &*it.exe, &*it.cgroup] == [service, exe, cgroup]
            };
            if let Ok(pid) = labels.get("pid").parse()
                && is_telling
                && self.0.len() < MAX_SAMPLED
                && !self.0.get(&pid).is_some_and(is_known)
            {
                let [service, exe, cgroup] = [service, exe, cgroup].map(Arc::from);
                self.0.insert(
                    pid,
                    SampledService {
                        service,
                        exe,
                        cgroup,
                    },
                );
            }
        }
    }

    fn of(&self, process: &Process) -> Option<Arc<str>> {
        let sampled = self.0.get(&process.pid)?;
        let is_same = sampled.exe == process.program.path
            && [&*process.cgroup.path, ""].contains(&&*sampled.cgroup);
        is_same.then(|| sampled.service.clone())
    }
}

struct Known {
    /// The thread through which it is read, and what that one's `statm` had.
    tid: u32,
    sizes: String,
    /// An exec moves it, and so does another process with the same id.
    start_stack: Option<u64>,
    /// Absent for a kernel thread.
    process: Option<Process>,
}

#[derive(Default)]
pub struct Processes {
    known: HashMap<u32, Known>,
    cgroups: CgroupPaths,
    readings: u32,
}

impl Processes {
    pub fn read(&mut self, sampled: SampledServices) -> impl Iterator<Item = &Process> {
        let mut before = std::mem::take(&mut self.known);
        self.readings = self.readings.wrapping_add(1);
        for pid in procfs::processes().unwrap_or_default() {
            let last = before.remove(&pid);
            let is_due = pid
                .wrapping_add(self.readings)
                .is_multiple_of(READINGS_KEPT);
            let is_unchanged =
                |it: &Known| !is_due && sizes(it.tid).is_some_and(|sizes| sizes == it.sizes);
            let known = match last {
                Some(last) if is_unchanged(&last) => Some(last),
                last => self.read_again(pid, last),
            };
            self.known.extend(known.map(|known| (pid, known)));
        }
        let all = self.known.values_mut().filter_map(|it| it.process.as_mut());
        all.map(move |process| {
            process.sampled_service = sampled.of(process).or(process.sampled_service.take());
            &*process
        })
    }

    fn read_again(&self, pid: u32, last: Option<Known>) -> Option<Known> {
        let tid = procfs::live_thread(pid)?;
        let (sizes, start_stack) = (sizes(tid)?, procfs::start_stack(tid));
        let last = last.filter(|last| last.start_stack == start_stack);
        Some(Known {
            tid,
            sizes,
            start_stack,
            process: self.describe(pid, tid, last.and_then(|last| last.process)),
        })
    }

    fn describe(&self, pid: u32, tid: u32, last: Option<Process>) -> Option<Process> {
        let status = ProcStatus::read(tid)?;
        let kibibytes = |key| status.numbers(key).next();
        let anonymous = kibibytes("RssAnon")?;
        let program = Module::named(procfs::program_path(tid).unwrap_or_default());
        let comm: Arc<str> = procfs::comm(pid)?.into();
        let (uid, cgroup) = (status.numbers("Uid").next()? as u32, self.cgroups.of(tid));
        let (service, sampled_service) = match last {
            Some(last) if last.comm == comm && last.cgroup == cgroup => {
                (last.service, last.sampled_service)
            }
            _ => (read_service(pid, &comm, program.base_name()), None),
        };
        Some(Process {
            pid,
            anonymous,
            shared: kibibytes("RssFile")? + kibibytes("RssShmem")?,
            comm,
            uid,
            is_private: uid != 0 && has_more_rights_than(uid, &status),
            program,
            cgroup,
            service,
            sampled_service,
        })
    }
}

fn sizes(tid: u32) -> Option<String> {
    let mut text = [0; 160];
    let mut file = File::open(format!("/proc/{tid}/statm")).ok()?;
    let length = file.read(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text[..length]).into_owned())
}

/// As for samples, but that capabilities count also in a user namespace that the user has made.
fn has_more_rights_than(uid: u32, status: &ProcStatus) -> bool {
    let has_other_ids = ["Uid", "Gid"].iter().any(|it| status.only_id(it).is_none());
    status.owner != uid || has_other_ids || status.mask("CapPrm") != Some(0)
}
