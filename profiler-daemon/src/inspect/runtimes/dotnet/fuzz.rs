//! Any bytes as an assembly, and as a PDB. What the child says of them must pass the daemon's checks.

use std::io::Write;

use profiler_common::page::PAGE_BYTES;

use super::pdb::Pdb;
use crate::inspect::answer;
use crate::inspect::child::{Binary, MemoryUsage};
use crate::inspect::elf::memory_file;
use crate::inspect::protocol::{Depth, IlPlace, Reply};

const ROWS: u32 = 24;

pub fn assemblies(bytes: &[u8]) {
    if let Some(pdb) = Pdb::parse(bytes) {
        let points = (0..ROWS).filter_map(|row| pdb.points(row)?.pop());
        points.for_each(|point| drop(pdb.path(point.document)));
    }
    let mut file = memory_file().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(mut binary) = Binary::open(file, Default::default()) else {
        return;
    };
    answer::description(Reply::Described(binary.describe())).unwrap();
    let (gauge, length) = (MemoryUsage::open().unwrap(), bytes.len() as u32);
    let pages = Vec::from_iter(0..=length / PAGE_BYTES);
    if let Ok(rows) = binary.rules(&pages, &gauge) {
        answer::pages(Reply::Rows(rows), pages.len()).unwrap();
    }
    let offsets = Vec::from_iter(
        (0..length)
            .step_by(bytes.len().div_ceil(64))
            .chain([u32::MAX]),
    );
    for wants_blocks in [false, true] {
        if let Ok(blocks) = binary.names(&offsets, (Depth::Symbols, wants_blocks), &gauge) {
            answer::lines(&blocks.bytes, &offsets, "file").unwrap();
        }
    }
    for row in 0..ROWS {
        let (assembly, il_offset) = (0, Some(row));
        if let Ok(blocks) = binary.method(IlPlace {
            assembly,
            row,
            il_offset,
        }) {
            answer::lines(&blocks.bytes, &[0], "file").unwrap();
        }
    }
}
