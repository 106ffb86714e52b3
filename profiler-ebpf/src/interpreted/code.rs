//! Sends the names and tables of an interpreter's code, while its process is still there. As for
//! stacks, the order is: send, mark as seen, count.

use core::ptr;

use profiler_common::counts::mix;
use profiler_common::runtimes::RESEND_BITS;
use profiler_common::runtimes::interpreted::{
    AbsentText, CodeRecord, MAX_TABLE_BYTES, MAX_TEXT_BYTES, PIECE_BYTES, Part, Path,
};
use profiler_common::{WalkEnd, records};

use crate::memory::Memory;
use crate::ring::{has_room, is_seen, mark_seen, send_at_once, send_quietly};

const PAGE_BYTES: u32 = 4096;
/// Pieces end at the ends of pages too.
const MAX_PIECES: u32 = 64;

/// Where a part is in the process.
#[derive(Clone, Copy)]
#[repr(C)]
struct Source {
    address: u64,
    size: u32,
    form: u32,
    /// Only for a text that is unopened.
    path: Path,
}

#[repr(C)]
pub struct CodeSender {
    /// Of the sample.
    pub time: u64,
    pub start_stack: u64,
    pub pid: u32,
    /// Why the frames end, if they end early.
    pub cut: WalkEnd,
    has_failed: bool,
    has_absent: bool,
    mark: u64,
    /// More than there are parts, so that a mask can bound the index.
    sources: [Source; 8],
    record: CodeRecord,
    bytes: [u64; PIECE_BYTES as usize / 8],
}

impl CodeSender {
    /// Whether the daemon has this code.
    #[inline(always)]
    pub fn is_known(&mut self, id: u64) -> bool {
        // A mark that changes with time lets the daemon forget code without telling us.
        (self.record.id, self.mark) = (id, mix(id, self.time >> RESEND_BITS) | 1);
        is_seen(self.mark) || is_seen(self.brief_mark())
    }

    /// For code of which a text was absent. Its process may end before the daemon has read that.
    #[inline(always)]
    fn brief_mark(&self) -> u64 {
        const ABOUT_A_SECOND: u32 = 30;
        mix(self.mark, self.time >> ABOUT_A_SECOND) | 1
    }

    /// Begins on the code that was last asked about. Fails if there is no room for it.
    #[inline(never)]
    pub fn begin(&mut self, first_line: u32) -> bool {
        (self.record.kind, self.record.first_line) = (records::CODE, first_line);
        for source in &mut self.sources[..Part::COUNT] {
            source.size = 0;
        }
        // One program's endless new code must leave room for the stacks and copies of others.
        let has_room = has_room(2, 0);
        if !has_room {
            self.cut = WalkEnd::RingFull;
        }
        has_room
    }

    #[inline(always)]
    pub fn set(&mut self, part: Part, (address, size): (u64, u64), form: u32) {
        let most = match Part::is_text(part as u32) {
            true => MAX_TEXT_BYTES,
            false => MAX_TABLE_BYTES,
        };
        let size = size.min(most.into()) as u32;
        self.sources[part as usize % 8] = Source {
            address,
            size,
            form,
            path: Path::new([]),
        };
    }

    /// For a text whose object cannot be read, or cannot even be reached.
    #[inline(always)]
    pub fn set_unopened(&mut self, part: Part, address: u64, path: Path) {
        self.sources[part as usize % 8] = Source {
            address,
            size: AbsentText::UNOPENED,
            form: 0,
            path,
        };
    }

    /// Sends the parts that have been set. It fails if the ring is full. Without its tables a
    /// frame still has its name.
    #[inline(never)]
    pub fn send(&mut self, memory: &impl Memory) -> bool {
        (self.record.part, self.record.offset, self.has_failed) = (0, 0, false);
        self.has_absent = false;
        memory.repeat(MAX_PIECES, self, |sender, memory, _| {
            sender.send_piece(memory)
        });
        if self.has_failed {
            self.cut = WalkEnd::RingFull;
        } else {
            mark_seen(if self.has_absent {
                self.brief_mark()
            } else {
                self.mark
            });
        }
        !self.has_failed
    }

    /// Returns whether there is more to send.
    #[inline(always)]
    fn send_piece(&mut self, memory: &impl Memory) -> bool {
        let source = &self.sources[self.record.part as usize % 8];
        let address = source.address.wrapping_add(self.record.offset.into());
        let left = source.size.saturating_sub(self.record.offset);
        let in_page = PAGE_BYTES - address as u32 % PAGE_BYTES;
        // The verifier of Linux 6.1 loses the bounds of a number that has been compared as 32 bits.
        let bytes = u64::from(left.min(in_page).wrapping_sub(1).min(PIECE_BYTES - 1));
        let bytes = core::hint::black_box(bytes) % u64::from(PIECE_BYTES) + 1;
        (self.record.size, self.record.form) = (source.size, source.form);
        if left > 0
            && source.size != AbsentText::UNOPENED
            && memory.read(self.bytes.as_mut_ptr().cast(), bytes as u32, address)
            && send_quietly(self.record(), size_of::<CodeRecord>() as u64 + bytes)
        {
            self.record.offset += bytes as u32;
            return true;
        }
        self.has_failed = left > 0 && Part::is_text(self.record.part) && !self.send_absent();
        (self.record.part, self.record.offset) = (self.record.part + 1, 0);
        !self.has_failed && self.record.part < Part::COUNT as u32
    }

    /// Has the daemon read the current part, at once.
    #[inline(always)]
    fn send_absent(&mut self) -> bool {
        let source = &self.sources[self.record.part as usize % 8];
        // SAFETY: the buffer is larger and as aligned, and any bytes make a text.
        let absent = unsafe { &mut *self.bytes.as_mut_ptr().cast::<AbsentText>() };
        (absent.start_stack, absent.pid) = (self.start_stack, self.pid);
        (absent.address, absent.path) = (source.address, source.path);
        (self.record.offset, self.has_absent) = (AbsentText::OFFSET, true);
        send_at_once(
            self.record(),
            (size_of::<CodeRecord>() + size_of::<AbsentText>()) as u64,
        )
    }

    /// The record and the bytes after it.
    #[inline(always)]
    fn record(&mut self) -> *mut core::ffi::c_void {
        let offset = core::mem::offset_of!(Self, record);
        ptr::from_mut(self).wrapping_byte_add(offset).cast()
    }
}
