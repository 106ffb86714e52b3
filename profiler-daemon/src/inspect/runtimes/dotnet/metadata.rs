//! The tables of ECMA-335, which an assembly and a portable PDB both hold. They are read in place.
//! Rows count from 1.

use super::numbers::{NumberReader, fixed};
use crate::inspect::protocol::MAX_TEXT;
use Column::{Blob, Coded, Guid, Long, Row, Short, Text};

pub const SIGNATURE: &[u8] = b"BSJB";
const MAX_STREAMS: u32 = 16;

pub const TYPE_REF: u8 = 0x01;
pub const TYPE_DEF: u8 = 0x02;
pub const METHOD_DEF: u8 = 0x06;
pub const MEMBER_REF: u8 = 0x0a;
pub const TYPE_SPEC: u8 = 0x1b;
pub const NESTED_CLASS: u8 = 0x29;
pub const DOCUMENT: u8 = 0x30;
pub const METHOD_DEBUG_INFORMATION: u8 = 0x31;

#[derive(Clone, Copy)]
enum Column {
    Short,
    Long,
    Text,
    Guid,
    Blob,
    /// A row of this table.
    Row(u8),
    /// A row of one of these tables, after so many bits that say which.
    Coded(u32, &'static [u8]),
}

const TYPE: Column = Coded(2, &[0x02, 0x01, 0x1b]);
const METHOD: Column = Coded(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Coded(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTE_OWNER: Column = Coded(
    5,
    b"\x06\x04\x01\x02\x08\x09\x0a\x00\x0e\x17\x14\x11\x1a\x1b\x20\x23\x26\x27\x28\x2a\x2c\x2b",
);

/// A table lies after all those with lower numbers, so each one's columns are needed.
fn columns(table: u8) -> &'static [Column] {
    match table {
        0x00 => &[Short, Text, Guid, Guid, Guid],
        TYPE_REF => &[Coded(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text],
        TYPE_DEF => &[Long, Text, Text, TYPE, Row(0x04), Row(0x06)],
        0x03 => &[Row(0x04)],
        0x04 | 0x17 => &[Short, Text, Blob],
        0x05 => &[Row(0x06)],
        METHOD_DEF => &[Long, Short, Short, Text, Blob, Row(0x08)],
        0x07 => &[Row(0x08)],
        0x08 => &[Short, Short, Text],
        0x09 => &[Row(0x02), TYPE],
        MEMBER_REF => &[Coded(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
        0x0b => &[Short, Coded(2, &[0x04, 0x08, 0x17]), Blob],
        0x0c => &[ATTRIBUTE_OWNER, Coded(3, &[0x06, 0x0a]), Blob],
        0x0d => &[Coded(1, &[0x04, 0x08]), Blob],
        0x0e => &[Short, Coded(2, &[0x02, 0x06, 0x20]), Blob],
        0x0f => &[Short, Long, Row(0x02)],
        0x10 | 0x1d => &[Long, Row(0x04)],
        0x11 | TYPE_SPEC => &[Blob],
        0x12 => &[Row(0x02), Row(0x14)],
        0x13 => &[Row(0x14)],
        0x14 => &[Short, Text, TYPE],
        0x15 => &[Row(0x02), Row(0x17)],
        0x16 => &[Row(0x17)],
        0x18 => &[Short, Row(0x06), Coded(1, &[0x14, 0x17])],
        0x19 => &[Row(0x02), METHOD, METHOD],
        0x1a => &[Text],
        0x1c => &[Short, Coded(1, &[0x04, 0x06]), Text, Row(0x1a)],
        0x1e => &[Long, Long],
        0x1f | 0x21 => &[Long],
        0x20 => &[Long, Long, Long, Long, Blob, Text, Text],
        0x22 => &[Long, Long, Long],
        0x23 => &[Long, Long, Long, Blob, Text, Text, Blob],
        0x24 => &[Long, Row(0x23)],
        0x25 => &[Long, Long, Long, Row(0x23)],
        0x26 => &[Long, Text, Blob],
        0x27 => &[Long, Long, Text, Text, IMPLEMENTATION],
        0x28 => &[Long, Long, Text, IMPLEMENTATION],
        NESTED_CLASS => &[Row(0x02), Row(0x02)],
        0x2a => &[Short, Short, Coded(1, &[0x02, 0x06]), Text],
        0x2b => &[METHOD, Blob],
        0x2c => &[Row(0x2a), TYPE],
        DOCUMENT => &[Blob, Guid, Blob, Guid],
        METHOD_DEBUG_INFORMATION => &[Row(DOCUMENT), Blob],
        _ => &[],
    }
}

pub struct Metadata<'a> {
    strings: &'a [u8],
    blobs: &'a [u8],
    /// What only a PDB has. It starts with the PDB's id.
    pub pdb_stream: &'a [u8],
    /// A bit for each heap whose offsets take four bytes.
    wide_heaps: u32,
    rows: [u32; 64],
    /// Each table, and the size of its rows.
    tables: [(&'a [u8], usize); 64],
}

impl<'a> Metadata<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut header = NumberReader(bytes.strip_prefix(SIGNATURE)?.get(8..)?);
        let version_bytes = header.fixed(4)? as usize;
        header.take(version_bytes + 2)?;
        let mut streams = Vec::new();
        for _ in 0..header.fixed(2)?.min(MAX_STREAMS) {
            let (offset, size) = (header.fixed(4)? as usize, header.fixed(4)? as usize);
            let length = header.0.iter().take(32).position(|&byte| byte == 0)?;
            let name = &header.take((length + 1).next_multiple_of(4))?[..length];
            streams.push((name, bytes.get(offset..)?.get(..size)?));
        }
        let stream = |name: &[u8]| Some(streams.iter().find(|it| it.0 == name)?.1);

        let mut rest = NumberReader(stream(b"#~")?);
        let header = rest.take(24)?;
        let mut metadata = Self {
            strings: stream(b"#Strings").unwrap_or_default(),
            blobs: stream(b"#Blob").unwrap_or_default(),
            pdb_stream: stream(b"#Pdb").unwrap_or_default(),
            wide_heaps: header[6].into(),
            rows: [0; 64],
            tables: [(&[], 0); 64],
        };
        let present = crate::inspect::number(&header[8..16]);
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            metadata.rows[table] = rest.fixed(4)?;
        }
        for table in 0..=METHOD_DEBUG_INFORMATION {
            let row_bytes = metadata.width(columns(table));
            let bytes = rest.take(metadata.rows(table) as usize * row_bytes)?;
            metadata.tables[usize::from(table)] = (bytes, row_bytes);
        }
        Some(metadata)
    }

    pub fn rows(&self, table: u8) -> u32 {
        self.rows[usize::from(table)]
    }

    fn width(&self, columns: &[Column]) -> usize {
        let is_wide = |column: &Column| match *column {
            Short => false,
            Long => true,
            Text => self.wide_heaps & 1 != 0,
            Guid => self.wide_heaps & 2 != 0,
            Blob => self.wide_heaps & 4 != 0,
            Row(table) => self.rows(table) >> 16 != 0,
            Coded(bits, tables) => tables.iter().any(|&it| self.rows(it) >> (16 - bits) != 0),
        };
        2 * (columns.len() + columns.iter().filter(|it| is_wide(it)).count())
    }

    pub fn cell(&self, table: u8, row: u32, column: usize) -> Option<u32> {
        let ((bytes, row_bytes), columns) = (self.tables[usize::from(table)], columns(table));
        let offset = row.checked_sub(1)? as usize * row_bytes + self.width(&columns[..column]);
        fixed(bytes, offset, self.width(&columns[column..=column]))
    }

    /// The last row that has no more than `value` in a column by which its table is sorted.
    pub fn search(&self, table: u8, column: usize, value: u32) -> Option<u32> {
        let (mut low, mut high) = (0, self.rows(table));
        while low < high {
            let middle = high - (high - low) / 2;
            match self.cell(table, middle, column)? <= value {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        (low > 0).then_some(low)
    }

    pub fn text(&self, table: u8, row: u32, column: usize) -> Option<&'a str> {
        let rest = self
            .strings
            .get(self.cell(table, row, column)? as usize..)?;
        let length = rest.iter().take(MAX_TEXT).position(|&byte| byte == 0)?;
        str::from_utf8(&rest[..length]).ok()
    }

    pub fn blob(&self, offset: u32) -> Option<&'a [u8]> {
        let mut rest = NumberReader(self.blobs.get(offset as usize..)?);
        let length = rest.compressed()?;
        rest.take(length as usize)
    }
}
