//! Any bytes as the memory of a .NET process.

use profiler_common::Place;
use profiler_common::arch::{Cursor, Registers};
use profiler_common::runtimes::dotnet::{Layout, Walker};
use profiler_common::runtimes::{ManagedFrame, ReadMemory, ReadStack, Walker as _};

use super::exports::Exports;
use super::release::Release;
use super::{contract, methods, service};
use crate::runtimes::managed::{FuzzMemory, Memory};

/// With hints, a step need not pass the map of ranges to come to a method.
struct Hinted<'a>(FuzzMemory<'a>);

impl ReadMemory for Hinted<'_> {
    fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.0.fill(address, bytes)
    }
}

impl ReadStack for Hinted<'_> {
    fn stack(&self, address: u64) -> u64 {
        self.0.stack(address)
    }

    fn recall(&self, address: u64) -> u32 {
        address as u32 % 32
    }
}

/// Returns how many steps found a caller.
fn run(bytes: &[u8]) -> usize {
    let endless = &Hinted(FuzzMemory::new(bytes, Place::MANAGED));
    let (memory, mut steps) = (Memory(endless), 0);
    service::of_command(&String::from_utf8_lossy(bytes));
    let Ok(release) = Release::numbered(8 + u64::from(bytes[0] % 3)) else {
        return 0;
    };
    let (debugger_table, descriptor) = (0, Some(0));
    let _ = contract::layout(
        memory,
        &Exports {
            release,
            debugger_table,
            descriptor,
        },
    );

    let mut walker = Walker::new(Layout {
        range_map: 8,
        image_path: 8 << 16 | 16,
        dynamic_name: release.dynamic_name.into(),
    });
    for address in (0..16).map(|it| 8 * it) {
        let (mut registers, mut cursor) = (Registers::default(), Cursor::default());
        endless.fill(address, bytemuck::bytes_of_mut(&mut registers));
        cursor.start(&registers);
        steps += (0..16)
            .take_while(|_| walker.step(&mut cursor, endless).is_ok())
            .count();
        methods::method(memory, release, address);
        if let Some(bounds) = methods::bounds(memory, release, address) {
            assert!(bounds.0.is_sorted_by_key(|it| it.0));
        }
    }
    for kind in 0..2 {
        walker.confirm(
            endless,
            &ManagedFrame {
                kind,
                ..*walker.frame()
            },
        );
    }
    steps
}

#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    if !bytes.is_empty() {
        run(bytes);
    }
}

#[test]
fn no_memory_causes_a_panic_or_an_endless_walk() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut image = || {
        // Small numbers make pointers and lengths that lead further. The third is unwind data.
        let word = |_| match random.u8(..8) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..64),
            2 => 0x5001_0001_0101,
            3 => random.u64(..80) << 32,
            _ => 8 * random.u64(..80),
        };
        Vec::from_iter((0..128).map(word).flat_map(u64::to_le_bytes))
    };
    assert!((0..200).map(|_| run(&image())).sum::<usize>() > 0);
}
