//! The sampled blocks that are held, by address. The kernel's period bounds their number.

use std::collections::BTreeMap;

use profiler_common::allocations::{BLOCKS_PER_DOUBLING, Block, ReleaseRecord};

use crate::profile::Release;

#[derive(Clone, Copy)]
struct Held {
    id: u64,
    end: u64,
    /// In our own PID namespace, and when it got the block.
    pid: u32,
    time: u64,
}

#[derive(Default)]
pub struct Blocks {
    /// Each by process and address. What is left of a mapping may be several pieces.
    blocks: BTreeMap<(u32, u64), Held>,
    mappings: BTreeMap<(u32, u64), Held>,
    last_id: u64,
    /// Those that went with an exec. No `free` takes them out of the kernel's table, where they still need room.
    abandoned: usize,
    /// For the caller to take.
    pub released: Vec<Release>,
}

impl Blocks {
    /// Returns its id. Whatever had its addresses has been released unseen.
    pub fn hold(&mut self, block: &Block, pid: u32, time: u64) -> u64 {
        let (key, end) = (
            (block.process, block.address),
            block.address.saturating_add(block.size),
        );
        self.last_id += 1;
        let held = Held {
            id: self.last_id,
            end,
            pid,
            time,
        };
        if block.is_mapping == 0 {
            self.free(key);
            self.blocks.insert(key, held);
        } else {
            self.unmap(key, end);
            self.mappings.insert(key, held);
        }
        held.id
    }

    pub fn release(&mut self, record: &ReleaseRecord) {
        let key = (record.process, record.address);
        match record.length {
            0 => self.free(key),
            length => {
                let end = record.address.saturating_add(length);
                let page = rustix::param::page_size() as u64;
                self.unmap(key, end.checked_next_multiple_of(page).unwrap_or(end));
            }
        }
    }

    /// A process has executed another program at this time.
    pub fn release_all(&mut self, pid: u32, time: u64) {
        let before = self.released.len();
        for all in [&mut self.blocks, &mut self.mappings] {
            let gone = all.extract_if(.., |_, held| held.pid == pid && held.time < time);
            self.released
                .extend(gone.map(|((_, start), Held { id, end, .. })| Release {
                    id,
                    bytes: end - start,
                }));
        }
        self.abandoned += self.released.len() - before;
    }

    /// How often the kernel is to double its period.
    pub fn doublings(&self) -> u8 {
        let in_kernel = self.blocks.len() + self.mappings.len() + self.abandoned;
        (in_kernel / BLOCKS_PER_DOUBLING).min(20) as u8
    }

    fn free(&mut self, key: (u32, u64)) {
        if let Some(Held { id, end, .. }) = self.blocks.remove(&key) {
            let bytes = end - key.1;
            self.released.push(Release { id, bytes });
        }
    }

    fn unmap(&mut self, (process, start): (u32, u64), end: u64) {
        let below = self.mappings.range((process, 0)..(process, end)).rev();
        let touched = below.take_while(|(_, held)| held.end > start);
        for (from, held) in Vec::from_iter(touched.map(|(key, held)| (key.1, *held))) {
            self.mappings.remove(&(process, from));
            for (from, end) in [(from, start), (end, held.end)] {
                if from < end {
                    self.mappings.insert((process, from), Held { end, ..held });
                }
            }
            let (id, bytes) = (held.id, held.end.min(end) - from.max(start));
            self.released.push(Release { id, bytes });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No kernel has larger pages.
    const PAGE: u64 = 1 << 16;

    #[test]
    fn blocks_that_went_with_an_exec_still_lengthen_the_period() {
        let mut blocks = Blocks::default();
        for address in 0..BLOCKS_PER_DOUBLING as u64 {
            blocks.hold(
                &Block {
                    address,
                    size: 1,
                    ..Block::default()
                },
                7,
                0,
            );
        }
        blocks.release_all(7, 1);
        assert_eq!(
            (blocks.released.len(), blocks.doublings()),
            (BLOCKS_PER_DOUBLING, 1)
        );
    }

    #[test]
    fn a_mapping_is_released_in_parts_and_a_block_only_by_its_own_free() {
        let mut blocks = Blocks::default();
        let mut hold = |process, pages, is_mapping| {
            blocks.hold(
                &Block {
                    address: 10 * PAGE,
                    size: pages * PAGE,
                    process,
                    is_mapping,
                    has_returned: 0,
                },
                process,
                5,
            )
        };
        let (mapping, block, _of_another) = (hold(1, 10, 1), hold(1, 1, 0), hold(2, 10, 1));
        for (start, length) in [
            (12, 2),
            (0, 11),
            (13, 100),
            (11, 0),
            (10, 0),
            (10, 0),
            (0, 100),
        ] {
            blocks.release(&ReleaseRecord {
                kind: 0,
                process: 1,
                address: start * PAGE,
                length: length * PAGE,
            });
        }
        let released = blocks.released.iter().map(|it| (it.id, it.bytes / PAGE));
        let expected = [
            (mapping, 2),
            (mapping, 1),
            (mapping, 6),
            (block, 1),
            (mapping, 1),
        ];
        assert_eq!(Vec::from_iter(released), expected);
        for (time, left) in [(4, 1), (6, 0)] {
            blocks.release_all(2, time);
            assert_eq!(blocks.mappings.len(), left);
        }
    }
}
