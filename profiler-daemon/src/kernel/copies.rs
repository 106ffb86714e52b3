//! Puts copied stacks together, from whole pages or from the chunks that have changed.

use std::sync::Arc;

use profiler_common::records::{
    self, CHUNK_BYTES, CHUNK_RESEND_BITS, ChunkRecord, InterpretedRecord, MAX_CHUNKS, PIECE_BYTES,
    PieceRecord, SampleRecord,
};
use profiler_common::walk::Counting;
use rustc_hash::FxHashMap;

/// An address, and the bytes there.
type Piece = (u64, Arc<[u8]>);

/// Part of a thread's stack, as it was at one sample. It is dropped when that walk ends.
#[derive(Default)]
pub struct StackCopy {
    /// By address, rising. Pages that were absent are left out. Those of several stacks may overlap.
    pieces: Vec<Piece>,
    /// Of the pieces that no earlier copy shares.
    own_bytes: usize,
    /// As [`Target::interpreted`](profiler_common::walk::Target::interpreted) describes them.
    pub interpreted: Box<[u64]>,
    pub counting: Option<Counting>,
    /// As [`records::NOTES`] describes them.
    notes: Box<[u64]>,
}

impl StackCopy {
    pub fn note(&self, fp: u64) -> Option<u64> {
        let pairs = self.notes.as_chunks().0;
        let index = pairs.binary_search_by_key(&fp, |&[fp, _]| fp).ok()?;
        Some(pairs[index][1])
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let after = self.pieces.partition_point(|(start, _)| *start <= address);
        let mut near = (self.pieces[..after].iter().rev())
            .take_while(|(start, _)| address - start < PIECE_BYTES as u64);
        near.find_map(|(start, bytes)| {
            let bytes = bytes.get((address - start) as usize..)?;
            Some(u64::from_ne_bytes(*bytes.first_chunk()?))
        })
    }

    /// The aligned words from an address up.
    pub fn words_from(&self, address: u64) -> impl Iterator<Item = u64> {
        self.pieces.iter().flat_map(move |(start, bytes)| {
            let skipped = address.saturating_sub(*start) as usize / 8;
            bytes
                .as_chunks()
                .0
                .iter()
                .skip(skipped)
                .map(|&word| u64::from_ne_bytes(word))
        })
    }

    pub fn bytes(&self) -> usize {
        let words = self.interpreted.len() + self.notes.len();
        self.own_bytes + size_of_val(&*self.pieces) + 8 * words
    }
}

/// What one slot of the kernel's scratch space has sent.
#[derive(Default)]
struct Slot {
    /// Of its latest sample.
    time: u64,
    /// The pages of that sample.
    pages: Vec<Piece>,
    /// By [`index`].
    chunks: FxHashMap<u64, Piece>,
    /// Sent since its last copy was taken.
    new_bytes: usize,
    /// Its interpreter's frames or its notes, which are for the sample of the record's time.
    interpreted: Option<(InterpretedRecord, Box<[u64]>)>,
}

fn index(address: u64) -> u64 {
    address / CHUNK_BYTES as u64 % u64::from(MAX_CHUNKS)
}

/// By slot, since the records of several interleave.
#[derive(Default)]
pub(super) struct CopyAssembler(FxHashMap<u32, Slot>);

impl CopyAssembler {
    pub fn piece(&mut self, piece: &PieceRecord) {
        let slot = self.0.entry(piece.slot).or_default();
        if std::mem::replace(&mut slot.time, piece.time) != piece.time {
            (slot.pages, slot.new_bytes) = (Vec::new(), 0);
        }
        slot.pages.push((piece.address, piece.bytes.into()));
        slot.new_bytes += piece.bytes.len();
    }

    pub fn chunk(&mut self, chunk: &ChunkRecord) {
        let slot = self.0.entry(chunk.slot).or_default();
        slot.time = chunk.time;
        if chunk.is_present == 0 {
            slot.chunks.remove(&index(chunk.address));
        } else {
            let bytes = bytemuck::bytes_of(&chunk.words).into();
            (slot.chunks).insert(index(chunk.address), (chunk.address, bytes));
            slot.new_bytes += CHUNK_BYTES;
        }
    }

    pub fn interpreted(&mut self, record: &InterpretedRecord, words: &[u64]) {
        self.0.entry(record.slot).or_default().interpreted = Some((*record, words.into()));
    }

    pub fn take(&mut self, sample: &SampleRecord) -> StackCopy {
        let slot = self.0.entry(sample.slot).or_default();
        let (mut pieces, [bottom, top]) = (std::mem::take(&mut slot.pages), sample.chunks);
        if std::mem::replace(&mut slot.time, sample.count.last_time) != sample.count.last_time {
            pieces.clear();
        }
        let addresses = (bottom..top).step_by(CHUNK_BYTES).take(MAX_CHUNKS as usize);
        let chunk = |address| {
            slot.chunks
                .get(&index(address))
                .filter(|it| it.0 == address)
        };
        pieces.extend(addresses.filter_map(chunk).cloned());
        pieces.sort_by_key(|(address, _)| *address);
        let own_bytes = std::mem::take(&mut slot.new_bytes);
        let sent = slot.interpreted.take().filter(|it| it.0.time == slot.time);
        let counting = sent
            .as_ref()
            .map(|it| it.0.counting)
            .filter(|it| it.runs != 0);
        let (interpreted, notes) = match sent {
            Some((record, words)) if record.kind == records::NOTES => (Box::default(), words),
            Some((_, words)) => (words, Box::default()),
            None => Default::default(),
        };
        StackCopy {
            pieces,
            own_bytes,
            interpreted,
            counting,
            notes,
        }
    }

    /// Forgets the chunks that the kernel would send again for any sample after `time`.
    pub fn release(&mut self, time: u64) {
        (self.0).retain(|_, slot| {
            let sent = slot.interpreted.as_ref().map_or(0, |it| it.0.time);
            slot.time.max(sent) >> CHUNK_RESEND_BITS >= time >> CHUNK_RESEND_BITS
        });
    }
}
