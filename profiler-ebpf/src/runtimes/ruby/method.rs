//! Gives a frame's method or block its id, and finds its names and lines.

use profiler_common::Place;
use profiler_common::counts::mix;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::{Part, UNKNOWN_POSITION, code_id};
use profiler_common::runtimes::ruby::{OF_INSTANCES, OF_SINGLETON};

use super::objects::{ARRAY, CLASS, MODULE, TYPE, element, follow};
use super::{
    ENVIRONMENT_FLAGS, ENVIRONMENT_METHOD, ENVIRONMENT_PREVIOUS, FRAME_INSTRUCTION, FRAME_SEQUENCE,
    Reader,
};
use crate::interpreted::CodeSender;
use crate::memory::Memory;

/// The environment of a method, as against those of the blocks in it.
const IS_LOCAL: u64 = 2;
const MAX_NESTED_BLOCKS: u32 = 16;

/// The kinds of internal objects, with their type.
const INTERNAL_KIND: u64 = 0xf01f;
const SPECIAL_VARIABLES: u64 = 0x201a;
const METHOD: u64 = 0x601a;
const SPECIAL_VARIABLES_METHOD: u32 = 8;
const METHOD_ID: u32 = 24;
const METHOD_OWNER: u32 = 32;

const SEQUENCE_BODY: u32 = 16;
const BODY_LENGTH: u32 = 4;
const BODY_INSTRUCTIONS: u32 = 8;
const BODY_PATH: u32 = 64;
const BODY_LABEL: u32 = 80;
const BODY_FIRST_LINE: u32 = 88;
/// From [`Interpreter::body_lines`](profiler_common::runtimes::ruby::Interpreter::body_lines).
const LINES_COUNT: u32 = 16;
const LINES_INDEX: u32 = 24;

impl Reader {
    /// Sets the owner and the id of the method in which the frame's code is written, or else to 0.
    #[inline(never)]
    pub(super) fn find_method(&mut self, memory: &impl Memory) {
        if self.flags & IS_LOCAL == 0 {
            memory.repeat(MAX_NESTED_BLOCKS, self, |reader, memory, _| {
                const TAG_BITS: u64 = 3;
                reader.read_environment(
                    memory,
                    reader.environment.word(ENVIRONMENT_PREVIOUS) & !TAG_BITS,
                ) && reader.environment.word(ENVIRONMENT_FLAGS) & IS_LOCAL == 0
            });
        }
        let (header, method) = (&mut self.header, self.environment.word(ENVIRONMENT_METHOD));
        header.read(memory, method, METHOD_OWNER + 8);
        if header.word(0) & INTERNAL_KIND == SPECIAL_VARIABLES {
            header.read(
                memory,
                header.word(SPECIAL_VARIABLES_METHOD),
                METHOD_OWNER + 8,
            );
        }
        (self.owner, self.method_id) = match header.word(0) & INTERNAL_KIND {
            METHOD => (header.word(METHOD_OWNER), header.word(METHOD_ID)),
            _ => (0, 0),
        };
    }

    /// The frame's place, once the daemon has its names. Otherwise 0.
    #[inline(never)]
    pub(super) fn identify_c_method(
        &mut self,
        memory: &impl Memory,
        sender: &mut CodeSender,
    ) -> Place {
        let id = code_id(id::RUBY, mix(mix(self.seed, self.owner), self.method_id));
        if !sender.is_known(id) {
            if self.owner == 0 || !sender.begin(0) {
                return Place(0);
            }
            self.find_owner(memory, sender);
            let name = self.name_of_method(memory);
            self.find_text(memory, (Part::Name, name), sender);
            if !sender.send(memory) {
                return Place(0);
            }
        }
        Place(id | UNKNOWN_POSITION)
    }

    /// Texts are kept in pages of 512, each beside its symbol.
    #[inline(never)]
    fn name_of_method(&self, memory: &impl Memory) -> u64 {
        const SCOPE_BITS: u32 = 4;
        const PAGE: u32 = 512;
        let serial = match self.method_id <= self.layout.last_operator.into() {
            true => self.method_id,
            false => self.method_id >> SCOPE_BITS,
        } as u32;
        let page = element(memory, memory.field(self.layout.ids, 0), serial / PAGE);
        element(memory, page, serial % PAGE * 2)
    }

