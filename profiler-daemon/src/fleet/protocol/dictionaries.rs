//! The server's copies of the nodes' dictionaries, in bounded memory.
//!
//! Nodes run the same programs, so each text and frame is held once, and a dictionary only points to
//! it. Forgetting a dictionary loses nothing, but makes its node's next pushes larger.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decode::Decoder;
use super::{BadPush, Parameters};
use crate::fleet::push::StoredWindow;
use crate::profile::{Frame, Line, Module};

/// A node with one busy CPU takes half a MiB after an hour, so only thousands reach this.
const MAX_BYTES: usize = 2 << 30;
/// No dictionary is kept that takes more than this part of it.
const MAX_PARTS: usize = 64;
/// A dictionary is forgotten once it has not been used for this long.
const IDLE_TIME: Duration = Duration::from_mins(10);
/// What an allocation and its entry in a table take beside its content.
const OVERHEAD_BYTES: usize = 48;

pub struct Dictionaries {
    by_node: HashMap<String, Dictionary>,
    /// The sum of their [`Dictionary::own_bytes`].
    own_bytes: usize,
    shared: Shared,
    max_bytes: usize,
    tidied: Instant,
    shared_when_tidied: usize,
}

pub(super) struct Dictionary {
    id: u64,
    pushes: u64,
    used: Instant,
    /// What it was the first to add to [`Shared`].
    added_bytes: usize,
    pub texts: Vec<Arc<str>>,
    pub frames: Vec<Arc<Frame>>,
}

#[derive(Default)]
pub(super) struct Shared {
    texts: HashSet<Arc<str>>,
    modules: HashSet<Arc<Module>>,
    frames: HashSet<Arc<Frame>>,
    bytes: usize,
}

pub struct Decoded {
    pub windows: Vec<StoredWindow>,
    /// An estimate of the memory that they keep in use.
    pub bytes: usize,
}

impl Default for Dictionaries {
    fn default() -> Self {
        Self::within(MAX_BYTES)
    }
}

