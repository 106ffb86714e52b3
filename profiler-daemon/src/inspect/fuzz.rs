//! The inspector's fuzz targets. They run the child's code in this process, where a panic shows.

use std::io::Write;

use profiler_common::page::{PAGE_BYTES, Row};

use super::child::{Binary, MemoryUsage};
use super::elf::{Image, memory_file};
use super::protocol::{self, MAX_LINES, MAX_TEXT, Reply, Role};
use super::rules::RuleCompiler;
pub use super::runtimes::dotnet::fuzz::assemblies;
use super::{Depth, answer};

fn assert_is_page(rows: &[Row]) {
    assert_eq!(rows[0].offset(), 0);
    assert!(rows.is_sorted_by(|a, b| a.offset() < b.offset()));
}

/// An ELF file, which is also its own debug file.
pub fn rules(elf: &[u8]) {
    let Ok(mut unwinder) = RuleCompiler::new(elf) else {
        return;
    };
    for page in 0..=elf.len() as u32 / PAGE_BYTES {
        assert_is_page(&unwinder.page(elf, Some(elf), page).unwrap());
    }
    for offset in (0..elf.len() as u32).step_by(61) {
        let function = unwinder.function(elf, offset);
        assert!(function.is_none_or(|it| it.start <= offset));
    }
}

/// An ELF file, which is also offered as its own debug file, shared DWARF and split DWARF. Whatever the child
/// says of it must pass the daemon's checks.
pub fn names(elf: &[u8]) {
    let file = || {
        let mut file = memory_file().unwrap();
        file.write_all(elf).unwrap();
        file
    };
    let (Ok(image), Ok(mut binary)) = (
        Image::open(file()),
        Binary::open(file(), Default::default()),
    ) else {
        return;
    };
    for role in [Role::Debug, Role::Shared] {
        let _ = binary.attach(role, file());
    }
    answer::description(Reply::Described(binary.describe())).unwrap();

    if let Ok(reply) = binary.allocators() {
        answer::allocators(reply, image.length).unwrap();
    }
    answer::layout(binary.labels()).unwrap();
    answer::runtime(binary.runtime(crate::runtimes::recognise)).unwrap();
    for function in ["main", "a::b(int)", "call@V"] {
        if let Ok(reply) = binary.find(function) {
            answer::found(reply, image.length).unwrap();
        }
    }

    let sections = image.sections.iter().filter(|section| section.address != 0);
    let offsets = sections.flat_map(|section| {
        let offsets = section.offset..section.offset + section.size;
        offsets.step_by(13).take(16).map(|offset| offset as u32)
    });
    let mut offsets: Vec<_> = offsets.take(256).chain([u32::MAX]).collect();
    offsets.sort_unstable();
    if let Ok(reply) = binary.split(&offsets) {
        answer::split(reply, offsets.len()).unwrap();
        let _ = binary.attach(Role::Split, file());
    }
    let gauge = MemoryUsage::open().unwrap();
    for depth in [Depth::Symbols, Depth::Dwarf] {
        for wants_blocks in [false, true] {
            if let Ok(blocks) = binary.names(&offsets, (depth, wants_blocks), &gauge) {
                answer::lines(&blocks.bytes, &offsets, "file").unwrap();
            }
        }
    }
}

/// The body of a reply.
pub fn answers(body: &[u8]) {
    const ASKED: usize = 8;
    let message = [&(body.len() as u32).to_le_bytes(), body].concat();
    let reply = || protocol::receive_reply(&message[..]).unwrap_or(Reply::Rows(Vec::new()));
    let _ = answer::description(reply());
    let _ = answer::layout(reply());
    let _ = answer::runtime(reply());
    let _ = answer::split(reply(), ASKED);
    let _ = answer::found(reply(), 1 << 20);
    for page in answer::pages(reply(), ASKED).unwrap_or_default() {
        assert_is_page(&page);
    }
    for lines in answer::lines(body, &[0, 1, 64], "file")
        .unwrap_or_default()
        .0
    {
        assert!((1..=MAX_LINES).contains(&lines.len()));
        for line in lines {
            assert!((1..=MAX_TEXT).contains(&line.function.len()));
        }
    }
}