    /// As [`Self::identify_c_method`], for a frame that runs Ruby's own instructions.
    #[inline(never)]
    pub(super) fn identify_sequence(
        &mut self,
        memory: &impl Memory,
        sender: &mut CodeSender,
    ) -> Place {
        let address = memory.field(self.fields.word(FRAME_SEQUENCE), SEQUENCE_BODY);
        if !(self.body).read(memory, address, self.layout.body_lines + LINES_INDEX + 8) {
            return Place(0);
        }
        // The collector frees a sequence, and another may take the address of its body.
        let fields = [0, BODY_INSTRUCTIONS, BODY_PATH, BODY_LABEL, BODY_FIRST_LINE];
        let hash = [address, self.owner]
            .into_iter()
            .chain(fields.map(|offset| self.body.word(offset)))
            .fold(self.seed, mix);
        let id = code_id(id::RUBY, hash);
        let is_sent =
            sender.is_known(id) || (self.find_parts(memory, sender) && sender.send(memory));
        if !is_sent {
            return Place(0);
        }
        // Compiled code writes its instruction only before a call, so it may be another frame's.
        let start = self.body.word(BODY_INSTRUCTIONS);
        let next = self.fields.word(FRAME_INSTRUCTION).wrapping_sub(start) / 8;
        Place(match next <= self.body.u32_at(BODY_LENGTH).into() {
            true => id | next.saturating_sub(1).min(UNKNOWN_POSITION),
            false => id,
        })
    }

    #[inline(never)]
    fn find_parts(&mut self, memory: &impl Memory, sender: &mut CodeSender) -> bool {
        // In 3.1 it is a tagged Fixnum.
        let first_line = self.body.u32_at(BODY_FIRST_LINE) >> u32::from(self.layout.version == 31);
        if !sender.begin(first_line) {
            return false;
        }
        self.find_owner(memory, sender);
        let (body, lines) = (&self.body, self.layout.body_lines);
        let count = u64::from(body.u32_at(lines + LINES_COUNT));
        sender.set(Part::Lines, (body.word(lines), 12 * count), 0);
        // The first 54 positions take 48 bytes, and each further 512 take 80.
        let length = u64::from(body.u32_at(BODY_LENGTH));
        let index_bytes = match length.checked_sub(54) {
            None => length.div_ceil(9) * 8,
            Some(further) => 48 + further.div_ceil(512) * 80,
        };
        sender.set(
            Part::Positions,
            (body.word(lines + LINES_INDEX), index_bytes),
            0,
        );

        // A pair is a path as it was given, and the absolute one if there is a file.
        let mut path = body.word(BODY_PATH);
        if memory.field(path, 0) & TYPE == ARRAY {
            const LAST_CONSTANT: u64 = 8;
            let index = u32::from(element(memory, path, 1) > LAST_CONSTANT);
            path = element(memory, path, index);
        }
        self.find_text(memory, (Part::File, path), sender)
            && self.find_text(memory, (Part::Name, self.body.word(BODY_LABEL)), sender)
    }

    /// A class that has no name leaves its methods without one.
    #[inline(never)]
    fn find_owner(&mut self, memory: &impl Memory, sender: &mut CodeSender) {
        let (mut owner, mut form) = (self.owner, OF_INSTANCES);
        let flags = memory.field(owner, 0);
        if flags & TYPE == CLASS && flags as u32 & self.layout.singleton_flag != 0 {
            (owner, form) = (
                follow(memory, owner, self.layout.class_attached),
                OF_SINGLETON,
            );
        }
        if matches!(memory.field(owner, 0) & TYPE, CLASS | MODULE) {
            let name = follow(memory, owner, self.layout.class_name);
            if let Some(text) = self.open_text(memory, name) {
                sender.set(Part::Owner, text, form);
            }
        }
    }

    #[inline(never)]
    fn find_text(
        &mut self,
        memory: &impl Memory,
        (part, address): (Part, u64),
        sender: &mut CodeSender,
    ) -> bool {
        let text = self.open_text(memory, address);
        text.inspect(|&text| sender.set(part, text, 0)).is_some()
    }
}