impl Dictionaries {
    pub(super) fn within(max_bytes: usize) -> Self {
        Self {
            by_node: HashMap::new(),
            own_bytes: 0,
            shared: Shared::default(),
            max_bytes,
            tidied: Instant::now(),
            shared_when_tidied: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.own_bytes + self.shared.bytes
    }

    pub fn decode(&mut self, request: &Parameters, body: &[u8]) -> Result<Decoded, BadPush> {
        // What no dictionary points to any more stays until then, so it must not grow much either.
        let has_grown = self.shared.bytes > 2 * self.shared_when_tidied + self.max_bytes / 16;
        if self.bytes() > self.max_bytes || has_grown || self.tidied.elapsed() > IDLE_TIME {
            self.tidy();
        }
        let known = self.by_node.remove(&request.node);
        self.own_bytes -= known.as_ref().map_or(0, Dictionary::own_bytes);
        let mut dictionary = match known {
            _ if request.sequence == 0 => Dictionary::new(request.dictionary),
            Some(it) if (it.id, it.pushes) == (request.dictionary, request.sequence) => it,
            _ => return Err(BadPush::UnknownDictionary),
        };
        let before = self.shared.bytes;
        let windows =
            Decoder::new(&request.node, &mut dictionary, &mut self.shared).decode(body)?;
        let added_bytes = self.shared.bytes - before;
        dictionary.added_bytes += added_bytes;
        (dictionary.pushes, dictionary.used) = (dictionary.pushes + 1, Instant::now());
        if dictionary.cost() <= self.max_bytes / MAX_PARTS {
            self.own_bytes += dictionary.own_bytes();
            self.by_node.insert(request.node.clone(), dictionary);
        }
        let bytes = added_bytes + windows.iter().map(StoredWindow::bytes).sum::<usize>();
        Ok(Decoded { windows, bytes })
    }

    /// The largest go first, so a node that sends ever new names costs only itself.
    fn tidy(&mut self) {
        self.by_node.retain(|_, it| it.used.elapsed() < IDLE_TIME);
        loop {
            self.shared.forget_unused();
            self.own_bytes = self.by_node.values().map(Dictionary::own_bytes).sum();
            let mut excess = self.bytes().saturating_sub(self.max_bytes / 4 * 3);
            if excess == 0 || self.by_node.is_empty() {
                break;
            }
            // What others use too does not go with a dictionary, so another round may be needed.
            excess = excess.max(self.max_bytes / 16);
            let mut all = Vec::from_iter(self.by_node.drain());
            all.sort_unstable_by_key(|(_, it)| Reverse(it.cost()));
            self.by_node.extend(all.into_iter().skip_while(|(_, it)| {
                let goes = excess > 0;
                excess = excess.saturating_sub(it.cost());
                goes
            }));
        }
        (self.tidied, self.shared_when_tidied) = (Instant::now(), self.shared.bytes);
    }
}

impl Dictionary {
    fn new(id: u64) -> Self {
        Self {
            id,
            pushes: 0,
            used: Instant::now(),
            added_bytes: 0,
            texts: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Doubling would waste a quarter of all memory.
    pub fn reserve(&mut self, texts: usize, frames: usize) {
        fn reserve<T>(list: &mut Vec<T>, more: usize) {
            if list.capacity() - list.len() < more {
                list.reserve_exact(more + list.len() / 16);
            }
        }
        reserve(&mut self.texts, texts);
        reserve(&mut self.frames, frames);
    }

    fn cost(&self) -> usize {
        self.own_bytes() + self.added_bytes
    }

    fn own_bytes(&self) -> usize {
        512 + size_of::<Arc<str>>() * self.texts.capacity()
            + size_of::<Arc<Frame>>() * self.frames.capacity()
    }
}

impl Shared {
    pub fn text(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.texts.get(text) {
            return known.clone();
        }
        let text = Arc::<str>::from(text);
        self.bytes += text_bytes(&text);
        self.texts.insert(text.clone());
        text
    }

    pub fn module(&mut self, module: Module) -> Arc<Module> {
        intern(&mut self.modules, module, &mut self.bytes, module_bytes)
    }

    pub fn frame(&mut self, frame: Frame) -> Arc<Frame> {
        intern(&mut self.frames, frame, &mut self.bytes, frame_bytes)
    }

    /// In this order, since each holds on to the next.
    fn forget_unused(&mut self) {
        self.bytes = keep_used(&mut self.frames, frame_bytes)
            + keep_used(&mut self.modules, module_bytes)
            + keep_used(&mut self.texts, text_bytes);
    }
}

fn intern<T: Eq + std::hash::Hash>(
    all: &mut HashSet<Arc<T>>,
    value: T,
    bytes: &mut usize,
    size: fn(&T) -> usize,
) -> Arc<T> {
    if let Some(known) = all.get(&value) {
        return known.clone();
    }
    *bytes += size(&value);
    let value = Arc::new(value);
    all.insert(value.clone());
    value
}

/// Returns the bytes of what is left.
fn keep_used<T: ?Sized>(all: &mut HashSet<Arc<T>>, size: fn(&T) -> usize) -> usize {
    all.retain(|it| Arc::strong_count(it) > 1);
    all.iter().map(|it| size(it)).sum()
}

fn text_bytes(text: &str) -> usize {
    OVERHEAD_BYTES + text.len()
}

fn module_bytes(module: &Module) -> usize {
    OVERHEAD_BYTES + size_of_val(module)
}

/// Without its texts and its module.
fn frame_bytes(frame: &Frame) -> usize {
    OVERHEAD_BYTES + size_of::<Frame>() + size_of::<Line>() * frame.lines.len()
}

/// With its texts.
pub(super) fn bytes_of(frame: &Frame) -> usize {
    let module = frame.module.iter().flat_map(|it| [&it.path, &it.build_id]);
    let lines = frame.lines.iter().flat_map(|it| [&it.function, &it.file]);
    frame_bytes(frame) + module.chain(lines).map(|text| text.len()).sum::<usize>()
}
