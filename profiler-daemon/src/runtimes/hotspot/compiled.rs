//! Which methods are at a position of an nmethod: its own, and those that were inlined there.
//!
//! An nmethod has a `PcDesc` for each call and each safepoint. That points to a chain of *scopes*,
//! from the innermost method out. Nothing says which method the code between two of them came from.
//! Just before a descriptor it is most often that one's, as in a loop that ends with a safepoint.
//! Elsewhere only the methods that both neighbours agree on are given.

use profiler_common::runtimes::ManagedFrame;
use profiler_common::runtimes::hotspot::{BlobHeader, Layout, kind};

use super::methods::Methods;
use super::numbers::Numbers;
use super::structs::Structs;
use crate::profile::Line;
use crate::runtimes::managed::Memory;

/// A longer chain is taken for nonsense. Of a real one, the outermost [`MAX_LINES`] are kept.
const MAX_SCOPES: usize = 256;
const MAX_LINES: usize = 64;
/// A scope starts with three numbers.
const SCOPE_BYTES: usize = 15;
/// An interrupted instruction that is this near to the next descriptor is taken to belong to it.
const NEAR_BYTES: i32 = 256;
/// So many `PcDesc`s are read at once, when the search has come down to them.
const DESCRIPTORS_IN_A_READ: u64 = 64;

/// Where an nmethod says that one of its parts is: at an address that it holds, or else its own,
/// plus an offset that it holds.
#[derive(Clone, Copy)]
struct Location {
    base: Option<u32>,
    offset: Option<u32>,
}

impl Location {
    fn of(self, header: &BlobHeader, nmethod: u64) -> u64 {
        let base = self.base.map_or(nmethod, |field| header.word(field));
        base.wrapping_add(self.offset.map_or(0, |field| header.u32_at(field).into()))
    }
}

/// A `Method`, and an index into its bytecode.
type InlineScope = (u64, Option<u32>);

/// An offset in an nmethod's code, and that of its innermost scope, or 0.
#[derive(Clone, Copy, Default)]
struct Descriptor {
    pc: i32,
    scope: u32,
}

pub struct Nmethods {
    method: u32,
    code: Location,
    descriptors: [Location; 2],
    scopes: Location,
    metadata: Location,
    /// In JDK 23 and 24, a further offset of 16 bits leads to the metadata.
    metadata_in_data: Option<u32>,
    descriptor_bytes: u32,
    descriptor_pc: u32,
    descriptor_scope: u32,
}

impl Nmethods {
    pub fn new(structs: &Structs) -> Result<Self, String> {
        let part = |base: Option<u32>, name| {
            let offset = Some(structs.get(name)?);
            Ok::<_, String>(Location { base, offset })
        };
        let either = |address, base, offset| match structs.find(address) {
            None => part(base, offset),
            base => Ok(Location { base, offset: None }),
        };
        // From JDK 23 on the scopes are in a block of their own, and from 25 on so is the metadata.
        let apart = structs.find("nmethod::_immutable_data");
        let mutable = structs.find("CodeBlob::_mutable_data");
        let (after_descriptors, metadata) = match (apart, mutable) {
            (None, _) => ("nmethod::_dependencies_offset", "nmethod::_metadata_offset"),
            (_, None) => ("nmethod::_scopes_data_offset", "CodeBlob::_data_offset"),
            _ => ("nmethod::_scopes_data_offset", "CodeBlob::_relocation_size"),
        };
        let nmethods = Self {
            method: structs.any(&["nmethod::_method", "CompiledMethod::_method"])?,
            code: either("CodeBlob::_code_begin", None, "CodeBlob::_code_offset")?,
            descriptors: [
                part(apart, "nmethod::_scopes_pcs_offset")?,
                part(apart, after_descriptors)?,
            ],
            scopes: either(
                "CompiledMethod::_scopes_data_begin",
                apart,
                "nmethod::_scopes_data_offset",
            )?,
            metadata: part(mutable, metadata)?,
            metadata_in_data: (apart.filter(|_| mutable.is_none()))
                .map(|_| structs.get("nmethod::_metadata_offset"))
                .transpose()?,
            descriptor_bytes: structs.get("PcDesc")?,
            descriptor_pc: structs.get("PcDesc::_pc_offset")?,
            descriptor_scope: structs.get("PcDesc::_scope_decode_offset")?,
        };
        match (8..=64).contains(&nmethods.descriptor_bytes) {
            true => Ok(nmethods),
            false => Err("its records of code are unlike those of any known version".to_owned()),
        }
    }

    /// The nmethod's header, if it is still the one that was sampled.
    fn header(&self, memory: Memory, layout: &Layout, frame: &ManagedFrame) -> Option<BlobHeader> {
        let (fields, mut header) = (&layout.fields, BlobHeader::EMPTY);
        let block = frame.object.checked_sub(fields.block_bytes.into())?;
        let is_same = header.read(memory.0, frame.object, fields.nmethod_bytes)
            && u32::from(header.u16_at(fields.blob_header_size)) == fields.nmethod_bytes
            && u64::from(header.u32_at(fields.nmethod_compile_id)) == frame.check
            && header.word(self.method) != 0
            && memory.get::<u8>(block, fields.block_used)? == 1;
        is_same.then_some(header)
    }

