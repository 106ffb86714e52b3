//! Frames as numbers, so that each name is hashed once however many frames have it.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tree::Renumbering;
use crate::profile::{Frame, FrameKind, Line, Module};

/// A [`Frame`] whose names are numbers in some table of texts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InternedFrame {
    pub kind: FrameKind,
    /// The path and the build id.
    pub module: Option<(u32, u32)>,
    pub offset: u64,
    pub lines: Box<[InternedLine]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct InternedLine {
    pub function: u32,
    pub file: u32,
    pub line: u32,
    pub start_line: u32,
}

impl InternedFrame {
    pub fn without_position(mut self) -> Self {
        self.offset = 0;
        for line in &mut self.lines {
            (line.line, line.start_line) = (0, 0);
        }
        self
    }
}

#[derive(Default)]
pub struct FrameTable {
    /// They come from profiled processes, so they keep the keyed default hasher.
    texts: IndexSet<Arc<str>>,
    places: IndexSet<InternedFrame, FxBuildHasher>,
    bytes: usize,
}

impl FrameTable {
    /// An estimate of the memory held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, place: u32) -> &InternedFrame {
        &self.places[place as usize]
    }

    pub fn text(&self, text: u32) -> &Arc<str> {
        &self.texts[text as usize]
    }

    /// Takes in a place whose names are numbers in another table.
    pub fn adopt<'a>(
        &mut self,
        mut place: InternedFrame,
        known: &mut Renumbering,
        texts: impl Fn(u32) -> &'a Arc<str>,
    ) -> u32 {
        let module = place.module.iter_mut().flat_map(|(path, id)| [path, id]);
        let lines = place.lines.iter_mut();
        for text in module.chain(lines.flat_map(|line| [&mut line.function, &mut line.file])) {
            *text = known.get_or(*text, || self.add_text(texts(*text)));
        }
        self.add(place)
    }

    /// The place of a frame, for [`Self::add`].
    pub fn locate(&mut self, frame: &Frame) -> InternedFrame {
        let module = frame.module.as_ref();
        let module = module.map(|m| (self.add_text(&m.path), self.add_text(&m.build_id)));
        let line = |line: &Line| InternedLine {
            function: self.add_text(&line.function),
            file: self.add_text(&line.file),
            line: line.line,
            start_line: line.start_line,
        };
        let lines = frame.lines.iter().map(line).collect();
        InternedFrame {
            kind: frame.kind,
            module,
            offset: frame.offset,
            lines,
        }
    }

    pub fn add(&mut self, place: InternedFrame) -> u32 {
        let bytes = 90 + size_of_val(&*place.lines);
        let (number, is_new) = self.places.insert_full(place);
        self.bytes += if is_new { bytes } else { 0 };
        number as u32
    }

    fn add_text(&mut self, text: &Arc<str>) -> u32 {
        let (number, is_new) = self.texts.insert_full(text.clone());
        self.bytes += if is_new { 60 + text.len() } else { 0 };
        number as u32
    }

    pub fn frames(&self, places: &[u32]) -> Vec<Arc<Frame>> {
        let mut modules = FxHashMap::default();
        let mut module = |(path, build_id)| {
            let new = || {
                let [path, build_id] = [path, build_id].map(|it| self.text(it).clone());
                Arc::new(Module { path, build_id })
            };
            Arc::clone(modules.entry((path, build_id)).or_insert_with(new))
        };
        let line = |line: &InternedLine| Line {
            function: self.text(line.function).clone(),
            file: self.text(line.file).clone(),
            line: line.line,
            start_line: line.start_line,
        };
        let frame = |place: &InternedFrame| Frame {
            kind: place.kind,
            module: place.module.map(&mut module),
            offset: place.offset,
            lines: place.lines.iter().map(line).collect(),
        };
        let places = places.iter().map(|&place| self.get(place));
        places.map(frame).map(Arc::new).collect()
    }
}
