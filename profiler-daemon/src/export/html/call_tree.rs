//! Stacks merged into a tree of function names, of a bounded size.
//!
//! A node is made by the first stack that passes through it or never, so its total is exact. What
//! does not fit hangs under `[…]`, which keeps the leaf while there is room.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Serialize, Serializer};

use crate::profile::{Frame, FrameKind, Line};
use crate::query::{Weight, kernel_name, shorten};
use crate::runtimes::classify;

const ELIDED: &str = "[…]";
/// The node of all samples, and the site of a frame of which nothing is known.
const ROOT: u32 = 0;
const NOWHERE: u32 = 0;
/// The call of [`ELIDED`], which also stands for a function whose name found no room.
const ELIDED_CALL: Call = Call(0);

/// The most that a tree holds.
#[derive(Clone, Copy)]
pub struct TreeLimits {
    /// For whole stacks. Leaves under `[…]` get a quarter as many again.
    pub nodes: usize,
    /// Bytes of names and paths.
    pub text: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum SymbolKind {
    Process,
    User,
    Kernel,
    Marker,
}

/// A function at one position, as an index into the calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call(u32);

/// What the index stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallSite {
    symbol: u32,
    site: u32,
}

/// A source file, a line, a module, whether the function was inlined there, its language and its owner.
type Site = (u32, u32, u32, bool, u32, u32);

/// The value of the samples that pass through one site of one node.
#[derive(Clone, Copy, Default)]
struct SiteValue {
    all: f32,
    /// Without those that a recursive call brought to this site a second time.
    once: f32,
    /// Of those that end there.
    own: f32,
}

pub struct CallTree {
    room: TreeLimits,
    strings: IndexSet<String>,
    symbols: IndexSet<(u32, SymbolKind), FxBuildHasher>,
    sites: IndexSet<Site, FxBuildHasher>,
    /// A parent and a symbol. A parent comes before its children.
    nodes: IndexSet<(u32, u32), FxBuildHasher>,
    /// Each with the number of the last stack that passed through it.
    calls: IndexMap<CallSite, u64, FxBuildHasher>,
    stacks: u64,
    /// For a parent and a call, the node and the value at that call's site. Most steps of a stack
    /// need only this one lookup.
    heat: FxHashMap<(u32, Call), (u32, SiteValue)>,
    /// How many samples lost a part of their stack for want of room.
    pub shortened: u64,
}

impl CallTree {
    pub fn new(room: TreeLimits) -> Self {
        Self {
            room,
            strings: ["", "all", ELIDED].map(str::to_owned).into(),
            symbols: [(1, SymbolKind::Process), (2, SymbolKind::Marker)]
                .into_iter()
                .collect(),
            sites: [Site::default()].into_iter().collect(),
            nodes: [(u32::MAX, 0)].into_iter().collect(),
            heat: FxHashMap::default(),
            calls: [(
                CallSite {
                    symbol: 1,
                    site: NOWHERE,
                },
                0,
            )]
            .into_iter()
            .collect(),
            stacks: 0,
            shortened: 0,
        }
    }

    pub fn process(&mut self, name: &str) -> Call {
        self.call(name, SymbolKind::Process, Site::default())
    }

    /// What stands for a stack without frames, as in every other format.
    pub fn unknown(&mut self) -> Call {
        self.call("[unknown]", SymbolKind::Marker, Site::default())
    }

    /// The functions of a frame, outermost first.
    pub fn calls(&mut self, frame: &Frame) -> Box<[Call]> {
        let module = frame.module.as_ref().and_then(|m| self.string(&m.path));
        let call = |(at, line): (usize, &Line)| {
            let file = self.string(&line.file).unwrap_or_default();
            let kind = classify(frame, line).map(|kind| [kind.language.0, kind.owner.name()]);
            let [language, owner] = kind
                .unwrap_or_default()
                .map(|it| self.string(it).unwrap_or(0));
            let site = (
                file,
                line.line,
                module.unwrap_or(0),
                at > 0,
                language,
                owner,
            );
            match frame.kind {
                FrameKind::User => self.call(&line.function, SymbolKind::User, site),
                FrameKind::Kernel => {
                    self.call(&kernel_name(&line.function), SymbolKind::Kernel, site)
                }
                FrameKind::Marker => self.call(&line.function, SymbolKind::Marker, site),
            }
        };
        frame.lines.iter().enumerate().map(call).collect()
    }

    /// Adds a stack, root first, and returns the node at which it ends.
    pub fn add(&mut self, stack: &[Call], weight: Weight) -> u32 {
        let mut node = ROOT;
        self.stacks += 1;
        for (depth, &call) in stack.iter().enumerate() {
            // Only a leaf may hang under `[…]`, or the nodes past the limit could form chains.
            let (has_name, is_leaf) = (call != ELIDED_CALL, depth + 1 == stack.len());
            let child = has_name.then(|| self.step((node, call), self.room.nodes, weight, is_leaf));
            let Some(child) = child.flatten() else {
                self.shortened += weight.count;
                return self.elide(node, &stack[depth..], weight);
            };
            node = child;
        }
        node
    }

