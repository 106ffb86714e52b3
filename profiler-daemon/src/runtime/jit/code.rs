//! Which code is at each address of one process, as far as its records have been read.
//!
//! Every record takes its addresses from what had them, even one that is not kept. So under a
//! budget an address may have no name, but never an outdated one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// A longer name is cut.
pub const MAX_NAME: usize = 1024;
/// What a piece takes besides its name, and what a hot address takes.
const PIECE_BYTES: usize = 96;
const HOT_BYTES: usize = 24;

pub struct Record<'a> {
    /// By the clock of samples, or 0.
    pub time: u64,
    pub addresses: Range<u64>,
    pub change: Change<'a>,
}

pub enum Change<'a> {
    /// With its name.
    Loaded(&'a [u8]),
    MovedFrom(u64),
}

#[derive(Default)]
pub struct Code {
    /// By start, each with its end. They do not overlap.
    pieces: BTreeMap<u64, (u64, Arc<[u8]>)>,
    bytes: usize,
    pub budget: usize,
    /// Addresses that were sampled. Their pieces are the last to be dropped.
    hot: BTreeSet<u64>,
    /// Whether any piece has been dropped.
    is_partial: bool,
    /// Whether that may have been the piece of an address that is hot now.
    pub lacks_hot: bool,
}

impl Code {
    pub fn name(&self, address: u64) -> Option<&Arc<[u8]>> {
        let (_, (end, name)) = self.pieces.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    /// For reading the records again from the first.
    pub fn clear(&mut self) {
        *self = Self {
            hot: std::mem::take(&mut self.hot),
            budget: self.budget,
            ..Self::default()
        };
    }

    /// A quarter of it is for the hot addresses.
    pub fn set_budget(&mut self, bytes: usize) {
        self.budget = bytes;
        if self.hot.len() > self.most_hot() {
            self.hot.clear();
        }
        self.shed();
    }

    fn most_hot(&self) -> usize {
        self.budget / 4 / HOT_BYTES
    }

    pub fn heat(&mut self, addresses: impl ExactSizeIterator<Item = u64>) {
        if self.hot.len() + addresses.len() > self.most_hot() {
            self.hot.clear();
        }
        for address in addresses {
            if self.hot.len() < self.most_hot() && self.hot.insert(address) {
                self.lacks_hot |= self.is_partial && self.name(address).is_none();
            }
        }
    }

    /// `following` is how many bytes of records are still to come.
    pub fn apply(&mut self, record: &Record, following: u64) {
        let Range { start, end } = record.addresses;
        if start >= end {
            return;
        }
        let name = match record.change {
            // So many follow that it would be dropped anyway.
            Change::Loaded(_)
                if following > self.budget as u64
                    && self.hot.range(start..end).next().is_none() =>
            {
                self.is_partial = true;
                None
            }
            Change::Loaded(name) => {
                // Decoding may triple it.
                let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME)]);
                Some(name.as_bytes()[..name.floor_char_boundary(MAX_NAME)].into())
            }
            Change::MovedFrom(old) => self.remove(old).map(|(_, name)| name),
        };
        while let Some((&first, _)) =
            (self.pieces.range(..end).next_back()).filter(|(_, (last, _))| *last > start)
            && let Some((last, name)) = self.remove(first)
        {
            self.insert(first..start, Arc::clone(&name));
            self.insert(end..last, name);
        }
        if let Some(name) = name {
            self.insert(start..end, name);
        }
        self.shed();
    }

    fn insert(&mut self, addresses: Range<u64>, name: Arc<[u8]>) {
        if !addresses.is_empty() {
            self.bytes += PIECE_BYTES + name.len();
            self.pieces.insert(addresses.start, (addresses.end, name));
        }
    }

    fn remove(&mut self, start: u64) -> Option<(u64, Arc<[u8]>)> {
        let piece = self.pieces.remove(&start)?;
        self.bytes -= PIECE_BYTES + piece.1.len();
        Some(piece)
    }

    fn shed(&mut self) {
        if self.bytes <= self.budget / 4 * 3 {
            return;
        }
        (self.bytes, self.is_partial) = (0, true);
        self.pieces.retain(|&start, (end, name)| {
            let bytes = self.bytes + PIECE_BYTES + name.len();
            let is_kept = bytes <= self.budget / 2 && self.hot.range(start..*end).next().is_some();
            if is_kept {
                self.bytes = bytes;
            }
            is_kept
        });
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn assert_sound(&self) {
        let (mut reached, mut bytes) = (0, self.hot.len() * HOT_BYTES);
        for (&start, (end, name)) in &self.pieces {
            assert!(reached <= start && start < *end);
            (reached, bytes) = (*end, bytes + PIECE_BYTES + name.len());
        }
        assert!(bytes <= self.budget);
    }
}
