//! Any bytes as the memory of a Node process.

use profiler_common::arch::{Cursor, Registers};
use profiler_common::runtimes::v8::{Layout, code_check, kind};
use profiler_common::runtimes::{ManagedFrame, ReadMemory, Walker as _};
use profiler_common::{FileId, Place};

use super::engine::Engine;
use super::functions::Function;
use super::heap::Heap;
use super::offsets::{Offsets, Types};
use crate::runtimes::interface::Library;
use crate::runtimes::managed::{Decoder, FuzzMemory, Memory};

/// The one type of all objects but strings, which lets random words lead further.
const TYPE: u32 = 129;

fn offsets(is_recent: bool) -> Offsets {
    Offsets {
        bytecode_kinds: 200,
        walk: Layout {
            closure_function: 16,
            function_number: 32,
            function_id: if is_recent { 36 } else { 0 },
            function_script: 24,
            script_id: 32,
            code_bytecode: 16,
            bytecode_type: TYPE,
            regexp_frame: 4,
            wasm_frame: 5,
            ..Layout::default()
        },
        types: bytemuck::cast::<_, Types>([TYPE; size_of::<Types>() / 4]),
        function_scope: 16,
        scope_has_positions_first: is_recent.into(),
        script_source: 8,
        script_name: 16,
        bytecode_positions: 24,
        bytecode_start: 32,
        instructions_start: 32,
        code_start: 24,
        code_flags: 32,
        code_size: 36,
        code_positions: 40,
        baseline_kind: 1,
        kind_without_positions: 2,
        literals_index: 1,
        inlinings_index: 2,
        position_flag_bits: 1 + u32::from(is_recent),
        ..Offsets::default()
    }
}

/// Returns how many frames had a name.
fn run(bytes: &[u8]) -> usize {
    let offsets = &offsets(bytes[0] & 8 != 0);
    let place = [Place::MANAGED, Place::new(FileId::FIRST, 0).managed()];
    let endless = &FuzzMemory::new(bytes, place[usize::from(bytes[0] >> 4 & 1)]);
    let (memory, words) = (Memory(endless), bytemuck::pod_collect_to_vec(&[*offsets]));
    let library = Library {
        file: FileId::FIRST,
        origin: 0,
        words: words.into(),
    };
    // No process has this id.
    let mut engine = Engine::open(u32::MAX, memory, &library, &Default::default())
        .unwrap()
        .unwrap();

    let (mut registers, mut cursor) = (Registers::default(), Cursor::default());
    endless.fill(0, bytemuck::bytes_of_mut(&mut registers));
    cursor.start(&registers);
    let mut frames = Vec::new();
    while frames.len() < 16 && engine.walker().step(&mut cursor, endless).is_ok() {
        frames.push(*engine.walker().frame());
    }
    let kinds = (kind::FUNCTION..=kind::UNPROVEN).cycle();
    for (object, kind) in (1..).step_by(8).zip(kinds).take(32) {
        let function = Function::read(Heap { memory, offsets }, object);
        let code = u64::from(code_check(endless, object + 64)) << 32;
        frames.extend(function.map(|function| ManagedFrame {
            object,
            check: code | u64::from(function.check),
            position: object as u32 + 64,
            kind: kind.into(),
        }));
    }
    let frames = frames
        .iter()
        .filter(|it| it.object != 0 && !it.is_in_file());
    let named = frames.filter_map(|frame| engine.lines(memory, frame));
    let is_bounded = |line: &crate::profile::Line| (1..8192).contains(&line.function.len());
    (named
        .inspect(|lines| assert!((1..=65).contains(&lines.len()) && lines.iter().all(is_bounded))))
    .count()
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
        // Small numbers make pointers, types and lengths that lead further.
        let word = |_| match random.u8(..10) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..64),
            2 => random.u64(..8) << 32,
            3 => random.u64(..48) | 3 << 32,
            4..7 => TYPE.into(),
            _ => 8 * random.u64(..64) + 1,
        };
        Vec::from_iter((0..64).map(word).flat_map(u64::to_le_bytes))
    };
    assert!((0..300).map(|_| run(&image())).sum::<usize>() > 0);
}
