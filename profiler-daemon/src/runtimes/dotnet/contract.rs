//! The description of its own structures that .NET has had since 9. It gives the offsets that vary
//! from build to build, and our constants are held against it.

use std::collections::BTreeMap;

use profiler_common::runtimes::dotnet::{Layout, field};
use serde::Deserialize;
use serde_json::Value;

use super::exports::Exports;
use crate::runtimes::managed::Memory;

const MAGIC: [u8; 8] = *b"DNCCDAC\0";
/// That of .NET 10 has 13 KiB.
const MAX_BYTES: u32 = 64 << 10;
/// Where the descriptor points to its text.
const TEXT: u64 = 16;
const MAX_LIBRARY_BYTES: u64 = 1 << 30;

/// Not every release describes each of them.
const CONSTANTS: [(&str, &str, u32); 18] = [
    ("RangeSectionFragment", "Next", field::FRAGMENT_NEXT),
    ("RangeSectionFragment", "RangeBegin", field::FRAGMENT_START),
    ("RangeSectionFragment", "RangeEndOpen", field::FRAGMENT_END),
    (
        "RangeSectionFragment",
        "RangeSection",
        field::FRAGMENT_SECTION,
    ),
    ("RangeSection", "Flags", field::SECTION_FLAGS),
    ("RangeSection", "HeapList", field::SECTION_HEAP),
    ("CodeHeapListNode", "MapBase", field::HEAP_MAP_BASE),
    ("CodeHeapListNode", "HeaderMap", field::HEAP_NIBBLE_MAP),
    ("RealCodeHeader", "MethodDesc", field::HEADER_METHOD),
    (
        "RealCodeHeader",
        "NumUnwindInfos",
        field::HEADER_FUNCTION_COUNT,
    ),
    ("RealCodeHeader", "UnwindInfos", field::HEADER_FUNCTIONS),
    ("MethodDesc", "Flags3AndTokenRemainder", field::METHOD_TOKEN),
    ("MethodDesc", "ChunkIndex", field::METHOD_CHUNK_INDEX),
    ("MethodDesc", "Flags", field::METHOD_FLAGS),
    ("MethodDescChunk", "MethodTable", field::CHUNK_TYPE),
    ("MethodDescChunk", "FlagsAndTokenRange", field::CHUNK_TOKEN),
    ("MethodDescChunk", "!", field::CHUNK_BYTES),
    ("MethodTable", "Module", field::TYPE_MODULE),
];

#[derive(Default, Deserialize)]
struct Contract {
    /// A field is its offset, or a list of that and its type.
    types: BTreeMap<String, BTreeMap<String, Value>>,
}

impl Contract {
    fn read(memory: Memory, descriptor: u64) -> Option<Self> {
        (memory.get(descriptor, 0_u64) == Some(MAGIC)).then_some(())?;
        let length = memory
            .get::<u32>(descriptor, 12_u64)
            .filter(|&it| it <= MAX_BYTES)?;
        serde_json::from_slice(&memory.bytes(memory.pointer(descriptor, TEXT)?, length as usize)?)
            .ok()
    }

    fn offset(&self, structure: &str, field: &str) -> Option<u64> {
        let field = self.types.get(structure)?.get(field)?;
        field.get(0).unwrap_or(field).as_u64()
    }
}

/// Nothing if the runtime has not started yet.
pub fn layout(memory: Memory, exports: &Exports) -> Result<Option<Layout>, String> {
    // Until the loader has mapped a pointer and relocated it, other bytes of the file stand there.
    let relocated = |address: u64, offset: u64| {
        (memory.pointer(address, offset)).filter(|it| it.abs_diff(address) < MAX_LIBRARY_BYTES)
    };
    let is_described = (exports.descriptor).is_none_or(|it| relocated(it, TEXT).is_some());
    let Some(range_map) = relocated(exports.debugger_table, 0).filter(|_| is_described) else {
        return Ok(None);
    };
    let contract = exports
        .descriptor
        .map_or(Some(Contract::default()), |it| Contract::read(memory, it));
    let contract = contract.ok_or("its description of itself cannot be read")?;
    let dynamic_name = (
        "DynamicMethodDesc",
        "MethodName",
        exports.release.dynamic_name,
    );
    for (structure, field, ours) in CONSTANTS.into_iter().chain([dynamic_name]) {
        if contract
            .offset(structure, field)
            .is_some_and(|its| its != u64::from(ours))
        {
            return Err(format!(
                "this build has {structure}.{field} in an unknown place"
            ));
        }
    }
    let image_path = match exports.release.image_path {
        [] => contract
            .offset("Module", "Base")
            .filter(|&it| it <= u16::MAX.into()),
        path => Some(
            path.iter()
                .rfold(0, |path, &offset| path << 16 | u64::from(offset)),
        ),
    };
    Ok(Some(Layout {
        range_map,
        image_path: image_path.ok_or("this build does not describe Module.Base")?,
        dynamic_name: exports.release.dynamic_name.into(),
    }))
}
