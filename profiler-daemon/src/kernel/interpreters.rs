//! Tells the BPF programs which processes have an interpreter, and where.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use profiler_common::config::Control;
use profiler_common::python::{Interpreter, MAX_INTERPRETERS};
use rustc_hash::FxHashMap;

use super::maps::HashMap;
use super::memory::Shared;
use super::programs::Programs;

/// An entry can outlast its program by some milliseconds. That gives no wrong frame: a thread has
/// frames only if the entry leads to a state with that thread's own address in it.
pub struct Interpreters {
    kernel: HashMap<u32, Interpreter>,
    published: FxHashMap<u32, Interpreter>,
    control: Arc<Shared>,
}

impl Interpreters {
    pub(super) fn new(programs: &mut Programs, control: Arc<Shared>) -> Result<Self> {
        Ok(Self {
            kernel: programs.take("INTERPRETERS")?.try_into()?,
            published: FxHashMap::default(),
            control,
        })
    }

    pub fn get(&self, pid: u32) -> Option<Interpreter> {
        self.published.get(&pid).copied()
    }

    /// Returns whether that is news. Past the limit, a process keeps its native stacks.
    pub fn publish(&mut self, pid: u32, interpreter: Interpreter) -> bool {
        let is_news = self.get(pid) != Some(interpreter)
            && !self.is_full()
            && self.kernel.insert(pid, interpreter).is_ok();
        if is_news {
            self.published.insert(pid, interpreter);
            self.tell_count();
        }
        is_news
    }

    pub fn withdraw(&mut self, pid: u32) {
        if self.published.remove(&pid).is_some() {
            self.kernel.remove(pid);
            self.tell_count();
        }
    }

    pub fn is_full(&self) -> bool {
        self.published.len() >= MAX_INTERPRETERS as usize
    }

    pub fn pids(&self) -> Vec<u32> {
        self.published.keys().copied().collect()
    }

    fn tell_count(&self) {
        let word = &self.control.words()[std::mem::offset_of!(Control, interpreters) / 8];
        word.store(self.published.len() as u64, Relaxed);
    }
}
