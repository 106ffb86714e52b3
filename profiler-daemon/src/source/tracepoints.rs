//! Chooses the tracepoints that a name or a pattern stands for, and numbers them.
//!
//! The two tracepoints that fire for all system calls take the place of those of single calls. The
//! kernel has 700 of those, takes tens of milliseconds to let go of each, and in Linux 6.1 gives
//! them no kernel stack.

use std::sync::Arc;

use anyhow::{Result, bail};
use profiler_common::probe::SYSTEM_CALLS;
use regex::Regex;
use syscalls::Sysno;

use super::BadSource;
use super::nearest::unknown;
use super::tracefs::Tracefs;
use crate::kernel::plan::Tracepoint;

/// The most that a recording attaches to.
const MAX_ATTACHED: usize = 256;
/// How the tracepoints of single calls begin, and the one that fires for all of them.
const CALLS: [(&str, &str); 2] = [
    ("syscalls:sys_enter_", "raw_syscalls:sys_enter"),
    ("syscalls:sys_exit_", "raw_syscalls:sys_exit"),
];

pub struct TracepointResolver {
    /// Opened on first use, with its names.
    tracefs: Option<(Tracefs, Vec<String>)>,
    /// By number.
    names: Vec<Option<Arc<str>>>,
    attached: usize,
}

impl Default for TracepointResolver {
    fn default() -> Self {
        Self {
            tracefs: None,
            names: vec![None],
            attached: 0,
        }
    }
}

impl TracepointResolver {
    pub fn choose(&mut self, pattern: &str) -> Result<Vec<Tracepoint>> {
        let (tracefs, all) = match &mut self.tracefs {
            Some(open) => open,
            unopened => {
                let tracefs = Tracefs::open()?;
                let all = tracefs.names()?;
                unopened.insert((tracefs, all))
            }
        };
        let mut chosen = matching(pattern, all)?;
        let mut tracepoints = Vec::new();
        let mut attach = |name: &str, number: usize, is_for_calls| {
            tracepoints.push(Tracepoint {
                name: name.into(),
                id: tracefs.id(name)?,
                number: number as u16,
                is_for_calls,
            });
            anyhow::Ok(())
        };
        for (prefix, shared) in CALLS {
            let number = |name: &str| call_number(name.strip_prefix(prefix)?);
            if chosen.iter().all(|name| number(name).is_none()) {
                continue;
            }
            let first = self.names.len();
            attach(shared, first, true)?;
            self.attached += 1;
            self.names.resize(first + SYSTEM_CALLS as usize, None);
            chosen.retain(|&name| {
                let slot = number(name).map(|number| &mut self.names[first + number]);
                slot.map(|slot| *slot = Some(name.into())).is_none()
            });
        }
        self.attached += chosen.len();
        if self.attached > MAX_ATTACHED {
            bail!(BadSource(format!(
                "with {pattern:?} there are {} tracepoints to attach to, and at most {MAX_ATTACHED} \
                 may be; narrow it",
                self.attached
            )));
        }
        for name in chosen {
            attach(name, self.names.len(), false)?;
            self.names.push(Some(name.into()));
        }
        Ok(tracepoints)
    }

    pub fn into_names(self) -> Vec<Option<Arc<str>>> {
        self.names
    }
}

/// Never empty.
pub(super) fn matching<'a>(pattern: &str, all: &'a [String]) -> Result<Vec<&'a str>> {
    let parts: Vec<_> = pattern.split('*').map(regex::escape).collect();
    let wanted = Regex::new(&format!("^{}$", parts.join(".*")))?;
    let all = all.iter().map(String::as_str);
    let chosen: Vec<_> = all.clone().filter(|name| wanted.is_match(name)).collect();
    if chosen.is_empty() {
        bail!(unknown("tracepoint", pattern, all, ""));
    }
    Ok(chosen)
}

/// A few tracepoints are named after the function that serves their call.
fn call_number(name: &str) -> Option<usize> {
    let name = match name {
        "newstat" | "newlstat" | "newfstat" | "newuname" => &name["new".len()..],
        "sendfile64" => "sendfile",
        "newfstatat" if cfg!(target_arch = "aarch64") => "fstatat",
        "umount" => "umount2",
        name => name,
    };
    let number = name.parse::<Sysno>().ok()?.id();
    usize::try_from(number)
        .ok()
        .filter(|&it| it < SYSTEM_CALLS as usize)
}
