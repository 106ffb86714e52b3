//! Gives a frame its id, from the names of its sub and its file. Their addresses would not do, since
//! the code of a `require`, an `eval` or a `BEGIN` is freed at once.

use profiler_common::Place;
use profiler_common::counts::mix;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::{Object, Part, code_id, split_line};

use super::Reader;
use crate::interpreted::CodeSender;
use crate::memory::Memory;

/// A value's head has its body, its type and flags, and a word that depends on the type.
const HEAD_BODY: u32 = 0;
const HEAD_FLAGS: u32 = 12;
const HEAD_WORD: u32 = 16;
const CODE: u8 = 13;
const FORMAT: u8 = 14;

const CODE_PACKAGE: u32 = 32;
/// The sub's glob or, with the flag, its name.
const CODE_GLOB: u32 = 56;
const CODE_FLAGS: u32 = 92;
const IS_NAMED: u32 = 0x8000;
const GLOB_NAME: u32 = 32;
const GLOB_PACKAGE: u32 = 40;
/// A name has its hash, its length and then its characters.
const NAME_CHARACTERS: u64 = 8;

const HASH_LAST_BUCKET: u32 = 24;
const HAS_EXTRA: u32 = 1 << 25;
const EXTRA_NAME_COUNT: u32 = 24;

const STATEMENT_LINE: u32 = 36;
/// A text or, in a build without threads, a glob that is named `_<FILE`.
const STATEMENT_FILE: u32 = 48;
const PAGE_BYTES: u32 = 4096;

#[repr(C)]
pub struct Names {
    /// Addresses, or 0 for code outside any sub.
    name: u64,
    package: u64,
    /// Of the frame before, which often has the same: the statement's field, and then the text.
    file_field: u64,
    file: u64,
    file_bytes: u64,
    file_hash: u64,
    object: Object,
}

impl Names {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.file_field, self.file_bytes) = (0, 0);
    }

    /// Fails if it is no sub.
    #[inline(never)]
    fn find_sub(&mut self, memory: &impl Memory, sub: u64) -> bool {
        let object = &mut self.object;
        object.read(memory, sub, HEAD_WORD);
        if !matches!(object.byte(HEAD_FLAGS), CODE | FORMAT) {
            return false;
        }
        object.read(memory, object.word(HEAD_BODY), CODE_FLAGS + 4);
        (self.name, self.package) = (object.word(CODE_GLOB), object.word(CODE_PACKAGE));
        if object.u32_at(CODE_FLAGS) & IS_NAMED == 0 {
            object.read(memory, memory.field(self.name, HEAD_BODY), GLOB_PACKAGE + 8);
            (self.name, self.package) = (object.word(GLOB_NAME), object.word(GLOB_PACKAGE));
        }
        self.name != 0
    }

    /// Reads a statement's file up to its NUL, and hashes it.
    #[inline(never)]
    fn find_text(&mut self, memory: &impl Memory, address: u64) {
        const MAX_WORDS: u32 = 128;
        (self.file, self.file_bytes, self.file_hash) = (address, 0, 0);
        memory.repeat(MAX_WORDS, self, Self::take_word);
    }

    /// Returns whether the text goes on.
    #[inline(always)]
    fn take_word(&mut self, memory: &impl Memory, index: u32) -> bool {
        if index.is_multiple_of(Object::BYTES / 8) {
            // The text may end just before the heap does.
            let start = self.file.wrapping_add(self.file_bytes);
            if !self.object.read(memory, start, Object::BYTES) {
                // That has left zeros.
                (self.object).read(memory, start, PAGE_BYTES - start as u32 % PAGE_BYTES);
            }
        }
        const ONES: u64 = u64::MAX / 0xff;
        let word = self.object.word(8 * index);
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        // All the bits of the bytes before the first NUL.
        let text = ((zeros & zeros.wrapping_neg()) >> 7).wrapping_sub(1);
        self.file_hash = mix(self.file_hash, word & text);
        self.file_bytes += (text & ONES).wrapping_mul(ONES) >> 56;
        zeros == 0
    }
}

/// The address and the size of a name's characters.
#[inline(always)]
fn characters(memory: &impl Memory, name: u64) -> (u64, u64) {
    (
        name.wrapping_add(NAME_CHARACTERS),
        memory.field(name, 0) >> 32,
    )
}

impl Reader {
    /// The place of the frame of a sub, or of code outside any, once the daemon has its names.
    /// Otherwise 0.
    #[inline(never)]
    pub(super) fn identify_frame(
        &mut self,
        memory: &impl Memory,
        sub: u64,
        sender: &mut CodeSender,
    ) -> Place {
        (self.names.name, self.names.package) = (0, 0);
        if sub != 0 && !self.names.find_sub(memory, sub) {
            return Place(0);
        }
        let (first_line, position) = split_line(self.find_statement(memory));
        let names = &self.names;
        let name = memory.field(names.name, 0);
        let hash = [name, names.package, names.file_hash, first_line.into()];
        let id = code_id(id::PERL, hash.into_iter().fold(self.seed, mix));
        let is_sent = names.file_bytes > 0
            && (sub == 0 || name >> 32 != 0)
            && (sender.is_known(id)
                || (self.find_parts(memory, first_line, sender) && sender.send(memory)));
        Place(if is_sent { id | position } else { 0 })
    }

    /// Returns its line.
    #[inline(never)]
    fn find_statement(&mut self, memory: &impl Memory) -> u32 {
        let names = &mut self.names;
        names
            .object
            .read(memory, self.statement, STATEMENT_FILE + 8);
        let (line, field) = (
            names.object.u32_at(STATEMENT_LINE),
            names.object.word(STATEMENT_FILE),
        );
        if field != core::mem::replace(&mut names.file_field, field) {
            let name = || memory.field(memory.field(field, HEAD_BODY), GLOB_NAME);
            let text = match self.layout.main {
                0 => name().wrapping_add(NAME_CHARACTERS + 2),
                _ => field,
            };
            names.find_text(memory, text);
        }
        line
    }

    #[inline(never)]
    fn find_parts(
        &mut self,
        memory: &impl Memory,
        first_line: u32,
        sender: &mut CodeSender,
    ) -> bool {
        let has_room = sender.begin(first_line);
        let names = &mut self.names;
        sender.set(Part::File, (names.file, names.file_bytes), 0);
        sender.set(Part::Name, characters(memory, names.name), 0);

        // A package is a hash with an extra part, which has its name or an array of its names.
        names.object.read(memory, names.package, HEAD_WORD + 8);
        if names.object.u32_at(HEAD_FLAGS) & HAS_EXTRA != 0 {
            let body = names.object.word(HEAD_BODY);
            let extra = if self.layout.minor >= 36 {
                body.wrapping_add(32)
            } else {
                let buckets = memory.field(body, HASH_LAST_BUCKET).wrapping_add(1);
                (names.object.word(HEAD_WORD)).wrapping_add(buckets.wrapping_mul(8))
            };
            let mut name = memory.field(extra, 0);
            if memory.field(extra, EXTRA_NAME_COUNT) >> 32 != 0 {
                name = memory.field(name, 0);
            }
            sender.set(Part::Owner, characters(memory, name), 0);
        }
        has_room
    }
}