    pub fn lines(
        &self,
        (memory, layout): (Memory, &Layout),
        frame: &ManagedFrame,
        methods: &mut Methods,
    ) -> Option<Box<[Line]>> {
        let header = self.header(memory, layout, frame)?;
        let own = header.word(self.method);
        let mut scopes = self.scopes((memory, layout), &header, frame)?;
        if scopes.is_empty() {
            scopes.push((own, None));
        }
        (scopes[0].0 == own).then_some(())?;
        let line = |&(method, index): &_| Some(methods.get(memory, layout, method)?.line(index));
        let lines: Option<_> = scopes.iter().take(MAX_LINES).map(line).collect();
        // It may have been freed meanwhile.
        let after = self.header(memory, layout, frame)?;
        let [before, after] = [header, after].map(|it| self.scopes.of(&it, frame.object));
        lines.filter(|_| before == after)
    }

    /// Outermost first. A native method has none.
    fn scopes(
        &self,
        (memory, layout): (Memory, &Layout),
        header: &BlobHeader,
        frame: &ManagedFrame,
    ) -> Option<Vec<InlineScope>> {
        let locate = |part: Location| part.of(header, frame.object);
        let address = frame.object.wrapping_add(frame.position.into());
        let offset = address.wrapping_sub(locate(self.code)) as i32;
        let [first, end] = self.descriptors.map(locate);
        let count = end.checked_sub(first)? / u64::from(self.descriptor_bytes);
        let [before, next] = self.descriptors_around(memory, (first, count), offset)?;
        let further = self
            .metadata_in_data
            .map_or(0, |field| header.u16_at(field));
        let tables = (
            locate(self.scopes),
            locate(self.metadata).wrapping_add(further.into()),
        );
        let chain = |descriptor: Descriptor| chain((memory, layout), tables, descriptor.scope);
        let (mut scopes, distance) = (chain(next)?, next.pc.wrapping_sub(offset));
        match frame.kind {
            _ if distance == 1 || count == 0 => {}
            kind::CALLING_JAVA => return None,
            kind::CALLING_STUB if !is_end_of_call(memory, address)? => return None,
            kind::COMPILED if distance <= NEAR_BYTES => {}
            _ => {
                let before = chain(before)?;
                let agreed = scopes
                    .iter()
                    .zip(&before)
                    .take_while(|(one, other)| one == other);
                // The first to differ is the same method, at another of its lines.
                let agreed = agreed.count();
                let is_same =
                    scopes.get(agreed).map(|it| it.0) == before.get(agreed).map(|it| it.0);
                scopes.truncate((agreed + usize::from(is_same)).max(1));
            }
        }
        Some(scopes)
    }

    /// The last descriptor up to an offset, and the first beyond it.
    fn descriptors_around(
        &self,
        memory: Memory,
        (mut first, mut count): (u64, u64),
        offset: i32,
    ) -> Option<[Descriptor; 2]> {
        let size = u64::from(self.descriptor_bytes);
        while count > DESCRIPTORS_IN_A_READ {
            let middle = first.checked_add(count / 2 * size)?;
            (first, count) = match memory.get::<i32>(middle, self.descriptor_pc)? <= offset {
                true => (middle, count - count / 2),
                false => (first, count / 2 + 1),
            };
        }
        let (bytes, mut before) = (
            memory.bytes(first, (count * size) as usize)?,
            Descriptor::default(),
        );
        for bytes in bytes.chunks_exact(size as usize) {
            let field = |at: u32| {
                Some(i32::from_le_bytes(
                    *bytes.get(at as usize..)?.first_chunk()?,
                ))
            };
            let (pc, scope) = (
                field(self.descriptor_pc)?,
                field(self.descriptor_scope)? as u32,
            );
            if pc > offset {
                return Some([before, Descriptor { pc, scope }]);
            }
            before = Descriptor { pc, scope };
        }
        Some([before, Descriptor::default()])
    }
}

/// Whether a call's last byte is at an address. If not, other code has taken the frame's place.
fn is_end_of_call(memory: Memory, address: u64) -> Option<bool> {
    let code: u64 = memory.get(address.checked_sub(7)?, 0_u64)?;
    Some(match cfg!(target_arch = "aarch64") {
        // `bl`, or `blr`.
        true => code >> 58 == 0x25 || code >> 42 == 0x35_8fc0,
        // To an address, or through a register.
        false => (code >> 24) as u8 == 0xe8 || code >> 48 & 0xf8ff == 0xd0ff,
    })
}

/// A scope and those around it, outermost first. `tables` are the addresses of all scopes and of
/// the metadata.
fn chain(
    (memory, layout): (Memory, &Layout),
    (table, metadata): (u64, u64),
    mut scope: u32,
) -> Option<Vec<InlineScope>> {
    let mut scopes = Vec::new();
    while scope != 0 && scopes.len() < MAX_SCOPES {
        let bytes = memory.some_bytes(table.checked_add(scope.into())?, SCOPE_BYTES)?;
        let mut numbers = Numbers::new(&bytes, layout.fields.release);
        scope = numbers.unsigned()?;
        let method =
            memory.pointer(metadata, 8 * u64::from(numbers.unsigned()?.checked_sub(1)?))?;
        // 0 stands for the method's entry.
        scopes.push((method, Some(numbers.unsigned()?.saturating_sub(1))));
    }
    scopes.reverse();
    (scope == 0).then_some(scopes)
}
