//! The frames behind the kernel's stack ids.
//!
//! Ids are forgotten all at once: they are unmarked in the kernel, and dropped one drain later, when
//! no count can name them. Stacks that are still hot are then sent once more.

use std::sync::Arc;

use profiler_common::counts::StackKey;
use rustc_hash::FxHashMap;

use crate::budget::MemoryLimit;
use crate::kernel::Tables;

/// The size at which ids are forgotten at the next drain; that at which the drain is brought
/// forward; and that at which new stacks are dropped, and their samples counted as lost.
const FORGET_BYTES: usize = 4 << 20;
const DRAIN_BYTES: usize = 8 << 20;
const MAX_BYTES: usize = 32 << 20;
/// They are also forgotten after this many drains, so that memory follows the stacks that still occur.
const FORGET_DRAINS: u32 = 60;

/// Places or kernel addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// 0 for none.
    pub leaf: u64,
    /// Innermost first.
    pub callers: Arc<[u64]>,
}

impl Stack {
    pub fn from_frames(frames: &[u64]) -> Self {
        frames
            .split_first()
            .map_or_else(Self::default, |(&leaf, callers)| Self {
                leaf,
                callers: callers.into(),
            })
    }

    /// Leaf first.
    pub fn frames(&self) -> impl Iterator<Item = u64> + Clone {
        let has_leaf = self.leaf != 0 || !self.callers.is_empty();
        has_leaf
            .then_some(self.leaf)
            .into_iter()
            .chain(self.callers.iter().copied())
    }
}

#[derive(Default)]
pub struct Stacks {
    marked: FxHashMap<u64, Arc<[u64]>>,
    unmarked: FxHashMap<u64, Arc<[u64]>>,
    bytes: usize,
    /// Since they were last forgotten.
    drains: u32,
    memory: MemoryLimit,
    /// The kernel has marked an id that is not here, or memory is short.
    must_forget: bool,
}

impl Stacks {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            memory,
            ..Self::default()
        }
    }

    pub fn insert(&mut self, id: u64, frames: Arc<[u64]>) {
        let bytes = 64 + size_of_val(&*frames);
        if self.bytes < self.memory.share(MAX_BYTES).max(DRAIN_BYTES)
            && self.marked.insert(id, frames).is_none()
        {
            self.bytes += bytes;
        }
    }

    pub fn get(&mut self, key: StackKey) -> Option<Stack> {
        let callers = match key.callers {
            0 => Some(Arc::default()),
            id => self
                .marked
                .get(&id)
                .or_else(|| self.unmarked.get(&id))
                .cloned(),
        };
        self.must_forget |= callers.is_none();
        let leaf = key.leaf;
        callers.map(|callers| Stack { leaf, callers })
    }

    pub fn forget_soon(&mut self) {
        self.must_forget = true;
    }

    pub fn wants_drain(&self) -> bool {
        self.bytes > self.memory.share(DRAIN_BYTES)
    }

    pub fn after_drain(&mut self, tables: &Tables) {
        self.unmarked = FxHashMap::default();
        self.drains += 1;
        let is_large = self.bytes > self.memory.share(FORGET_BYTES);
        if is_large || self.must_forget || self.drains >= FORGET_DRAINS {
            tables.unmark_stacks();
            self.unmarked = std::mem::take(&mut self.marked);
            (self.bytes, self.drains, self.must_forget) = (0, 0, false);
        }
    }
}
