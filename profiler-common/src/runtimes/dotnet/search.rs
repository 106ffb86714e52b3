//! Finds the method that holds an address. A map of five levels leads to the *heap* of code, and the
//! heap's *nibble map* to the start of the method.

use super::arch;
use super::layout::field;
use super::step::{Walker, kind};
use crate::runtimes::ReadStack;

/// Each level takes 8 bits of an address, down to chunks of this many.
const CHUNK_BITS: u64 = 17;
const LEVELS: u64 = 5;
const MAX_FRAGMENTS: u32 = 64;
/// Flags of a `RangeSection`.
const IS_COLLECTIBLE: u64 = 1;
const IS_HEAP: u64 = 2;
/// The code that one 32-bit unit of the nibble map stands for, and that one nibble does.
const UNIT_BYTES: u64 = 256;
const BUCKET_BYTES: u64 = 32;
/// Before .NET 10, the search goes back through all of a method. This allows for a megabyte.
const MAX_UNITS: u32 = 4096;
const MAX_FUNCTIONS: u32 = 1024;
/// A block of stubs has its kind in place of a header's address.
const LAST_STUB_KIND: u64 = 0xff;
const MAX_HINT: u64 = 1 << 24;

impl Walker {
    /// Sets the frame's object and kind, and the function. The usual case takes two reads: the
    /// address was met before, and its method can never be freed.
    #[inline(always)]
    pub(super) fn find_method(&mut self, memory: &impl ReadStack) -> bool {
        let hint = u64::from(memory.recall(self.address));
        self.frame.object = self.address.wrapping_sub(hint).wrapping_add(1);
        (self.frame.kind, self.has_failed) = (kind::METHOD, 0);
        if hint != 0 && self.find_function(memory) {
            return true;
        }
        self.has_failed = 0;
        let is_found =
            self.find_heap(memory) && self.find_start(memory) && self.find_function(memory);
        let hint = self.address.wrapping_sub(self.frame.object).wrapping_add(1);
        if is_found && self.frame.kind == kind::METHOD && hint < MAX_HINT {
            memory.remember(self.address, hint as u32);
        }
        is_found
    }

    /// Sets the frame's kind, and reads the `HeapList`.
    #[inline(never)]
    fn find_heap(&mut self, memory: &impl ReadStack) -> bool {
        // The lowest bit of these pointers is a flag.
        (self.found, self.cursor) = (self.layout.range_map, CHUNK_BITS + 8 * LEVELS);
        self.repeat(memory, LEVELS as u32, |walker, memory| {
            walker.cursor = walker.cursor.wrapping_sub(8);
            let index = walker.address >> (walker.cursor % 64) & 0xff;
            walker.found = walker.word(memory, walker.found.wrapping_add(8 * index)) & !1;
            walker.found != 0
        });
        (self.cursor, self.found) = (self.found, 0);
        self.repeat(memory, MAX_FRAGMENTS, |walker, memory| {
            if walker.cursor == 0
                || !walker.read(memory, walker.cursor, field::FRAGMENT_SECTION + 8)
            {
                return false;
            }
            let word = |offset| walker.object.word(offset);
            if (word(field::FRAGMENT_START)..word(field::FRAGMENT_END)).contains(&walker.address) {
                walker.found = word(field::FRAGMENT_SECTION);
            }
            walker.cursor = walker.object.word(field::FRAGMENT_NEXT) & !1;
            walker.found == 0
        });
        if self.found == 0 || !self.read(memory, self.found, field::SECTION_HEAP + 8) {
            return false;
        }
        let flags = self.object.word(field::SECTION_FLAGS);
        self.frame.kind = (flags & IS_COLLECTIBLE) as u32 * kind::COLLECTIBLE;
        let heap = self.object.word(field::SECTION_HEAP);
        flags & IS_HEAP != 0 && self.read(memory, heap, field::HEAP_NIBBLE_MAP + 8)
    }

