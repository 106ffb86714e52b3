//! Ids that content alone decides, so that every host and every release gives the same.
//!
//! An id is the start of a SHA-256, because names come from profiled programs, and one of them
//! must not be able to take another's id. These definitions are part of the stored format.

use ring::digest::{SHA256, digest};

use super::binary::{Encode, array};
use crate::profile::{Frame, FrameKind, Line};

/// No callers, or no leaf.
pub const NONE: u64 = 0;
/// Never stored. In an answer, it stands for the callers of rare stacks.
pub const FOLDED: u64 = 1;

pub fn of_bytes(bytes: &[u8]) -> u64 {
    let hash = digest(&SHA256, bytes);
    let first = hash.as_ref().first_chunk().copied().unwrap_or_default();
    u64::from_le_bytes(first).max(FOLDED + 1)
}

/// All windows of one node go to one shard, so that copies meet.
pub fn shard_of(node: &str) -> u16 {
    of_bytes(node.as_bytes()) as u16
}

/// Of a list of frames' ids.
pub fn of_chain(ids: impl Iterator<Item = u64>, scratch: &mut Vec<u8>) -> u64 {
    scratch.clear();
    ids.for_each(|id| id.encode(scratch));
    match scratch.is_empty() {
        true => NONE,
        false => of_bytes(scratch),
    }
}

/// Writes the columns of a frame from `kind` to `lines`, which are also what its id is made of.
pub fn frame_content(frame: &Frame, out: &mut Vec<u8>) {
    let module = frame.module.as_deref();
    kind_number(frame.kind).encode(out);
    module.map_or("", |module| &module.path).encode(out);
    module.map_or("", |module| &module.build_id).encode(out);
    frame.offset.encode(out);
    array(out, frame.lines.iter().map(|line| &*line.function));
    array(out, frame.lines.iter().map(|line| &*line.file));
    array(out, frame.lines.iter().map(|line| line.line));
}

pub fn of_frame(frame: &Frame) -> u64 {
    let mut content = Vec::new();
    frame_content(frame, &mut content);
    of_bytes(&content)
}

/// A frame with only its kind and names, which is the same in every build of a program. A function
/// without a name belongs to its build, so it keeps its module too.
pub fn function_of(frame: &Frame) -> Frame {
    let name = |line: &Line| Line::function(line.function.clone());
    Frame {
        kind: frame.kind,
        module: frame.module.clone().filter(|_| frame.unnamed().is_some()),
        offset: 0,
        lines: frame.lines.iter().map(name).collect(),
    }
}

fn kind_number(kind: FrameKind) -> u8 {
    match kind {
        FrameKind::User => 0,
        FrameKind::Kernel => 1,
        FrameKind::Marker => 2,
    }
}

/// A kind that a newer release added is read as user code.
pub fn kind_of(number: u8) -> FrameKind {
    match number {
        1 => FrameKind::Kernel,
        2 => FrameKind::Marker,
        _ => FrameKind::User,
    }
}
