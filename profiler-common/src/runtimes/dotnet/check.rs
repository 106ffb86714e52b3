//! The check word of a frame. Collectible code is often freed and generated again with every address
//! the same, so its check word also covers what its name comes from.

use super::layout::field;
use super::step::{Walker, kind};
use crate::counts::mix;
use crate::runtimes::{ManagedFrame, ReadStack};

/// The words of a dynamic method's name that are hashed.
const MAX_NAME_WORDS: u32 = 16;
/// Where compilers put an assembly's time stamp, which is usually a hash of its content.
const TIME_STAMP: u64 = 0x88;
const TOKEN_BITS: u32 = 12;

/// The runtime's record of a method.
#[derive(Clone, Copy)]
pub struct MethodDesc {
    pub address: u64,
    pub first_word: u64,
}

impl MethodDesc {
    #[inline(always)]
    fn at(self, offset: u32) -> u64 {
        self.first_word >> (8 * offset)
    }

    /// Whether it was made at run time, and so has a name in memory and no row of metadata.
    #[inline(always)]
    pub fn is_dynamic(self) -> bool {
        self.at(field::METHOD_FLAGS) & 7 == 7
    }

    #[inline(always)]
    pub fn chunk(self) -> u64 {
        let index = self.at(field::METHOD_CHUNK_INDEX) & 0xff;
        (self.address).wrapping_sub(u64::from(field::CHUNK_BYTES) + 8 * index)
    }

    /// Its row of metadata, of which the chunk has the high bits.
    #[inline(always)]
    pub fn row(self, of_chunk: u16) -> u32 {
        let low = |bits: u32| bits % (1 << TOKEN_BITS);
        low(of_chunk.into()) << TOKEN_BITS | low(self.at(field::METHOD_TOKEN) as u32)
    }
}

impl Walker {
    #[inline(always)]
    pub(super) fn set_check(&mut self, memory: &impl ReadStack) {
        self.frame.check = self.header.word(field::HEADER_METHOD);
        if self.frame.kind == kind::COLLECTIBLE {
            self.check_collectible(memory);
        }
    }

    /// The addresses of a frame's `MethodDesc` and of its debug info, if its code is still there.
    pub fn confirm(&mut self, memory: &impl ReadStack, frame: &ManagedFrame) -> Option<(u64, u64)> {
        crate::runtimes::Walker::start(self);
        (self.frame, self.has_failed) = (*frame, 0);
        self.read_header(memory).then(|| self.set_check(memory))?;
        let word = |offset| self.header.word(offset);
        (self.frame == *frame && self.has_failed == 0)
            .then(|| (word(field::HEADER_METHOD), word(field::HEADER_DEBUG_INFO)))
    }

    /// The address of a module's assembly, which is 0 for one that is being emitted, and its time stamp.
    #[inline(always)]
    pub fn image(&mut self, memory: &impl ReadStack, module: u64) -> (u64, u64) {
        (self.found, self.cursor) = (module, self.layout.image_path);
        self.repeat(memory, 4, |walker, memory| {
            walker.found = walker.word(memory, walker.found.wrapping_add(walker.cursor & 0xffff));
            walker.cursor >>= 16;
            walker.found != 0 && walker.cursor != 0
        });
        match self.found {
            0 => (0, 0),
            image => (image, self.word(memory, image.wrapping_add(TIME_STAMP))),
        }
    }

    #[inline(always)]
    fn hash(&mut self, word: u64) {
        self.frame.check = mix(self.frame.check, word);
    }

    #[inline(never)]
    fn check_collectible(&mut self, memory: &impl ReadStack) {
        let address = self.frame.check;
        let first_word = self.word(memory, address);
        let method = MethodDesc {
            address,
            first_word,
        };
        if method.is_dynamic() {
            self.cursor = self.word(memory, address.wrapping_add(self.layout.dynamic_name));
            self.repeat(memory, MAX_NAME_WORDS, |walker, memory| {
                const ONES: u64 = u64::MAX / 0xff;
                let word = walker.word(memory, walker.cursor);
                // Its lowest bit is in the first NUL, after which the bytes are not the name's.
                let end = word.wrapping_sub(ONES) & !word & ONES << 7;
                walker.hash(word & (end ^ end.wrapping_sub(1)));
                walker.cursor = walker.cursor.wrapping_add(8);
                end == 0
            });
        } else if self.read(memory, method.chunk(), field::CHUNK_BYTES) {
            self.hash(method.row(self.object.u16_at(field::CHUNK_TOKEN)).into());
            let owner = self.object.word(field::CHUNK_TYPE);
            let module = self.word(memory, owner.wrapping_add(field::TYPE_MODULE.into()));
            let (_, time_stamp) = self.image(memory, module);
            self.hash(time_stamp);
        }
    }
}
