//! What a step through HotSpot's code keeps, and the small moves that it is made of. Everything is
//! in one structure, so that it can live in a map.

use bytemuck::{Pod, Zeroable};

use super::layout::{Bounds, Layout, MAX_HEAPS};
use super::method::MethodHeader;
use crate::runtimes::managed::{ManagedFrame, ReadStack};
use crate::runtimes::object::Object;

/// Each goes back up to 254 segments, or fewer where blocks have been joined.
const MAX_HOPS: u32 = 256;
/// What all loops of one walk may take together, whatever its process's memory holds.
const MAX_TURNS: u32 = 8192;
const FREE_SEGMENT: u8 = 0xff;

/// The kinds of [`ManagedFrame`].
pub mod kind {
    /// The object is a `Method`, and the position is an index into its bytecode.
    pub const INTERPRETED: u32 = 0;
    /// The object is an nmethod, from which the position counts. The check is its `_compile_id`.
    pub const COMPILED: u32 = 1;
    /// The same, at a call of C or of a stub.
    pub const CALLING_STUB: u32 = 2;
    /// The same, at a call of Java code. An nmethod has a record for exactly that position.
    pub const CALLING_JAVA: u32 = 3;
    /// The object is the name of a blob.
    pub const STUB: u32 = 4;
    /// It stands for the outer frames of a virtual thread, which are in the Java heap.
    pub const IN_HEAP: u32 = 5;
}

pub type BlobHeader = Object<64>;

/// A blob's header, and the bytes before it, which end with the header of its block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    before: Object<2>,
    pub header: BlobHeader,
}

/// The registers of one frame.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Position {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// What a frame has called.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum Callee {
    /// Nothing: it was interrupted, perhaps while it was being built or taken down.
    None,
    Native,
    Stub,
    Java,
}

#[repr(C)]
pub struct Walker {
    pub layout: Layout,
    /// What the last step has found.
    pub(super) frame: ManagedFrame,
    pub(super) at: Position,
    pub(super) callee: Callee,
    pub(super) caller: Position,
    /// What the caller will have called, if it is the next to be stepped.
    pub(super) next_callee: Callee,
    pub(super) blob: u64,
    pub(super) block: Block,
    pub(super) method: MethodHeader,
    /// For loops: where they are, and what they have added up.
    pub(super) cursor: u64,
    pub(super) sum: u64,
    pub(super) turns: u32,
}