    /// Sets the frame's object to the last start of code that is not after the address.
    #[inline(never)]
    fn find_start(&mut self, memory: &impl ReadStack) -> bool {
        self.frame.object = self.object.word(field::HEAP_MAP_BASE);
        self.header_address = self.object.word(field::HEAP_NIBBLE_MAP);
        (self.cursor, self.found) = (self.address.wrapping_sub(self.frame.object), 0);
        self.repeat(memory, MAX_UNITS, |walker, memory| {
            let unit = (walker.header_address).wrapping_add(walker.cursor / UNIT_BYTES * 4);
            if !walker.read(memory, unit, 4) {
                return false;
            }
            match last_start(walker.object.u32_at(0).into(), walker.cursor) {
                Ok(start) => walker.found = walker.frame.object.wrapping_add(start),
                Err(earlier) => walker.cursor = earlier,
            }
            walker.found == 0 && walker.cursor != u64::MAX
        });
        self.frame.object = self.found;
        self.found != 0
    }

    /// Reads the header of the code that starts at the frame's object.
    #[inline(always)]
    pub(super) fn read_header(&mut self, memory: &impl ReadStack) -> bool {
        self.header_address = self.word(memory, self.frame.object.wrapping_sub(8));
        let bytes = field::HEADER_FUNCTIONS + arch::ENTRY_BYTES;
        let is_method = self.header_address > LAST_STUB_KIND;
        let is_read = is_method && self.header.read(memory, self.header_address, bytes);
        self.has_failed |= u32::from(is_method && !is_read);
        is_read
    }

    /// Finds the function that holds the address, if the code at the frame's object has one.
    #[inline(never)]
    fn find_function(&mut self, memory: &impl ReadStack) -> bool {
        if !self.read_header(memory) {
            return false;
        }
        let first = |offset| self.header.u32_at(field::HEADER_FUNCTIONS + offset);
        if self.holds(memory, [first(0), first(4), first(8)]) {
            return true;
        }
        let handlers = self
            .header
            .u32_at(field::HEADER_FUNCTION_COUNT)
            .wrapping_sub(1);
        (self.cursor, self.found) = (
            self.header_address
                .wrapping_add(field::HEADER_FUNCTIONS.into()),
            0,
        );
        self.repeat(memory, handlers.min(MAX_FUNCTIONS), |walker, memory| {
            walker.cursor = walker.cursor.wrapping_add(arch::ENTRY_BYTES.into());
            let is_read = walker.read(memory, walker.cursor, arch::ENTRY_BYTES);
            let entry = [
                walker.object.u32_at(0),
                walker.object.u32_at(4),
                walker.object.u32_at(8),
            ];
            walker.found = (is_read && walker.holds(memory, entry)).into();
            is_read && walker.found == 0
        });
        self.found != 0
    }

    /// Takes a function from its entry. All its offsets count from the start of the heap.
    #[inline(always)]
    fn holds(&mut self, memory: &impl ReadStack, entry: [u32; 3]) -> bool {
        let heap =
            (self.frame.object).wrapping_sub(self.header.u32_at(field::HEADER_FUNCTIONS).into());
        self.function.start = heap.wrapping_add(entry[0].into());
        self.function.unwind = heap.wrapping_add(entry[arch::ENTRY_BYTES as usize / 4 - 1].into());
        self.function.bytes = arch::function_bytes(self, memory, entry);
        self.address.wrapping_sub(self.function.start) < self.function.bytes
    }
}

/// The last start in a unit that is not after an offset, or else the offset to go on from.
///
/// The first bucket has the highest nibble, and `n` means a start at `4 * (n - 1)`. From .NET 10, a
/// unit that lies wholly within a method has that method's offset, marked by a low nibble above 8.
#[inline(always)]
fn last_start(unit: u64, offset: u64) -> Result<u64, u64> {
    if unit % 16 > 8 {
        return Ok(unit - unit % 16 + 4 * (unit % 16 - 9));
    }
    let bucket = offset / BUCKET_BYTES;
    let nibbles = unit >> (28 - 4 * (bucket % 8));
    if nibbles == 0 {
        return Err((offset - offset % UNIT_BYTES).wrapping_sub(1));
    }
    // How many nibbles are empty, without a branch.
    let is_empty = |count: u64| (nibbles & ((1 << (4 * count)) - 1)).wrapping_sub(1) >> 63;
    let back: u64 = (1..8).map(is_empty).sum();
    let first = (bucket - back) * BUCKET_BYTES;
    let start = first.wrapping_add(4 * ((nibbles >> (4 * back)) % 16 - 1));
    if start <= offset {
        Ok(start)
    } else {
        Err(first.wrapping_sub(1))
    }
}
