//! A portable PDB, which gives the source line of each stretch of a method's IL.

use std::io::Read;

use super::metadata::{DOCUMENT, METHOD_DEBUG_INFORMATION, Metadata};
use super::numbers::{NumberReader, fixed};
use super::pe::Pe;
use crate::inspect::protocol::MAX_TEXT;

/// Types of entry in an assembly's debug directory.
const CODE_VIEW: u32 = 2;
const EMBEDDED: u32 = 17;
const MAX_POINTS: usize = 1 << 16;

/// What an assembly says of its PDB.
pub struct PdbLink<'a> {
    id: Vec<u8>,
    pub file_name: &'a [u8],
}

impl<'a> PdbLink<'a> {
    pub fn of(pe: &Pe<'a>) -> Option<Self> {
        // Its minor version tells it from a PDB in Windows' format.
        let (entry, data) = pe
            .debug_entries(CODE_VIEW)
            .find(|it| it.0[10..12] == *b"MP")?;
        let (guid, rest) = data.strip_prefix(b"RSDS")?.split_at_checked(16)?;
        let path = rest.get(4..)?.split(|&byte| byte == 0).next()?;
        let file_name = path.rsplit(|byte| b"/\\".contains(byte)).next()?;
        let id = [guid, &entry[4..8]].concat();
        (1..=MAX_TEXT)
            .contains(&file_name.len())
            .then_some(Self { id, file_name })
    }

    pub fn leads_to(&self, pdb: &Pdb) -> bool {
        pdb.0.pdb_stream.starts_with(&self.id)
    }
}

/// The PDB within an assembly, if it unpacks to at most so many bytes.
pub fn embedded(pe: &Pe, most: usize) -> Option<Vec<u8>> {
    let data = pe.debug_entries(EMBEDDED).next()?.1.strip_prefix(b"MPDB")?;
    let length = fixed(data, 0, 4).filter(|&length| length as usize <= most)?;
    let mut bytes = vec![0; length as usize];
    flate2::bufread::DeflateDecoder::new(&data[4..])
        .read_exact(&mut bytes)
        .ok()?;
    Some(bytes)
}

/// Where a statement starts.
#[derive(Clone, Copy)]
pub struct SequencePoint {
    pub il_offset: u32,
    pub document: u32,
    pub line: u32,
}

pub struct Pdb<'a>(Metadata<'a>);

impl<'a> Pdb<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Metadata::parse(bytes).map(Self)
    }

    /// Those of a method, in ascending order, without the hidden ones of the compiler's own code.
    pub fn points(&self, row: u32) -> Option<Vec<SequencePoint>> {
        let cell = |column| self.0.cell(METHOD_DEBUG_INFORMATION, row, column);
        let mut rest = NumberReader(self.0.blob(cell(1)?)?);
        let _locals = rest.compressed()?;
        let mut document = cell(0)
            .filter(|&it| it != 0)
            .or_else(|| rest.compressed())?;
        let (mut points, mut il_offset) = (Vec::<SequencePoint>::new(), 0_u32);
        for index in 0..MAX_POINTS {
            let Some(step) = rest.compressed() else {
                break;
            };
            if step == 0 && index > 0 {
                document = rest.compressed()?;
                continue;
            }
            il_offset = il_offset.checked_add(step)?;
            // Columns may be signed, which does not change their length.
            let (lines, columns) = (rest.compressed()?, rest.compressed()?);
            if (lines, columns) != (0, 0) {
                let line = match points.last() {
                    Some(last) => last.line.checked_add_signed(rest.compressed_signed()?)?,
                    None => rest.compressed()?,
                };
                let _column = rest.compressed()?;
                points.push(SequencePoint {
                    il_offset,
                    document,
                    line,
                });
            }
        }
        Some(points)
    }

    /// It is stored as a separator and a list of parts.
    pub fn path(&self, document: u32) -> Option<String> {
        let (separator, parts) = self
            .0
            .blob(self.0.cell(DOCUMENT, document, 0)?)?
            .split_at_checked(1)?;
        let separator = separator.strip_prefix(&[0]).unwrap_or(separator);
        let (mut parts, mut path) = (
            NumberReader(parts.get(..MAX_TEXT).unwrap_or(parts)),
            Vec::new(),
        );
        while let Some(part) = parts.compressed() {
            let part = self
                .0
                .blob(part)
                .filter(|it| path.len() + it.len() < MAX_TEXT)?;
            path.extend(part);
            path.extend(separator.iter().filter(|_| !parts.0.is_empty()));
        }
        Some(String::from_utf8_lossy(&path).into_owned())
    }
}