    fn elide(&mut self, parent: u32, rest: &[Call], weight: Weight) -> u32 {
        let most = self.room.nodes + self.room.nodes / 4;
        let Some(node) = self.step((parent, ELIDED_CALL), most, weight, false) else {
            // Self time must not fall to a caller, so this one node is made past the limit.
            let symbol = self.site_of(ELIDED_CALL).symbol;
            return self.nodes.insert_full((parent, symbol)).0 as u32;
        };
        let leaf = rest.last().filter(|&&leaf| leaf != ELIDED_CALL);
        (leaf.and_then(|&leaf| self.step((node, leaf), most, weight, true))).unwrap_or(node)
    }

    /// Adds the weight to a parent's child for a call, and returns that child. A new node is made
    /// only while there are fewer than `most`.
    fn step(
        &mut self,
        key: (u32, Call),
        most: usize,
        weight: Weight,
        is_leaf: bool,
    ) -> Option<u32> {
        let ((parent, call), all) = (key, weight.value as f32);
        let is_first = self.calls[call.0 as usize] != self.stacks;
        let add = |heat: &mut SiteValue| {
            heat.all += all;
            heat.once += if is_first { all } else { 0.0 };
            heat.own += if is_leaf { all } else { 0.0 };
        };
        let node = if let Some((node, heat)) = self.heat.get_mut(&key) {
            add(heat);
            *node
        } else {
            let node = (parent, self.site_of(call).symbol);
            let known = self.nodes.get_index_of(&node);
            let made = || (self.nodes.len() < most).then(|| self.nodes.insert_full(node).0);
            let node = known.or_else(made)? as u32;
            if self.heat.len() < 3 * self.room.nodes {
                add(&mut self
                    .heat
                    .entry(key)
                    .or_insert((node, SiteValue::default()))
                    .1);
            }
            node
        };
        self.calls[call.0 as usize] = self.stacks;
        Some(node)
    }

    fn site_of(&self, call: Call) -> CallSite {
        self.calls.keys()[call.0 as usize]
    }

    fn call(&mut self, name: &str, kind: SymbolKind, site: Site) -> Call {
        let has_room = self.symbols.len() < self.room.nodes;
        let symbol = self.string(name).and_then(|name| {
            let known = self.symbols.get_index_of(&(name, kind));
            known.or_else(|| has_room.then(|| self.symbols.insert_full((name, kind)).0))
        });
        let Some(symbol) = symbol else {
            return ELIDED_CALL;
        };
        let site = match self.sites.len() < self.room.nodes {
            true => Some(self.sites.insert_full(site).0),
            false => self.sites.get_index_of(&site),
        };
        let entry = self.calls.entry(CallSite {
            symbol: symbol as u32,
            site: site.map_or(NOWHERE, |site| site as u32),
        });
        let call = Call(entry.index() as u32);
        entry.or_default();
        call
    }

    fn string(&mut self, text: &str) -> Option<u32> {
        let text = shorten(text);
        if let Some(known) = self.strings.get_index_of(&text) {
            return Some(known as u32);
        }
        self.room.text = self.room.text.checked_sub(text.len())?;
        Some(self.strings.insert_full(text).0 as u32)
    }
}

/// Each node is a parent, a symbol and its hottest site. The root is left out. Where a node's value
/// does not all count for that site, `lines` has each site's share of its total and of its self
/// time, from which the page sums a function's lines over all of its paths.
impl Serialize for CallTree {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Tables<'a> {
            strings: Vec<&'a String>,
            symbols: Vec<&'a (u32, SymbolKind)>,
            sites: Vec<&'a Site>,
            nodes: Vec<[u32; 3]>,
            lines: Vec<(u32, u32, f32, f32)>,
        }
        let heat = self.heat.iter();
        let heat = heat.map(|(&(_, call), &(node, heat))| ((node, self.site_of(call).site), heat));
        let mut heat = Vec::from_iter(heat);
        heat.sort_unstable_by_key(|&(key, _)| key);
        let (mut hottest, mut lines) = (vec![NOWHERE; self.nodes.len()], Vec::new());
        for sites in heat.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            if let Some(&((node, site), _)) =
                sites.iter().max_by(|a, b| a.1.all.total_cmp(&b.1.all))
            {
                hottest[node as usize] = site;
            }
            if matches!(sites, [(_, only)] if only.once == only.all) {
                continue;
            }
            let sum =
                |part: fn(&SiteValue) -> f32| sites.iter().map(|(_, heat)| part(heat)).sum::<f32>();
            let (all, own) = (sum(|heat| heat.all).max(1.0), sum(|heat| heat.own).max(1.0));
            lines.extend(
                sites
                    .iter()
                    .map(|&((node, site), heat)| (node, site, heat.once / all, heat.own / own)),
            );
        }
        let nodes = self.nodes.iter().zip(hottest).skip(1);
        let nodes = nodes.map(|(&(parent, symbol), site)| [parent, symbol, site]);
        let tables = Tables {
            strings: self.strings.iter().collect(),
            symbols: self.symbols.iter().collect(),
            sites: self.sites.iter().collect(),
            nodes: nodes.collect(),
            lines,
        };
        tables.serialize(out)
    }
}
