//! The memory that decoders are fuzzed with.

use std::cell::Cell;

use profiler_common::Place;
use profiler_common::runtimes::{ReadMemory, ReadStack};

/// Every address leads into its bytes, so no pointer is ever invalid. As for a real process, reads
/// fail once an allowance is spent.
pub struct FuzzMemory<'a> {
    bytes: &'a [u8],
    code: Place,
    allowance: Cell<usize>,
}

impl<'a> FuzzMemory<'a> {
    /// There must be some bytes. All code has the place `code`.
    pub fn new(bytes: &'a [u8], code: Place) -> Self {
        let allowance = Cell::new(4 << 20);
        Self {
            bytes,
            code,
            allowance,
        }
    }
}

impl ReadMemory for FuzzMemory<'_> {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.allowance
            .update(|left| left.saturating_sub(bytes.len().max(64)));
        let from = self
            .bytes
            .iter()
            .cycle()
            .skip(address as usize % self.bytes.len());
        let is_allowed = self.allowance.get() > 0;
        (bytes.iter_mut().zip(from).take_while(|_| is_allowed)).for_each(|(to, from)| *to = *from);
        is_allowed
    }
}

impl ReadStack for FuzzMemory<'_> {
    fn stack(&self, address: u64) -> u64 {
        self.table(address)
    }

    fn locate(&self, _address: u64) -> Place {
        self.code
    }
}
