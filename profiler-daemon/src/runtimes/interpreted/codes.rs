//! The code that the kernel has sent of one interpreter, by id.

use profiler_common::runtimes::KEPT_NANOSECONDS;
use profiler_common::runtimes::interpreted::{CodeRecord, MAX_TABLE_BYTES, Part};
use rustc_hash::FxHashMap;

use crate::budget::MemoryLimit;

/// Past it, frames of new code have no names. Tables of lines take at most half of it.
const MAX_BYTES: usize = 24 << 20;
const ENTRY_BYTES: usize = 240;

/// A function, or the code outside any.
#[derive(Default)]
pub struct Code {
    pub first_line: u32,
    parts: [Box<[u8]>; Part::COUNT],
    forms: [u8; Part::COUNT],
    /// For each part, whether it is yet to be read from the process, or has found no room.
    is_absent: [bool; Part::COUNT],
    /// When it was last sent or sampled, and the last window that has it.
    time: u64,
    window: u64,
}

impl Code {
    pub fn part(&self, part: Part) -> &[u8] {
        &self.parts[part as usize]
    }

    /// Without one of them, a function could be taken for another.
    pub fn has_texts(&self) -> bool {
        !self.is_absent[..Part::Lines as usize].contains(&true)
    }

    pub fn has_tables(&self) -> bool {
        !self.is_absent[Part::Lines as usize..].contains(&true)
    }

    /// See [`CodeRecord::form`].
    pub fn form(&self, part: Part) -> u32 {
        self.forms[part as usize].into()
    }

    /// A part that is in UTF-8, up to any NUL.
    pub fn text(&self, part: Part) -> String {
        let mut bytes = self.part(part).split(|&byte| byte == 0);
        String::from_utf8_lossy(bytes.next().unwrap_or_default()).into_owned()
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.parts.iter().map(|part| part.len()).sum::<usize>()
    }
}

#[derive(Default)]
pub struct Codes {
    known: FxHashMap<u64, Code>,
    memory: MemoryLimit,
    bytes: usize,
}

impl Codes {
    pub fn within(memory: MemoryLimit) -> Self {
        Self {
            memory,
            ..Self::default()
        }
    }

    /// Any piece can come again, and the pieces of several CPUs interleave.
    pub fn insert(&mut self, record: &CodeRecord, piece: &[u8], time: u64) {
        let (most, number) = (self.memory.share(MAX_BYTES), record.part as usize);
        if number >= Part::COUNT || (self.bytes >= most && !self.known.contains_key(&record.id)) {
            return;
        }
        let before = self.known.get(&record.id).map_or(0, Code::bytes);
        let code = self.known.entry(record.id).or_default();
        (code.first_line, code.time) = (record.first_line, time);
        code.forms[number] = record.form as u8;
        let (part, start) = (&mut code.parts[number], record.offset as usize);
        // A part has only what has come of it, so that a table that fails halfway merely ends early.
        let end = (start + piece.len()).max(part.len());
        let end = end.min(record.size.min(MAX_TABLE_BYTES) as usize);
        if end > part.len() && !Part::is_text(record.part) && self.bytes >= most / 2 {
            code.is_absent[number] = true;
        } else if start <= part.len() && start + piece.len() <= end {
            let mut bytes = std::mem::take(part).into_vec();
            bytes.resize(end, 0);
            bytes[start..][..piece.len()].copy_from_slice(piece);
            (*part, code.is_absent[number]) = (bytes.into(), false);
        }
        self.bytes = self.bytes + code.bytes() - before;
    }

    /// A text is yet to be read from the process. One that has come before still holds.
    pub fn note_absent(&mut self, record: &CodeRecord, time: u64) {
        let (number, empty) = (
            record.part as usize,
            CodeRecord {
                offset: 0,
                ..*record
            },
        );
        self.insert(&empty, &[], time);
        if let Some(code) = self
            .known
            .get_mut(&record.id)
            .filter(|_| number < Part::COUNT)
        {
            code.is_absent[number] = code.parts[number].is_empty();
        }
    }

    pub fn get(&self, id: u64) -> Option<&Code> {
        self.known.get(&id)
    }

    /// A thread that only waits never has its code sent again, so a sample counts as that.
    pub fn keep(&mut self, id: u64, window: u64, time: u64) {
        if let Some(code) = self.known.get_mut(&id) {
            (code.window, code.time) = (code.window.max(window), code.time.max(time));
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.memory.share(MAX_BYTES)
    }

    /// Forgets those that no window after `sealed` has, and that the kernel would send again.
    pub fn release(&mut self, sealed: u64, now: u64) {
        let oldest = now.saturating_sub(KEPT_NANOSECONDS);
        self.known
            .retain(|_, code| code.window > sealed || code.time >= oldest);
        self.bytes = self.known.values().map(Code::bytes).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(id: u64, offset: u32, size: u32) -> CodeRecord {
        CodeRecord {
            part: Part::Name as u32,
            id,
            offset,
            size,
            ..CodeRecord::default()
        }
    }

    #[test]
    fn endless_new_code_is_bounded_and_is_left_unnamed() {
        let mut codes = Codes::default();
        (0..200_000).for_each(|id| codes.insert(&name(id, 0, 2), "λ".as_bytes(), 0));
        assert!(codes.bytes < MAX_BYTES + 1000);
        assert_eq!(codes.get(7).unwrap().text(Part::Name), "λ");
        assert!(codes.get(199_999).is_none());
        codes.keep(7, 1, 0);
        codes.release(0, KEPT_NANOSECONDS + 1);
        assert_eq!(codes.known.len(), 1);
    }

    #[test]
    fn pieces_may_repeat_and_a_part_may_be_replaced() {
        let mut codes = Codes::default();
        let mut after = |offset, size, piece: &str| {
            codes.insert(&name(1, offset, size), piece.as_bytes(), 0);
            codes.get(1).unwrap().text(Part::Name)
        };
        assert_eq!(after(3, 6, "def"), "");
        assert_eq!(after(0, 6, "abc"), "abc");
        assert_eq!(after(3, 6, "def"), "abcdef");
        assert_eq!(after(0, 6, "abc"), "abcdef");
        assert_eq!(after(0, 2, "xy"), "xy");
    }
}
