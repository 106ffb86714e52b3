//! Any bytes as the memory of a JVM.

use profiler_common::arch::{Cursor, Registers};
use profiler_common::runtimes::hotspot::{Bounds, Heap, Layout, Walker, kind};
use profiler_common::runtimes::{ManagedFrame, ReadMemory, Walker as _};
use profiler_common::{FileId, Place};

use super::jvm::Jvm;
use super::structs::Structs;
use super::{code_cache, service};
use crate::runtimes::interface::Library;
use crate::runtimes::managed::{Decoder, FuzzMemory, Memory};

/// A JVM with small structures. Those that JDK 25 has apart are tried too.
const OFFSETS: &str = "
    HeapBlock=8 HeapBlock::Header::_used=4 CodeBlob=24 CodeBlob::_name=0 CodeBlob::_size=8
    CodeBlob::_header_size=12 CodeBlob::_frame_complete_offset=14 CodeBlob::_frame_size=16
    CodeBlob::_code_offset=20 nmethod=64 nmethod::_method=24 nmethod::_compile_id=32
    nmethod::_stub_offset=36 nmethod::_orig_pc_offset=40 nmethod::_scopes_pcs_offset=44
    nmethod::_dependencies_offset=48 nmethod::_scopes_data_offset=52 nmethod::_metadata_offset=56
    PcDesc=8 PcDesc::_pc_offset=0 PcDesc::_scope_decode_offset=4 Method::_constMethod=0
    ConstMethod=24 ConstMethod::_constants=0 ConstMethod::_constMethod_size=8 ConstMethod::_flags=12
    ConstMethod::_code_size=14 ConstMethod::_name_index=16 ConstantPool=16 ConstantPool::_pool_holder=0
    ConstantPool::_length=8 ConstantPool::_source_file_name_index=12 Klass::_name=0 Symbol::_length=0
    Symbol::_body=2";
const APART: &str =
    "nmethod::_immutable_data=48 CodeBlob::_mutable_data=56 CodeBlob::_relocation_size=40";

/// Returns how many frames had a name.
fn run(bytes: &[u8]) -> usize {
    const CODE: Bounds = Bounds {
        start: 0,
        bytes: 1 << 12,
    };
    let endless = &FuzzMemory::new(bytes, Place::MANAGED);
    let (memory, words) = (Memory(endless), (0..11).map(|it| 8 * it).collect());
    let _ = Jvm::open(
        0,
        memory,
        &Library {
            file: FileId::FIRST,
            origin: 0,
            words,
        },
        &Default::default(),
    );
    service::of_command(&String::from_utf8_lossy(bytes));

    let release = [8, 17, 21, 25][usize::from(bytes[0] % 4)];
    let structs = Structs::of_text(&[OFFSETS, if release == 25 { APART } else { "" }].join(" "));
    let mut layout = Layout {
        code_cache: CODE,
        interpreter: Bounds { bytes: 64, ..CODE },
        continuations: Bounds {
            start: 64,
            bytes: 8,
        },
        symbol_bits: u64::MAX,
        fields: code_cache::fields(&structs, release, 4).unwrap(),
        ..Layout::default()
    };
    layout.heaps[0] = Heap {
        bounds: CODE,
        segment_map: 0,
    };
    let (mut registers, mut cursor) = (Registers::default(), Cursor::default());
    endless.fill(0, bytemuck::bytes_of_mut(&mut registers));
    cursor.start(&registers);
    let (mut walker, mut frames) = (Walker::new(layout), Vec::new());
    while frames.len() < 64 && walker.step(&mut cursor, endless).is_ok() {
        frames.push(*walker.frame());
    }
    for (object, kind) in (0..).step_by(8).zip((0..=kind::IN_HEAP).cycle()).take(40) {
        let id = memory.get::<u32>(object, layout.fields.nmethod_compile_id);
        let check = id.filter(|_| kind != kind::INTERPRETED).unwrap_or(0).into();
        frames.push(ManagedFrame {
            object,
            check,
            position: bytes[0].into(),
            kind,
        });
    }
    let mut jvm = Jvm::new(&structs, layout, memory).unwrap();
    let frames = frames.iter().filter(|frame| frame.kind != kind::IN_HEAP);
    let named = frames.filter_map(|frame| jvm.lines(memory, frame));
    let is_bounded = |line: &crate::profile::Line| (1..2048).contains(&line.function.len());
    (named
        .inspect(|lines| assert!((1..=64).contains(&lines.len()) && lines.iter().all(is_bounded))))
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
        // Small numbers make pointers, lengths and texts that lead further.
        let word = |_| match random.u8(..8) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..64),
            2 => 0x6162_6364_0002,
            _ => random.u64(..80),
        };
        Vec::from_iter((0..128).map(word).flat_map(u64::to_le_bytes))
    };
    assert!((0..300).map(|_| run(&image())).sum::<usize>() > 0);
}