impl Walker {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            frame: ManagedFrame::default(),
            at: Position::default(),
            callee: Callee::None,
            caller: Position::default(),
            next_callee: Callee::None,
            blob: 0,
            block: Block::zeroed(),
            method: MethodHeader::EMPTY,
            cursor: 0,
            sum: 0,
            turns: 0,
        }
    }

    #[inline(always)]
    pub(super) fn is_in_code_cache(&self, address: u64) -> bool {
        self.layout.code_cache.holds(address)
    }

    /// Runs `body` until it returns false, at most `times` times.
    #[inline(always)]
    pub(super) fn repeat<M: ReadStack>(
        &mut self,
        memory: &M,
        times: u32,
        body: impl Fn(&mut Self, &M) -> bool,
    ) {
        memory.repeat(times, self, move |walker, memory| {
            walker.turns = walker.turns.saturating_add(1);
            body(walker, memory) && walker.turns < MAX_TURNS
        });
    }

    /// Finds the blob that holds an address, and reads its header.
    ///
    /// In the kernel, each call costs as much as a native frame does, so the usual case makes only
    /// one: the address was met before, and its nmethod is still there.
    #[inline(always)]
    pub(super) fn find_blob(&mut self, memory: &impl ReadStack, address: u64) -> bool {
        const BEFORE: u32 = Object::<2>::BYTES;
        let (hint, fields) = (memory.recall(address), &self.layout.fields);
        self.blob = address.wrapping_sub(hint.into());
        let bytes = BEFORE + fields.nmethod_bytes.min(BlobHeader::BYTES);
        let block = &mut bytemuck::bytes_of_mut(&mut self.block)[..bytes as usize];
        let used = (BEFORE + fields.block_used).wrapping_sub(fields.block_bytes);
        let is_there = hint != 0
            && memory.fill(self.blob.wrapping_sub(BEFORE.into()), block)
            && self.block.before.byte(used) == 1
            && self.is_nmethod()
            && self.blob_bounds().holds(address);
        is_there || self.search_for_blob(memory, address)
    }

    #[inline(never)]
    fn search_for_blob(&mut self, memory: &impl ReadStack, address: u64) -> bool {
        let Layout { heaps, fields, .. } = &self.layout;
        let holds = |index: usize| usize::from(heaps[index].bounds.holds(address)) * index;
        let heap = &heaps[(holds(1) + holds(2) + holds(3)) % MAX_HEAPS];
        if !heap.bounds.holds(address) {
            return false;
        }
        let (start, bits) = (heap.bounds.start, fields.segment_bits % 64);
        self.blob = heap.segment_map;
        self.cursor = address.wrapping_sub(start) >> bits;
        self.repeat(memory, MAX_HOPS, |walker, memory| {
            let mut hop = [0];
            let is_read = memory.fill(walker.blob.wrapping_add(walker.cursor), &mut hop);
            walker.sum = if is_read { hop[0] } else { FREE_SEGMENT }.into();
            walker.cursor = walker.cursor.wrapping_sub(walker.sum);
            walker.sum != 0 && walker.sum != FREE_SEGMENT.into()
        });
        let fields = &self.layout.fields;
        let block = start.wrapping_add(self.cursor << bits);
        self.blob = block.wrapping_add(fields.block_bytes.into());
        // A small blob may end where the heap's readable memory does.
        let is_found = self.sum == 0
            && (self
                .block
                .header
                .read(memory, self.blob, fields.nmethod_bytes)
                || self.block.header.read(memory, self.blob, fields.blob_bytes))
            && self.blob_bounds().holds(address);
        if is_found && self.is_nmethod() {
            memory.remember(address, address.wrapping_sub(self.blob) as u32);
        }
        is_found
    }

    #[inline(always)]
    pub(super) fn blob_bounds(&self) -> Bounds {
        Bounds {
            start: self.blob,
            bytes: self
                .block
                .header
                .u32_at(self.layout.fields.blob_size)
                .into(),
        }
    }

    /// A blob's name would tell too, but the page of that text may never have been touched.
    #[inline(always)]
    pub(super) fn is_nmethod(&self) -> bool {
        let fields = &self.layout.fields;
        u32::from(self.block.header.u16_at(fields.blob_header_size)) == fields.nmethod_bytes
    }

    /// With its return address. Not positive where the blob does not say.
    #[inline(always)]
    pub(super) fn frame_bytes(&self) -> i64 {
        8 * i64::from(self.block.header.u32_at(self.layout.fields.blob_frame_size) as i32)
    }

    /// The blob's code up to where its frame is complete.
    #[inline(always)]
    pub(super) fn prologue(&self) -> Bounds {
        let fields = &self.layout.fields;
        let start = match fields.is_code_address {
            0 => (self.blob).wrapping_add(self.block.header.u32_at(fields.blob_code).into()),
            _ => self.block.header.word(fields.blob_code),
        };
        let bytes = (self.block.header.u16_at(fields.blob_frame_complete) as i16).max(0) as u64;
        Bounds { start, bytes }
    }

    /// Takes these for the caller's registers. Returns whether the caller is HotSpot's code too.
    #[inline(always)]
    pub(super) fn return_to(&mut self, pc: u64, sp: u64, fp: u64) -> bool {
        self.caller = Position { pc, sp, fp };
        self.is_in_code_cache(pc)
    }

    /// The same for a frame that ends at `cfa`, with the saved frame pointer and the return address.
    #[inline(always)]
    pub(super) fn leave_frame(&mut self, memory: &impl ReadStack, cfa: u64) -> bool {
        self.caller.fp = memory.stack(cfa.wrapping_sub(16));
        self.return_to(memory.stack(cfa.wrapping_sub(8)), cfa, self.caller.fp)
    }

    /// Whether an address may lie in the current frame or just beyond it.
    #[inline(always)]
    pub(super) fn is_near(&self, address: u64) -> bool {
        address.is_multiple_of(8) && address.wrapping_sub(self.at.sp) < 8 << 10
    }
}
